"""On random studies, nothing that a report shows disagrees with a ruling, or with the runs.

The checks read the written files. They know the study from `random_studies`, and not from the
analysis. `ABLATE_REPORTS=1000` checks that many studies.
"""

import math
import os
import re
import shutil
import statistics
from collections import Counter
from functools import cached_property

import pandas as pd
import pytest

from ablate.analysis.study import analyse
from ablate.report import brief, write_report
from ablate.report.figures.results import forest_pictures
from tests.report.designs import printed
from tests.report.random_studies import BUDGET, random_study
from tests.report.reading import BLANK, NUMBER, Page, numbers, text
from tests.report.test_paper import compile_cleanly

QUICK, STUDIES = 12, int(os.environ.get("ABLATE_REPORTS", "90"))
SEEDS = [pytest.param(n, marks=[pytest.mark.slow] * (n >= QUICK)) for n in range(STUDIES)]
SETTLED = ("helps", "hurts")
LOST = ("failed", "diverged")
# What a caption may say only if the table has a cell or a column that matches.
MENTIONS = {
    "Half the budget": "Half the budget",
    "A looser threshold": "Looser threshold",
    "Δ is": "Δ",
    "Ratio is": "Ratio",
    "Intervals are at": "[Ii]nterval",
    "or wider": r"at [\d.]+%",
    "standard deviation": "±",
    "A star marks": r"\*",
    r"\* Settled": r"\*",
    "ratio with > or <": r"[<>] \d",
    "median with >": r"> \d",
    "A run is lost": "Lost",
    "seeds under Needs": r"about \d+ seeds",
    "Parameters gives": "Parameters",
}


class Report:
    def __init__(self, seed, folder):
        self.results, self.runs = random_study(seed)
        self.plan, self.folder = self.results.plan, folder
        write_report(self.results, folder)
        self.page = Page(folder / "report.html")
        self.tables, self.states = self.page.tables, Counter(r.state for r in self.runs.values())
        self.goal = next(iter(self.plan.tasks.values()))
        self.is_ratio = self.goal.threshold is not None
        self.null, self.factor = float(self.is_ratio), 100 if self.goal.metric == "accuracy" else 1
        self.better = 1 if self.goal.direction == "max" else -1

    def read(self, name):
        return (self.folder / name).read_text("utf-8")

    def label(self, variant):
        return self.plan.labels.variants.get(variant, variant)

    @cached_property
    def rulings(self):
        """Those of effects.csv, by task and by the name that the page gives."""
        rows = pd.read_csv(self.folder / "effects.csv")[["task", "effect", "verdict"]].to_numpy()
        return {
            (
                task,
                " vs ".join(map(self.label, name.split(" vs "))).replace(" x ", " \u00d7 "),
            ): ruling
            for task, name, ruling in rows
        }

    def check(self, ruling, size, interval, *, null=None, better=None, has_margin=True):
        """Hold a size and an interval, as they are printed, to a ruling."""
        null, better = self.null if null is None else null, better or self.better
        ends, said = numbers(interval)[:2], f"{ruling}: {size} ({interval})"
        if ruling in SETTLED:
            side = better if ruling == "helps" else -better
            assert all(side * (value - null) > 0 for value in numbers(size) + ends), said
        if not ends:
            return
        (low, high), (value,) = ends, numbers(size)
        assert low <= value <= high and ruling != "not estimable" and size[0] not in "<>", said
        assert ruling != "open" or low <= null <= high, said
        if within := has_margin and self.plan.margin("task0"):
            most = self.factor * within
            least = 1 / most if self.is_ratio else -most
            slack = 10 ** -len(re.match(r".*?\d\.?(\d*)", interval.replace(",", ""))[1]) / 2
            assert ruling != "negligible" or least - slack <= low <= high <= most + slack, said
            assert ruling != "open" or not least + slack < low <= high < most - slack, said


@pytest.mark.usefixtures("blank_figures")
@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_in_a_report_disagrees(seed, tmp_path):
    report = Report(seed, tmp_path)
    check_answer(report)
    check_comparisons(report)
    check_claims(report)
    check_results(report)
    check_counts(report)
    check_captions(report)
    check_forest(report)


def check_answer(report):
    page, sentences = report.page, " ".join(brief(analyse(report.results)))
    terminal, markdown = " ".join(printed(report.results, 200).split()), report.read("report.md")
    steps = page.list_under("Next steps")
    assert all(step.find(".//pre") is not None for step in steps)
    for (name, column), cell in page.answers.items():
        ruling, size = cell.get("data-verdict"), text(cell.find("span[@class='size']"))
        (interval,) = [text(each) for each in cell.iterfind("small") if not each.attrib] or [""]
        needs = page.find("need", cell)
        assert len(needs) == 1 if ruling == "open" else ruling == "not estimable" or not needs
        if column == "Overall":
            report.check(ruling, size, interval, null=50, better=1, has_margin=False)
            continue
        report.check(ruling, size, interval)
        assert not (interval and re.search("no test|screened|confirmed|unsolved", text(cell)))
        said = ", ".join(filter(None, [ruling, size]))
        assert said in terminal and said in markdown.replace("\\", "")
        assert re.search(rf"\b{name} ([^.]|\.\d)*{ruling}", sentences)
        if needs and len(report.plan.tasks) == 1:
            assert sum(bool(re.search(rf"[a-z,] {name}\b", text(s))) for s in steps) == 1
        if (column, name) in report.rulings:
            assert ruling == report.rulings[column, name]
    for name, low, high in re.findall(
        rf"(\w) is open: between ({NUMBER}) and ({NUMBER})", sentences
    ):
        assert re.search(
            f"between {re.escape(low)} and {re.escape(high)}", text(page.answers[name, "task0"])
        )
    assert bool(steps) == any(page.find("need", cell) for cell in page.answers.values())


def check_comparisons(report):
    tables, level = report.tables, report.plan.looks.level if report.plan.looks else 0.05
    for name in tables.keys() & {"effects", "conditional_effects", "overall"}:
        for (row, _), cells in tables[name].rows.items():
            ruling, interval = cells["Verdict"], cells.get("Interval", "")
            if name == "overall":
                chance = cells.get("Chance", "")
                report.check(ruling, chance, interval, null=50, better=1, has_margin=False)
                continue
            report.check(ruling, cells.get("Size", ""), interval)
            if p := numbers(cells.get("Adjusted p", "")):
                assert (p[0] <= level) == (ruling in SETTLED), cells
            task, _, effect = row.rpartition(": ")
            if name == "effects":
                assert ruling == report.rulings[task or "task0", effect]
                assert ruling != "open" or cells["Needs"] != BLANK
    for (_, group), cells in tables["sizes"].rows.items() if "sizes" in tables else ():
        if group == "Trend" and (ends := numbers(cells["Interval"])[:2]):
            assert (ends[0] <= report.null <= ends[1]) == (cells["Verdict"] in ("open", "holds"))
    if "robustness" in tables:
        for key, cells in tables["robustness"].rows.items():
            ruled = tables["effects"].rows[key]
            planned = ruled.get("Size", BLANK) + "*" * (ruled["Verdict"] in SETTLED)
            assert cells.get("As planned", BLANK) == planned


def check_claims(report):
    for (label, _), cells in report.tables["claims"].rows.items() if report.plan.claims else ():
        own, _, at_equal_time = cells["Evidence"].partition("At equal time")
        found = re.search(rf"interval ({NUMBER}) to ({NUMBER})", own)
        assert not ("at least 3 seeds" in at_equal_time and "interval" in at_equal_time)
        if not found:
            continue
        (low, high), ruling = numbers(found[0]), cells["Verdict"]
        if label == "1":
            assert (low <= report.null <= high) == (ruling == "inconclusive"), cells
        else:
            least, most = numbers(re.search(f"allows {NUMBER} to {NUMBER}", cells["Evidence"])[0])
            assert ruling != "supported" or least <= low <= high <= most, cells
            assert ruling != "inconclusive" or not least < low <= high < most, cells


def check_results(report):
    table, plan, stars = report.tables["results"], report.plan, 0
    has_capped = report.is_ratio and any(report.states[state] for state in ("unsolved", *LOST))
    for task in plan.tasks:
        for variant in plan.variants_of(task):
            cells = table.rows[report.label(variant), task if len(plan.tasks) > 1 else ""]
            runs = [run for key, run in report.runs.items() if key[:2] == (variant, task)]
            if ended := [run for run in runs if run.state not in ("to come", "stopped")]:
                check_score(report, cells, ended, has_capped)
            ruling, size = cells.get("Verdict", BLANK), cells.get("Δ", cells.get("Ratio", ""))
            assert size.endswith("*") == (ruling in SETTLED)
            stars += ruling in SETTLED
            report.check(ruling, size, "")
            pair = task, f"{report.label(variant)} vs {report.label(plan.reference)}"
            assert report.rulings.get(pair, ruling) == ruling
    assert report.read("tables/results.tex").count("{*}") == stars
    assert ("A star marks" in table.caption) == bool(stars)


def check_score(report, cells, ended, has_capped):
    scores = [run.score for run in ended if not math.isnan(run.score)]
    lost = sum(run.state in LOST for run in ended)
    assert cells.get("Lost", BLANK) in (f"{lost}/{len(ended)}", *[BLANK] * (not lost))
    shown = next((v for k, v in cells.items() if re.match("Median|Steps|accuracy|nll", k)), BLANK)
    if "\N{DOUBLE DAGGER}" in str(cells):  # Its seeds count as one.
        return
    assert not report.is_ratio or cells["Solved"] == f"{len(scores)}/{len(ended)}"
    if has_capped:
        median = statistics.median(scores + [BUDGET] * (len(ended) - len(scores)))
        assert shown == "> " * (2 * len(scores) <= len(ended)) + f"{median:,.0f}"
    elif scores:
        expected = [statistics.fmean(scores), *([statistics.stdev(scores)] if scores[1:] else [])]
        slack = 0.51 * 10 ** -len(shown.split()[0].partition(".")[2])
        assert numbers(shown) == pytest.approx([report.factor * x for x in expected], abs=slack)
    else:
        assert shown == BLANK


def check_counts(report):
    states, total, page = report.states, len(report.runs), report.page
    finished = total - sum(states[state] for state in ("failed", "to come", "stopped"))
    (scope,) = page.find("scope")
    assert re.search(f"{finished} of {total} runs? finished", text(scope))
    links = {text(link): link.get("href")[1:] for link in scope.iter("a")}
    words = {"failed": "failed", "diverged": "diverged", "stopped": "stopped by hand"}
    assert set(links) == {f"{states[s]} {words[s]}" for s in words if states[s]}
    assert all(page.root.find(f".//*[@id='{place}']") is not None for place in links.values())

    left = total - finished if states["to come"] or states["stopped"] else None
    banner = " ".join(
        text(each) for each in page.root.iterfind(".//header/aside") if not each.attrib
    )
    assert not left or re.search(rf"\b{left} runs? (is|are) left to train.*ablate sweep", banner)
    assert report.plan.looks or bool(banner) == bool(left)
    for name in report.tables.keys() - {"setup", "switches"} | {"method"}:
        latex = report.read(f"tables/{name}.tex")
        assert ("The study is unfinished" in latex) == bool(banner)
        assert not left or f"{left} of {total} run" in latex
    assert report.plan.looks or not left or "settled" not in report.read("tables/results.tex")

    stored = Counter(pd.read_csv(report.folder / "runs.csv")["outcome"])
    assert stored == Counter(
        "missing" if s in ("to come", "stopped") else s for s in states.elements()
    )
    cards = Counter(each.get("data-state") for each in page.root.iterfind(".//p/span[@data-state]"))
    assert cards == Counter(s.replace("to come", "not started") for s in states.elements())
    trained = re.findall(r"Trained (?:with|on) .*?\((\d+) ", report.read("report.md"))
    assert set(map(int, trained)) <= {finished}


def check_captions(report):
    for name, table in report.tables.items():
        shown = " | ".join(
            [*table.labels, *(c for row in table.rows.values() for c in row.values())]
        )
        for phrase, sign in MENTIONS.items():
            assert not re.search(phrase, table.caption) or re.search(sign, shown), (name, phrase)
    caption = report.tables["results"].caption
    if report.plan.looks and report.plan.looks.is_screen:
        assert "share" not in caption
    elif not report.plan.looks and not any(report.states[s] for s in ("to come", "stopped", *LOST)):
        assert "It is taken" not in caption
        assert re.search(f"over {len(report.plan.seeds)} seeds|one run", caption)


def check_forest(report):
    """A line crosses no effect just where it is open, and a mark is filled where it is settled."""
    for picture in forest_pictures(analyse(report.results)):
        for line in (
            line for ax in picture.figure.draw().axes for line in ax.lines if line.get_gid()
        ):
            ruling, x = line.get_gid().rpartition("%20")[2], line.get_xdata()
            if len(x) == 1:
                assert (line.get_markerfacecolor() != "#ffffff") == (ruling in SETTLED)
            elif ruling != "negligible":
                assert (x[0] <= 0 <= x[1]) == (ruling == "open")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.usefixtures("blank_figures")
@pytest.mark.parametrize("options", ["twocolumn", ""])
def test_every_table_fits_an_article(options, tmp_path):
    tables = []
    for seed in range(bool(options), STUDIES // 3, 2):
        write_report(random_study(seed).results, folder := tmp_path / str(seed))
        tables += [path.read_text("utf-8") + r"\clearpage" for path in folder.glob("tables/*.tex")]
    compile_cleanly([r"\sloppy", *tables], options, tmp_path)
