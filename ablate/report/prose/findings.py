"""What a report finds beyond its grid: interactions, ladders, and each claim with its evidence."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import get_args

import pandas as pd

from ablate.analysis.answers import ClaimResult
from ablate.analysis.effects import Effect
from ablate.analysis.study import Analysis
from ablate.analysis.summary import Summary
from ablate.analysis.verdict import ClaimRuling, Reason
from ablate.config.plan import Claim, Plan, ProbeDisplay
from ablate.console import count
from ablate.report.document import Column, Ruling, Statement, Table
from ablate.report.prose.caveats import time_note
from ablate.report.wording import names, phrases, reasons
from ablate.report.wording.phrases import AS_LOGGED, Scale, listed, sentences, some, when
from ablate.report.wording.protocol import score_scales
from ablate.report.wording.reasons import MOST_SEEDS_TO_NAME

MOST_OF_A_KIND = 3


def findings(analysis: Analysis) -> list[Statement]:
    scales = score_scales(analysis)
    return [
        *_from_pairs(analysis, scales),
        *_few(_conditions(analysis, scales), "effects depend on another switch"),
        *_few(_interactions(analysis, scales), "interactions are settled"),
        *_ladder(analysis),
        *_unsolved_pairs(analysis),
        *_claims(analysis),
    ]


def _few(statements: Iterable[Statement], others: str) -> list[Statement]:
    return phrases.shortened(
        statements, MOST_OF_A_KIND, lambda rest: Statement(f"{rest:,} more {others}: see Effects.")
    )


def _from_pairs(analysis: Analysis, scales: dict[str, Scale]) -> Iterator[Statement]:
    """Give a switch's effects pair by pair, where lost runs leave its average too few seeds."""
    plan, spans = analysis.plan, []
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


def _conditions(analysis: Analysis, scales: dict[str, Scale]) -> Iterator[Statement]:
    plan = analysis.plan
    for effect in analysis.effects:
        for other, level, there in effect.where:
            name, quantity = names.effect(plan, effect.contrast), names.score(plan, effect.task)
            amount = phrases.amount(there, scales[effect.task], quantity)
            opening = when(len(plan.tasks) > 1, f"On {names.task(plan, effect.task)}, ")
            condition = f"where {names.switch(plan, other)} is {level}"
            yield Statement(
                f"{amount}.{_solved(there)}", f"{opening}{name} {there.verdict.ruling} {condition}:"
            )


def _solved(effect: Effect) -> str:
    own, rivals = (
        f"{(len(side) - sum(side)) * effect.seeds:.0f} of {len(side) * effect.seeds}"
        for side in effect.unsolved_by_side
    )
    return when(effect.is_mostly_capped, f" It solves {own} runs, against {rivals}.")


def _interactions(analysis: Analysis, scales: dict[str, Scale]) -> Iterator[Statement]:
    plan = analysis.plan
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
    by_level = analysis.simple_effects(interaction, interaction.contrast.switches[0])
    sizes = [
        f"{phrases.short_size(effect, scale) or phrases.NOT_ESTIMABLE} with {other} {level}"
        for level, effect in by_level.items()
    ]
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
    """Give the final metric of variants that never solve a task, as steps cannot rank them."""
    plan = analysis.plan
    compared = {
        (variant, task)
        for task, answers in analysis.answers.items()
        for _, effect in answers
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
        f"Where both sides are unsolved{phrases.on_task(plan, task)}, {goal.unit}s cannot rank "
        f"them. Their mean {names.metric(plan, goal.metric)} is {span}."
    )


def _claims(analysis: Analysis) -> Iterator[Statement]:
    rulings = Counter(result.ruling for result in analysis.claims)
    if tally := [f"{rulings[each]} {each}" for each in get_args(ClaimRuling) if each in rulings]:
        yield Statement(f"{listed(tally)}.", "Claims:")
    for result in analysis.claims:
        if both := both_rulings(analysis.plan, result):
            text = result.claim.text.removesuffix(".")
            yield Statement(f"Claim {result.label}{when(text, f' ({text})')} is {both}.")
        elif result.ruling == "contradicted":
            yield Statement(result.claim.text, f"The runs contradict claim {result.label}:")


def claim_tables(analysis: Analysis) -> Iterator[Table]:
    if not analysis.claims:
        return
    scales, looks = score_scales(analysis), analysis.plan.looks
    records = []
    for result in analysis.claims:
        claim = result.claim
        evidence = _evidence(analysis, result, AS_LOGGED if claim.probe else scales[claim.task])
        records.append(
            (result.label, claim.text, claim.source, claim.task, result.ruling, evidence)
        )
    rows = [
        [
            label,
            f"{text.removesuffix('.')} ({source})." if source else text,
            Ruling(ruling),
            evidence,
        ]
        for label, text, source, _, ruling, evidence in records
    ]
    level = f"{looks.level:g} at each look" if looks else "0.05"
    yield Table(
        "claims",
        "Claims",
        f"Each claim is its own planned test, at p ≤ {level}. Inconclusive means that the runs do "
        "not decide it, and not that it is false.",
        [
            Column("No."),
            Column("Claim", wraps=True),
            Column("Verdict"),
            Column("Evidence", wraps=True),
        ],
        rows,
        pd.DataFrame(records, columns=["label", "claim", "source", "task", "verdict", "evidence"]),
    )


def _evidence(analysis: Analysis, result: ClaimResult, scale: Scale) -> str:
    plan, claim, verdict = analysis.plan, result.claim, result.verdict
    why = _why_undecided(plan, result)
    if verdict.ruling == "untested":
        return f"Not tested: {why}."
    quantity = when(claim.probe is None, names.score(plan, claim.task))
    if claim.expect == "best":
        facts = _against_rivals(plan, result, scale, quantity)
    else:
        (effect,), both = result.evidence, both_rulings(plan, result)
        facts = sentences(
            _comparison(plan, effect, claim, scale, quantity),
            _costs(analysis, effect, scale) if claim.probe is None else "",
            when(both, f"It is {both}."),
        )
    lacking = result.unmeasured_seeds
    return sentences(
        _measurement_name(plan, claim),
        facts,
        when(
            lacking and any(effect.seeds_left_out for effect in result.evidence),
            f"The probe has no value for {count(len(lacking), 'finished run')}, "
            f"which leaves out {count(len(set(lacking)), 'seed')}.",
        ),
        when(why not in facts.lower(), f"{phrases.capitalised(why)}."),
        when(
            any(effect.basis == "t" for effect in result.evidence) and verdict.reason is None,
            "This is by a t-test, which assumes roughly normal noise.",
        ),
        _would_settle(verdict.seeds_needed),
    )


def _why_undecided(plan: Plan, result: ClaimResult) -> str:
    """Return the clause that says why a claim is undecided, unless that is only noise."""
    claim, verdict = result.claim, result.verdict
    if verdict.reason is None or verdict.reason is Reason.NOISE:
        return ""
    return reasons.clause(
        verdict.reason,
        plan.tasks[claim.task],
        claim.measurement,
        task=names.task(plan, claim.task),
        probe=str(claim.probe),
        names=listed(verdict.names),
        variants=_variants(plan, verdict.names),
    )


def _would_settle(seeds: float) -> str:
    if seeds > MOST_SEEDS_TO_NAME:
        return f"It would take over {MOST_SEEDS_TO_NAME} seeds to settle."
    return when(not math.isnan(seeds), f"About {seeds:.0f} seeds would settle it.")


def _costs(analysis: Analysis, effect: Effect, scale: Scale) -> str:
    """Say how an effect's two sides differ in size and in speed, if they do."""
    notes = []
    if size := analysis.size_of(effect):
        notes.append(
            f"It also changes the size: {size.own:,.0f} {when(size.is_trainable, 'trainable ')}"
            f"parameters against {size.rival:,.0f} ({phrases.size_change(size)})."
        )
    if time := analysis.time_of(effect):
        notes.append(phrases.capitalised(time_note(analysis.plan, effect, time, scale)))
    return sentences(*notes)


def both_rulings(plan: Plan, result: ClaimResult) -> str:
    """Word the two rulings on a claim whose effect is ruled otherwise after correction."""
    if (planned := result.ruled_otherwise) is None:
        return ""
    (tested,) = result.evidence
    has_p = result.claim.within is None and tested.is_tested and planned.is_tested
    state = when(not planned.is_significant, "is ") + planned.verdict.ruling
    alone = when(has_p, f" ({phrases.p_equals(tested.p_basis)})")
    adjusted = when(has_p, f" (adjusted {phrases.p_equals(planned.p_adjusted)})")
    hidden = when(planned.where, f": it {phrases.conditions(plan, planned)}")
    return (
        f"{result.ruling} as one planned test{alone}, while {names.effect(plan, planned.contrast)}"
        f" {state} as one of {planned.family_size:,} effects{adjusted}{hidden}"
    )


def _measurement_name(plan: Plan, claim: Claim) -> str:
    if claim.probe is None:
        return ""
    title = plan.probes.get(claim.probe, ProbeDisplay()).title or claim.probe
    point = "" if claim.x is None else f" at {claim.x:g}"
    return f"{title} ({claim.measurement}{point}) on {names.task(plan, claim.task)}."


def _variants(plan: Plan, variants: Iterable[str]) -> str:
    return some(names.variant(plan, variant) for variant in variants)


def _comparison(plan: Plan, effect: Effect, claim: Claim, scale: Scale, quantity: str) -> str:
    is_tested = effect.is_tested and claim.within is None
    details = [phrases.p_equals(effect.p_basis)] if is_tested else []
    subject = when(claim.switch, "Effect of ") + names.effect(plan, effect.contrast)
    facts = [f"{subject}: {phrases.amount(effect, scale, quantity, *details)}."]
    if not effect.has_size:
        return facts[0]
    if (within := claim.within) is not None:
        ends = (1 / within, within) if effect.is_ratio else (-within, within)
        low, high = (phrases.size(effect, scale.fitting(within), end) for end in ends)
        shown = {phrases.size(effect, scale, end) for end in effect.interval}
        passes = effect.interval[0] < ends[0] or effect.interval[1] > ends[1]
        close = when(passes and shown & {low, high}, ", which the interval passes before rounding")
        facts.append(f"The claim allows {low} to {high}{close}.")
    if effect.is_mostly_unsolved:
        facts.append(
            f"{phrases.capitalised(reasons.clause(Reason.HIDDEN_BY_BUDGET, effect.goal))}."
        )
    elif effect.is_mostly_capped:
        cap = names.cap([effect.goal])
        facts.append(f"At least one variant is mostly unsolved and counts as {cap}.")
    return sentences(*facts)


def _against_rivals(plan: Plan, result: ClaimResult, scale: Scale, quantity: str) -> str:
    evidence = result.evidence
    measured = [effect for effect in evidence if effect.seeds]
    toughest = max(measured, key=_shortfall)
    base = [e for e in measured if e.contrast.rival == plan.reference and e is not toughest]
    lists = {
        "It loses to": [e.contrast.rival for e in measured if e.verdict.ruling == "hurts"],
        "Each as one test, it beats": list(result.wins),
        "No seed compares it with": [e.contrast.rival for e in evidence if not e.seeds],
    }
    reference = names.variant(plan, plan.reference)
    return sentences(
        f"Against its strongest rival here, {names.variant(plan, toughest.contrast.rival)}: "
        f"{phrases.amount(toughest, scale, quantity)}.",
        *(f"Against {reference}: {phrases.amount(each, scale, quantity)}." for each in base),
        *(f"{opening} {_variants(plan, rivals)}." for opening, rivals in lists.items() if rivals),
    )


def _shortfall(effect: Effect) -> float:
    mean = 0.0 if effect.is_identical else effect.estimate.mean
    return mean if effect.lower_is_better else -mean
