"""A switch or a seed that does nothing, and the verdict on each effect."""

import math

import pytest

from ablate.analysis import estimate_effects, judge_claims, summarise
from ablate.config.plan import Claim
from tests.support.open_ended import METRIC, learning, logged, script_plan
from tests.support.simulation import (
    BY_FINAL,
    factorial_plan,
    named_plan,
    results_from,
    runs_from,
    simulate,
)

INFERENCE = ["low", "high", "p", "p_holm", "seeds_needed", "p_solve_rate"]


def effects_of(results):
    return estimate_effects(results.plan, results.runs, results.curves).set_index("effect")


def not_estimable(results):
    effects = effects_of(results)
    return set(effects.index[effects["verdict"] == "not estimable"])


def without_r(variant, seed):
    return {METRIC: learning(variant.rstrip("-R"), seed, gain=0.05 * ("-N" in variant))}


def test_an_idle_switch_has_no_numbers_and_changes_no_other_effect():
    results = logged(script_plan(seeds=8), without_r)
    checked, unchecked = effects_of(results), estimate_effects(results.plan, results.runs)
    idle = ["R", "N x R", "Net-R vs Net", "R with N off", "R with N on"]
    assert not_estimable(results) == set(idle)
    assert checked.loc[idle, ["difference", *INFERENCE]].isna().all(axis=None)
    assert checked.drop(idle).equals(unchecked.set_index("effect").drop(idle))
    assert checked.loc["N", ["verdict", "p_holm"]].tolist() == ["helps", 2 * 2 / 2**8]


def test_an_idle_switch_has_no_ratio_of_one():
    results = logged(script_plan("R", 8, threshold=0.7), without_r)
    assert math.isnan(effects_of(results).loc["R", "ratio"])


@pytest.mark.parametrize(
    ("metric", "values", "is_idle"),
    [
        ("eval_runtime", learning, True),
        ("eval_loss_runtime", learning, True),
        ("lr", lambda variant, seed: learning(variant), True),
        ("aux_loss_coef", lambda variant, seed: dict.fromkeys([1, 2], len(variant)), True),
        ("aux_loss", lambda variant, seed: learning(seed) if "R" in variant else {}, True),
        ("train_loss", learning, False),
    ],
)
def test_only_a_measure_of_learning_tells_two_variants_apart(metric, values, is_idle):
    results = logged(script_plan("R"), lambda v, s: without_r(v, s) | {metric: values(v, s)})
    assert not_estimable(results) == ({"R"} if is_idle else set())


def test_one_seed_that_differs_is_enough_and_a_missing_one_is_not():
    def log(last):
        return lambda v, seed: last if (v, seed) == ("Net-R", 4) else without_r(v, seed)

    assert not_estimable(logged(script_plan("R"), log({}))) == {"R"}
    assert not not_estimable(logged(script_plan("R"), log({METRIC: learning("other")})))


def test_a_switch_that_needs_another_keeps_its_main_effect():
    results = logged(script_plan(), lambda v, s: {METRIC: learning(v.replace("-R", ""), s)})
    assert not_estimable(results) == {"Net-R vs Net", "R with N off"}


def test_seeds_with_one_curve_give_a_difference_and_nothing_more():
    claims = [
        Claim(text="", task=METRIC, variant="fixed", **claim)
        for claim in ({"expect": "better"}, {"expect": "best"}, {"expect": "similar", "within": 1})
    ]

    def log(variant, seed):
        if variant == "fixed":
            return {METRIC: {1: 0.5, 2: 0.7, 4: 0.95}, "time": learning(seed)}
        return {METRIC: learning(variant, seed, gain=0.05 * (variant == "other"))}

    results = logged(script_plan(["base", "fixed", "other"], 10, claims=claims), log)
    effects = effects_of(results)
    base = sum(log("base", seed)[METRIC][4] for seed in range(10)) / 10
    assert effects["verdict"].tolist() == ["not estimable", "helps"]
    assert effects.loc["fixed vs base", "difference"] == pytest.approx(0.95 - base)
    assert effects.loc["fixed vs base", INFERENCE].isna().all()
    summary = summarise(results.plan, results.runs, results.curves)
    assert summary["final_sd"].isna().tolist() == [False, True, False]
    assert {verdict.ruling for verdict in judge_claims(results)} == {"inconclusive"}


@pytest.mark.parametrize(("score", "verdict"), [(1.0, "helps"), (0.97, "not estimable")])
def test_a_perfect_score_on_every_seed_is_a_result(score, verdict):
    def log(variant, seed):
        return {METRIC: {0: score} if variant == "B" else learning(seed, steps=[0])}

    assert effects_of(logged(script_plan(["A", "B"], 6), log))["verdict"].tolist() == [verdict]


def test_verdicts_on_planted_effects():
    verdicts = effects_of(simulate(factorial_plan(), {"M": 0.5, "S": 2}, spread=0.1))["verdict"]
    assert verdicts[["M", "S", "D"]].tolist() == ["helps", "hurts", "negligible"]
    assert set(effects_of(simulate(factorial_plan(seeds=2), {"M": 0.5}))["verdict"]) == {"open"}


@pytest.mark.parametrize(
    ("seeds", "solved", "verdict"),
    [(10, 0, "not estimable"), (10, 1, "not estimable"), (10, 3, "open"), (100, 8, "helps")],
)
def test_sides_that_are_nearly_always_capped(seeds, solved, verdict):
    plan = named_plan(["A", "B"], seeds)
    runs = runs_from(plan, lambda v, seed: 500 if v == "B" and seed < solved else "unsolved")
    assert estimate_effects(plan, runs)["verdict"].tolist() == [verdict]


def test_accuracies_that_tie_by_chance_cost_their_pair_and_not_the_main_effects():
    once = BY_FINAL.model_copy(update={"budget": 100})
    plan = factorial_plan("MS", 3, once)
    errors = {"Net": [20, 22, 21], "Net-M": [9, 9, 9], "Net-S": [21, 23, 20], "Net-MS": [8, 11, 10]}
    verdicts = effects_of(results_from(plan, lambda v, task, seed, steps: [errors[v][seed] / 400]))
    assert verdicts.loc[["M", "Net-M vs Net"], "verdict"].tolist() == ["helps", "not estimable"]
