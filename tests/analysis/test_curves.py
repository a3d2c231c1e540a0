"""What is read from curves: medians, solved fractions, other goals and a metric's parts."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import CensoredData, ecdf

from ablate.analysis.results.curves import results_from_curves
from ablate.analysis.results.tables import Trace
from ablate.analysis.study import Analysis
from ablate.analysis.summary import (
    break_down,
    first_crossing,
    median_curve,
    part_names,
    solved_fraction,
    thinned,
    values_at,
)
from ablate.config.plan import Published
from tests.support.simulation import (
    BY_FINAL,
    TO_SOLVE,
    curves_from,
    named_plan,
    results_from,
    simulate,
)

SHORT = TO_SOLVE.model_copy(update={"budget": 600})
EARLY, SLOW, STUCK = [0.5, 0, 0, 0], [0.5, 0.4, 0.3, 0.2, 0.1, 0.05], [0.5] * 6


def runs_of(*curves, goal=SHORT):
    plan = named_plan(["A"], len(curves), goal)
    return Analysis(results_from(plan, lambda v, t, seed, steps: curves[seed])).runs["copy"]["A"]


def test_a_run_that_stopped_early_does_not_bend_the_median():
    assert median_curve(runs_of(EARLY, SLOW, STUCK), SHORT).values.tolist() == SLOW


def test_a_median_ends_when_half_of_its_runs_have_stopped():
    steps, values = median_curve(runs_of(EARLY, [0.5, 0.4, 0, 0, 0], STUCK), SHORT)
    assert (steps.tolist(), values.tolist()) == ([100, 200, 300, 400, 500], [0.5, 0.4, 0, 0, 0])


def test_a_median_ends_with_the_first_run_that_loses_patience():
    goal = BY_FINAL.model_copy(update={"select": "error", "patience": 1})
    runs = runs_of([3, 4, 5, 6], [4, 3, 2, 1], [5, 4, 3, 2], goal=goal)
    assert median_curve(runs, goal).steps.tolist() == [100, 200]


def test_thinning_keeps_both_ends_and_every_spike():
    values = np.linspace(1, 0, 1001)
    values[[333, 777]] = 9, -9
    steps, kept = thinned(Trace(np.arange(1001), values), 40)
    assert len(steps) <= 40 and {0, 333, 777, 1000} < set(steps)
    assert kept.tolist() == values[steps].tolist()


def test_an_unfinished_run_is_not_in_the_median():
    assert median_curve(runs_of([0.9, 0.9], SLOW), SHORT).values.tolist() == SLOW


@pytest.mark.parametrize(("direction", "expected"), [("min", [2, 3, 3, 3]), ("max", [2] * 4)])
def test_a_diverged_run_ranks_last_from_then_on(direction, expected):
    goal = BY_FINAL.model_copy(update={"direction": direction})
    runs = runs_of([1, math.nan], [2] * 4, [3] * 4, goal=goal)
    assert median_curve(runs, goal).values.tolist() == expected


def test_solved_fraction_is_the_kaplan_meier_estimate():
    results = simulate(named_plan(["A"], 30), {"A": 3.3})
    solved_steps = results.runs["solved_step"]
    assert 0 < solved_steps.isna().sum() < 30
    data = CensoredData.right_censored(solved_steps.fillna(4000), solved_steps.isna())
    steps, shares = solved_fraction(Analysis(results).runs["copy"]["A"], TO_SOLVE)
    assert shares == pytest.approx(ecdf(data).cdf.evaluate(steps))


def test_first_crossing_counts_runs_that_never_cross():
    entry = Published(source="", task="copy", below=0.35, values={"A": "300"})
    assert first_crossing(runs_of(EARLY, SLOW, STUCK), "error", entry) == ((300, False), 2, 3)
    assert first_crossing(runs_of(EARLY, STUCK, STUCK), "error", entry) == ((600, True), 1, 3)


def test_value_at_a_step_is_never_taken_from_another():
    found = values_at(runs_of(EARLY, SLOW, [0.5, math.nan]), "error", 500, worst=1.0)
    assert found == pytest.approx([math.nan, 0.1, 1.0], nan_ok=True)


def long_tail(variant, task, seed, steps):
    """B leaves the plateau first, and reaches the threshold last."""
    leaves, ends = {"A": (1000, 1500), "B": (500, 3000)}[variant]
    return np.select([steps < leaves, steps < ends], [0.4, 0.03], 0.0)


@pytest.mark.parametrize(("stated", "used"), [({}, 0.05), ({"copy": 0.1}, 0.1)])
def test_a_long_tail_reverses_an_effect_at_a_looser_threshold(stated, used):
    analysis = Analysis(results_from(named_plan(["A", "B"], looser_thresholds=stated), long_tail))
    (effect,) = analysis.effects
    sizes = {name: other.size for name, other in analysis.rechecks_of(effect).items()}
    assert effect.size == pytest.approx(2)
    assert sizes == pytest.approx({"a looser threshold": 0.5, "half the budget": 2000 / 1500})
    assert analysis.rechecks[0].goals["copy"].threshold == used


def test_rechecks_score_no_run_that_is_missing_as_planned():
    def cut_short(variant, task, seed, steps):
        return long_tail(variant, task, seed, steps[:25] if seed == 0 else steps)

    analysis = Analysis(results_from(named_plan(["A", "B"]), cut_short))
    assert [each.seeds for each in analysis.rechecks_of(analysis.effects[0]).values()] == [9, 9]


def test_a_final_metric_is_rechecked_at_half_the_budget_only():
    plan = named_plan(["A", "B"], goal=BY_FINAL)
    analysis = Analysis(results_from(plan, lambda v, t, seed, steps: steps * (v == "B")))
    (effect,) = analysis.effects
    assert effect.size == 400
    assert {k: e.size for k, e in analysis.rechecks_of(effect).items()} == {"half the budget": 200}


def test_parts_are_in_numerical_order_and_failures_are_counted_by_seed():
    plan = named_plan(["A"], 2, BY_FINAL)
    curves = curves_from(plan, lambda v, t, seed, steps: [6.0] * 4)
    whole = curves[curves["metric"] == "error"]
    parts = [
        whole.assign(metric=f"error/{name}", value=whole["seed"].map(dict(enumerate(values))))
        for name, values in {"10": (4, 8), "2": (6, 6)}.items()
    ]
    runs = Analysis(results_from_curves(pd.concat([curves, *parts]), plan)).runs["copy"]
    assert part_names(runs, BY_FINAL) == ["2", "10"]
    breakdown = break_down(runs["A"], BY_FINAL, ["2", "10"], pass_mark=5)
    assert breakdown.parts["10"][:3] == pytest.approx((2, 6, math.sqrt(8)))
    assert breakdown.failed.mean == 1.5
