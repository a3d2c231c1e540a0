"""Training one run outside any study, for `ablate train`."""

import atexit
import os
import pickle
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.table import Column, Table

from ablate.config.metrics import names_of_parts
from ablate.console import console, say
from ablate.errors import InputError, RunsFailed
from ablate.launch.launcher import Failed
from ablate.launch.local import LocalLauncher
from ablate.launch.loop import train_all
from ablate.launch.progress import RunProgress, describe_ending
from ablate.runs.manifest import ADHOC, write_manifest
from ablate.runs.mlflow.mirror import Mirror
from ablate.runs.signals import Stopped, stop_on
from ablate.runs.spec import RunSpec
from ablate.runs.stops import lift_stops
from ablate.study import sweep
from ablate.study.adhoc import adhoc_member
from ablate.study.findings import informed, note_in_earlier_runs
from ablate.study.sweep import preflight, settle_stale
from ablate.training.doubts import needs_check
from ablate.training.runner import CheckMode
from ablate.training.runners import parse_settings
from ablate.training.status import status

# The worker outlives a run, so that the next run of a multirun need not wait for torch.
_idle: dict[object, LocalLauncher] = {}  # by all that it has inherited from this process
os.register_at_fork(after_in_child=_idle.clear)
_MLFLOWS = ("MLFLOW_", "_MLFLOW_", "DO_NOT_TRACK")


def check(specs: Sequence[RunSpec], mode: CheckMode) -> None:
    """Refuse stale runs and bad settings before the first of `specs` trains."""
    kinds = {repr(spec.config.model_dump(exclude={"seed"})): spec for spec in specs}
    with _launcher(max(spec.config.threads for spec in specs)) as launcher:
        settle_stale(map(status, specs))
        for spec in kinds.values():
            preflight(launcher, {spec.label: spec}, mode)


def train(spec: RunSpec, *, is_from_python: bool = False) -> Path:
    """Train a run, or carry it on, and return its folder. From Python, a crash is re-raised."""
    member, failures = adhoc_member(spec.run_id, spec.config), {}
    with _launcher(spec.config.threads) as launcher:
        if is_from_python:
            launcher.start_afresh()
        settle_stale([before := status(spec)])
        if not before.is_done or needs_check(spec, before.result):
            # Bad settings leave nothing behind.
            checked = sweep.check(launcher, {spec.label: spec}, "here")
            found = {spec.pair: checked[spec.label]} if checked else {}
            spec = informed(spec, found)
            if note_in_earlier_runs([before], found):
                settle_stale([status(spec)])
        write_manifest(spec.results_dir, ADHOC, [member], "ablate train")
        with Mirror(
            spec.results_dir, {ADHOC: [member]}, parse_settings, is_whole=False
        ).following():
            if (now := status(spec)).state == "running":
                raise InputError(f"Another process is training {spec.run_id}. Wait for it to end.")
            if not now.is_done:
                lift_stops(spec.results_dir, [spec.run_id])
                failures = train_all(launcher, [spec], display=RunProgress(spec))
    if failures:
        raise _error(spec, failures[spec.label], is_from_python=is_from_python)
    if not (after := status(spec)).is_done and spec.folder.is_stopped:
        raise RunsFailed(f"{spec.label} was stopped. The same command carries on from here.")
    _show_parts(spec, after.judgement.steps)
    say(
        f"{spec.label}: {'already ' * now.is_done}{describe_ending(after)}\nRun: {spec.folder.path}"
    )
    return spec.folder.path


@contextmanager
def _launcher(threads: int) -> Iterator[LocalLauncher]:
    # Opening the mirror sets MLflow's variables, which are nothing to a run.
    variables = [each for each in os.environ.items() if not each[0].startswith(_MLFLOWS)]
    inherited = (threads, Path.cwd(), *sys.path, *variables)
    launcher = _idle.pop(inherited, None)
    _close_idle()
    with stop_on(signal.SIGINT, signal.SIGTERM) as stop:
        launcher = launcher or LocalLauncher(1, threads, stop, has_terminal=os.isatty(0))
        launcher.stop = stop
        try:
            yield launcher
            if stop.signal:
                raise Stopped(stop.signal)
        except BaseException:
            launcher.close()
            raise
    _idle[inherited] = launcher


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.popitem()[1].close()


def _error(spec: RunSpec, failure: Failed, *, is_from_python: bool) -> Exception:
    if failure.is_refusal:
        return InputError(failure.summary)
    error = None
    if is_from_python:
        with suppress(Exception):  # Its class may be one that only the run could import.
            error = pickle.loads(failure.pickled_error)
    if isinstance(error, Exception):
        error.add_note(f"In the run's process:\n{failure.traceback or failure.summary}")
        return error
    return RunsFailed(f"{failure.traceback}{spec.label} failed: {failure.summary}")


def _show_parts(spec: RunSpec, step: int) -> None:
    """Print a table of the scored metric's sub-metrics at `step`, such as `error/1`, `error/2`."""
    metric = spec.goal.metric
    row = next((row for row in spec.folder.read().rows if row["step"] == step), {})
    table = Table("Part", Column(metric, justify="right"), box=None, pad_edge=False)
    for name in names_of_parts(metric, row):
        table.add_row(name, f"{row[f'{metric}/{name}']:#.3g}")
    if table.rows:
        console.print(table)
