"""Saying why a study with another budget does not carry its earlier runs on."""

from collections.abc import Iterable
from contextlib import suppress

from ablate.config.run import RunConfig, flatten
from ablate.console import count
from ablate.store.folder import RunFolder
from ablate.store.manifest import read_manifests
from ablate.store.stored import Damaged
from ablate.study.grid import Cell
from ablate.sweep.status import Status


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
                old = RunFolder(results_dir, member.run_id).read_config()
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
