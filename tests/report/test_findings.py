"""The answer that opens a report, on studies whose answers are known."""

import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ablate.analysis.results.tables import MEASUREMENT_COLUMNS
from ablate.analysis.study import Analysis
from ablate.config.adaptive import Looks
from ablate.config.plan import Claim, Ladder, Variant
from ablate.report import brief
from ablate.report.document import Finding
from ablate.report.prose import answer
from ablate.report.prose.caveats import caveats
from ablate.report.prose.claims import claim_tables
from ablate.report.prose.findings import findings
from ablate.report.wording import phrases
from ablate.report.wording.steps import next_steps
from tests.report.designs import ACCURACY, design_plan, page, trained
from tests.support.simulation import (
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
    """Return the sentences beside the grid, with headlines between asterisks."""
    analysis = Analysis(results)
    statements = [*next_steps(analysis), *caveats(analysis), *findings(analysis)]
    return "\n".join(f"*{lead}* {text}" if lead else text for text, lead, _ in statements)


def cells(results):
    """Return the grid's findings on the first task, by row."""
    grid = answer.grid(Analysis(results))
    return {row.name: line[0] for row, line in zip(grid.switches, grid.findings, strict=True)}


def exactly(plan, ratios, base=800):
    typical = planted(plan, ratios, base)
    return solving_at(plan, lambda variant, task, seed: typical[variant])


def times(size):
    return f"{size}\N{MULTIPLICATION SIGN}"


def test_the_grid_gives_each_switch_its_verdict_and_size():
    found = cells(exactly(factorial_plan(), {"M": 0.5, "S": 2}))
    assert found["M"] == Finding("helps", times("0.50"))
    assert found["S"] == Finding("hurts", times("2.00"))
    assert found["D"].verdict not in ("helps", "hurts")


def test_an_interaction_is_spelled_out():
    results = exactly(factorial_plan("SD"), {"SD": 0.25})
    text = told(results)
    assert "*S and D interact:* together they give 0.25 times the steps" in text
    assert f"S is {times('1.00')} with D off, and {times('0.25')} with D on." in text
    assert cells(results)["S"].qualifier == "helps where D is on"


@pytest.mark.parametrize(("split", "is_named"), [(0.3, True), (0.1, False)])
def test_a_negligible_average_of_a_gain_and_a_loss_is_named(split, is_named):
    """M's log ratio is -split with S off and +split with S on, and the seeds scatter round that."""
    scatter = [-1.2, -1.1, -1.0, -0.9, 0.9, 1.0, 1.1, 1.2]

    def solved_step(variant, task, seed):
        on = variant.removeprefix("Net")
        change = split * (1 + scatter[seed]) * (1 if "S" in on else -1) + 0.02 * (-1) ** seed
        return 500 * math.exp(change / 2 * (1 if "M" in on else -1))

    goal = TO_SOLVE.model_copy(update={"eval_every": 1})
    results = solving_at(factorial_plan(seeds=8, goal=goal), solved_step)
    assert cells(results)["M"].verdict == "negligible"
    sizes = f"M ({times('0.74')} with S off, {times('1.35')} with S on)"
    assert ("*Negligible only on average.*" in told(results)) == is_named
    assert (sizes in told(results)) == is_named


@pytest.mark.parametrize(
    ("ratios", "spread", "verdict", "expected"),
    [
        ({}, 0.1, "negligible", r"^\*Rare failures.*10 seeds can miss .* 26% of runs.$"),
        ({}, 1.1, "open", r"about \d\d seeds for M"),
        ({"M": 0.7}, 0.7, "open", "over 50 seeds for M"),
        ({"Net": 4.0, "M": 4.0}, 0.1, "open", "the budget hides"),
        ({"Net": 4.4, "M": 4.4}, 0.1, "not estimable", "both sides are unsolved"),
    ],
)
def test_an_effect_is_small_or_needs_seeds_or_needs_a_budget(ratios, spread, verdict, expected):
    results = simulate(factorial_plan("M"), ratios, spread)
    assert cells(results)["M"].verdict == verdict
    assert re.search(expected, told(results))


def test_an_open_verdict_says_what_is_known():
    accuracies = {"Net": [0.80, 0.81, 0.82], "Net-A": [0.82, 0.81, 0.83]}
    results = trained(
        design_plan("factorial", "A"), {}, curve=lambda v, seed, *_: accuracies[v][seed]
    )
    # The differences are 2, 0 and 1 points, and t is 4.303 with 2 degrees of freedom.
    assert cells(results)["A"] == Finding(
        "open", "+1.0 points", "", "between -1.5 and +3.5", "about 10 seeds"
    )
    analysis = Analysis(results)
    assert brief(analysis)[0] == "A is open: between -1.5 and +3.5 points of accuracy."
    assert phrases.ruling(results.plan, analysis.effects[0]) == (
        "A is open: between -0.0148 and +0.0348 in accuracy."
    )
    assert "set study.within to" in told(results)


@pytest.mark.parametrize(("last_gain", "is_explained"), [(0.15, True), (0.012, False)])
def test_a_verdict_has_no_interval_that_includes_no_effect(last_gain, is_explained):
    """Six gains of six give an exact p of 2 / 64, however widely the last one makes them spread."""
    gains = [0.008, 0.009, 0.01, 0.01, 0.011, last_gain]

    def curve(variant, seed, *_):
        return 0.6 + 0.03 * seed + gains[seed] * (variant == "Net-A")

    grid = answer.grid(Analysis(trained(design_plan("factorial", "A", 6), {}, curve=curve)))
    assert grid.findings[0][0].verdict == "helps"
    assert grid.findings[0][0].detail[:1] == ("" if is_explained else "+")
    assert ("the test that decides and a t interval differ" in grid.note) == is_explained


def test_an_interval_widens_to_the_level_of_the_test_that_leaves_it_open():
    gains = [0.010, 0.014, 0.032, 0.003, 0.022]

    def curve(variant, seed, *_):
        return (
            0.6 + 0.03 * seed + {"Net-A": gains[seed], "Net-B": (-1) ** seed / 99}.get(variant, 0)
        )

    finding = cells(trained(design_plan("add_one", "AB", 5), {}, curve=curve))["A"]
    test = stats.ttest_1samp(100 * np.array(gains), 0)
    low, high = test.confidence_interval(1 - 0.05 / 2)
    assert finding.detail == f"between {low:.1f} and {high:+.1f} at 97.5%"
    assert finding.verdict == "open" and test.confidence_interval(0.95).low > 0


def test_a_margin_allows_negligible():
    results = trained(design_plan("factorial", "A", 5, within={"digits": 0.02}), {})
    grid = answer.grid(Analysis(results))
    assert grid.findings[0][0].verdict == "negligible"
    assert "Negligible means within ±2 points." in grid.note
    assert "`within`" not in told(results)


@pytest.mark.parametrize(("seeds", "assumes"), [(3, True), (8, False)])
def test_a_verdict_by_the_t_test_states_its_assumption(seeds, assumes):
    results = trained(design_plan("factorial", "A", seeds), {"A": 0.05})
    assert cells(results)["A"].verdict == "helps"
    assert ("assumes roughly normal noise" in told(results)) == assumes


def test_a_long_tail_is_pointed_out():
    def long_tail(variant, task, seed, steps):
        leaves, ends = {"Net": (1000, 1500), "Net-M": (500, 3000)}[variant]
        return np.select([steps < leaves, steps < ends], [0.4, 0.03 + seed / 1000], 0.0)

    expected = f"at a looser threshold:* M ({times('0.50')} there, against {times('2.00')})."
    assert expected in told(results_from(factorial_plan("M"), long_tail))


@pytest.mark.parametrize("design", ["add_one", "leave_one_out"])
def test_a_sign_that_flips_at_half_the_budget_is_pointed_out(design):
    def slow_start(variant, seed, epoch, value):
        return value - 0.2 * ("A" in variant and epoch <= 2)

    text = told(trained(design_plan(design, "AB", 5), {"A": 0.1}, 0.001, curve=slow_start))
    assert re.search(
        r"half the budget:\* A \(-(9.9|10.0)\d* points there, against \+(9.9|10.0)", text
    )


@pytest.mark.parametrize(("direction", "verb"), [("min", "hurts"), ("max", "helps")])
def test_a_final_metric_in_either_direction(direction, verb):
    plan = factorial_plan("M", goal=BY_FINAL.model_copy(update={"direction": direction}))
    results = results_from(plan, lambda v, t, seed, steps: [seed + 3 * ("M" in v)] * 4)
    assert brief(Analysis(results))[0] == f"M {verb}: +3.00 in error (the same in every seed)."


@pytest.mark.parametrize(
    ("design", "others"),
    [
        ("add_one", "with all the others off"),
        ("leave_one_out", "with all the others on"),
        ("cumulative", "added to those before it"),
        ("fractional", "averaged over the other switches"),
    ],
)
def test_every_design_answers_for_each_switch_on_against_off(design, others):
    results = trained(design_plan(design, "ABCD", 5), {"A": 0.05, "B": -0.03}, noise=0.001)
    found = cells(results)
    assert list(found) == list("ABCD")
    for switch, verdict, points in (("A", "helps", 5), ("B", "hurts", -3)):
        assert found[switch].verdict == verdict
        assert float(found[switch].size.split()[0]) == pytest.approx(points, abs=0.2)
    assert others in answer.grid(Analysis(results)).note


def test_a_fraction_says_what_is_confounded():
    text = told(trained(design_plan("fractional", "ABCD"), {"AB": 0.1}))
    text = text.replace("\N{MULTIPLICATION SIGN}", "x")
    assert "A from B x C x D" in text
    assert "from some of A x B and C x D. The design cannot tell which." in text


def test_a_factor_with_three_levels_is_compared_level_by_level():
    variants = [Variant(name=level, role="design", levels={"norm": level}) for level in "abc"]
    plan = factorial_plan(factors={"norm": list("abc")}, variants=variants, reference="a")
    assert cells(exactly(plan, {"b": 0.5, "c": 2})) == {
        "norm (b vs a)": Finding("helps", times("0.50")),
        "norm (c vs a)": Finding("hurts", times("2.00")),
    }


def test_a_switch_is_summed_up_across_tasks():
    steps = {"copy": 400, "sort": 1600, "count": 800}
    plan = factorial_plan("M", tasks=dict.fromkeys(steps, TO_SOLVE))
    analysis = Analysis(solving_at(plan, lambda v, task, seed: steps[task] if "M" in v else 800))
    assert brief(analysis)[0] == (
        f"M helps on copy ({times('0.50')}); hurts on sort ({times('2.00')}); is open on count."
    )
    grid = answer.grid(analysis)
    # It wins on one task, loses on one and ties on one.
    assert (grid.tasks[-1].name, grid.findings[0][-1].size) == ("Overall", "50%")


def test_many_tasks_lead_with_the_overall_effect():
    results = trained(design_plan("factorial", "A", tasks="abcdefghi"), {"A": 0.1})
    assert answer.grid(Analysis(results)).tasks[0].name == "Overall"


def test_a_settled_variant_is_in_the_grid_however_many_there_are():
    plan = named_plan([f"v{number}" for number in range(30)], 5, ACCURACY)
    found = cells(trained(plan, {"v29": 0.15}))
    assert len(found) == 16 and found["v29 vs v0"].verdict == "helps"


def test_a_task_that_lacks_a_combination_is_not_said_to_be_averaged():
    plan = design_plan("factorial", "AB", tasks="ab", excluded=[("Net-AB", "b")])
    assert (
        "not run on b, so there the others are off" in answer.grid(Analysis(trained(plan, {}))).note
    )


def test_the_highest_rung_of_a_ladder():
    rungs = {"near": 5, "far": 50}
    ladder = Ladder(label="lag", rungs=rungs)
    plan = named_plan(["RNN", "DNC"], 3, tasks=dict.fromkeys(rungs, TO_SOLVE), ladder=ladder)
    results = solving_at(plan, lambda v, task, seed: rungs[task] * {"RNN": 100, "DNC": 20}[v])
    assert "lag solved for most seeds is 5 for RNN and 50 for DNC." in told(results)


def test_a_best_value_is_said_to_flatter_and_is_not_called_final():
    plan = design_plan("factorial", "A", goal=ACCURACY.model_copy(update={"score": "best"}))
    results = trained(plan, {"A": 0.05}, 0.001, curve=lambda v, s, epoch, x: x + 0.2 * (epoch == 2))
    text = page(results)
    assert "Best values flatter." in text and "final accuracy" not in text.lower()
    assert re.search(r"\| Net \|  \| (89.9|90.0|90.1)", text)


def test_a_selected_score_is_not_called_final():
    goal = ACCURACY.model_copy(update={"select": "nll"})
    claim = Claim(text="A helps.", task="digits", switch="A", expect="better")
    text = page(trained(design_plan("factorial", "A", goal=goal, claims=[claim]), {"A": 0.05}))
    assert "accuracy at the epoch with the best nll" in text
    assert not re.search(r"\bfinal\b(?!.png)", text, re.I)


@pytest.fixture(scope="module")
def partial():
    """One task is whole, one has two runs, and one has none."""
    tasks = dict.fromkeys(["whole", "begun", "waiting"], TO_SOLVE)
    claims = [Claim(text=f"On {t}.", task=t, switch="M", expect="slower") for t in tasks]

    def steps(variant, task, seed):
        is_done = task == "whole" or (task == "begun" and seed == 0 and "S" not in variant)
        return (400 if "M" in variant else 800) if is_done else None

    plan = factorial_plan("MS", tasks=tasks, claims=claims, command="ablate sweep")
    return solving_at(plan, steps)


def test_a_partial_study_gives_what_is_known_and_what_is_to_come(partial):
    opening, on_m, *_ = brief(Analysis(partial))
    assert "78 runs are left to train: 38 on begun and 40 on waiting." in opening
    assert on_m == (
        f"M helps on whole ({times('0.50')}); is not estimable on begun (no complete seed) and "
        "waiting (no complete seed)."
    )
    assert told(partial).endswith(
        "*Claims:* 1 contradicted and 2 untested.\n*The runs contradict claim 1:* On whole."
    )


def adaptive(**looks):
    allotted = {"digits": {"Net": 5, "Net-A": 3, "Net-B": 5, "Net-C": 0}}
    compare = {"digits": ["A", "B"]}
    looks = Looks(at=[3, 5, 8], level=0.02, allotted=allotted, compare=compare, **looks)
    return page(trained(design_plan("add_one", "ABC", 5, looks=looks), {"A": 0.15}))


def test_a_variant_that_has_needed_few_seeds_is_missing_none():
    text = adaptive()
    assert "13 of 13 runs finished" in text and "Missing" not in text
    assert "Seeds are added, up to 8, to settle B." in text
    assert "Ranges are intervals at 99.3%" in text  # 1 - 0.02 / 3
    assert "with a look at 3, 5 and 8 seeds" in text


def test_a_study_that_ran_out_of_hours_has_nothing_to_come():
    text = adaptive(hours=2, is_out_of_hours=True)
    assert "The cap of 2 hours stopped the study" in text and "so far" not in text


def test_an_untested_claim_says_what_it_lacks(partial):
    (table,) = claim_tables(Analysis(partial))
    assert [row[2] for row in table.rows] == ["contradicted", "untested", "untested"]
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
        for variant, task, seed in plan.run_keys()
        if (variant, seed) not in unmeasured and seed != 7
    ]
    measurements = pd.DataFrame(rows, columns=MEASUREMENT_COLUMNS)
    (table,) = claim_tables(Analysis(replace(results, measurements=measurements)))
    assert (
        "5 seeds). The probe has no value for 3 finished runs, which leaves out 2 seeds."
        in table.rows[0][3]
    )
