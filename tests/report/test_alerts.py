"""What a report says of the four checks."""

import math
from io import StringIO

import pytest
from rich.console import Console
from scipy import stats

from ablate.analysis.study import Analysis
from ablate.config.plan import Claim, Variant
from ablate.report import print_summary, write_report
from ablate.report.prose.alerts import alerts
from ablate.report.prose.caveats import caveats
from ablate.report.prose.claims import claim_tables
from tests.support.open_ended import METRIC, learning, logged, script_plan, with_columns


def headlines(plan, curve):
    results = logged(plan, lambda variant, seed: {METRIC: curve(variant, seed)})
    return [alert.headline for alert in alerts(Analysis(results))]


@pytest.mark.parametrize(
    ("design", "same", "expected"),
    [
        ("NR", {}, []),
        ("NR", {"Net-R": "Net", "Net-NR": "Net-N"}, ["The switch R does nothing."]),
        ("NR", {"Net-R": "Net"}, ["The switch R does nothing with N off."]),
        ("NR", {"Net-R": "Net-N"}, ["Net-N and Net-R are the same variant."]),
        (
            "NRS",
            {"Net-S": "Net", "Net-NRS": "Net-NR"},
            ["The switch S does nothing at some settings of the others."],
        ),
        (["a", "b", "c"], {"c": "b"}, ["b and c are the same variant."]),
    ],
)
def test_the_cause_of_identical_curves_is_named(design, same, expected):
    assert headlines(script_plan(design), lambda v, s: learning(same.get(v, v), s)) == expected


def test_leaving_one_out_names_each_idle_switch():
    kept = [v for v in script_plan("NRS").variants if len(v.name) >= len("Net-NR")]
    plan = script_plan("NRS", variants=kept, reference="Net-NRS")
    told = headlines(plan, lambda variant, seed: learning("S" in variant, seed))
    assert told == ["The switch N does nothing.", "The switch R does nothing."]


def test_a_level_of_a_factor_is_named():
    variants = [Variant(name=level, role="design", levels={"norm": level}) for level in "abc"]
    plan = script_plan(factors={"norm": list("abc")}, variants=variants, reference="a")
    told = headlines(plan, lambda variant, seed: learning(variant == "a", seed))
    assert told == ["Changing norm from b to c does nothing."]


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        (lambda v, s: learning(v), ["The seed does nothing."]),
        (lambda v, s: learning(v, s * (v == "Net")), ["The seed does nothing for Net-N."]),
        (lambda v, s: {0: 1.0}, ["The switch N may do nothing.", "The seed may do nothing."]),
        (lambda v, s: {0: 0.1 + s / 99, 1: math.nan}, ["The switch N may do nothing."]),
    ],
)
def test_only_what_chance_cannot_explain_is_stated_as_certain(curve, expected):
    assert headlines(script_plan("N"), curve) == expected


def test_alerts_come_first_and_no_spread_is_drawn_from_one_run(tmp_path, blank_figures):
    claim = Claim(text="N helps.", task=METRIC, switch="N", expect="better")
    plan = script_plan(seeds=8, description="About it.", claims=[claim])
    results = logged(plan, lambda v, s: {METRIC: learning(v.rstrip("-R"))})
    write_report(results, tmp_path)
    terminal = StringIO()
    print_summary(results, Console(file=terminal, width=500))
    markdown, page = ((tmp_path / f"report.{end}").read_text("utf-8") for end in ("md", "html"))
    assert markdown.split("\n\n")[1].startswith("> **The switch R does nothing.**")
    assert terminal.getvalue().startswith("The switch R does nothing.")
    assert page.index("The switch R does nothing.") < page.index("About it.")
    for text in (page, terminal.getvalue()):
        assert "seed: ${seed} in args" in text
    for text in (markdown, terminal.getvalue()):
        assert not [word for word in ("±", "95% interval ", "p = ", "supported") if word in text]


def test_size_and_time_stand_beside_the_effect():
    def log(variant, seed):
        return {METRIC: {n: seed + n * (1.5 if "-N" in variant else 1) for n in (1, 2, 3, 4)}}

    results = with_columns(
        logged(script_plan("N"), log),
        trainable_parameters=lambda v, seed: 1500 if "-N" in v else 1000,
        seconds_per_step=lambda v, seed: 2 if "-N" in v else 1,
        startup_seconds=lambda v, seed: 30,
    )
    text = " ".join(statement.text for statement in caveats(Analysis(results)))
    assert "trainable parameters changes with N (+50%)" in text
    assert "each epoch takes 2.00 times as long. At equal time it gives -1.0 points" in text


def test_one_sentence_gives_both_rulings_where_a_claim_and_its_effect_differ():
    plan = script_plan(seeds=6, claims=[Claim(text="", task=METRIC, switch="N", expect="better")])
    gains = [0.010, 0.014, 0.030, 0.002, 0.050, 0.004]
    results = logged(
        plan, lambda v, s: {METRIC: learning("R" in v, s, gain=gains[s] * ("-N" in v) - s / 10)}
    )
    (table,) = claim_tables(Analysis(results))
    by_t = 2 * stats.ttest_1samp(gains, 0).pvalue / 0.8
    assert table.rows[0][2] == "supported"
    assert (
        f"supported as one planned test (p = {2 / 2**6:.3f}), while N is open as one of 2 effects "
        f"(adjusted p = {by_t:.3f})."
    ) in table.rows[0][3]
