"""Runs that declare no budget can only be measured against one another."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import median_high

import pandas as pd

from ablate.results.tables import CellKey
from ablate.spec.plan import Plan

SHORT = 0.8  # of the usual length


def short_runs(ends: Mapping[CellKey, int]) -> dict[CellKey, int]:
    """Return the runs that end well before their siblings, each with the step that those reach.

    Seeds that all end early are not short: a variant with larger batches takes fewer steps.
    """
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for (variant, task, _), end in ends.items():
        groups[task,].append(end)
        groups[task, variant].append(end)
    middle = {key: median_high(group) for key, group in groups.items()}
    longest = {key: max(group) for key, group in groups.items()}
    short = {}
    for (variant, task, seed), end in ends.items():
        usual = middle[task,]
        if len(groups[task, variant]) > 1:
            usual = max(middle[task, variant], min(longest[task, variant], usual))
        if end < SHORT * usual:
            short[variant, task, seed] = usual
    return short


def are_short(errors: pd.Series) -> pd.Series:
    """Tell by its `error` that a run ended early. That of a log begins with its place."""
    return errors.str.contains("(?:^| is )short: ")


def describe_lengths(curves: pd.DataFrame, plan: Plan) -> list[str]:
    """Return a sentence for each open-ended task whose runs are scored at different steps."""
    sentences = []
    for task, goal in plan.tasks.items():
        if goal.open_ended:
            is_scored = (curves["task"] == task) & (curves["metric"] == goal.metric)
            ends = curves[is_scored].groupby(["variant", "seed"])["step"].max()
            is_last = goal.scored_by == "last" and not goal.select
            if ends.nunique() > 1:
                sentences.append(
                    f"The runs of {task} end between {goal.unit}s {ends.min():,} and "
                    f"{ends.max():,}." + " Each is scored by its last value." * is_last
                )
    return sentences
