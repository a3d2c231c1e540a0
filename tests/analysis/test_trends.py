"""The trend of an effect along a ladder, on planted effects."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ablate.analysis.study import analyse
from ablate.config.plan import Ladder
from ablate.report import write_report
from ablate.report.formats.terminal import summary_text
from ablate.study.seeds import AutoSeeds
from tests.support.simulation import BY_FINAL, factorial_plan, named_plan, results_from

WIDTHS = {"wide": 256, "narrow": 16, "middle": 32}  # in no order, and unevenly spaced
LADDER = Ladder(label="width", rungs=WIDTHS)
FIELDS = {"tasks": dict.fromkeys(WIDTHS, BY_FINAL), "ladder": LADDER}


def planted(effects, plan=None, noise=0.01):
    """`effects` maps a variant to what it adds to the error at each width, the narrowest first."""
    plan = plan or named_plan(["base", *effects], 5, **FIELDS)
    random = np.random.default_rng(0)

    def values(variant, task, seed, steps):
        rung = sorted(WIDTHS.values()).index(WIDTHS[task])
        error = 3 - rung / 2 + effects.get(variant, [0] * 3)[rung] + random.normal(0, noise)
        return np.full(len(steps), error)

    return results_from(plan, values)


def rulings(results):
    return {trend.question.name: trend.ruling for trend in analyse(results).trends}


def test_each_kind_of_trend_is_named_for_gains_and_for_losses():
    shapes = {
        "grows": (0.0, 0.1, 0.3),
        "fades": (0.3, 0.2, 0.0),
        "reverses": (0.2, 0.1, -0.2),
        "holds": (0.3, 0.3, 0.3),
        "open": (0.0, 0.0, 0.0),
    }
    effects = {
        f"{ruling} {sign}": [sign * each for each in shape]
        for ruling, shape in shapes.items()
        for sign in (1, -1)
    }
    assert rulings(planted(effects)) == {name: name.split()[0] for name in effects}


def test_an_effect_with_a_level_line_and_a_bump_does_not_hold():
    assert rulings(planted({"A": (0.1, 0.6, 0.2)}, noise=0.03)) == {"A": "open"}
    assert rulings(planted({"A": (0.3, -0.3, 0.2)})) == {"A": "reverses"}


def test_the_test_is_that_of_each_seeds_own_slope():
    results = planted({"A": (0.1, 0.12, 0.13)})
    finals = results.runs.pivot_table("final", ["seed", "task"], "variant")
    effects = (finals["A"] - finals["base"]).unstack()
    sizes = np.log([WIDTHS[task] for task in effects.columns])
    changes = np.polyfit(sizes, effects.to_numpy().T, 1)[0] * np.log(256 / 16)
    (trend,) = analyse(results).trends
    assert trend.change.size == pytest.approx(changes.mean())
    assert trend.change.p_adjusted == pytest.approx(stats.ttest_1samp(changes, 0).pvalue)


def test_a_switch_that_is_taken_away_keeps_its_direction():
    plan = factorial_plan("M", 5, design="leave_one_out", reference="Net-M", **FIELDS)
    (trend,) = analyse(planted({"Net-M": (-0.1, -0.2, -0.4)}, plan)).trends
    assert (trend.ruling, trend.change.size) == ("grows", pytest.approx(-0.3, abs=0.03))


def test_the_runs_that_passed_a_screen_make_no_trend():
    looks = AutoSeeds(screen=True).looks()
    allotted = {task: {"base": 8, "A": 8} for task in WIDTHS}
    looks = looks.model_copy(update={"allotted": allotted})
    results = planted({"A": (0.3, 0.3, 0.3)}, named_plan(["base", "A"], 8, looks=looks, **FIELDS))
    (before,) = analyse(results).trends
    is_lucky = results.runs["variant"].eq("A") & results.runs["seed"].eq(0)
    runs = results.runs.assign(final=results.runs["final"] + 5 * is_lucky)
    (after,) = analyse(replace(results, runs=runs)).trends
    assert (after.ruling, after.change.seeds) == ("holds", 3)
    assert after.change.t_test == before.change.t_test


def test_rungs_that_are_scored_apart_or_lose_runs_get_no_trend():
    tasks = FIELDS["tasks"] | {"wide": BY_FINAL.model_copy(update={"score": "area"})}
    plan = named_plan(["base", "A"], 5, tasks=tasks, ladder=LADDER)
    (trend,) = analyse(planted({"A": (0, 0.1, 0.3)}, plan)).trends
    assert (trend.ruling, trend.doubt) == ("open", "other scores")
    (trend,) = analyse(planted({"A": (0, 0.1, np.nan)})).trends
    assert (trend.ruling, trend.doubt) == ("open", "lost runs")


def test_the_report_names_a_reversal_and_has_its_figure_and_table(tmp_path):
    results = planted({"A": (-0.2, -0.1, 0.3), "B": (0, 0, 0)})
    text = " ".join(summary_text(results).split())
    assert "The effect of A vs base reverses with width: from better (-0." in text
    assert "The trend is open for B vs base. - None of this is known past width 256." in text
    write_report(results, tmp_path)
    table = pd.read_csv(tmp_path / "tables/sizes.csv")
    assert table["size"].tolist() == [16, 32, 256] * 2
    assert table["difference"].tolist() == pytest.approx([-0.2, -0.1, 0.3, 0, 0, 0], abs=0.02)
    assert table["trend"].tolist() == ["reverses"] * 3 + ["open"] * 3
    assert "figures/sizes.png" in (tmp_path / "report.md").read_text()
