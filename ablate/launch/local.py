"""Checking and training jobs on a pool of this machine's processes."""

from collections.abc import Callable, Sequence

from ablate.config.components import downloads
from ablate.console import count, say, warn
from ablate.errors import InputError
from ablate.launch.messages import Audited, Check, Checked, Failed, Note, Order, Progress
from ablate.launch.pool import Pool
from ablate.runs.spec import RunSpec
from ablate.study.checks import same_run
from ablate.study.progress import SweepProgress
from ablate.study.status import Status, settle_stale, status_of
from ablate.training.execute import OUT_OF_MEMORY, record_failure
from ablate.training.scripts.holds import HELD_BACK, hold_back
from ablate.training.scripts.job import ScriptJob


def preflight(pool: Pool, jobs: dict[str, RunSpec], action: Check) -> dict[str, float]:
    """Build each job, given by name, and refuse bad settings. Return those timed, in s per step.

    A crash is left for the cell itself to report, so that it stops no other.
    """
    if action == "time":  # A dry run downloads nothing.
        jobs = {
            name: job
            for name, job in jobs.items()
            if isinstance(job, ScriptJob)
            or not (downloads(job.loop.model) or downloads(job.loop.task))
        }
    names = {job.folder: name for name, job in jobs.items()}
    owners: dict[str, str] = {}
    timings = {}
    for job, message in pool.run(Order(job, action) for job in jobs.values()):
        name = names[job.folder]
        if isinstance(message, Note):
            warn(message.text)
        if isinstance(message, Failed) and message.is_refusal:
            raise InputError(f"{name}: {message.summary}")
        if isinstance(message, Failed) and action != "check":
            warn(f"{name} will fail: {message.summary}")
        if isinstance(message, Checked):
            if owners.setdefault(message.effective, name) != name:
                raise same_run(*sorted([owners[message.effective], name]))
            if message.seconds_per_step is not None:
                timings[name] = message.seconds_per_step
    return timings


def audit(pool: Pool, statuses: Sequence[Status]) -> list[Status]:
    """Check the runs that the first release may have got wrong. Return the statuses after that."""
    jobs = [each.job for each in statuses if each.job.needs_audit(each.result)]
    if not jobs:
        return list(statuses)
    say(f"Checking {count(len(jobs), 'run')} from an earlier ablate. This is done once.")
    orders = [Order(job, "audit") for job in jobs]
    while orders:
        replies, orders = list(pool.run(orders)), []
        for job, message in replies:
            if isinstance(message, Audited) and message.is_suspect:
                orders.append(Order(job, "replay"))
            elif isinstance(message, Failed):
                warn(f"{job.label} could not be checked: {message.summary}")
    return [status_of(each.job) for each in statuses]


def settle(pool: Pool, statuses: Sequence[Status]) -> list[Status]:
    """Audit older runs, then refuse or keep the stale ones. Return the statuses after the audit."""
    audited = audit(pool, statuses)
    if not pool.stop:
        settle_stale(audited)
    return audited


def train(
    pool: Pool,
    jobs: Sequence[RunSpec],
    *,
    fail_fast: bool = False,
    on_finish: Callable[[RunSpec], None] = lambda _: None,
) -> dict[str, str]:
    """Return the errors of the jobs that failed or were held back, by their labels."""
    failures, has_finished = {}, False
    with SweepProgress(jobs) as progress:
        for job, message in pool.run(map(Order, jobs)):
            if isinstance(message, Progress):
                progress.stepped(job, message.step)
            elif isinstance(message, Note):
                warn(message.text)
            elif isinstance(message, Failed):
                failures[job.label] = message.summary
                if message.summary != HELD_BACK:
                    record(job, message)
                # Another seed may have more room, on another GPU or beside other runs.
                if not message.summary.startswith((HELD_BACK, OUT_OF_MEMORY)):
                    hold_back(job, everything=message.stops_sweep and not has_finished)
                progress.failed(job, message.summary, message.traceback)
                if fail_fast:
                    pool.wind_down()
            elif (status := status_of(job)).is_done:
                has_finished = True
                progress.finished(status)
                on_finish(job)
            else:
                tidy_up(job)
    return failures


def record(job: RunSpec, failure: Failed) -> None:
    """Put a failure in the run's folder, if the run's own process could not."""
    if not failure.is_recorded:
        try:
            record_failure(job, failure.summary)
        except InputError as error:
            warn(str(error))


def tidy_up(job: RunSpec) -> None:
    """Remove what a run was writing when it was killed for not stopping."""
    with job.folder.claim() as is_ours:
        if is_ours:
            job.folder.remove_leftovers()
