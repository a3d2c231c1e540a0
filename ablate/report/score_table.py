"""The headline table of a study that is scored by final values alone, as a paper prints it."""

import math
import statistics

from ablate.analysis.convergence import last_steps
from ablate.analysis.effects import Effect
from ablate.analysis.study import Analysis
from ablate.analysis.summary import Summary, summaries_frame
from ablate.console import count
from ablate.report import phrases
from ablate.report.document import NO_VALUE, TICK, Column, Strong, Table, crosstab
from ablate.report.phrases import ONE_RUN_MARK, sentences, when
from ablate.spec.plan import SWITCH_LEVELS, Plan

MOST_TICK_COLUMNS = 6
MOST_EXTRA_DECIMALS = 3  # to show a spread that is small beside its mean
WIDEST_RANGE = 100  # between means that can share one precision
OTHER_COLUMNS = ("Variant", "Difference", "95% interval", "Seeds", "Diverged")

Cells = dict[str, str]  # by the label of their column


def score_table(analysis: Analysis) -> Table:
    plan = analysis.plan
    pairs = _against_reference(analysis)
    entries = [
        (variant, phrases.task_label(plan, task), cells)
        for task in plan.tasks
        for variant, cells in _task_cells(analysis, task, pairs).items()
    ]
    order = [variant.name for variant in plan.variants]
    columns, rows = crosstab("Variant", entries, lambda e: e[:2], lambda e: e[2], order)
    switches = [name for name, levels in plan.factors.items() if levels == SWITCH_LEVELS]
    if len(switches) <= MOST_TICK_COLUMNS:
        group = when(any(column.group for column in columns), "Switches")
        columns[1:1] = [Column(name, group, centred=True) for name in switches]
        levels = {variant.name: variant.levels for variant in plan.variants}
        for row in rows:
            row[1:1] = [when(levels[row[0]].get(name) == "on", TICK) for name in switches]
    note = _caption(analysis, list(pairs.values()), rows)
    return Table("results", "Results", note, columns, rows, summaries_frame(analysis.summaries))


def _against_reference(analysis: Analysis) -> dict[tuple[str, str], Effect]:
    """By variant and task. A lone switch's main effect stands in for its only pair."""
    pairs = {}
    for effect in analysis.effects:
        if effect.contrast.weights.get(analysis.plan.reference) == -1 and effect.seeds:
            variants = [name for name in effect.contrast.weights if name != analysis.plan.reference]
            if len(variants) == 1 and effect.contrast.family != "conditional":
                pairs[variants[0], effect.task] = effect
    return pairs


def _task_cells(
    analysis: Analysis, task: str, pairs: dict[tuple[str, str], Effect]
) -> dict[str, Cells]:
    goal = analysis.plan.tasks[task]
    summaries = [summary for summary in analysis.summaries if summary.task == task]
    scored = [summary for summary in summaries if summary.final_seeds]
    decimals = _decimals(scored)
    means = [summary.final_mean for summary in scored]
    best = (min if goal.direction == "min" else max)(means) if len(set(means)) > 1 else math.nan
    shows_seeds, shows_ends = _common_seeds(analysis) is None, len(analysis.ends(task)) > 1
    metric = when(goal.metric in OTHER_COLUMNS, "Final ") + goal.metric

    table = {}
    for summary in summaries:
        score = phrases.mean_and_sd(summary.final_mean, summary.final_sd, decimals)
        score += when(summary.is_one_run, ONE_RUN_MARK)
        cells = {metric: Strong(score) if summary.final_mean == best else score}
        cells |= _difference(analysis.plan, pairs.get((summary.variant, task)), decimals)
        if shows_ends:
            ends = last_steps(analysis.runs[task][summary.variant], goal.metric)
            span = " to ".join(f"{end:,}" for end in sorted({min(ends), max(ends)})) if ends else ""
            cells[f"Last {goal.unit}"] = span or NO_VALUE
        if shows_seeds:
            cells["Seeds"] = str(_seeds(summary))
        cells["Diverged"] = str(summary.diverged or NO_VALUE)
        table[summary.variant] = cells
    return table


def _seeds(summary: Summary) -> int:
    return min(summary.final_seeds, summary.distinct_runs)


def _common_seeds(analysis: Analysis) -> int | None:
    counts = {_seeds(summary) for summary in analysis.summaries}
    return counts.pop() if len(counts) == 1 else None


def _decimals(scored: list[Summary]) -> int | None:
    """Return one precision for a column: three digits, or more if a usual spread needs them."""
    sizes = [abs(summary.final_mean) for summary in scored if summary.final_mean]
    if not sizes or max(sizes) > WIDEST_RANGE * min(sizes):
        return None
    if (decimals := phrases.decimals_for(min(sizes))) is None:
        return None
    if not (spreads := [summary.final_sd for summary in scored if summary.final_sd > 0]):
        return decimals
    needed = -math.floor(math.log10(statistics.median(spreads)))
    return min(max(decimals, needed), decimals + MOST_EXTRA_DECIMALS)


def _difference(plan: Plan, effect: Effect | None, decimals: int | None) -> Cells:
    def signed(value: float) -> str:
        return when(value > 0, "+") + phrases.number(value, decimals)

    size = interval = NO_VALUE
    if effect and effect.has_size:
        size = signed(effect.size) + when(effect.is_significant, "*")
        if not math.isnan(effect.estimate.low):
            interval = f"[{', '.join(map(signed, effect.interval))}]"
    elif effect:
        size = "identical"
    return {"Difference": size, "95% interval": interval}


def _caption(analysis: Analysis, pairs: list[Effect], rows: list[list[str]]) -> str:
    plan, seeds = analysis.plan, _common_seeds(analysis)
    has_spreads = any(summary.final_sd >= 0 for summary in analysis.summaries)
    over = "seeds" if seeds is None else count(seeds, "seed")
    spread = f"mean{when(has_spreads, ' ± standard deviation')} over {over}"
    scores = {task: _score(analysis, task) for task in plan.tasks}
    intervals = when(any(pair.estimate.sd > 0 for pair in pairs), ", with a 95% t interval")
    test = "exact sign-flip test, Holm's correction"
    if any(pair.is_significant for pair in pairs):
        ruling = f"* p ≤ 0.05 ({test})."
    elif any(pair.is_testable for pair in pairs):
        ruling = f"No difference has p ≤ 0.05 ({test})."
    else:
        ruling = when(intervals, "The seeds are too few for an exact test to reach p ≤ 0.05.")
    return sentences(
        f"Scores are {phrases.by_task(scores)}: {'one run each' if seeds == 1 else spread}.",
        diverged_rule(analysis),
        when(any(isinstance(cell, Strong) for row in rows for cell in row), "The best is in bold."),
        when(pairs, f"The difference from {plan.reference} is paired by seed{intervals}."),
        ruling,
        one_run_note(analysis),
    )


def _score(analysis: Analysis, task: str) -> str:
    goal, ends = analysis.plan.tasks[task], analysis.ends(task)
    moment = " at the end of each run" if len(ends) > 1 else ""
    if len(ends) == 1 and ends[0]:
        moment = f" at {goal.unit} {ends[0]:,}"
    if selection := phrases.selection(goal):
        moment = f" {selection}, of up to {count(goal.budget, goal.unit)}"
    return f"{goal.metric}{moment} ({'lower' if goal.direction == 'min' else 'higher'} is better)"


def diverged_rule(analysis: Analysis) -> str:
    worst = {s.task: analysis.plan.tasks[s.task].worst for s in analysis.summaries if s.diverged}
    rules = {
        task: "is left out" if value is None else f"counts as {value:g}"
        for task, value in worst.items()
    }
    return f"In the mean, a diverged run {phrases.by_task(rules)}." if rules else ""


def one_run_note(analysis: Analysis) -> str:
    return when(
        any(summary.is_one_run for summary in analysis.summaries),
        f"{ONE_RUN_MARK} All seeds gave the same result, and count as one run.",
    )
