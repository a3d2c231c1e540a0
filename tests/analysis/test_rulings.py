"""Verdicts from few seeds, from seeds that are not shared, and over several tasks."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from ablate import load_results
from ablate.analysis import estimate_effects
from ablate.analysis.results.tables import Results
from ablate.analysis.study import Analysis
from tests.support.simulation import (
    BY_FINAL,
    TO_SOLVE,
    centred_noise,
    factorial_plan,
    named_plan,
    runs_from,
)
from tests.test_published import PUBLISHED


def pair(first, second, goal=BY_FINAL, **fields):
    plan = named_plan("AB", len(first), goal, **fields)
    runs = runs_from(plan, lambda variant, seed: {"A": first, "B": second}[variant][seed])
    return estimate_effects(plan, runs).iloc[0]


def noisy(plan, gains, spread=1.0):
    """A key such as "SD" applies when both are on."""
    noise = centred_noise(plan, spread)

    def score(variant, seed):
        gain = sum(g for key, g in gains.items() if set(key) <= set(variant[4:]))
        return 100 + seed - gain + noise(variant, seed)

    return runs_from(plan, score)


@pytest.mark.parametrize(("seeds", "basis"), [(3, "t"), (7, "t"), (8, "exact")])
def test_the_t_test_rules_until_the_exact_one_can_reach_the_familys_level(seeds, basis):
    plan = factorial_plan(seeds=seeds, goal=BY_FINAL)
    runs = noisy(plan, {"M": 20, "D": -20})
    main = estimate_effects(plan, runs).iloc[:3]
    by_seed = [
        runs.groupby([runs["variant"].str.contains(s), "seed"])["final"].mean() for s in "MSD"
    ]
    by_t = [stats.ttest_rel(each[True], each[False]).pvalue for each in by_seed]
    assert main["p_t"].tolist() == pytest.approx(by_t)
    expected = multipletests(by_t if basis == "t" else main["p"], method="holm")[1]
    assert main["p_adjusted"].tolist() == pytest.approx(np.minimum(expected / 0.8, 1))
    assert main["p"].min() == 2 / 2**seeds
    assert main["verdict"].tolist() == ["helps", "open", "hurts"]
    assert set(main["basis"]) == {basis}


@pytest.mark.parametrize(
    ("first", "second", "goal", "doubt"),
    [
        ([10, 11], [1, 2.1], BY_FINAL, "too few seeds"),
        ([10, 11, 12], [1, 2, 3], BY_FINAL, "no spread"),
        ([10, 11, 12, "diverged"], [1, 2.1, 3, 4], BY_FINAL, "irregular runs"),
        ([10, 11, 12, np.nan], [1, 2.1, 3, 4], BY_FINAL, "irregular runs"),
        ([3900, 3800, "unsolved", 3700], [100, 110, 105, 100], TO_SOLVE, "irregular runs"),
        ([10, 10.01, 10, 9.99, 10], [9, 8, 9.8, 8.5, 7.9], BY_FINAL, "lopsided noise"),
    ],
)
def test_what_the_t_test_cannot_be_trusted_with_stays_open(first, second, goal, doubt):
    effect = pair(first, second, goal)
    assert not effect["p_t"] > 0.05
    assert (effect["verdict"], effect["doubt"]) == ("open", doubt)


@pytest.mark.parametrize("noisy_side", [[2, 1, 2.8, 1.5, 0.9], [9, 8.8, 9.4, 9.1, 7.6]])
def test_unlike_spreads_hold_back_neither_a_large_effect_nor_one_along_the_tail(noisy_side):
    assert pair([10, 10.01, 10, 9.99, 10], noisy_side)["verdict"] == "helps"


@pytest.mark.parametrize(
    ("within", "verdict"), [(None, "open"), (0.3, "open"), (0.4, "negligible")]
)
def test_negligible_takes_a_margin_that_holds_the_whole_interval(within, verdict):
    effect = pair([1, 2, 3], [1.1, 1.9, 3.1], within={"copy": within} if within else {})
    assert 0.3 < effect["high"] < 0.4
    assert effect["verdict"] == verdict


def test_variants_on_different_seeds_are_compared_by_welchs_test():
    first, second = [10, 11, 12.5, 9], [3, 1, 4, 1.5, 2, 6]
    effect = pair(first + ["missing"] * 6, ["missing"] * 4 + second)
    welch = stats.ttest_ind(second, first, equal_var=False)
    assert [effect["low"], effect["high"]] == pytest.approx(welch.confidence_interval())
    assert effect["p"] == pytest.approx(welch.pvalue)
    assert effect[["verdict", "basis", "paired", "seeds"]].tolist() == ["helps", "t", False, 4]


def test_variants_that_share_seeds_stay_paired_within_an_unpaired_effect():
    plan = factorial_plan("MS", 10, BY_FINAL)
    runs = noisy(plan, {"M": 9})
    runs = runs[runs["variant"].str.contains("M") == (runs["seed"] < 5)]
    by_seed = runs.groupby("seed")["final"].mean()
    welch = stats.ttest_ind(by_seed[:5], by_seed[5:], equal_var=False)
    assert estimate_effects(plan, runs)["p"].iloc[0] == pytest.approx(welch.pvalue)


@pytest.mark.parametrize(
    ("gains", "where"),
    [
        ({"D": 9, "SD": -9}, "helps where S is off"),
        ({"D": 9, "SD": -18}, "helps where S is off; hurts where S is on"),
        ({"D": 9, "SD": 9}, ""),
    ],
)
def test_a_switch_that_acts_at_one_level_of_another_says_so(gains, where):
    plan = factorial_plan(seeds=5, goal=BY_FINAL)
    effects = estimate_effects(plan, noisy(plan, gains)).set_index("effect")
    assert effects.loc[["M", "D"], "where"].tolist() == ["", where]


def test_in_the_published_study_d_helps_where_s_is_off():
    results = load_results(f"source='{PUBLISHED / 'paper'}'")
    effects = estimate_effects(results.plan, results.runs).set_index(["task", "effect"])
    assert "helps where S is off" in effects.loc[("repeat_copy", "D"), "where"]


def test_the_overall_effect_is_the_mean_probability_of_improvement():
    higher = BY_FINAL.model_copy(update={"direction": "max"})
    plan = factorial_plan("MS", 8, tasks={"copy": BY_FINAL, "sort": higher})
    runs = noisy(plan, {"M": 5}).round()  # with ties
    runs.loc[runs["task"] == "sort", "final"] *= -1000
    overall = Analysis(Results(plan, runs.assign(steps=1), pd.DataFrame(), pd.DataFrame())).overall
    scores = {key: group["final"] for key, group in runs.groupby(["task", "variant"])}
    chances = [
        stats.mannwhitneyu(sign * scores[task, on], sign * scores[task, off]).statistic / 64
        for task, sign in (("copy", -1), ("sort", 1))
        for on, off in (("Net-M", "Net"), ("Net-MS", "Net-S"))
    ]
    assert overall[0].probability == pytest.approx(np.mean(chances))
    assert [each.effect.verdict.ruling for each in overall] == ["helps", "open"]


@pytest.mark.parametrize(
    ("score", "expected"),
    [("area", (3, "not estimable", "")), ("best", (4, "open", "irregular runs"))],
)
def test_a_run_that_ended_well_without_a_score_bars_the_t_test(score, expected):
    """It takes `worst`, unless it is an area that a loss below 0 has left without a logarithm."""
    plan = named_plan("AB", 4, BY_FINAL.model_copy(update={"score": score, "worst": 9.0}))
    runs = runs_from(plan, lambda variant, seed: 1.0)
    runs["score"] = (runs["variant"] == "B") * (8 + runs["seed"] / 100) + runs["seed"] / 10
    runs.loc[runs.index[-1], "score"] = float("nan")
    effect = estimate_effects(plan, runs).iloc[0]
    assert (effect["seeds"], effect["verdict"], effect["doubt"]) == expected


@pytest.mark.filterwarnings("error")
def test_a_loss_that_has_blown_up_keeps_the_sign_of_its_skew():
    plan = named_plan("AB", 4, BY_FINAL)
    runs = runs_from(plan, lambda variant, seed: 1e150 if (variant, seed) == ("B", 3) else seed)
    (effect,) = Analysis(Results(plan, runs.assign(steps=1), *[pd.DataFrame()] * 2)).effects
    assert effect.skew > 0 and effect.verdict.ruling == "open"
