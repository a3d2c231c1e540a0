"""The statistics of `seeds: screen`: one run chooses what goes on, and fresh seeds alone test it.

The screen borrows the base's noise, which is not safe for a verdict. So it only chooses what is
trained next, and in which direction that is tested.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from ablate.analysis import stats
from ablate.analysis.contrasts import Contrast, claim_contrasts, questions
from ablate.analysis.evidence import Screen
from ablate.analysis.results.tables import Floats
from ablate.analysis.samples import with_lost_last
from ablate.analysis.scores import Scores
from ablate.config.adaptive import SCREEN_LEVEL, SCREEN_SEEDS
from ablate.config.plan import Plan


def screens(plan: Plan, scores: Scores, contrasts: list[Contrast]) -> dict[str, Screen]:
    """Screen each contrast whose first runs are in, and mark those that get fresh seeds.

    Fresh seeds go to the variants of each switch that passes, or may yet, and of each claim.
    """
    if not (scores.looks and scores.looks.is_screen):
        return {}
    found = {each.name: _screen(scores, each, plan.reference) for each in contrasts}
    asked = [each.contrast for each in questions(plan, contrasts)]
    wanted = [each for each in asked if not (seen := found[each.name]) or seen.goes_on]
    claims = (claim for claim in plan.claims if claim.task == scores.task)
    wanted += [each for claim in claims for each in claim_contrasts(plan, claim)]
    variants = {name for each in wanted for name in each.weights}
    return {
        each.name: seen._replace(goes_on=each.weights.keys() <= variants)
        for each in contrasts
        if (seen := found[each.name])
    }


def _screen(scores: Scores, contrast: Contrast, base: str) -> Screen | None:
    """Judge a contrast by one run of each variant, on the base's noise. None if a run is to come.

    It passes at p < 0.2. Without a noise to go by, or with a lost run, any difference passes.
    """
    if scores.screened_on:  # Another size says what goes on here, but not which way it goes.
        below = _screen(scores.screened_on, contrast, base)
        return below and Screen(math.nan, 0, math.nan, below.goes_on)
    first = scores.at(SCREEN_SEEDS)
    (places, weights), own = first.locate(contrast.weights), first.variants.index(base)
    if len(first.seeds) < SCREEN_SEEDS or not (
        first.finished[0, places].all() and first.finished[:, own].all()
    ):
        return None
    lost = np.zeros_like(first.finished) if first.lost is None else first.lost
    runs = first.values[~lost[:, own], own]
    noise = stats.t_test(runs := runs[np.isfinite(runs)])
    is_base = np.array(places) == own
    values = np.where(is_base, noise.mean, first.values[0, places])
    are_lost = np.where(is_base, not len(runs), lost[0, places])
    ranked = with_lost_last(values, are_lost, lower_is_better=first.lower_is_better, rival=math.nan)
    mean = float(ranked @ weights)
    # Runs that tie on their own seed do not differ, whatever the base's other seeds gave.
    tied = ranked if first.irregular[0, places].any() else first.values[0, places]
    if not abs(tied @ weights) > 1e-12 * np.abs(tied).sum():
        mean = 0.0
    # `noise.error` is that of the base's mean, and one run's variance is `len(runs)` times its.
    error = noise.error * math.sqrt(weights**2 @ np.where(is_base, 1, len(runs)))
    test = stats.TTest(1, mean, error, noise.freedom)
    passes = bool(mean) and (bool(are_lost.any()) or not test.p >= SCREEN_LEVEL)
    size = mean if ranked is values else math.nan
    return Screen(size, int(np.sign(mean)) * passes, test.detectable(SCREEN_LEVEL), passes)


def rounds(scores: Scores, variants: Collection[str]) -> Iterator[Scores]:
    """Yield the scores of the seed that screens, then of each round of fresh seeds that is in."""
    yield _only(scores.at(SCREEN_SEEDS), slice(1))
    places, _ = scores.locate(dict.fromkeys(variants, 1))
    for look in scores.looks.at[1:] if scores.looks else ():
        if len(scores.seeds) >= look and scores.finished[SCREEN_SEEDS:look, places].all():
            yield _only(scores.at(look), slice(SCREEN_SEEDS, look))


def fresh_only(scores: Scores) -> Scores:
    """Return the scores without the seeds that a screen chose by, as if their number were fixed."""
    if not (scores.looks and scores.looks.is_screen):
        return scores
    return replace(_only(scores, slice(SCREEN_SEEDS, None)), looks=None)


def _only(scores: Scores, rows: slice) -> Scores:
    return replace(
        scores,
        seeds=scores.seeds[rows],
        values=scores.values[rows],
        finished=scores.finished[rows],
        irregular=scores.irregular[rows],
        solved=None if scores.solved is None else scores.solved[rows],
        lost=None if scores.lost is None else scores.lost[rows],
    )


def is_first(scores: Scores) -> bool:
    """Whether these are the scores of the seed that screens."""
    return bool(scores.looks and scores.looks.is_screen and scores.look == SCREEN_SEEDS)


def is_fresh(scores: Scores) -> bool:
    """Whether these are the scores of a round of fresh seeds."""
    return bool(scores.looks and scores.looks.is_screen and (scores.look or 0) > SCREEN_SEEDS)


def spreads(scores: Scores, contrast: Contrast, sides: list[Floats]) -> list[Floats]:
    """Return the runs that give each side's spread: the fresh ones, and for the base all so far."""
    places, weights = scores.locate(contrast.weights)
    values, found = (scores.whole or scores).values[: scores.look, places], []
    for sample, side in zip(sides, (weights > 0, weights < 0), strict=False):
        every = values[:, side] @ weights[side]
        found.append(every if np.isfinite(every).all() else sample)  # Only the base has them all.
    return found
