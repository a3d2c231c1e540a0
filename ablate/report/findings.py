"""The findings: plain sentences that say no more than the seeds support."""

from collections import Counter
from collections.abc import Iterator

from ablate.analysis.effects import Effect
from ablate.analysis.stats import SEEDS_TO_TEST
from ablate.analysis.study import Analysis
from ablate.analysis.summary import Reach, Summary
from ablate.report import phrases
from ablate.report.document import Bullets, Statement
from ablate.report.phrases import count, listed, sentences, when
from ablate.tidy.outcome import Goal

MOST_DESCRIPTIVE_SEEDS = 3
MOST_PAIRS_IN_FULL = 8


def findings(analysis: Analysis) -> list[Bullets]:
    overall = [*_across_tasks(analysis), *map(Statement, _overall(analysis))]
    groups = [Bullets("Overall", overall)]
    groups += [Bullets(task, list(_on_task(analysis, task))) for task in analysis.plan.tasks]
    return [group for group in groups if group.statements]


def _across_tasks(analysis: Analysis) -> Iterator[Statement]:
    """Say for each switch where it helps, before the reader meets the tasks one by one."""
    by_switch: dict[str, list[Effect]] = {}
    for effect in analysis.effects:
        if effect.contrast.family == "main" and effect.is_testable:
            by_switch.setdefault(effect.contrast.name, []).append(effect)
    for switch, effects in by_switch.items():
        if len(effects) == 1:
            continue
        settled = [
            f"{verb} on {listed(tasks)}"
            for verb, helps in (("helps", True), ("hurts", False))
            if (tasks := [e.task for e in effects if e.is_significant and e.helps == helps])
        ]
        open_tasks = [effect.task for effect in effects if not effect.is_significant]
        rest = f"effect on {listed(open_tasks)} is not settled." if open_tasks else ""
        if settled:
            yield Statement(when(rest, f"Its {rest}"), f"{switch} {', and '.join(settled)}.")
        else:
            yield Statement(f"{switch}: its {rest}")


def _overall(analysis: Analysis) -> Iterator[str]:
    if (ladder := analysis.plan.ladder) and analysis.reaches:
        heights = listed(f"{height(reach)} for {reach.variant}" for reach in analysis.reaches)
        yield f"The highest {ladder.label} solved for most seeds is {heights}."
    seeds = max((summary.finished for summary in analysis.summaries), default=0)
    if 0 < seeds < SEEDS_TO_TEST:
        standing = "descriptive only" if seeds <= MOST_DESCRIPTIVE_SEEDS else "provisional"
        yield (
            f"With {count(seeds, 'seed')}, these results are {standing}. The exact test needs at "
            f"least {SEEDS_TO_TEST} seeds to settle anything, and more for several effects at once."
        )
    if rulings := Counter(verdict.ruling for verdict in analysis.verdicts):
        tally = listed(f"{times} {ruling}" for ruling, times in sorted(rulings.items())[::-1])
        yield f"Claims: {tally}."


def height(reach: Reach) -> str:
    top = "none" if reach.highest is None else f"{reach.highest:g}"
    return top + when(reach.is_open, " so far") + when(reach.has_gaps, " (but not every lower one)")


def _on_task(analysis: Analysis, task: str) -> Iterator[Statement]:
    goal, ladder = analysis.plan.tasks[task], analysis.plan.ladder
    summaries = [s for s in analysis.summaries if s.task == task and s.finished]
    if not summaries:
        yield Statement("No run has finished.")
        return
    is_rung = ladder is not None and task in ladder.rungs  # which has a finding of its own
    if goal.threshold is None:
        yield Statement(_final_values(summaries, goal))
    elif not is_rung:
        yield Statement(_solve_counts(summaries, goal))
    if all(summary.solved == 0 for summary in summaries):
        return

    effects = [effect for effect in analysis.effects if effect.task == task and effect.seeds]
    main, interactions, pairs = (
        [effect for effect in effects if effect.contrast.family == family]
        for family in ("main", "interaction", "pair")
    )
    pairs_in_full = not main and not is_rung and len(pairs) <= MOST_PAIRS_IN_FULL
    comparisons = [_effect(analysis, e) for e in (pairs if pairs_in_full else main)]
    comparisons += _interactions(analysis, interactions, goal)
    if not pairs_in_full:
        comparisons += _settled_pairs(pairs, analysis.plan.reference, goal)
    yield from sorted(comparisons, key=lambda statement: not statement.headline)

    capped = [s.variant for s in summaries if s.solved is not None and s.solved < s.finished / 2]
    if capped and comparisons:
        yield Statement(
            f"Most runs of {listed(capped)} are unsolved, so the budget shapes the ratios that "
            "include them."
        )


def _solve_counts(summaries: list[Summary], goal: Goal) -> str:
    solved, runs = sum(s.solved or 0 for s in summaries), sum(s.finished for s in summaries)
    always = [s.variant for s in summaries if s.solved == s.finished]
    never = [s.variant for s in summaries if not s.solved]
    others = len(always) > 2 and len(always) + len(never) == len(summaries)
    seed = "finished seed" if any(summary.missing for summary in summaries) else "seed"
    is_mixed = 0 < solved < runs
    return sentences(
        f"{solved:,} of {count(runs, 'finished run')} solved the task: "
        f"{phrases.pass_mark(goal)} within {goal.budget:,} steps.",
        f"{listed(never)} solved it in no {seed}." if never and is_mixed else "",
        f"{'The others' if others else listed(always)} solved it in every {seed}."
        if always and is_mixed
        else "",
    )


def _final_values(summaries: list[Summary], goal: Goal) -> str:
    scored = sorted((s for s in summaries if s.final_seeds), key=lambda s: s.final_mean)
    if not scored:
        return f"No finished run has a finite {goal.metric}."
    ends = [f"{phrases.number(s.final_mean)} for {s.variant}" for s in (scored[0], scored[-1])]
    span = f"ranges from {ends[0]} to {ends[1]}" if len(scored) > 1 else f"is {ends[0]}"
    better = "lower" if goal.direction == "min" else "higher"
    return f"After {goal.budget:,} steps, mean {goal.metric} {span}; {better} is better."


def _effect(analysis: Analysis, effect: Effect) -> Statement:
    metric, reference = analysis.plan.tasks[effect.task].metric, analysis.plan.reference
    is_pair = effect.contrast.family == "pair"
    name = effect.contrast.subject if is_pair else effect.contrast.name
    details = [f"adjusted {phrases.p_equals(effect.p_holm)}"] if effect.is_significant else []
    amount = phrases.amount(effect, f"final {metric}", *details)
    rechecks = _rechecks(analysis, effect)
    if effect.is_significant:
        if is_pair:
            headline = f"{name} is {_comparative(effect)} than {reference}:"
        elif effect.is_ratio:
            headline = f"{name} {'speeds up' if effect.helps else 'slows'} learning:"
        else:
            headline = f"{name} {'helps' if effect.helps else 'hurts'}:"
        return Statement(sentences(f"{amount}.", rechecks), headline)

    if effect.unsolved_shares and min(effect.unsolved_shares) == 1:
        return Statement(f"{effect.contrast.name} cannot be measured: none of its runs solved it.")
    opening = f"Against {reference}, {name}" if is_pair else f"The effect of {name}"
    standing = "is not settled:" if effect.is_testable else "is estimated at"
    return Statement(
        sentences(f"{opening} {standing} {amount}.", phrases.outlook(effect), rechecks)
    )


def _comparative(effect: Effect) -> str:
    good, bad = ("faster", "slower") if effect.is_ratio else ("better", "worse")
    return good if effect.helps else bad


def _rechecks(analysis: Analysis, effect: Effect) -> str:
    """Say where another threshold or budget confirms a settled effect, or tells another story."""
    holds, remarks = [], []
    for name, other in analysis.rechecks_of(effect).items():
        where = f"at {name}"
        if effect.is_significant and not other.is_significant:
            remarks.append(f"It is not settled {where} ({phrases.size(other)}).")
        elif effect.is_significant and other.helps == effect.helps:
            holds.append(where)
        elif other.is_significant:
            verb = "helps" if other.helps else "hurts"
            remarks.append(f"However, it {verb} {where} ({phrases.size(other)}).")
    return sentences(f"This holds {listed(holds)}." if holds else "", *remarks)


def _interactions(analysis: Analysis, effects: list[Effect], goal: Goal) -> Iterator[Statement]:
    settled = [effect for effect in effects if effect.is_significant]
    for effect in settled:
        adjusted = f"adjusted {phrases.p_equals(effect.p_holm)}"
        amount = phrases.amount(effect, f"final {goal.metric}", adjusted)
        text = f"together they give {amount} relative to what their simpler effects predict."
        headline = f"{effect.contrast.subject} interact:"
        yield Statement(sentences(text, _rechecks(analysis, effect)), headline)
    if not settled and any(effect.is_testable for effect in effects):
        yield Statement("No interaction is settled, which does not show that there is none.")


def _settled_pairs(pairs: list[Effect], reference: str, goal: Goal) -> Iterator[Statement]:
    for helps in (True, False):
        if settled := [e for e in pairs if e.is_significant and e.helps == helps]:
            sizes = listed(f"{e.contrast.subject} ({phrases.size(e)})" for e in settled)
            unit = "ratios of steps" if settled[0].is_ratio else f"differences in {goal.metric}"
            headline = f"{_comparative(settled[0]).capitalize()} than {reference}:"
            yield Statement(f"{sizes}, as {unit}.", headline)
