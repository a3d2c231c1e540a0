"""The effect that answers for each switch: on each task, and over all tasks.

The effect over all tasks is the statistic of Agarwal and others (NeurIPS 2021): for each task, the
chance that a run with the switch beats a run without it, averaged over the tasks. The mean
difference in rank between the two sides equals that chance less a half. That gives one number for
each seed, so the usual tests apply, where they use a bootstrap.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ablate.analysis.contrasts import Contrast, Question, questions
from ablate.analysis.effects import Effect, effects_frame, measure_family
from ablate.analysis.results.tables import Floats
from ablate.analysis.scores import Scores
from ablate.analysis.verdict import Reason
from ablate.config.plan import Plan

EVEN = 0.5


class SwitchEffect(NamedTuple):
    question: Question
    effect: Effect  # of the switch on against off, or of the variant against the reference


def answers(plan: Plan, effects: Iterable[Effect]) -> list[SwitchEffect]:
    """Pair each question that the study asks on a task with its effect among that task's."""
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
        low, high = np.clip(EVEN + np.array(self.effect.interval), 0, 1)
        return float(low), float(high)


def overall_effects(
    plan: Plan, scores: Mapping[str, Scores], answers: Mapping[str, list[SwitchEffect]]
) -> list[Overall]:
    """Return the overall effect of each switch that is paired on two tasks or more."""
    by_switch: dict[str, list[Effect]] = defaultdict(list)
    asked: dict[str, Question] = {}
    for question, effect in (answer for each in answers.values() for answer in each):
        is_asked = question.factor is not None or not plan.factors
        if (
            is_asked
            and effect.seeds
            and effect.is_paired
            and effect.verdict.reason is not Reason.ONE_RUN
        ):
            by_switch[question.name].append(effect)
            asked.setdefault(question.name, question)
    by_switch = {
        name: effects
        for name, effects in by_switch.items()
        if len(effects) > 1 and any(effect.has_size for effect in effects)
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
        ranks, [Contrast(name, "main", name, {name: 1}) for name in by_switch]
    )
    return [
        Overall(asked[name], [each.task for each in effects], effect)
        for (name, effects), effect in zip(by_switch.items(), measured, strict=True)
    ]


def _by_seed(
    plan: Plan, scores: Mapping[str, Scores], effects: list[Effect], look: int | None
) -> tuple[Floats, np.ndarray]:
    """Return each seed's gain in rank over the tasks, and whether it has an irregular run."""
    seeds, sides, irregular = len(plan.seeds[:look]), [], []
    for effect in effects:
        own = scores[effect.task]
        places, weights = own.locate(effect.contrast.weights)
        merits = own.values[:seeds, places] * (-1 if own.lower_is_better else 1)
        sides.append((merits[:, weights > 0], merits[:, weights < 0]))
        irregular.append(own.irregular[:seeds, places].any(axis=1))
    is_whole = np.isfinite(np.hstack([side for pair in sides for side in pair])).all(axis=1)
    gains = np.full(seeds, np.nan)
    if is_whole.any():
        are_twins = plan.design != "fractional"
        by_task = [_rank_gains(on[is_whole], off[is_whole], are_twins) for on, off in sides]
        gains[is_whole] = np.mean(by_task, axis=0)
    return gains, np.any(irregular, axis=0)


def _rank_gains(on: Floats, off: Floats, are_twins: bool) -> Floats:
    """Return each seed's mean gain in percentile rank from `off` to `on`, both [seeds, variants].

    Twins differ in the switch alone, and are ranked only against each other.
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
    return sizes.join(tests[shown])
