"""What goes into a paper: the table, the setup, the method and the display names."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from ablate import load_results
from ablate.analysis.results.sources import read_sources
from ablate.analysis.study import Analysis
from ablate.cli import main
from ablate.config.adaptive import TunedTask, Tuning
from ablate.config.plan import Claim, Labels, Published, Setup
from ablate.report import brief
from ablate.report.contents import compose
from ablate.report.document import Strong, Table
from ablate.report.formats import latex, markdown
from ablate.report.formats.latex.text import wrapped
from ablate.report.tables.scores import score_table
from ablate.report.tables.setup import method
from tests.report.designs import ACCURACY, design_plan, page, printed, trained, unfolded
from tests.report.stretched import hostile_study, wide_study
from tests.report.test_formats import Page, rendered
from tests.support.simulation import AWKWARD_NAMES, TO_SOLVE, factorial_plan, named_plan, solving_at

PAPER = Path(__file__).parents[2] / "results" / "published" / "paper"
SETUP = Setup(
    tasks={"digits": {"optimizer": "adam", "optimizer.lr": "0.001", "train.batch_size": "32"}},
    levels={"A": {"off": {}, "on": {"model.attention": "true"}}},
)


def words(text):
    return len([word for word in text.split() if word != "|"])


def column(table, label):
    place = [each.label for each in table.columns].index(label)
    return [row[place] for row in table.rows]


@pytest.fixture(scope="module")
def paper():
    return page(read_sources([PAPER], None))


def test_the_published_report_is_short_outside_its_folds(paper):
    assert words(unfolded(paper)) <= 1500 < words(paper)
    assert "\N{DAGGER}" not in paper
    assert re.findall("^## (.*)", paper, re.M) == ["Answer", "Results", "Setup", "Curves"]


def test_the_published_report_rules_once_on_each_effect(paper):
    assert (
        "D helps where S is off:" in paper and "It solves 14 of 20 runs, against 0 of 20" in paper
    )
    assert "supported as one planned test (p = 0.041), while D is open as one of 5" in paper
    mentions = [
        r"(\d+) seeds for M on Repeated copy",
        r"Repeated copy: M \|.* about (\d+) seeds \|",
        r"M makes little difference on repeated copy.*About (\d+) seeds",
    ]
    assert len({re.search(pattern, paper)[1] for pattern in mentions}) == 1


def test_an_interval_that_fits_a_claim_only_when_rounded_is_told_so(paper):
    assert "0.80 to 1.04). The claim allows 0.80 to 1.25, which the interval passes" in paper


def test_variants_that_never_solve_have_no_ratio_and_give_their_errors(paper):
    assert "| LSTM vs DNC | not estimable" in paper
    assert "0.125 for DNC, 0.245 for LSTM" in paper


def test_solved_is_defined_in_full_in_the_caption():
    table = score_table(Analysis(solving_at(factorial_plan("M", 3), lambda *_: 500)))
    assert "error at most 0.01 at 3 evaluations in a row" in latex.table(table)


@pytest.mark.parametrize(
    ("metric", "values", "label", "cells", "difference"),
    [
        ("test_acc", (0.9, 0.95), "test_acc (%)", ["90.0 ± 1.0", "95.0 ± 1.0"], "+5.0"),
        ("Top1", (70, 80), "Top1 (%)", ["70.00 ± 0.01", "80.00 ± 0.01"], "+10.00"),
        ("reward", (0.5, 12), "reward", ["0.500 ± 0.010", "12.000 ± 0.010"], "+11.500"),
        ("accumulated", (0.2, 0.3), "accumulated", ["0.200 ± 0.010", "0.300 ± 0.010"], "+0.100"),
    ],
)
def test_a_column_has_one_precision_and_a_share_is_a_percentage(
    metric, values, label, cells, difference
):
    plan = design_plan("factorial", "A", goal=ACCURACY.model_copy(update={"metric": metric}))
    results = trained(plan, {}, curve=lambda v, seed, *_: values["A" in v] + (seed - 1) / 100)
    table = score_table(Analysis(results))
    assert column(table, label) == cells
    assert [isinstance(cell, Strong) for cell in column(table, label)] == [False, True]
    assert column(table, "Δ")[1].rstrip("*") == difference


def test_leaving_one_out_is_measured_from_the_full_model():
    table = score_table(Analysis(trained(design_plan("leave_one_out", "AB"), {"A": 0.1}, 0.001)))
    assert table.rows[1][:3] == ["Net-B", "", "✓"]
    assert float(column(table, "Δ")[1].rstrip("*")) == pytest.approx(-10, abs=0.3)
    assert "difference from Net-AB" in table.note


def test_other_metrics_and_published_scores_are_columns_without_verdicts():
    figures = [
        Published(source="Them", task="digits", values={"Net": "0.7915 ± 0.02"}),
        Published(source="Early", task="digits", step=1, values={"Net": "0.1"}),
        Published(source="Curves", task="digits", curves={"Net": {1: 0.5, 4: 0.7}}),
    ]
    results = trained(design_plan("factorial", "A", also=["nll"], published=figures), {"A": 0.08})
    table = score_table(Analysis(results))
    assert column(table, "nll") == ["2.00 ± 0.00", "1.98 ± 0.00"]
    assert column(table, "Published")[0] == "79.15 ± 2"
    assert table.columns[-1].label == "Published" and table.note.endswith("Published: Them.")
    assert table.data["also_nll_mean"].tolist() == pytest.approx([2, 1.98])
    names = [each.name for each in compose(Analysis(results)).blocks(Table)]
    assert [name for name in names if "published" in name] == ["published_1", "published_2"]


def test_the_setup_says_how_runs_were_trained_and_what_a_switch_sets():
    text = unfolded(page(trained(design_plan("factorial", "A", setup=SETUP), {})))
    for row in ("Optimiser | adam", "Learning rate | 0.001", "Batch size | 32", "| 4 epochs"):
        assert row in text
    assert "| A (model.attention=true) |" in text and "| A | model.attention=true |" in text


def test_the_report_of_a_new_users_study_says_what_its_switches_are(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["init", "."])
    text = unfolded(page(load_results("study=my_study.yaml")))
    assert re.search(r"\| R \(model.residual=true\)", text)
    assert re.search(r"\| N \| model.\w*norm=true", text)
    assert "40 runs are left to train" in text


def test_the_method_gives_the_seeds_the_tuning_and_the_test():
    trials = [{"optimizer.lr": rate} for rate in (0.001, 0.01, 0.1)]
    tuned = TunedTask(by="val_accuracy", direction="max", reading="last")
    tuning = Tuning(trials=trials, seeds=[100, 101], tasks={"digits": tuned})
    plan = design_plan("factorial", "AB", 8, setup=SETUP, tuning=tuning)
    passage = method(Analysis(trained(plan, {"A": 0.05})))
    for expected in (
        "4 variants on digits: every combination of A and B",
        "8 seeds, for 4 epochs (optimiser adam; batch size 32)",
        "tuned the learning rate for each variant, with the same 3 trials on 2 separate seeds",
        "an exact sign-flip test with Holm's correction, p ≤ 0.05",
    ):
        assert expected in passage.text
    assert r"val\_accuracy" in latex.escape(
        passage.text
    ) and r"t intervals at 95\%" in latex.escape(passage.text)


def labelled(variant, switch, other, task, metric):
    labels = Labels(
        variants=dict(zip(["Net", "Net-Q", "Net-Z", "Net-QZ"], variant, strict=True)),
        switches={"Q": switch, "Z": other},
        tasks={"digits": task, "letters": "Other task"},
        metrics={"accuracy": metric},
    )
    claims = [
        Claim(text="One.", task="digits", switch="Q", given={"Z": "on"}, expect="better"),
        Claim(text="Two.", task="letters", variant="Net-QZ", expect="best"),
    ]
    figures = Published(source="Them", task="digits", values={"Net": "0.8"})
    fields = {"labels": labels, "claims": claims, "published": [figures], "name": "Study"}
    plan = design_plan("factorial", "QZ", 4, ["digits", "letters"], **fields)
    results = trained(plan, {"QZ": 0.1}, has_run=lambda *cell: cell != ("Net", "letters", 3))
    parameters = 100 * results.runs["variant"].str.len()
    return replace(results, runs=results.runs.assign(parameters=parameters))


def test_a_reader_sees_only_display_names_and_the_csv_files_keep_the_studys():
    results = labelled(["Plain", "Gated", "Normed", "Full"], "Gate", "Norm", "MNIST", "Top-1")
    analysis = Analysis(results)
    text = re.sub(r"\(figures/.*\)", "", page(results))
    for shown in (text, printed(results), " ".join(brief(analysis))):
        assert not re.findall(r"\b(?:Net|Q|Z|digits|letters|accuracy)\b", shown)
    assert "Gate with Norm on" in text and "Full vs Plain" in text
    assert set(score_table(analysis).data["variant"]) == {"Net", "Net-Q", "Net-Z", "Net-QZ"}


def test_variants_that_share_a_label_stay_apart():
    table = score_table(Analysis(labelled(["Same", "Same", "c", "d"], "q", "z", "t", "m")))
    assert column(table, "Variant") == ["Same (Net)", "Same (Net-Q)", "c", "d"]


def hostile():
    return labelled(AWKWARD_NAMES[:4], *AWKWARD_NAMES[4:], "</summary><img src=x>", "\\end{x}\n# y")


def test_hostile_display_names_stay_text_in_markdown():
    read = Page(rendered(markdown.page(compose(Analysis(hostile())))))
    assert set(AWKWARD_NAMES) <= set(read.texts)
    assert not read.tags & {"script", "c", "a", "s"} and "x" not in read.links


@pytest.mark.slow
@pytest.mark.parametrize(
    "plan",
    [
        design_plan("leave_one_out", "ABCDEFGHIJ", tasks=[f"task_{n}" for n in range(30)]),
        design_plan("factorial", "ABCDEFG"),
    ],
)
def test_a_large_study_stays_readable(plan):
    results = trained(plan, {"A": 0.05, "BC": 0.05})
    text = page(results)
    prose = [line for line in text.splitlines() if not line.startswith("|")]
    assert max(map(words, prose)) < 130
    assert max(len(table.splitlines()) for table in text.split("\n\n")) < 105
    assert max(map(words, brief(Analysis(results)))) < 45
    assert len(printed(results).splitlines()) < 60


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_table_of_the_published_studies_fits_an_article_of_one_or_two_columns(tmp_path):
    studies = [read_sources([folder], None) for folder in PAPER.parent.iterdir()]
    studies += [hostile_study(), wide_study(), long_names("factorial")]
    tables = [table for each in studies for table in compose(Analysis(each)).blocks(Table)]
    for options in ("", "twocolumn"):
        compile_cleanly([latex.table(table) + r"\clearpage" for table in tables], options, tmp_path)


def test_a_name_that_is_broken_stays_in_one_row_and_is_indented():
    labels = Labels(variants={"B": "A network with all that we could think of, and some more"})
    plan = named_plan(["A", "B"], 3, ACCURACY, labels=labels)
    body = latex.table(score_table(Analysis(trained(plan, {})))).partition("\\midrule\n")[2]
    first, second = body.partition("\\bottomrule")[0].splitlines()
    assert first.endswith("[2pt]") and r"\\\quad " in second and "some more" in second


@pytest.mark.parametrize(
    ("label", "heading"),
    [
        ("Next-character accuracy", r"Next-character\\accuracy"),
        ("Representational similarity", r"Representational\\similarity"),
        ("Character-reconstruction loss", r"Character-\\reconstruction\\loss"),
    ],
)
def test_a_narrow_heading_is_not_broken_inside_a_word(label, heading):
    assert r"\\".join(wrapped(label, 3.5)) == heading


def test_subscripts_and_signs_are_written_as_commands():
    assert latex.escape("β₂ ≈ 10⁻³") == (
        r"$\beta$\textsubscript{2} $\approx$ 10\textsuperscript{$-$}\textsuperscript{3}"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_pdflatex_takes_the_signs_that_names_have(tmp_path):
    signs = "₀₉₊ᵢₜ⁰⁴⁻ⁿᵀᵝ™ª↔⇒≈≠∞√∇∂∑∏∈∝≪≫∼∙⋅⊙⊗⊕ℓ✗′ϵϕϑς∆∗∅★→µ°"  # noqa: RUF001
    compile_cleanly([latex.escape(f"a{sign}b") + "\n" for sign in signs], "", tmp_path)


def test_the_method_of_one_switch_says_with_and_without():
    analysis = Analysis(trained(design_plan("factorial", "A"), {}))
    assert ": with and without A." in method(analysis).text


def compile_cleanly(parts, options, folder):
    preamble = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}\begin{{document}}"
    (folder / "p.tex").write_text("\n".join([preamble, *parts, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "p.tex"]
    compiled = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout
    assert not re.search("Overfull|too large", compiled.stdout), compiled.stdout


def long_names(design):
    switches = ["Residual connections", "Layer normalisation", "Dropout", "MMWW", "weight_decay"]
    labels = Labels(
        switches=dict(zip("ABCDE", switches, strict=True)),
        tasks={"a": "CIFAR-100 with heavy augmentation", "b": "W" * 20, "c": "key_value_two_way"},
        variants={"Net": "A plain network with nothing added", "Net-ABCDE": "M" * 22},
        metrics={"accuracy": "Top-1 validation accuracy"},
    )
    return trained(design_plan(design, "ABCDE", tasks="abc", labels=labels), {"A": 0.12})


def by_steps(switches, **fields):
    goal = TO_SOLVE.model_copy(update={"budget": 120_000, "eval_every": 4000})
    tasks = dict.fromkeys(["repeat_copy", "associative_recall", "key_value_two_way"], goal)
    plan = factorial_plan(switches, 3, tasks=tasks, **fields)
    return solving_at(plan, lambda variant, task, seed: 4000 * len(variant) * (seed + 1))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize(
    "study",
    [
        lambda: read_sources([PAPER], None),
        lambda: trained(design_plan("factorial", "ABCDE", tasks="abc"), {"A": 0.12}),
        lambda: trained(design_plan("cumulative", "ABCDE", tasks="abc", also=["nll"]), {}),
        lambda: long_names("factorial"),
        lambda: long_names("leave_one_out"),
        lambda: by_steps("M"),
        lambda: by_steps("ABCDE", baselines=["A Transformer of the same size"]),
        hostile,
    ],
)
def test_the_table_and_the_method_fit_one_column_of_an_article(study, tmp_path):
    analysis = Analysis(study())
    table = score_table(analysis)
    compile_cleanly(
        [latex.table(table), r"\sloppy", latex.escape(method(analysis).text)],
        "twocolumn",
        tmp_path,
    )
    cells = [cell for row in table.rows for cell in row if "±" in cell]
    assert latex.table(table).count(r"$\pm$") == len(cells) + table.note.count("±")
