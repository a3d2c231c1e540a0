"""The rule that marks each claim supported, contradicted or inconclusive."""

import math
from typing import Literal, NamedTuple

from ablate.analysis import stats
from ablate.analysis.contrasts import Contrast, pair_contrast, switch_contrast
from ablate.analysis.effects import Effect, measure_family
from ablate.analysis.measurements import score_measurement
from ablate.analysis.repeats import Repeats, RepeatsByTask, repeats_in
from ablate.analysis.scores import score_runs
from ablate.results.tables import Results
from ablate.spec.claims import Claim
from ablate.spec.plan import Plan

Ruling = Literal["supported", "contradicted", "inconclusive"]


class Verdict(NamedTuple):
    label: str
    claim: Claim
    ruling: Ruling
    evidence: list[Effect]  # one for each rival of a `best` claim, and otherwise one
    seeds_needed: float = math.nan

    @property
    def compared(self) -> set[str]:
        """The variants that the evidence draws on."""
        return {name for effect in self.evidence for name in effect.contrast.weights}


def judge_claims(results: Results) -> list[Verdict]:
    """Return a verdict on each of the plan's claims. Each is its own planned test."""
    return all_verdicts(results, repeats_in(results.plan, results.runs, results.curves))


def all_verdicts(results: Results, repeats: RepeatsByTask) -> list[Verdict]:
    verdicts = []
    for place, claim in enumerate(results.plan.claims, start=1):
        evidence = _evidence(results, claim, repeats[claim.task])
        if claim.expect == "best":
            ruling, needed = _judge_best(evidence), math.nan
        elif evidence[0].obstacle:
            ruling, needed = "inconclusive", math.nan
        elif claim.within is not None:
            ruling, needed = _judge_similar(evidence[0], claim.within)
        else:
            ruling, needed = _judge_direction(evidence[0], claim), evidence[0].seeds_needed
        needed = needed if ruling == "inconclusive" else math.nan
        verdicts.append(Verdict(claim.label or str(place), claim, ruling, evidence, needed))
    return verdicts


def _evidence(results: Results, claim: Claim, repeats: Repeats) -> list[Effect]:
    if claim.probe is None:
        scores = score_runs(results.plan, results.runs, claim.task, repeats)
    else:
        scores = score_measurement(results, claim, repeats)
    offset = 0.0
    if claim.value is not None:
        offset = math.log(claim.value) if scores.is_ratio else claim.value
    return measure_family(scores, _contrasts(results.plan, claim), offset)


def _contrasts(plan: Plan, claim: Claim) -> list[Contrast]:
    if claim.variant is None:
        return [switch_contrast(plan, claim.task, str(claim.switch), claim.given)]
    if claim.value is not None:
        name = f"{claim.variant} vs {claim.value:g}"
        return [Contrast(name, "pair", claim.variant, {claim.variant: 1})]
    rivals = [claim.against or plan.reference]
    if claim.expect == "best":
        rivals = claim.among or plan.variants_of(claim.task)
    return [pair_contrast(claim.variant, rival) for rival in rivals if rival != claim.variant]


def _judge_direction(effect: Effect, claim: Claim) -> Ruling:
    if not effect.is_significant:
        return "inconclusive"
    if claim.expect in ("higher", "lower"):
        agrees = (effect.estimate.mean > 0) == (claim.expect == "higher")
    else:
        agrees = effect.helps == (claim.expect in ("faster", "better"))
    return "supported" if agrees else "contradicted"


def _judge_similar(effect: Effect, within: float) -> tuple[Ruling, float]:
    margin = math.log(within) if effect.is_ratio else within
    seeds, mean, sd, low, high = effect.estimate
    if effect.is_testable and (low > margin or high < -margin):
        return "contradicted", math.nan
    if effect.is_hidden_by_budget:
        return "inconclusive", math.nan
    if effect.is_testable and -margin <= low and high <= margin:
        return "supported", math.nan
    needed = stats.seeds_needed(margin - abs(mean), sd) if sd > 0 else math.nan
    return "inconclusive", needed if math.isnan(needed) else max(needed, seeds + 1)


def beats(effect: Effect) -> bool:
    return effect.helps and effect.p <= stats.ALPHA and not effect.obstacle


def is_beaten(effect: Effect) -> bool:
    return effect.is_significant and not effect.helps


def _judge_best(evidence: list[Effect]) -> Ruling:
    # Beating all is one claim that needs every test to pass, so it takes no correction.
    # Losing to any one of many rivals does.
    if any(map(is_beaten, evidence)):
        return "contradicted"
    return "supported" if evidence and all(map(beats, evidence)) else "inconclusive"
