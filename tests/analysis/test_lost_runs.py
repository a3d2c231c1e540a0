"""A run that diverged, crashed or was cut short counts, in the ruling and in every table."""

import math
import re

import numpy as np
import pytest
from scipy import stats

from ablate.analysis import estimate_effects
from ablate.analysis.study import Analysis
from ablate.config.plan import Claim, Published
from ablate.report.contents import compose
from ablate.report.document import Strong, Table
from ablate.report.formats import latex
from tests.report.designs import design_plan, page, trained
from tests.support.simulation import BY_FINAL, TO_SOLVE, named_plan, runs_from

BASE = [10 + seed / 100 for seed in range(12)]
BETTER = [9 + seed / 70 for seed in range(12)]
LOSSES = {
    "diverged": {"outcome": "diverged"},
    "no score": {"outcome": "unsolved"},
    "crashed": {"outcome": "missing", "ending": "crashed", "final": 1.0},
    "short": {"outcome": "missing", "error": "short: it ends at step 100.", "final": 1.0},
}


def pair(first, second, how="diverged", goal=BY_FINAL, **fields):
    """Return the effect of B against A. A run whose score is None is lost, as `how` says."""
    plan, scores = named_plan("AB", 12, goal, **fields), {"A": first, "B": second}
    runs = runs_from(plan, lambda v, seed: scores[v][seed] or "lost").assign(ending="", error="")
    runs.loc[runs["outcome"] == "lost", [*LOSSES[how]]] = [*LOSSES[how].values()]
    return estimate_effects(plan, runs).iloc[0]


@pytest.mark.parametrize("how", LOSSES)
@pytest.mark.parametrize("lost", [1, 5])
def test_the_side_that_lost_more_is_never_ruled_better(how, lost):
    lossy = BETTER[:-lost] + [None] * lost
    effect = pair(BASE, lossy, how)
    assert effect[["verdict", "doubt", "lost", "rival_lost"]].tolist() == [
        "open",
        "lost runs",
        lost,
        0,
    ]
    assert effect["difference"] == pytest.approx(np.mean(BETTER[:-lost]) - np.mean(BASE[:-lost]))
    assert pair(lossy, BASE, how)["verdict"] == "open"


@pytest.mark.parametrize("worst", [None, 9.5, 20.0])
def test_a_worst_value_cannot_hide_a_loss(worst):
    goal = BY_FINAL.model_copy(update={"worst": worst})
    assert pair(BASE, [*BETTER[:11], None], goal=goal)["verdict"] == "open"
    assert pair(BASE, [None] * 12, goal=goal)["verdict"] == "hurts"


@pytest.mark.parametrize("how", ["diverged", "crashed"])
def test_a_lost_run_is_unsolved_and_its_side_not_faster(how):
    effect = pair([3000] * 12, [300] * 11 + [None], how, TO_SOLVE)
    assert effect["ratio"] == pytest.approx((0.1**11 * 4 / 3) ** (1 / 12))
    assert (effect["verdict"], effect["doubt"]) == ("open", "lost runs")


def test_equal_losses_leave_a_verdict_and_unequal_ones_are_not_negligible():
    assert pair([None, *BASE[1:]], [*BETTER[:11], None])["verdict"] == "helps"
    alike, margin = [x + (-1) ** n / 50 for n, x in enumerate(BASE)], {"within": {"copy": 0.5}}
    assert pair([None, *BASE[1:]], [None, *alike[1:]], **margin)["verdict"] == "negligible"
    assert pair(BASE, [None, *alike[1:]], **margin)["verdict"] == "open"


def test_unpaired_runs_with_losses_take_the_permutation_test():
    unpaired = {"unpaired": {"copy": {"A": 7, "B": 5}}}
    effect = pair(BASE, [None] * 5, **unpaired)
    assert effect["p"] == pytest.approx(2 / math.comb(12, 5))
    assert effect[["verdict", "basis", "paired"]].tolist() == ["hurts", "exact", False]
    whole = pair(BASE, BETTER, **unpaired)
    assert whole["p"] == pytest.approx(
        stats.ttest_ind(BETTER[:5], BASE[:7], equal_var=False).pvalue
    )


def lossy_study(lost_seeds, **fields):
    def curve(variant, seed, epoch, value):
        return math.nan if variant == "Net-A" and seed in lost_seeds and epoch == 4 else value

    plan = design_plan("factorial", "AB", 12, tasks=("digits", "words"), **fields)
    return trained(plan, {"A": 0.05}, curve=curve)


def test_no_claim_and_no_overall_effect_is_won_by_the_survivors():
    about = {"text": "", "task": "digits", "variant": "Net-A"}
    claims = [
        Claim(**about, expect="better"),
        Claim(**about, expect="better", value=0.5),
        Claim(**about, expect="best", among=["Net", "Net-B"]),
        Claim(**about, expect="similar", against="Net-AB", within=0.1),
    ]
    assert {each.ruling for each in Analysis(lossy_study([], claims=claims)).claims} == {
        "supported"
    }
    analysis = Analysis(lossy_study([11], claims=claims))
    assert {each.ruling for each in analysis.claims} == {"inconclusive"}
    assert analysis.overall[0].effect.verdict.reason == "lost runs"


def test_the_count_stands_in_every_table_of_scores_or_effects():
    theirs = Published(source="Them", task="digits", values={"Net-A": "0.8"})
    results = lossy_study(range(7, 12), published=[theirs])
    tables = {t.name: latex.table(t) for t in compose(Analysis(results)).blocks(Table)}
    assert {"results", "effects", "overall", "robustness", "conditional_effects"} < tables.keys()
    for name in tables.keys() - {"setup", "exceptions"}:
        assert re.search(r"5/12|10/48|5 lost", tables[name]), name
    (results_table,) = (t for t in compose(Analysis(results)).blocks(Table) if t.name == "results")
    (row,) = (row for row in results_table.rows if "5/12" in row)
    assert "*" not in "".join(row) and not any(isinstance(cell, Strong) for cell in row)
    assert "lost 5 of 24 runs, against 0" in page(results).split("### What could")[0]


def test_a_variant_that_loses_every_run_hurts_and_has_no_size():
    text = page(lossy_study(range(12)))
    assert re.search(r"Net-A vs Net +\| hurts", text.replace("*", ""))
    assert (
        "There is no size where lost runs leave none to give." in text and "nan" not in text.split()
    )
