"""Notices of runs of our loop that must start afresh, or lack the weights asked for."""

from collections.abc import Iterable
from contextlib import suppress

from ablate.config.run import RunConfig, flatten
from ablate.console import count
from ablate.runs.files import Damaged
from ablate.runs.folder import LAST, RunFolder
from ablate.runs.manifest import read_manifests
from ablate.training.runners import parse_settings
from ablate.training.status import Status


def describe_restarts(study: str, statuses: Iterable[Status]) -> str:
    """Return a notice of runs that must restart because a setting depends on the step budget.

    A schedule's length is such a setting. The notice is empty if there are no such runs.
    """
    new = {each.spec.key: each.spec for each in statuses if each.result is None}
    if not new:
        return ""
    results_dir = next(iter(new.values())).results_dir
    settings: dict[object, str] = {}  # by run: the one that follows the budget
    for member in (m for each in read_manifests(results_dir, study) for m in each.members):
        spec = new.get((member.variant, member.task, member.seed))
        if spec and isinstance(spec.config, RunConfig) and member.goal.budget != spec.goal.budget:
            with suppress(Damaged):
                old = RunFolder(results_dir, member.run_id).read_config(parse_settings)
                if isinstance(old, RunConfig) and (key := _only_change(old, spec.config)):
                    settings[spec.key] = key
    if not settings:
        return ""
    key = min(settings.values())
    return (
        f"{count(len(settings), 'run')} cannot go on from the earlier budget, since {key} follows "
        f"the budget and so changes every step. They start afresh. With a fixed {key}, a run can "
        "be extended."
    )


def describe_unkept(statuses: Iterable[Status]) -> str:
    """Return a notice of runs that lack weights because `train.keep` was different, or ''."""
    done = afresh = 0
    for run in statuses:
        spec, result = run.spec, run.result
        if not result or not result.steps or not isinstance(spec.config, RunConfig):
            continue
        kept, wish = result.keep or ["last"], spec.config.train.kept_file
        if run.is_done:
            has_scored = spec.config.train.keep == "scored" and "best" in kept
            done += wish not in (*kept, "none") and not has_scored and run.state != "diverged"
        elif "last" not in kept and not (spec.folder / LAST).exists():
            afresh += run.judgement.outcome == "missing" or wish != "best" or wish not in kept
    lacking = (
        f"{count(done, 'finished run')} had another train.keep, and so other weights or none. To "
        "train one again, sweep with again=true."
    )
    restarting = f"{count(afresh, 'run')} will start afresh, since train.keep left no checkpoint."
    return " ".join([lacking] * bool(done) + [restarting] * bool(afresh))


def _only_change(old: RunConfig, new: RunConfig) -> str | None:
    """Name a changed setting if all changed ones equal the step budget, as a schedule's may."""
    before, after = flatten(old.curve_settings()), flatten(new.curve_settings())
    changed = [key for key in before.keys() | after.keys() if before.get(key) != after.get(key)]
    budgets = ({old.train.steps, old.train.epochs}, {new.train.steps, new.train.epochs})
    follows = all(
        any(each.get(key, ()) == budget for budget in known)
        for key in changed
        for each, known in zip((before, after), budgets, strict=True)
    )
    return min(changed) if changed and follows else None
