"""Descriptive statistics of each variant: its scores and solve rates, and its training curves."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ablate.analysis import stats
from ablate.analysis.repeats import RepeatsByTask
from ablate.analysis.results.axis import end_of, on_axis, place_of
from ablate.analysis.results.tables import Floats, RunKey, Trace, run_keys
from ablate.analysis.scores import are_lost, capped_steps, ended_runs, final_scores
from ablate.config.axis import last_value
from ablate.config.goal import LOSSES, BestEvaluation, Goal
from ablate.config.metrics import direction_of, names_of_parts
from ablate.config.plan import Ladder, Plan, Published

MOST_POINTS = 500
NO_TRACE = Trace(np.empty(0, dtype=np.int64), np.empty(0))
_SPREADS = ("final_sd", "score_sd", "solved_low", "solved_high")


class RunCurves(NamedTuple):
    """One run's outcome, with its curve of each metric. Its steps are places on the goal's axis."""

    seed: int
    outcome: str
    steps: float
    solved_step: float
    traces: Mapping[str, Trace]
    goal: Goal
    selected_step: float | None = None  # the evaluation that `goal.select` picks

    def trace(self, metric: str) -> Trace:
        return self.traces.get(metric, NO_TRACE)


def runs_by_variant(
    plan: Plan, runs: pd.DataFrame, traces: Mapping[RunKey, Mapping[str, Trace]], task: str
) -> dict[str, list[RunCurves]]:
    rows = runs[runs["task"] == task]
    grouped: dict[str, list[RunCurves]] = {variant: [] for variant in plan.variants_of(task)}
    goal = plan.tasks[task]
    columns = rows["outcome"], rows["steps"], rows["solved_at" if goal.x else "solved_step"]
    for key, outcome, steps, solved_step in zip(run_keys(rows), *columns, strict=True):
        own = traces.get(key, {})
        chosen = place_of([step for step in selections(own, goal) if step is not None], own, goal)
        selected = chosen[chosen <= (goal.at or math.inf)][-1:].tolist()
        end = end_of(own, goal) if goal.x else int(steps)
        placed = {name: on_axis(trace, own, goal) for name, trace in own.items()}
        run = RunCurves(key[2], outcome, end, float(solved_step), placed, goal, *selected)
        grouped.setdefault(key[0], []).append(run)
    return grouped


def selections(traces: Mapping[str, Trace], goal: Goal) -> list[int | None]:
    """Return the checkpoint step that model selection on `goal.select` picks at each evaluation."""
    if goal.select is None:
        return []
    best, chosen = BestEvaluation(goal), []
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


def last_steps(runs: Iterable[RunCurves], metric: str) -> list[float]:
    """Return the last evaluated step of each run that finished without diverging."""
    curves = (run.trace(metric) for run in runs if run.outcome not in ("missing", "diverged"))
    return [steps[-1].item() for steps, _ in curves if len(steps)]


def scored_point(run: RunCurves, goal: Goal) -> tuple[float, float] | None:
    """Return the (step, value) that a run is scored at, if it is a best or selected checkpoint."""
    steps, values = run.trace(goal.metric)
    known = np.isfinite(values) & (steps <= (goal.at or math.inf))
    if goal.scored_by == "last":
        known &= steps == run.selected_step
    if run.outcome in ("missing", "diverged") or goal.scored_by in ("steps", "area"):
        return None
    if not known.any():
        return None
    best = (np.argmin if goal.direction == "min" else np.argmax)(values[known])
    return float(steps[known][best]), float(values[known][best])


def thinned(trace: Trace, most: int) -> Trace:
    """Downsample a curve to `most` finite points, keeping its ends and its local extremes."""
    known = np.isfinite(trace.values)
    steps, values = trace.steps[known], trace.values[known]
    if len(steps) <= most:
        return Trace(steps, values)
    length = math.ceil(len(steps) / (most // 2 - 1))
    starts = np.arange(0, len(steps), length)
    stretches = np.pad(values, (0, -len(steps) % length), "edge").reshape(-1, length)
    extremes = starts + np.stack([stretches.argmin(axis=1), stretches.argmax(axis=1)])
    kept = np.union1d(extremes, [0, len(steps) - 1])
    return Trace(steps[kept], values[kept])


def median_curve(runs: list[RunCurves], goal: Goal, metric: str | None = None) -> Trace:
    """Return the median curve of `metric` (by default, the goal's) over the finished runs.

    No run is dropped or extrapolated, which would bias the median. After its end, a run that
    diverged ranks worst, and one that stopped when solved ranks best. The curve ends once half
    have stopped when solved, or when any other run ends.
    """
    metric, runs = metric or goal.metric, finished(runs)
    direction = goal.direction if metric == goal.metric else direction_of(metric)
    best = math.inf if direction == "max" else -math.inf
    places = {"diverged": -best}
    if goal.stop_when_solved and metric in (goal.metric, *LOSSES):
        places["solved"] = best
    traces = [run.trace(metric) for run in runs]
    steps = np.unique(np.concatenate([NO_TRACE.steps, *(trace.steps for trace in traces)]))
    if not len(steps):
        return NO_TRACE
    if len(steps) > MOST_POINTS:
        steps = steps[np.linspace(0, len(steps) - 1, MOST_POINTS).round().astype(int)]
    values = [
        _read_at(steps, trace, places.get(run.outcome, math.nan), run.outcome == "diverged")
        for run, trace in zip(runs, traces, strict=True)
    ]
    with np.errstate(invalid="ignore"):  # between a run that ranks first and one that ranks last
        medians = np.median(values, axis=0)
    known = ~np.isnan(medians) & (medians != best)
    return Trace(steps[known], medians[known])


def _read_at(steps: NDArray[np.int64], trace: Trace, after: float, has_diverged: bool) -> Floats:
    """Interpolate a curve at `steps`: NaN before its first value, and `after` past its last."""
    if not (known := np.isfinite(trace.values)).any():
        return np.full(len(steps), after if has_diverged else math.nan)
    return np.interp(steps, trace.steps[known], trace.values[known], left=math.nan, right=after)


def solved_fraction(runs: list[RunCurves], goal: Goal) -> Trace:
    """Return the share of finished runs that are solved by each step, as a step function."""
    runs = finished(runs)
    if not runs:
        return NO_TRACE
    times = np.sort([run.solved_step for run in runs if run.outcome == "solved"])
    steps = np.unique([0, *times, goal.cap])
    return Trace(steps, np.searchsorted(times, steps, side="right") / len(runs))


def first_crossing(
    runs: list[RunCurves], metric: str, entry: Published
) -> tuple[stats.Median, int, int]:
    """Return the median step at which the runs first pass a published level.

    With it come the number of runs that passed the level, and the number that have the metric.
    """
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
    """Return each finished run's `metric` at `step`, or at its scored step if that is None.

    A run that had diverged by then gets `worst`, or NaN.
    """
    found = []
    for run in finished(runs):
        steps, values = run.trace(metric)
        if run.outcome == "diverged" and (step is None or step >= run.steps):
            found.append(math.nan if worst is None else worst)
        elif step is None and (run.goal.at or run.goal.window) and not run.goal.select:
            points = list(zip(steps.tolist(), values.tolist(), strict=True))
            found.append(last_value(points, run.goal.at, run.goal.window))
        else:
            wanted = run.selected_step if step is None else step
            at = values[-1:] if wanted is None else values[steps == wanted]
            found.append(at[0] if len(at) else math.nan)
    return np.array(found, dtype=float)


def estimate_finite(values: Floats) -> stats.Estimate:
    return stats.estimate(values[np.isfinite(values)])


class Summary(NamedTuple):
    """One variant's outcomes and mean scores on one task."""

    variant: str
    task: str
    finished: int
    missing: int
    diverged: int
    final_mean: float
    final_sd: float
    final_seeds: int  # fewer than `finished` if runs are lost and the task names no worst value
    # The rest apply to tasks with a threshold.
    solved: int | None = None
    solved_low: float = math.nan
    solved_high: float = math.nan
    median_steps: float = math.nan
    median_is_lower_bound: bool = False
    mean_capped_steps: float = math.nan
    is_one_run: bool = False  # its seeds have identical curves, and so give no spread or interval
    # Of the score, unless that is the steps. Under `last` they repeat the final ones.
    score_mean: float = math.nan
    score_sd: float = math.nan
    score_seeds: int = 0
    lost: int = 0  # diverged, crashed, cut short or without a finite score
    ended: int = 0  # finished, crashed or cut short


class LadderResult(NamedTuple):
    """The hardest of a series of tasks (a ladder) that a variant solves for most seeds."""

    variant: str
    highest: float | None
    has_gaps: bool  # a lower rung is not solved
    is_open: bool  # missing runs could still raise it


def summaries_frame(summaries: Iterable[Summary]) -> pd.DataFrame:
    return pd.DataFrame(list(summaries), columns=Summary._fields).astype({"solved": "Int64"})


def all_summaries(plan: Plan, runs: pd.DataFrame, repeats: RepeatsByTask) -> list[Summary]:
    """Return a summary for each task and variant, in the plan's order."""
    summaries = []
    for task, goal in plan.tasks.items():
        ended = ended_runs(runs, task)
        planned = runs.loc[runs["task"] == task, "variant"].value_counts().to_dict()
        rows = ended.groupby("variant").indices
        columns = {  # as arrays, since a study may have thousands of variants
            "final": final_scores(ended, goal.model_copy(update={"score": "last"})).to_numpy(),
            "score": final_scores(ended, goal).to_numpy(),
            "steps": capped_steps(ended, goal).to_numpy(),
            "outcome": ended["outcome"].to_numpy(),
            "lost": are_lost(ended, goal).to_numpy(),
        }
        for variant in plan.variants_of(task):
            own = {name: column[rows.get(variant, [])] for name, column in columns.items()}
            summary = _summarise(variant, task, own, planned.get(variant, 0), goal)
            if variant in repeats[task].one_run:
                unknown: dict[str, Any] = dict.fromkeys(_SPREADS, math.nan)
                summary = summary._replace(is_one_run=True, **unknown)
            summaries.append(summary)
    return summaries


def _summarise(variant: str, task: str, runs: dict[str, Any], planned: int, goal: Goal) -> Summary:
    final, ended = estimate_finite(runs["final"]), len(runs["final"])
    finished = int((runs["outcome"] != "missing").sum())
    counts = finished, planned - finished, int((runs["outcome"] == "diverged").sum())
    summary = Summary(variant, task, *counts, final.mean, final.sd, final.seeds)
    summary = summary._replace(lost=int(runs["lost"].sum()), ended=ended)
    if not goal.by_steps:
        seeds, mean, sd, *_ = estimate_finite(runs["score"])
        summary = summary._replace(score_mean=mean, score_sd=sd, score_seeds=seeds)
    if goal.threshold is None:
        return summary
    is_solved = runs["outcome"] == "solved"
    solved = int(is_solved.sum())
    low, high = stats.exact_interval(solved, ended)
    median = stats.censored_median(runs["steps"], is_solved)
    return summary._replace(
        solved=solved,
        solved_low=low,
        solved_high=high,
        median_steps=median.value,
        median_is_lower_bound=median.is_lower_bound,
        mean_capped_steps=float(runs["steps"].mean()) if ended else math.nan,
    )


def ladder_results(ladder: Ladder, summaries: Iterable[Summary]) -> list[LadderResult]:
    climbs: dict[str, list[Summary]] = {}
    for summary in summaries:
        if summary.task in ladder.rungs and summary.solved is not None:  # It has a threshold.
            climbs.setdefault(summary.variant, []).append(summary)
    return [_ladder_result(variant, ladder, climb) for variant, climb in climbs.items()]


def _ladder_result(variant: str, ladder: Ladder, climb: list[Summary]) -> LadderResult:
    solved, undecided, failed = [], [], []
    for summary in climb:
        rung, wins = ladder.rungs[summary.task], summary.solved or 0
        planned = summary.finished + summary.missing
        if wins > planned / 2:
            solved.append(rung)
        elif wins + planned - summary.ended > planned / 2:
            undecided.append(rung)
        else:
            failed.append(rung)
    top = max(solved, default=-math.inf)
    has_gaps, is_open = any(rung < top for rung in failed), any(rung > top for rung in undecided)
    return LadderResult(variant, top if solved else None, has_gaps, is_open)


def describe_measurements(measurements: pd.DataFrame) -> pd.DataFrame:
    """Return the mean, standard deviation and median over seeds of each value a probe measured."""
    keys = ["probe", "task", "name", "variant", "x"]
    groups = measurements.groupby(keys, sort=False, dropna=False)["value"]
    return groups.agg(seeds="count", mean="mean", sd="std", median="median").reset_index()


class Breakdown(NamedTuple):
    """One variant's mean final value of each part of a metric, such as `error/1` of `error`."""

    parts: dict[str, stats.Estimate]
    overall: stats.Estimate
    failed: stats.Estimate | None  # how many parts end worse than the pass mark


def part_names(runs: dict[str, list[RunCurves]], goal: Goal) -> list[str]:
    metrics = {metric for variant in runs.values() for run in variant for metric in run.traces}
    return names_of_parts(goal.metric, metrics)


def break_down(
    runs: list[RunCurves], goal: Goal, names: list[str], pass_mark: float | None
) -> Breakdown:
    values = np.array(
        [values_at(runs, f"{goal.metric}/{name}", None, goal.worst) for name in names]
    )
    failed = None
    if pass_mark is not None:
        fails = values > pass_mark if goal.direction == "min" else values < pass_mark
        failed = stats.estimate(fails.sum(axis=0)[np.isfinite(values).all(axis=0)].astype(float))
    return Breakdown(
        {name: estimate_finite(row) for name, row in zip(names, values, strict=True)},
        estimate_finite(values_at(runs, goal.metric, None, goal.worst)),
        failed,
    )
