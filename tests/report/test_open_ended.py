"""Reports on scripts and imported logs, whose runs declare no budget."""

import math
import re
import shutil
import statistics
import subprocess
from io import StringIO

import pytest
from rich.console import Console

from ablate.analysis.study import Analysis
from ablate.analysis.summary import median_curve
from ablate.report import print_summary, write_report
from ablate.report.formats import latex
from ablate.report.tables.results import headline_tables
from tests.support.open_ended import METRIC, learning, logged, script_plan, with_columns

pytestmark = pytest.mark.usefixtures("blank_figures")


def told(results, folder):
    """Return the report's Markdown and what the terminal shows."""
    write_report(results, folder)
    terminal = StringIO()
    print_summary(results, Console(file=terminal, width=500))
    return (folder / "report.md").read_text("utf-8"), terminal.getvalue()


def accuracy(variant, seed):
    return {METRIC: learning(variant, seed, gain=0.01 * len(variant))}


def test_a_scripts_report_speaks_of_epochs_and_of_no_budget(tmp_path):
    results = logged(script_plan(remarks=["Read from <logs>."]), accuracy)
    markdown, terminal = told(results, tmp_path)
    for text in (markdown.replace("\\", ""), terminal):
        assert "val_accuracy at epoch 4 (higher is better)" in text and "Read from <logs>." in text
        assert not re.search("solv|budget|capped|memory|step|repeat the|sweep|1 task", text, re.I)
    assert "Read from &lt;logs&gt;." in (tmp_path / "report.html").read_text("utf-8")
    assert (tmp_path / "tables" / "results.md").read_text("utf-8").split("\n\n")[0].count(
        METRIC
    ) == 1


def test_the_headline_table_is_a_papers():
    (table,) = headline_tables(Analysis(logged(script_plan(), accuracy)))
    base, full = ([accuracy(v, seed)[METRIC][4] for seed in range(5)] for v in ("Net", "Net-NR"))
    assert table.rows[-1] == [
        *("Net-NR", "✓", "✓"),
        f"{100 * statistics.mean(full):.1f} ± {100 * statistics.stdev(full):.1f}",
        f"{100 * (statistics.mean(full) - statistics.mean(base)):+.1f}*",
    ]
    assert latex.table(table).count(r"\textbf") == 1
    assert "over 5 seeds" in table.note and "paired t-test with Holm" in table.note


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_headline_table_compiles_within_the_page(tmp_path):
    metric = "metrics/mAP50(B) & $x_1$ #%"
    results = logged(script_plan(metric=metric), lambda v, s: {metric: learning(v, s * len(v[4:]))})
    (table,) = headline_tables(Analysis(results))
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "p.tex").write_text(f"{preamble}\n{latex.table(table)}\\end{{document}}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "p.tex"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert compiled.returncode == 0 and b"Overfull" not in compiled.stdout


def test_single_values_have_no_curve_and_no_step(tmp_path):
    plan = script_plan(["a", "b"], 3, unit="step")
    results = logged(plan, lambda v, seed: {METRIC: learning(v, seed, steps=[0])})
    assert not re.search("step|curve|halfway", "".join(told(results, tmp_path)), re.I)
    assert {path.stem for path in tmp_path.glob("figures/*")} == {"effects", "final"}


def test_a_short_run_is_named_and_is_no_failure(tmp_path):
    def log(variant, seed):
        last = {"full": 100, "early": 50 + 10 * seed}[variant]
        curve = learning(variant, seed, steps=range(0, last + 1, 10))
        return {} if (variant, seed) == ("full", 1) else {METRIC: curve, f"{METRIC}/top5": {3: 1}}

    reason = "short: ends at step 40 of 100"
    results = logged(script_plan(["full", "early"], 3, unit="step"), log)
    results = with_columns(results, error=lambda v, seed: reason * ((v, seed) == ("full", 1)))
    markdown, _ = told(results, tmp_path)
    assert f"| short | full | 1 | {reason} |" in markdown
    assert "| 50 to 70 | 0/3 |" in markdown
    assert not re.search("fail|sweep|top5", markdown)


def test_a_median_spans_only_the_steps_that_every_run_has():
    curves = [{0: 0, 4: 4, 8: 8}, {2: 4, 6: 12}, {1: 3, 3: math.nan, 7: 21}]
    results = logged(script_plan(["A"], 3), lambda variant, seed: {METRIC: curves[seed]})
    steps, values = median_curve(Analysis(results).runs[METRIC]["A"], results.plan.tasks[METRIC])
    assert (steps.tolist(), values.tolist()) == ([2, 3, 4, 6], [4, 6, 8, 12])


def test_effects_are_rechecked_halfway():
    def log(variant, seed):
        return {METRIC: {epoch: seed + epoch * len(variant) for epoch in range(1, 7)}}

    analysis = Analysis(logged(script_plan(["A", "BB"]), log))
    (halfway,) = analysis.rechecks_of(analysis.effects[0]).values()
    assert (analysis.effects[0].size, halfway.size) == (6, 3)


def test_a_threshold_is_reached_in_epochs(tmp_path):
    def log(variant, seed):
        first = {"A": 4, "B": 2}[variant]
        return {METRIC: {n: 0.95 if n >= first else seed / 10 for n in range(1, 7 + seed)}}

    text = "".join(told(logged(script_plan(["A", "B"], 6, threshold=0.9), log), tmp_path))
    assert "helps, 0.50" in text and "fewer epochs" in text
    assert not re.search("step|budget", text)
