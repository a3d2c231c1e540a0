"""Each switch's effect on each task and over all tasks, and the verdict on each claim.

The effect over all tasks is the probability of improvement of Agarwal and others (NeurIPS 2021):
the chance that a run with the switch beats a run without it, averaged over the tasks. It equals a
half plus the mean difference in percentile rank between the two sides. That gives one number for
each seed, so the usual tests replace the paper's bootstrap.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ablate.analysis.contrasts import Contrast, Question, claim_contrasts, questions
from ablate.analysis.effects import Effect, effects_frame, looks_at, measure_family, planned_effects
from ablate.analysis.evidence import Losses
from ablate.analysis.results.tables import Floats, Results
from ablate.analysis.scores import Scores, counted_measurements, finished_runs, score_measurement
from ablate.analysis.verdict import NextStep, Verdict, rule_on_best, rule_on_claim, why_untested
from ablate.config.plan import Claim, Plan

EVEN = 0.5


class SwitchEffect(NamedTuple):
    """A switch or variant that the study asks about, with its effect on one task."""

    question: Question
    effect: Effect  # of the switch on against off, or of the variant against the reference


def answers(plan: Plan, effects: Iterable[Effect]) -> list[SwitchEffect]:
    """Pick from one task's effects the headline one for each switch and stand-alone variant."""
    by_name = {effect.contrast.name: effect for effect in effects}
    asked = questions(plan, [effect.contrast for effect in by_name.values()])
    found = ((question, by_name[question.contrast.name]) for question in asked)
    return [SwitchEffect(q, effect.reversed() if q.is_reversed else effect) for q, effect in found]


class Overall(NamedTuple):
    """A switch's effect over several tasks: the probability that it improves a run."""

    question: Question
    tasks: list[str]  # One on which the sides tie counts as even.
    effect: Effect  # of the probability less a half

    @property
    def probability(self) -> float:
        return EVEN + self.effect.size

    @property
    def interval(self) -> tuple[float, float]:
        low, high = _as_chances(self.effect.interval)
        return low, high

    @property
    def shown_interval(self) -> list[float]:
        """The ends of the verdict's interval as probabilities, if it has one."""
        return _as_chances(self.effect.verdict.interval or ())


def _as_chances(ends: Iterable[float]) -> list[float]:
    return [float(np.clip(EVEN + end, 0, 1)) for end in ends]


def rule_on_tasks(plan: Plan, scores: Mapping[str, Scores]) -> tuple[list[Effect], list[Overall]]:
    """Return the effects on each task and over all of them, at one error rate for the study.

    Each column of the answer is tested at the level times the share of columns that have a verdict.
    Without any effect, that is one column's share.
    """
    settled = columns = len(scores) + (len(scores) > 1 and not _is_screen(plan))
    while True:
        share = settled / max(columns, 1)
        by_task = {task: planned_effects(plan, each, share=share) for task, each in scores.items()}
        answered = {task: answers(plan, effects) for task, effects in by_task.items()}
        overall = overall_effects(plan, scores, answered, share)
        every = [*by_task.values(), [each.effect for each in overall]]
        found = sum(any(e.is_significant or e.where for e in column) for column in every)
        if max(found, 1) >= settled:
            return [effect for effects in by_task.values() for effect in effects], overall
        settled = max(found, 1)


def _is_screen(plan: Plan) -> bool:
    return bool(plan.looks and plan.looks.is_screen)


def overall_effects(
    plan: Plan,
    scores: Mapping[str, Scores],
    answers: Mapping[str, list[SwitchEffect]],
    share: float = 1.0,
) -> list[Overall]:
    """Return each switch's effect over all tasks, if it has paired seeds on two tasks or more."""
    if _is_screen(plan):  # A variant goes on only where it looked different.
        return []
    by_switch: dict[str, list[Effect]] = defaultdict(list)
    asked: dict[str, Question] = {}
    for question, effect in (answer for each in answers.values() for answer in each):
        is_asked = question.factor is not None or not plan.factors
        if is_asked and effect.seeds and effect.is_paired and not effect.is_void:
            by_switch[question.name].append(effect)
            asked.setdefault(question.name, question)
    by_switch = {
        name: effects
        for name, effects in by_switch.items()
        if len(effects) > 1 and any(effect.has_size or effect.survivors for effect in effects)
    }
    if not by_switch:
        return []

    every = [effect for effects in by_switch.values() for effect in effects]
    look = None
    if plan.looks:  # the last that all of them have reached
        reached = ([*scores[e.task].at_looks(e.contrast.weights)][-1] for e in every)
        look = min(len(seen.seeds) for seen in reached)
    columns = [_by_seed(plan, scores, effects, look) for effects in by_switch.values()]
    values, irregular = (np.column_stack(each) for each in zip(*columns, strict=True))
    ranks = Scores(
        task="",
        goal=every[0].goal,
        seeds=np.array(plan.seeds[:look]),
        variants=list(by_switch),
        values=values,
        finished=np.isfinite(values),
        irregular=irregular,
        lower_is_better=False,
        looks=plan.looks,
        look=look,
    )
    measured = measure_family(
        ranks, [Contrast(name, "main", name, {name: 1}) for name in by_switch], share=share
    )
    return [
        Overall(asked[name], [e.task for e in effects], replace(effect, losses=_summed(effects)))
        for (name, effects), effect in zip(by_switch.items(), measured, strict=True)
    ]


def _summed(effects: list[Effect]) -> Losses:
    return Losses(*np.sum([effect.losses for effect in effects], axis=0).tolist())


def _by_seed(
    plan: Plan, scores: Mapping[str, Scores], effects: list[Effect], look: int | None
) -> tuple[Floats, np.ndarray]:
    """Return each seed's gain in percentile rank from a switch, averaged over the tasks.

    Also return which seeds have a run that is unsolved, lost or without a score. `look` limits
    both to the first so many seeds.
    """
    seeds, sides, irregular = len(plan.seeds[:look]), [], []
    for effect in effects:
        own = scores[effect.task]
        places, weights = own.locate(effect.contrast.weights)
        merits = own.values[:seeds, places] * (-1 if own.lower_is_better else 1)
        if own.lost is not None:
            merits[own.lost[:seeds, places]] = -math.inf
        sides.append((merits[:, weights > 0], merits[:, weights < 0]))
        irregular.append(own.irregular[:seeds, places].any(axis=1))
    is_whole = ~np.isnan(np.hstack([side for pair in sides for side in pair])).any(axis=1)
    gains = np.full(seeds, np.nan)
    if is_whole.any():
        are_twins = plan.design != "fractional"
        by_task = [_rank_gains(on[is_whole], off[is_whole], are_twins) for on, off in sides]
        gains[is_whole] = np.mean(by_task, axis=0)
    return gains, np.any(irregular, axis=0)


def _rank_gains(on: Floats, off: Floats, are_twins: bool) -> Floats:
    """Return each seed's mean gain in percentile rank from `off` to `on`, both [seeds, variants].

    If `are_twins`, matching columns differ only in the switch, and each pair is ranked separately.
    """
    runs = np.vstack([on, off])
    pools = runs if are_twins else runs.reshape(-1, 1)
    ranks = pd.DataFrame(pools).rank(pct=True).to_numpy().reshape(runs.shape)
    return np.asarray((ranks[: len(on)] - ranks[len(on) :]).mean(axis=1))


def overall_frame(overall: list[Overall]) -> pd.DataFrame:
    tests = effects_frame(each.effect for each in overall)
    sizes = pd.DataFrame(
        [
            (each.question.name, each.probability, *each.interval, len(each.tasks))
            for each in overall
        ],
        columns=["effect", "probability", "low", "high", "tasks"],
    )
    shown = ["seeds", "p", "p_t", "p_adjusted", "level", "confidence", "verdict", "basis"]
    shown += ["lost", "rival_lost"]
    return sizes.join(tests[shown])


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
    for seen in looks_at(scores, variants):
        verdict, evidence, wins = _test(claim, seen, contrasts)
        if evidence and all(each.is_closed for each in evidence):
            verdict = replace(verdict, next_step=verdict.next_step & ~NextStep.MORE_SEEDS)
            break
        if verdict.is_final:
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
    alone = [measure_family(scores, [each])[0] for each in contrasts]
    wins = tuple(each.contrast.rival for each in alone if each.verdict.ruling == "helps")
    verdict = rule_on_best(*([each.verdict for each in tests] for tests in (evidence, alone)))
    return verdict, alone if verdict.ruling == "supported" else evidence, wins


def _beside(result: ClaimResult, planned: Effect) -> ClaimResult:
    """Return a claim's result, reconciled with the `planned` effect that compares the same runs.

    Only the effect is corrected for multiple comparisons, so one may be decided and the other not;
    the result then records the effect. If neither is, it takes the effect's count of seeds needed.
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
