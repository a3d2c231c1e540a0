"""Finding an ended run's curve: in what a function gave us, in its files, or in what it printed."""

import json
import os
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import NamedTuple

from ablate.config.goal import LOSSES, Goal, judge
from ablate.errors import InputError, suggest
from ablate.logs import MetricNotFound, PrintedLines, read_run
from ablate.runs.folder import Row
from ablate.training.scripts.job import ScriptJob
from ablate.training.scripts.launch import RETURNED
from ablate.training.scripts.settings import RUN_DIR
from ablate.training.scripts.workspace import Workspace

_GLANCE_BYTES = 2**12


class Curve(NamedTuple):
    rows: list[Row]
    unit: str
    source: list[str]  # where it was read, then any notices


class _Given(NamedTuple):
    """What a function logged and returned."""

    logged: dict[int, Row]
    returned: Row
    number: float | None

    def curve(self, more: Row, source: str) -> Curve:
        last = max(self.logged, default=0)
        known = {name for row in self.logged.values() for name in row}
        ending = {name: value for name, value in more.items() if name not in known}
        rows = self.logged | {last: self.logged.get(last, {}) | ending}
        return Curve([rows[step] | {"step": step} for step in sorted(rows)], "step", [source])


def find_curve(job: ScriptJob, workspace: Workspace, printed: PrintedLines | None) -> Curve:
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
        if not any(metric in row for row in curve.rows):
            curve = _joined(curve, _find(job, metric, workspace, printed), metric)
    _require_choice(curve, job.goal)
    return curve


def _joined(curve: Curve, other: Curve, metric: str) -> Curve:
    """Add a metric that was logged in another place, or under another spelling."""
    points = {row["step"]: row[metric] for row in other.rows if metric in row}
    if other.unit != curve.unit and len(curve.rows) > 1 and len(points) > 1:
        raise MetricNotFound(
            f"{metric} is logged by {other.unit}, and the score by {curve.unit}. Log them together."
        )
    rows = {row["step"]: row for row in curve.rows}
    for step, value in points.items():
        rows[step] = rows.get(step, {"step": step}) | {metric: value}
    return Curve([rows[step] for step in sorted(rows)], curve.unit, curve.source)


def _require_choice(curve: Curve, goal: Goal) -> None:
    """A score that is given once would pass for the one that `select` chose."""
    if goal.select is None:
        return
    candidates = [row for row in curve.rows if goal.select in row]
    if sum(goal.metric in row for row in candidates) < min(2, len(candidates)):
        raise MetricNotFound(
            f"task.select takes {goal.metric} where {goal.select} was best, but the two are not "
            "logged together. Log both at each evaluation, or remove task.select."
        )


def latest_step(job: ScriptJob) -> int | None:
    """Return the last step that a function has logged so far."""
    with suppress(OSError, ValueError, LookupError), (job.folder / RETURNED).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _GLANCE_BYTES))
        return int(json.loads(file.read().splitlines()[-1])["step"])
    return None


def _find(job: ScriptJob, metric: str, workspace: Workspace, printed: PrintedLines | None) -> Curve:
    read = job.config.read
    if read.file:
        return _from_logs(_named_files(read.file, workspace), metric, workspace, is_named=True)
    if read.pattern:
        return _from_logs([], metric, workspace, printed)
    given = _given(job.folder / RETURNED)
    if any(metric in row for row in given.logged.values()):
        return given.curve(given.returned, "run.log")
    if metric in given.returned:
        return given.curve(given.returned, "the function's return value")
    names = list(dict.fromkeys(n for row in (*given.logged.values(), given.returned) for n in row))
    try:
        has_number = bool(given.number)  # It beats a rounded print, but 0 may be an exit code.
        return _from_logs(workspace.outputs(), metric, workspace, None if has_number else printed)
    except MetricNotFound:
        if given.number is not None and metric == job.goal.metric and not given.logged:
            curve = given.curve({metric: given.number}, "the function's return value")
            curve.source.extend(_printed_otherwise(metric, given.number, workspace, printed))
            return curve
        if names:
            raise MetricNotFound(
                f"{job.config.function} never gave {metric}. {suggest(metric, names)}"
            ) from None
        raise


def _printed_otherwise(
    metric: str, number: float, workspace: Workspace, printed: PrintedLines | None
) -> list[str]:
    """A returned number has no name, so it may be some other quantity than the one printed."""
    with suppress(InputError):
        last = float(_from_logs([], metric, workspace, printed).rows[-1][metric])
        decimals = len(f"{last:.12f}".rstrip("0").partition(".")[2])
        if all(abs(number * scale - last) >= 10**-decimals for scale in (1, 100)):
            return [f"The function also printed another {metric}. To score that, set read.pattern."]
    return []


def _given(path: Path) -> _Given:
    logged: dict[int, Row] = {}
    ending = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # A kill may have cut it short.
            if "step" in (entry := json.loads(line)):
                logged.setdefault(entry["step"], {}).update(entry["metrics"])
            else:
                ending = entry
    return _Given(logged, ending.get("returned", {}), ending.get("number"))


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
    log = read_run(files, metric, workspace.work, printed=printed, is_named=is_named)
    for path in log.files:
        _refuse_continued(path, workspace)
    return Curve(log.rows(), log.unit, [log.origin, *log.notices])


def _refuse_continued(path: Path, workspace: Workspace) -> None:
    """Refuse a log that the run added to, since its start is some other run's."""
    name = workspace.name_of(path)
    is_copy = name in workspace.layout.copies
    original = workspace.project.copy_of(name) if is_copy else workspace.original(path)
    if not workspace.starts_with(name) or not original.is_file():
        return
    if not 0 < original.stat().st_size < path.stat().st_size:
        return
    with original.open("rb") as old, path.open("rb") as new:
        is_continued = all(line == new.read(len(line)) for line in old)
    if is_continued:
        raise MetricNotFound(
            f"{name} began with the rows that it has in your folder. Add `outputs: [{name}]`, so "
            "that runs start without it."
        )
