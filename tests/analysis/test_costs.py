"""Comparisons whose two sides differ in size or in speed."""

import math

import numpy as np
import pytest

from ablate.analysis.study import Analysis
from tests.support.open_ended import METRIC, learning, logged, script_plan, with_columns
from tests.support.simulation import named_plan, solving_at

PAIR = script_plan(["A", "B"])


@pytest.fixture(scope="module")
def pair():
    return logged(PAIR, lambda variant, seed: {METRIC: learning(variant, seed)})


def costs_of(results, **columns):
    analysis = Analysis(with_columns(results, **{"startup_seconds": sides(0, 0)} | columns))
    return analysis.size_of(analysis.effects[0]), analysis.time_of(analysis.effects[0])


def sides(base, other):
    return lambda variant, seed: other if variant == "B" else base


UNKNOWN = sides(math.nan, math.nan)


@pytest.mark.parametrize(
    ("totals", "trainable", "expected"),
    [
        ((1000, 1100), (None, None), None),
        ((1000, 1101), (None, None), (1101, 1000, False)),
        ((1000, 1000), (1000, 0), (0, 1000, True)),
        ((1000, 2000), (500, 500), None),
        ((1000, 2000), (None, 500), (2000, 1000, False)),
        ((None, 2000), (None, None), None),
    ],
)
def test_size_is_trainable_where_every_run_has_that(pair, totals, trainable, expected):
    size, _ = costs_of(pair, parameters=sides(*totals), trainable_parameters=sides(*trainable))
    assert size == expected


@pytest.mark.parametrize(
    ("times", "ratio"),
    [
        ([1.5, 1.4, 1.6, 1.5, 1.3], 1.5),
        ([2, 2, 2, 2, 0.95], 2),
        ([0.5] * 5, 0.5),
        ([1.25] * 5, None),
        ([1, 1, 1, 1, 50], None),
        ([3, 3, 3, 1, 1], None),
        ([3, *[math.nan] * 4], None),
    ],
)
def test_a_cost_must_hold_across_the_seeds(pair, times, ratio):
    _, time = costs_of(pair, seconds_per_step=lambda v, seed: times[seed] if v == "B" else 1)
    assert (time and time.ratio) == pytest.approx(ratio)


@pytest.mark.parametrize("column", ["backend", "device", "processor"])
def test_times_on_different_machinery_are_not_compared(pair, column):
    assert costs_of(pair, seconds_per_step=sides(1, 9), **{column: sides("a", "b")})[1] is None


def test_start_up_does_not_make_a_shorter_run_costly():
    epochs = {"A": 20, "B": 4}
    results = logged(PAIR, lambda v, s: {METRIC: learning(v, s, steps=range(1, epochs[v] + 1))})
    gross = {"seconds_per_step": lambda v, s: (10 + epochs[v]) / epochs[v]}
    assert costs_of(results, startup_seconds=UNKNOWN, **gross)[1] is None


def test_times_that_include_start_up_give_no_effect_at_equal_time(pair):
    _, time = costs_of(pair, seconds_per_step=sides(1, 2), startup_seconds=UNKNOWN)
    assert time == (pytest.approx(2), None, True)


def test_a_clock_that_the_script_logs_is_preferred():
    def log(variant, seed):
        pace = {"A": 1000, "B": 4000}[variant]
        clock = {epoch: 60_000 + pace * epoch for epoch in range(1, 9)}
        return {METRIC: {epoch: seed + epoch * pace / 1000 for epoch in clock}, "train/time": clock}

    _, time = costs_of(logged(PAIR, log), seconds_per_step=sides(1, 1.5), startup_seconds=UNKNOWN)
    assert (time.ratio, time.at_equal_time.size) == pytest.approx((4, 0))


@pytest.mark.parametrize("first_epoch", [0, 1])
@pytest.mark.parametrize(("seconds", "gain"), [(2, 3 * 2 - 4), (1.6, 3 * 2.5 - 4), (0.5, 12 - 2)])
def test_the_difference_at_equal_time(first_epoch, seconds, gain):
    """A gains 1 in each of its four epochs, which take a second each. B gains 3."""

    def log(variant, seed):
        return {
            METRIC: {first_epoch + n: seed + (n + 1) * {"A": 1, "B": 3}[variant] for n in range(4)}
        }

    _, time = costs_of(logged(PAIR, log), seconds_per_step=sides(1, seconds))
    assert time.at_equal_time.size == pytest.approx(gain)


def test_no_difference_is_given_before_the_first_evaluation(pair):
    assert costs_of(pair, seconds_per_step=sides(1, 5))[1] == (pytest.approx(5), None, False)


def test_with_a_threshold_times_to_solve_are_compared_up_to_one_limit():
    steps = {"A": [1000, 2000, 3000], "B": [200, 500, 2000]}
    results = solving_at(named_plan(["A", "B"], 3), lambda v, task, seed: steps[v][seed])
    _, time = costs_of(results, seconds_per_step=sides(1, 3))
    expected = np.prod([600 / 1000, 1500 / 2000, 4000 / 3000]) ** (1 / 3)
    assert time.at_equal_time.size == pytest.approx(expected)
