"""The statistical facts about one comparison, from which `verdict.py` rules on it."""

import math
import statistics
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from ablate.analysis import stats
from ablate.analysis.contrasts import Contrast

Basis = Literal["exact", "t"]

# Skew in the noisier of two unlike sides misleads both tests, so they must pass by this factor.
LOPSIDED_FACTOR = 5


class Losses(NamedTuple):
    """How many runs each side of a comparison has lost, and how many it had."""

    own: int = 0
    own_runs: int = 0
    rival: int = 0
    rival_runs: int = 0

    def __bool__(self) -> bool:
        return bool(self.own or self.rival)

    @property
    def excess(self) -> float:
        """The share of its runs that the first side has lost, less the rival's share."""
        return self.own / (self.own_runs or 1) - self.rival / (self.rival_runs or 1)

    def reversed(self) -> "Losses":
        return Losses(self.rival, self.rival_runs, self.own, self.own_runs)


class Screen(NamedTuple):
    """What the first round of `seeds: screen` showed of a comparison."""

    size: float  # of the log, if the effect is a ratio
    direction: int  # the sign that it passed with, or 0
    catches: float  # the size of effect that passes four times in five; NaN if there is no noise
    goes_on: bool = False  # It passed, or its variants get fresh seeds for others' sake.

    def reversed(self) -> "Screen":
        return self._replace(size=-self.size, direction=-self.direction)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The statistical tests of one contrast, over the seeds that have every variant in it."""

    contrast: Contrast
    is_ratio: bool
    lower_is_better: bool
    t_test: stats.TTest  # of the log, if this is a ratio; lost runs rank last in it
    p: float  # of the exact test, or else Welch's
    least_p: float = math.inf  # that the exact test can give, if there is one
    losses: Losses
    survivors: stats.TTest | None = None  # without the lost runs, if they have no fitting score
    seeds_left_out: tuple[int, ...] = ()
    p_solve_rate: float = math.nan  # of a pair, on the seeds that only one of them solved
    within: float | None = None  # what is negligible: a factor if this is a ratio
    is_paired: bool = True
    has_irregular_runs: bool = False  # capped, lost or without a score
    tails: tuple[str, ...] = ()  # the task's variants that have a run far from their others
    is_lopsided: bool = False  # One side is clearly noisier than the other.
    skew: float = 0.0  # of the seeds' differences; only its sign is used
    unsolved_shares: tuple[float, ...] = ()  # of each variant in the contrast
    look: int | None = None  # under `seeds: auto`, the number of seeds at which it stands
    screen: Screen | None = None  # under `seeds: screen`, once its first runs are in
    is_screening: bool = False  # It stands at the one seed that screens it.
    is_closed: bool = False  # A screen tests once, and so gives it no more seeds.

    # These follow from its family.
    family_size: int = 1
    share: float = 1.0  # of the level, that its family has
    basis: Basis | None = None  # the test that may decide it, if any is valid
    p_adjusted: float = math.nan  # of that test: Holm's, or Bonferroni's at a look, over `share`
    p_t_adjusted: float = math.nan
    level: float = stats.ALPHA  # that `p_adjusted` must reach

    # These follow from the curves. Either of the first two withdraws the tests.
    is_identical: bool = False  # Its two sides have the same curves.
    has_one_run: bool = False  # All seeds of one of its variants have the same curves.
    may_be_chance: bool = False  # Those curves have too few distinct values to be sure.

    # These follow from how the runs were made. Each withdraws the tests.
    mixed_libraries: tuple[str, ...] = ()
    has_mixed_code: bool = False  # One side was trained before the code changed, and one after.
    is_unseeded: bool = False  # The seed does not reach the script of one of its variants.
    lacks_area: bool = False  # One of its curves has no logarithm.
    # Whoever stopped a run had seen its curve, so it can be neither left out nor ranked last.
    has_stopped_runs: bool = False

    @property
    def is_void(self) -> bool:
        """Whether the runs give the comparison a size at most, and no test."""
        is_mixed = bool(self.mixed_libraries) or self.has_mixed_code
        is_spoilt = self.is_unseeded or self.lacks_area or self.has_stopped_runs
        return self.has_one_run or is_mixed or is_spoilt

    @property
    def lacks_shared_seeds(self) -> bool:
        """Whether it is unpaired for want of common seeds, and not as a screen's test is."""
        return not self.is_paired and self.look is None

    @property
    def measured(self) -> stats.TTest:
        """The t-test of the real scores, which gives the size and the interval."""
        return self.survivors or self.t_test

    @property
    def seeds(self) -> int:
        """The number of seeds compared. If unpaired, that of the side that has fewest."""
        return self.t_test.seeds

    @property
    def size(self) -> float:
        return self._unlogged(self.measured.mean)

    @cached_property
    def estimate(self) -> stats.Estimate:
        """The effect's mean and t interval, as logarithms if it is a ratio."""
        estimate = self.measured.estimate(self._interval_level)
        return estimate._replace(sd=math.nan) if self.is_identical or self.is_void else estimate

    @property
    def interval(self) -> tuple[float, float]:
        return self._unlogged(self.estimate.low), self._unlogged(self.estimate.high)

    @property
    def confidence(self) -> float:
        return 1 - self._interval_level

    def interval_at(self, confidence: float) -> tuple[float, float]:
        low, high = self.measured.interval(1 - confidence)
        return self._unlogged(low), self._unlogged(high)

    @property
    def confidences(self) -> list[float]:
        """`confidence`, and then the higher ones that match what its test has to reach."""
        corrected = (1 + self.is_one_sided) * self._strictest_level
        return [self.confidence, 1 - corrected, 1 - corrected / self._strictness]

    @property
    def excludes_zero(self) -> bool:
        return self.estimate.low > 0 or self.estimate.high < 0

    @property
    def is_gain(self) -> bool:
        return self.t_test.mean < 0 if self.lower_is_better else self.t_test.mean > 0

    @property
    def p_basis(self) -> float:
        """The uncorrected p-value of the test that decides the verdict: sign-flip or t-test."""
        return self.p_t if self.basis == "t" else self.p

    @property
    def p_t(self) -> float:
        return self.directed(self.t_test.p)

    @property
    def is_one_sided(self) -> bool:
        """Whether it is tested only in the direction in which it passed the screen."""
        return bool(self.screen and self.screen.direction)

    def directed(self, p: float) -> float:
        """Turn a two-sided p-value into that of the test in the screen's direction, if any."""
        if not (self.screen and self.is_one_sided):
            return p
        return p / 2 if self.t_test.mean * self.screen.direction > 0 else 1 - p / 2

    @property
    def rejects(self) -> bool:
        return self.basis is not None and self.p_adjusted <= self.level

    @property
    def shows_effect(self) -> bool:
        """Whether the effect is significant, at a stricter level if the sides' variances differ.

        The stricter level applies unless the scores are skewed towards the effect.
        """
        # Seeds that miss a long tail lie away from it, and so feign an effect that way.
        is_suspect = self.is_lopsided and self.skew * self.t_test.mean <= 0
        is_weak = self.p_t_adjusted > self.level / LOPSIDED_FACTOR
        return self.rejects and not (is_suspect and is_weak) and not self.favours_loser

    @property
    def favours_loser(self) -> bool:
        """Whether the scores favour the side that has lost more of its runs."""
        return self.losses.excess > 0 if self.is_gain else self.losses.excess < 0

    @property
    def unsolved_by_side(self) -> tuple[list[float], list[float]]:
        """Each variant's share of unsolved runs, as two lists: positive weights, then negative."""
        shares = list(zip(self.contrast.weights.values(), self.unsolved_shares, strict=False))
        return [s for weight, s in shares if weight > 0], [s for weight, s in shares if weight < 0]

    @property
    def is_bound(self) -> bool:
        """Whether one side always solves and the other never, so the ratio is only a bound."""
        sides = set(map(frozenset, self.unsolved_by_side))
        return self.contrast.family != "interaction" and sides == {frozenset([0]), frozenset([1])}

    @property
    def is_mostly_capped(self) -> bool:
        """Whether most runs of some variant are unsolved, and so count as the whole budget."""
        return any(share > 0.5 for share in self.unsolved_shares)

    @property
    def is_mostly_unsolved(self) -> bool:
        """Whether over half of the runs compared are unsolved, so that the variants look alike."""
        return bool(self.unsolved_shares) and statistics.fmean(self.unsolved_shares) > 0.5

    @property
    def is_hidden_by_budget(self) -> bool:
        return self.seems_small and self.is_mostly_unsolved

    @property
    def seems_small(self) -> bool:
        return self.within is not None and abs(self.measured.mean) < self.margin(self.within)

    @property
    def is_narrow(self) -> bool:
        return self.placement(self.within) == "inside"

    def placement(
        self, within: float | None, *, firm: bool = True
    ) -> Literal["inside", "outside"] | None:
        """Return whether the confidence interval is "inside" or "outside" the margin `within`.

        It is None if neither holds, and never "inside" if one side has lost more runs. `firm`
        widens the interval if the sides' variances differ.
        """
        if within is None or self.basis is None:
            return None
        strictness = self._strictness if firm else 1
        low, high = self.measured.interval(self._interval_level / strictness)
        if low > (margin := self.margin(within)) or high < -margin:
            return "outside"
        return "inside" if -margin <= low and high <= margin and not self.losses.excess else None

    @cached_property
    def seeds_needed(self) -> float:
        """The number of seeds that would settle the comparison, if its effect is as it seems.

        NaN if none are needed, if it would take a larger budget instead, or if lost runs hide it.
        """
        if self.shows_effect or self.is_narrow or self.is_hidden_by_budget or self.survivors:
            return math.nan
        needed = self._seeds_to_show(self.t_test.mean, self._strictest_level)
        if self.within is not None and self.seems_small:
            return min(needed, self.seeds_to_place(self.within))
        return needed

    def seeds_to_place(self, within: float) -> float:
        """Estimate the seeds needed to show the effect is inside or outside the margin `within`."""
        gap = self.margin(within) - abs(self.measured.mean)
        return self._seeds_to_show(gap, self._interval_level) if self.estimate.sd else math.nan

    def _seeds_to_show(self, size: float, level: float) -> float:
        fewest = stats.FEWEST_SEEDS
        if self.has_irregular_runs or self.tails or self.estimate.sd == 0:
            fewest = stats.seeds_for_exact_test(self._strictest_level)
        level /= self._strictness
        return stats.seeds_needed(size, self.estimate.sd, level, max(fewest, self.seeds + 1))

    @property
    def _strictness(self) -> int:
        return LOPSIDED_FACTOR if self.is_lopsided else 1

    @property
    def _strictest_level(self) -> float:
        return self.level * self.share / self.family_size

    @property
    def _interval_level(self) -> float:
        if self.look is None:
            return stats.ALPHA
        return (1 + self.is_one_sided) * self.level / self.family_size

    def margin(self, within: float) -> float:
        """Return the margin `within` on the scale of the tests."""
        return math.log(within) if self.is_ratio else within

    def _unlogged(self, value: float) -> float:
        # An interval from three seeds at a strict level can pass what a float holds.
        return math.exp(min(value, 700)) if self.is_ratio else value
