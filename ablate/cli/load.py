"""`ablate.load_model`."""

from pathlib import Path

from torch import nn

from ablate.config.options import SWEEP_OPTIONS, read_request
from ablate.console import warn
from ablate.errors import InputError, naming, suggest
from ablate.runs.spec import RunSpec
from ablate.study.grid import Grid
from ablate.study.stages import current_grid
from ablate.training.loading import import_code
from ablate.training.streams import globals_kept
from ablate.training.trained import StoredRun, scored_and_loaded


def load_model(
    study: str | Path,
    *overrides: str,
    variant: str | None = None,
    task: str | None = None,
    seed: int | None = None,
) -> nn.Module:
    """Return one of a study's trained models, with its edits, on the CPU and in evaluation mode.

    `overrides` are those that its sweep had. By default it is the reference variant's first seed.
    """
    request = read_request(overrides, SWEEP_OPTIONS)
    request = request._replace(options=request.options.model_copy(update={"study": str(study)}))
    job = _job(current_grid(request), variant, task, seed)
    if job.judge(job.folder.read()).outcome == "missing":
        raise InputError(
            f"{job.label} has not finished in {job.folder.results_dir}. Sweep the study first, or "
            "add the overrides that its sweep had."
        )
    with globals_kept(), naming(job.label):
        import_code(job, with_probes=False)
        run = StoredRun(job.folder, job.loop)
        network = run.network()
    _warn_of_differences(job, run)
    is_bare = isinstance(network.encoder, nn.Identity)
    return network.model if is_bare else nn.Sequential(network.encoder, network.model).eval()


def _job(grid: Grid, variant: str | None, task: str | None, seed: int | None) -> RunSpec:
    plan = grid.plan
    if task is None and len(plan.tasks) > 1:
        raise InputError(f"Name a task, as in task={next(iter(plan.tasks))!r}.")
    if not (cells := grid.cells):
        raise InputError(f"The tuning of {plan.study} has not finished. Sweep the study first.")
    wanted = {"task": task, "variant": variant or plan.reference, "seed": seed}
    for field, value in wanted.items():
        known = dict.fromkeys(getattr(cell, field) for cell in cells)
        if value is not None and value not in known:
            raise InputError(f"The study has no {field} {value}. {suggest(value, known)}")
        cells = [cell for cell in cells if value in (None, getattr(cell, field))]
    return cells[0].job


def _warn_of_differences(job: RunSpec, run: StoredRun) -> None:
    if job.is_stale(job.folder.read()):
        warn(f"The code of {job.label} has changed since it was trained.")
    goal, (scored, loaded) = job.goal, scored_and_loaded(job, run)
    if loaded != scored:
        warn(
            f"The weights of {job.label} are from {goal.unit} {loaded:,}, and its score from "
            f"{goal.unit} {scored}. train.keep says which weights a run keeps."
        )
