"""Where each cell stands, from its run folder alone."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

from ablate.config.goal import Judgement
from ablate.console import count
from ablate.errors import InputError, require_extra
from ablate.runs.files import Damaged
from ablate.runs.folder import Result, Snapshot
from ablate.runs.imports import NOT_FOUND
from ablate.runs.spec import RunSpec

State = Literal[
    "solved", "finished", "unsolved", "diverged",
    "running", "queued", "paused", "dead", "failed", "damaged", "waiting",
]  # fmt: skip
_NAMED_AT_MOST = 12


class Status(NamedTuple):
    job: RunSpec
    state: State
    judgement: Judgement
    result: Result | None
    is_done: bool
    needs_training: bool  # One that is not done may lack only a probe's reading.
    is_stale: bool
    is_kept: bool
    trouble: str  # the error or the damage
    caveat: str  # how it falls short of what the study asks, though it is done

    @property
    def is_outdated(self) -> bool:
        """Whether other code trained it, and nobody has chosen to keep it."""
        return self.is_stale and not self.is_kept


def status_of(job: RunSpec) -> Status:
    run = job.folder.read()
    is_done, judgement = job.is_done(run), job.judge(run)
    state = _state(job, run, judgement, is_done)
    trouble = run.damage or (run.result.error if run.result and state == "failed" else "")
    return Status(
        job,
        state,
        judgement,
        run.result,
        is_done,
        not is_done and job.needs_training(run),
        job.is_stale(run),
        job.is_kept(run),
        trouble,
        job.caveat(run),
    )


def _state(job: RunSpec, run: Snapshot, judgement: Judgement, is_done: bool) -> State:
    if is_done and judgement.outcome != "missing":
        has_no_threshold = judgement.outcome == "unsolved" and job.goal.threshold is None
        return "finished" if has_no_threshold else judgement.outcome
    if run.result and run.result.state == "running":
        return "running" if job.folder.is_claimed() else "dead"
    if run.damage:
        return "damaged"
    if run.result is None:
        return "waiting"
    return "failed" if run.result.state == "failed" else "paused"


def require_code(jobs: Iterable[RunSpec]) -> None:
    for job in jobs:
        for module, mark in job.fingerprint.items():
            if mark == NOT_FOUND:
                require_extra(module)
                raise InputError(
                    f"Cannot find {module}.py in {job.code.folder}. Put it there, or install the "
                    "package that has it."
                )


def settle_stale(statuses: Iterable[Status]) -> None:
    """Refuse to go on past runs that other code trained, unless told what to do with them."""
    stale = [each for each in statuses if each.is_outdated]
    for each in stale:
        if each.job.stale == "keep":
            _keep(each.job)
    if stale and stale[0].job.stale == "ask":
        raise InputError(describe_stale(stale))


def describe_stale(stale: list[Status]) -> str:
    results = [(each.job, each.result) for each in stale if each.result]
    edited = [(job, result) for job, result in results if not result.outdated]
    corrected = [(job, result) for job, result in results if result.outdated]
    lines = []
    if edited:
        changed = sorted({name for job, result in edited for name in job.changes(result)})
        runs = count(len(edited), "run")
        lines.append(f"The code of {runs} has changed since training ({', '.join(changed)}):")
        lines.append(listing(f"{job.label}  ({job.folder.run_id})" for job, _ in edited))
    if corrected:
        lines.append(f"An earlier ablate got {count(len(corrected), 'run')} wrong, now stale:")
        lines.append(listing(f"{job.label}: {result.outdated}" for job, result in corrected))
    lines.append(
        "Add stale=rerun to set them aside and train them again, "
        "or stale=keep to use them as they are."
    )
    return "\n".join(lines)


def describe_unaudited(jobs: Iterable[RunSpec]) -> str:
    number = 0
    for job in (job for job in jobs if job.has_own_code):
        with suppress(Damaged):
            number += job.needs_audit(job.folder.read_result())
    return (
        f"An earlier ablate trained {count(number, 'run')} of your own code. The next sweep checks "
        "whether a fault that has since been corrected makes any stale."
        if number
        else ""
    )


def describe_caveats(statuses: Iterable[Status]) -> str:
    lines = [f"{each.job.label}: {each.caveat}" for each in statuses if each.caveat]
    advice = "To have them stop where this study does, give it another results_dir."
    return f"Shared runs:\n{listing(lines)}\n{advice}" if lines else ""


def listing(lines: Iterable[str]) -> str:
    items = list(lines)
    if len(items) > _NAMED_AT_MOST:
        items[_NAMED_AT_MOST:] = [f"... and {len(items) - _NAMED_AT_MOST:,} more"]
    return "\n".join(f"  {item}" for item in items)


def _keep(job: RunSpec) -> None:
    with job.folder.claim() as is_ours:
        if is_ours and (result := job.folder.read_result()):
            job.folder.write_result(result.changed(kept_for=job.present_code(result)))
