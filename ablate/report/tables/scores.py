"""The main table of results, as a paper prints it: each variant's score on each task."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal

import pandas as pd

from ablate.analysis.effects import Effect
from ablate.analysis.scores import capped_steps, ended_runs
from ablate.analysis.study import Analysis, once_for_each
from ablate.analysis.summary import Summary, estimate_finite, last_steps, summaries_frame
from ablate.config import axis
from ablate.config.goal import Goal
from ablate.config.plan import SWITCH_LEVELS, Plan, Published
from ablate.console import count
from ablate.report.document import (
    LOST,
    NO_VALUE,
    PAPERS_TABLE,
    TICK,
    Column,
    Strong,
    Table,
    breaks_between,
    crosstab,
)
from ablate.report.wording import names, phrases, protocol, reasons
from ablate.report.wording.phrases import ONE_RUN_MARK, Scale, listed, sentences, when
from ablate.report.wording.scales import heading, scale_for, score_scales

MOST_VARIANTS = 40
MOST_TICK_COLUMNS = 10
FEW_STEPS = 20  # A mean of fewer gets a decimal.
MOST_TASKS_IN_FULL = 6  # With more, each has its score alone.
DELTA = "\N{GREEK CAPITAL LETTER DELTA}"
OWN_LABELS = ("Variant", "Solved", "Ratio", DELTA, "Seeds", LOST, "Published")

Cells = dict[str, str]  # of one column, by variant
Pairs = dict[tuple[str, str], Effect]  # against the reference, by variant and task


def score_table(analysis: Analysis) -> Table:
    """Return the table of results: a row for each variant, with ticks for its switches."""
    plan, pairs, scales = analysis.plan, _against_reference(analysis), score_scales(analysis)
    shown = shown_variants(plan)
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for task in plan.tasks:
        by_label = _task_columns(analysis, task, scales[task], pairs)
        for variant in plan.variants_of(task):
            cells[variant, task] = {k: own.get(variant, NO_VALUE) for k, own in by_label.items()}
    columns, rows = by_variant(analysis, cells)
    switches = [name for name, levels in plan.factors.items() if levels == SWITCH_LEVELS]
    switches *= len(switches) <= MOST_TICK_COLUMNS
    group = when(any(column.group for column in columns), "Switches")
    columns[1:1] = [Column(names.switch(plan, name), group, centred=True) for name in switches]
    levels = {names.variant(plan, each.name): each.levels for each in plan.variants}
    breaks = breaks_between([bool(levels[row[0]]) for row in rows])
    for row in rows:
        row[1:1] = [when(levels[row[0]].get(name) == "on", TICK) for name in switches]
    compared = [effect for (variant, _), effect in pairs.items() if variant in shown]
    note = _caption(analysis, compared, columns, rows)
    return Table(PAPERS_TABLE, "Results", note, columns, rows, _data(analysis), breaks)


def _against_reference(analysis: Analysis) -> Pairs:
    """Return the effect of each variant against the reference variant, by (variant, task)."""
    pairs = {}
    for effect in analysis.effects:
        weights = effect.contrast.weights
        is_pair = len(weights) == 2 and effect.contrast.family != "conditional"
        if is_pair and weights.get(analysis.plan.reference) == -1 and effect.seeds:
            (variant,) = weights.keys() - {analysis.plan.reference}
            pairs[variant, effect.task] = effect
    return pairs


def _task_columns(analysis: Analysis, task: str, scale: Scale, pairs: Pairs) -> dict[str, Cells]:
    """Return one task's columns of the table of results, by label."""
    plan, goal = analysis.plan, analysis.plan.tasks[task]
    summaries = {each.variant: each for each in analysis.summaries if each.task == task}
    effects = {variant: pairs[variant, task] for variant in summaries if (variant, task) in pairs}
    if goal.by_steps:
        label, scores = phrases.capitalised(goal.units), _steps(analysis, task, summaries)
    else:
        label, scores = _label(names.score(plan, task), scale), _scores(goal, summaries, scale)
    if len(plan.tasks) > MOST_TASKS_IN_FULL:
        return {label: {v: type(text)(text + _star(effects.get(v))) for v, text in scores.items()}}

    columns = {label: scores}
    columns["Ratio" if goal.by_steps else DELTA] = {
        variant: _difference(effect, scale) for variant, effect in effects.items()
    }
    if goal.threshold is not None:
        columns["Solved"] = {variant: solved(each) for variant, each in summaries.items()}
    for metric in plan.also:
        if metric != goal.metric or goal.scored_by != "last":
            columns |= _also(analysis, task, metric)
    for place, entry in enumerate(_comparable(plan, task), start=1):
        published = {v: _rescaled(text, scale) for v, text in entry.values.items()}
        columns["Published" + when(place > 1, f" {place}")] = published
    if (goal.open_ended or goal.x) and not goal.at and len(analysis.ends(task)) > 1:
        columns[f"Last {goal.x or goal.unit}"] = {v: _ends(analysis, task, v) for v in summaries}
    if not goal.by_steps and _differ_in_seeds(analysis):
        columns["Seeds"] = {v: str(_seeds(analysis.plan, each)) for v, each in summaries.items()}
    return columns


def _label(name: str, scale: Scale) -> str:
    return heading(name + when(name in OWN_LABELS, " (metric)"), scale)


def _scores(goal: Goal, summaries: dict[str, Summary], scale: Scale) -> Cells:
    cells = {
        variant: scale.show(each.score_mean, each.score_sd)
        + when(each.is_one_run and each.score_seeds, ONE_RUN_MARK)
        for variant, each in summaries.items()
    }
    sign = 1 if goal.direction == "min" else -1
    means = {variant: sign * each.score_mean for variant, each in summaries.items()}
    return _best_in_bold(cells, means, summaries)


def _steps(analysis: Analysis, task: str, summaries: dict[str, Summary]) -> Cells:
    goal, runs = analysis.plan.tasks[task], ended_runs(analysis.results.runs, task)
    spreads = capped_steps(runs, goal).groupby(runs["variant"]).std().to_dict()
    means = {v: each.mean_capped_steps for v, each in summaries.items() if each.solved}
    decimals = int(min(means.values(), default=math.inf) < FEW_STEPS)
    cells = {v: f"> {axis.shown(goal.cap)}" for v, each in summaries.items() if each.ended}
    for variant, mean in means.items():
        spread = math.nan if summaries[variant].is_one_run else spreads[variant]
        cells[variant] = phrases.mean_and_sd(mean, spread, decimals)
    cells = {variant: cells.get(variant, NO_VALUE) for variant in summaries}
    means = {variant: means.get(variant, math.inf) for variant in cells if summaries[variant].ended}
    return _best_in_bold(cells, means, summaries)


def _best_in_bold(cells: Cells, means: dict[str, float], summaries: dict[str, Summary]) -> Cells:
    """Set the cell of the lowest mean in bold, unless another variant has lost fewer runs."""
    known = {mean for mean in means.values() if not math.isnan(mean)}
    best = min(known) if len(known) > 1 else math.nan
    lost = {variant: each.lost / each.ended for variant, each in summaries.items() if each.ended}
    fewest = min(lost.values(), default=0)
    return {
        variant: Strong(text) if means.get(variant) == best and lost[variant] == fewest else text
        for variant, text in cells.items()
    }


def _star(effect: Effect | None) -> str:
    return when(effect and effect.is_significant, "*")


def _difference(effect: Effect, scale: Scale) -> str:
    if not effect.has_size:
        return "same" if effect.is_identical else NO_VALUE + _star(effect)
    size = phrases.number(effect.size, 2) if effect.is_ratio else scale.signed(effect.size)
    return phrases.bound(effect) + size + _star(effect)


def _also(analysis: Analysis, task: str, metric: str) -> dict[str, Cells]:
    plan = analysis.plan
    found = {v: estimate_finite(analysis.also(v, task, metric)) for v in plan.variants_of(task)}
    scale = scale_for(analysis, task, metric, [(each.mean, each.sd) for each in found.values()])
    cells = {}
    for variant, each in found.items():
        has_gaps = 0 < each.seeds < len(analysis.also(variant, task, metric))
        cells[variant] = scale.show(each.mean, each.sd) + when(has_gaps, f" ({each.seeds})")
    return {_label(names.metric(plan, metric), scale): cells}


def _ends(analysis: Analysis, task: str, variant: str) -> str:
    ends = last_steps(analysis.runs[task][variant], analysis.plan.tasks[task].metric)
    return " to ".join(map(axis.shown, sorted({min(ends), max(ends)}))) if ends else NO_VALUE


def _differ_in_seeds(analysis: Analysis) -> bool:
    """Whether variants differ in their number of scored seeds, other than by their lost runs."""
    counts = {
        each.ended if each.lost and not each.is_one_run else _seeds(analysis.plan, each)
        for each in analysis.summaries
    }
    return len(counts) > 1


def _seeds(plan: Plan, summary: Summary) -> int:
    scored = summary.ended if plan.tasks[summary.task].by_steps else summary.score_seeds
    return min(scored, 1) if summary.is_one_run else scored


def _data(analysis: Analysis) -> pd.DataFrame:
    data = summaries_frame(analysis.summaries)
    for metric in analysis.plan.also:
        found = [
            estimate_finite(analysis.also(s.variant, s.task, metric)) for s in analysis.summaries
        ]
        data[f"also_{metric}_mean"] = [each.mean for each in found]
        data[f"also_{metric}_sd"] = [each.sd for each in found]
    return data


def _caption(
    analysis: Analysis, pairs: list[Effect], columns: list[Column], rows: list[list[str]]
) -> str:
    plan, labels = analysis.plan, {column.label for column in columns}
    cells = [cell for row in rows for cell in row[1:]]
    counts = sorted({_seeds(plan, summary) for summary in analysis.summaries} - {0})
    if not counts:
        return "No run has a score."
    seeds = when(len(counts) > 1, f"{counts[0]:,} to ") + count(counts[-1], "seed")
    spread = f"mean{when(counts[-1] > 1, ' ± standard deviation')} over {seeds}"
    reference, tests = names.variant(plan, plan.reference), protocol.tests(plan, pairs)
    if any(pair.is_significant for pair in pairs):
        ruling = f"A star marks a settled difference from {reference}, by {tests}."
    elif tests:
        ruling = f"No single variant's difference from {reference} is settled by {tests}."
    else:
        ruling = when(pairs, "None is tested.")
    lone = when(len(plan.tasks) == 1, phrases.task_label(plan, next(iter(plan.tasks))))
    sources = dict.fromkeys(e.source for task in plan.tasks for e in _comparable(plan, task))
    return sentences(
        f"Scores{when(lone, f' on {lone}')} are {protocol.scores(analysis)}: "
        f"{'one run each' if counts == [1] else spread}"
        f"{when(any(isinstance(cell, Strong) for cell in cells), ', with the best in bold')}.",
        protocol.solved_rule(plan),
        protocol.unsolved_rule(plan),
        protocol.lost_rule(plan, analysis.summaries),
        when(DELTA in labels, f"{DELTA} is the difference from {reference}."),
        when("Ratio" in labels, f"Ratio is to {reference}, as a geometric mean."),
        when(
            labels & {DELTA, "Ratio"}
            and any(e.seeds_left_out or e.look or e.survivors for e in pairs),
            "It is taken over the seeds that both sides share, so the means may not give it.",
        ),
        when("Ratio" in labels and any(map(phrases.bound, pairs)), phrases.BOUND_NOTE),
        ruling,
        protocol.untested(pairs),
        *dict.fromkeys(reasons.wording(pair.verdict).in_caption for pair in pairs),
        when(
            plan.also and any(cell.endswith(")") for cell in cells),
            "Brackets give the seeds where some have no value.",
        ),
        f"Published: {listed(sources)}." if "Published" in labels else "",
        protocol.one_run_note(analysis),
        rest_of_variants(plan),
    )


def _comparable(plan: Plan, task: str) -> list[Published]:
    """Return the published results that use the task's own metric and threshold or budget."""
    goal, found = plan.tasks[task], []
    for entry in plan.published:
        level = entry.below if goal.direction == "min" else entry.above
        if goal.by_steps:
            is_alike = level == goal.threshold
        else:
            is_at_end = not entry.is_crossing and entry.step in (None, goal.cap)
            is_alike = is_at_end and goal.scored_by != "area"
        if is_alike and entry.task == task and entry.values and entry.metric in (None, goal.metric):
            found.append(entry)
    return found


def _rescaled(figure: str, scale: Scale) -> str:
    """Convert a published fraction to a percentage if our scores are, keeping its digits."""
    numbers = re.compile(r"\d*\.?\d+")
    if scale.factor == 1 or "%" in figure or any(float(n) > 1 for n in numbers.findall(figure)):
        return figure
    return numbers.sub(lambda found: f"{Decimal(found[0]).scaleb(2):f}", figure)


def shown_variants(plan: Plan) -> list[str]:
    return names.featured(plan, [variant.name for variant in plan.variants], MOST_VARIANTS)


def rest_of_variants(plan: Plan) -> str:
    return phrases.rows_shown(MOST_VARIANTS, len(plan.variants), "variants")


def by_variant(
    analysis: Analysis, cells: Mapping[tuple[str, str], dict[str, str]]
) -> tuple[list[Column], list[list[str]]]:
    """Return the columns and rows of a table with a row per variant and a column group per task.

    `cells` maps (variant, task) to the text under each column label. Lost runs get a column too.
    """
    plan, counts = analysis.plan, lost_counts(analysis)
    shown = {variant: names.variant(plan, variant) for variant in shown_variants(plan)}
    entries = (
        (
            shown[variant],
            when(len(plan.tasks) > 1, names.task(plan, task)),
            texts | {LOST: counts.get((variant, task), NO_VALUE)},
        )
        for (variant, task), texts in cells.items()
        if variant in shown
    )
    return crosstab("Variant", entries, list(shown.values()))


@once_for_each
def lost_counts(analysis: Analysis) -> dict[tuple[str, str], str]:
    """Return cells such as "5/12" by variant and task, for the tasks on which a run is lost."""
    tasks = {each.task for each in analysis.summaries if each.lost}
    return {
        (each.variant, each.task): f"{each.lost}/{each.ended}"
        for each in analysis.summaries
        if each.task in tasks and each.ended
    }


def solved(summary: Summary) -> str:
    if summary.is_one_run:
        return f"{min(1, summary.solved or 0)}/1{ONE_RUN_MARK}"
    return f"{summary.solved}/{summary.ended}" if summary.ended else NO_VALUE
