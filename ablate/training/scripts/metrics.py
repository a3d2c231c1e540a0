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
from ablate.config.metrics import direction_of
from ablate.errors import InputError, suggest
from ablate.logs import Curve, CurveSource, MetricNotFound, PrintedLines, Question
from ablate.logs.candidates import are_close, rounding
from ablate.logs.choice import curve_of
from ablate.logs.curves import Log, Points, Series, Wanted
from ablate.logs.formats import read_logs
from ablate.training.scripts.launch import RETURNED
from ablate.training.scripts.settings import RUN_DIR
from ablate.training.scripts.streams import printed_logs
from ablate.training.scripts.workspace import ScriptRun, Workspace

_GLANCE_BYTES = 2**12
_LOGGED, _RETURNED = "run.log", "returned"  # as `read.take` calls them


class FunctionSource(CurveSource):
    """Reads the file that records a user function's `run.log` calls and its return value."""

    max_bytes = sys.maxsize

    def __init__(self, files: Sequence[Path], wanted: Wanted, offset: int = 0) -> None:
        """Start reading at byte `offset`, which lets a caller read just the end of the file."""
        super().__init__(files, wanted)
        self.step: int | None = None  # of the latest call
        self.number: float | None = None  # if it returned one number
        self._returned: dict[str, float] = {}  # if it returned numbers by name
        self._logged: dict[str, list[tuple[float, int]]] = defaultdict(list)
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
                    self.step = entry["step"]
                    for name, value in entry["metrics"].items():
                        self._logged[name].append((value, entry["step"]))
                else:
                    self._returned, self.number = entry.get("returned", {}), entry.get("number")
        return bool(whole)

    def logs(self) -> list[Log]:
        logged = [
            Series(name, Points.of(*zip(*at, strict=True))) for name, at in self._logged.items()
        ]
        return [Log(_LOGGED, [], logged, place=_LOGGED), self.as_returned(self._returned)]

    def as_returned(self, values: dict[str, float]) -> Log:
        series = [Series(name, Points.of([v], [self.step or 0])) for name, v in values.items()]
        return Log("the function's return value", [], series, place=_RETURNED)


def latest_step(job: ScriptRun) -> int | None:
    """Return the last step that a function has logged so far."""
    path = job.folder / RETURNED
    with suppress(OSError):
        tail = FunctionSource([path], Wanted(""), max(0, path.stat().st_size - _GLANCE_BYTES))
        tail.poll()
        return tail.step
    return None


def wanted_of(job: ScriptRun) -> Wanted:
    """Return what a run's study wants from its logs."""
    goal, read = job.goal, job.config.read
    return Wanted(
        goal.metric,
        pattern=read.pattern,
        is_named=bool(read.file),
        take=read.take,
        folds=job.config.task.folds == "mean",
        needed=job.other_metrics,
        needs_curve=goal.scored_by != "last" or bool(goal.select or goal.at or goal.window),
    )


def with_logged(logs: list[Log], logged: Log) -> list[Log]:
    """Return `logs` and a function's `run.log` calls, which leave no doubt about their metrics."""
    for name in logged.names():
        for log in logs:
            log.series = [each for each in log.series if not each.is_called(name)]
    return [*logs, logged]


def find_curve(job: ScriptRun, workspace: Workspace, printed: PrintedLines) -> Curve:
    """Return the curve of a run that has ended, with every metric that its study needs."""
    goal = job.goal
    wanted = replace(wanted_of(job), has_ended=True, earlier_bytes=workspace.earlier_bytes)
    logs, faults = _logs_of(job, workspace, printed, wanted)
    try:
        curve = curve_of(logs, wanted, faults)
    except MetricNotFound:
        for loss in LOSSES:  # A script may give up before its first evaluation.
            with suppress(InputError):
                curve = curve_of(logs, Wanted(loss, take=["last"], has_ended=True))
                if judge(curve.rows, goal).outcome == "diverged":
                    return curve
        raise
    if judge(curve.rows, goal).outcome != "diverged":
        for name in (name for name in job.other_metrics if name not in curve.metrics):
            raise MetricNotFound.among(name, {log.place: log.names() for log in logs}, faults)
        _require_choice(curve, goal)
    return curve


def _logs_of(
    job: ScriptRun, workspace: Workspace, printed: PrintedLines, wanted: Wanted
) -> tuple[list[Log], list[str]]:
    """Return the logs in which a run's score may be, and why others could not be read."""
    if pattern := job.config.read.file:
        return read_logs(_named_files(pattern, workspace), wanted, workspace.work)
    printed.end()
    outputs = printed_logs(job.folder.path, printed, wanted.pattern, wanted.metric)
    if wanted.pattern:
        return read_logs([], wanted, workspace.work, *outputs)
    given = FunctionSource([job.folder / RETURNED], wanted)
    given.poll(is_finished=given.files[0].exists())
    logged, returned = given.logs()
    logs, faults = read_logs(workspace.outputs(), wanted, workspace.work, *outputs)
    logs = [*with_logged(logs, logged), returned]
    if given.number is not None and _may_be_score(given, logs, wanted, job.goal):
        logs[-1] = given.as_returned({wanted.metric: given.number})
    return logs, faults


def _may_be_score(given: FunctionSource, logs: Sequence[Log], wanted: Wanted, goal: Goal) -> bool:
    """Return whether the one number that a function returned is a candidate for its score.

    It has no name, so the logs must tell: it may be an exit code, or a loss for a tuner.
    """
    if _RETURNED in wanted.take or given.step is not None:
        return _RETURNED in wanted.take
    every, number = [each for log in logs for each in log.series], np.array(given.number)
    alike = [
        each
        for each in every
        if are_close(last := each.points.values[-1:], number, rounding(last, each.decimals)).any()
    ]
    if any(each.is_called(goal.metric) for each in every):
        return any(each.is_called(goal.metric) for each in alike) or bool(number and not alike)
    for other in (each for each in alike if direction_of(each.name) not in (None, goal.direction)):
        raise Question(
            f"The function returned {number:.6g}, which it also gave as {other.full_name}, and "
            f"never gave {goal.metric}. If that number is the score, add this setting:\n"
            f"      read.take={_RETURNED}"
        )
    return True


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
