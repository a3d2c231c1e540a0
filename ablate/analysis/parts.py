"""The parts of a task's metric, such as `error/1` and `error/2` inside `error`."""

from typing import NamedTuple

import numpy as np

from ablate.analysis import stats
from ablate.analysis.convergence import RunCurves, estimate_finite, values_at
from ablate.spec.goal import Goal, names_of_parts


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
