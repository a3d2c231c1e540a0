"""Claims, with their verdicts and the evidence."""

from collections.abc import Iterator

import pandas as pd

from ablate.analysis.claims import Verdict, rival_in
from ablate.analysis.effects import Effect
from ablate.analysis.measurements import score_measurement
from ablate.analysis.study import Analysis
from ablate.config.claims import Claim
from ablate.config.plan import Plan, ProbeDisplay
from ablate.console import count
from ablate.report.document import Column, Ruling, Table
from ablate.report.prose.cost_notes import cost_notes
from ablate.report.wording import names, outlook, phrases, scoring
from ablate.report.wording.phrases import AS_LOGGED, Scale, listed, sentences, some, when
from ablate.report.wording.scales import score_scales


def claim_tables(analysis: Analysis) -> Iterator[Table]:
    if not analysis.verdicts:
        return
    scales, looks = score_scales(analysis), analysis.plan.looks
    records = []
    for verdict in analysis.verdicts:
        claim = verdict.claim
        evidence = _evidence(analysis, verdict, AS_LOGGED if claim.probe else scales[claim.task])
        records.append(
            (verdict.label, claim.text, claim.source, claim.task, verdict.ruling, evidence)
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


def _evidence(analysis: Analysis, verdict: Verdict, scale: Scale) -> str:
    plan, claim = analysis.plan, verdict.claim
    measured = [effect for effect in verdict.evidence if effect.seeds]
    if not measured:
        return f"Not tested: {_why_untested(analysis, verdict)}."
    quantity = when(claim.probe is None, names.score(plan, claim.task))
    if claim.expect == "best":
        facts = _against_rivals(plan, verdict, scale, quantity)
    else:
        facts = _comparison(plan, measured[0], claim, scale, quantity)
        if claim.probe is None:
            both = both_rulings(plan, verdict)
            costs = cost_notes(analysis, measured[0], scale)
            facts = sentences(facts, costs, when(both, f"It is {both}."))
    doubts = []
    if verdict.ruling == "inconclusive":
        doubts = [outlook.doubt(effect) for effect in measured if effect.doubt]
    return sentences(
        _measurement_name(analysis, claim),
        facts,
        _runs_without_value(analysis, verdict),
        f"{phrases.capitalised(doubts[0])}." if doubts else "",
        when(
            any(effect.basis == "t" for effect in measured) and verdict.ruling != "inconclusive",
            "This is by a t-test, which assumes roughly normal noise.",
        ),
        outlook.would_settle(measured[0], verdict.seeds_needed),
    )


def both_rulings(plan: Plan, verdict: Verdict) -> str:
    """Say how a claim and the same effect among its family are ruled, if they differ."""
    planned, tested = verdict.planned, verdict.evidence[0]
    if planned is None or verdict.ruling == "untested" or planned.family_size == 1:
        return ""
    is_decided = verdict.ruling != "inconclusive"
    if verdict.claim.within is None:
        differs = is_decided != planned.is_significant
    else:  # Another margin asks another question.
        is_alike = verdict.claim.within == planned.within and not planned.is_significant
        differs = is_alike and is_decided != (planned.verdict == "negligible")
    if not differs:
        return ""
    has_p = verdict.claim.within is None and tested.is_testable and planned.is_testable
    state = planned.verdict if planned.is_significant else f"is {planned.verdict}"
    alone = when(has_p, f" ({phrases.p_equals(tested.p_basis)})")
    adjusted = when(has_p, f" (adjusted {phrases.p_equals(planned.p_adjusted)})")
    hidden = when(planned.where, f": it {phrases.conditions(plan, planned)}")
    return (
        f"{verdict.ruling} as one planned test{alone}, while {names.effect(plan, planned.contrast)}"
        f" {state} as one of {planned.family_size:,} effects{adjusted}{hidden}"
    )


def _runs_without_value(analysis: Analysis, verdict: Verdict) -> str:
    """Explain seeds that are left out although their runs have finished."""
    claim = verdict.claim
    if claim.probe is None or not any(effect.seeds_left_out for effect in verdict.evidence):
        return ""
    scores = score_measurement(analysis.results, claim)
    places, _ = scores.locate(dict.fromkeys(verdict.compared, 1))
    lacking = scores.irregular[:, places].nonzero()[0].tolist()
    if not lacking:
        return ""
    return (
        f"The probe has no value for {count(len(lacking), 'finished run')}, "
        f"which leaves out {count(len(set(lacking)), 'seed')}."
    )


def _measurement_name(analysis: Analysis, claim: Claim) -> str:
    if claim.probe is None:
        return ""
    title = analysis.plan.probes.get(claim.probe, ProbeDisplay()).title or claim.probe
    point = "" if claim.x is None else f" at {claim.x:g}"
    return f"{title} ({claim.measurement}{point}) on {names.task(analysis.plan, claim.task)}."


def _why_untested(analysis: Analysis, verdict: Verdict) -> str:
    claim, rows = verdict.claim, analysis.measurements
    variants = [name for name in analysis.plan.variants_of(claim.task) if name in verdict.compared]
    task = names.task(analysis.plan, claim.task)
    started = {s.variant for s in analysis.summaries if s.task == claim.task and s.finished}
    if not started:
        return f"no run on {task} has finished"
    if waiting := [name for name in variants if name not in started]:
        return f"{task} has no finished run of {_variants(analysis.plan, waiting)}"
    rows = rows[(rows["probe"] == claim.probe) & (rows["task"] == claim.task)]
    named = rows[rows["name"] == claim.measurement]
    if len(rows) and named.empty:
        return f"{claim.probe} measured {listed(rows['name'].unique())}, not {claim.measurement}"
    if len(named) and claim.x is None and named["x"].notna().all():
        return f"{claim.measurement} is a curve, so the claim needs an x"
    if claim.probe is None:
        return "no seed has a score for every variant compared"
    if lacking := [name for name in variants if name not in set(named["variant"])]:
        which = _variants(analysis.plan, lacking)
        return f"{claim.probe} has no value ({claim.measurement}) for {which}"
    return f"no seed has a value ({claim.measurement}) for every variant compared"


def _variants(plan: Plan, variants: list[str]) -> str:
    return some(names.variant(plan, variant) for variant in variants)


def _comparison(plan: Plan, effect: Effect, claim: Claim, scale: Scale, quantity: str) -> str:
    is_tested = effect.is_testable and claim.within is None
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
    if effect.is_hidden_by_budget:
        facts.append(f"{phrases.capitalised(outlook.hidden_by_cap(effect))}.")
    elif effect.is_mostly_capped:
        cap = scoring.cap([effect.goal])
        facts.append(f"At least one variant is mostly unsolved and counts as {cap}.")
    return sentences(*facts)


def _against_rivals(plan: Plan, verdict: Verdict, scale: Scale, quantity: str) -> str:
    evidence = verdict.evidence
    measured = [effect for effect in evidence if effect.seeds]
    toughest = max(measured, key=_shortfall)
    base = [e for e in measured if rival_in(e) == plan.reference and e is not toughest]
    lists = {
        "It loses to": [rival_in(effect) for effect in measured if effect.verdict == "hurts"],
        "Each as one test, it beats": list(verdict.wins),
        "No seed compares it with": [rival_in(effect) for effect in evidence if not effect.seeds],
    }
    reference = names.variant(plan, plan.reference)
    return sentences(
        f"Against its strongest rival here, {names.variant(plan, rival_in(toughest))}: "
        f"{phrases.amount(toughest, scale, quantity)}.",
        *(f"Against {reference}: {phrases.amount(each, scale, quantity)}." for each in base),
        *(f"{opening} {_variants(plan, rivals)}." for opening, rivals in lists.items() if rivals),
    )


def _shortfall(effect: Effect) -> float:
    mean = 0.0 if effect.obstacle == "identical" else effect.estimate.mean
    return mean if effect.lower_is_better else -mean
