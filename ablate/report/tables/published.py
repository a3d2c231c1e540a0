"""Tables that set published figures beside this study's."""

import math
from collections.abc import Iterator

import pandas as pd

from ablate.analysis.convergence import RunCurves, estimate_finite, first_crossing, values_at
from ablate.analysis.study import Analysis
from ablate.config.claims import Published
from ablate.config.goal import Goal
from ablate.config.plan import Plan
from ablate.console import count
from ablate.report.document import NO_VALUE, Column, Table
from ablate.report.wording import names, phrases
from ablate.report.wording.phrases import sentences


def published_tables(analysis: Analysis) -> Iterator[Table]:
    plan = analysis.plan
    for place, entry in enumerate(plan.published, start=1):
        if not entry.values and not entry.parts:  # Its curves are drawn.
            continue
        goal, runs = plan.tasks[entry.task], analysis.runs[entry.task]
        records = [
            (variant, theirs, *_our_figure(runs.get(variant, []), entry, goal))
            for variant, theirs in entry.values.items()
        ]
        is_final = not (entry.step or entry.is_crossing)
        has_one_end = not goal.open_ended and not goal.watched
        ours = f"Ours at {goal.unit} {goal.budget:,}" if is_final and has_one_end else "Ours"
        task, quantity = phrases.task_label(plan, entry.task), _quantity(plan, entry)
        yield Table(
            f"published_{place}",
            f"{task}: {quantity}" if task else f"Published: {quantity}",
            sentences(f"Source: {entry.source}.", entry.protocol, _our_protocol(entry, goal)),
            [Column("Variant"), Column("Published"), Column(ours), Column("Our runs")],
            [[names.variant(plan, record[0]), *record[1:4]] for record in records],
            pd.DataFrame(
                records, columns=["variant", "published", "ours", "runs", "our_value", "our_sd"]
            ),
        )


def _quantity(plan: Plan, entry: Published) -> str:
    goal = plan.tasks[entry.task]
    metric = names.metric(plan, entry.metric or goal.metric)
    if entry.is_crossing:
        level = f"above {entry.above:g}" if entry.below is None else f"below {entry.below:g}"
        return f"first {goal.unit} with {metric} {level}"
    if entry.step:
        return f"{metric} at {goal.unit} {entry.step:,}"
    return f"{'selected' if goal.select else 'final'} {metric}"


def _our_protocol(entry: Published, goal: Goal) -> str:
    if entry.is_crossing:
        if goal.open_ended:
            return f"Our longest run ends at {goal.unit} {goal.budget:,}."
        return f"Our budget is {goal.budget:,} {goal.unit}s."
    return "Ours is the mean over seeds, ± the standard deviation where there are several."


def _our_figure(
    runs: list[RunCurves], entry: Published, goal: Goal
) -> tuple[str, str, float, float]:
    metric = entry.metric or goal.metric
    if entry.is_crossing:
        median, reached, finished = first_crossing(runs, metric, entry)
        support = f"{reached} of {finished} got there" if finished else NO_VALUE
        return phrases.median_steps(median), support, median.value, math.nan
    worst = goal.worst if metric == goal.metric else None
    ours = estimate_finite(values_at(runs, metric, entry.step, worst))
    support = count(ours.seeds, "seed") if ours.seeds else NO_VALUE
    return phrases.mean_and_sd(ours.mean, ours.sd), support, ours.mean, ours.sd
