"""One error rate for a report's first screen, and runs that fail rarely."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ablate.analysis import estimate_effects
from ablate.analysis.answers import rule_on_tasks
from ablate.analysis.scores import score_runs
from ablate.analysis.stats import have_tails, missed_rate
from tests.support.error_rates import error_rates, noises
from tests.support.simulation import BY_FINAL, factorial_plan, named_plan, runs_from

NOISE = np.random.default_rng(0).normal(size=(12, 8))


def factorial(gain):
    plan = factorial_plan(seeds=5, goal=BY_FINAL)
    places = {variant.name: place for place, variant in enumerate(plan.variants)}
    runs = runs_from(plan, lambda v, seed: NOISE[seed, places[v]] - gain * ("M" in v))
    effects = estimate_effects(plan, runs)
    least = effects.loc[effects.groupby("family")["p_t"].idxmin()].set_index("family")
    return least["p_adjusted"], least["p_t"] * effects["family"].value_counts()


@pytest.mark.parametrize(("gain", "details"), [(0.7, 0.04 / 3), (9, 1)])
def test_families_share_the_level_and_details_get_all_of_it_behind_a_verdict(gain, details):
    adjusted, within_family = factorial(gain)
    shares = pd.Series({"main": 0.8, "interaction": 0.16, "pair": details, "conditional": details})
    assert adjusted.to_dict() == pytest.approx((within_family / shares).clip(upper=1).to_dict())


@pytest.mark.parametrize(("gains", "share"), [([0, 0, 0], 1 / 4), ([30, 30, 30], 1)])
def test_tasks_share_the_level_until_they_have_verdicts(gains, share):
    plan = named_plan("AB", 8, BY_FINAL, tasks=dict.fromkeys("xyz", BY_FINAL))
    runs = runs_from(plan, lambda v, seed: NOISE[seed, "AB".index(v)])
    runs["final"] -= runs["task"].map(dict(zip("xyz", gains, strict=True))) * (
        runs["variant"] == "B"
    )
    effects, overall = rule_on_tasks(plan, {task: score_runs(plan, runs, task) for task in "xyz"})
    assert [e.share for e in [*effects, overall[0].effect]] == [share] * 4


@pytest.mark.parametrize(
    ("seeds", "verdict", "doubt"), [(5, "open", "rare failures"), (8, "helps", "")]
)
def test_a_failure_of_a_third_variant_leaves_a_pair_to_the_exact_test(seeds, verdict, doubt):
    plan = named_plan("ABC", seeds, BY_FINAL)
    runs = runs_from(plan, lambda v, seed: NOISE[seed, "ABC".index(v)] - 9 * (v == "B"))
    assert estimate_effects(plan, runs)["verdict"][0] == "helps"
    runs.loc[(runs["variant"] == "C") & (runs["seed"] == 2), "final"] = 100
    assert estimate_effects(plan, runs).loc[0, ["verdict", "doubt"]].tolist() == [verdict, doubt]


def test_a_tail_is_a_far_run_and_not_a_wider_spread_or_a_tie():
    columns = {
        (1.0, 1.1, 0.9, 1.05, 0.95): False,
        (1.0, 1.1, 0.9, 30.0, 31.0): True,
        (-40.0, 10.0, 0.0, 55.0, -20.0): False,
        (1.0, 1.0, 1.0, 1.0, 1.1): False,
        (1.0, 1.0, 1.0, np.nan, -9.0): True,
        (1.0, 99.0, np.nan, np.nan, np.nan): False,
        (2.0, 2.1, 1.9, 2.05, 1.95): False,
    }
    assert have_tails(np.array([*columns]).T).tolist() == [*columns.values()]


@pytest.mark.parametrize(("shape", "most"), [((3, 2), 0.02), ((3, 8), 0.002), ((5, 2), 0.003)])
def test_normal_noise_is_seldom_taken_for_a_tail(shape, most):
    draws = np.random.default_rng(0).normal(size=(2000, *shape))
    assert np.mean([have_tails(each).any() for each in draws]) <= most


def test_the_rate_of_failure_that_seeds_can_miss():
    assert stats.binom.pmf(0, 5, missed_rate(5)) == pytest.approx(0.05)


@pytest.mark.slow
def test_a_screen_finds_a_large_effect_from_half_the_runs():
    rates = error_rates.ideas(noises.independent, 4, None, 300)
    assert rates["found"] >= 0.85 and rates["runs"] <= 24
    assert error_rates.ideas(noises.one_noisier, 0, None, 300)["false"] <= 0.08


@pytest.mark.slow
def test_real_failures_seldom_give_the_median_pair_a_false_verdict():
    assert np.median(error_rates.shifted_pair_rates(5, 30)) < 0.1
