"""Effects of switches and variants, paired by seed."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ablate.analysis import stats
from ablate.analysis.contrasts import Contrast, planned_contrasts
from ablate.analysis.scores import Scores, score_runs
from ablate.spec.plan import Plan

SMALLEST_RATIO_THAT_MATTERS = 1.25
EFFECT_COLUMNS = [
    *("task", "effect", "ratio", "difference", "low", "high", "p", "p_holm", "seeds"),
    *("family", "seeds_left_out", "seeds_needed", "mostly_capped", "p_solve_rate"),
]


@dataclass(frozen=True)
class Effect:
    """A contrast's value over the seeds that have every variant in it."""

    task: str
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
        return self.seeds >= stats.SEEDS_TO_TEST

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


def estimate_effects(plan: Plan, runs: pd.DataFrame) -> pd.DataFrame:
    """Return every planned effect, from a frame with `runs.csv`'s columns, as in `effects.csv`."""
    return effects_frame(all_effects(plan, runs))


def all_effects(plan: Plan, runs: pd.DataFrame) -> list[Effect]:
    effects = []
    for task in plan.tasks:
        scores, contrasts = score_runs(plan, runs, task), planned_contrasts(plan, task)
        for family in dict.fromkeys(contrast.family for contrast in contrasts):
            effects += measure_family(scores, [c for c in contrasts if c.family == family])
    return effects


def measure_family(scores: Scores, contrasts: list[Contrast], offset: float = 0.0) -> list[Effect]:
    """Measure each contrast, less `offset`, and apply Holm's correction across them."""
    effects = [_measure(scores, contrast, offset) for contrast in contrasts]
    adjusted = stats.holm([effect.p for effect in effects])
    return [
        replace(effect, p_holm=p_holm, family_size=len(effects))
        for effect, p_holm in zip(effects, adjusted, strict=True)
    ]


def _measure(scores: Scores, contrast: Contrast, offset: float) -> Effect:
    places = list(map(scores.values.columns.tolist().index, contrast.weights))
    values = scores.values.to_numpy()[:, places]
    complete = np.isfinite(values).all(axis=1)
    per_seed = values[complete] @ np.array(list(contrast.weights.values())) - offset
    # Runs that tie at the budget must cancel exactly, or rounding would pass for a sign.
    per_seed[np.abs(per_seed) <= 1e-12 * np.abs(values[complete]).sum(axis=1)] = 0.0
    effect = Effect(
        scores.task,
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
        )
        for effect in effects
    ]
    return pd.DataFrame(rows, columns=EFFECT_COLUMNS)
