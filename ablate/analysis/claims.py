"""The rule that marks each claim supported, contradicted, inconclusive or untested."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from ablate.analysis.contrasts import Contrast, pair_contrast, switch_contrast
from ablate.analysis.effects import Effect
from ablate.analysis.inference import is_settled, measure_family
from ablate.analysis.measurements import score_measurement
from ablate.analysis.repeats import Repeats, RepeatsByTask, repeats_in
from ablate.analysis.results.tables import Results
from ablate.analysis.scores import Scores, score_runs
from ablate.config.claims import Claim
from ablate.config.plan import Plan

Ruling = Literal["supported", "contradicted", "inconclusive", "untested"]


class Verdict(NamedTuple):
    label: str
    claim: Claim
    ruling: Ruling
    evidence: list[Effect]  # one for each rival of a `best` claim, and otherwise one
    seeds_needed: float = math.nan
    planned: Effect | None = None  # the same comparison, as one of its family of effects
    wins: tuple[str, ...] = ()  # the rivals that a `best` claim's variant beats, each as one test

    @property
    def compared(self) -> set[str]:
        """The variants that the evidence draws on."""
        return {name for effect in self.evidence for name in effect.contrast.weights}

    @property
    def is_settled(self) -> bool:
        """Whether more seeds would be wasted on it."""
        is_blocked = all(e.verdict == "not estimable" and is_settled(e) for e in self.evidence)
        return self.ruling in ("supported", "contradicted") or is_blocked


def judge_claims(results: Results) -> list[Verdict]:
    """Return a verdict on each of the plan's claims. Each is its own planned test."""
    return all_verdicts(results, repeats_in(results.plan, results.runs, results.curves))


def all_verdicts(
    results: Results, repeats: RepeatsByTask, effects: Iterable[Effect] = ()
) -> list[Verdict]:
    """With the study's `effects`, a claim about one of them gives that one's seeds needed."""
    planned = {(e.task, frozenset(e.contrast.weights.items())): e for e in reversed(list(effects))}
    verdicts = []
    for place, claim in enumerate(results.plan.claims, start=1):
        scores = _scores(results, claim, repeats[claim.task])
        contrasts = claim_contrasts(results.plan, claim)
        for seen in scores.at_looks({name for each in contrasts for name in each.weights}):
            verdict = _judge(claim.label or str(place), claim, seen, contrasts)
            if verdict.is_settled:
                break
        if claim.probe is None and len(contrasts) == 1:
            same = planned.get((claim.task, frozenset(contrasts[0].weights.items())))
            verdict = _beside(verdict, same) if same else verdict
        verdicts.append(verdict)
    return verdicts


def _scores(results: Results, claim: Claim, repeats: Repeats) -> Scores:
    if claim.probe is None:
        return score_runs(results.plan, results.runs, claim.task, repeats)
    return score_measurement(results, claim, repeats)


def _judge(label: str, claim: Claim, scores: Scores, contrasts: list[Contrast]) -> Verdict:
    offset = 0.0
    if claim.value is not None:
        offset = math.log(claim.value) if scores.is_ratio else claim.value
    evidence = measure_family(scores, contrasts, offset)
    if not any(effect.seeds for effect in evidence):
        return Verdict(label, claim, "untested", evidence)
    if claim.expect == "best":
        return _judge_best(Verdict(label, claim, "inconclusive", evidence), scores)
    (effect,) = evidence
    if effect.obstacle:
        return Verdict(label, claim, "inconclusive", evidence)
    if claim.within is None:
        ruling, needed = _judge_direction(effect, claim)
    else:
        ruling, needed = _judge_similar(effect, claim.within)
    return Verdict(label, claim, ruling, evidence, needed)


def _beside(verdict: Verdict, planned: Effect) -> Verdict:
    """One comparison gets one number of seeds, wherever the report speaks of it."""
    is_alike = verdict.claim.within in (None, planned.within) and planned.verdict == "open"
    if is_alike and not math.isnan(verdict.seeds_needed):
        verdict = verdict._replace(seeds_needed=planned.seeds_needed)
    return verdict._replace(planned=planned)


def claim_contrasts(plan: Plan, claim: Claim) -> list[Contrast]:
    if claim.variant is None:
        return [switch_contrast(plan, claim.task, str(claim.switch), claim.given)]
    if claim.value is not None:
        name = f"{claim.variant} vs {claim.value:g}"
        return [Contrast(name, "pair", claim.variant, {claim.variant: 1})]
    rivals = [claim.against or plan.reference]
    if claim.expect == "best":
        rivals = claim.among or plan.variants_of(claim.task)
    return [pair_contrast(claim.variant, rival) for rival in rivals if rival != claim.variant]


def _judge_direction(effect: Effect, claim: Claim) -> tuple[Ruling, float]:
    if not effect.is_significant:
        return "inconclusive", effect.seeds_needed
    if claim.expect in ("higher", "lower"):
        agrees = (effect.estimate.mean > 0) == (claim.expect == "higher")
    else:
        agrees = effect.helps == (claim.expect in ("faster", "better"))
    return "supported" if agrees else "contradicted", math.nan


def _judge_similar(effect: Effect, within: float) -> tuple[Ruling, float]:
    if effect.is_beyond(within):
        return "contradicted", math.nan
    if effect.is_hidden_by_budget:
        return "inconclusive", math.nan
    if effect.is_within(within):
        return "supported", math.nan
    return "inconclusive", effect.seeds_to_place(within)


def _judge_best(verdict: Verdict, scores: Scores) -> Verdict:
    """Beating all is one claim that needs every test to pass, so it takes no correction.

    Losing to any one of many rivals does.
    """
    alone = [measure_family(scores, [effect.contrast])[0] for effect in verdict.evidence]
    wins = tuple(rival_in(effect) for effect in alone if effect.verdict == "helps")
    if any(effect.verdict == "hurts" for effect in verdict.evidence):
        return verdict._replace(ruling="contradicted", wins=wins)
    ruling: Ruling = "supported" if len(wins) == len(alone) else "inconclusive"
    return verdict._replace(ruling=ruling, wins=wins)


def rival_in(effect: Effect) -> str:
    return next(name for name, weight in effect.contrast.weights.items() if weight < 0)
