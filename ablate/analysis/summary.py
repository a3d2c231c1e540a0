"""Descriptive statistics of each variant on each task: its scores, solve rates and parts."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ablate.analysis import stats
from ablate.analysis.convergence import RunCurves, estimate_finite, values_at
from ablate.analysis.repeats import RepeatsByTask
from ablate.analysis.scores import capped_steps, final_scores, finished_runs
from ablate.config.goal import Goal, names_of_parts
from ablate.config.plan import Ladder, Plan

_SPREADS = ("final_sd", "score_sd", "solved_low", "solved_high")


class Summary(NamedTuple):
    """One variant's outcomes and mean scores on one task. Missing runs count only in `missing`."""

    variant: str
    task: str
    finished: int
    missing: int
    diverged: int
    final_mean: float
    final_sd: float
    final_seeds: int  # fewer than `finished` if runs diverged and the task names no worst value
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


class LadderResult(NamedTuple):
    """The highest rung of a ladder of tasks that a variant solves for most planned seeds."""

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
        finished = finished_runs(runs, task)
        planned = runs.loc[runs["task"] == task, "variant"].value_counts().to_dict()
        rows = finished.groupby("variant").indices
        columns = {  # as arrays, since a study may have thousands of variants
            "final": final_scores(finished, goal.model_copy(update={"score": "last"})).to_numpy(),
            "score": final_scores(finished, goal).to_numpy(),
            "steps": capped_steps(finished, goal).to_numpy(),
            "outcome": finished["outcome"].to_numpy(),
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
    final, finished = estimate_finite(runs["final"]), len(runs["final"])
    counts = finished, planned - finished, int((runs["outcome"] == "diverged").sum())
    summary = Summary(variant, task, *counts, final.mean, final.sd, final.seeds)
    if not goal.by_steps:
        seeds, mean, sd, *_ = estimate_finite(runs["score"])
        summary = summary._replace(score_mean=mean, score_sd=sd, score_seeds=seeds)
    if goal.threshold is None:
        return summary
    is_solved = runs["outcome"] == "solved"
    solved = int(is_solved.sum())
    low, high = stats.exact_interval(solved, finished)
    median = stats.censored_median(runs["steps"], is_solved)
    return summary._replace(
        solved=solved,
        solved_low=low,
        solved_high=high,
        median_steps=median.value,
        median_is_lower_bound=median.is_lower_bound,
        mean_capped_steps=float(runs["steps"].mean()) if finished else math.nan,
    )


def ladder_results(ladder: Ladder, summaries: Iterable[Summary]) -> list[LadderResult]:
    climbs: dict[str, list[Summary]] = {}
    for summary in summaries:
        if summary.task in ladder.rungs:
            climbs.setdefault(summary.variant, []).append(summary)
    return [_ladder_result(variant, ladder, climb) for variant, climb in climbs.items()]


def _ladder_result(variant: str, ladder: Ladder, climb: list[Summary]) -> LadderResult:
    solved, undecided, failed = [], [], []
    for summary in climb:
        rung, wins = ladder.rungs[summary.task], summary.solved or 0
        half = (summary.finished + summary.missing) / 2
        if wins > half:
            solved.append(rung)
        elif wins + summary.missing > half:
            undecided.append(rung)
        else:
            failed.append(rung)
    top = max(solved, default=-math.inf)
    has_gaps, is_open = any(rung < top for rung in failed), any(rung > top for rung in undecided)
    return LadderResult(variant, top if solved else None, has_gaps, is_open)


def describe_measurements(measurements: pd.DataFrame) -> pd.DataFrame:
    """Return the mean, standard deviation and median over seeds, of every point measured."""
    keys = ["probe", "task", "name", "variant", "x"]
    groups = measurements.groupby(keys, sort=False, dropna=False)["value"]
    return groups.agg(seeds="count", mean="mean", sd="std", median="median").reset_index()


class Breakdown(NamedTuple):
    """One variant's final value of each part of a metric, as means over seeds."""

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
