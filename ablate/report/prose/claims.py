"""The verdicts on a study's claims: a tally for the answer, and a table of the evidence."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import get_args

import pandas as pd

from ablate.analysis.answers import ClaimResult
from ablate.analysis.effects import Effect
from ablate.analysis.stats import ALPHA
from ablate.analysis.study import Analysis
from ablate.analysis.verdict import ClaimRuling, NextStep, Reason, Verdict
from ablate.config.plan import Claim, Plan, ProbeDisplay
from ablate.console import count
from ablate.report.document import NO_VALUE, Column, Ruling, Statement, Table
from ablate.report.wording import names, phrases, protocol, reasons
from ablate.report.wording.phrases import AS_LOGGED, Scale, listed, sentences, some, when
from ablate.report.wording.reasons import MOST_SEEDS_TO_NAME
from ablate.report.wording.scales import score_scales


def claim_statements(analysis: Analysis) -> Iterator[Statement]:
    """Yield a tally of the verdicts on a study's claims, then a line on each doubtful claim.

    Those are the contradicted ones, and any whose verdict depends on correcting for multiple tests.
    """
    rulings = Counter(result.ruling for result in analysis.claims)
    if tally := [f"{rulings[each]} {each}" for each in get_args(ClaimRuling) if each in rulings]:
        yield Statement(f"{listed(tally)}.", "Claims:")
    for result in analysis.claims:
        if both := _both_rulings(analysis.plan, result):
            text = result.claim.text.removesuffix(".")
            yield Statement(f"Claim {result.label}{when(text, f' ({text})')} is {both}.")
        elif result.ruling == "contradicted":
            yield Statement(result.claim.text, f"The runs contradict claim {result.label}:")


def claim_tables(analysis: Analysis) -> Iterator[Table]:
    if not analysis.claims:
        return
    rows, records = [], []
    for result in analysis.claims:
        claim, evidence = result.claim, _evidence(analysis, result)
        text = f"{claim.text.removesuffix('.')} ({claim.source})." if claim.source else claim.text
        rows.append([result.label, text, Ruling(result.ruling), evidence])
        records.append(
            (result.label, claim.text, claim.source, claim.task, result.ruling, evidence)
        )
    looks = analysis.plan.looks
    level = f"{looks.level if looks else ALPHA:g}{protocol.at_each_look(analysis.plan)}"
    labels = ("No.", "Claim", "Verdict", "Evidence")
    yield Table(
        "claims",
        "Claims",
        f"Each claim is its own planned test, at p ≤ {level}. Inconclusive means that the runs do "
        "not decide it, and not that it is false.",
        [Column(label, wraps=label in ("Claim", "Evidence")) for label in labels],
        rows,
        pd.DataFrame(records, columns=["label", "claim", "source", "task", "verdict", "evidence"]),
    )


def _evidence(analysis: Analysis, result: ClaimResult) -> str:
    """Return the sentences that give the numbers behind the verdict on a claim."""
    plan, claim, verdict = analysis.plan, result.claim, result.verdict
    why = _why_undecided(plan, result)
    if verdict.ruling == "untested":
        return f"Not tested: {why}."
    scale = AS_LOGGED if claim.probe else score_scales(analysis)[claim.task]
    quantity = when(claim.probe is None, names.score(plan, claim.task))
    if claim.expect == "best":
        facts = _against_rivals(plan, result, scale, quantity)
    else:
        (effect,), both = result.evidence, _both_rulings(plan, result)
        facts = sentences(
            _comparison(plan, result, scale, quantity),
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
        _would_settle(verdict),
    )


def _why_undecided(plan: Plan, result: ClaimResult) -> str:
    """Return the clause that says why a claim is undecided, unless that is only noise."""
    claim, verdict = result.claim, result.verdict
    if (reason := reasons.told_reason(verdict)) is None or reason is Reason.NOISE:
        return ""
    return reasons.clause(
        reason,
        plan.tasks[claim.task],
        claim.measurement,
        task=names.task(plan, claim.task),
        probe=str(claim.probe),
        names=listed(verdict.names),
        variants=_variants(plan, verdict.names),
    )


def _would_settle(verdict: Verdict) -> str:
    if NextStep.LARGER_BUDGET in verdict.next_step:
        return "It needs a larger budget."
    if (seeds := verdict.seeds_needed) > MOST_SEEDS_TO_NAME:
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
        notes.append(phrases.capitalised(phrases.time_change(analysis.plan, effect, time, scale)))
    return sentences(*notes)


def _both_rulings(plan: Plan, result: ClaimResult) -> str:
    """Give both verdicts if correcting for multiple comparisons changes a claim's; else ""."""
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


def _comparison(plan: Plan, result: ClaimResult, scale: Scale, quantity: str) -> str:
    claim, verdict, (effect,) = result.claim, result.verdict, result.evidence
    is_tested = phrases.adjusted_p(effect) != NO_VALUE and claim.within is None
    details = [phrases.p_equals(effect.p_basis)] if is_tested else []
    subject = when(claim.switch, "Effect of ") + names.effect(plan, effect.contrast)
    facts = [f"{subject}: {phrases.amount(effect, scale, quantity, *details, claim=verdict)}."]
    if not effect.has_size:
        return facts[0]
    if (within := claim.within) is not None:
        ends = (1 / within, within) if effect.is_ratio else (-within, within)
        low, high = (phrases.size(effect, scale.fitting(within), end) for end in ends)
        shown = {phrases.size(effect, scale, end) for end in verdict.interval or ()}
        passes = any(not ends[0] <= end <= ends[1] for end in verdict.interval or ())
        close = when(passes and shown & {low, high}, ", which the interval passes before rounding")
        facts.append(f"The claim allows {low} to {high}{close}.")
    if effect.is_mostly_unsolved:
        hidden = reasons.clause(Reason.HIDDEN_BY_BUDGET, effect.goal)
        facts.append(f"{phrases.capitalised(hidden)}.")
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
    """Return how far a claim's variant falls behind the rival. It is negative for a lead."""
    mean = 0.0 if effect.is_identical else effect.t_test.mean
    return mean if effect.lower_is_better else -mean
