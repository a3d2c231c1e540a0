"""Measure effects: test each contrast on the scores, and correct the p-values within a family."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ablate.analysis import screening, stats
from ablate.analysis.confounds import sides_differ
from ablate.analysis.contrasts import (
    Contrast,
    claim_contrasts,
    planned_contrasts,
    questions,
    switch_contrast,
)
from ablate.analysis.evidence import Basis, Evidence, Losses, Screen
from ablate.analysis.results.tables import Floats
from ablate.analysis.samples import Samples, is_lopsided, sharing_seeds, with_lost_last
from ablate.analysis.scores import Scores
from ablate.analysis.verdict import Reason, Verdict, rule_on_effect
from ablate.config.goal import Goal
from ablate.config.plan import Plan

SWITCHES_AT_FULL_LEVEL = 3  # With more, chance has more conditions to suggest.


class Condition(NamedTuple):
    """A switch's effect at one level of another factor."""

    factor: str
    level: str
    effect: "Effect"

    def __str__(self) -> str:
        return f"{self.effect.verdict.ruling} where {self.factor} is {self.level}"


@dataclass(frozen=True, kw_only=True)
class Effect(Evidence):
    """What a switch or a variant does to one task's score: a row of `effects.csv`."""

    task: str
    goal: Goal
    seeds_left_out: tuple[int, ...]
    p_holm: float = math.nan
    p_solve_rate: float = math.nan  # of a pair, on the seeds that only one of them solved
    where: tuple[Condition, ...] = ()  # settled effects that its average over settings hides

    @cached_property
    def verdict(self) -> Verdict:
        return rule_on_effect(self)

    @property
    def is_significant(self) -> bool:
        return self.verdict.ruling in ("helps", "hurts")

    @property
    def is_tested(self) -> bool:
        return self.basis is not None and self.verdict.ruling != "not estimable"

    @property
    def has_size(self) -> bool:
        """Whether there is a ratio or a difference to show, even one without an interval."""
        is_shown = self.verdict.reason not in (Reason.BOTH_UNSOLVED, Reason.NO_AREA)
        return is_shown and not math.isnan(self.measured.mean)

    @property
    def bound(self) -> Literal["lower", "upper"] | None:
        """Whether the ratio is only a lower or an upper bound, as one side never solves."""
        if not self.has_size or self.contrast.family == "interaction":
            return None
        own, rivals = map(set, self.unsolved_by_side)
        if (own, rivals) == ({1}, {0}):
            return "lower"
        return "upper" if (own, rivals) == ({0}, {1}) else None

    def reversed(self) -> "Effect":
        """Return the same effect with its two sides swapped, under the same name."""
        weights = {name: -weight for name, weight in self.contrast.weights.items()}
        return replace(
            self,
            contrast=self.contrast._replace(weights=weights),
            t_test=self.t_test._replace(mean=-self.t_test.mean),
            survivors=self.survivors and self.survivors._replace(mean=-self.survivors.mean),
            losses=self.losses.reversed(),
            skew=-self.skew,
            screen=self.screen and self.screen.reversed(),
        )


def planned_effects(
    plan: Plan, scores: Scores, contrasts: list[Contrast] | None = None
) -> list[Effect]:
    """Return the effects of `contrasts` on one task: by default, all that its design plans."""
    contrasts = planned_contrasts(plan, scores.task) if contrasts is None else contrasts
    screens = _screens(plan, scores, contrasts) if scores.looks and scores.looks.is_screen else {}
    effects = []
    for family in dict.fromkeys(contrast.family for contrast in contrasts):
        members = [each for each in contrasts if each.family == family]
        if scores.looks:
            effects += _at_looks(scores, members, screens)
        else:
            effects += measure_family(scores, members)
    if plan.design != "factorial":  # A fraction cannot tell which two switches interact.
        return effects
    two_way = [effect for effect in effects if len(effect.contrast.switches) == 2]

    def where(main: Effect) -> tuple[Condition, ...]:
        return (
            *_conditions(plan, scores_behind(main, scores), main, two_way),
            *_reversal(main, effects),
        )

    return [
        replace(effect, where=where(effect))
        if effect.contrast.family == "main" and effect.is_tested
        else effect
        for effect in effects
    ]


def _screens(plan: Plan, scores: Scores, contrasts: list[Contrast]) -> dict[str, Screen]:
    """Screen each contrast whose first runs are in, and mark those that get fresh seeds.

    Fresh seeds go to the variants of each switch that passes, or may yet, and of each claim.
    """
    found = {each.name: screening.screen(scores, each, plan.reference) for each in contrasts}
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


def looks_at(scores: Scores, variants: Collection[str]) -> Iterator[Scores]:
    """Yield the scores at each look that all of `variants` have reached, under any plan."""
    is_screen = scores.looks and scores.looks.is_screen
    return screening.rounds(scores, variants) if is_screen else scores.at_looks(variants)


def scores_behind(effect: Effect, scores: Scores) -> Scores:
    """Return a task's scores as they were at the look at which `effect` stands."""
    seen = looks_at(scores, effect.contrast.weights)
    return next(each for each in seen if each.look == effect.look)


def _at_looks(
    scores: Scores, family: list[Contrast], screens: Mapping[str, Screen]
) -> list[Effect]:
    """Test each contrast at one look after another, as seeds are added, until it needs no more."""
    effects, size = [], sum(c.name not in screens or screens[c.name].goes_on for c in family)
    for contrast in family:
        screen = screens.get(contrast.name)
        for seen in looks_at(scores, contrast.weights):
            (effect,) = measure_family(seen, [contrast], family_size=size, screen=screen)
            if effect.verdict.is_final or effect.is_closed:
                break
        effects.append(effect)
    holms = stats.holm([effect.p for effect in effects])
    return [replace(effect, p_holm=p) for effect, p in zip(effects, holms, strict=True)]


def measure_family(
    scores: Scores,
    contrasts: list[Contrast],
    offset: float = 0.0,
    family_size: int = 0,
    screen: Screen | None = None,
) -> list[Effect]:
    """Test whether each contrast differs from `offset`, correcting for multiple comparisons.

    The correction is Holm's. Under `seeds: auto`, where tests stop at different times, it is
    Bonferroni's for `family_size` tests, of which `contrasts` may be only some. `screen` is
    what `seeds: screen` first saw of a single contrast.
    """
    effects = [_screened(_measure(scores, each, offset), screen) for each in contrasts]
    size = family_size or len(effects)
    tested = size if scores.look else max(1, sum(not math.isnan(each.p) for each in effects))

    def adjust(p_values: list[float]) -> list[float]:
        return [min(p * size, 1.0) for p in p_values] if scores.look else stats.holm(p_values)

    bases = [_basis(effect, scores.level / tested) for effect in effects]
    adjusted = adjust([_deciding_p(*each) for each in zip(effects, bases, strict=True)])
    holms = stats.holm([effect.p for effect in effects])
    by_t = adjust([effect.p_t for effect in effects])
    corrected = (
        replace(
            effect,
            # Holm's later steps are less strict, so they may be within the exact test's reach.
            basis=basis or ("exact" if p <= scores.level else None),
            p_holm=p_holm,
            p_adjusted=p,
            p_t_adjusted=p_t,
            family_size=size,
            level=scores.level,
        )
        for effect, basis, p, p_holm, p_t in zip(effects, bases, adjusted, holms, by_t, strict=True)
    )
    return [_withdrawn_if_void(_with_repeats(effect, scores)) for effect in corrected]


def _screened(effect: Effect, screen: Screen | None) -> Effect:
    """Give an effect the screen's direction for its tests, or its size if it has no fresh seeds."""
    if screen is None:
        return effect
    effect = replace(effect, screen=screen)
    if not effect.is_screening:
        least_p = effect.least_p / (1 + effect.is_one_sided)
        return replace(effect, p=effect.directed(effect.p), least_p=least_p)
    test = effect.t_test._replace(mean=screen.size)
    return replace(effect, t_test=test, survivors=None, p=math.nan, is_closed=not screen.goes_on)


def _basis(effect: Effect, strictest_level: float) -> Basis | None:
    """Choose the test that decides an effect's verdict, or None if no test is valid.

    That is the exact test if it has enough seeds to reach p <= `strictest_level`, and
    otherwise the t-test.
    """
    if effect.least_p <= strictest_level:
        return "exact"
    is_regular = not effect.has_irregular_runs and effect.t_test.error > 0
    return "t" if effect.seeds >= stats.FEWEST_SEEDS and is_regular else None


def _deciding_p(effect: Effect, basis: Basis | None) -> float:
    """Return the p-value to correct for multiple comparisons: that of the test `basis` names."""
    if basis == "t":
        return effect.p_t
    return effect.p if effect.least_p < math.inf else 1.0


def _with_repeats(effect: Effect, scores: Scores) -> Effect:
    """Mark an effect if the variants compared, or one's seeds, have identical curves."""
    if not effect.seeds:
        return effect
    weights, mean, repeats = effect.contrast.weights, effect.t_test.mean, scores.repeats
    is_identical = mean == 0 and repeats.cancels(weights)
    if is_identical:
        is_certain = repeats.are_certain_twins(weights)
    else:
        is_certain = any(repeats.one_run.get(name) for name in weights)
        # A tie that may be chance does no harm where other variants give its side a spread.
        sides = ({name for name in weights if (weights[name] > 0) == own} for own in (True, False))
        if not is_certain and not any(side and side <= repeats.one_run.keys() for side in sides):
            return effect
    return replace(
        effect,
        is_identical=is_identical,
        has_one_run=not is_identical,
        may_be_chance=not is_certain,
    )


def _withdrawn_if_void(effect: Effect) -> Effect:
    """Take away the tests of an effect that its runs cannot show. It may keep its size."""
    if not (effect.is_identical or effect.is_void):
        return effect
    mean = math.nan if effect.is_identical else effect.measured.mean
    return replace(
        effect,
        t_test=stats.TTest(effect.seeds, mean, math.nan, math.nan),
        survivors=None,
        p=math.nan,
        p_holm=math.nan,
        p_adjusted=math.nan,
        p_solve_rate=math.nan,
        basis=None,
    )


def _measure(scores: Scores, contrast: Contrast, offset: float) -> Effect:
    """Return the contrast's effect with its tests, before any correction."""
    places, weights = scores.locate(contrast.weights)
    values, ended = scores.values[:, places], scores.finished[:, places]  # [seeds, variants]
    groups = sharing_seeds(ended) if scores.is_paired else [[n] for n in range(len(places))]
    if is_fresh := screening.is_fresh(scores):
        groups = [np.flatnonzero(side).tolist() for side in (weights > 0, weights < 0) if any(side)]
    ranked, survivors, is_paired = values, None, len(groups) == 1
    if scores.lost is not None:
        lost, rival = scores.lost[:, places], offset if len(places) == 1 else math.nan
        ranked = with_lost_last(values, lost, lower_is_better=scores.lower_is_better, rival=rival)
    if ranked is not values:
        survivors = stats.t_test(*Samples.of(values, weights, groups, offset).each)
    samples = Samples.of(ranked, weights, groups, offset)
    t_test, counted = stats.t_test(*samples.each), samples.counted
    is_irregular, is_used = bool(scores.irregular[:, places].any()), counted.any(axis=1)

    is_last = True
    if is_fresh and scores.looks:
        t_test = t_test if is_irregular else screening.t_test(scores, contrast, samples.each)
        is_irregular |= bool((scores.whole or scores).irregular[: scores.look, places].any())
        is_last = scores.look == scores.looks.at[-1]
    needs_exact = is_irregular or (is_fresh and math.isnan(t_test.error))

    p, least_p = t_test.p, math.inf
    if not is_last:
        pass  # Three fresh seeds are too few for an exact test, so that waits for the last round.
    elif is_paired:
        p, least_p = stats.sign_flip_p(samples.each[0]), stats.smallest_sign_flip_p(t_test.seeds)
    elif needs_exact and t_test.seeds >= stats.FEWEST_SEEDS and _are_sides(groups, weights):
        p, least_p = stats.permutation_p(samples.each[0], -samples.each[1])
    confounds, seeds = scores.confounds, scores.seeds[is_used].tolist()
    differ = partial(sides_differ, weights=contrast.weights, seeds=seeds, is_paired=is_paired)
    effect = Effect(
        task=scores.task,
        goal=scores.goal,
        contrast=contrast,
        is_ratio=scores.is_ratio,
        lower_is_better=scores.lower_is_better,
        t_test=t_test,
        p=p,
        least_p=least_p,
        losses=_losses(scores.whole or scores, places, weights, is_paired=is_paired),
        survivors=survivors,
        seeds_left_out=tuple(scores.seeds[~is_used & (is_paired | ended.any(axis=1))].tolist()),
        within=scores.within,
        is_paired=is_paired,
        has_irregular_runs=is_irregular,
        is_lopsided=is_lopsided(ranked, weights, counted),
        skew=samples.skew,
        look=scores.look,
        is_screening=bool(scores.look and scores.looks and scores.looks.is_screen) and not is_fresh,
        is_closed=is_fresh and (is_last or not needs_exact),
        mixed_libraries=tuple(name for name, used in confounds.libraries.items() if differ(used)),
        has_mixed_code=bool(confounds.code) and differ(confounds.code),
        is_unseeded=any(name in confounds.unseeded for name in contrast.weights),
        lacks_area=any(name in confounds.without_area for name in contrast.weights),
    )
    if scores.solved is None or not effect.seeds:
        return effect
    solved = scores.solved[:, places] & counted
    shares = 1 - solved.sum(axis=0) / counted.sum(axis=0)
    p_solve_rate = math.nan
    if len(places) == 2 and is_paired:
        first, second = solved.T
        p_solve_rate = stats.discordant_p(int(sum(first & ~second)), int(sum(second & ~first)))
    return replace(effect, unsolved_shares=tuple(shares.tolist()), p_solve_rate=p_solve_rate)


def _are_sides(groups: list[list[int]], weights: Floats) -> bool:
    """Whether the groups of variants that share seeds are just the contrast's two sides."""
    return len(groups) == 2 and all(len(set(weights[group] > 0)) == 1 for group in groups)


def _losses(scores: Scores, places: list[int], weights: Floats, *, is_paired: bool) -> Losses:
    """Count each side's lost runs, and all its runs that have ended."""
    ended = scores.finished[:, places]
    # Under `seeds: auto`, some variants have more seeds, for other comparisons' sake.
    if is_paired and scores.looks and not scores.looks.is_screen:
        ended = ended & ended.all(axis=1, keepdims=True)
    lost = ended & (False if scores.lost is None else scores.lost[:, places])
    sides = weights > 0, weights < 0
    return Losses(*(int(runs[:, side].sum()) for side in sides for runs in (lost, ended)))


def simple_effects(plan: Plan, scores: Scores, switch: str, other: str) -> dict[str, Effect]:
    """Return the effect of `switch` at each level of `other`, over the seeds that have both."""
    levels = plan.factors[other]
    contrasts = [switch_contrast(plan, scores.task, switch, {other: level}) for level in levels]
    places, _ = scores.locate({name: 1 for each in contrasts for name in each.weights})
    is_whole = scores.finished[:, places].all(axis=1, keepdims=True) | (not scores.is_paired)
    lost = None if scores.lost is None else scores.lost & is_whole
    shared = replace(scores, values=np.where(is_whole, scores.values, math.nan), lost=lost)
    return dict(zip(levels, measure_family(shared, contrasts), strict=True))


def _conditions(
    plan: Plan, scores: Scores, main: Effect, two_way: list[Effect]
) -> Iterator[Condition]:
    """Yield a switch's significant effects that hold at only one level of another switch.

    Levels are tested if the two switches' interaction is significant, or if both it and the `main`
    effect would be without correction for multiple comparisons.
    """
    switch = main.contrast.subject
    gate = scores.level * min(1, SWITCHES_AT_FULL_LEVEL / len(plan.factors))
    is_suggested = not main.is_significant and main.p_basis <= gate
    for interaction in two_way:
        if switch not in interaction.contrast.switches or not interaction.is_tested:
            continue
        if interaction.is_significant or (is_suggested and interaction.p_basis <= gate):
            (other,) = set(interaction.contrast.switches) - {switch}
            by_level = simple_effects(plan, scores, switch, other)
            settled = {level: each for level, each in by_level.items() if each.is_significant}
            if len(settled) == 1 or len({each.verdict.ruling for each in settled.values()}) == 2:
                yield from (Condition(other, level, each) for level, each in settled.items())


def by_level(main: Effect, effects: Iterable[Effect]) -> dict[str, list[Condition]]:
    """Return a switch's effect at each level of every factor with three levels or more."""
    found: dict[str, list[Condition]] = {}
    for effect in effects:
        contrast = effect.contrast
        if contrast.at and (effect.task, contrast.subject) == (main.task, main.contrast.subject):
            found.setdefault(contrast.at[0], []).append(Condition(*contrast.at, effect))
    return found


def _reversal(main: Effect, effects: list[Effect]) -> Iterator[Condition]:
    """Yield a switch's settled effects at a factor's levels, if they belie its average."""
    for levels in by_level(main, effects).values():
        settled = [each for each in levels if each.effect.is_significant]
        rulings = {main.verdict.ruling, *(each.effect.verdict.ruling for each in settled)}
        if len(rulings - {"open"}) > 1:
            yield from settled


_COLUMNS: dict[str, Callable[[Effect], object]] = {
    "task": lambda e: e.task,
    "effect": lambda e: e.contrast.name,
    "ratio": lambda e: e.size if e.is_ratio else math.nan,
    "difference": lambda e: math.nan if e.is_ratio else e.size,
    "low": lambda e: e.interval[0],
    "high": lambda e: e.interval[1],
    "p": lambda e: e.p,
    "p_holm": lambda e: e.p_holm,
    "seeds": lambda e: e.seeds,
    "family": lambda e: e.contrast.family,
    "seeds_left_out": lambda e: " ".join(map(str, e.seeds_left_out)),
    "seeds_needed": lambda e: e.seeds_needed,
    "mostly_capped": lambda e: e.is_mostly_capped,
    "p_solve_rate": lambda e: e.p_solve_rate,
    "verdict": lambda e: e.verdict.ruling,
    "basis": lambda e: e.basis if e.is_tested else "",
    "p_t": lambda e: e.p_t,
    "p_adjusted": lambda e: e.p_adjusted if e.is_tested else math.nan,
    "level": lambda e: e.level,
    "confidence": lambda e: e.confidence,
    "within": lambda e: e.within or math.nan,
    "paired": lambda e: e.is_paired,
    "doubt": lambda e: str(e.verdict.doubt or ""),
    "where": lambda e: "; ".join(map(str, e.where)),
    "confounded_with": lambda e: "; ".join(e.contrast.confounded),
    "lost": lambda e: e.losses.own,
    "rival_lost": lambda e: e.losses.rival,
}


def effects_frame(effects: Iterable[Effect]) -> pd.DataFrame:
    """Return the effects as the table of `effects.csv`."""
    rows = [[read(effect) for read in _COLUMNS.values()] for effect in effects]
    return pd.DataFrame(rows, columns=list(_COLUMNS))
