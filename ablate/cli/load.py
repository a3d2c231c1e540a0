"""`ablate.load_model`: load a study's trained model from its checkpoint."""

from pathlib import Path

from torch import nn

from ablate.config.options import SWEEP_OPTIONS
from ablate.config.run import RunConfig
from ablate.console import warn
from ablate.errors import InputError, naming, suggest
from ablate.runs.spec import RunSpec
from ablate.study.grid import Grid
from ablate.study.request import read_request
from ablate.study.rounds import current_grid
from ablate.training.status import status
from ablate.training.streams import globals_kept
from ablate.training.weights import open_run


def load_model(
    study: str | Path,
    *overrides: str,
    variant: str | None = None,
    task: str | None = None,
    seed: int | None = None,
) -> nn.Module:
    """Return one of a study's trained models, with its edits, on the CPU and in evaluation mode.

    Its weights are those that were scored: under `task.select`, those of the best evaluation.

    Args:
        study: The study's name or file. `adhoc` holds the runs of `ablate train`.
        *overrides: The other arguments that its sweep had.
        variant: The variant's name. By default, the reference.
        task: The task's name, if the study has more than one.
        seed: The run's seed. By default, the first.

    Example:
        >>> import ablate
        >>> short = "train.steps=2", "train.eval_every=2"
        >>> _ = ablate.train_run("model=rnn", "task=copy", *short)
        RNN on copy, seed 0: ...
        >>> type(ablate.load_model("adhoc")).__name__
        'RNN'
    """
    request = read_request(overrides, SWEEP_OPTIONS)
    request = request._replace(options=request.options.model_copy(update={"study": str(study)}))
    spec = _find(current_grid(request), variant, task, seed)
    if status(spec, spec.folder.read()).judgement.outcome == "missing":
        raise InputError(
            f"{spec.label} has not finished in {spec.results_dir}. Sweep the study first, or "
            "add the overrides that its sweep had."
        )
    with globals_kept(), naming(spec.label):
        run = open_run(spec, may_import=True)
        network = run.network()
    unit, (scored, loaded) = spec.goal.unit, run.scored_and_loaded(spec.goal)
    if loaded != scored:
        cause = f"The weights of {spec.label} are from {unit} {loaded:,}, and its score from"
        if isinstance(spec.config, RunConfig) and spec.config.train.keep == "scored":
            raise InputError(
                f"{cause} {unit} {scored}. Add train.keep=last to load them all the same, or "
                "sweep the study into another results_dir to have those that are scored."
            )
        warn(f"{cause} {unit} {scored}. train.keep says which weights a run keeps.")
    is_bare = isinstance(network.encoder, nn.Identity)
    return network.model if is_bare else nn.Sequential(network.encoder, network.model).eval()


def _find(grid: Grid, variant: str | None, task: str | None, seed: int | None) -> RunSpec:
    plan = grid.plan
    if task is None and len(plan.tasks) > 1:
        raise InputError(f"Name a task, as in task={next(iter(plan.tasks))!r}.")
    if not (specs := grid.runs):
        raise InputError(f"The tuning of {plan.study} has not finished. Sweep the study first.")
    wanted = {"task": task, "variant": variant or plan.reference, "seed": seed}
    for field, value in wanted.items():
        known = dict.fromkeys(getattr(spec, field) for spec in specs)
        if value is not None and value not in known:
            raise InputError(f"The study has no {field} {value}. {suggest(value, known)}")
        specs = [spec for spec in specs if value in (None, getattr(spec, field))]
    return specs[0].training
