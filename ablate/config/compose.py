"""Composing layers of overrides over Hydra's config groups into one run's checked settings."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf, read_write

from ablate.config.components import BUILTINS, file_options
from ablate.config.groups import Groups, default_choices, defaults, group_option, group_options
from ablate.config.interpolation import Clock, Interpolator, is_interpolation, plain
from ablate.config.overrides import KeyPath, assign, merges, value_at
from ablate.config.run import BEFORE_DIR, GROUPS, RunConfig, Scoring, meant_as_options
from ablate.config.schema import omegaconf_errors, refuse_unknown, validated
from ablate.config.typed import meaning
from ablate.errors import InputError

_SELECTION_VALUES = {
    "select": "a validation metric such as val_loss",
    "select_direction": "max or min, beside task.select",
    "score": "steps, last, best or area",
}


class Layer(NamedTuple):
    """Overrides that are written in one place, such as a study's base or a switch.

    The value of a group, such as `model`, is the name of a config file or a whole component.
    """

    overrides: Mapping[str, Any]  # by dotted key; one that starts with `~` removes its setting
    origin: Path  # the folder that its relative paths start from
    is_variant: bool = False  # whether it is a switch or variant, and not the study's base


@dataclass(frozen=True)
class Context:
    """The config groups, time and options that all the runs of one command are composed with."""

    groups: Groups = field(default_factory=Groups)
    clock: Clock = field(default_factory=Clock)
    options: Mapping[str, Any] = field(default_factory=dict)  # for `${results_dir}` and the like


class Composition:
    """The settings that result from applying `layers` in order, so that later ones win.

    As in Hydra, each group's component is chosen first, and single settings are applied to it.
    """

    def __init__(self, layers: Sequence[Layer], context: Context | None = None) -> None:
        self._context = context or Context()
        self.settings = defaults()  # with their interpolations unresolved
        self.settings |= {k: v for k, v in self._context.options.items() if k in self.settings}
        self._choices = default_choices()
        self.origins: dict[str, Path] = {}  # of every override that took effect
        swaps = {group: self._choose(group, layers) for group in GROUPS}

        for depth, layer in enumerate(layers):
            for group in GROUPS:
                if group in layer.overrides and depth > swaps[group]:
                    self.origins.setdefault(group, layer.origin)
                    for option, value in layer.overrides[group].items():
                        self._set(f"{group}.{option}", value, layer)
            for key, value in layer.overrides.items():
                name = key.removeprefix("~")
                swap = swaps.get(name.partition(".")[0], -1)
                if name not in GROUPS and (depth >= swap or self._survives(name, layers[swap])):
                    self._set(key, value, layer)
        if isinstance(train := self.settings.get("train"), dict):
            train |= counted_in_epochs(train)

    def config(self) -> RunConfig:
        """Return the checked settings of one run, with the seed that the layers set."""
        return checked(
            self.interpolator().resolve(RunConfig.model_fields), self.origins, self.settings
        )

    def configs(self, seeds: Sequence[int]) -> Iterator[RunConfig]:
        """Yield the checked settings of the run with each seed."""
        return self.interpolator().configs(
            RunConfig.model_fields, seeds, lambda each: checked(each, self.origins, self.settings)
        )

    def interpolator(self, others: Mapping[str, Any] = {}) -> Interpolator:
        """Return a resolver of the `${...}` in these settings, which can also read `others`."""
        return Interpolator(self.settings | dict(others), self._context.clock, self._choices)

    def _choose(self, group: str, layers: Sequence[Layer]) -> int:
        """Set a group to the last component that a layer chooses. Return that layer's index, or -1.

        A component with the `_target_` that is already in place is merged into it, and is no new
        choice. Only a variant merges into a default that no layer has touched.
        """
        swap, target, is_touched = -1, self.settings[group]["_target_"], False
        for depth, layer in enumerate(layers):
            given = layer.overrides
            if f"~{group}" in given:
                del self.settings[group]
                self._choices.pop(group, None)
                self.origins[f"~{group}"] = layer.origin
                swap, target = depth, None
            adds = (is_touched or layer.is_variant) and merges(
                {"_target_": target}, given.get(group)
            )
            if group in given and not adds:
                self._swap(group, layer)
                swap, target = depth, self.settings[group].get("_target_")
            target = given.get(f"{group}._target_", target)
            is_touched |= any(key.removeprefix("~").partition(".")[0] == group for key in given)
        if swap < 0:
            self.settings[group] = self._context.groups.option(group, self._choices[group])
        return swap

    def _swap(self, group: str, layer: Layer) -> None:
        choice = layer.overrides[group]
        self.settings[group] = None
        if isinstance(choice, dict):
            self._choices.pop(group, None)
            self._set(group, choice, layer)
        else:
            self._choices[group] = choice
            self._set(group, self._context.groups.option(group, choice), layer)

    def _set(self, key: str, value: Any, layer: Layer) -> None:
        for path in _mappings_changed(tuple(key.removeprefix("~").split(".")), value):
            self._write_out(path)
        assign(self.settings, key, meaning(value))
        self.origins[key] = layer.origin

    def _write_out(self, path: KeyPath) -> None:
        """Replace a `${...}` that names a mapping by a copy, so that a part can be changed."""
        is_reference = is_interpolation(value_at(self.settings, path))
        if is_reference and (mapping := self.interpolator().mapping_at(path)):
            assign(self.settings, ".".join(path), mapping)

    def _survives(self, key: str, swapping: Layer) -> bool:
        """Return whether override `key` still applies after `swapping` replaces its component.

        It does if the new component is chosen by name, as in `model: lstm`, and has that option.
        """
        group, option, *_ = key.split(".")
        is_named = isinstance(swapping.overrides.get(group), str)
        return is_named and option != "_target_" and option in self.settings[group]


def _mappings_changed(path: KeyPath, value: object) -> Iterator[KeyPath]:
    """Yield the key paths of the nested dicts that overriding `path` with `value` reaches into."""
    yield from (path[:length] for length in range(2, len(path)))
    if isinstance(value, dict):
        yield path
        for key, item in value.items():
            yield from _mappings_changed((*path, str(key)), item) if isinstance(item, dict) else ()


def counted_in_epochs(train: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `steps` and `eval_every` overrides that `train.epochs` implies, or {} if unset."""
    if train.get("epochs") is None:
        return {}
    usual = defaults()["train"]
    if train.get("steps") not in (usual["steps"], None):
        raise InputError(
            "train.steps and train.epochs are both set. Remove one, or set it to null."
        )
    is_usual = train.get("eval_every") == usual["eval_every"]
    return {"steps": "${train.epochs} epochs"} | ({"eval_every": 1} if is_usual else {})


def resolved(config: DictConfig) -> dict[str, Any]:
    """Return a config that Hydra composed as plain, resolved values, without the key `hydra`."""
    with omegaconf_errors():
        train: Any = config.get("train")
        if isinstance(train, DictConfig):
            train = OmegaConf.to_container(train)
            if changes := counted_in_epochs(train):
                config = deepcopy(config)
                with read_write(config):
                    config.train.update(changes)
        return {str(key): plain(config[key], (key,)) for key in config if key != "hydra"}


def checked(
    settings: dict[str, Any], origins: Mapping[str, Path], unresolved: Mapping[str, Any] = {}
) -> RunConfig:
    """Check resolved settings, make the paths of data files absolute, and set secrets aside."""
    config = validated(RunConfig, settings)
    _refuse_own_options(config)
    config.goal()
    for group in GROUPS:
        component = getattr(config, group)
        builtin = BUILTINS.get(component["_target_"])
        # torch's optimisers take more options than their config files list.
        if builtin and group != "optimizer":
            refuse_unknown(component, _builtin_keys(group, builtin.name), f"{group}.")
        for option in file_options(component):
            if isinstance(component.get(option), str) and BEFORE_DIR not in component[option]:
                origin = origins.get(f"{group}.{option}", origins.get(group, Path.cwd()))
                component[option] = str((origin / Path(component[option]).expanduser()).resolve())
    return config.hidden(unresolved)


def _refuse_own_options(config: RunConfig) -> None:
    """Refuse settings that use `task.select` or `task.score` as an option of a user's task."""
    for group in GROUPS:
        if "_own_" in getattr(config, group):
            raise InputError(
                f"There is no setting {group}._own_, since task.select and task.score never reach "
                "a task. Remove it, and rename the option in your task and in the study."
            )
    if key := min(meant_as_options(config.task), default=None):
        raise InputError(
            f"task.{key} says how runs are scored, and never reaches the task. It takes "
            f"{_SELECTION_VALUES[key]}, and is {config.task[key]!r:.60}. If it is an option of "
            f"{config.task['_target_']}, rename it there and in the study."
        )


@cache
def _builtin_keys(group: str, name: str) -> list[str]:
    if name not in group_options(group):
        raise InputError(
            f"{name} is not a {group}. Choose from: {', '.join(group_options(group))}."
        )
    # A switch need not be in the config file, where it would change every stored run's id.
    (builtin,) = (each for each in BUILTINS.values() if each.name == name)
    keys = group_option(group, name) | builtin.declares.get("letters", {})
    return [*keys, *(Scoring.model_fields if group == "task" else ())]
