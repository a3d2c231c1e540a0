"""What a report says of runs that are missing, unscored or on other seeds."""

import math
import re
from dataclasses import replace

import pytest
from scipy import stats

from ablate.analysis.study import Analysis
from ablate.config.plan import Claim
from ablate.report.prose import provenance
from ablate.report.prose.claims import claim_tables
from tests.report.designs import ACCURACY, design_plan, page, printed, trained, unfolded
from tests.support.simulation import named_plan, results_from


def test_runs_that_were_stopped_before_they_began_are_counted_as_such():
    curves, plan = [[0.0] * 3, [0.4], [0.4]], named_plan(["A"], 3, command="ablate sweep")
    results = results_from(plan, lambda v, t, seed, steps: curves[seed])
    runs = results.runs.assign(note=["", "", "stopped before it began"])
    (missing,) = provenance.notices(Analysis(replace(results, runs=runs)))
    assert missing.headline == "Still to come: 2 runs."
    assert missing.text.startswith("You stopped 1 before training began.")


def test_no_missing_failed_diverged_or_stale_run_goes_without_its_name_and_reason():
    curves = [[0.0] * 3, [0.4], [0.4], [0.4, math.nan]]
    plan = named_plan(["A"], 4, command="ablate sweep")
    results = results_from(plan, lambda v, t, seed, steps: curves[seed])
    runs = results.runs.assign(error=["", "", "Out of memory", ""], stale=[True] + [False] * 3)
    analysis = Analysis(replace(results, runs=runs))
    missing, diverged, stale = provenance.notices(analysis)
    assert missing.headline == "Missing: 2 runs."
    assert missing.text.startswith("1 failed: A (seed 2). 1 still to come.")
    assert "A (seed 3)" in diverged.text and stale.headline == "Stale: 1 run."
    (table,) = provenance.exception_tables(analysis)
    assert [row[1:] for row in table.rows] == [
        ["failed", "A", "2", "Out of memory"],
        ["diverged", "A", "3", "A value was not finite by step 200."],
        ["stale", "A", "0", "The code has changed."],
        ["to come", "A", "1", "It has reached step 100."],
    ]
    assert table.data["state"].tolist() == ["missing", "failed", "diverged", "stale"]


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize(
    ("scoring", "treatment", "seeds"),
    [
        ({}, "is left out", "7"),
        ({"score": "area"}, "is left out", "7"),
        ({"worst": 0.0}, "counts as 0", "10"),
    ],
)
def test_scores_that_are_not_numbers_are_named_first(value, scoring, treatment, seeds):
    def spoilt(variant, seed, epoch, accuracy):
        return value if variant == "Net-A" and seed < 3 and epoch == 4 else accuracy

    plan = design_plan("factorial", "A", 10, goal=ACCURACY.model_copy(update=scoring))
    results = trained(plan, {"A": 0.1}, curve=spoilt)
    text = page(results)
    assert "20 of 20 runs finished (3 with no score)." in text.split("## Answer")[0]
    first = text.split("### What could change it\n\n")[1].splitlines()[0]
    assert "Net-A (seeds 0 to 2) is not a finite number" in first and treatment in first
    assert re.search(rf"standard deviation over {seeds} ", text)
    assert "No score: 3 finished runs." in printed(results)


def test_a_finished_run_with_no_threshold_is_no_exception():
    text = page(trained(design_plan("factorial", "A"), {}))
    assert not re.search("solv|capped|memory|Exceptions", text)


def test_variants_on_different_seeds_are_compared_unpaired_and_miss_nothing():
    claim = Claim(text="A helps.", task="digits", switch="A", expect="better")
    plan = design_plan("factorial", "A", 8, command="", claims=[claim])
    results = trained(plan, {"A": 0.01}, has_run=lambda v, t, seed: (v == "Net") == (seed < 4))
    text = page(results)
    assert "4 seeds. 8 of 8 runs finished." in text and "Missing" not in text
    assert "compared unpaired, by Welch's t-test" in text and "within each seed" not in unfolded(
        text
    )
    finals = results.runs.dropna(subset="final").groupby("variant")["final"].agg(list)
    p = stats.ttest_ind(finals["Net-A"], finals["Net"], equal_var=False).pvalue
    (table,) = claim_tables(Analysis(results))
    assert f"unpaired, p = {p:.3f}" in table.rows[0][3]


def test_variants_that_share_too_few_seeds_are_told_so():
    plan = design_plan("factorial", "A", 2, command="")
    text = page(trained(plan, {}, has_run=lambda v, t, seed: (v == "Net") == (seed == 0)))
    assert "A verdict takes at least 3 seeds." in text
