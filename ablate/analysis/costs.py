"""Signs that last values are no fair score: variants that end apart, and values that jitter."""

import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ablate.analysis.results.tables import Floats
from ablate.analysis.summary import RunCurves, last_steps
from ablate.config.goal import Goal

SAME_END = 0.98  # Episodes and clocks never end on the dot.
FEWEST_EVALUATIONS = 10
SHORTEST_TAIL = 8
TURNS = 0.4  # of a tail's points; pure noise turns at two thirds, and a smooth curve at none
EVALUATIONS_FOR_A_TENTH = 40
Runs = Mapping[str, list[RunCurves]]  # by variant


class UnequalEnds(NamedTuple):
    """Where on the axis a task's variants end, if not together."""

    typical: dict[str, float]  # each variant's median, the shortest first
    shared: float  # the furthest place that every run reaches


class Jitter(NamedTuple):
    """How much a task's metric moves between evaluations, if that is most of its noise."""

    sd: float
    between_seeds: float  # the standard deviation of the last values
    window: float  # the one to offer


def unequal_ends(runs: Runs, goal: Goal) -> UnequalEnds | None:
    """Return where the variants end, if their scores are taken at different costs."""
    has_one_budget = not goal.open_ended and not goal.x
    if goal.at or goal.by_steps or has_one_budget:
        return None
    ends = {variant: at for variant, own in runs.items() if (at := last_steps(own, goal.metric))}
    typical = {variant: statistics.median(at) for variant, at in ends.items()}
    if not typical or min(typical.values()) >= SAME_END * max(typical.values()):
        return None
    ordered = dict(sorted(typical.items(), key=lambda each: each[1]))
    return UnequalEnds(ordered, min(map(min, ends.values())))


def jitter(runs: Runs, goal: Goal) -> Jitter | None:
    """Return the jitter of the last values, if it makes over half of their variance across seeds.

    It is taken from the second differences of each curve's tail, which a trend does not enter.
    """
    if goal.window or goal.select or goal.scored_by != "last":
        return None
    by_variant = [[c for run in own if len(c := _scored(run, goal))] for own in runs.values()]
    curves = [curve for own in by_variant for curve in own if len(curve) >= FEWEST_EVALUATIONS]
    lasts = [[curve[-1] for curve in own] for own in by_variant if len(own) > 1]
    if not lasts or 2 * len(curves) <= sum(map(len, by_variant)):
        return None
    moves = [np.diff(curve[-max(SHORTEST_TAIL, len(curve) // 10) :]) for curve in curves]
    turns = np.mean([np.mean(np.sign(each[1:]) * np.sign(each[:-1]) < 0) for each in moves])
    with np.errstate(over="ignore"):
        own = np.mean([np.mean(np.diff(each) ** 2) / 6 for each in moves])
        whole = np.average([np.var(e, ddof=1) for e in lasts], weights=[len(e) - 1 for e in lasts])
    if turns < TURNS or not 0 < whole < 2 * own:
        return None
    has_tenth = min(map(len, curves)) >= EVALUATIONS_FOR_A_TENTH
    return Jitter(math.sqrt(own), math.sqrt(whole), 0.1 if has_tenth else 5)


def _scored(run: RunCurves, goal: Goal) -> Floats:
    """Return a run's finite values up to where it is scored, or none if it has no score."""
    places, values = run.trace(goal.metric)
    is_scored = run.outcome in ("solved", "unsolved")
    return values[np.isfinite(values) & (places <= (goal.at or math.inf)) & is_scored]
