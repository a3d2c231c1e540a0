"""Measure effects: test each contrast on the scores, and correct the p-values within a family."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ablate.analysis import levels, screening, stats
from ablate.analysis.contrasts import (
    Contrast,
    planned_contrasts,
    switch_contrast,
)
from ablate.analysis.evidence import Basis, Evidence, Screen
from ablate.analysis.measuring import measure, tailed_variants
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
    p_holm: float = math.nan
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
        # If lost runs decide it, the others' scores may point the other way.
        is_belied = self.is_significant and self.measured.mean * self.t_test.mean <= 0
        return is_shown and not is_belied and not math.isnan(self.measured.mean)

    @property
    def bound(self) -> Literal["lower", "upper"] | None:
        """Whether the ratio is only a lower or an upper bound, as one side never solves."""
        if not (self.has_size and self.is_bound):
            return None
        return "lower" if any(self.unsolved_by_side[0]) else "upper"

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
    plan: Plan, scores: Scores, contrasts: list[Contrast] | None = None, share: float = 1.0
) -> list[Effect]:
    """Return the effects of `contrasts` on one task: by default, all that its design plans.

    Their families divide `share` of the level between them, as `levels.py` says.
    """
    contrasts = planned_contrasts(plan, scores.task) if contrasts is None else contrasts
    screens = screening.screens(plan, scores, contrasts)
    found: dict[str, Effect] = {}

    def test(family: list[Contrast], part: float) -> None:
        if scores.looks:
            tested = _at_looks(scores, family, screens, share * part)
        else:
            tested = measure_family(scores, family, share=share * part)
        found.update((effect.contrast.name, effect) for effect in tested)

    leading, details = levels.families(plan, contrasts)
    for family, part in leading:
        test(family, part)
    has_verdict = any(effect.is_significant for effect in found.values())
    detail = 1.0 if has_verdict or not leading else levels.DETAIL
    for family in details:
        test(family, detail)
    effects = [found[contrast.name] for contrast in contrasts]
    if plan.design != "factorial":  # A fraction cannot tell which two switches interact.
        return effects
    two_way = [effect for effect in effects if len(effect.contrast.switches) == 2]

    def where(main: Effect) -> tuple[Condition, ...]:
        conditions = _conditions(plan, scores, main, two_way, share * detail)
        return (*conditions, *_reversal(main, effects))

    return [
        replace(effect, where=where(effect))
        if effect.contrast.family == "main" and effect.is_tested
        else effect
        for effect in effects
    ]


def looks_at(scores: Scores, variants: Collection[str]) -> Iterator[Scores]:
    """Yield the scores at each look that all of `variants` have reached, under any plan."""
    is_screen = scores.looks and scores.looks.is_screen
    return screening.rounds(scores, variants) if is_screen else scores.at_looks(variants)


def scores_behind(effect: Effect, scores: Scores) -> Scores:
    """Return a task's scores as they were at the look at which `effect` stands."""
    seen = looks_at(scores, effect.contrast.weights)
    return next(each for each in seen if each.look == effect.look)


def _at_looks(
    scores: Scores, family: list[Contrast], screens: Mapping[str, Screen], share: float
) -> list[Effect]:
    """Test each contrast at one look after another, as seeds are added, until it needs no more."""
    effects, size = [], sum(c.name not in screens or screens[c.name].goes_on for c in family)
    tails = tailed_variants(scores)
    for contrast in family:
        for seen in looks_at(scores, contrast.weights):
            evidence = measure(seen, contrast, 0.0, tails, screens.get(contrast.name))
            (effect,) = _corrected(seen, [evidence], size, share)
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
    share: float = 1.0,
) -> list[Effect]:
    """Test whether each contrast differs from `offset`, correcting for multiple comparisons.

    The correction is Holm's. Under `seeds: auto`, where tests stop at different times, it is
    Bonferroni's for `family_size` tests, of which `contrasts` may be only some. The family has
    `share` of the level.
    """
    tails = tailed_variants(scores.whole or scores)
    measured = [measure(scores, contrast, offset, tails) for contrast in contrasts]
    return _corrected(scores, measured, family_size, share)


def _corrected(scores: Scores, family: list[Evidence], size: int, share: float) -> list[Effect]:
    effects = [Effect(task=scores.task, goal=scores.goal, **vars(each)) for each in family]
    size = size or len(effects)
    tested = size if scores.look else max(1, sum(not math.isnan(each.p) for each in effects))

    def adjust(p_values: list[float]) -> list[float]:
        within = [p * size for p in p_values] if scores.look else stats.holm(p_values)
        return [min(p / share, 1.0) for p in within]

    # The share is for `helps` and `hurts`, so it must not cost a comparison its `negligible`.
    strictest = scores.level / tested
    bases = [_basis(each, strictest * share) or _basis(each, strictest) for each in effects]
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
            share=share,
            level=scores.level,
        )
        for effect, basis, p, p_holm, p_t in zip(effects, bases, adjusted, holms, by_t, strict=True)
    )
    return [_withdrawn_if_void(_with_repeats(effect, scores)) for effect in corrected]


def _basis(effect: Effect, strictest_level: float) -> Basis | None:
    """Choose the test that decides an effect's verdict, or None if no test is valid.

    That is the exact test if it has enough seeds to reach p <= `strictest_level`, and
    otherwise the t-test.
    """
    if effect.least_p <= strictest_level:
        return "exact"
    is_regular = not (effect.has_irregular_runs or effect.tails) and effect.t_test.error > 0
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


def simple_effects(
    plan: Plan, scores: Scores, switch: str, other: str, share: float = 1.0
) -> dict[str, Effect]:
    """Return the effect of `switch` at each level of `other`, over the seeds that have both."""
    every = plan.factors[other]
    contrasts = [switch_contrast(plan, scores.task, switch, {other: level}) for level in every]
    places, _ = scores.locate({name: 1 for each in contrasts for name in each.weights})
    is_whole = scores.finished[:, places].all(axis=1, keepdims=True) | (not scores.is_paired)
    lost = None if scores.lost is None else scores.lost & is_whole
    shared = replace(scores, values=np.where(is_whole, scores.values, math.nan), lost=lost)
    return dict(zip(every, measure_family(shared, contrasts, share=share), strict=True))


def _conditions(
    plan: Plan, scores: Scores, main: Effect, two_way: list[Effect], share: float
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
            by_level = simple_effects(plan, scores_behind(main, scores), switch, other, share)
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
    for conditions in by_level(main, effects).values():
        settled = [each for each in conditions if each.effect.is_significant]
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
