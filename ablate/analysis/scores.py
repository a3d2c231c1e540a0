"""The one number that each run contributes to a comparison."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ablate.analysis.repeats import NO_REPEATS, Repeats
from ablate.results.tables import Floats
from ablate.spec.goal import Goal
from ablate.spec.plan import Plan


@dataclass(frozen=True)
class Scores:
    """One task's scores, as seeds by variants. A run that cannot be scored is NaN."""

    task: str
    goal: Goal
    values: pd.DataFrame
    lower_is_better: bool
    solved: pd.DataFrame | None = None  # given when the values are the log of capped steps
    repeats: Repeats = NO_REPEATS

    @property
    def is_ratio(self) -> bool:
        return self.solved is not None

    def locate(self, weights: Mapping[str, float]) -> tuple[list[int], Floats]:
        """Return the columns of some variants, and their weights in that order."""
        return [self._places[name] for name in weights], np.array(list(weights.values()))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.values.columns)}


def score_runs(plan: Plan, runs: pd.DataFrame, task: str, repeats: Repeats = NO_REPEATS) -> Scores:
    goal = plan.tasks[task]
    finished = finished_runs(runs, task)
    if goal.threshold is None:
        values = by_seed_and_variant(plan, task, finished, final_scores(finished, goal))
        return Scores(task, goal, values, goal.direction == "min", repeats=repeats)
    # Solved before any training would be a ratio of zero. Count it as the first interval.
    log_steps = capped_steps(finished, goal).replace(0, goal.eval_every).map(math.log)
    solved = by_seed_and_variant(plan, task, finished, finished["outcome"] == "solved") == 1
    values = by_seed_and_variant(plan, task, finished, log_steps)
    return Scores(task, goal, values, True, solved, repeats)


def finished_runs(runs: pd.DataFrame, task: str) -> pd.DataFrame:
    return runs[(runs["task"] == task) & (runs["outcome"] != "missing")]


def capped_steps(finished: pd.DataFrame, goal: Goal) -> "pd.Series[float]":
    """Return the steps to solve, or the whole budget for a run that was unsolved or diverged."""
    return finished["solved_step"].astype(float).where(finished["outcome"] == "solved", goal.budget)


def final_scores(finished: pd.DataFrame, goal: Goal) -> "pd.Series[float]":
    """Return the last value of the metric. Without a finite one: the goal's worst, or NaN."""
    final = finished["final"].astype(float)
    is_usable = np.isfinite(final) & (finished["outcome"] != "diverged")
    return final.where(is_usable, math.nan if goal.worst is None else goal.worst)


def by_seed_and_variant(
    plan: Plan, task: str, rows: pd.DataFrame, values: "pd.Series[float] | pd.Series[bool]"
) -> pd.DataFrame:
    table = rows[["seed", "variant"]].assign(value=values.to_numpy(dtype=float))
    wide = table.pivot(index="seed", columns="variant", values="value")
    seeds = list(dict.fromkeys([*plan.seeds, *wide.index]))
    return wide.reindex(index=seeds, columns=plan.variants_of(task)).astype(float)
