"""Effects of switches and variants, paired by seed."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from ablate.analysis import stats
from ablate.analysis.contrasts import Contrast, planned_contrasts
from ablate.analysis.repeats import RepeatsByTask, repeats_in
from ablate.analysis.scores import Scores, score_runs
from ablate.spec.goal import Goal
from ablate.spec.plan import Plan

EffectVerdict = Literal["helps", "hurts", "negligible", "open", "not estimable"]
# Why an effect is not estimable: the sides have the same curves, a variant's seeds have the same
# curves, or both sides are nearly always unsolved.
Obstacle = Literal["identical", "one run", "capped"]

SMALLEST_RATIO_THAT_MATTERS = 1.25
NEARLY_ALL = 0.9
EFFECT_COLUMNS = [
    *("task", "effect", "ratio", "difference", "low", "high", "p", "p_holm", "seeds"),
    *("family", "seeds_left_out", "seeds_needed", "mostly_capped", "p_solve_rate", "verdict"),
]


@dataclass(frozen=True)
class Effect:
    """A contrast's value over the seeds that have every variant in it."""

    task: str
    goal: Goal
    contrast: Contrast
    is_ratio: bool
    lower_is_better: bool
    estimate: stats.Estimate  # of the log, if this is a ratio
    p: float
    seeds_left_out: tuple[int, ...]
    unsolved_shares: tuple[float, ...] = ()  # of each variant in the contrast
    solved_alone: tuple[int, int] | None = None  # seeds that only the first, or second, solved
    p_holm: float = math.nan
    family_size: int = 1
    obstacle: Obstacle | None = None

    @property
    def verdict(self) -> EffectVerdict:
        """The one ruling that findings, tables and figures draw on."""
        if self.obstacle or not self.seeds:
            return "not estimable"
        if self.is_significant:
            return "helps" if self.helps else "hurts"
        return "negligible" if self.is_narrow and not self.is_hidden_by_budget else "open"

    @property
    def has_size(self) -> bool:
        """Whether its size says anything. That of single runs does, though it has no interval."""
        return self.seeds > 0 and self.obstacle in (None, "one run")

    @property
    def seeds(self) -> int:
        return self.estimate.seeds

    @property
    def size(self) -> float:
        return self._unlogged(self.estimate.mean)

    @property
    def interval(self) -> tuple[float, float]:
        return self._unlogged(self.estimate.low), self._unlogged(self.estimate.high)

    @property
    def helps(self) -> bool:
        return self.estimate.mean < 0 if self.lower_is_better else self.estimate.mean > 0

    @property
    def is_testable(self) -> bool:
        return self.seeds >= stats.SEEDS_TO_TEST and not self.obstacle

    @property
    def is_significant(self) -> bool:
        return self.p_holm <= stats.ALPHA

    @property
    def is_mostly_capped(self) -> bool:
        """Whether the budget, more than the model, sets the steps of one of its variants."""
        return any(share > 0.5 for share in self.unsolved_shares)

    @property
    def is_hidden_by_budget(self) -> bool:
        """Whether most of the runs were never solved, which makes any two variants look alike."""
        return bool(self.unsolved_shares) and statistics.fmean(self.unsolved_shares) > 0.5

    @property
    def is_narrow(self) -> bool:
        """Whether enough seeds put the whole interval short of the smallest ratio that matters."""
        margin, (*_, low, high) = math.log(SMALLEST_RATIO_THAT_MATTERS), self.estimate
        return self.is_ratio and self.is_testable and -margin <= low and high <= margin

    @property
    def seems_small(self) -> bool:
        return self.is_ratio and abs(self.estimate.mean) < math.log(SMALLEST_RATIO_THAT_MATTERS)

    @cached_property
    def seeds_needed(self) -> float:
        """The seeds that would settle it if it is as large as it seems; NaN if none are needed,
        or if it would take a larger budget instead."""
        is_tied = self.is_ratio and self.estimate.sd == 0 == self.estimate.mean
        is_hidden = self.seems_small and self.is_hidden_by_budget
        if self.is_significant or self.is_narrow or is_tied or is_hidden:
            return math.nan
        size = math.log(SMALLEST_RATIO_THAT_MATTERS) if self.seems_small else self.estimate.mean
        needed = stats.seeds_needed(size, self.estimate.sd, stats.ALPHA / self.family_size)
        return needed if math.isnan(needed) else max(needed, self.seeds + 1)

    @property
    def p_solve_rate(self) -> float:
        return stats.discordant_p(*self.solved_alone) if self.solved_alone else math.nan

    def _unlogged(self, value: float) -> float:
        return math.exp(value) if self.is_ratio else value


def estimate_effects(
    plan: Plan, runs: pd.DataFrame, curves: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return every planned effect, from a frame with `runs.csv`'s columns, as in `effects.csv`.

    It takes the `curves` to notice a switch or a seed that does nothing.
    """
    return effects_frame(all_effects(plan, runs, repeats_in(plan, runs, curves)))


def all_effects(plan: Plan, runs: pd.DataFrame, repeats: RepeatsByTask) -> list[Effect]:
    effects = []
    for task in plan.tasks:
        scores = score_runs(plan, runs, task, repeats[task])
        contrasts = planned_contrasts(plan, task)
        for family in dict.fromkeys(contrast.family for contrast in contrasts):
            effects += measure_family(scores, [c for c in contrasts if c.family == family])
    return effects


def measure_family(scores: Scores, contrasts: list[Contrast], offset: float = 0.0) -> list[Effect]:
    """Measure each contrast, less `offset`, and apply Holm's correction across them."""
    effects = [_measure(scores, contrast, offset) for contrast in contrasts]
    adjusted = stats.holm([effect.p for effect in effects])
    return [
        _checked(replace(effect, p_holm=p_holm, family_size=len(effects)), scores)
        for effect, p_holm in zip(effects, adjusted, strict=True)
    ]


def _checked(effect: Effect, scores: Scores) -> Effect:
    """Withdraw what the runs cannot support. The effect has counted in its family all the same."""
    if not effect.seeds:
        return effect
    weights, mean = effect.contrast.weights, effect.estimate.mean
    if mean == 0 and scores.repeats.cancels(weights):
        return _untested(effect, "identical", math.nan)
    is_capped = _is_capped_on_both_sides(effect)
    if not scores.repeats.one_run.keys().isdisjoint(weights):
        return _untested(effect, "capped" if is_capped else "one run", mean)
    return replace(effect, obstacle="capped") if is_capped and not effect.is_significant else effect


def _untested(effect: Effect, obstacle: Obstacle, mean: float) -> Effect:
    estimate = stats.Estimate(effect.seeds, mean, *[math.nan] * 3)
    return replace(
        effect, estimate=estimate, p=math.nan, p_holm=math.nan, solved_alone=None, obstacle=obstacle
    )


def _is_capped_on_both_sides(effect: Effect) -> bool:
    sides: dict[bool, list[float]] = {True: [], False: []}
    for weight, share in zip(
        effect.contrast.weights.values(), effect.unsolved_shares, strict=False
    ):
        sides[weight > 0].append(share)
    return all(side and statistics.fmean(side) >= NEARLY_ALL - 1e-9 for side in sides.values())


def _measure(scores: Scores, contrast: Contrast, offset: float) -> Effect:
    places, weights = scores.locate(contrast.weights)
    values = scores.values.to_numpy()[:, places]
    complete = np.isfinite(values).all(axis=1)
    per_seed = values[complete] @ weights - offset
    # Runs that tie at the budget must cancel exactly, or rounding would pass for a sign.
    per_seed[np.abs(per_seed) <= 1e-12 * np.abs(values[complete]).sum(axis=1)] = 0.0
    effect = Effect(
        scores.task,
        scores.goal,
        contrast,
        scores.is_ratio,
        scores.lower_is_better,
        stats.estimate(per_seed),
        stats.sign_flip_p(per_seed),
        tuple(scores.values.index[~complete].tolist()),
    )
    if scores.solved is None or not complete.any():
        return effect
    solved = scores.solved.to_numpy()[complete][:, places]
    effect = replace(effect, unsolved_shares=tuple((~solved).mean(axis=0).tolist()))
    if len(places) != 2:
        return effect
    first, second = solved.T
    return replace(effect, solved_alone=(int(sum(first & ~second)), int(sum(second & ~first))))


def effects_frame(effects: Iterable[Effect]) -> pd.DataFrame:
    rows = [
        (
            effect.task,
            effect.contrast.name,
            effect.size if effect.is_ratio else math.nan,
            math.nan if effect.is_ratio else effect.size,
            *effect.interval,
            effect.p,
            effect.p_holm,
            effect.seeds,
            effect.contrast.family,
            " ".join(map(str, effect.seeds_left_out)),
            effect.seeds_needed,
            effect.is_mostly_capped,
            effect.p_solve_rate,
            effect.verdict,
        )
        for effect in effects
    ]
    return pd.DataFrame(rows, columns=EFFECT_COLUMNS)
