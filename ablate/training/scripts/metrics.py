"""Finding a user script's learning curve: in `run.log` calls, its log files or its output."""

import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from glob import glob
from pathlib import Path

import numpy as np

from ablate.config.goal import LOSSES, Goal, judge
from ablate.errors import InputError, suggest
from ablate.logs import Curve, CurveSource, MetricNotFound, PrintedLines, read_run
from ablate.logs.curves import Log, Points, Trace, Wanted
from ablate.runs.folder import Row
from ablate.training.scripts.launch import RETURNED
from ablate.training.scripts.settings import RUN_DIR
from ablate.training.scripts.workspace import ScriptRun, Workspace

_GLANCE_BYTES = 2**12


class FunctionSource(CurveSource):
    """Reads the file that records a user function's `run.log` calls and its return value."""

    max_bytes = sys.maxsize

    def __init__(self, files: Sequence[Path], wanted: Wanted, offset: int = 0) -> None:
        """Start reading at byte `offset`, which lets a caller read just the end of the file."""
        super().__init__(files, wanted)
        self.steps: list[int] = []  # of the calls, in their order
        self.returned: Row = {}  # if it returned numbers by name
        self.number: float | None = None  # if it returned one number
        self._logged: dict[str, dict[int, float]] = defaultdict(dict)
        self._offset = offset

    def _read_new(self, path: Path, is_finished: bool) -> bool:
        with path.open("rb") as file:
            file.seek(self._offset)
            new = file.read()
        whole = new if is_finished else new[: new.rfind(b"\n") + 1]
        self._offset += len(whole)
        for line in whole.splitlines():
            with suppress(ValueError):  # A kill may have cut it short.
                if "step" in (entry := json.loads(line)):
                    self.steps.append(entry["step"])
                    for name, value in entry["metrics"].items():
                        self._logged[name][entry["step"]] = value
                else:
                    self.returned, self.number = entry.get("returned", {}), entry.get("number")
        return bool(whole)

    def logs(self) -> list[Log]:
        series = {name: Points.of([*at.values()], [*at]) for name, at in self._logged.items()}
        return [Log("run.log", self.files, series)]

    def curve(self, ending: Row, origin: str) -> Curve:
        """Return a user function's logged curve, plus other metrics it returned (`ending`)."""
        last, metrics = max(self.steps, default=0), {}
        for name, (values, steps, _) in self.logs()[0].series.items():
            order = steps.argsort()
            metrics[name] = Trace(steps[order].astype(np.int64), values[order])
        for name, value in ending.items():
            if name != "step":
                metrics.setdefault(name, Trace(np.array([last]), np.array([value])))
        return Curve(metrics, "step", origin)


def find_curve(job: ScriptRun, workspace: Workspace, printed: PrintedLines | None) -> Curve:
    """Return the curve of a run that has ended, with every metric that its study needs."""
    try:
        curve = _find(job, job.goal.metric, workspace, printed)
    except MetricNotFound:
        for loss in LOSSES:  # A script may give up before its first evaluation.
            with suppress(InputError):
                curve = _find(job, loss, workspace, printed)
                if judge(curve.rows, job.goal).outcome == "diverged":
                    return curve
        raise
    if judge(curve.rows, job.goal).outcome == "diverged":
        return curve
    for metric in job.other_metrics:
        if metric not in curve.metrics:
            curve = _joined(curve, _find(job, metric, workspace, printed), metric)
    _require_choice(curve, job.goal)
    return curve


def _joined(curve: Curve, other: Curve, metric: str) -> Curve:
    """Return `curve` with `metric` added from the curve `other`."""
    trace = other.metrics[metric]
    if other.unit != curve.unit and len(curve.rows) > 1 and len(trace.steps) > 1:
        raise MetricNotFound(
            f"{metric} is logged by {other.unit}, and the score by {curve.unit}. Log them together."
        )
    return replace(curve, metrics=curve.metrics | {metric: trace})


def _require_choice(curve: Curve, goal: Goal) -> None:
    """Raise unless the scored metric is logged at the same steps as the `task.select` metric."""
    if goal.select is None:
        return
    candidates = [row for row in curve.rows if goal.select in row]
    if sum(goal.metric in row for row in candidates) < min(2, len(candidates)):
        raise MetricNotFound(
            f"task.select takes {goal.metric} where {goal.select} was best, but the two are not "
            "logged together. Log both at each evaluation, or remove task.select."
        )


def latest_step(job: ScriptRun) -> int | None:
    """Return the last step that a function has logged so far."""
    path = job.folder / RETURNED
    with suppress(OSError, LookupError):
        tail = FunctionSource([path], Wanted(""), max(0, path.stat().st_size - _GLANCE_BYTES))
        tail.poll()
        return tail.steps[-1]
    return None


def _find(job: ScriptRun, metric: str, workspace: Workspace, printed: PrintedLines | None) -> Curve:
    read = job.config.read
    if read.file:
        return _from_logs(_named_files(read.file, workspace), metric, workspace, is_named=True)
    if read.pattern:
        return _from_logs([], metric, workspace, printed)
    given = FunctionSource([job.folder / RETURNED], Wanted(metric))
    given.poll(is_finished=given.files[0].exists())
    [logged] = given.logs()
    if metric in logged.series:
        return given.curve(given.returned, "run.log")
    if metric in given.returned:
        return given.curve(given.returned, "the function's return value")
    names = list(dict.fromkeys([*logged.series, *given.returned]))
    try:
        has_number = bool(given.number)  # It beats a rounded print, but 0 may be an exit code.
        return _from_logs(workspace.outputs(), metric, workspace, None if has_number else printed)
    except MetricNotFound:
        if given.number is not None and metric == job.goal.metric and not given.steps:
            curve = given.curve({metric: given.number}, "the function's return value")
            curve.notices.extend(_printed_otherwise(metric, given.number, workspace, printed))
            return curve
        if names:
            raise MetricNotFound(
                f"{job.config.function} never gave {metric}. {suggest(metric, names)}"
            ) from None
        raise


def _printed_otherwise(
    metric: str, number: float, workspace: Workspace, printed: PrintedLines | None
) -> list[str]:
    """Return a notice if the function printed another value of `metric` than it returned."""
    with suppress(InputError):
        last = float(_from_logs([], metric, workspace, printed).rows[-1][metric])
        decimals = len(f"{last:.12f}".rstrip("0").partition(".")[2])
        if all(abs(number * scale - last) >= 10**-decimals for scale in (1, 100)):
            return [f"The function also printed another {metric}. To score that, set read.pattern."]
    return []


def _named_files(pattern: str, workspace: Workspace) -> list[Path]:
    relative = pattern.removeprefix(f"{RUN_DIR}/")
    # A name such as `log[0].csv` is no pattern. PTH207: Path.glob would take no `..`.
    found = [relative, *glob(relative, root_dir=workspace.work, recursive=True)]  # noqa: PTH207
    named = [(workspace.work / name).resolve() for name in found]
    outputs = workspace.outputs()
    files = [path for path in outputs if any(path.is_relative_to(each) for each in named)]
    if not files:
        hint = suggest(relative, sorted(map(workspace.name_of, outputs))[:20])
        raise MetricNotFound(f"read.file is {pattern}, and the run wrote no such file. {hint}")
    return files


def _from_logs(
    files: list[Path],
    metric: str,
    workspace: Workspace,
    printed: PrintedLines | None = None,
    *,
    is_named: bool = False,
) -> Curve:
    curve = read_run(files, metric, workspace.work, printed=printed, is_named=is_named)
    for path in filter(workspace.earlier_bytes, curve.files):
        name = workspace.name_of(path)
        raise MetricNotFound(
            f"{name} began with the rows that it has in your folder. Add `outputs: [{name}]`, so "
            "that runs start without it."
        )
    return curve
