"""What the curves say over the course of training."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ablate.analysis import stats
from ablate.results.tables import CellKey, Floats, Trace, cells_of
from ablate.spec.claims import Published
from ablate.spec.goal import Best, Goal
from ablate.spec.plan import Plan

MOST_POINTS = 500
NO_TRACE = Trace(np.empty(0, dtype=np.int64), np.empty(0))


class RunCurves(NamedTuple):
    outcome: str
    steps: int
    solved_step: float
    traces: Mapping[str, Trace]
    selected_step: int | None = None  # where it is scored, if not at its end

    def trace(self, metric: str) -> Trace:
        return self.traces.get(metric, NO_TRACE)


def runs_by_variant(
    plan: Plan, runs: pd.DataFrame, traces: Mapping[CellKey, Mapping[str, Trace]], task: str
) -> dict[str, list[RunCurves]]:
    rows = runs[runs["task"] == task]
    grouped: dict[str, list[RunCurves]] = {variant: [] for variant in plan.variants_of(task)}
    columns = rows["outcome"], rows["steps"], rows["solved_step"]
    for cell, outcome, steps, solved_step in zip(cells_of(rows), *columns, strict=True):
        own = traces.get(cell, {})
        selected = selections(own, plan.tasks[task])[-1:]
        run = RunCurves(outcome, int(steps), float(solved_step), own, *selected)
        grouped.setdefault(cell[0], []).append(run)
    return grouped


def selections(traces: Mapping[str, Trace], goal: Goal) -> list[int | None]:
    """Return the step that `goal.select` would have chosen after each evaluation."""
    if goal.select is None:
        return []
    best, chosen = Best(goal), []
    for step, value in zip(*traces.get(goal.select, NO_TRACE), strict=True):
        best.see({"step": step, goal.select: value})
        chosen.append(best.step)
    return chosen


def scores_so_far(traces: Mapping[str, Trace], goal: Goal) -> Trace:
    """Return the score that a run would have had, if it had ended at each evaluation."""
    steps, values = traces.get(goal.metric, NO_TRACE)
    if goal.select is None:
        return Trace(steps, values)
    at = dict(zip(steps.tolist(), values.tolist(), strict=True))
    scores = [at.get(step, math.nan) for step in selections(traces, goal)]
    return Trace(traces.get(goal.select, NO_TRACE).steps, np.array(scores))


def finished(runs: list[RunCurves]) -> list[RunCurves]:
    return [run for run in runs if run.outcome != "missing"]


def last_steps(runs: Iterable[RunCurves], metric: str) -> list[int]:
    """Return the step at which each run that ended well was last evaluated."""
    curves = (run.trace(metric) for run in runs if run.outcome not in ("missing", "diverged"))
    return [int(steps[-1]) for steps, _ in curves if len(steps)]


def median_curve(runs: list[RunCurves], goal: Goal) -> Trace:
    """Return the median of the goal's metric over the same finished runs at every step.

    A run that stopped when solved keeps its last value, and a diverged one ranks last from then
    on. Dropping either would bend the median towards the runs that are left. Without a budget,
    nothing says how a run would have gone on, so the median ends with the shortest run.
    """
    runs = finished(runs)
    if not runs:
        return NO_TRACE
    steps = np.unique(np.concatenate([run.trace(goal.metric).steps for run in runs]))
    if goal.open_ended:
        whole = [run.trace(goal.metric).steps for run in runs if run.outcome != "diverged"]
        start = max((each[0] for each in whole if len(each)), default=0)
        end = min((each[-1] for each in whole if len(each)), default=goal.budget)
        steps = steps[(start <= steps) & (steps <= end)]
    if len(steps) > MOST_POINTS:
        steps = steps[np.linspace(0, len(steps) - 1, MOST_POINTS).round().astype(int)]
    last_place = math.inf if goal.direction == "min" else -math.inf
    read = _interpolated if goal.open_ended else _held
    values = np.array([read(run, goal.metric, steps, last_place) for run in runs])
    return Trace(steps, np.median(values, axis=0))


def _interpolated(
    run: RunCurves, metric: str, steps: NDArray[np.int64], last_place: float
) -> Floats:
    """Read a run on other runs' steps. Only a diverged one can end before they do."""
    own_steps, values = run.trace(metric)
    if not (known := np.isfinite(values)).any():
        return np.full(len(steps), last_place)
    return np.interp(steps, own_steps[known], values[known], right=last_place)


def _held(run: RunCurves, metric: str, steps: NDArray[np.int64], last_place: float) -> Floats:
    """Return the run's latest value at each step; NaN before its first."""
    trace = run.trace(metric)
    known = np.concatenate([[math.nan], np.where(np.isnan(trace.values), last_place, trace.values)])
    held = known[np.searchsorted(trace.steps, steps, side="right")]
    return np.where((steps >= run.steps) & (run.outcome == "diverged"), last_place, held)


def solved_fraction(runs: list[RunCurves], goal: Goal) -> Trace:
    """Return the share of finished runs that are solved by each step, as a step function."""
    runs = finished(runs)
    if not runs:
        return NO_TRACE
    times = np.sort([int(run.solved_step) for run in runs if run.outcome == "solved"])
    steps = np.unique([0, *times, goal.budget])
    return Trace(steps, np.searchsorted(times, steps, side="right") / len(runs))


def first_crossing(
    runs: list[RunCurves], metric: str, entry: Published
) -> tuple[stats.Median, int, int]:
    """Return the median first step past the entry's level, the runs that got there, and all."""
    below = -math.inf if entry.below is None else entry.below
    above = math.inf if entry.above is None else entry.above
    times, reached = [], []
    for run in finished(runs):
        steps, values = run.trace(metric)
        if len(steps):
            past = steps[(values < below) | (values > above)]
            times.append(past[0] if len(past) else run.steps)
            reached.append(len(past) > 0)
    median = stats.censored_median(np.array(times, dtype=float), np.array(reached, dtype=bool))
    return median, sum(reached), len(reached)


def values_at(runs: list[RunCurves], metric: str, step: int | None, worst: float | None) -> Floats:
    """Return each finished run's value at `step`, or its score's. Diverged runs take `worst`."""
    found = []
    for run in finished(runs):
        steps, values = run.trace(metric)
        if run.outcome == "diverged" and (step is None or step >= run.steps):
            found.append(math.nan if worst is None else worst)
        else:
            wanted = run.selected_step if step is None else step
            at = values[-1:] if wanted is None else values[steps == wanted]
            found.append(at[0] if len(at) else math.nan)
    return np.array(found, dtype=float)


def estimate_finite(values: Floats) -> stats.Estimate:
    return stats.estimate(values[np.isfinite(values)])
