import math

import numpy as np
import pandas as pd
import pytest

from ablate.analysis import judge_claims
from ablate.analysis.results.tables import MEASUREMENT_COLUMNS, Results
from ablate.config.plan import Claim
from tests.support.simulation import BY_FINAL, TO_SOLVE, factorial_plan, planted, runs_from

RATIOS = {"D": 0.5, "SD": 0.5}  # M does nothing, and S helps only with D


def result_of(claim, ratios=RATIOS, seeds=10, goal=TO_SOLVE, spread=0.1, measure=None):
    plan = factorial_plan(seeds=seeds, goal=goal, claims=[Claim(text="", task="copy", **claim)])
    typical, random = planted(plan, ratios), np.random.default_rng(0)
    runs = runs_from(plan, lambda variant, seed: typical[variant] * random.lognormal(0, spread))
    rows = [(*cell, *row) for cell in plan.run_keys() for row in measure(*cell)] if measure else []
    measurements = pd.DataFrame(rows, columns=MEASUREMENT_COLUMNS)
    return judge_claims(Results(plan, runs, pd.DataFrame(), measurements))[0]


RULINGS = [
    ({"switch": "D", "expect": "faster"}, "supported"),
    ({"switch": "D", "expect": "slower"}, "contradicted"),
    ({"switch": "M", "expect": "faster"}, "inconclusive"),
    ({"switch": "S", "given": {"D": True}, "expect": "faster"}, "supported"),
    ({"switch": "S", "given": {"D": False}, "expect": "faster"}, "inconclusive"),
    ({"switch": "M", "expect": "similar", "within": 1.25}, "supported"),
    ({"switch": "D", "expect": "similar", "within": 1.25}, "contradicted"),
    ({"switch": "M", "expect": "similar", "within": 1.01}, "inconclusive"),
    ({"variant": "Net-D", "expect": "faster"}, "supported"),
    ({"variant": "Net-D", "against": "Net-SD", "expect": "faster"}, "contradicted"),
    ({"variant": "Net-D", "value": 700, "expect": "faster"}, "supported"),
    ({"variant": "Net-D", "value": 500, "expect": "similar", "within": 1.25}, "supported"),
    ({"variant": "Net-D", "expect": "best"}, "contradicted"),
    ({"variant": "Net-SD", "expect": "best"}, "inconclusive"),  # it ties with Net-MSD
    ({"variant": "Net-SD", "expect": "best", "among": ["Net", "Net-D"]}, "supported"),
]


@pytest.mark.parametrize(("claim", "ruling"), RULINGS)
def test_rulings_on_planted_effects(claim, ruling):
    assert result_of(claim).ruling == ruling


@pytest.mark.parametrize("seeds", [1, 2])
def test_fewer_than_three_seeds_decide_nothing(seeds):
    assert {result_of(claim, seeds=seeds).ruling for claim, _ in RULINGS} == {"inconclusive"}


def test_three_seeds_are_enough_unless_a_run_is_capped():
    claim, capped = {"switch": "D", "expect": "faster"}, RATIOS | {"Net": 9}
    assert result_of(claim, seeds=3).ruling == "supported"
    result = result_of(claim, capped, seeds=5)
    assert (result.ruling, result.verdict.seeds_needed) == ("inconclusive", 6)
    assert result_of(claim, capped, seeds=6).ruling == "supported"


def test_losing_to_one_rival_of_many_takes_holms_correction():
    claim, capped = {"variant": "Net", "expect": "best"}, RATIOS | {"Net": 9}
    assert result_of(claim, capped, seeds=8).ruling == "inconclusive"  # 7 * 2 / 2^8 is above 0.05
    assert result_of(claim, capped, seeds=9).ruling == "contradicted"


def test_variants_that_fail_alike_are_not_shown_to_be_similar():
    claim = {"switch": "M", "expect": "similar", "within": 1.25}
    result = result_of(claim, ratios={"Net": 4, "M": 9, "S": 9, "D": 9})
    low, high = result.evidence[0].interval
    assert 0.8 < low < high < 1.25
    assert result.ruling == "inconclusive"


@pytest.mark.parametrize(
    ("direction", "better", "best"),
    [("min", "supported", "Net-MSD"), ("max", "contradicted", "Net")],
)
def test_better_follows_the_direction_of_a_final_metric(direction, better, best):
    study = {
        "goal": BY_FINAL.model_copy(update={"direction": direction}),
        "ratios": dict.fromkeys("MSD", 0.5),
    }
    assert result_of({"switch": "D", "expect": "better"}, **study).ruling == better
    assert result_of({"switch": "D", "expect": "lower"}, **study).ruling == "supported"
    assert result_of({"variant": best, "expect": "best"}, **study).ruling == "supported"


def entropy(variant, task, seed):
    yield 100, "links", "forward", math.nan, 9.0 * ("S" in variant)  # superseded by the next
    yield 200, "links", "forward", math.nan, 1.0 if "S" in variant else 3.0 + seed / 10
    yield from ((200, "links", "by_lag", lag, lag + seed / 100) for lag in (1, 5))


@pytest.mark.parametrize(
    ("claim", "ruling"),
    [
        ({"switch": "S", "measurement": "forward", "expect": "lower"}, "supported"),
        ({"switch": "S", "measurement": "forward", "expect": "higher"}, "contradicted"),
        ({"switch": "S", "measurement": "absent", "expect": "lower"}, "untested"),
        *(
            ({"variant": "Net", "measurement": "by_lag", "x": x, "value": 3, "expect": "higher"}, r)
            for x, r in ((1, "contradicted"), (5, "supported"))
        ),
    ],
)
def test_claims_about_measurements(claim, ruling):
    assert result_of(claim | {"probe": "links"}, measure=entropy).ruling == ruling
