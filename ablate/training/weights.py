"""Loading a trained run's saved weights, and explaining why they are missing or unusable."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ablate.config.components import BUILTINS, file_options, model_label, short_name
from ablate.config.run import GROUPS, RunConfig
from ablate.console import warn
from ablate.errors import InputError
from ablate.runs.folder import BEST, LAST, WORK, RunFolder
from ablate.runs.identity import RunNamer
from ablate.runs.spec import RunSpec
from ablate.training.runners import parse_settings
from ablate.training.stages import with_before_dir
from ablate.training.status import status
from ablate.training.variants import OwnModules

if TYPE_CHECKING:
    from ablate.training.trained import StoredRun


def load_run(folder: str | Path) -> "StoredRun":
    """Open the folder of a run with a built-in model and task, as a `TrainedRun`.

    It imports none of the user's code. For a model or a task of your own, use `load_model`.

    Args:
        folder: The run's folder, such as `results/runs/<run id>`.

    Example:
        >>> import ablate
        >>> short = "train.steps=2", "train.eval_every=2"
        >>> folder = ablate.train_run("model=rnn", "task=copy", *short)
        RNN on copy, seed 0: ...
        >>> ablate.load_run(folder).step
        2
    """
    from ablate.training.trained import StoredRun

    path = Path(folder).resolve()
    if path.parent.name != "runs" or not path.is_dir():
        raise InputError(f"{folder} is not a run's folder. Give one such as results/runs/<run id>.")
    run_folder = RunFolder(path.parent.parent, path.name)
    config = run_folder.read_config(parse_settings)
    if not isinstance(config, RunConfig):
        raise InputError(f"{path.name} is a script's run. What it saved is in {path / WORK}.")
    _require_built_in(run_folder, config)
    return StoredRun(run_folder, config)


def open_run(spec: RunSpec, *, may_import: bool) -> "StoredRun":
    """Load a run's weights. Unless `may_import`, its model and task must be built-in ones."""
    from ablate.training.loading import CodeLoader
    from ablate.training.trained import StoredRun

    config = _loop_config(spec)
    loader = CodeLoader(spec, config, with_probes=False)
    if may_import:
        if not spec.origin:  # A variant's own code is imported only around each use.
            loader.import_code()
    else:
        _require_built_in(spec.folder, config)
        # Other data may have another vocabulary, under which the answers would be nonsense.
        ids = map(RunNamer().run_id, (config, config.revealed()))  # Earlier ids held secrets.
        if file_options(config.task) and not any(map(spec.run_id.startswith, ids)):
            raise InputError(
                f"{spec.label} was not trained on the data in {config.task['path']}. "
                "Set task.path to the data that it had."
            )
    if status(spec, spec.folder.read()).is_stale:
        warn(f"The code of {spec.label} has changed since it was trained.")
    built = with_before_dir(spec)
    return StoredRun(spec.folder, built, OwnModules(spec, loader.import_code).active)


def has_weights(spec: RunSpec) -> bool:
    return any((spec.folder / name).exists() for name in (LAST, BEST))


def explain_lack_of_weights(spec: RunSpec) -> None:
    """Raise `InputError` saying why a run has no weights. Do nothing if it has not started."""
    _loop_config(spec)
    if (result := spec.folder.read().result) is None:
        return
    again = f"delete {spec.folder.path} and train it again"
    if result.steps and result.keep == ["none"]:
        cause = f"kept no weights, since train.keep was none. To have some, {again} without that."
    elif result.steps:
        cause = f"has lost its {LAST}. Restore that, or {again}."
    elif result.state == "failed":
        cause = f"failed before it saved any weights: {result.error}"
    else:
        cause = "has saved no weights yet. Let it train on."
    raise InputError(f"{spec.label} {cause}")


def keeps_best(spec: RunSpec) -> bool:
    """Whether the run's probes measure the weights of its best evaluation."""
    if not (isinstance(spec.config, RunConfig) and spec.config.keeps_best()):
        return False
    readings = status(spec, spec.folder.read()).readings
    return all(each.probe == spec.probes[name].key for name, each in readings.items())


def component_names(spec: RunSpec) -> dict[str, str]:
    """Return the short names of the run's model, task, optimiser and schedule, if it has them."""
    if not isinstance(config := spec.config, RunConfig):
        return {}
    names = {group: short_name(getattr(config, group)) for group in GROUPS}
    return names | {"model": model_label(config.model)}


def with_data_at(spec: RunSpec, path: str) -> RunSpec:
    """Return the spec of a stored run whose data have moved to `path`."""
    config = _loop_config(spec)
    if "path" not in file_options(config.task):
        raise InputError(f"{spec.label} reads no data files. Remove task.path.")
    return replace(spec, config=config.model_copy(update={"task": config.task | {"path": path}}))


def _loop_config(spec: RunSpec) -> RunConfig:
    if not isinstance(spec.config, RunConfig):
        raise InputError(
            f"{spec.label} is a script's run, so ablate cannot load its network. "
            f"What it saves is in {spec.folder / WORK}."
        )
    return spec.config


def _require_built_in(folder: RunFolder, config: RunConfig) -> None:
    """Refuse a run that its folder alone cannot build: one with a user's code, or a secret."""
    if config.lacks:
        raise InputError(
            f"{config.lacks[0]} is a secret, which is not stored. Load the run through its study: "
            "study=path/to/study.yaml."
        )
    for target in config.targets("model", "task"):
        if target not in BUILTINS:
            raise InputError(
                f"{folder.run_id} uses {target}, and a stored run cannot make ablate import code. "
                "Name the study that it came from: study=path/to/study.yaml, or in Python "
                "ablate.load_model(study)."
            )
