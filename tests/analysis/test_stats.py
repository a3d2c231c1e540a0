import math

import numpy as np
import pytest
from scipy import stats as scipy_stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.power import TTestPower
from statsmodels.stats.proportion import proportion_confint

from ablate.analysis import stats


def sample(size, shift=0.5):
    return np.random.default_rng(size).normal(shift, 1, size)


def scipy_sign_flip_p(values):
    options = {"permutation_type": "samples", "n_resamples": np.inf}
    return scipy_stats.permutation_test((values,), np.mean, **options).pvalue


@pytest.mark.parametrize("size", [2, 3, 10, 40])
def test_interval_is_scipys_t_interval(size):
    values = sample(size)
    estimate = stats.estimate(values)
    expected = scipy_stats.ttest_1samp(values, 0).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("values", [[], [0.3], [0.0] * 6, [0.1 + 0.2, 0.3, 0.3]])
def test_no_interval_without_a_spread(values):
    estimate = stats.estimate(np.array(values))
    assert math.isnan(estimate.low) and math.isnan(estimate.high)


@pytest.mark.parametrize(
    "values",
    [
        *map(sample, [2, 3, 6, 10, 17]),
        -sample(7),
        np.array([0, 0, 0.1, 0.2, -0.3, 0.3, 0.7]),
        np.array([0.1, 0.2, -0.3]),
        np.zeros(4),
    ],
)
def test_sign_flip_is_scipys_permutation_test(values):
    assert stats.sign_flip_p(values) == pytest.approx(scipy_sign_flip_p(values))


@pytest.mark.parametrize(
    ("seeds", "smallest"), [(1, 1), (3, 0.25), (5, 0.0625), (10, 2 / 1024), (30, 2**-29)]
)
def test_smallest_p_that_seeds_allow(seeds, smallest):
    assert stats.sign_flip_p(np.arange(1.0, seeds + 1)) == smallest


@pytest.mark.parametrize(("seeds", "error"), [(27, 1e-12), (30, 1e-12), (31, 0.007)])
def test_flips_of_equal_sizes_are_the_sign_test(seeds, error):
    signs = np.where(np.arange(seeds) < 20, 0.1, -0.1)
    exact = scipy_stats.binomtest(20, seeds).pvalue
    assert stats.sign_flip_p(signs) == pytest.approx(exact, abs=error)


def test_sampled_flips_never_give_zero():
    assert 0 < stats.sign_flip_p(np.ones(60)) < 1e-4


@pytest.mark.parametrize("size", [1, 3, 4, 9, 30])
def test_holm_agrees_with_statsmodels(size):
    for p_values in np.random.default_rng(0).beta(0.3, 1, (10, size)).round(2):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("gc.collect", int)  # statsmodels collects on each call, which is slow
            expected = multipletests(p_values, method="holm")[1]
        assert stats.holm(p_values.tolist()) == pytest.approx(expected)


def test_holm_does_not_count_a_test_that_was_not_made():
    adjusted = stats.holm([0.01, math.nan, 0.04])
    assert adjusted == pytest.approx([0.02, math.nan, 0.04], nan_ok=True)


@pytest.mark.parametrize("alpha", [0.05, 0.05 / 3])
@pytest.mark.parametrize("size", [0.15, 0.3, 0.5, 1.0])
def test_power_and_seeds_needed_agree_with_statsmodels(size, alpha):
    power = TTestPower()
    assert stats.t_test_power(size, 10, alpha) == pytest.approx(power.power(size, 10, alpha))
    needed = math.ceil(power.solve_power(size, alpha=alpha, power=0.8))
    assert stats.seeds_needed(-2 * size, 2.0, alpha) == needed


@pytest.mark.parametrize(("family", "seeds"), [(1, 6), (3, 7), (4, 8), (7, 9)])
def test_a_huge_effect_needs_three_seeds_and_the_exact_test_more(family, seeds):
    assert stats.seeds_for_exact_test(0.05 / family) == seeds
    assert stats.seeds_needed(5.0, 1e-9, 0.05 / family) == 3


def test_a_tiny_effect_needs_more_seeds_than_are_worth_suggesting():
    assert stats.seeds_needed(0.01, 1.0) == math.inf


@pytest.mark.parametrize(("solved", "runs"), [(0, 10), (3, 3), (5, 5), (7, 10)])
def test_solve_rate_interval_is_clopper_pearson(solved, runs):
    expected = proportion_confint(solved, runs, method="beta")
    assert stats.exact_interval(solved, runs) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([100, 300, 900], (300, False)),
        ([100, 900, 900], (900, True)),
        ([100, 200, 300, 900], (250, False)),
        ([100, 300, 900, 900], (600, True)),
    ],
)
def test_median_is_a_lower_bound_where_censored_runs_decide_it(times, expected):
    times = np.array(times, dtype=float)
    assert stats.censored_median(times, times < 900) == expected
