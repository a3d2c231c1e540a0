"""What each variant did on each task."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ablate.analysis import stats
from ablate.analysis.convergence import RunCurves, estimate_finite, values_at
from ablate.analysis.repeats import RepeatsByTask
from ablate.analysis.results.tables import Floats
from ablate.analysis.scores import Flags, capped_steps, final_scores, finished_runs
from ablate.config.goal import Goal, names_of_parts
from ablate.config.plan import Ladder, Plan


class Summary(NamedTuple):
    """Missing runs are counted in `missing` and nowhere else."""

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

    @property
    def distinct_runs(self) -> int:
        return 1 if self.is_one_run else self.finished


class Reach(NamedTuple):
    """How far up a ladder of tasks a variant gets, for more than half of the planned seeds."""

    variant: str
    highest: float | None
    has_gaps: bool  # a lower rung is not solved
    is_open: bool  # missing runs could still raise it


def summaries_frame(summaries: Iterable[Summary]) -> pd.DataFrame:
    return pd.DataFrame(list(summaries), columns=Summary._fields).astype({"solved": "Int64"})


def all_summaries(
    plan: Plan, runs: pd.DataFrame, repeats: RepeatsByTask | None = None
) -> list[Summary]:
    summaries = []
    for task, goal in plan.tasks.items():
        own, finished = runs[runs["task"] == task], finished_runs(runs, task)
        planned, columns = own["variant"].value_counts().to_dict(), _columns(finished, goal)
        rows = finished.groupby("variant").indices
        for variant in plan.variants_of(task):
            its = _Columns._make(column[rows.get(variant, [])] for column in columns)
            summaries.append(_summarise(variant, task, its, planned.get(variant, 0), goal))
    return [
        _as_one_run(each) if repeats and each.variant in repeats[each.task].one_run else each
        for each in summaries
    ]


def _as_one_run(summary: Summary) -> Summary:
    return summary._replace(
        final_sd=math.nan,
        score_sd=math.nan,
        solved_low=math.nan,
        solved_high=math.nan,
        is_one_run=True,
    )


class _Columns(NamedTuple):
    """Of finished runs, as arrays: a study may have thousands of variants."""

    finals: Floats
    scores: Floats
    steps: Floats
    solved: Flags
    diverged: Flags


def _columns(finished: pd.DataFrame, goal: Goal) -> _Columns:
    return _Columns(
        np.asarray(final_scores(finished, goal.model_copy(update={"score": "last"})), np.float64),
        np.asarray(final_scores(finished, goal), np.float64),
        np.asarray(capped_steps(finished, goal), np.float64),
        finished["outcome"].eq("solved").to_numpy(),
        finished["outcome"].eq("diverged").to_numpy(),
    )


def _summarise(variant: str, task: str, runs: _Columns, planned: int, goal: Goal) -> Summary:
    final, finished = estimate_finite(runs.finals), len(runs.finals)
    counts = finished, planned - finished, int(runs.diverged.sum())
    summary = Summary(variant, task, *counts, final.mean, final.sd, final.seeds)
    if not goal.by_steps:
        seeds, mean, sd, *_ = estimate_finite(runs.scores)
        summary = summary._replace(score_mean=mean, score_sd=sd, score_seeds=seeds)
    if goal.threshold is None:
        return summary
    solved = int(runs.solved.sum())
    low, high = stats.exact_interval(solved, finished)
    median = stats.censored_median(runs.steps, runs.solved)
    return summary._replace(
        solved=solved,
        solved_low=low,
        solved_high=high,
        median_steps=median.value,
        median_is_lower_bound=median.is_lower_bound,
        mean_capped_steps=float(runs.steps.mean()) if finished else math.nan,
    )


def reaches(ladder: Ladder, summaries: Iterable[Summary]) -> list[Reach]:
    climbs: dict[str, list[Summary]] = {}
    for summary in summaries:
        if summary.task in ladder.rungs:
            climbs.setdefault(summary.variant, []).append(summary)
    return [_reach(variant, ladder, climb) for variant, climb in climbs.items()]


def _reach(variant: str, ladder: Ladder, climb: list[Summary]) -> Reach:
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
    return Reach(variant, top if solved else None, has_gaps, is_open)


def describe_measurements(measurements: pd.DataFrame) -> pd.DataFrame:
    """Return the mean, standard deviation and median over seeds, of every point measured."""
    keys = ["probe", "task", "name", "variant", "x"]
    groups = measurements.groupby(keys, sort=False, dropna=False)["value"]
    return groups.agg(seeds="count", mean="mean", sd="std", median="median").reset_index()


class Breakdown(NamedTuple):
    """One variant's final values over seeds."""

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
