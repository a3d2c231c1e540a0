"""Training one run at a time, for `ablate train`. Each still gets a clean process."""

import atexit
import os
import pickle
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.table import Column, Table

from ablate.config.goal import names_of_parts
from ablate.console import console, say, warn
from ablate.errors import InputError, RunsFailed
from ablate.launch import local
from ablate.launch.messages import Failed, Note, Order, Progress, Trained
from ablate.launch.pool import Pool
from ablate.runs.manifest import ADHOC, write_manifest
from ablate.runs.mlflow.mirror import Mirror
from ablate.runs.signals import Stopped, stop_on
from ablate.runs.spec import Ending, RunSpec
from ablate.study.adhoc import adhoc_member
from ablate.study.progress import RunProgress, describe_ending
from ablate.study.status import status_of
from ablate.training.runners import parse_settings

# The worker outlives a run, so that the next run of a multirun need not wait for torch.
_idle: dict[object, Pool] = {}  # by all that it has inherited from this process
os.register_at_fork(after_in_child=_idle.clear)
_MLFLOWS = ("MLFLOW_", "_MLFLOW_", "DO_NOT_TRACK")


def check(jobs: Sequence[RunSpec], *, is_here: bool) -> None:
    """Refuse stale runs and bad settings before the first of `jobs` trains."""
    kinds = {repr(job.config.model_dump(exclude={"seed"})): job for job in jobs}
    with _pool(max(job.config.threads for job in jobs)) as pool:
        local.settle(pool, [status_of(job) for job in jobs])
        for job in kinds.values():
            _preflight(pool, job, is_here=is_here)


def train(job: RunSpec, *, is_from_python: bool = False) -> Path:
    """Train a run, or carry it on, and return its folder. From Python, a crash is re-raised."""
    results_dir, member = job.folder.results_dir, adhoc_member(job.folder.run_id, job.config)
    with _pool(job.config.threads) as pool:
        if is_from_python:
            pool.start_afresh()
        [status] = local.settle(pool, [status_of(job)])
        if not status.is_done:
            _preflight(pool, job, is_here=True)  # so that bad settings leave nothing behind
        write_manifest(results_dir, ADHOC, [member], "ablate train")
        with Mirror(results_dir, {ADHOC: [member]}, parse_settings, is_whole=False).following():
            ending = "already done" if status.is_done else _follow(pool, job)
    if isinstance(ending, Failed):
        raise _error(job, ending, is_from_python=is_from_python)
    status = status_of(job)
    _show_parts(job, status.judgement.steps)
    already = "already " if ending == "already done" else ""
    say(f"{job.label}: {already}{describe_ending(status)}\nRun: {job.folder.path}")
    return job.folder.path


@contextmanager
def _pool(threads: int) -> Iterator[Pool]:
    # Opening the mirror sets MLflow's variables, which are nothing to a run.
    variables = [each for each in os.environ.items() if not each[0].startswith(_MLFLOWS)]
    inherited = (threads, Path.cwd(), *sys.path, *variables)
    pool = _idle.pop(inherited, None)
    _close_idle()
    with stop_on(signal.SIGINT, signal.SIGTERM) as stop:
        pool = pool or Pool(1, threads, stop, has_terminal=os.isatty(0))
        pool.stop = stop
        try:
            yield pool
            if stop.signal:
                raise Stopped(stop.signal)
        except BaseException:
            pool.close()
            raise
    _idle[inherited] = pool


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.popitem()[1].close()


def _preflight(pool: Pool, job: RunSpec, *, is_here: bool) -> None:
    local.preflight(pool, {job.label: job}, "check" if is_here else "check for elsewhere")


def _follow(pool: Pool, job: RunSpec) -> Ending | Failed:
    ending: Ending | Failed = "interrupted"
    if job.folder.is_claimed() and status_of(job).state == "running":
        raise InputError(f"Another process is training {job.folder.run_id}. Wait for it to end.")
    with RunProgress(job) as progress:
        for _, message in pool.run([Order(job)]):
            if isinstance(message, Progress):
                progress.stepped(*message)
            elif isinstance(message, Note):
                warn(message.text)
            elif isinstance(message, Trained):
                ending = message.ending
                local.tidy_up(job)
            elif isinstance(message, Failed):
                ending = message
                local.record(job, message)
    return ending


def _error(job: RunSpec, failure: Failed, *, is_from_python: bool) -> Exception:
    if failure.is_refusal:
        return InputError(failure.summary)
    error = None
    if is_from_python:
        with suppress(Exception):  # Its class may be one that only the run could import.
            error = pickle.loads(failure.pickled_error)
    if isinstance(error, Exception):
        error.add_note(f"In the run's process:\n{failure.traceback or failure.summary}")
        return error
    return RunsFailed(f"{failure.traceback}{job.label} failed: {failure.summary}")


def _show_parts(job: RunSpec, step: int) -> None:
    """Print a metric's parts, such as `error/1` and `error/2`."""
    metric = job.goal.metric
    row = next((row for row in job.folder.read().rows if row["step"] == step), {})
    table = Table("Part", Column(metric, justify="right"), box=None, pad_edge=False)
    for name in names_of_parts(metric, row):
        table.add_row(name, f"{row[f'{metric}/{name}']:#.3g}")
    if table.rows:
        console.print(table)
