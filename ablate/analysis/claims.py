"""Put each of a study's claims to its own planned test."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from ablate.analysis.contrasts import Contrast, claim_contrasts
from ablate.analysis.effects import Effect, measure_family
from ablate.analysis.results.tables import Results
from ablate.analysis.scores import Scores, counted_measurements, finished_runs, score_measurement
from ablate.analysis.verdict import Verdict, rule_on_best, rule_on_claim, why_untested
from ablate.config.claims import Claim


class ClaimResult(NamedTuple):
    """A claim, with the verdict on it and the effects that it rests on."""

    label: str
    claim: Claim
    verdict: Verdict
    evidence: list[Effect]  # one for each rival of a `best` claim, and otherwise one
    wins: tuple[str, ...] = ()  # the rivals that a `best` claim's variant beats, each as one test
    unmeasured_seeds: tuple[int, ...] = ()  # once for each finished run that the probe lacks
    ruled_otherwise: Effect | None = None  # the same comparison, if its family's ruling differs

    @property
    def ruling(self) -> str:
        return self.verdict.ruling


def claim_results(
    results: Results, scores: Mapping[str, Scores], effects: Iterable[Effect]
) -> list[ClaimResult]:
    """Return a result for each of the plan's claims, given the study's scores and effects."""
    planned = {(e.task, frozenset(e.contrast.weights.items())): e for e in reversed(list(effects))}
    found = []
    for place, claim in enumerate(results.plan.claims, start=1):
        result = _result(results, claim.label or str(place), claim, scores[claim.task])
        if claim.probe is None and len(result.evidence) == 1:
            same = planned.get((claim.task, frozenset(result.evidence[0].contrast.weights.items())))
            result = _beside(result, same) if same else result
        found.append(result)
    return found


def _result(results: Results, label: str, claim: Claim, scores: Scores) -> ClaimResult:
    contrasts, measured = claim_contrasts(results.plan, claim), pd.DataFrame()
    variants = [name for name in scores.variants if any(name in c.weights for c in contrasts)]
    unmeasured: list[int] = []
    if claim.probe is not None:
        rows = counted_measurements(results)
        measured = rows[(rows["task"] == claim.task) & (rows["probe"] == claim.probe)]
        scores = score_measurement(results.plan, scores, claim, measured)
        places, _ = scores.locate(dict.fromkeys(variants, 1))
        unmeasured = scores.seeds[scores.irregular[:, places].nonzero()[0]].tolist()
    for seen in scores.at_looks(variants):
        verdict, evidence, wins = _test(claim, seen, contrasts)
        if verdict.is_settled:
            break
    if verdict.ruling == "untested":
        finished = set(finished_runs(results.runs, claim.task)["variant"])
        reason, names = why_untested(claim, variants, finished, measured)
        verdict = replace(verdict, reason=reason, names=names)
    return ClaimResult(label, claim, verdict, evidence, wins, tuple(unmeasured))


def _test(
    claim: Claim, scores: Scores, contrasts: list[Contrast]
) -> tuple[Verdict, list[Effect], tuple[str, ...]]:
    offset = 0.0
    if claim.value is not None:
        offset = math.log(claim.value) if scores.is_ratio else claim.value
    evidence = measure_family(scores, contrasts, offset)
    if claim.expect != "best":
        return rule_on_claim(claim, evidence[0]), evidence, ()
    alone = {each.rival: measure_family(scores, [each])[0].verdict for each in contrasts}
    wins = tuple(rival for rival, verdict in alone.items() if verdict.ruling == "helps")
    return rule_on_best([each.verdict for each in evidence], [*alone.values()]), evidence, wins


def _beside(result: ClaimResult, planned: Effect) -> ClaimResult:
    """Relate a claim to the same comparison as one of its family of effects.

    The two get one number of seeds, and the result notes it if only one of them is decided.
    """
    verdict, within = result.verdict, result.claim.within
    if within not in (None, planned.within):  # Another margin asks another question.
        return result
    if planned.verdict.ruling == "open" and not math.isnan(verdict.seeds_needed):
        verdict = replace(verdict, pilot=planned.verdict.pilot, within=None)
    is_decided = verdict.reason is None
    if within is None:
        differs = is_decided != planned.is_significant
    else:
        is_negligible = planned.verdict.ruling == "negligible"
        differs = not planned.is_significant and is_decided != is_negligible
    is_told = differs and verdict.ruling != "untested" and planned.family_size > 1
    return result._replace(verdict=verdict, ruled_otherwise=planned if is_told else None)
