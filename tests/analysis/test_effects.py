import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats as scipy_stats
from statsmodels.stats.multitest import multipletests

from ablate.analysis import estimate_effects
from ablate.config.plan import Variant
from tests.support.simulation import BY_FINAL, factorial_plan, named_plan, planted, runs_from


def effects_of(plan, score):
    return estimate_effects(plan, runs_from(plan, score)).set_index("effect")


def noisy(plan, ratios, spread=0.2):
    typical, random = planted(plan, ratios), np.random.default_rng(0)
    return lambda variant, seed: typical[variant] * random.lognormal(0, spread)


def test_planted_ratios_come_back_and_seed_luck_cancels():
    plan = factorial_plan(seeds=3, baselines=["LSTM"])
    typical = planted(plan, {"M": 0.5, "SD": 0.25, "LSTM": 3}, base=200)
    ratios = effects_of(plan, lambda variant, seed: typical[variant] * (1 + seed))["ratio"]
    expected = {
        "M": 0.5,
        "S": 0.5,
        "D": 0.5,  # S and D each help in half of the settings
        "M x S": 1,
        "M x D": 1,
        "S x D": 0.25,
        "M x S x D": 1,
        "Net-MSD vs Net": 0.125,
        "Net-S vs Net": 1,
        "LSTM vs Net": 3,
        "S with M off, D off": 1,
        "S with M on, D on": 0.25,
    }
    assert ratios[list(expected)].to_dict() == pytest.approx(expected)


def test_effects_are_the_coefficients_of_a_regression():
    plan = factorial_plan()
    runs = runs_from(plan, noisy(plan, {"M": 0.6, "SD": 0.5, "MSD": 1.5}))
    codes = {s: np.where(runs["variant"].str.contains(s), 0.5, -0.5) for s in "MSD"}
    data = pd.DataFrame(codes | {"y": np.log(runs["solved_step"])})
    fitted = smf.ols("y ~ M * S * D", data).fit().params.drop("Intercept")
    ratios = estimate_effects(plan, runs).set_index("effect")["ratio"]
    for term, coefficient in fitted.items():
        assert ratios[term.replace(":", " x ")] == pytest.approx(math.exp(coefficient))


def test_unsolved_and_diverged_runs_count_as_the_budget():
    steps = {"A": [1000, 2000, 500, 4000], "B": [500, "unsolved", "diverged", 1000]}
    effect = effects_of(named_plan(["A", "B"], 4), lambda v, seed: steps[v][seed]).loc["B vs A"]
    logs = np.log([1 / 2, 2, 8, 1 / 4])
    interval = np.exp(scipy_stats.ttest_1samp(logs, 0).confidence_interval())
    assert effect["ratio"] == pytest.approx(2 ** (1 / 4))
    assert [effect["low"], effect["high"]] == pytest.approx(interval)
    assert (effect["seeds"], effect["mostly_capped"]) == (4, False)


def test_holm_is_applied_within_each_family():
    plan = factorial_plan(baselines=["LSTM"])
    effects = effects_of(plan, noisy(plan, {"M": 0.8, "SD": 0.8}))
    sizes = effects["family"].value_counts().to_dict()
    assert sizes == {"main": 3, "interaction": 4, "pair": 8, "conditional": 12}
    # The baseline has a row in the answer, and so is corrected with the switches.
    effects.loc["LSTM vs Net", "family"] = "main"
    for _, family in effects.groupby("family"):
        expected = multipletests(family["p"], method="holm")[1]
        assert family["p_holm"].to_numpy() == pytest.approx(expected)


def test_a_missing_run_costs_its_seed_only_where_it_is_needed():
    plan = factorial_plan()
    score = noisy(plan, {})
    effects = effects_of(plan, lambda v, s: "missing" if (v, s) == ("Net-MS", 4) else score(v, s))
    rows = effects.loc[["M", "Net-MS vs Net", "Net-D vs Net"], ["seeds", "seeds_left_out"]]
    assert rows.to_numpy().tolist() == [[9, "4"], [9, "4"], [10, ""]]


def test_runs_that_all_tie_at_the_budget_show_no_effect():
    effects = effects_of(factorial_plan(), lambda variant, seed: "unsolved")
    assert (effects["ratio"] == 1).all() and (effects["p"] == 1).all()
    assert effects[["low", "high", "seeds_needed"]].isna().all(axis=None)
    assert effects["mostly_capped"].all()


def test_solve_rates_are_compared_on_the_seeds_where_they_differ():
    def score(variant, seed):
        return "unsolved" if variant == "A" and seed < 7 else 1000

    effect = effects_of(named_plan(["A", "B"]), score).loc["B vs A"]
    assert effect["p_solve_rate"] == pytest.approx(2 / 2**7)


@pytest.mark.parametrize(
    ("design", "reference", "expected"),
    [
        ("add_one", "Net", {"Net-M": 0.5, "Net-S": 2, "Net-D": 1}),
        ("leave_one_out", "Net-MSD", {"Net-SD": 2, "Net-MD": 0.5, "Net-MS": 1}),
        ("factorial", "Net", {"Net-M": 0.5, "Net-S": 2, "Net-MS": 1}),
    ],
)
def test_designs_short_of_a_full_factorial_get_pairs(design, reference, expected):
    variants = [v for v in factorial_plan().variants if v.name in (reference, *expected)]
    plan = factorial_plan(design=design, reference=reference, variants=variants)
    typical = planted(plan, {"M": 0.5, "S": 2})
    ratios = effects_of(plan, lambda variant, seed: typical[variant])["ratio"]
    pairs = {f"{name} vs {reference}": ratio for name, ratio in expected.items()}
    assert ratios.to_dict() == pytest.approx(pairs)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [("ab", {"norm (b vs a)": 2}), ("abc", {"b vs a": 2, "c vs a": 3})],
)
def test_a_factor_with_named_levels(levels, expected):
    variants = [Variant(name=level, role="design", levels={"norm": level}) for level in levels]
    plan = factorial_plan(factors={"norm": list(levels)}, variants=variants, reference="a")
    ratios = effects_of(plan, lambda variant, seed: 100 * (1 + levels.index(variant)))["ratio"]
    assert ratios.to_dict() == pytest.approx(expected)


def test_a_final_metric_gives_differences():
    plan = factorial_plan("MS", goal=BY_FINAL)
    final = {"Net": 10, "Net-M": 7, "Net-S": 11, "Net-MS": 4}
    effects = effects_of(plan, lambda variant, seed: final[variant] + seed)
    assert effects.loc[["M", "S", "M x S"], "difference"].tolist() == [-5, -1, -4]
    assert effects["ratio"].isna().all()


@pytest.mark.parametrize(("worst", "seeds", "difference"), [(100, 3, 32), (None, 3, 3)])
def test_a_diverged_run_takes_the_worst_value_or_is_left_out_of_the_size(worst, seeds, difference):
    plan = named_plan(["A", "B"], 3, BY_FINAL.model_copy(update={"worst": worst}))
    final = {"A": [10, 10, 10], "B": [12, 14, "diverged"]}
    effect = effects_of(plan, lambda variant, seed: final[variant][seed]).loc["B vs A"]
    assert (effect["seeds"], effect["difference"]) == (seeds, difference)


@pytest.mark.parametrize("seeds", [3, 5])
def test_few_seeds_with_capped_runs_settle_nothing_and_ask_for_more(seeds):
    plan = factorial_plan(seeds=seeds)
    effects = effects_of(plan, noisy(plan, {"M": 0.1, "Net": 9}, spread=0.01))
    assert effects["p"].min() == 2 / 2**seeds
    assert effects.loc["M", "seeds_needed"] == 8  # the fewest that pass Holm for three at 0.04
