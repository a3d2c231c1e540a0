"""Inference from one number per seed."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ablate.results.tables import Floats

ALPHA = 0.05
POWER = 0.8
SEEDS_TO_TEST = 6  # with fewer, no sign-flip p-value can reach ALPHA
MOST_SEEDS_TO_ENUMERATE = 15
SAMPLED_FLIPS = 19_999
MOST_SEEDS_TO_SUGGEST = 1_000


class Estimate(NamedTuple):
    """A mean over seeds with its 95% t interval. What the seeds cannot give is NaN."""

    seeds: int
    mean: float
    sd: float
    low: float
    high: float


class Median(NamedTuple):
    value: float
    is_lower_bound: bool


def estimate(values: Floats) -> Estimate:
    seeds = len(values)
    if seeds < 2:
        return Estimate(seeds, float(values[0]) if seeds else math.nan, *[math.nan] * 3)
    mean, sd = float(values.mean()), float(values.std(ddof=1))
    if sd <= 1e-12 * abs(mean):  # equal but for rounding: there is no spread to draw on
        return Estimate(seeds, mean, 0.0, math.nan, math.nan)
    margin = float(stats.t.isf(ALPHA / 2, seeds - 1)) * sd / math.sqrt(seeds)
    return Estimate(seeds, mean, sd, mean - margin, mean + margin)


def sign_flip_p(values: Floats) -> float:
    """Return the two-sided p-value for symmetry about zero.

    This is `scipy.stats.permutation_test` as one matrix product, since a report makes hundreds.
    """
    if not len(values):
        return math.nan
    rounding = 1e-12 * np.abs(values).sum()
    return float(np.mean(np.abs(_flips(len(values)) @ values) >= abs(values.sum()) - rounding))


@lru_cache(maxsize=4)
def _flips(seeds: int) -> NDArray[np.int8]:
    if seeds <= MOST_SEEDS_TO_ENUMERATE:
        flipped = (np.arange(2**seeds)[:, None] >> np.arange(seeds)) & 1
    else:
        flipped = np.random.default_rng(0).integers(2, size=(SAMPLED_FLIPS + 1, seeds), dtype="i1")
        flipped[0] = 0  # counting the observed signs keeps a sampled test valid
    return np.asarray(1 - 2 * flipped, dtype=np.int8)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust a family of p-values. NaN stands for a test that was not made, and stays NaN."""
    tested = sorted((p, place) for place, p in enumerate(p_values) if not math.isnan(p))
    adjusted, highest = [math.nan] * len(p_values), 0.0
    for rank, (p, place) in enumerate(tested):
        highest = max(highest, min(1.0, p * (len(tested) - rank)))
        adjusted[place] = highest
    return adjusted


def t_test_power(effect_size: float, seeds: int, alpha: float) -> float:
    """Return the power of a two-sided one-sample t-test, for an effect in standard deviations."""
    critical, shift = stats.t.isf(alpha / 2, seeds - 1), effect_size * math.sqrt(seeds)
    return float(stats.nct.sf(critical, seeds - 1, [shift, -shift]).sum())


def seeds_for_exact_test(alpha: float) -> int:
    """Return the fewest seeds whose smallest sign-flip p-value, 2 / 2^n, is at most `alpha`."""
    return math.ceil(math.log2(2 / alpha))


def seeds_needed(effect: float, sd: float, alpha: float = ALPHA) -> float:
    """Return the seeds that detect `effect` with 80% power; infinite if over a thousand."""
    if math.isnan(sd) or effect == sd == 0:
        return math.nan
    candidates = range(seeds_for_exact_test(alpha), MOST_SEEDS_TO_SUGGEST + 1)
    size = abs(effect) / max(sd, abs(effect) / 100)  # nct fails on enormous effects
    place = bisect_left(candidates, True, key=lambda n: t_test_power(size, n, alpha) >= POWER)
    return candidates[place] if place < len(candidates) else math.inf


def exact_interval(successes: int, trials: int) -> tuple[float, float]:
    """Return the Clopper-Pearson 95% interval of a proportion."""
    if not trials:
        return math.nan, math.nan
    low, high = stats.binomtest(successes, trials).proportion_ci(1 - ALPHA, method="exact")
    return float(low), float(high)


def discordant_p(only_first: int, only_second: int) -> float:
    """Compare two success rates on the seeds where they differ."""
    discordant = only_first + only_second
    return float(stats.binomtest(only_first, discordant).pvalue) if discordant else math.nan


def censored_median(times: Floats, reached: NDArray[np.bool_]) -> Median:
    """Return the median time, where a run that never `reached` gives only a lower bound."""
    if not len(times):
        return Median(math.nan, False)
    at_least = float(np.median(times))
    return Median(at_least, bool(np.median(np.where(reached, times, np.inf)) > at_least))
