"""The list "Also found" under a report's answer: interactions, ladders and claims."""

from collections.abc import Iterable, Iterator

from ablate.analysis.effects import Effect, by_level
from ablate.analysis.study import Analysis
from ablate.analysis.summary import Summary
from ablate.analysis.verdict import Reason
from ablate.config.plan import Plan
from ablate.console import count
from ablate.report.document import Statement
from ablate.report.prose.claims import claim_statements
from ablate.report.wording import names, phrases
from ablate.report.wording.phrases import Scale, listed, sentences, some, when
from ablate.report.wording.scales import score_scales

MOST_OF_A_KIND = 3


def findings(analysis: Analysis) -> list[Statement]:
    """Return the secondary results, such as interactions, that a report lists as "Also found"."""
    return [
        *_from_pairs(analysis),
        *_few(_by_level(analysis), "switches are compared at each level of a factor"),
        *_few(_conditions(analysis), "effects depend on another switch"),
        *_few(_interactions(analysis), "interactions are settled"),
        *_ladder(analysis),
        *_unsolved_pairs(analysis),
        *claim_statements(analysis),
    ]


def _few(statements: Iterable[Statement], others: str) -> list[Statement]:
    return phrases.shortened(
        statements, MOST_OF_A_KIND, lambda rest: Statement(f"{rest:,} more {others}: see Effects.")
    )


def _from_pairs(analysis: Analysis) -> Iterator[Statement]:
    """Say how a switch's effect ranges over other switches' settings, if too few seeds test it."""
    plan, scales, spans = analysis.plan, score_scales(analysis), []
    for effect in analysis.effects:
        lacks_seeds = effect.verdict.reason in (Reason.NO_SEEDS, Reason.TOO_FEW_SEEDS)
        if effect.contrast.family != "main" or not lacks_seeds:
            continue
        pairs = [
            each
            for each in analysis.effects
            if (each.task, each.contrast.family) == (effect.task, "conditional")
            and each.contrast.subject == effect.contrast.subject
            and each.has_size
        ]
        if not any(each.seeds > effect.seeds for each in pairs):
            continue
        scale = scales[effect.task]
        ends = (pick(pairs, key=lambda each: each.size) for pick in (min, max))
        span = " to ".join(dict.fromkeys(phrases.size(each, scale) for each in ends))
        name = names.effect(plan, effect.contrast) + phrases.on_task(plan, effect.task)
        spans.append(f"{name} gives {span}{phrases.in_units(effect, scale, '')}")
    if spans:
        yield Statement(
            f"Across the settings of the other switches, {some(spans)}. These are no verdicts: too "
            "few seeds have a score for every variant.",
            "Pair by pair.",
        )


def _conditions(analysis: Analysis) -> Iterator[Statement]:
    plan, scales = analysis.plan, score_scales(analysis)
    for effect in analysis.effects:
        for other, level, there in (each for each in effect.where if not each.effect.contrast.at):
            name, quantity = names.effect(plan, effect.contrast), names.score(plan, effect.task)
            amount = phrases.amount(there, scales[effect.task], quantity)
            opening = when(len(plan.tasks) > 1, f"On {names.task(plan, effect.task)}, ")
            condition = f"where {names.switch(plan, other)} is {level}"
            yield Statement(
                sentences(f"{amount}.{_solved(there)}", _as_pair(analysis, there)),
                f"{opening}{name} {there.verdict.ruling} {condition}:",
            )


def _by_level(analysis: Analysis) -> Iterator[Statement]:
    """Give each switch's effect at every level of a factor that has three or more."""
    plan, scales = analysis.plan, score_scales(analysis)
    mains = [effect for effect in analysis.effects if effect.contrast.family == "main"]
    for main in sorted(mains, key=lambda main: not main.where):
        for factor, levels in by_level(main, analysis.effects).items():
            rulings = {each.effect.verdict.ruling for each in levels}
            verb = "reverses with" if {"helps", "hurts"} <= rulings else "at each"
            told = (
                f"{there.verdict.ruling} at {level}"
                + when(there.has_size, f" ({phrases.short_size(there, scales[main.task])})")
                for _, level, there in levels
            )
            name = names.effect(plan, main.contrast) + phrases.on_task(plan, main.task)
            text = sentences(f"{some(told, 12)}.", *(_as_pair(analysis, e.effect) for e in levels))
            yield Statement(text, f"{name} {verb} {names.switch(plan, factor)}:")


def _as_pair(analysis: Analysis, effect: Effect) -> str:
    """Give the other ruling on a comparison, if it is also a pair and its family's differs."""
    pair = analysis.as_pair(effect)
    if not pair or pair.verdict.ruling == effect.verdict.ruling:
        return ""
    return (
        f"Tested as one of {count(pair.family_size, 'pair')}, as in Results, "
        f"{names.effect(analysis.plan, pair.contrast)} {when(not pair.is_significant, 'is ')}"
        f"{pair.verdict.ruling}."
    )


def _solved(effect: Effect) -> str:
    own, rivals = (
        f"{(len(side) - sum(side)) * effect.seeds:.0f} of {len(side) * effect.seeds}"
        for side in effect.unsolved_by_side
    )
    return when(effect.is_mostly_capped, f" It solves {own} runs, against {rivals}.")


def _interactions(analysis: Analysis) -> Iterator[Statement]:
    plan, scales = analysis.plan, score_scales(analysis)
    for effect in analysis.effects:
        if effect.contrast.family != "interaction" or not effect.is_significant:
            continue
        scale, where = scales[effect.task], phrases.on_task(plan, effect.task)
        amount = phrases.amount(effect, scale, names.score(plan, effect.task))
        if confounded := effect.contrast.confounded:
            sums = (names.interaction(plan, each) for each in (effect.contrast.name, *confounded))
            text = f"{amount}, from some of {some(sums)}. The design cannot tell which."
            yield Statement(text, f"Some switches interact{where}:")
            continue
        text = sentences(
            f"together they give {amount} relative to what their simpler effects predict.",
            _simple_effects(analysis, effect, scale),
            when(effect.is_mostly_capped, "Unsolved runs alone can create such an interaction."),
        )
        switches = listed(names.switch(plan, each) for each in effect.contrast.switches)
        yield Statement(text, f"{switches} interact{where}:")


def _simple_effects(analysis: Analysis, interaction: Effect, scale: Scale) -> str:
    switch, other, *more = (names.switch(analysis.plan, s) for s in interaction.contrast.switches)
    if more or analysis.plan.design != "factorial":
        return ""
    effects = analysis.simple_effects(interaction, interaction.contrast.switches[0])
    sizes = phrases.sizes_by_level(effects, scale, other)
    return f"The effect of {switch} is {', and '.join(sizes)}."


def _ladder(analysis: Analysis) -> Iterator[Statement]:
    plan = analysis.plan
    if plan.ladder and analysis.ladder_results:
        heights = some(
            f"{phrases.highest_rung(r)} for {names.variant(plan, r.variant)}"
            for r in analysis.ladder_results
        )
        yield Statement(f"The highest {plan.ladder.label} solved for most seeds is {heights}.")


def _unsolved_pairs(analysis: Analysis) -> list[Statement]:
    """Report the final metric where steps to solve cannot be compared, as neither side solves."""
    plan = analysis.plan
    compared = {
        (variant, effect.task)
        for effect in analysis.answered
        if effect.verdict.reason is Reason.BOTH_UNSOLVED
        for variant in effect.contrast.weights
    }
    by_task: dict[str, list[Summary]] = {}
    for summary in analysis.summaries:
        if (summary.variant, summary.task) in compared and summary.final_seeds:
            by_task.setdefault(summary.task, []).append(summary)
    statements = [Statement(_ends(plan, task, own)) for task, own in by_task.items()]
    return _few(statements, "tasks have comparisons that are not estimable")


def _ends(plan: Plan, task: str, summaries: list[Summary]) -> str:
    goal = plan.tasks[task]
    ordered = sorted(summaries, key=lambda s: s.final_mean, reverse=goal.direction == "max")
    ends = [f"{phrases.number(s.final_mean)} for {names.variant(plan, s.variant)}" for s in ordered]
    span = listed(ends) if len(ends) <= 4 else f"between {ends[0]} and {ends[-1]}"
    return (
        f"Where both sides are unsolved{phrases.on_task(plan, task)}, {goal.units} cannot rank "
        f"them. Their mean {names.metric(plan, goal.metric)} is {span}."
    )
