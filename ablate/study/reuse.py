"""Finding the stored runs of equal code, however that code was named.

A run's id ends in a digest of its code. But an edit to a README changes the digest and not the run,
and a working tree has no digest at all. So a run that is not stored under its own id takes over one
with the same settings that read just what it would read.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ablate.code.runs import Revision, builder_of, id_ending, opaque_of, with_code
from ablate.errors import InputError
from ablate.runs.folder import Result, RunFolder, set_aside_names
from ablate.runs.spec import STAND_INS, RunSpec
from ablate.study.chains import family_of, planned_stages
from ablate.training.runners import runner_for
from ablate.training.status import status

MOST_TRIED = 200  # the latest runs of other code with equal settings, that one run is held against


def with_revisions(specs: list[RunSpec]) -> list[RunSpec]:
    """If any run names its code, record that of the others too, and refuse two that are equal."""
    if not any(spec.revision for spec in specs):
        return specs
    specs = [spec if spec.revision else with_code(spec) for spec in specs]
    owners: dict[tuple[str, str], str] = {}
    for spec in specs:
        key = spec.run_id.removesuffix(id_ending(spec)), Revision.of(spec.revision).tree
        if (owner := owners.setdefault(key, spec.pair)) != spec.pair:
            raise InputError(
                f"{owner} and {spec.pair} have the same code and settings, so they would be one "
                "run. Remove or `exclude` one. A branch that is merged already changes nothing."
            )
    return specs


def reusing(specs: list[RunSpec]) -> list[RunSpec]:
    """Return the specs, each with the id of the stored run that stands for it, if there is one."""
    share_stages(specs)
    taken = {spec.run_id for spec in specs}  # Two variants of a study never share a run.
    stored = _stored(specs, taken)
    results: dict[str, list[tuple[str, Result]]] = {}
    aside = _set_aside(specs)
    found = []
    for spec in specs:
        if aside[family := family_of(spec.run_id)] and not spec.follows and not _has_own(spec):
            spec = _taken_back(spec, aside[family])
        if stored[family] and not _has_own(spec):
            if family not in results:
                results[family] = _latest_first(spec.results_dir, stored[family])
            others = [each for each in results[family] if each[0] not in taken]
            spec = replace(spec, run_id=_stand_in(spec, others) or spec.run_id)
            taken.add(spec.run_id)
        found.append(spec)
    return found


def share_stages(specs: list[RunSpec]) -> None:
    """Let a stored run stand for each earlier stage that would read just what that one did.

    So a patch to the fine-tuning shares the pretraining, and a patch to the pretraining does not.
    """
    stages = [spec for spec in planned_stages(specs) if not spec.is_scored]
    stored = _stored(stages, set())
    for spec in stages:
        stand_ins = spec.cache.setdefault(STAND_INS, {})
        others = [each for each in stored[family_of(spec.run_id)] if each != spec.run_id]
        if others and not _has_own(spec):
            stand_ins[spec.run_id] = _stand_in(spec, _latest_first(spec.results_dir, others))
        else:
            stand_ins.pop(spec.run_id, None)


def _stored(specs: list[RunSpec], taken: set[str]) -> dict[str, list[str]]:
    """Return the ids of the stored runs by their family, but for those that are `taken`."""
    stored: dict[str, list[str]] = defaultdict(list)
    for results_dir in {spec.results_dir for spec in specs}:
        with suppress(OSError):
            for name in {path.name for path in (results_dir / "runs").iterdir()} - taken:
                stored[family_of(name)].append(name)
    return stored


def _set_aside(specs: list[RunSpec]) -> dict[str, list[str]]:
    """Return the names of the folders in `set-aside/` that no spec has, by family, latest first."""
    found: dict[str, list[str]] = defaultdict(list)
    folders = {spec.results_dir for spec in specs}
    names = {name for each in folders for name in set_aside_names(each)} - {s.aside for s in specs}
    for name in sorted(names, key=lambda name: name.rpartition("-")[2], reverse=True):
        found[family_of(name.rpartition("-")[0])].append(name)
    return found


def _taken_back(spec: RunSpec, names: list[str]) -> RunSpec:
    """Point a spec at a run of equal code that was set aside, and take that one out of `names`."""
    for name in names[:MOST_TRIED]:
        run = (found := replace(spec, aside=name)).folder.read()
        if run.result and would_repeat(spec, run.result) and runner_for(found).is_trained(run):
            names.remove(name)
            return found
    return spec


def would_repeat(spec: RunSpec, result: Result) -> bool:
    """Whether `spec` would get all that the finished run with this `result` depended on.

    A file that is neither Python nor prose may be read unseen, as by a compiler, so all of those
    must be equal in both.
    """
    is_named = spec.revision or result.revision
    if is_named and opaque_of(spec, spec.revision) != opaque_of(spec, result.revision):
        return False
    return not runner_for(spec).changes(result)


def repeats(ours: Iterable[RunSpec], theirs: Iterable[RunSpec]) -> bool:
    """Whether `ours` would repeat `theirs`, which differ in code alone, as far as those are done.

    That takes a finished run on each task.
    """
    others, tasks, shown = {family_of(spec.run_id): spec for spec in theirs}, set(), set()
    for spec in ours:
        tasks.add(spec.task)
        if spec.task in shown or not (other := others.get(family_of(spec.run_id))):
            continue
        runs = [status(stage) for stage in other.chain]
        if all(run.is_done and not run.is_stale for run in runs):
            pairs = zip(spec.chain, runs, strict=True)
            if not all(run.result and would_repeat(stage, run.result) for stage, run in pairs):
                return False
            shown.add(spec.task)
    return bool(tasks) and shown == tasks


def _was_asked_alike(spec: RunSpec, old: Revision) -> bool:
    """Whether a stored run's settings named its code as `spec`'s do, but for renamed branches."""
    new = Revision.of(spec.revision)
    if not new.asked or new.asked != old.asked or len(new.changes) != len(old.changes):
        return False
    return all(
        old.variant == new.variant
        and not re.search(r"[{^]|\.\.|\.(diff|patch)$", name)
        and not builder_of(spec).repository.find(name)
        for name in {*old.changes} - {*new.changes}
    )


def _has_own(spec: RunSpec) -> bool:
    result = spec.folder.read_result()
    return bool(result and not runner_for(spec).changes(result))


def _latest_first(results_dir: Path, ids: list[str]) -> list[tuple[str, Result]]:
    read = ((run_id, RunFolder(results_dir, run_id).read_result()) for run_id in sorted(ids))
    ended = [(run_id, result) for run_id, result in read if result and result.ended_at]
    return sorted(ended, key=lambda each: -(each[1].ended_at or 0))


def _stand_in(spec: RunSpec, others: list[tuple[str, Result]]) -> str:
    """Return the id of a run of equal code, or else of the stale run of what `spec` named before.

    The latter lets a moved branch be reported as stale, and kept. Under `stale=rerun` it is left
    where it is, to be found again if the branch moves back.
    """
    runner = runner_for(spec)

    def is_whole(run_id: str, result: Result) -> bool:
        return result.has_ended or runner.is_trained(RunFolder(spec.results_dir, run_id).read())

    earlier = [each for each in others if _was_asked_alike(spec, Revision.of(each[1].revision))]
    for run_id, result in [*earlier[:1], *others[:MOST_TRIED]]:
        if would_repeat(spec, result) and is_whole(run_id, result):
            return run_id
    if spec.stale == "rerun" or spec.folder.path.exists():
        return ""
    return next((each[0] for each in earlier if runner.changes(each[1]) and is_whole(*each)), "")
