"""One report full of awkward names, read back by each format's own reader."""

import csv
import math
import re
import shutil
import subprocess
from base64 import b64decode
from dataclasses import replace
from html.parser import HTMLParser
from io import StringIO

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.image import imread
from rich.console import Console

from ablate.analysis.results.tables import MEASUREMENT_COLUMNS
from ablate.config.plan import Claim, ProbeDisplay, Published
from ablate.report import print_summary, write_report
from tests.support.simulation import AWKWARD_NAMES, TO_SOLVE, named_plan, simulate, solving_at

TASK, TEXT = "../a_b & <c> 100%", "# <b>1. $x$ | _y_</b>"


@pytest.fixture(scope="module")
def results():
    claim = Claim(text=TEXT, source=TEXT, task=TASK, variant=AWKWARD_NAMES[1], expect="best")
    figures = Published(source=TEXT, task=TASK, values=dict.fromkeys(AWKWARD_NAMES, "=2+2"))
    plan = named_plan(
        AWKWARD_NAMES,
        8,
        name=TEXT,
        description=TEXT,
        notes={"Why <ours> differ": "- First paragraph.\nSecond paragraph."},
        tasks={TASK: TO_SOLVE},
        probes={TEXT: ProbeDisplay(about=TEXT, x_label=TEXT, y_label=TEXT, log_y=True)},
        claims=[claim],
        published=[figures],
        command="ablate sweep '<study>'",
    )
    rows = [
        (*cell, 100, TEXT, "@name", x, value)
        for cell in plan.run_keys()
        for x, value in ((math.nan, 1.0), (1, 0.0), (2, math.inf), (3, 5.0))
    ]
    measurements = pd.DataFrame(rows, columns=MEASUREMENT_COLUMNS)
    return replace(simulate(plan, {AWKWARD_NAMES[1]: 0.3}), measurements=measurements)


@pytest.fixture(scope="module")
def folder(results, tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats") / "report"
    write_report(results, folder)
    return folder


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.texts, self.tags, self.links = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def rendered(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


@pytest.mark.parametrize(("name", "as_html"), [("report.html", str), ("report.md", rendered)])
def test_names_and_notes_stay_text_on_the_page(folder, name, as_html):
    page = Page(as_html((folder / name).read_text("utf-8")))
    notes = ["Why <ours> differ", "- First paragraph.", "Second paragraph."]
    assert any(TASK in text for text in page.texts)
    assert {*AWKWARD_NAMES, TEXT, *notes, "ablate sweep '<study>'"} <= set(page.texts)
    assert not page.tags & {"c", "ours", "study"} and "x" not in page.texts


def test_the_page_holds_its_figures_and_needs_nothing_else(folder):
    html = (folder / "report.html").read_text("utf-8")
    sources = [link for link in Page(html).links if not link.startswith("#")]
    embedded = {b64decode(link.partition(";base64,")[2]) for link in sources}
    files = [*folder.glob("figures/*.pdf"), *folder.glob("tables/*")]
    assert embedded == {path.read_bytes() for path in files}
    assert "url(" not in html and "@import" not in html


def test_markdown_links_to_each_figure_and_each_has_a_pdf(folder):
    links = Page(rendered((folder / "report.md").read_text("utf-8"))).links
    assert {folder / link for link in links} == set(folder.glob("figures/*.png"))
    assert len(links) == 6
    for link in links:
        assert imread(folder / link).std() > 0.02
        assert (folder / link).with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_every_table_comes_in_three_formats_and_nothing_lands_outside(folder):
    names = {path.stem for path in folder.glob("tables/*.csv")}
    assert {"results", "effects", "solve_rates", "claims", "published_1", "robustness"} < names
    expected = {f"{name}.{suffix}" for name in names for suffix in ("csv", "md", "tex")}
    assert {path.name for path in folder.glob("tables/*")} == expected | {
        "method.txt",
        "method.tex",
    }
    assert list(folder.parent.iterdir()) == [folder]


def test_no_csv_cell_is_a_formula(folder):
    cells = {
        cell
        for path in folder.rglob("*.csv")
        for row in csv.reader(StringIO(path.read_text("utf-8")))
        for cell in row
    }
    assert {"'=1+1", "'=2+2", "'@name", "a_b & <c> 100%"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]


def test_names_stay_text_in_the_terminal(results):
    output = StringIO()
    print_summary(results, Console(file=output, width=100))
    first_cells = {line.split("  ")[0].strip() for line in output.getvalue().splitlines()}
    assert set(AWKWARD_NAMES) <= first_cells


@pytest.mark.parametrize("width", [60, 72, 80])
def test_rows_do_not_wrap_under_task_names_wider_than_their_columns(width):
    tasks = dict.fromkeys(["repeat_copy", "associative_recall", "key_value_two_way"], TO_SOLVE)
    plan = named_plan(["Plain", "Masked"], 3, tasks=tasks)
    partial = solving_at(
        plan, lambda _, task, seed: 900 if task == "repeat_copy" and seed else None
    )
    output = StringIO()
    print_summary(partial, Console(file=output, width=width))
    lines = output.getvalue().splitlines()
    first_rows = [place for place, line in enumerate(lines) if re.match("Plain +9", line)]
    assert first_rows
    assert all(lines[place + 1].startswith("Masked") for place in first_rows)


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="pdflatex and pdftotext are not both installed",
)
def test_latex_compiles_and_prints_the_names(folder, tmp_path):
    tables = [path.read_text("utf-8") + r"\clearpage" for path in folder.glob("tables/*.tex")]
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n".join([preamble, *tables, r"\end{document}"]), "utf-8")
    options = {"cwd": tmp_path, "capture_output": True, "encoding": "utf-8", "errors": "replace"}
    latex = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], **options)
    assert latex.returncode == 0, latex.stdout
    printed = subprocess.run(["pdftotext", "-layout", "paper.pdf", "-"], **options).stdout
    # TeX's default fonts draw an underscore as a rule, which is no text to extract.
    for text in ("b & <c> 100%", "=1+1", "<script>x</script>", r"\input{x} $y", "-- 5"):
        assert text in printed
