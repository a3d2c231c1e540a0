"""Which runs `seeds: auto` asks for, and its rulings, with no training."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ablate.analysis import estimate_effects
from ablate.analysis.results.curves import results_from_curves
from ablate.analysis.results.tables import CURVE_COLUMNS, Results
from ablate.analysis.study import Analysis
from ablate.config.adaptive import Looks, level_for, looks_up_to, simulated_level
from ablate.config.goal import open_goal
from ablate.config.plan import Claim
from ablate.errors import InputError
from ablate.study.allocation import SeedAllocator
from tests.support.simulation import (
    BY_FINAL,
    TO_SOLVE,
    factorial_plan,
    named_plan,
    results_from,
    runs_from,
)

LOOKS = Looks(at=looks_up_to(40), level=level_for(40))


def planted(plan, gains, spread=1.0):
    random = np.random.default_rng(0)
    noise = {(v.name, seed): random.normal(0, spread) for seed in plan.seeds for v in plan.variants}
    return lambda v, seed: 50 + noise[v, seed] - sum(g for key, g in gains.items() if key in v)


def follow(plan, score, seconds=1.0):
    """Return the allotment and the analysis at the end."""
    allotment = SeedAllocator(plan, plan.looks)
    while True:
        so_far = allotment.apply(plan)
        runs = runs_from(so_far, score).assign(steps=1, seconds_per_step=seconds)
        analysis = Analysis(Results(so_far, runs, pd.DataFrame(), pd.DataFrame()))
        if not allotment.extend(analysis, 0):
            return allotment, analysis


def auto(names="ABC", goal=BY_FINAL, fields={}, **looks):  # noqa: B006
    return named_plan(names, 40, goal, looks=LOOKS.model_copy(update=looks), **fields)


def test_the_looks_and_their_level():
    assert (LOOKS.at, LOOKS.level) == ([3, 5, 8, 12, 18, 27, 40], 0.0101)
    assert simulated_level(LOOKS.at) == pytest.approx(0.0101, abs=0.0005)
    assert (looks_up_to(10), level_for(3)) == ([3, 5, 8, 10], 0.05)
    # Pocock (1977) gives 0.0221 for three equal groups and 0.0158 for five.
    assert simulated_level([100, 200, 300]) == pytest.approx(0.0221, abs=0.0007)
    assert simulated_level([100, 200, 300, 400, 500]) == pytest.approx(0.0158, abs=0.0007)


def test_seeds_go_only_where_a_comparison_is_open():
    plan = auto()
    allotment, analysis = follow(plan, planted(plan, {"B": 100}))
    assert allotment.allotted == {"copy": {"A": 40, "B": 3, "C": 40}}
    assert [(e.verdict.ruling, e.seeds) for e in analysis.effects] == [("helps", 3), ("open", 40)]


def test_a_ruling_stands_at_the_first_look_that_passes_its_share_of_the_level():
    plan = auto()
    differences = np.resize([-3, -1, -2, -2.2, -1.8], 40)
    runs = runs_from(plan, lambda variant, seed: 9 * seed + (variant == "B") * differences[seed])
    effect = estimate_effects(plan, runs).iloc[0]
    tests = {n: stats.ttest_1samp(differences[:n], 0) for n in LOOKS.at}
    first = next(n for n, test in tests.items() if test.pvalue <= 0.0101 / 2)
    assert first == effect["seeds"] == 5
    assert (effect["verdict"], effect["basis"]) == ("helps", "t")
    assert effect["p_adjusted"] == pytest.approx(2 * tests[first].pvalue)
    interval = tests[first].confidence_interval(1 - 0.0101 / 2)
    assert [effect["low"], effect["high"]] == pytest.approx(interval)


def test_seeds_between_looks_are_not_peeked_at():
    plan = auto("AB")
    score = planted(plan, {"B": 0.1})
    runs = runs_from(plan, lambda v, seed: score(v, seed) if seed < 11 else "missing")
    assert estimate_effects(plan, runs)["seeds"].tolist() == [8]


def test_a_margin_ends_a_comparison_of_no_effect():
    plan = auto("AB", fields={"within": {"copy": 2}})
    allotment, analysis = follow(plan, planted(plan, {}))
    assert analysis.effects[0].verdict.ruling == "negligible"
    assert allotment.allotted["copy"]["B"] == analysis.effects[0].seeds < 40


def test_a_comparison_waits_for_a_run_that_failed_and_the_others_go_on():
    plan = auto()
    score = planted(plan, {})
    allotment, _ = follow(plan, lambda v, s: "missing" if (v, s) == ("B", 4) else score(v, s))
    assert allotment.allotted == {"copy": {"A": 40, "B": 5, "C": 40}}


def test_two_variants_that_never_solve_are_given_up_at_five_seeds():
    allotment, analysis = follow(auto("AB", TO_SOLVE), lambda variant, seed: "unsolved")
    assert (allotment.allotted["copy"]["B"], analysis.effects[0].verdict.ruling) == (
        5,
        "not estimable",
    )


def test_a_variant_that_always_diverges_hurts_once_the_exact_test_can_say_so():
    claim = Claim(text="", task="copy", variant="B", expect="better")
    plan = auto("AB", fields={"claims": [claim]})
    allotment, analysis = follow(plan, lambda v, seed: "diverged" if v == "B" else seed)
    assert (allotment.allotted["copy"]["B"], analysis.effects[0].verdict.ruling) == (8, "hurts")
    assert analysis.claims[0].ruling == "contradicted"


def test_a_comparison_that_the_budget_hides_gets_no_more_seeds():
    allotment, analysis = follow(
        auto("AB", TO_SOLVE),
        lambda v, seed: 3800 + 50 * (v == "AB"[seed % 2]) if seed % 3 == 0 else "unsolved",
    )
    assert analysis.effects[0].verdict.reason == "hidden by budget"
    assert allotment.allotted["copy"]["B"] == 8


def test_a_best_claim_with_an_identical_rival_gets_no_more_seeds():
    plan = auto(fields={"claims": [Claim(text="", task="copy", variant="B", expect="best")]})
    results = results_from(
        plan.model_copy(update={"seeds": [0, 1, 2]}),
        lambda v, task, seed, steps: (9 + seed**2 if v == "A" else 1 + seed / 9) * 1000 / steps,
    )
    (claim,) = Analysis(results).claims
    assert (claim.verdict.reason, claim.verdict.is_settled) == ("identical", True)


def test_later_seeds_do_not_hide_three_that_were_lost():
    plan = auto("AB")
    score = planted(plan, {"B": 100})
    _, analysis = follow(plan, lambda v, s: "diverged" if v == "B" and s < 3 else score(v, s))
    (effect,) = analysis.effects
    assert (effect.verdict.ruling, effect.verdict.reason, effect.losses) == (
        "open",
        "lost runs",
        (3, 40, 0, 40),
    )


def scored_once(plan, score):
    """As a function that returns one number is."""
    rows = [(v, task, seed, 1, "accuracy", score(v, seed)) for v, task, seed in plan.run_keys()]
    return results_from_curves(pd.DataFrame(rows, columns=CURVE_COLUMNS), plan)


@pytest.mark.parametrize(
    ("first", "second", "ruling"),
    [
        ([0.5, 0.52, 0.48, 0.51], [0.9, 0.9, 0.9, 0.92], ("helps", 5)),
        ([0.9, 0.9, 0.8, 0.5, 0.52], [0.9, 0.9, 0.8, 0.9, 0.9], ("open", 8)),
        ([0.5, 0.52, 0.48], [0.9], ("not estimable", 8)),
        ([0.5, 0.52, 0.48], [0.5, 0.52, 0.48], ("not estimable", 3)),
    ],
    ids=["seeds tie by chance", "variants tie by chance", "deterministic", "certain twins"],
)
def test_a_tie_that_may_be_chance_gets_more_seeds(first, second, ruling):
    plan = named_plan("AB", 8, open_goal("accuracy", "max"), looks=LOOKS)
    values = {"A": np.resize(first, 8), "B": np.resize(second, 8)}
    (effect,) = Analysis(scored_once(plan, lambda v, seed: values[v][seed])).effects
    assert (effect.verdict.ruling, effect.look) == ruling


@pytest.mark.parametrize(("runs", "seeds"), [(1, [3, 3, 3]), (23, [8, 8, 5]), (24, [8, 8, 8])])
def test_a_look_is_taken_only_if_it_fits_in_the_hours(runs, seeds):
    plan = auto(hours=runs)
    allotment, _ = follow(plan, planted(plan, {}), seconds=3600)
    assert list(allotment.allotted["copy"].values()) == seeds
    assert allotment.is_out_of_hours


@pytest.mark.parametrize(
    ("compare", "trained"),
    [
        (["Net-M"], {"Net", "Net-M"}),
        (["Net-MS vs Net", "LSTM"], {"Net", "Net-MS", "LSTM"}),
        (["claims"], {"Net-S", "Net-MS"}),
        (["M x S"], {"Net", "Net-M", "Net-S", "Net-MS"}),
        (["switches"], {"Net", "Net-M", "Net-S", "Net-MS"}),
    ],
)
def test_only_what_the_named_comparisons_need_is_trained(compare, trained):
    claim = Claim(text="", task="copy", switch="M", given={"S": "on"}, expect="better")
    looks = LOOKS.model_copy(update={"compare": {"": compare}})
    plan = factorial_plan("MS", 40, BY_FINAL, ["LSTM"], looks=looks, claims=[claim])
    _, analysis = follow(plan, planted(plan, {}))
    assert set(analysis.results.runs["variant"]) == trained


def test_a_claim_is_one_test_and_stops_when_it_is_decided():
    claim = Claim(text="", task="copy", variant="C", against="B", expect="better")
    plan = auto(fields={"claims": [claim]}, compare={"copy": ["claims"]})
    allotment, analysis = follow(plan, planted(plan, {"C": 2}))
    (result,) = analysis.claims
    assert (result.ruling, result.evidence[0].family_size) == ("supported", 1)
    assert allotment.allotted["copy"] == {"A": 0} | dict.fromkeys("BC", result.evidence[0].seeds)


@pytest.mark.parametrize(
    ("compare", "message"),
    [
        ({"": ["B vs  A"]}, "no comparison B vs  A. Did you mean B vs A?"),
        ({"cpy": ["B"]}, "cpy is not a task. Did you mean copy?"),
        ({"copy": ["claims"]}, "no comparison claims on copy"),
    ],
)
def test_a_comparison_that_does_not_exist_is_refused(compare, message):
    plan = auto(compare=compare)
    with pytest.raises(InputError, match=message):
        SeedAllocator(plan, plan.looks)
