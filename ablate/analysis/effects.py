"""The effect of a switch or a variant, and the one verdict on it."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import pandas as pd

from ablate.analysis import stats
from ablate.analysis.contrasts import Contrast
from ablate.config.goal import Goal

EffectVerdict = Literal["helps", "hurts", "negligible", "open", "not estimable"]
Basis = Literal["exact", "t"]
# Why an effect is not estimable: the sides have the same curves, a variant's seeds have the same
# curves, or both sides are nearly always unsolved.
Obstacle = Literal["identical", "one run", "capped"]
# Why it is open whatever its interval says. "irregular" is a capped, diverged or unscored run.
Doubt = Literal["too few seeds", "irregular runs", "no spread", "lopsided noise"]

# Skew in the noisier of two unlike sides misleads both tests, so they must pass by this factor.
LOPSIDED_FACTOR = 5
EFFECT_COLUMNS = [
    *("task", "effect", "ratio", "difference", "low", "high", "p", "p_holm", "seeds"),
    *("family", "seeds_left_out", "seeds_needed", "mostly_capped", "p_solve_rate", "verdict"),
    *("basis", "p_t", "p_adjusted", "level", "confidence", "within", "paired", "doubt"),
    *("where", "confounded_with"),
]


class Condition(NamedTuple):
    """A switch's effect at one level of another."""

    factor: str
    level: str
    effect: "Effect"

    def __str__(self) -> str:
        return f"{self.effect.verdict} where {self.factor} is {self.level}"


@dataclass(frozen=True)
class Effect:
    """A contrast's value over the seeds that have every variant in it."""

    task: str
    goal: Goal
    contrast: Contrast
    is_ratio: bool
    lower_is_better: bool
    t_test: stats.TTest  # of the log, if this is a ratio
    p: float  # of the sign-flip test; Welch's, if unpaired
    seeds_left_out: tuple[int, ...]
    within: float | None = None  # what is negligible: a factor if this is a ratio
    is_paired: bool = True
    has_irregular_runs: bool = False
    is_lopsided: bool = False  # One side is clearly noisier than the other.
    skew: float = 0.0  # of the seeds' differences; only its sign is used
    unsolved_shares: tuple[float, ...] = ()  # of each variant in the contrast
    solved_alone: tuple[int, int] | None = None  # seeds that only the first, or second, solved
    look: int | None = None  # under `seeds: auto`, the number of seeds at which it stands

    # The rest follow from its family.
    p_holm: float = math.nan
    family_size: int = 1
    basis: Basis | None = None
    p_adjusted: float = math.nan  # of the basis's test: Holm's, or Bonferroni's at a look
    p_t_adjusted: float = math.nan
    level: float = stats.ALPHA  # that `p_adjusted` must reach
    obstacle: Obstacle | None = None
    may_be_chance: bool = False  # The curves that are the obstacle have too few values to tell.
    where: tuple[Condition, ...] = ()  # settled effects that its average over settings hides

    @property
    def verdict(self) -> EffectVerdict:
        """The one ruling that findings, tables, figures and claims draw on."""
        if self.obstacle or not self.seeds:
            return "not estimable"
        if self.is_significant:
            return "helps" if self.helps else "hurts"
        return "negligible" if self.is_narrow and not self.is_hidden_by_budget else "open"

    @property
    def doubt(self) -> Doubt | None:
        if self.verdict != "open":
            return None
        if self.basis:
            fits = self.within is not None and self._fits(self.within, self.estimate)
            return "lopsided noise" if self.is_lopsided and (self._rejects or fits) else None
        if self.seeds < stats.FEWEST_SEEDS:
            return "too few seeds"
        return "irregular runs" if self.has_irregular_runs else "no spread"

    @cached_property
    def estimate(self) -> stats.Estimate:
        estimate = self.t_test.estimate(self._interval_level)
        is_withdrawn = self.obstacle and math.isnan(self.p)
        return estimate._replace(sd=math.nan) if is_withdrawn else estimate

    @cached_property
    def firm_estimate(self) -> stats.Estimate:
        """With the interval that a margin is judged by."""
        strictness = LOPSIDED_FACTOR if self.is_lopsided else 1
        return self.t_test.estimate(self._interval_level / strictness)

    @property
    def confidence(self) -> float:
        return 1 - self._interval_level

    @property
    def has_size(self) -> bool:
        """Whether its size says anything. That of single runs does, though it has no interval."""
        return self.seeds > 0 and self.obstacle in (None, "one run")

    @property
    def seeds(self) -> int:
        """If unpaired, those of the side that has fewest."""
        return self.t_test.seeds

    @property
    def size(self) -> float:
        return self._unlogged(self.t_test.mean)

    @property
    def interval(self) -> tuple[float, float]:
        return self._unlogged(self.estimate.low), self._unlogged(self.estimate.high)

    @property
    def helps(self) -> bool:
        return self.t_test.mean < 0 if self.lower_is_better else self.t_test.mean > 0

    @property
    def is_testable(self) -> bool:
        return self.basis is not None and not self.obstacle

    @property
    def p_basis(self) -> float:
        """The p-value of the test that `basis` names, before any correction."""
        return self.t_test.p if self.basis == "t" else self.p

    @property
    def is_significant(self) -> bool:
        # Seeds that miss a long tail lie away from it, and so feign an effect that way.
        is_suspect = self.is_lopsided and self.skew * self.t_test.mean <= 0
        return self._rejects and not (
            is_suspect and self.p_t_adjusted > self.level / LOPSIDED_FACTOR
        )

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
        return self.within is not None and self.is_within(self.within)

    @property
    def seems_small(self) -> bool:
        return self.within is not None and abs(self.t_test.mean) < self.margin(self.within)

    def is_within(self, within: float) -> bool:
        return self.is_testable and self._fits(within, self.firm_estimate)

    def is_beyond(self, within: float) -> bool:
        margin, (*_, low, high) = self.margin(within), self.firm_estimate
        return self.is_testable and (low > margin or high < -margin)

    def margin(self, within: float) -> float:
        return math.log(within) if self.is_ratio else within

    @cached_property
    def seeds_needed(self) -> float:
        """The seeds that would settle it either way, if it is as large as it seems.

        NaN if none are needed, or if it would take a larger budget instead.
        """
        is_hidden = self.seems_small and self.is_hidden_by_budget
        if self.is_significant or self.is_narrow or is_hidden:
            return math.nan
        needed = self.seeds_to_show(self.t_test.mean, self.level / self.family_size)
        if self.within is not None and self.seems_small:
            return min(needed, self.seeds_to_place(self.within))
        return needed

    def seeds_to_place(self, within: float) -> float:
        """Return the seeds that would put the whole interval on one side of a margin."""
        gap = self.margin(within) - abs(self.t_test.mean)
        return self.seeds_to_show(gap, self._interval_level) if self.estimate.sd else math.nan

    def seeds_to_show(self, size: float, level: float) -> float:
        fewest = stats.FEWEST_SEEDS
        if self.has_irregular_runs or self.estimate.sd == 0:
            fewest = stats.seeds_for_exact_test(self.level / self.family_size)
        level /= LOPSIDED_FACTOR if self.is_lopsided else 1
        return stats.seeds_needed(size, self.estimate.sd, level, max(fewest, self.seeds + 1))

    @property
    def p_solve_rate(self) -> float:
        return stats.discordant_p(*self.solved_alone) if self.solved_alone else math.nan

    def reversed(self) -> "Effect":
        """Return the same evidence with its sides swapped, under the same name."""
        weights = {name: -weight for name, weight in self.contrast.weights.items()}
        return replace(
            self,
            contrast=self.contrast._replace(weights=weights),
            t_test=self.t_test._replace(mean=-self.t_test.mean),
            skew=-self.skew,
        )

    @property
    def _rejects(self) -> bool:
        return self.basis is not None and self.p_adjusted <= self.level

    @property
    def _interval_level(self) -> float:
        return stats.ALPHA if self.look is None else self.level / self.family_size

    def _fits(self, within: float, estimate: stats.Estimate) -> bool:
        return -self.margin(within) <= estimate.low and estimate.high <= self.margin(within)

    def _unlogged(self, value: float) -> float:
        # An interval from three seeds at a strict level can pass what a float holds.
        return math.exp(min(value, 700)) if self.is_ratio else value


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
            effect.basis if effect.is_testable else "",
            effect.t_test.p,
            effect.p_adjusted if effect.is_testable else math.nan,
            effect.level,
            effect.confidence,
            effect.within or math.nan,
            effect.is_paired,
            effect.doubt or "",
            "; ".join(map(str, effect.where)),
            "; ".join(effect.contrast.confounded),
        )
        for effect in effects
    ]
    return pd.DataFrame(rows, columns=EFFECT_COLUMNS)
