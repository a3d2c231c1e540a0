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
    groups = [Bullets("Overall", [Statement(text) for text in _overall(analysis)])]
    groups += [Bullets(task, list(_on_task(analysis, task))) for task in analysis.plan.tasks]
    return [group for group in groups if group.statements]


def _overall(analysis: Analysis) -> Iterator[str]:
    if ladder := analysis.plan.ladder:
        heights = "; ".join(f"{reach.variant}, {height(reach)}" for reach in analysis.reaches)
        yield f"The highest {ladder.label} solved for most seeds: {heights}."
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
    if goal.threshold is None:
        yield Statement(_final_values(summaries, goal))
    else:
        yield Statement(_solve_counts(summaries, goal))
        if not any(summary.solved for summary in summaries):
            return

    effects = [effect for effect in analysis.effects if effect.task == task and effect.seeds]
    main, interactions, pairs = (
        [effect for effect in effects if effect.contrast.family == family]
        for family in ("main", "interaction", "pair")
    )
    is_rung = ladder is not None and task in ladder.rungs
    pairs_in_full = not main and not is_rung and len(pairs) <= MOST_PAIRS_IN_FULL
    comparisons = [_effect(analysis, e) for e in (pairs if pairs_in_full else main)]
    comparisons += _interactions(interactions, goal)
    if not pairs_in_full:
        comparisons += _settled_pairs(pairs, analysis.plan.reference, goal)
    yield from comparisons

    capped = [s.variant for s in summaries if s.solved is not None and s.solved < s.finished / 2]
    if capped and comparisons:
        yield Statement(
            f"Most runs of {listed(capped)} are unsolved and count as the budget, so ratios that "
            "include them may understate the difference."
        )


def _solve_counts(summaries: list[Summary], goal: Goal) -> str:
    solved, runs = sum(s.solved or 0 for s in summaries), sum(s.finished for s in summaries)
    always = [s.variant for s in summaries if s.solved == s.finished]
    never = [s.variant for s in summaries if not s.solved]
    seed = "finished seed" if any(summary.missing for summary in summaries) else "seed"
    is_mixed = 0 < solved < runs
    return sentences(
        f"{solved:,} of {count(runs, 'finished run')} solved it, reaching "
        f"{phrases.pass_mark(goal)} within {goal.budget:,} steps.",
        f"{listed(always)} did in every {seed}." if always and is_mixed else "",
        f"{listed(never)} did in no {seed}." if never and is_mixed else "",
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
    details = [f"adjusted {phrases.p_equals(effect.p_holm)}"] if effect.is_testable else []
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
    opening = f"{name} against {reference}" if is_pair else f"The effect of {name}"
    standing = "is not settled:" if effect.is_testable else "is estimated at"
    outlook = phrases.would_settle(effect.seeds_needed)
    return Statement(sentences(f"{opening} {standing} {amount}.", outlook, rechecks))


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


def _interactions(effects: list[Effect], goal: Goal) -> Iterator[Statement]:
    settled = [effect for effect in effects if effect.is_significant]
    for effect in settled:
        adjusted = f"adjusted {phrases.p_equals(effect.p_holm)}"
        amount = phrases.amount(effect, f"final {goal.metric}", adjusted)
        yield Statement(
            f"together they give {amount}, relative to what their simpler effects predict.",
            f"{effect.contrast.subject} interact:",
        )
    if not settled and any(effect.is_testable for effect in effects):
        yield Statement("No interaction is settled, which does not show that there is none.")


def _settled_pairs(pairs: list[Effect], reference: str, goal: Goal) -> Iterator[Statement]:
    for helps in (True, False):
        if settled := [e for e in pairs if e.is_significant and e.helps == helps]:
            sizes = listed(f"{e.contrast.subject} ({phrases.size(e)})" for e in settled)
            unit = "ratios of steps" if settled[0].is_ratio else f"differences in {goal.metric}"
            headline = f"{_comparative(settled[0]).capitalize()} than {reference}:"
            yield Statement(f"{sizes}, as {unit}.", headline)
