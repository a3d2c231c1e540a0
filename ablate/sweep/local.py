"""Checking and training jobs on a pool of this machine's processes."""

from collections.abc import Sequence

from ablate.config.components import downloads
from ablate.console import warn
from ablate.errors import InputError
from ablate.store.job import Job
from ablate.study.grid import same_run
from ablate.sweep.progress import SweepProgress
from ablate.sweep.status import record_failure, status_of
from ablate.workers.messages import Check, Checked, Failed, Note, Order, Progress
from ablate.workers.pool import Pool


def preflight(pool: Pool, jobs: dict[str, Job], action: Check) -> dict[str, float]:
    """Build each job, given by name, and refuse bad settings. Return those timed, in s per step.

    A crash is left for the cell itself to report, so that it stops no other.
    """
    if action == "time":  # A dry run downloads nothing.
        jobs = {
            name: job
            for name, job in jobs.items()
            if not (downloads(job.config.model) or downloads(job.config.task))
        }
    names = {job.folder: name for name, job in jobs.items()}
    owners: dict[str, str] = {}
    timings = {}
    for job, message in pool.run(Order(job, action) for job in jobs.values()):
        name = names[job.folder]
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


def train(pool: Pool, jobs: Sequence[Job], *, fail_fast: bool = False) -> dict[str, str]:
    """Return the errors of the jobs that failed, by their labels."""
    failures = {}
    with SweepProgress(len(jobs)) as progress:
        for job, message in pool.run(map(Order, jobs)):
            if isinstance(message, Progress):
                progress.stepped(job, message.step)
            elif isinstance(message, Note):
                progress.note(message.text)
            elif isinstance(message, Failed):
                failures[job.label] = message.summary
                record_failure(job, message.summary)
                progress.failed(job, message.summary, message.traceback)
                if fail_fast:
                    pool.wind_down()
            elif (status := status_of(job)).is_done:
                progress.finished(status)
    return failures
