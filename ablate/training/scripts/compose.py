"""Layers of overrides, composed into the settings of a script's or a function's run."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ablate.config.compose import Context, Layer
from ablate.config.interpolation import Interpolator
from ablate.config.merging import assign
from ablate.config.run import RunConfig, flatten
from ablate.errors import InputError, suggest
from ablate.training.scripts.settings import RUN_DIR, RUNNERS, ScriptConfig, checked_script

_LOOPS_OWN = RunConfig.model_fields.keys() - ScriptConfig.model_fields.keys()


class ScriptComposition:
    """The settings that `layers` give, later ones winning."""

    def __init__(self, layers: Sequence[Layer], context: Context) -> None:
        self._context = context
        self.settings: dict[str, Any] = ScriptConfig().model_dump()
        self.origins: dict[str, Path] = {}
        for layer in layers:
            if all(layer.overrides.get(runner) for runner in RUNNERS):
                raise InputError("Give a `script` or a `function`, and not both.")
        self._runner = [key for layer in layers for key in layer.overrides if key in RUNNERS][-1]
        for layer in layers:
            for key, value in layer.overrides.items():
                self._set(key, value)
                self.origins[key] = layer.origin
        self.settings |= dict.fromkeys(set(RUNNERS) - {self._runner})

    def configs(self, seeds: Sequence[int]) -> Iterator[ScriptConfig]:
        others = {
            "run_dir": f"\\{RUN_DIR}",
            "results_dir": self._context.options.get("results_dir", "results"),
        }
        interpolator = Interpolator(self.settings | others, self._context.clock, {})
        resolved = interpolator.by_seed(ScriptConfig.model_fields, seeds)
        for seed in seeds:
            if settings := next(resolved, None):
                config = checked_script(settings)
            yield config.model_copy(update={"seed": seed})

    def _set(self, key: str, value: Any) -> None:
        section, _, option = key.removeprefix("~").partition(".")
        if section in _LOOPS_OWN or (key == "task" and value is not None):
            raise InputError(
                f"{key} is a setting of ablate's own loop. A {self._runner} takes its settings "
                "from `args`, and its `task` says only how it is scored."
            )
        if section not in ScriptConfig.model_fields:
            raise InputError(
                f"There is no setting {section}. {suggest(section, ScriptConfig.model_fields)} "
                f"To pass it to the {self._runner}, write args.{key.removeprefix('~')}."
            )
        if value is None and not option and not key.startswith("~"):  # an empty heading
            self.settings[section] = ScriptConfig().model_dump()[section]
        elif section != "args" or not option or self._runner == "function":
            assign(self.settings, key, value)
        elif key.startswith("~"):
            if option not in (args := self.settings["args"]):
                raise InputError(
                    f"There is no setting args.{option} to remove. {suggest(option, args)}"
                )
            del args[option]
        else:  # A command line is flat: Hydra takes `model=vit` beside `model.depth=6`.
            self.settings.setdefault("args", {}).update(flatten({option: value}))
