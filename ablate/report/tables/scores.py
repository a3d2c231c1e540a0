"""The main table of results, as a paper prints it: each variant's score on each task."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal

import pandas as pd

from ablate.analysis.effects import Effect
from ablate.analysis.scores import capped_steps, ended_runs
from ablate.analysis.stats import Median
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
    Ruling,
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
OWN_LABELS = ("Variant", "Solved", "Ratio", DELTA, "Verdict", "Seeds", LOST, "Published")

Cells = dict[str, str]  # of one column, by variant
Pairs = dict[tuple[str, str], Effect]  # against the reference, by variant and task


def score_table(analysis: Analysis) -> Table:
    """Return the table of results: a row for each variant, with ticks for its switches."""
    plan, pairs, scales = analysis.plan, _against_reference(analysis), score_scales(analysis)
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for task in plan.tasks:
        by_label = _task_columns(analysis, task, scales[task], pairs)
        for variant in plan.variants_of(task):
            cells[variant, task] = {k: own.get(variant, NO_VALUE) for k, own in by_label.items()}
    starred = {key: {k: v for k, v in own.items() if k != "Verdict"} for key, own in cells.items()}
    columns, rows, breaks = _with_ticks(analysis, starred)
    shown = shown_variants(plan)
    compared = [each for (variant, _), each in pairs.items() if variant in shown and each.seeds]
    note = _caption(analysis, compared, columns, rows)
    table = Table(PAPERS_TABLE, "Results", note, columns, rows, _data(analysis), breaks)
    columns, rows, _ = _with_ticks(analysis, cells)
    against = when(pairs, f"Each verdict is on one variant against {_reference(plan)}.")
    spelt = replace(table, columns=columns, rows=rows, note=sentences(note, against))
    return replace(table, on_page=spelt)


def _reference(plan: Plan) -> str:
    return names.variant(plan, plan.reference)


def _with_ticks(
    analysis: Analysis, cells: Mapping[tuple[str, str], dict[str, str]]
) -> tuple[list[Column], list[list[str]], tuple[int, ...]]:
    """Return the columns, rows and breaks of `by_variant`, with a tick column for each switch."""
    plan, (columns, rows) = analysis.plan, by_variant(analysis, cells)
    switches = [name for name, levels in plan.factors.items() if levels == SWITCH_LEVELS]
    switches *= len(switches) <= MOST_TICK_COLUMNS
    group = when(any(column.group for column in columns), "Switches")
    columns[1:1] = [Column(names.switch(plan, name), group, centred=True) for name in switches]
    levels = {names.variant(plan, each.name): each.levels for each in plan.variants}
    breaks = breaks_between([bool(levels[row[0]]) for row in rows])
    for row in rows:
        row[1:1] = [when(levels[row[0]].get(name) == "on", TICK) for name in switches]
    return columns, rows, breaks


def _against_reference(analysis: Analysis) -> Pairs:
    """Return the effect of each variant against the reference variant, by (variant, task)."""
    pairs = {}
    for effect in analysis.effects:
        weights = effect.contrast.weights
        is_pair = len(weights) == 2 and effect.contrast.family != "conditional"
        if is_pair and weights.get(analysis.plan.reference) == -1:
            (variant,) = weights.keys() - {analysis.plan.reference}
            pairs[variant, effect.task] = effect
    return pairs


def _task_columns(analysis: Analysis, task: str, scale: Scale, pairs: Pairs) -> dict[str, Cells]:
    """Return one task's columns of the table of results, by label."""
    plan, goal = analysis.plan, analysis.plan.tasks[task]
    summaries = {each.variant: each for each in analysis.summaries if each.task == task}
    effects = {variant: pairs[variant, task] for variant in summaries if (variant, task) in pairs}
    if not goal.by_steps:
        label, scores = _label(names.score(plan, task), scale), _scores(goal, summaries, scale)
    elif _has_capped_runs(analysis):
        label, scores = f"Median {goal.units}", _medians(summaries)
    else:
        label, scores = phrases.capitalised(goal.units), _mean_steps(analysis, task, summaries)
    verdicts: Cells = {variant: Ruling(each.verdict.ruling) for variant, each in effects.items()}
    if len(plan.tasks) > MOST_TASKS_IN_FULL:
        starred = {v: type(text)(text + _star(effects.get(v))) for v, text in scores.items()}
        return {label: starred, "Verdict": verdicts}

    differences = {variant: _difference(effect, scale) for variant, effect in effects.items()}
    columns = {label: scores, "Ratio" if goal.by_steps else DELTA: differences, "Verdict": verdicts}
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


@once_for_each
def _has_capped_runs(analysis: Analysis) -> bool:
    """Whether any run counts as its budget. A mean of steps would then be no measurement."""
    goals = analysis.plan.tasks
    return any(goals[s.task].by_steps and s.solved != s.ended for s in analysis.summaries)


def _medians(summaries: dict[str, Summary]) -> Cells:
    medians = {v: Median(s.median_steps, s.median_is_lower_bound) for v, s in summaries.items()}
    cells = {variant: phrases.median_steps(median) for variant, median in medians.items()}
    # A bound is never the best, and leaves it unknown if it is the lowest.
    ranks = {
        v: math.nextafter(m.value, math.inf) if m.is_lower_bound else m.value
        for v, m in medians.items()
    }
    bolded = _best_in_bold(cells, ranks, summaries)
    return {v: cells[v] if medians[v].is_lower_bound else text for v, text in bolded.items()}


def _mean_steps(analysis: Analysis, task: str, summaries: dict[str, Summary]) -> Cells:
    goal, runs = analysis.plan.tasks[task], ended_runs(analysis.results.runs, task)
    spreads = capped_steps(runs, goal).groupby(runs["variant"]).std().to_dict()
    means = {variant: each.mean_capped_steps for variant, each in summaries.items() if each.ended}
    decimals = int(min(means.values(), default=math.inf) < FEW_STEPS)
    cells = {
        v: phrases.mean_and_sd(mean, math.nan if summaries[v].is_one_run else spreads[v], decimals)
        for v, mean in means.items()
    }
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
        return sentences(protocol.unfinished(analysis), "No run has a score.")
    seeds = when(len(counts) > 1, f"{counts[0]:,} to ") + count(counts[-1], "seed")
    statistics = [
        when(_has_capped_runs(analysis), "median"),
        when(
            not _has_capped_runs(analysis) or any("±" in cell for cell in cells),
            f"mean{when(any('±' in cell for cell in cells), ' ± standard deviation')}",
        ),
    ]
    spread = f"{', or '.join(filter(None, statistics))} over {seeds}"
    reference, tests = _reference(plan), protocol.tests(plan, pairs)
    # With a fixed number of seeds, the error rate holds only once they are all in.
    is_final = plan.looks or not protocol.unfinished(analysis)
    if not any(pair.is_significant for pair in pairs):
        ruling = f"No single variant is shown to differ from {reference} by {tests}."
    elif is_final:
        ruling = f"A star marks a settled difference from {reference}, by {tests}."
    else:
        ruling = f"A star marks a difference from {reference} that so far passes {tests}."
    lone = when(len(plan.tasks) == 1, phrases.task_label(plan, next(iter(plan.tasks))))
    sources = dict.fromkeys(e.source for task in plan.tasks for e in _comparable(plan, task))
    return sentences(
        protocol.unfinished(analysis),
        f"Scores{when(lone, f' on {lone}')} are {protocol.scores(analysis)}: "
        f"{'one run each' if counts == [1] else spread}"
        f"{when(any(isinstance(cell, Strong) for cell in cells), ', with the best in bold')}.",
        protocol.solved_rule(plan),
        when(_has_capped_runs(analysis), protocol.unsolved_rule(plan)),
        when(
            any(s.median_is_lower_bound for s in analysis.summaries if plan.tasks[s.task].by_steps),
            "A median with > is only a bound, as such runs decide it.",
        ),
        protocol.lost_rule(plan, analysis.summaries),
        when(DELTA in labels, f"{DELTA} is the difference from {reference}."),
        when("Ratio" in labels, f"Ratio is to {reference}, as a geometric mean."),
        when(labels & {DELTA, "Ratio"}, _seeds_compared(analysis, pairs)),
        when("Ratio" in labels and any(map(phrases.bound, pairs)), phrases.BOUND_NOTE),
        ruling if tests else when(pairs, "No difference is tested."),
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


def _seeds_compared(analysis: Analysis, pairs: list[Effect]) -> str:
    """Say which runs the differences are taken from, if not from all that the scores are."""
    pairs, ended = [pair for pair in pairs if pair.has_size], {}
    for each in analysis.summaries:
        ended[each.variant, each.task] = each.ended
    if analysis.plan.looks and analysis.plan.looks.is_screen:
        sources = {
            "from a variant's one screening run"
            if pair.is_screening
            else "over the fresh seeds alone"
            for pair in pairs
        }
    else:
        sources = {
            "over the seeds that both sides share"
            + when(analysis.plan.looks, ", up to the look at which it stands")
            for pair in pairs
            if pair.is_paired
            if pair.survivors
            or any(ended[v, pair.task] > pair.seeds for v in pair.contrast.weights)
        }
    taken = ", or else ".join(sorted(sources, reverse=True))
    return when(sources, f"It is taken {taken}, so the scores may not give it.")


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
