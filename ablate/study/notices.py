"""What a sweep points out: runs that start afresh, missing weights, and identical curves."""

from collections.abc import Iterable
from contextlib import suppress

from ablate.config.run import RunConfig, flatten
from ablate.console import count, warn
from ablate.runs.files import Damaged, digest
from ablate.runs.folder import LAST, RunFolder
from ablate.runs.manifest import read_manifests
from ablate.runs.spec import RunSpec
from ablate.study.grid import Cell
from ablate.study.status import Status
from ablate.training.runners import parse_settings

_FEWEST_VALUES = 3  # Fewer could be equal by chance.
_MOST_WARNINGS = 3


def describe_restarts(study: str, statuses: Iterable[tuple[Cell, Status]]) -> str:
    new = {
        cell[:3]: cell.job
        for cell, status in statuses
        if status.result is None and isinstance(cell.job.config, RunConfig)
    }
    if not new:
        return ""
    results_dir = next(iter(new.values())).folder.results_dir
    settings: dict[object, str] = {}  # by cell: the one that follows the budget
    for member in (m for each in read_manifests(results_dir, study) for m in each.members):
        cell = (member.variant, member.task, member.seed)
        if cell in new and member.goal.budget != new[cell].goal.budget:
            with suppress(Damaged):
                old = RunFolder(results_dir, member.run_id).read_config(parse_settings)
                if isinstance(old, RunConfig) and (key := _only_change(old, new[cell].loop)):
                    settings[cell] = key
    if not settings:
        return ""
    key = min(settings.values())
    return (
        f"{count(len(settings), 'run')} cannot go on from the earlier budget, since {key} follows "
        f"the budget and so changes every step. They start afresh. With a fixed {key}, a run can "
        "be extended."
    )


def describe_unkept(statuses: Iterable[Status]) -> str:
    done = afresh = 0
    for status in statuses:
        job, result = status.job, status.result
        if not result or not result.steps or not isinstance(job.config, RunConfig):
            continue
        kept, wish = result.keep or ["last"], job.config.train.keep
        if status.is_done:
            done += wish not in (*kept, "none") and status.state != "diverged"
        elif "last" not in kept and not (job.folder / LAST).exists():
            afresh += status.judgement.outcome == "missing" or wish != "best" or wish not in kept
    lacking = (
        f"{count(done, 'finished run')} had another train.keep, and so other weights or none. To "
        "train one again, delete its folder."
    )
    restarting = f"{count(afresh, 'run')} will start afresh, since train.keep left no checkpoint."
    return " ".join([lacking] * bool(done) + [restarting] * bool(afresh))


def _only_change(old: RunConfig, new: RunConfig) -> str | None:
    """Return the option that equals the budget in both, if nothing else tells the runs apart."""
    before, after = flatten(old.curve_settings()), flatten(new.curve_settings())
    changed = [key for key in before.keys() | after.keys() if before.get(key) != after.get(key)]
    budgets = ({old.train.steps, old.train.epochs}, {new.train.steps, new.train.epochs})
    follows = all(
        any(each.get(key, ()) == budget for budget in known)
        for key in changed
        for each, known in zip((before, after), budgets, strict=True)
    )
    return min(changed) if changed and follows else None


class Twins:
    def __init__(self, cells: Iterable[Cell]) -> None:
        self._cells = {cell.job.folder: cell for cell in cells}
        self._first: dict[object, Cell] = {}
        self._said: set[object] = set()

    def finished(self, job: RunSpec) -> None:
        if (cell := self._cells.get(job.folder)) is None:
            return
        rows = job.folder.read().rows
        names = (job.goal.metric, "loss", "train_loss")
        points = [(row["step"], name, row[name]) for row in rows for name in names if name in row]
        if len({value for *_, value in points if value == value}) < _FEWEST_VALUES:
            return
        curve = digest([cell.task, points])
        twin = self._first.setdefault((curve, "seed", cell.seed), cell)
        if twin.variant != cell.variant:
            self._say(
                frozenset([twin.variant, cell.variant]),
                f"{cell.variant} and {twin.variant} have the same curve on {cell.task} with seed "
                f"{cell.seed}. Check that what sets them apart reaches the code.",
            )
        twin = self._first.setdefault((curve, "variant", cell.variant), cell)
        if twin.seed != cell.seed:
            self._say(
                "seed",
                f"{cell.pair} has the same curve with seeds {twin.seed} and {cell.seed}. Check "
                "that the seed reaches the code.",
            )

    def _say(self, about: object, text: str) -> None:
        if about not in self._said and len(self._said) < _MOST_WARNINGS:
            self._said.add(about)
            warn(f"Warning: {text}")
