"""The sentences that open a report, on studies whose answers are known."""

import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ablate.analysis.study import Analysis
from ablate.report import provenance
from ablate.report.claims import claim_tables
from ablate.report.findings import findings
from ablate.results.tables import MEASUREMENT_COLUMNS
from ablate.spec.claims import Claim
from ablate.spec.plan import Ladder, Variant
from tests.results.simulation import (
    BY_FINAL,
    TO_SOLVE,
    factorial_plan,
    named_plan,
    planted,
    results_from,
    simulate,
    solving_at,
)


def told(results):
    """Return the findings by heading, with headlines between asterisks."""
    return {
        heading: "\n".join(f"*{lead}* {text}" if lead else text for text, lead in statements)
        for heading, statements in findings(Analysis(results))
    }


def exactly(plan, ratios, base=800):
    typical = planted(plan, ratios, base)
    return solving_at(plan, lambda variant, task, seed: typical[variant])


def test_settled_effects_lead_with_their_size_and_direction():
    text = told(exactly(factorial_plan(), {"M": 0.5, "S": 2}))["copy"]
    assert "80 of 80 finished runs solved the task: error at most 0.01 within 4,000 steps." in text
    # Three tests, each with p = 2 / 2^10.
    detail = "(the same in every seed, adjusted p = 0.006)"
    assert f"*M speeds up learning:* 0.50 times the steps {detail}" in text
    assert f"*S slows learning:* 2.00 times the steps {detail}" in text
    assert "*Faster than Net:* Net-M (0.50 times the steps) and Net-MD (0.50)." in text
    assert "*D " not in text and "interact:" not in text


def test_an_interaction_is_spelled_out():
    text = told(exactly(factorial_plan("SD"), {"SD": 0.25}))["copy"]
    assert "*S and D interact:* together they give 0.25 times the steps" in text
    assert "S gives 0.25 times the steps with D on, and 1.00 with D off." in text


@pytest.mark.parametrize(
    ("ratios", "spread", "expected"),
    [
        ({}, 0.1, r"M is small: .* within a factor of 1\.25"),
        ({}, 0.7, r"M is not settled: .* About \d+ seeds would settle"),
        ({"Net": 4.0, "M": 4.0}, 0.1, r"M is not settled: .* the budget hides"),
        ({"Net": 4.4, "M": 4.4}, 0.1, r"M is not estimable, as both sides are unsolved"),
    ],
)
def test_an_open_effect_is_small_or_needs_seeds_or_needs_a_budget(ratios, spread, expected):
    assert re.search(expected, told(simulate(factorial_plan("M"), ratios, spread))["copy"])


def test_a_long_tail_is_pointed_out():
    def long_tail(variant, task, seed, steps):
        leaves, ends = {"Net": (1000, 1500), "Net-M": (500, 3000)}[variant]
        return np.select([steps < leaves, steps < ends], [0.4, 0.03 + seed / 1000], 0.0)

    text = told(results_from(factorial_plan("M"), long_tail))["copy"]
    assert "*M slows learning:*" in text
    assert "However, it helps at a looser threshold (0.50)." in text


@pytest.mark.parametrize(("direction", "verb"), [("min", "hurts"), ("max", "helps")])
def test_a_final_metric_in_either_direction(direction, verb):
    plan = factorial_plan("M", goal=BY_FINAL.model_copy(update={"direction": direction}))
    text = told(results_from(plan, lambda v, t, seed, steps: [seed + 3 * ("M" in v)] * 4))["copy"]
    assert "mean error ranges from 4.50 for Net to 7.50 for Net-M" in text
    assert f"*M {verb}:* +3.00 in final error" in text


@pytest.mark.parametrize(
    ("design", "reference", "others", "expected"),
    [
        ("add_one", "Net", ["Net-M", "Net-S"], "*Net-M is faster than Net:* 0.50"),
        ("leave_one_out", "Net-MS", ["Net-M", "Net-S"], "*Net-S is slower than Net-MS:* 2.00"),
    ],
)
def test_designs_of_pairs(design, reference, others, expected):
    variants = [v for v in factorial_plan("MS").variants if v.name in (reference, *others)]
    plan = factorial_plan("MS", design=design, reference=reference, variants=variants)
    text = told(exactly(plan, {"M": 0.5}))["copy"]
    assert re.findall(r"\*.*?\* \S+", text) == [expected]


def test_a_factor_with_three_levels_is_compared_level_by_level():
    variants = [Variant(name=level, role="design", levels={"norm": level}) for level in "abc"]
    plan = factorial_plan(factors={"norm": list("abc")}, variants=variants, reference="a")
    text = told(exactly(plan, {"b": 0.5, "c": 2}))["copy"]
    assert "*b is faster than a:* 0.50" in text and "*c is slower than a:* 2.00" in text


def test_a_switch_is_summed_up_across_tasks():
    steps = {"copy": 400, "sort": 1600, "count": 800}
    plan = factorial_plan("M", tasks=dict.fromkeys(steps, TO_SOLVE))
    overall = told(solving_at(plan, lambda v, task, seed: steps[task] if "M" in v else 800))
    expected = "*M helps on copy, and hurts on sort.* Its effect is not settled on count."
    assert overall["Overall"] == expected


def test_the_highest_rung_of_a_ladder():
    rungs = {"near": 5, "far": 50}
    ladder = Ladder(label="lag", rungs=rungs)
    plan = named_plan(["RNN", "DNC"], 3, tasks=dict.fromkeys(rungs, TO_SOLVE), ladder=ladder)
    results = solving_at(plan, lambda v, task, seed: rungs[task] * {"RNN": 100, "DNC": 20}[v])
    assert "lag solved for most seeds is 5 for RNN and 50 for DNC." in told(results)["Overall"]


@pytest.fixture(scope="module")
def partial():
    """One task is whole, one has two runs, and one has none."""
    tasks = dict.fromkeys(["whole", "begun", "waiting"], TO_SOLVE)
    claims = [Claim(text=f"On {t}.", task=t, switch="M", expect="slower") for t in tasks]

    def steps(variant, task, seed):
        is_done = task == "whole" or (task == "begun" and seed == 0 and "S" not in variant)
        return (400 if "M" in variant else 800) if is_done else None

    return solving_at(factorial_plan("MS", tasks=tasks, claims=claims), steps)


def test_a_partial_study_states_each_tasks_gaps_first(partial):
    text = told(partial)
    assert text["whole"].startswith("40 of 40 finished runs")
    assert text["begun"].startswith(
        "Incomplete: 2 of 40 runs finished. There is none for Net-S and Net-MS. With 1 seed at "
        "most, this is descriptive only."
    )
    assert "*" not in text["begun"]
    assert text["waiting"] == "No run has finished."
    assert text["Overall"] == (
        "Claims: 1 contradicted and 2 not tested.\n*The runs contradict claim 1:* On whole."
    )


def test_an_untested_claim_says_what_it_lacks(partial):
    (table,) = claim_tables(Analysis(partial))
    assert [row[3] for row in table.rows[1:]] == [
        "Not tested: begun has no finished run of Net-S and Net-MS.",
        "Not tested: no run on waiting has finished.",
    ]


def test_a_claim_says_when_finished_runs_lack_its_measurement():
    claim = Claim(text="t", task="copy", switch="M", probe="p", measurement="m", expect="lower")
    plan = factorial_plan("M", 8, baselines=["Other"], claims=[claim])
    results = solving_at(plan, lambda variant, task, seed: None if seed == 7 else 500)
    unmeasured = {("Net", 0), ("Net-M", 0), ("Net", 1), ("Other", 2)}
    rows = [
        (variant, task, seed, 500, "p", "m", math.nan, seed * len(variant))
        for variant, task, seed in plan.cells()
        if (variant, seed) not in unmeasured and seed != 7
    ]
    measurements = pd.DataFrame(rows, columns=MEASUREMENT_COLUMNS)
    (table,) = claim_tables(Analysis(replace(results, measurements=measurements)))
    assert (
        "5 seeds). The probe has no value for 3 finished runs, which leaves out 2 seeds."
        in table.rows[0][3]
    )


def test_no_missing_failed_diverged_or_stale_run_goes_unnamed():
    curves = [[0.0] * 3, [0.4], [0.4], [0.4, math.nan]]
    results = results_from(named_plan(["A"], 4), lambda v, t, seed, steps: curves[seed])
    runs = results.runs.assign(error=["", "", "Out of memory", ""], stale=[True] + [False] * 3)
    analysis = Analysis(replace(results, runs=runs))
    openings = [notice.split(".")[0].split(", w")[0] for notice in provenance.notices(analysis)]
    assert openings[:2] == ["Missing: 2 runs, of which 1 failed", "Diverged: 1 run"]
    assert openings[2].startswith("Stale: 1 run")
    (table,) = provenance.exception_tables(analysis)
    assert [row[1:] for row in table.rows] == [
        ["missing", "A", "1", ""],
        ["failed", "A", "2", "Out of memory"],
        ["diverged", "A", "3", ""],
        ["stale", "A", "0", ""],
    ]
