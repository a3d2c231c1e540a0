"""Measure effects: test each contrast on the scores, and correct the p-values within a family."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ablate.analysis import stats
from ablate.analysis.contrasts import Contrast, planned_contrasts, switch_contrast
from ablate.analysis.evidence import Basis, Evidence
from ablate.analysis.results.tables import Floats
from ablate.analysis.scores import Flags, Scores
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
        return self.verdict.ruling != "not estimable" or self.verdict.reason is Reason.ONE_RUN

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
            skew=-self.skew,
        )


def planned_effects(
    plan: Plan, scores: Scores, contrasts: list[Contrast] | None = None
) -> list[Effect]:
    """Return the effects of `contrasts` on one task: by default, all that its design plans."""
    contrasts = planned_contrasts(plan, scores.task) if contrasts is None else contrasts
    effects = []
    for family in dict.fromkeys(contrast.family for contrast in contrasts):
        members = [each for each in contrasts if each.family == family]
        effects += _at_looks(scores, members) if scores.looks else measure_family(scores, members)
    if plan.design != "factorial":  # A fraction cannot tell which two switches interact.
        return effects
    two_way = [effect for effect in effects if len(effect.contrast.switches) == 2]
    return [
        replace(effect, where=tuple(_conditions(plan, scores.at(effect.look), effect, two_way)))
        if effect.contrast.family == "main" and effect.is_tested
        else effect
        for effect in effects
    ]


def _at_looks(scores: Scores, family: list[Contrast]) -> list[Effect]:
    """Test each contrast sequentially, as `seeds: auto` adds seeds, until it needs no more."""
    effects = []
    for contrast in family:
        for seen in scores.at_looks(contrast.weights):
            (effect,) = measure_family(seen, [contrast], family_size=len(family))
            if effect.verdict.is_settled:
                break
        effects.append(effect)
    holms = stats.holm([effect.p for effect in effects])
    return [replace(effect, p_holm=p) for effect, p in zip(effects, holms, strict=True)]


def measure_family(
    scores: Scores, contrasts: list[Contrast], offset: float = 0.0, family_size: int = 0
) -> list[Effect]:
    """Test whether each contrast differs from `offset`, correcting for multiple comparisons.

    The correction is Holm's. Under `seeds: auto`, where tests stop at different times, it is
    Bonferroni's for `family_size` tests, of which `contrasts` may be only some.
    """
    effects = [_measure(scores, contrast, offset) for contrast in contrasts]
    size = family_size or len(effects)
    tested = size if scores.look else max(1, sum(not math.isnan(each.p) for each in effects))

    def adjust(p_values: list[float]) -> list[float]:
        return [min(p * size, 1.0) for p in p_values] if scores.look else stats.holm(p_values)

    bases = [_basis(effect, scores.level / tested) for effect in effects]
    adjusted = adjust([_deciding_p(*each) for each in zip(effects, bases, strict=True)])
    holms = stats.holm([effect.p for effect in effects])
    by_t = adjust([effect.t_test.p for effect in effects])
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
    return [_withdrawn_if_repeated(effect, scores) for effect in corrected]


def _basis(effect: Effect, strictest_level: float) -> Basis | None:
    """Choose the test that decides an effect's verdict, or None if no test is valid.

    That is the exact sign-flip test if it has enough seeds to reach p <= `strictest_level`, and
    otherwise the t-test.
    """
    if effect.is_paired and stats.smallest_sign_flip_p(effect.seeds) <= strictest_level:
        return "exact"
    is_regular = not effect.has_irregular_runs and effect.t_test.error > 0
    return "t" if effect.seeds >= stats.FEWEST_SEEDS and is_regular else None


def _deciding_p(effect: Effect, basis: Basis | None) -> float:
    """Return the p-value to correct for multiple comparisons: that of the test `basis` names."""
    if basis == "t":
        return effect.t_test.p
    return effect.p if effect.is_paired else 1.0


def _withdrawn_if_repeated(effect: Effect, scores: Scores) -> Effect:
    """Void an effect's p-values if the variants compared, or one's seeds, have identical curves."""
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
        t_test=stats.TTest(effect.seeds, math.nan if is_identical else mean, math.nan, math.nan),
        p=math.nan,
        p_holm=math.nan,
        p_adjusted=math.nan,
        p_solve_rate=math.nan,
        basis=None,
        is_identical=is_identical,
        has_one_run=not is_identical,
        may_be_chance=not is_certain,
    )


def _measure(scores: Scores, contrast: Contrast, offset: float) -> Effect:
    """Return the contrast's effect with its tests, before any correction."""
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
        task=scores.task,
        goal=scores.goal,
        contrast=contrast,
        is_ratio=scores.is_ratio,
        lower_is_better=scores.lower_is_better,
        t_test=t_test,
        p=stats.sign_flip_p(samples[0]) if is_paired else t_test.p,
        seeds_left_out=tuple(scores.seeds[is_left_out].tolist()),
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
    p_solve_rate = math.nan
    if len(places) == 2 and is_paired:
        first, second = solved.T
        p_solve_rate = stats.discordant_p(int(sum(first & ~second)), int(sum(second & ~first)))
    return replace(effect, unsolved_shares=tuple(shares.tolist()), p_solve_rate=p_solve_rate)


def _skew(samples: list[Floats]) -> float:
    """Return a number whose sign says which way the samples are skewed, without overflowing."""
    deviations = np.concatenate([each - each.mean() if len(each) else each for each in samples])
    largest = np.abs(deviations).max(initial=0.0)
    return float(((deviations / largest) ** 3).sum()) if largest else 0.0


def _sharing_seeds(finished: Flags) -> list[list[int]]:
    """Group variants (columns of `finished`) that share half their seeds, and so can be paired."""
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


def _is_lopsided(values: Floats, weights: Floats, counted: Flags) -> bool:
    sides = [side for side in (weights > 0, weights < 0) if side.any()]
    means = [values[counted[:, side].all(axis=1)][:, side] @ weights[side] for side in sides]
    return len(means) == 2 and stats.spreads_differ(*means)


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
    "p_t": lambda e: e.t_test.p,
    "p_adjusted": lambda e: e.p_adjusted if e.is_tested else math.nan,
    "level": lambda e: e.level,
    "confidence": lambda e: e.confidence,
    "within": lambda e: e.within or math.nan,
    "paired": lambda e: e.is_paired,
    "doubt": lambda e: str(e.verdict.doubt or ""),
    "where": lambda e: "; ".join(map(str, e.where)),
    "confounded_with": lambda e: "; ".join(e.contrast.confounded),
}


def effects_frame(effects: Iterable[Effect]) -> pd.DataFrame:
    """Return the effects as the table of `effects.csv`."""
    rows = [[read(effect) for read in _COLUMNS.values()] for effect in effects]
    return pd.DataFrame(rows, columns=list(_COLUMNS))
