"""The parts of a task's metric, such as the twenty tasks inside bAbI's `error`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ablate.analysis import stats
from ablate.analysis.convergence import Run, estimate_finite, values_at
from ablate.tidy.outcome import Goal


class Breakdown(NamedTuple):
    """One variant's final values over seeds."""

    parts: dict[str, stats.Estimate]
    overall: stats.Estimate
    failed: stats.Estimate | None  # how many parts end worse than the pass mark


def part_names(runs: dict[str, list[Run]], goal: Goal) -> list[str]:
    metrics = {metric for variant in runs.values() for run in variant for metric in run.traces}
    return names_of_parts(goal.metric, metrics)


def names_of_parts(whole: str, metrics: Iterable[str]) -> list[str]:
    prefix = f"{whole}/"
    names = [metric.removeprefix(prefix) for metric in metrics if metric.startswith(prefix)]
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def break_down(runs: list[Run], goal: Goal, names: list[str], pass_mark: float | None) -> Breakdown:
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
