import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ablate.analysis.results.curves import results_from_curves
from ablate.analysis.results.tables import CURVE_COLUMNS, MEASUREMENT_COLUMNS
from ablate.analysis.study import Analysis
from ablate.config.plan import Parts, Published
from ablate.report.document import NO_VALUE, Column, Table
from ablate.report.tables import effects as effect_tables
from ablate.report.tables import results as result_tables
from ablate.report.tables.results import published_tables
from ablate.report.tables.setup import cost_tables
from tests.report.designs import design_plan
from tests.support.simulation import BY_FINAL, TO_SOLVE, factorial_plan, named_plan, solving_at

STEPS = {"A": [500, 1000, 3000], "B": [200, math.inf, math.inf], "C": [700, None, None]}


@pytest.fixture(scope="module")
def analysis():
    figures = Published(source="Them", task="copy", metric="loss", below=10, values={"A": "900"})
    plan = named_plan(list(STEPS), 3, published=[figures])
    return Analysis(solving_at(plan, lambda variant, task, seed: STEPS[variant][seed]))


def labels(table):
    return [column.label for column in table.columns]


def test_results_count_unsolved_runs_and_set_missing_ones_apart(analysis):
    (table,) = result_tables.headline_tables(analysis)
    assert labels(table) == ["Variant", "Median steps", "Ratio", "Solved"]
    assert table.rows == [
        ["A", "1,000", NO_VALUE, "3/3"],
        ["B", "> 4,000", "1.29", "1/3"],
        ["C", "700", "1.40", "1/1"],
    ]
    assert "over 1 to 3 seeds" in table.note


def test_steps_have_a_mean_only_if_every_run_solved():
    results = solving_at(named_plan(["A"], 3), lambda variant, task, seed: STEPS["A"][seed])
    (table,) = result_tables.headline_tables(Analysis(results))
    assert table.rows == [["A", f"1,500 ± {np.std(STEPS['A'], ddof=1):,.0f}", "3/3"]]


def test_solve_rates_have_exact_intervals_and_medians_that_count_unsolved_runs(analysis):
    (table,) = result_tables.solve_rate_tables(analysis)
    assert table.rows[:2] == [
        ["A", "3/3", "29% to 100%", "1,000", "0.0000"],
        ["B", "1/3", "1% to 91%", "> 4,000", "0.2667"],
    ]


@pytest.mark.parametrize(
    "plan",
    [
        named_plan(["A", "B"], 7),
        factorial_plan("M", 7),
        factorial_plan("MS", 7),
        design_plan("cumulative", "MS", 7, goal=TO_SOLVE),
    ],
    ids=["named", "one switch", "factorial", "cumulative"],
)
def test_every_variants_solve_rate_is_tested_against_the_references(plan):
    def solved_step(variant, task, seed):
        return 500 + 100 * seed if variant != plan.reference or seed < 2 else math.inf

    (table,) = result_tables.solve_rate_tables(Analysis(solving_at(plan, solved_step)))
    reference, *others = table.data["p_solve_rate"]
    assert math.isnan(reference)
    assert others == pytest.approx([2 / 2**5] * (len(plan.variants) - 1))


def test_effects_say_why_they_are_open_and_name_the_seeds_left_out(analysis):
    table = effect_tables.effect_table(analysis)
    rows = {row[0]: dict(zip(labels(table), row, strict=True)) for row in table.rows}
    assert rows["B vs A"]["Size"][:-1] == f"{(0.4 * 4 * 4 / 3) ** (1 / 3):.2f}"
    assert (rows["B vs A"]["Verdict"], rows["B vs A"]["Note"]) == ("open", "unsolved runs")
    single = [rows["C vs A"][label] for label in ("Seeds", "Note")]
    assert single == ["1", "too few seeds; without seeds 1, 2"] and "Interval" not in labels(table)


def test_published_figures_stand_beside_ours_with_their_source(analysis):
    (table,) = published_tables(analysis)
    assert table.rows == [["A", "900", "1,000", "3 of 3 got there"]]
    assert "Source: Them." in table.note


def test_effects_keep_their_order_when_the_first_task_has_few():
    def steps(variant, task, seed):
        return None if task == "begun" and "S" in variant else 500

    plan = factorial_plan("MS", 1, tasks=dict.fromkeys(["begun", "whole"], TO_SOLVE))
    table = effect_tables.effect_table(Analysis(solving_at(plan, steps)))
    assert [row[0] for row in table.rows][:3] == ["begun: Net-M vs Net", "whole: M", "whole: S"]
    assert table.breaks == (1,)


def test_measurements_and_costs_are_taken_over_finished_runs(analysis):
    values = {("A", 0): 1, ("A", 1): 2, ("A", 2): 3, ("C", 0): 5, ("C", 1): 99}
    rows = [(v, "copy", seed, 100, "p", "size", math.nan, x) for (v, seed), x in values.items()]
    runs = analysis.results.runs.assign(parameters=12345, seconds_per_step=0.0082)
    measured = pd.DataFrame(rows, columns=MEASUREMENT_COLUMNS)
    analysis = Analysis(replace(analysis.results, runs=runs, measurements=measured))
    table = result_tables.measurement_table(analysis, "p", "", analysis.measurements)
    assert table.rows == [["A", "2.00 ± 1.00"], ["C", "5.00 (1)"]]
    assert next(cost_tables(analysis)).rows[0] == ["A", "12,345", "8.20"]


def test_babi_has_the_layout_of_the_papers_table():
    """Task n ends at n% with seed 0 and at n + 2% with seed 1."""
    display = Parts(label="Task", names={1: "one fact"}, unit="%", decimals=1, pass_mark=5)
    plan = named_plan(
        ["DNC", "Not yet run"],
        2,
        tasks={"babi": BY_FINAL},
        parts={"babi": display},
        published=[{"builtin": "babi_table1"}],
    )
    errors = {f"error/{task}": task for task in range(20, 0, -1)} | {"error": 10.5}
    rows = [("DNC", "babi", s, 400, name, e + 2 * s) for s in (0, 1) for name, e in errors.items()]
    analysis = Analysis(results_from_curves(pd.DataFrame(rows, columns=CURVE_COLUMNS), plan))

    table = result_tables.headline_tables(analysis)[-1]
    assert labels(table) == ["Task", "DNC"]
    assert table.rows[:2] == [["1: one fact", "2.0 ± 1.4"], ["2", "3.0 ± 1.4"]]
    assert table.rows[19:] == [
        ["20", "21.0 ± 1.4"],
        ["Mean", "11.5 ± 1.4"],
        ["Failed (> 5%)", "16.0 ± 1.4"],
        ["Seeds", "2"],
    ]
    (beside,) = result_tables.published_parts_tables(analysis)
    assert beside.rows[1][:3] == ["2", "29.0 ± 19.4", "3.0 ± 1.4"]


def test_a_count_of_failed_parts_is_a_whole_number():
    plan = named_plan(["A"], 1, tasks={"t": BY_FINAL}, parts={"t": Parts(decimals=1, pass_mark=5)})
    errors = {"error": 6, "error/a": 2, "error/b": 7, "error/c": 9}
    rows = [("A", "t", 0, 400, name, error) for name, error in errors.items()]
    analysis = Analysis(results_from_curves(pd.DataFrame(rows, columns=CURVE_COLUMNS), plan))
    assert result_tables.headline_tables(analysis)[-1].rows[-2] == ["Failed (> 5)", "2"]


@pytest.mark.parametrize(("part", "tables"), [(6, 1), (2, 2)])
def test_a_lone_part_is_shown_unless_it_is_the_whole(part, tables):
    rows = [("A", "t", 0, 400, "error", 6), ("A", "t", 0, 400, "error/a", part)]
    plan = named_plan(["A"], 1, tasks={"t": BY_FINAL})
    analysis = Analysis(results_from_curves(pd.DataFrame(rows, columns=CURVE_COLUMNS), plan))
    assert len(result_tables.headline_tables(analysis)) == tables


def test_frozen_weights_are_told_from_trainable_ones(analysis):
    runs = analysis.results.runs.assign(parameters=5000, trainable_parameters=200)
    (table,) = cost_tables(Analysis(replace(analysis.results, runs=runs)))
    assert labels(table)[1:] == ["Parameters", "Trainable"]
    assert table.rows[0] == ["A", "5,000", "200"]


def test_a_wide_table_splits_between_groups_and_loses_no_cell():
    columns = [Column("Name"), *(Column(label, group) for group in "abcde" for label in "xy")]
    row = ["first", *(f"{number:08}" for number in np.arange(10))]
    pieces = Table("t", "", "", columns, [row], pd.DataFrame()).split(70)
    assert [piece.groups[1:] for piece in pieces] == [
        [("a", 2), ("b", 2), ("c", 2)],
        [("d", 2), ("e", 2)],
    ]
    assert [piece.rows for piece in pieces] == [[row[:7]], [["first", *row[7:]]]]
