"""What else could explain an effect: the size or speed of its variants, or the choice of goal."""

import math
import statistics
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ablate.analysis import stats
from ablate.analysis.contrasts import Contrast, planned_contrasts
from ablate.analysis.effects import Effect, measure_family, planned_effects
from ablate.analysis.repeats import RepeatsByTask
from ablate.analysis.results.curves import judge_runs
from ablate.analysis.results.tables import Floats, Results, Trace, run_keys
from ablate.analysis.scores import Scores, SeedTable, finished_runs, score_runs
from ablate.analysis.summary import scores_so_far
from ablate.config.goal import EVALUATIONS_TO_SOLVE, Goal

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


class Costs:
    """Compares the model sizes and the times per step of one task's variants."""

    def __init__(self, results: Results, scores: Scores) -> None:
        plan, task = results.plan, scores.task
        runs = finished_runs(results.runs, task)
        by_seed = SeedTable(plan, task, runs).table
        self._goal, self._scores, self._traces = plan.tasks[task], scores, results.traces
        self._totals = by_seed(runs["parameters"])
        self._trainable = by_seed(runs["trainable_parameters"])
        self._seconds = by_seed(runs["seconds_per_step"].where(runs["seconds_per_step"] > 0))
        self._steps = by_seed(runs["steps"])
        self._backends = runs[runs["backend"] != ""].groupby("variant")["backend"].agg(set)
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
        timed = np.isfinite(self._seconds[:, places]).all(axis=1)
        if weights.min() > 0 or timed.sum() < 2:
            return None
        seconds = self._seconds[timed][:, places]
        log_ratios = np.log(seconds) @ weights
        typical = float(np.median(log_ratios))
        excess = np.sign(typical) * log_ratios
        if self._goal.open_ended:
            # A script's start-up weighs more on each step of a shorter run, but not on its total.
            totals = seconds * np.maximum(self._steps[timed][:, places], 1)
            excess = np.minimum(excess, np.sign(typical) * np.log(totals) @ weights)
        agree = np.mean(excess > math.log(TIME_FACTOR) + 1e-9) >= AGREEING_SEEDS
        if not agree or stats.estimate(excess).low <= 0 or self._mixes_backends(contrast):
            return None
        return TimeChange(
            math.exp(typical), self._at_equal_time(contrast, np.median(seconds, axis=0))
        )

    def _mixes_backends(self, contrast: Contrast) -> bool:
        used = {name for variant in contrast.weights for name in self._backends.get(variant, ())}
        return len(used) > 1 or any("+" in name for name in used)

    def _at_equal_time(self, contrast: Contrast, seconds: Floats) -> Effect | None:
        """Measure the contrast as if each variant had only the time that the quickest takes."""
        scores, (places, _) = self._scores, self._scores.locate(contrast.weights)
        values, solved = scores.values.copy(), None
        if scores.solved is not None:
            times = values[:, places] + np.log(seconds)
            limit = math.log(self._goal.budget * seconds.min())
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
        limit = np.min(lengths * seconds, where=lengths > 0, initial=math.inf)
        for (row, column), curve in curves.items():
            step = limit / seconds[column] * (1 + 1e-12)
            has_curve = len(curve.steps) > 1
            values[row, column] = np.interp(step, *curve, left=math.nan) if has_curve else math.nan
        return values

    def _curve(self, variant: str, seed: int) -> Trace:
        """Return a run's score so far at each step, without the values that are not finite."""
        traces = self._traces.get((variant, self._scores.task, seed), {})
        steps, values = scores_so_far(traces, self._goal)
        if self._goal.scored_by == "best":
            values = (np.fmin if self._goal.direction == "min" else np.fmax).accumulate(values)
        if self._goal.unit == "epoch" and 0 in steps[:1]:
            steps = steps + 1  # epoch 0 is the first
        return Trace(steps[np.isfinite(values)], values[np.isfinite(values)])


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
        # Only runs that count in the main analysis count here, so that the seeds are the same.
        keys = [key for task in goals for key in run_keys(finished_runs(results.runs, task))]
        runs = judge_runs(keys, results.traces, goals)
        plan = results.plan.model_copy(update={"tasks": goals})
        effects = []
        for task in goals:
            contrasts = [c for c in planned_contrasts(plan, task) if c.family != "conditional"]
            effects += planned_effects(plan, score_runs(plan, runs, task, repeats[task]), contrasts)
        rechecks.append(Recheck(name, goals, {(e.task, e.contrast.name): e for e in effects}))
    return rechecks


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
    if goal.open_ended or evaluations < (EVALUATIONS_TO_SOLVE if goal.by_steps else 1):
        return None
    return goal.model_copy(update={"budget": evaluations * goal.eval_every})


def _halfway(results: Results, task: str) -> Goal | None:
    """Return the task's goal cut to half its longest run, to check whether verdicts hold earlier.

    Return None if the task has a set budget, or too few evaluations by then.
    """
    goal = results.plan.tasks[task]
    if not goal.open_ended:
        return None
    scored = finished_runs(results.runs, task)
    runs = (
        results.traces.get(key, {}) for key in run_keys(scored[scored["outcome"] != "diverged"])
    )
    curves = [run[goal.metric].steps for run in runs if goal.metric in run]
    half = max((int(steps[-1]) for steps in curves), default=0) // 2
    needed = EVALUATIONS_TO_SOLVE if goal.by_steps else 1
    if not half or any(len(steps) < 2 or (steps <= half).sum() < needed for steps in curves):
        return None
    return goal.model_copy(update={"budget": half})
