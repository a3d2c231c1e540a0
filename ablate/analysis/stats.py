"""Statistical tests and intervals, on one number for each seed.

Distributions come from `scipy.special`: a report makes thousands of tests, and `scipy.stats` is
slow both to import and to call.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ablate.analysis.results.tables import Floats

ALPHA = 0.05
POWER = 0.8
FEWEST_SEEDS = 3  # for any verdict
MOST_SEEDS_TO_ENUMERATE = 30
SAMPLED_FLIPS = 19_999
MOST_SEEDS_TO_SUGGEST = 1_000
FAR = 15  # typical deviations, which is 10 standard deviations of normal noise


class Estimate(NamedTuple):
    """A mean over seeds with its t interval. Fields are NaN where the seeds are too few."""

    seeds: int
    mean: float
    sd: float
    low: float
    high: float


class TTest(NamedTuple):
    """A t-test of a mean against zero. Its error and p-value are NaN if there is no spread."""

    seeds: int
    mean: float
    error: float
    freedom: float

    @property
    def p(self) -> float:
        return 2 * float(special.stdtr(self.freedom, -abs(self.mean) / self.error))

    def interval(self, level: float) -> tuple[float, float]:
        margin = -float(special.stdtrit(self.freedom, level / 2)) * self.error
        return self.mean - margin, self.mean + margin

    def detectable(self, level: float) -> float:
        """Return the size of a mean that a test with this error finds four times in five."""
        critical = -special.stdtrit(self.freedom, level / 2)
        return float(special.nctdtrinc(self.freedom, 1 - POWER, critical)) * self.error

    def estimate(self, level: float = ALPHA) -> Estimate:
        is_constant = self.seeds > 1 and math.isnan(self.error)
        sd = 0.0 if is_constant else self.error * math.sqrt(self.seeds)
        return Estimate(self.seeds, self.mean, sd, *self.interval(level))


class Median(NamedTuple):
    value: float
    is_lower_bound: bool


def t_test(*samples: Floats, spreads: Sequence[Floats] = ()) -> TTest:
    """Return the t-test that the samples' means sum to zero. For several, it is Welch's test.

    `spreads` are larger samples, one for each, to take the variances from.
    """
    seeds, spreads = min(map(len, samples)), spreads or samples
    mean = sum(float(sample.mean()) for sample in samples) if seeds else math.nan
    if seeds < 2:
        return TTest(seeds, mean, math.nan, math.nan)
    variances = [float(s.var(ddof=1)) / len(own) for s, own in zip(spreads, samples, strict=True)]
    total, rounding = sum(variances), 1e-12 * max(float(np.abs(each).max()) for each in samples)
    if math.sqrt(total) <= rounding:
        return TTest(seeds, mean, math.nan, math.nan)
    shares = (
        (v / total) ** 2 / (len(each) - 1) for v, each in zip(variances, spreads, strict=True)
    )
    return TTest(seeds, mean, math.sqrt(total), 1 / sum(shares))


def estimate(values: Floats) -> Estimate:
    """Return the mean with its 95% interval."""
    return t_test(values).estimate()


def sign_flip_p(values: Floats) -> float:
    """Return the two-sided p-value of the sign-flip test that `values` are symmetric about zero.

    This is `scipy.stats.permutation_test`, made quick enough to count every flip of many seeds.
    """
    seeds = len(values)
    if not seeds:
        return math.nan
    observed = abs(values.sum()) - 1e-12 * np.abs(values).sum()  # rounding must not break a tie
    if seeds > MOST_SEEDS_TO_ENUMERATE:
        # `@` would wait for BLAS threads, which is slow while runs keep the cores busy.
        sums = np.einsum("fs,s->f", _sampled_flips(seeds), values)
        return float(np.mean(np.abs(sums) >= observed))
    # A flip is a flip of each half, so two short lists of sums stand for all of them.
    first, second = (np.sort(_all_flips(len(half)) @ half) for half in np.array_split(values, 2))
    in_lower_tail = int(np.searchsorted(first, -observed - second, side="right").sum())
    return min(1.0, math.ldexp(2 * in_lower_tail, -seeds))


def smallest_sign_flip_p(seeds: int) -> float:
    return 2 / 2**seeds if seeds <= MOST_SEEDS_TO_ENUMERATE else 1 / (SAMPLED_FLIPS + 1)


def permutation_p(first: Floats, second: Floats) -> tuple[float, float]:
    """Return the two-sided p-value that two unpaired samples are alike, and the least it can be."""
    from scipy.stats import permutation_test

    test = permutation_test(
        (first, second),
        lambda one, other, axis: one.mean(axis) - other.mean(axis),
        vectorized=True,
        n_resamples=SAMPLED_FLIPS,
        batch=1_000,
        random_state=np.random.default_rng(0),
    )
    splits = math.comb(len(first) + len(second), len(first))
    return float(test.pvalue), 2 / min(splits, SAMPLED_FLIPS + 1)


@cache
def _all_flips(seeds: int) -> Floats:
    flipped = (np.arange(2**seeds)[:, None] >> np.arange(seeds)) & 1
    return np.asarray(1 - 2 * flipped, dtype=np.float64)


@lru_cache(maxsize=8)
def _sampled_flips(seeds: int) -> Floats:
    flipped = np.random.default_rng(0).integers(2, size=(SAMPLED_FLIPS + 1, seeds), dtype="i1")
    flipped[0] = 0  # counting the observed signs keeps a sampled test valid
    return np.asarray(1 - 2 * flipped, dtype=np.float64)


def spreads_differ(first: Floats, second: Floats) -> bool:
    """Whether the two-sided F-test tells the two samples' variances apart."""
    if min(len(first), len(second)) < 2:
        return False
    quiet, noisy = sorted((float(each.var(ddof=1)), len(each) - 1) for each in (first, second))
    return noisy[0] > quiet[0] * float(special.fdtri(noisy[1], quiet[1], 1 - ALPHA / 2))


def have_tails(values: Floats) -> NDArray[np.bool_]:
    """Return which columns of [seeds, variants] have a value far from the column's median.

    Far is by the larger of two typical deviations. The column's own spares a variant that is only
    noisier, and that of all columns spares a few seeds that lie close together by chance.
    """
    counts, tails = np.isfinite(values).sum(axis=0), np.zeros(values.shape[1], dtype=bool)
    if not (is_judged := counts >= FEWEST_SEEDS).any():
        return tails
    counts, columns = counts[is_judged], np.arange(is_judged.sum())
    ordered = np.sort(np.where(np.isfinite(values), values, np.nan)[:, is_judged], axis=0)
    medians = ordered[(counts - 1) // 2, columns] / 2 + ordered[counts // 2, columns] / 2
    deviations = np.sort(np.abs(ordered - medians), axis=0)  # NaN comes last.
    if len(moved := deviations[deviations > 1e-12 * np.abs(medians)]):
        typical = np.maximum(deviations[counts // 2, columns], np.median(moved))
        tails[is_judged] = deviations[counts - 1, columns] / FAR > typical
    return tails


def missed_rate(runs: int) -> float:
    """Return the highest rate of failure that so many runs miss one time in twenty."""
    return float(1 - ALPHA ** (1 / runs))


def holm(p_values: Sequence[float]) -> list[float]:
    """Return p-values adjusted by Holm's method. NaN stands for no test, and stays NaN."""
    tested = sorted((p, place) for place, p in enumerate(p_values) if not math.isnan(p))
    adjusted, highest = [math.nan] * len(p_values), 0.0
    for rank, (p, place) in enumerate(tested):
        highest = max(highest, min(1.0, p * (len(tested) - rank)))
        adjusted[place] = highest
    return adjusted


def t_test_power(effect_size: float, seeds: int, alpha: float) -> float:
    """Return the power of a two-sided one-sample t-test, for an effect in standard deviations."""
    critical, shift = special.stdtrit(seeds - 1, alpha / 2), effect_size * math.sqrt(seeds)
    # The far tail is NaN where it underflows.
    return float(np.nansum(special.nctdtr(seeds - 1, [shift, -shift], critical)))


def seeds_for_exact_test(alpha: float) -> int:
    """Return the fewest seeds whose smallest sign-flip p-value, 2 / 2^n, is at most `alpha`."""
    return math.ceil(math.log2(2 / alpha))


def seeds_needed(
    effect: float, sd: float, alpha: float = ALPHA, fewest: int = FEWEST_SEEDS
) -> float:
    """Return the seeds that detect `effect` with 80% power; infinite if over a thousand."""
    if math.isnan(sd) or effect == sd == 0:
        return math.nan
    candidates = range(fewest, MOST_SEEDS_TO_SUGGEST + 1)
    size = abs(effect) / max(sd, abs(effect) / 100)  # nctdtr fails on enormous effects
    place = bisect_left(candidates, True, key=lambda n: t_test_power(size, n, alpha) >= POWER)
    return candidates[place] if place < len(candidates) else math.inf


def exact_interval(successes: int, trials: int) -> tuple[float, float]:
    """Return the Clopper-Pearson 95% interval of a proportion."""
    if not trials:
        return math.nan, math.nan
    failures = trials - successes
    low = special.betaincinv(successes, failures + 1, ALPHA / 2) if successes else 0
    high = special.betaincinv(successes + 1, failures, 1 - ALPHA / 2) if failures else 1
    return float(low), float(high)


def discordant_p(only_first: int, only_second: int) -> float:
    """Return McNemar's exact p-value, from the counts of seeds that only one side solved."""
    discordant = only_first + only_second
    if not discordant:
        return math.nan
    return min(1.0, 2 * float(special.bdtr(min(only_first, only_second), discordant, 0.5)))


def censored_median(times: Floats, reached: NDArray[np.bool_]) -> Median:
    """Return the median of `times`, where those not `reached` are only lower bounds."""
    if not len(times):
        return Median(math.nan, False)
    at_least = float(np.median(times))
    return Median(at_least, bool(np.median(np.where(reached, times, np.inf)) > at_least))
