"""What the probes measured on finished runs, and the parts of a task's metric."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ablate.analysis import stats
from ablate.analysis.convergence import RunCurves, estimate_finite, values_at
from ablate.analysis.repeats import NO_REPEATS, Repeats
from ablate.analysis.results.tables import CELL, Results
from ablate.analysis.scores import Layout, Scores, score_runs
from ablate.config.claims import Claim
from ablate.config.goal import Goal, names_of_parts


def counted_measurements(results: Results) -> pd.DataFrame:
    """Return the latest measurement of each kind for each run that is not missing."""
    finished = results.runs.loc[results.runs["outcome"] != "missing", CELL]
    rows = results.measurements.merge(finished)
    latest = rows.groupby([*CELL, "probe"])["step"].transform("max")
    return rows[rows["step"] == latest].drop_duplicates([*CELL, "probe", "name", "x"], keep="last")


def describe_measurements(measurements: pd.DataFrame) -> pd.DataFrame:
    """Return the mean, standard deviation and median over seeds, of every point measured."""
    keys = ["probe", "task", "name", "variant", "x"]
    groups = measurements.groupby(keys, sort=False, dropna=False)["value"]
    return groups.agg(seeds="count", mean="mean", sd="std", median="median").reset_index()


def score_measurement(results: Results, claim: Claim, repeats: Repeats = NO_REPEATS) -> Scores:
    rows = counted_measurements(results)
    rows = rows[
        (rows["task"] == claim.task)
        & (rows["probe"] == claim.probe)
        & (rows["name"] == claim.measurement)
        & (rows["x"].isna() if claim.x is None else rows["x"] == claim.x)
    ]
    scores = score_runs(results.plan, results.runs, claim.task, repeats)
    values = Layout(results.plan, claim.task, rows).table(rows["value"])
    return replace(
        scores,
        values=values,
        irregular=scores.finished & ~np.isfinite(values),
        lower_is_better=False,
        solved=None,
        within=None,
    )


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
