"""Every reason for no verdict arises from real runs, and the report words it."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ablate.analysis.results.tables import MEASUREMENT_COLUMNS
from ablate.analysis.study import Analysis
from ablate.analysis.verdict import NextStep, Reason
from ablate.config.adaptive import Looks, screen_looks
from ablate.config.plan import Claim
from ablate.report.wording.phrases import AS_LOGGED, intervals_note, sizes_by_level
from ablate.report.wording.protocol import describe_finding
from ablate.report.wording.reasons import WORDINGS
from tests.report.designs import design_plan, page, trained
from tests.support.open_ended import with_columns
from tests.support.simulation import (
    BY_FINAL,
    TO_SOLVE,
    factorial_plan,
    named_plan,
    results_from,
    solving_at,
)

SEEDS, BUDGET, FIX = NextStep.MORE_SEEDS, NextStep.LARGER_BUDGET, NextStep.FIX_STUDY
MARGIN = NextStep.SET_MARGIN
QUIET = [10, 10.01, 10, 9.99, 10]
BETTER = Claim(text="B is better.", task="copy", variant="B", expect="better")


def ending_at(first, second, claim=BETTER, goal=BY_FINAL, **fields):
    """Return a study of A and B with these final errors. None is a run that is missing."""
    plan = named_plan("AB", len(first), goal, claims=[claim], **fields)

    def curve(variant, task, seed, steps):
        final = {"A": first, "B": second}[variant][seed]
        return [] if final is None else [final + 3, final + 2, final + 1, final]

    return results_from(plan, curve)


def solved_at(first, second):
    plan = named_plan("AB", len(first), TO_SOLVE, claims=[BETTER])
    return solving_at(plan, lambda variant, task, seed: {"A": first, "B": second}[variant][seed])


def measured(name="m", x=math.nan, variants="AB"):
    """Return a study with a claim on the measurement m, whose probe measured `name` at `x`."""
    claim = Claim(text="", task="copy", variant="B", expect="lower", probe="p", measurement="m")
    rows = [(v, "copy", seed, 400, "p", name, x, seed) for v in variants for seed in range(3)]
    measurements = pd.DataFrame(rows, columns=MEASUREMENT_COLUMNS)
    return replace(ending_at([1, 2, 3], [2, 1, 5], claim), measurements=measurements)


NO_INTERVAL = "There is no interval where the ratio is a bound."
NEVER = [math.inf]
CLEAR = ending_at([10, 11, 12], [1, 2.1, 3])
BY_AREA = BY_FINAL.model_copy(update={"score": "area"})
# Reason -> a study whose claim has it, the next step, and words that its report must have.
CASES = {
    Reason.NO_SEEDS: (
        lambda: ending_at([math.nan] * 4, [math.nan] * 4),
        SEEDS | FIX,
        "no seed has a score for every variant compared",
    ),
    Reason.IDENTICAL: (
        lambda: ending_at([2, 3, 4], [2, 3, 4]),
        FIX,
        "not estimable, as the variants compared have identical curves",
    ),
    Reason.BOTH_UNSOLVED: (
        lambda: solved_at(NEVER * 4, NEVER * 4),
        BUDGET,
        "not estimable, as both sides are unsolved in nearly every seed",
    ),
    Reason.ONE_RUN: (
        lambda: ending_at([2, 3, 4], [5, 5, 5]),
        FIX,
        "as it includes a variant whose seeds are all one run",
    ),
    Reason.UNSEEDED: (
        lambda: with_columns(CLEAR, unseeded=lambda v, seed: "is never given its seed"),
        FIX,
        "The script is never given its seed.",
    ),
    Reason.MIXED_LIBRARIES: (
        lambda: with_columns(CLEAR, libraries=lambda v, seed: f"scorer {'AB'.index(v)}.0"),
        FIX,
        "It is 0.0 for A (seeds 0 to 2); 1.0 for B (seeds 0 to 2).",
    ),
    Reason.MIXED_CODE: (
        lambda: with_columns(CLEAR, outdated=lambda v, seed: "train.py" * (v == "A")),
        FIX,
        "one side was trained before the code or data changed",
    ),
    Reason.NO_AREA: (
        lambda: ending_at([10, 11, 12], [1, 2, -0.5], goal=BY_AREA),
        FIX,
        "so it has no mean logarithm",
    ),
    Reason.STOPPED_RUNS: (
        lambda: with_columns(
            ending_at([10, 11, 12, 13], [1, 2.1, 3, None]),
            ending=lambda *run: "stopped" * (run == ("B", 3)),
        ),
        FIX,
        "B (seed 3). A comparison that includes such a run gets no verdict.",
    ),
    Reason.LOST_RUNS: (
        lambda: ending_at(range(20, 32), [1.5 * n for n in range(11)] + [math.nan]),
        SEEDS,
        "One side lost more runs, so it cannot be called better",
    ),
    Reason.TOO_FEW_SEEDS: (
        lambda: ending_at([10, 11], [1, 2.1]),
        SEEDS,
        "A verdict takes at least 3 seeds.",
    ),
    Reason.IRREGULAR_RUNS: (
        lambda: solved_at([3000, 3100, math.inf], [100, 200, 300]),
        SEEDS,
        "The t-test is not trusted with unsolved runs",
    ),
    Reason.RARE_FAILURES: (
        lambda: ending_at([10, 11, 12, 90], [1, 2.1, 3, 2]),
        SEEDS,
        "A run ends far from the others for A.",
    ),
    Reason.NO_SPREAD: (
        lambda: ending_at([10, 11, 12], [1, 2, 3]),
        SEEDS,
        "The t-test needs some spread",
    ),
    Reason.LOPSIDED_NOISE: (
        lambda: ending_at(QUIET, [9, 8, 9.8, 8.5, 7.9]),
        SEEDS,
        "One side is far noisier than the other",
    ),
    Reason.HIDDEN_BY_BUDGET: (
        lambda: solved_at([3500, 3600, *NEVER * 6], [3600, 3500, *NEVER * 6]),
        BUDGET,
        "Most runs are unsolved, so the budget hides how far they differ.",
    ),
    Reason.NOISE: (
        lambda: ending_at([1, 2, 3], [2, 1, 5]),
        SEEDS,
        "Open means that these runs cannot tell.",
    ),
    Reason.NO_RUNS: (
        lambda: results_from(
            named_plan("AB", 3, BY_FINAL, claims=[BETTER]),
            lambda *run: [1.0],  # Each has begun.
        ),
        SEEDS | FIX,
        "Not tested: no run on copy has finished.",
    ),
    Reason.VARIANT_NOT_RUN: (
        lambda: ending_at([1, 2, 3], [None] * 3),
        SEEDS | FIX,
        "Not tested: copy has no finished run of B.",
    ),
    Reason.UNKNOWN_MEASUREMENT: (
        lambda: measured("other"),
        SEEDS | FIX,
        "Not tested: p measured other, not m.",
    ),
    Reason.CURVE_NEEDS_X: (
        lambda: measured(x=1.0),
        SEEDS | FIX,
        "Not tested: m is a curve, so the claim needs an x.",
    ),
    Reason.VARIANT_NOT_MEASURED: (
        lambda: measured(variants="A"),
        SEEDS | FIX,
        "Not tested: p has no value (m) for B.",
    ),
}


OF_A_SCREEN = {  # A claim always goes on, so only an effect has these.
    Reason.SCREENED_OUT: (10.5, NextStep.NONE, "The screen catches an effect of ±2.6 four times"),
    Reason.UNCONFIRMED: (1, SEEDS, "Seeds are added to settle B vs A."),
}


@pytest.mark.parametrize("reason", OF_A_SCREEN)
def test_a_screen_says_why_it_has_no_verdict(reason):
    score, next_step, words = OF_A_SCREEN[reason]
    plan, base = named_plan("AB", 5, BY_FINAL, looks=screen_looks()), [10, 11, 9, 11, 9]
    results = results_from(
        plan, lambda v, _, seed, __: [19, 18, 17, score if v == "B" else base[seed]]
    )
    (effect,) = Analysis(results).effects
    assert (effect.verdict.reason, effect.verdict.next_step) == (reason, next_step)
    assert WORDINGS[reason].in_grid in page(results) and words in page(results)


@pytest.mark.parametrize("reason", [each for each in Reason if each not in OF_A_SCREEN])
def test_every_reason_is_reached_and_worded(reason):
    study, next_step, words = CASES[reason]
    analysis = Analysis(results := study())
    (effect,), (claim,) = analysis.effects, analysis.claims
    assert (claim.verdict.reason, claim.verdict.next_step) == (reason, next_step)
    if claim.ruling != "untested":
        assert effect.verdict.reason is reason
    assert WORDINGS[reason].clause and words in page(results)


def test_a_decided_comparison_has_an_interval_and_no_reason():
    analysis = Analysis(ending_at([10, 11, 12], [1, 2.1, 3]))
    (effect,), (claim,) = analysis.effects, analysis.claims
    for verdict in (effect.verdict, claim.verdict):
        assert (verdict.reason, verdict.next_step) == (None, NextStep.NONE)
        assert verdict.interval == pytest.approx((-9.110, -8.823), abs=0.001)
        assert verdict.is_settled and math.isnan(verdict.seeds_needed)
    assert describe_finding(analysis, claim) == "Claim 1 is supported: B is better."
    assert describe_finding(analysis, effect).startswith("B vs A helps: -8.97 in error (95%")


def test_a_switch_that_is_left_out_is_described_as_on_against_off():
    analysis = Analysis(trained(design_plan("leave_one_out", "AB"), {"A": 0.1}))
    assert analysis.effects[0].verdict.ruling == "hurts"
    assert describe_finding(analysis, analysis.effects[0]).startswith("A helps: +")


@pytest.mark.parametrize(("within", "step"), [({}, SEEDS | MARGIN), ({"copy": 0.1}, SEEDS)])
def test_a_margin_is_a_next_step_only_where_there_is_none(within, step):
    (effect,) = Analysis(ending_at([1, 2, 3], [2, 1, 5], within=within)).effects
    assert effect.verdict.next_step == step


@pytest.mark.parametrize(
    ("within", "reason"), [(1.0, Reason.NOISE), (2.5, Reason.LOPSIDED_NOISE)], ids=["wide", "fits"]
)
def test_lopsided_noise_is_judged_by_a_claims_own_margin(within, reason):
    """The interval is -2.32 to -0.40. That it excludes zero has no bearing on this claim."""
    claim = Claim(text="", task="copy", variant="B", expect="similar", within=within)
    (result,) = Analysis(ending_at(QUIET, [9, 8, 9.8, 8.5, 7.9], claim)).claims
    low, high = result.verdict.interval  # It is wider if the usual one would fit the claim.
    assert (low, high) == pytest.approx((-2.32, -0.40), abs=0.02) or within > 2.32
    assert low < -within < high
    assert (result.ruling, result.verdict.reason) == ("inconclusive", reason)


def test_seeds_that_do_nothing_are_not_also_called_too_few():
    def curve(variant, task, seed, steps):
        return [] if (variant, seed) == ("Net-MS", 2) else np.arange(5, 1, -1) * len(variant)

    results = results_from(factorial_plan("MS", 3, BY_FINAL), curve)
    assert Analysis(results).effects[1].verdict.reason is Reason.ONE_RUN
    assert "too few seeds" not in page(results)


def test_two_seeds_give_no_advice_on_the_most_seeds():
    """Only C has a number of seeds to name, and it is within the study's limit."""
    finals = {"A": [1, 2, 3], "B": [1.3, 4, None], "C": [3, 5.2, 7.4]}
    plan = named_plan("ABC", 3, BY_FINAL, looks=Looks(at=[3, 8], level=0.03))
    results = results_from(
        plan, lambda v, t, seed, _: [finals[v][seed]] * 4 * bool(finals[v][seed])
    )
    two_seeds, three_seeds = Analysis(results).effects
    assert three_seeds.verdict.seeds_needed <= 8 < two_seeds.seeds_needed <= 50
    assert math.isnan(two_seeds.verdict.seeds_needed)
    assert "Seeds are added, up to 8," in page(results) and "seeds.max" not in page(results)


def test_a_best_claim_with_no_rival_is_untested():
    claim = Claim(text="", task="copy", variant="B", expect="best", among=["B"])
    assert "Not tested: no seed has a score" in page(ending_at([1, 2, 3], [2, 1, 5], claim))


@pytest.mark.parametrize(("second", "note"), [(200, NO_INTERVAL), (math.inf, "")])
def test_a_missing_interval_is_explained_only_beside_a_size(second, note):
    assert intervals_note(Analysis(solved_at(NEVER, [second])).effects) == note


def test_a_level_at_which_both_sides_are_unsolved_is_called_not_estimable():
    (off,) = Analysis(solved_at(NEVER, NEVER)).effects
    (on,) = Analysis(solved_at([400], [200])).effects
    assert sizes_by_level({"off": off, "on": on}, AS_LOGGED, "S") == [
        "not estimable with S off",
        "0.50\N{MULTIPLICATION SIGN} with S on",
    ]
