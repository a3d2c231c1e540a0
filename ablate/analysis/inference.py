"""From scores to effects: each planned contrast's test, and the correction within its family."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ablate.analysis import stats
from ablate.analysis.contrasts import Contrast, planned_contrasts, switch_contrast
from ablate.analysis.effects import Basis, Condition, Effect, Obstacle, effects_frame
from ablate.analysis.repeats import repeats_in
from ablate.analysis.results.tables import Floats
from ablate.analysis.scores import Scores, score_runs
from ablate.config.plan import Plan

NEARLY_ALL = 0.9
SWITCHES_AT_FULL_LEVEL = 3  # With more, chance has more conditions to suggest.
SEEDS_TO_TRUST_A_TIE = 8


def measure_family(scores: Scores, contrasts: list[Contrast], offset: float = 0.0) -> list[Effect]:
    """Measure each contrast, less `offset`, on all of `scores`, and correct across them."""
    effects = [measure(scores, contrast, offset) for contrast in contrasts]
    return [checked(effect, scores) for effect in corrected(effects, scores)]


def corrected(effects: list[Effect], scores: Scores, family_size: int = 0) -> list[Effect]:
    """Give each effect its basis and its adjusted p.

    At a look, the members of a family stop at different times, so each takes an equal share of the
    level. `effects` may then be only some of a family of `family_size`.
    """
    size = family_size or len(effects)
    tested = size if scores.look else max(1, sum(not math.isnan(each.p) for each in effects))

    def adjust(p_values: list[float]) -> list[float]:
        return [min(p * size, 1.0) for p in p_values] if scores.look else stats.holm(p_values)

    bases = [_basis(effect, scores.level / tested) for effect in effects]
    adjusted = adjust([_deciding_p(*each) for each in zip(effects, bases, strict=True)])
    holms = stats.holm([effect.p for effect in effects])
    by_t = adjust([effect.t_test.p for effect in effects])
    return [
        replace(
            effect,
            # Holm's later steps are less strict, so they may be within the exact test's reach.
            basis=basis or ("exact" if p_adjusted <= scores.level else None),
            p_holm=p_holm,
            p_adjusted=p_adjusted,
            p_t_adjusted=p_t,
            family_size=size,
            level=scores.level,
        )
        for effect, basis, p_adjusted, p_holm, p_t in zip(
            effects, bases, adjusted, holms, by_t, strict=True
        )
    ]


def _basis(effect: Effect, strictest_level: float) -> Basis | None:
    if effect.is_paired and stats.smallest_sign_flip_p(effect.seeds) <= strictest_level:
        return "exact"
    is_regular = not effect.has_irregular_runs and effect.t_test.error > 0
    return "t" if effect.seeds >= stats.FEWEST_SEEDS and is_regular else None


def _deciding_p(effect: Effect, basis: Basis | None) -> float:
    """A comparison that can have no verdict still counts in its family."""
    if basis == "t":
        return effect.t_test.p
    return effect.p if effect.is_paired else 1.0


def checked(effect: Effect, scores: Scores) -> Effect:
    """Withdraw what the runs cannot support. The effect has counted in its family all the same."""
    if not effect.seeds:
        return effect
    weights, mean, repeats = effect.contrast.weights, effect.t_test.mean, scores.repeats
    if mean == 0 and repeats.cancels(weights):
        effect = replace(effect, may_be_chance=not repeats.are_certain_twins(weights))
        return _untested(effect, "identical", math.nan)
    is_capped = _is_capped_on_both_sides(effect)
    is_certain = any(repeats.one_run.get(name) for name in weights)
    # A tie that may be chance does no harm where other variants give its side a spread.
    sides = ({name for name in weights if (weights[name] > 0) == sign} for sign in (True, False))
    if is_certain or any(side and side <= repeats.one_run.keys() for side in sides):
        effect = replace(effect, may_be_chance=not is_certain)
        return _untested(effect, "capped" if is_capped else "one run", mean)
    return replace(effect, obstacle="capped") if is_capped and not effect.is_significant else effect


def _untested(effect: Effect, obstacle: Obstacle, mean: float) -> Effect:
    return replace(
        effect,
        t_test=stats.TTest(effect.seeds, mean, math.nan, math.nan),
        p=math.nan,
        p_holm=math.nan,
        p_adjusted=math.nan,
        basis=None,
        solved_alone=None,
        obstacle=obstacle,
    )


def _is_capped_on_both_sides(effect: Effect) -> bool:
    sides: dict[bool, list[float]] = {True: [], False: []}
    for weight, share in zip(
        effect.contrast.weights.values(), effect.unsolved_shares, strict=False
    ):
        sides[weight > 0].append(share)
    return all(side and statistics.fmean(side) >= NEARLY_ALL - 1e-9 for side in sides.values())


def measure(scores: Scores, contrast: Contrast, offset: float = 0.0) -> Effect:
    """Return the contrast's effect, as yet without a basis."""
    places, weights = scores.locate(contrast.weights)
    values, finished = scores.values[:, places], scores.finished[:, places]  # [seeds, variants]
    groups = _sharing_seeds(finished)
    counted = np.zeros_like(finished)
    for group in groups:
        counted[:, group] = np.isfinite(values[:, group]).all(axis=1, keepdims=True)
    rows = [counted[:, group[0]] for group in groups]
    samples = [
        values[own][:, group] @ weights[group] for own, group in zip(rows, groups, strict=True)
    ]
    samples[0] -= offset
    if is_paired := len(groups) == 1:
        # Runs that tie at the budget must cancel exactly, or rounding would pass for a sign.
        samples[0][np.abs(samples[0]) <= 1e-12 * np.abs(values[rows[0]]).sum(axis=1)] = 0.0
    t_test = stats.t_test(*samples)
    is_left_out = finished.any(axis=1) & ~counted.any(axis=1) if not is_paired else ~rows[0]
    effect = Effect(
        scores.task,
        scores.goal,
        contrast,
        scores.is_ratio,
        scores.lower_is_better,
        t_test,
        stats.sign_flip_p(samples[0]) if is_paired else t_test.p,
        tuple(scores.seeds[is_left_out].tolist()),
        within=scores.within,
        is_paired=is_paired,
        has_irregular_runs=bool(scores.irregular[:, places].any()),
        is_lopsided=_is_lopsided(values, weights, counted),
        skew=_skew(samples),
        look=scores.look,
    )
    if scores.solved is None or not effect.seeds:
        return effect
    solved = scores.solved[:, places] & counted
    shares = 1 - solved.sum(axis=0) / counted.sum(axis=0)
    effect = replace(effect, unsolved_shares=tuple(shares.tolist()))
    if len(places) != 2 or not is_paired:
        return effect
    first, second = solved.T
    return replace(effect, solved_alone=(int(sum(first & ~second)), int(sum(second & ~first))))


def _skew(samples: list[Floats]) -> float:
    """Scaled, since the cube of a loss that has blown up overflows."""
    deviations = np.concatenate([each - each.mean() if len(each) else each for each in samples])
    largest = np.abs(deviations).max(initial=0.0)
    return float(((deviations / largest) ** 3).sum()) if largest else 0.0


def _sharing_seeds(finished: NDArray[np.bool_]) -> list[list[int]]:
    """Group the variants that have at least half of their seeds in common."""
    counts = finished.sum(axis=0)
    if 2 * finished.all(axis=1).sum() >= counts.min():
        return [list(range(len(counts)))]
    groups: list[list[int]] = []
    for place, own in enumerate(finished.T):
        for group in groups:
            if 2 * (own & finished[:, group[0]]).sum() >= min(counts[place], counts[group[0]]):
                group.append(place)
                break
        else:
            groups.append([place])
    return groups


def _is_lopsided(values: Floats, weights: Floats, counted: NDArray[np.bool_]) -> bool:
    sides = [side for side in (weights > 0, weights < 0) if side.any()]
    means = [values[counted[:, side].all(axis=1)][:, side] @ weights[side] for side in sides]
    return len(means) == 2 and stats.spreads_differ(*means)


def estimate_effects(
    plan: Plan, runs: pd.DataFrame, curves: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return every planned effect, from a frame with `runs.csv`'s columns, as in `effects.csv`.

    It takes the `curves` to notice a switch or a seed that does nothing.
    """
    repeats, effects = repeats_in(plan, runs, curves), []
    for task in plan.tasks:
        scores = score_runs(plan, runs, task, repeats[task])
        effects += effects_on(plan, scores, planned_contrasts(plan, task))
    return effects_frame(effects)


def effects_on(plan: Plan, scores: Scores, contrasts: list[Contrast]) -> list[Effect]:
    effects = []
    for family in dict.fromkeys(contrast.family for contrast in contrasts):
        effects += rule_on(scores, [each for each in contrasts if each.family == family])
    if plan.design != "factorial":  # A fraction cannot tell which two switches interact.
        return effects
    two_way = [effect for effect in effects if len(effect.contrast.switches) == 2]
    return [
        replace(effect, where=tuple(_conditions(plan, scores.at(effect.look), effect, two_way)))
        if effect.contrast.family == "main" and effect.is_testable
        else effect
        for effect in effects
    ]


def rule_on(scores: Scores, family: list[Contrast]) -> list[Effect]:
    """Under `seeds: auto`, each contrast stays at the first look that settles it."""
    if scores.looks is None:
        return measure_family(scores, family)
    effects = []
    for contrast in family:
        for seen in scores.at_looks(contrast.weights):
            (effect,) = corrected([measure(seen, contrast)], seen, len(family))
            if is_settled(effect := checked(effect, seen)):
                break
        effects.append(effect)
    holms = stats.holm([effect.p for effect in effects])
    return [replace(effect, p_holm=p) for effect, p in zip(effects, holms, strict=True)]


def is_settled(effect: Effect) -> bool:
    """Whether more seeds would be wasted on it.

    Three unsolved seeds are too few to give up on: a variant that solves 40% has them one time in
    five. The same goes for seeds without a score, and more so for accuracies that tie.
    """
    seeds = effect.look or effect.seeds
    if effect.obstacle == "capped" or not effect.seeds:
        return seeds > stats.FEWEST_SEEDS
    if effect.may_be_chance:
        return seeds >= SEEDS_TO_TRUST_A_TIE
    return effect.verdict != "open"


def simple_effects(plan: Plan, scores: Scores, switch: str, other: str) -> dict[str, Effect]:
    """Return the effect of `switch` at each level of `other`, over the seeds that have both."""
    levels = plan.factors[other]
    contrasts = [switch_contrast(plan, scores.task, switch, {other: level}) for level in levels]
    places, _ = scores.locate({name: 1 for each in contrasts for name in each.weights})
    is_whole = np.isfinite(scores.values[:, places]).all(axis=1, keepdims=True)
    shared = replace(scores, values=np.where(is_whole, scores.values, math.nan))
    return dict(zip(levels, measure_family(shared, contrasts), strict=True))


def _conditions(
    plan: Plan, scores: Scores, main: Effect, two_way: list[Effect]
) -> Iterator[Condition]:
    """Yield the levels of other switches at which this one does what it does not at both.

    A switch that acts at one level only has a main effect and an interaction. So its levels are
    tested if the interaction is settled, or if each of the two would be as a single test.
    """
    switch = main.contrast.subject
    gate = scores.level * min(1, SWITCHES_AT_FULL_LEVEL / len(plan.factors))
    is_suggested = not main.is_significant and main.p_basis <= gate
    for interaction in two_way:
        if switch not in interaction.contrast.switches or not interaction.is_testable:
            continue
        if interaction.is_significant or (is_suggested and interaction.p_basis <= gate):
            (other,) = set(interaction.contrast.switches) - {switch}
            by_level = simple_effects(plan, scores, switch, other)
            settled = {level: each for level, each in by_level.items() if each.is_significant}
            if len(settled) == 1 or len({each.verdict for each in settled.values()}) == 2:
                yield from (Condition(other, level, each) for level, each in settled.items())
