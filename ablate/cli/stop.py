"""`ablate stop`: end some of a study's runs, and let its sweep go on."""

import time
from collections.abc import Iterable

from ablate.cli.output import json_answer
from ablate.cli.status import OPTIONS
from ablate.console import count, listing, say, warn
from ablate.errors import InputError
from ablate.launch.slurm import withdraw
from ablate.runs.spec import RunSpec
from ablate.runs.stops import ask_to_stop, stopped_runs
from ablate.study.chains import every_stage
from ablate.study.standing import standing_of
from ablate.study.swept import Recalled, Swept, read_choice, recalled
from ablate.training.status import Status, status

_PATIENCE_SECONDS = 30.0  # A run has 10 to save, and its launcher must first hear of it.
_POLL_SECONDS = 0.1


def stop_runs(*arguments: str) -> list[str]:
    """End the chosen runs, whether they run or wait, as `ablate stop` does.

    A stopped run has no score, and the next sweep that includes it takes it up again.

    Args:
        *arguments: The command's arguments: starts of runs' ids, or `only.*` options. With
            neither, it stops all the runs of the study.

    Returns:
        The ids of the runs and stages that were stopped.

    Example:
        >>> import ablate
        >>> short = "train.steps=2", "train.eval_every=2"
        >>> folder = ablate.train_run("model=rnn", "task=copy", *short)
        RNN on copy, seed 0: ...
        >>> ablate.stop_runs(folder.name)
        Nothing to stop: the chosen runs are done.
        []
    """
    with json_answer(arguments) as answer, recalled(read_choice(arguments, OPTIONS)) as study:
        results_dir, swept = study.request.options.results, study.plan()
        if not (results_dir / "studies").is_dir():
            raise InputError(f"No sweep has begun in {results_dir}. Check results_dir=.")
        specs = _to_stop(swept, study)
        ask_to_stop(results_dir, ids := [spec.run_id for spec in specs])
        withdraw(results_dir, ids)
        _wait_for(specs)
        # Seeds that no look has asked for are stopped too, but are not worth a mention.
        planned = {spec.run_id for spec in every_stage([*swept.trials, *swept.runs])}
        runs = [status(spec) for spec in specs if spec.run_id in planned]
        runs = list(filter(_is_unfinished, runs))
        answer |= {"study": swept.grid.plan.study, "runs": [standing_of(r).fields() for r in runs]}
        _print(runs, has_later=len(runs) < len(specs) and bool(swept.later))
    return [run.spec.run_id for run in runs]


main = stop_runs


def _to_stop(swept: Swept, study: Recalled) -> list[RunSpec]:
    """Return the unfinished chosen runs, and those of their stages that no other run needs."""
    chosen = {spec.run_id for spec in swept.every}
    needed = set[str]()
    if any(spec.follows for spec in swept.every):
        spared = chosen | stopped_runs(study.request.options.results)
        others = (spec for spec in study.whole().plan().every if spec.run_id not in spared)
        needed = {stage.run_id for spec in _unfinished(others) for stage in spec.chain} - chosen
    stages = every_stage(_unfinished(swept.every))
    return _unfinished(spec for spec in stages if spec.run_id not in needed)


def _unfinished(specs: Iterable[RunSpec]) -> list[RunSpec]:
    return [spec for spec in specs if _is_unfinished(status(spec))]


def _is_unfinished(run: Status) -> bool:
    """Whether a sweep may have to train the run. A stale one may wait for that too."""
    return not run.is_done or run.is_outdated


def _wait_for(specs: list[RunSpec]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    running = [spec.folder for spec in specs if (spec.folder / "result.json").exists()]
    while (running := [f for f in running if f.is_claimed()]) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _print(runs: list[Status], *, has_later: bool) -> None:
    if not runs:
        done = "the chosen runs are done"
        say(f"No more seeds will be added: {done}." if has_later else f"Nothing to stop: {done}.")
        return
    lines = []
    for run in sorted(runs, key=lambda run: not run.result):
        where = standing_of(run).progress() or (
            "it had no curve yet" if run.result else "it had not begun"
        )
        lines.append(f"{run.spec.run_id}  {run.spec.label}: {where}")
    say(f"Stopped {count(len(runs), 'run')}:\n{listing(lines)}")
    say("They have no score. The next sweep that includes them takes them up again.")
    if slow := [run.spec.run_id for run in runs if run.state == "running"]:
        warn(f"Not ended yet, since their sweep has not answered:\n{listing(slow)}")
