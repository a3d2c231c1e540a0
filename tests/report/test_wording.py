"""Sentences and numbers that could be read as more, or other, than the runs show."""

import math
import re
from dataclasses import replace
from io import StringIO

import pytest
from rich.console import Console

from ablate.analysis.study import Analysis
from ablate.cli import main
from ablate.config.plan import Setup
from ablate.report import print_summary
from ablate.report.formats.runs import list_runs, tally
from ablate.report.prose import answer
from ablate.report.prose.caveats import caveats
from ablate.report.prose.findings import findings
from ablate.report.tables.scores import score_table
from ablate.report.tables.setup import method
from ablate.report.wording.scales import score_scales
from tests.report.designs import ACCURACY, design_plan, page, printed, trained
from tests.support.simulation import named_plan, solving_at


def with_each_seed_broken():
    """Seed 0 of Net-A diverges, seed 1 of Net-B fails, and seed 2 of Net-AB is still to come."""

    def curve(variant, seed, epoch, _):
        is_lost = (variant, seed, epoch) == ("Net-A", 0, 4)
        return math.nan if is_lost else 0.5 + seed / 10 + {"A": 0.1, "AB": 0.2}.get(variant[4:], 0)

    absent = {("Net-B", 1), ("Net-AB", 2)}
    plan = design_plan("factorial", "AB")
    results = trained(plan, {}, has_run=lambda v, t, seed: (v, seed) not in absent, curve=curve)
    runs = results.runs.copy()
    runs.loc[runs["variant"].eq("Net-B") & runs["seed"].eq(1), "error"] = "Out of memory"
    runs.loc[runs["variant"].eq("Net-A") & runs["seed"].eq(0), "outcome"] = "diverged"
    return Analysis(replace(results, runs=runs))


def test_a_switch_with_no_complete_seed_is_given_pair_by_pair():
    analysis = with_each_seed_broken()
    assert answer.grid(analysis).findings[0][0][:2] == ("open", "")
    text, headline, _ = findings(analysis)[0]
    assert headline == "Pair by pair."
    assert "A gives +10.0 to +20.0 points and B gives +10.0 points." in text
    assert "no verdict" in text


def test_a_difference_that_is_not_that_of_the_means_is_explained():
    table = score_table(with_each_seed_broken())
    assert [row[3:5] for row in table.rows[:2]] == [
        ["60.0 ± 10.0", "\N{EN DASH}"],
        ["75.0 ± 7.1", "+10.0"],
    ]
    assert "over the seeds that both sides share" in table.note


def test_the_method_counts_each_kind_of_lost_run():
    text = method(with_each_seed_broken()).text
    assert "A run that diverged (1 of 12) ranks below every finished run in the tests" in text
    for kind in ("failed", "had not finished"):
        assert f"A run that {kind} (1 of 12) is left out." in text
    assert "Each was to be trained with 3 seeds" in text


@pytest.mark.parametrize(
    "changes",
    [
        {"variants": {"Other": {"optimizer.lr": "0.1"}}},
        {"variants": {"Other": {"optimizer._target_": "mine.Lion"}}},
        {"levels": {"A": {"off": {}, "on": {"optimizer": "sgd"}}}},
    ],
)
def test_the_method_gives_no_setting_that_a_variant_changes(changes):
    setup = Setup(tasks={"digits": {"optimizer.lr": "0.001", "train.batch_size": "32"}}, **changes)
    text = method(Analysis(trained(design_plan("factorial", "A", setup=setup), {}))).text
    assert "(batch size 32)" in text and "0.001" not in text


def test_the_method_names_the_task_of_a_setting_that_others_lack():
    setup = Setup(tasks={"digits": {"optimizer.momentum": "0.9"}, "faces": {}})
    plan = design_plan("factorial", "A", tasks=("digits", "faces"), setup=setup)
    assert "(momentum 0.9 on digits)" in method(Analysis(trained(plan, {}))).text


@pytest.mark.parametrize(
    ("unsolved", "sign"),
    [
        ({"B": range(5)}, ">"),
        ({"A": range(5)}, "<"),
        ({"B": range(4)}, ""),
        ({"A": range(1), "B": range(5)}, ""),
    ],
)
def test_a_ratio_to_runs_that_never_solve_is_a_bound(unsolved, sign):
    def step(variant, task, seed):
        return math.inf if seed in unsolved.get(variant, ()) else 500 + 100 * seed

    analysis = Analysis(solving_at(named_plan(["A", "B"], 5), step))
    ((finding,),) = answer.grid(analysis).findings
    table = score_table(analysis)
    for size in (finding.size, table.rows[1][2]):
        assert re.match(r"\D*", size)[0].strip() == sign
    assert not finding.detail
    assert ("A ratio with > or < is only a bound" in table.note) == bool(sign)


def test_a_settled_bound_has_no_interval():
    results = solving_at(
        named_plan(["A", "B"], 8), lambda v, t, seed: 500 + seed * 100 + 1e9 * (v == "A")
    )
    ((finding,),) = answer.grid(Analysis(results)).findings
    assert (finding.verdict, finding.size[0], finding.detail) == ("helps", "<", "")


def test_a_variant_that_hurts_by_its_losses_shows_no_gain_of_its_survivors():
    def curve(variant, seed, epoch, value):
        return math.nan if variant == "Net-A" and seed > 1 and epoch == 4 else value

    analysis = Analysis(trained(design_plan("factorial", "A", 16), {"A": 0.01}, curve=curve))
    ((finding,),) = answer.grid(analysis).findings
    assert finding[:4] == ("hurts", "", "lost 14 of 16 runs, against 0", "")
    assert score_table(analysis).rows[1][3] == "\N{EN DASH}*"


@pytest.mark.parametrize(
    ("metric", "first", "last", "shown"),
    [
        ("val_acc", 0.4, 0.02, "2.0%"),
        ("val_acc", 35, 0.8, "0.8%"),
        ("val_acc", 2.5, 0.8, "0.800"),
        ("error_rate", 0.9, 0.8, "0.800"),
        ("top1_error", 0.9, 0.8, "0.800"),
        ("error_rate_pct", 0.9, 0.8, "0.8%"),
        ("val_wer", 1.3, 0.25, "0.250"),
        ("bit_errors", 40, 12, "12.0"),
        ("bit_error", 40, 12, "12.0"),
        ("top5_reward", 0.1, 0.5, "0.500"),
    ],
)
def test_the_whole_curve_decides_what_is_a_percentage(metric, first, last, shown):
    plan = design_plan("factorial", "A", goal=ACCURACY.model_copy(update={"metric": metric}))
    results = trained(plan, {}, curve=lambda v, seed, epoch, _: first if epoch == 1 else last)
    scale = score_scales(Analysis(results))["digits"]
    assert scale.show(last) + "%" * scale.is_percent == shown


def test_how_the_runs_were_read_is_setup_and_what_was_assumed_is_a_doubt():
    plain = ["accuracy was read from log.csv, as CSV.", "On digits, an epoch is 1,200 steps."]
    plain.append("test loss was read from printed lines.")
    doubts = ["acc is taken as accuracy.", "On digits, an epoch is 3 to 6 steps, depending on it."]
    results = trained(design_plan("factorial", "A", remarks=plain + doubts), {})
    told = [statement.text for statement in caveats(Analysis(results))]
    assert told[:2] == doubts and not {*plain} & {*told}
    assert " ".join(plain) in page(results).partition("## Setup")[2]
    assert plain[0] in printed(results)


def test_the_reading_of_real_logs_is_known_as_a_description(tmp_path, blank_figures):
    for variant, seed in [("wide", 0), ("wide", 1), ("deep", 0), ("deep", 1)]:
        (folder := tmp_path / "logs" / variant / f"seed{seed}").mkdir(parents=True)
        (folder / "log.csv").write_text(f"epoch,val_acc\n1,0.5\n2,0.{len(variant)}{seed}\n")
    main(
        [
            "report",
            f"source={tmp_path}/logs/{{variant}}/seed{{seed}}",
            "metric=val_acc",
            f"out={tmp_path / 'out'}",
        ]
    )
    before, _, setup = (tmp_path / "out" / "report.md").read_text().partition("## Setup")
    for sentence in ("Read 4 runs as", "The others are compared with", "is taken as better"):
        assert sentence in setup and sentence not in before


def test_no_line_in_the_terminal_ends_in_spaces_and_styles_stay():
    results = with_each_seed_broken().results
    assert not re.search(" $", printed(results), re.M)
    console = Console(file=StringIO(), force_terminal=True, color_system="standard", width=100)
    print_summary(results, console)
    assert "\x1b[1mAnswer" in console.file.getvalue()


def test_the_list_of_runs_gives_each_the_state_that_the_text_does():
    def curve(variant, seed, epoch, value):
        return math.nan if (variant, seed, epoch) == ("Net", 0, 4) else value

    def has_run(variant, task, seed):
        return (seed < 3) == (variant == "Net")

    plan = design_plan("factorial", "A", 6, command="")
    runs = list_runs(Analysis(trained(plan, {}, has_run=has_run, curve=curve)))
    assert tally(runs.runs) == "5 finished, 1 no score"
    assert [run.key for run in runs.faulty] == [("Net", "digits", 0)]


@pytest.mark.parametrize("width", [40, 60, 80, 100])
def test_the_terminals_answer_breaks_no_word(width):
    setup = Setup(levels={"A": {"off": {}, "on": {"model.attention_everywhere": "true"}}})
    tasks = ("repeat_copy", "key_value_two_way", "associative_recall")
    plan = design_plan("factorial", "AB", tasks=tasks, setup=setup)
    text = printed(trained(plan, {"A": 0.05}), width).partition("What could")[0]
    assert all(task in text for task in tasks)
    assert ("A sets model.attention_everywhere=true." in text) == (width >= 80)
    assert max(map(len, text.splitlines())) <= width
