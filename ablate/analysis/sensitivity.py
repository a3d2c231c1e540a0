"""What else could explain an effect: the size or speed of its variants, or the choice of goal."""

import math
import re
import statistics
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ablate.analysis import stats
from ablate.analysis.contrasts import Contrast, planned_contrasts
from ablate.analysis.effects import Effect, measure_family, planned_effects
from ablate.analysis.repeats import RepeatsByTask
from ablate.analysis.results.axis import end_of, on_axis, place_of
from ablate.analysis.results.curves import judge_runs
from ablate.analysis.results.tables import RUN_KEY, Floats, Results, Trace, run_keys
from ablate.analysis.scores import (
    Scores,
    SeedTable,
    are_lost,
    ended_runs,
    finished_runs,
    score_runs,
    stopped_runs,
)
from ablate.analysis.summary import NO_TRACE, scores_so_far
from ablate.config.goal import CLOCKS, EVALUATIONS_TO_SOLVE, Goal
from ablate.logs.names import fold

SIZE_MARGIN = 0.1
TIME_FACTOR = 1.25
AGREEING_SEEDS = 0.8  # the share whose times must each differ by that factor
LOOSENING = 0.1  # of the way from the threshold back to where training starts


class SizeChange(NamedTuple):
    """The mean number of parameters on each side of a comparison."""

    own: float
    rival: float
    is_trainable: bool  # otherwise they are totals


class TimeChange(NamedTuple):
    """How the two sides of a comparison differ in time per step, and its effect at equal time."""

    ratio: float  # of the time for each step: the median over seeds
    at_equal_time: Effect | None  # with a threshold, a ratio of times to solve
    has_start_up: bool = False  # Nothing told the steps' time from the script's start-up.


class Costs:
    """Compares the model sizes and the times per step of one task's variants."""

    def __init__(self, results: Results, scores: Scores) -> None:
        plan, task = results.plan, scores.task
        runs = finished_runs(results.runs, task)
        by_seed = SeedTable(plan, task, runs).table
        self._goal, self._scores, self._traces = plan.tasks[task], scores, results.traces
        self._totals = by_seed(runs["parameters"])
        self._trainable = by_seed(runs["trainable_parameters"])
        seconds, start_up = runs["seconds_per_step"], runs["startup_seconds"]
        ends = runs["steps"]
        if self._goal.x:  # Times are then for each unit of that axis.
            reached = [end_of(self._traces.get(key, {}), self._goal) for key in run_keys(runs)]
            ends = pd.Series(reached, runs.index, float).replace(0, math.nan)
        per_unit = runs["steps"] / ends if self._goal.x else 1
        self._gross = by_seed(
            per_unit * (seconds + start_up.fillna(0) / runs["steps"].clip(lower=1))
        )
        if self._goal.open_ended:
            logged = _logged_paces(results, runs)
            seconds = seconds.where(start_up.notna()) if logged is None else logged
        self._seconds = by_seed(per_unit * seconds)  # without start-up
        self._steps = by_seed(ends)
        self._machinery = [
            runs[runs[column] != ""].groupby("variant")[column].agg(set)
            for column in ("backend", "device", "processor")
        ]
        self._diverged = by_seed(runs["outcome"].eq("diverged")) == 1

    def size(self, contrast: Contrast) -> SizeChange | None:
        """Return the sizes of a contrast's two sides, if they differ by over `SIZE_MARGIN`."""
        places, weights = self._scores.locate(contrast.weights)
        is_finished = np.isfinite(self._steps[:, places])
        is_trainable = bool(np.isfinite(self._trainable[:, places][is_finished]).all())
        counts = (self._trainable if is_trainable else self._totals)[:, places]
        if weights.min() > 0 or not np.isfinite(counts).any(axis=0).all():
            return None
        means = np.nanmean(counts, axis=0)
        own, rival = float(means[weights > 0].mean()), float(means[weights < 0].mean())
        return (
            SizeChange(own, rival, is_trainable) if abs(own - rival) > SIZE_MARGIN * rival else None
        )

    def time(self, contrast: Contrast) -> TimeChange | None:
        """Return how the sides' times per step differ, if by over `TIME_FACTOR` in most seeds."""
        places, weights = self._scores.locate(contrast.weights)
        has_start_up = bool((self._seconds[:, places] > 0).all(axis=1).sum() < 2)
        seconds = (self._gross if has_start_up else self._seconds)[:, places]
        timed = (seconds > 0).all(axis=1)
        if weights.min() > 0 or timed.sum() < 2:
            return None
        seconds = seconds[timed]
        log_ratios = np.log(seconds) @ weights
        typical = float(np.median(log_ratios))
        excess = np.sign(typical) * log_ratios
        if has_start_up:
            # A script's start-up weighs more on each step of a shorter run, but not on its total.
            totals = seconds * np.maximum(self._steps[timed][:, places], 1)
            excess = np.minimum(excess, np.sign(typical) * np.log(totals) @ weights)
        agree = np.mean(excess > math.log(TIME_FACTOR) + 1e-9) >= AGREEING_SEEDS
        if not agree or stats.estimate(excess).low <= 0 or self._mixes_machinery(contrast):
            return None
        if has_start_up:
            return TimeChange(math.exp(typical), None, has_start_up=True)
        return TimeChange(
            math.exp(typical), self._at_equal_time(contrast, np.median(seconds, axis=0))
        )

    def _mixes_machinery(self, contrast: Contrast) -> bool:
        """Whether the runs compared differ in their backend, device or processor."""
        for known in self._machinery:
            used = {name for variant in contrast.weights for name in known.get(variant, ())}
            if len(used) > 1 or any(
                re.search(r"\+ ?\w", name) for name in used
            ):  # joined at a resume
                return True
        return False

    def _at_equal_time(self, contrast: Contrast, seconds: Floats) -> Effect | None:
        """Measure the contrast as if each variant had only the time that the quickest takes."""
        scores, (places, _) = self._scores, self._scores.locate(contrast.weights)
        values, solved = scores.values.copy(), None
        if scores.solved is not None:
            times = values[:, places] + np.log(seconds)
            limit = math.log(self._goal.cap * seconds.min())
            values[:, places], solved = np.minimum(times, limit), scores.solved.copy()
            solved[:, places] &= times <= limit
        elif self._goal.scored_by == "area":  # An area is over steps, so time gives it no meaning.
            return None
        else:
            values[:, places] = self._values_in_time(places, seconds)
        (effect,) = measure_family(replace(scores, values=values, solved=solved), [contrast])
        return effect if effect.has_size else None

    def _values_in_time(self, places: list[int], seconds: Floats) -> Floats:
        scores = self._scores
        values = scores.values[:, places]
        scored = np.isfinite(values) & ~self._diverged[:, places]
        curves = {
            (row, column): self._curve(scores.variants[places[column]], int(scores.seeds[row]))
            for row, column in np.argwhere(scored)
        }
        lengths = np.zeros(len(places))
        for (_, column), (steps, _) in curves.items():
            lengths[column] = max(lengths[column], steps.max(initial=0))
        lengths = np.minimum(lengths, self._goal.at or math.inf)
        limit = np.min(lengths * seconds, where=lengths > 0, initial=math.inf)
        for (row, column), curve in curves.items():
            step = limit / seconds[column] * (1 + 1e-12)
            has_curve = len(curve.steps) > 1
            values[row, column] = np.interp(step, *curve, left=math.nan) if has_curve else math.nan
        return values

    def _curve(self, variant: str, seed: int) -> Trace:
        """Return a run's score so far at each step, without the values that are not finite."""
        traces = self._traces.get((variant, self._scores.task, seed), {})
        steps, values = on_axis(scores_so_far(traces, self._goal), traces, self._goal)
        if self._goal.scored_by == "best":
            values = (np.fmin if self._goal.direction == "min" else np.fmax).accumulate(values)
        if self._goal.counts_own_epochs and 0 in steps[:1]:
            steps = steps + 1  # epoch 0 is the first
        return Trace(steps[np.isfinite(values)], values[np.isfinite(values)])


def _logged_paces(results: Results, runs: pd.DataFrame) -> "pd.Series[float] | None":
    """Return each run's time per step, in the unit of a clock that the runs logged, if they did."""
    every = [results.traces.get(key, {}) for key in run_keys(runs)]
    clocks = set(map(fold, CLOCKS))
    for name in sorted({name for run in every for name in run if fold(name) in clocks}):
        paces = pd.Series([_pace(run.get(name, NO_TRACE)) for run in every], runs.index, float)
        if paces[runs["outcome"] != "diverged"].notna().all():
            return paces
    return None


def _pace(clock: Trace) -> float:
    """Return the time per step from a clock's readings, or NaN unless they only ever rise."""
    steps, times = clock
    if len(steps) < 3 or not (np.diff(times) > 0).all():
        return math.nan
    return float((times[-1] - times[0]) / (steps[-1] - steps[0]))


class Recheck(NamedTuple):
    """A study's effects, measured again with its curves judged by another threshold or budget."""

    name: str
    goals: dict[str, Goal]  # only the tasks that it applies to
    effects: dict[tuple[str, str], Effect]  # by task and name


def recheck(results: Results, repeats: RepeatsByTask) -> list[Recheck]:
    """Measure the effects again under a looser threshold, and under half the training."""
    changes: dict[str, Callable[[Results, str], Goal | None]] = {
        "a looser threshold": _looser_threshold,
        "half the budget": _half_budget,
        "the halfway point": _halfway,
    }
    rechecks = []
    for name, change in changes.items():
        goals = {task: goal for task in results.plan.tasks if (goal := change(results, task))}
        if not goals:
            continue
        plan = results.plan.model_copy(update={"tasks": goals})
        effects = []
        for task in goals:
            contrasts = [c for c in planned_contrasts(plan, task) if c.family != "conditional"]
            scores = score_runs(plan, _judged_anew(results, task, goals[task]), task, repeats[task])
            effects += planned_effects(plan, scores, contrasts)
        rechecks.append(Recheck(name, goals, {(e.task, e.contrast.name): e for e in effects}))
    return rechecks


def _judged_anew(results: Results, task: str, goal: Goal) -> pd.DataFrame:
    """Return the runs that count on a task, judged by another goal. Lost runs stay lost."""
    ended = ended_runs(results.runs, task)
    lost = are_lost(ended, results.plan.tasks[task])
    traces = {key: results.traces.get(key, {}) for key in run_keys(ended[~lost])}
    if goal.open_ended and not goal.by_steps and not goal.at:
        traces = {key: _first_half(run, goal) for key, run in traces.items()}
    judged = judge_runs(traces, traces, {task: goal}).drop(columns=RUN_KEY)
    kept = ended[~lost].reset_index(drop=True).assign(**judged)
    return pd.concat([kept, ended[lost], stopped_runs(results.runs, task)], ignore_index=True)


def _first_half(run: Mapping[str, Trace], goal: Goal) -> dict[str, Trace]:
    half = run[goal.metric].steps[-1] // 2
    if goal.x:
        steps = run[goal.x].steps
        half = steps[place_of(steps, run, goal) <= end_of(run, goal) / 2].max(initial=0)
    cut = {name: Trace(at[at <= half], values[at <= half]) for name, (at, values) in run.items()}
    return {name: trace for name, trace in cut.items() if len(trace.steps)}


def _looser_threshold(results: Results, task: str) -> Goal | None:
    goal = results.plan.tasks[task]
    if goal.threshold is None or not goal.by_steps:
        return None
    looser = results.plan.looser_thresholds.get(task)
    if looser is None:
        starts = [
            float(traces[goal.metric].values[0])
            for (_, of_task, _), traces in results.traces.items()
            if of_task == task and goal.metric in traces
        ]
        starts = [start for start in starts if math.isfinite(start)]
        if not starts or goal.is_met(start := statistics.median(starts)):
            return None
        round_shift = float(f"{LOOSENING * (start - goal.threshold):.1g}")
        looser = float(f"{goal.threshold + round_shift:.12g}")
    return goal.model_copy(update={"threshold": looser})


def _half_budget(results: Results, task: str) -> Goal | None:
    goal = results.plan.tasks[task]
    evaluations = goal.budget // 2 // goal.eval_every
    if goal.at or goal.open_ended or evaluations < (EVALUATIONS_TO_SOLVE if goal.by_steps else 1):
        return None
    return goal.model_copy(update={"budget": evaluations * goal.eval_every})


def _halfway(results: Results, task: str) -> Goal | None:
    """Return the goal for the first half of runs that have no budget, if they allow that check.

    Each run is cut at half its own length, or at half of `at`. Steps to solve are counted on one
    axis, so for them all are cut at half the longest.
    """
    goal = results.plan.tasks[task]
    if not (goal.open_ended or goal.at):
        return None
    ended = ended_runs(results.runs, task)
    runs = (results.traces.get(key, {}) for key in run_keys(ended[~are_lost(ended, goal)]))
    curves = [on_axis(run.get(goal.metric, NO_TRACE), run, goal).steps for run in runs]
    if not curves or any(len(steps) < 2 for steps in curves):
        return None
    fewest = EVALUATIONS_TO_SOLVE if goal.by_steps else max(1, goal.window or 0)
    if not goal.by_steps and not goal.at:
        return goal if all((steps <= steps[-1] / 2).sum() >= fewest for steps in curves) else None
    is_placed = goal.x or goal.at
    half = goal.cap / 2 if is_placed else max(int(steps[-1]) for steps in curves) // 2
    if any(steps[-1] > half and (steps <= half).sum() < fewest for steps in curves):
        return None
    if is_placed:
        return goal.model_copy(update={"at": half})
    return goal.model_copy(update={"budget": half}) if half else None
