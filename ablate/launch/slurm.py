"""Training on a Slurm array. State comes from run folders and `squeue`, never `sacct`."""

import re
import signal
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from shutil import which

import submitit

from ablate.config.options import Slurm
from ablate.console import count, say, warn
from ablate.errors import InputError
from ablate.launch import local, sbatch
from ablate.launch import requeue as slurm_client
from ablate.launch.placement import gpus_of_workers
from ablate.launch.pool import Pool
from ablate.launch.requeue import WARNING_SIGNAL, why_not_requeued
from ablate.runs.files import Damaged, Stored, read_stored, write_atomically
from ablate.runs.signals import Stopped, StopRequest, stop_on
from ablate.runs.spec import RunSpec
from ablate.study.progress import SweepProgress
from ablate.study.status import status_of
from ablate.training.scripts.holds import HELD_BACK, is_held_back

MAX_ARRAY = 1000  # Slurm's default MaxArraySize; a longer list goes out as several arrays
_POLL_SECONDS = 5.0
_ENDED_EARLY = "its Slurm job ended before it did"


class Submission(Stored):
    runs: dict[str, list[str]]  # Slurm job id -> run ids


class Bundle(submitit.helpers.Checkpointable):
    """The cells of one Slurm job. Run again after a requeue, it resumes from their folders."""

    by_gpu = False  # for those that an earlier release has left in the queue

    def __init__(
        self, jobs: Sequence[RunSpec], cpus: int, fail_fast: bool, by_gpu: bool = False
    ) -> None:
        self.jobs = jobs
        self.cpus = cpus
        self.fail_fast = fail_fast
        self.by_gpu = by_gpu

    def __call__(self) -> None:
        threads = max(job.config.threads for job in self.jobs)
        gpus = gpus_of_workers("auto", self.jobs[0].runs_per_device) if self.by_gpu else []
        workers = len(gpus) or max(1, self.cpus // threads)
        stop, failures = StopRequest(), {}
        with (
            suppress(Stopped),
            stop_on(signal.SIGTERM, WARNING_SIGNAL, request=stop),
            Pool(workers, threads, stop, gpus=gpus) as pool,
        ):
            failures = local.train(pool, self.jobs, fail_fast=self.fail_fast)
        if stop.signal:
            sys.exit(128 + stop.signal)  # All is saved. `ablate.launch.requeue` reads this code.
        if failures:
            sys.exit(1)


def require_slurm(results_dir: Path) -> None:
    if not (which("sbatch") and which("squeue")):
        raise InputError(
            "Slurm's sbatch is not on the PATH. Run on a login node, or launcher=local."
        )
    if re.search(r"[%\\\n'\"]", str(results_dir)):
        raise InputError(
            f"Slurm cannot write logs in {results_dir}. Use a path without % \\ ' or \"."
        )


def check_options(options: Slurm, jobs: Iterable[RunSpec]) -> None:
    """Refuse options with which `jobs` could not be submitted, or could not train."""
    flags = sbatch.flags_of(options)
    sbatch.check_flags(flags)
    for device in (job.config.device for job in jobs):
        if device.startswith(("cuda", "xpu")) and not sbatch.asks_for_gpus(flags):
            raise InputError(
                f"device={device} needs a GPU, and the jobs ask Slurm for none. "
                "Add launcher.gpus=1, or use device=cpu."
            )


def queued(results_dir: Path) -> dict[str, str]:
    """Return the Slurm job of each run that one is still waiting or running for."""
    paths = list((results_dir / "slurm").glob("*.json"))
    if not paths or not which("squeue"):
        return {}
    alive = slurm_client.alive()
    runs: dict[str, str] = {}
    for path in paths:
        try:
            submission = read_stored(path, Submission)
        except Damaged as damage:
            warn(f"{damage}, so its runs may be submitted again.")
            continue
        for job_id in submission.runs.keys() & alive:
            runs |= dict.fromkeys(submission.runs[job_id], job_id)
    return runs


def submit(
    study: str, jobs: Sequence[RunSpec], options: Slurm, *, fail_fast: bool, by_gpu: bool = False
) -> dict[str, str]:
    """Submit those of `jobs` that are not in the queue already. Return each run's Slurm job.

    With `by_gpu`, a job starts workers for each of its GPUs, and not for its cores.
    """
    results_dir = jobs[0].folder.results_dir
    in_queue = queued(results_dir)
    new = [job for job in jobs if job.folder.run_id not in in_queue]
    if len(new) < len(jobs):
        say(f"Already in Slurm's queue: {count(len(jobs) - len(new), 'run')}.")
    size = options.cells_per_job
    bundles = [
        Bundle(new[i : i + size], options.cpus, fail_fast, by_gpu) for i in range(0, len(new), size)
    ]
    executor = sbatch.executor_for(study, results_dir / "slurm", options)
    for start in range(0, len(bundles), MAX_ARRAY):
        array = bundles[start : start + MAX_ARRAY]
        try:
            with slurm_client.plain_environment(keep=sbatch.shell_defaults(options)):
                submitted = executor.submit_array(array)
        except submitit.core.utils.FailedJobError as error:
            cause = " ".join(str(error).split())
            raise InputError(
                f"Slurm refused the jobs: {cause} Check the launcher.* options."
            ) from None
        runs = {
            slurm_job.job_id: [job.folder.run_id for job in bundle.jobs]
            for slurm_job, bundle in zip(submitted, array, strict=True)
        }
        array_id = submitted[0].job_id.partition("_")[0]
        record = Submission(runs=runs).model_dump_json()
        write_atomically(results_dir / "slurm" / f"{array_id}.json", record)
        in_queue |= {run_id: job_id for job_id, run_ids in runs.items() for run_id in run_ids}
        say(f"Submitted {count(len(array), 'job')} as {array_id}. Logs: {results_dir / 'slurm'}")
    return in_queue


def follow(
    jobs: Sequence[RunSpec], slurm_jobs: dict[str, str], stop: StopRequest, *, fail_fast: bool
) -> dict[str, str]:
    """Wait for `jobs`, and return the errors of those that failed, by their labels."""
    failures: dict[str, str] = {}
    pending = list(jobs)
    # A failure from before this submission is not news until the folder changes.
    at_start = {job.label: job.folder.signature() for job in jobs}
    with SweepProgress(jobs) as progress:
        while pending and not stop and not (failures and fail_fast):
            time.sleep(_POLL_SECONDS)
            try:
                alive = slurm_client.alive()
            except InputError as error:  # The controller restarts now and then.
                progress.note(str(error))
                continue
            for job in list(pending):
                slurm_job = slurm_jobs[job.folder.run_id]
                has_changed = job.folder.signature() != at_start[job.label]
                if slurm_job in alive and not has_changed:
                    continue
                status = status_of(job)
                if status.is_done:
                    progress.finished(status)
                elif status.state == "failed" or slurm_job not in alive:
                    log = job.folder.results_dir / "slurm" / f"{slurm_job}_0_log.err"
                    cause = status.trouble or why_not_requeued(log) or _ENDED_EARLY
                    is_held = not has_changed and is_held_back(job)
                    failures[job.label] = HELD_BACK if is_held else f"{cause} (see {log})"
                    progress.failed(job, failures[job.label])
                else:
                    progress.stepped(job, status.judgement.steps)
                    continue
                pending.remove(job)
    if failures and fail_fast and pending:
        slurm_client.call("scancel", *{slurm_jobs[job.folder.run_id] for job in pending})
    return failures
