"""The one number that each run contributes to a comparison."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ablate.spec.goal import Goal
from ablate.spec.plan import Plan


@dataclass(frozen=True)
class Scores:
    """One task's scores, as seeds by variants. A run that cannot be scored is NaN."""

    task: str
    values: pd.DataFrame
    lower_is_better: bool
    solved: pd.DataFrame | None = None  # given when the values are the log of capped steps

    @property
    def is_ratio(self) -> bool:
        return self.solved is not None


def score_runs(plan: Plan, runs: pd.DataFrame, task: str) -> Scores:
    goal = plan.tasks[task]
    finished = finished_runs(runs, task)
    if goal.threshold is None:
        values = by_seed_and_variant(plan, task, finished, final_scores(finished, goal))
        return Scores(task, values, goal.direction == "min")
    # Solved before any training would be a ratio of zero. Count it as the first interval.
    log_steps = capped_steps(finished, goal).replace(0, goal.eval_every).map(math.log)
    solved = by_seed_and_variant(plan, task, finished, finished["outcome"] == "solved") == 1
    return Scores(task, by_seed_and_variant(plan, task, finished, log_steps), True, solved)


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
