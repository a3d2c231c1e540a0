"""Choosing the runner of a run: our own loop, or a user's script or function."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ablate.code.runs import id_ending, sets_code, with_code
from ablate.config.code import CODE_KEYS
from ablate.config.compose import Context, Layer
from ablate.config.options import DEVICE_OPTIONS
from ablate.config.run import STAGES, RunConfig, Settings
from ablate.errors import InputError
from ablate.runs.files import digest
from ablate.runs.folder import SET_ASIDE, RunFolder, set_aside_names
from ablate.runs.spec import RunSpec
from ablate.training.earlier import stored_id
from ablate.training.loop_runner import LoopRunner
from ablate.training.runner import Composer, Runner
from ablate.training.scripts.runner import ScriptRunner
from ablate.training.scripts.settings import RUNNERS, ScriptConfig

_RUNNERS: dict[type[Settings], type[Runner]] = {RunConfig: LoopRunner, ScriptConfig: ScriptRunner}
SETTINGS = list(dict.fromkeys(key for schema in _RUNNERS for key in schema.model_fields))
SETTINGS.remove("as_typed")  # It is stored with a run, and no one sets it.
SETTINGS += STAGES
_SCRIPTS_OWN = ScriptConfig.model_fields.keys() - RunConfig.model_fields.keys()


def runner_for(spec: RunSpec) -> Runner:
    """Return the `Runner` that trains this run: ablate's own loop, or a user's script."""
    return runner_class(spec.config)(spec)


def runner_class(config: Settings) -> type[Runner]:
    """Return the kind of runner that takes these settings."""
    return _RUNNERS[type(config)]


def runner_named_in(layers: Iterable[Mapping[str, Any]]) -> type[Runner]:
    """Return the kind of runner that a study's overrides ask for."""
    is_named = any(key in overrides for overrides in layers for key in RUNNERS)
    return ScriptRunner if is_named else LoopRunner


def is_script(layers: Iterable[Layer]) -> bool:
    """Whether overrides ask for a script or a function, and not for our own loop."""
    return runner_named_in(layer.overrides for layer in layers) is ScriptRunner


def parse_settings(values: Any) -> Settings:
    """Check the content of a stored config.yaml against the schema of its runner."""
    is_named = isinstance(values, dict) and "script" in values
    return (ScriptConfig if is_named else RunConfig).model_validate(values)


def compose(layers: Sequence[Layer], context: Context) -> Composer:
    """Merge layers of overrides, later ones winning. Raise for keys that the runner cannot use."""
    overrides = [layer.overrides for layer in layers]
    runner = runner_named_in(overrides)
    # A study may keep values of its own under any name, for interpolations to read.
    text = repr(overrides)
    unread = [key for each in overrides for key in each if f"${{{key.split('.')[0]}" not in text]
    for key in unread:
        if key in DEVICE_OPTIONS:
            raise InputError(f"{key} belongs to a machine. Give it to `ablate sweep` instead.")
    for key in unread if runner is LoopRunner else ():
        if "." in key and key.partition(".")[0] in _SCRIPTS_OWN:
            raise InputError(f"{key} is for a script or a function. Add `script` to the base.")
    return runner.compose(layers, context)


def refuse_script_settings(keys: Iterable[str]) -> None:
    """Raise if `keys` has a setting for user scripts, which `ablate train` does not run."""
    for name in (key.lstrip("+").partition("=")[0] for key in keys):
        if (key := name.partition(".")[0]) in (*CODE_KEYS, *STAGES) or name == "train.fork_at":
            key = name if key == "train" else key
            raise InputError(f"{key} is for a study. Put it in one, and use `ablate sweep`.")
        if key in _SCRIPTS_OWN:
            raise InputError(
                f"{key} is for a script or a function, which runs in a study. "
                "`ablate init --from train.py` writes one."
            )


def make_specs(
    configs: Sequence[Settings], befores: Sequence[RunSpec | None], **fields: Any
) -> Iterator[RunSpec]:
    """Yield a `RunSpec` per config, which follows its stage in `befores`.

    The configs differ only in seed, and all get `fields`.
    """
    runner, planned = runner_class(configs[0]), None
    for config, before in zip(configs, befores, strict=True):
        # A constant may follow the seed.
        if not planned or any(getattr(config, k) != getattr(planned.config, k) for k in CODE_KEYS):
            spec = RunSpec(run_id="", config=config, **fields)
            planned = runner(with_code(spec) if sets_code(spec) else spec).planned()
            ending, may_be_earlier = id_ending(planned), runner(planned).earlier_settings()
        run_id = _id_of(config, planned, before) + ending
        spec = replace(planned, run_id=run_id, config=config, follows=before)
        earlier = may_be_earlier and runner(spec).earlier_settings()
        if earlier and not spec.folder.path.exists():
            same = replace(spec, run_id=_id_of(earlier, spec, before) + ending)
            spec = same if runner(same).is_repeated_by(same.folder.read().result) else spec
        yield _located(spec)


def _id_of(config: Settings, spec: RunSpec, before: RunSpec | None) -> str:
    """Return the id of a run like `spec` with these settings, but for what its code adds."""
    run_id = stored_id(config, runner_class(config).run_id, spec.results_dir, spec.cache)
    return run_id + _place_in_chain(spec, before)


def _place_in_chain(spec: RunSpec, before: RunSpec | None) -> str:
    """Return what its stages add to a run's id. A training keeps its id if it gains an `after`."""
    parts: list[object] = []
    if spec.stage.endswith("before") and spec.config.has_network:  # It must end where it is used.
        goal = spec.goal
        solved = [goal.metric, goal.threshold] if goal.stop_when_solved and goal.threshold else []
        parts += [goal.budget, goal.patience, goal.select, solved]
    if before:
        code = id_ending(before)  # If it is the run's own too, the id's ending names it already.
        parts += [before.run_id.removesuffix(code), code == id_ending(spec) or code]
        parts += [before.goal.budget] * (spec.stage == "after" and before.config.has_network)
    return f"-{digest(parts)}" if parts else ""


def _located(spec: RunSpec) -> RunSpec:
    """Point a stale run's spec at the run of its present inputs, if that was set aside."""
    if SET_ASIDE not in spec.cache:
        spec.cache[SET_ASIDE] = defaultdict(list)
        for name in sorted(set_aside_names(spec.results_dir), reverse=True):
            spec.cache[SET_ASIDE][name.rpartition("-")[0]].append(name)
    if not (names := spec.cache[SET_ASIDE].get(spec.run_id)):
        return spec
    runner, result = runner_for(spec), spec.folder.read().result
    for name in names if result and runner.changes(result) else ():
        earlier = (found := replace(spec, aside=name)).folder.read()
        is_whole = earlier.rows or (not spec.is_scored and runner.is_trained(earlier))
        if earlier.result and is_whole and not runner.changes(earlier.result):
            return found
    return spec


def stored_spec(folder: RunFolder, cache: dict[object, Any]) -> RunSpec:
    """Return the spec of a run from its folder alone. Raises `Damaged`."""
    return lone_spec(
        folder.read_config(parse_settings),
        folder.run_id,
        results_dir=folder.results_dir,
        cache=cache,
    )


def lone_spec(config: Settings, run_id: str, **fields: Any) -> RunSpec:
    """Return the spec of a run outside any study, whose code lies in the working folder."""
    runner = runner_class(config)
    variant, task = runner.names(config)
    fields |= {"config": config, "goal": config.goal(), "code_dir": Path.cwd()}
    return runner(RunSpec(variant=variant, task=task, run_id=run_id, **fields)).planned()
