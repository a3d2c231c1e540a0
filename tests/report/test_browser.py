"""The page in real Chromium, alone in a folder as if it had been mailed."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from ablate.analysis.results.sources import read_sources
from ablate.report import write_report
from ablate.report.document import run_anchor
from tests.report.stretched import (
    ERROR,
    HOSTILE_NAMES,
    HOSTILE_TASK,
    LAST_LINES,
    LOG,
    hostile_study,
    script_study,
    wide_study,
)
from tests.support.browser import VIEWS, chromium, visit

pytestmark = pytest.mark.slow

PAPER = Path(__file__).parents[2] / "results" / "published" / "paper"
STUDIES = {
    "paper": lambda: read_sources([PAPER], None),
    "wikitext": lambda: read_sources([PAPER.with_name("wikitext")], None),
    "script": script_study,
    "wide": wide_study,
    "hostile": hostile_study,
}
SHOWN_CELLS = """rows => rows.map(
    row => [...row.cells].filter(cell => cell.checkVisibility()).map(cell => cell.innerText)
)"""
# Returns where on the screen a line passes, two thirds of the way along.
ON_THE_LINE = """line => {
    line.closest(".plot").scrollIntoView({block: "center"});
    const point = line.getPointAtLength(line.getTotalLength() * 2 / 3);
    const {x, y} = point.matrixTransform(line.getScreenCTM());
    return [x, y];
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def page_of(tmp_path_factory):
    """The report's own folder lies beside the page, as `whole`."""
    pages = {}

    def build(name):
        if name not in pages:
            folder = tmp_path_factory.mktemp(name)
            write_report(STUDIES[name](), folder / "whole")
            pages[name] = Path(shutil.copy(folder / "whole" / "report.html", folder))
        return pages[name]

    return build


def open_sections(tab):
    tab.page.evaluate("document.querySelectorAll('.section').forEach(each => each.open = true)")


@pytest.mark.parametrize(
    ("study", "width", "scheme"),
    [(study, *view) for study in STUDIES for view in (VIEWS[1:3] if study[0] == "w" else VIEWS)]
    + [
        ("paper", 360, "dark"),
        ("hostile", 360, "light"),
        ("hostile", 760, "light"),
        ("paper", 950, "light"),
    ],
)
def test_nothing_is_cut_off_too_small_or_fetched(browser, page_of, study, width, scheme):
    with visit(browser, page_of(study), width, scheme) as tab:
        if study in ("script", "hostile"):
            tab.unfold()
        elif width <= 390 and scheme == "dark":  # These pages are long.
            open_sections(tab)
        assert tab.faults() + tab.broken_cells() == []
        ink = tab.page.locator(".legend text:visible").first.evaluate(
            "e => getComputedStyle(e).fill"
        )
        assert (int(ink.removeprefix("rgb(").split(",")[0]) > 200) == (scheme == "dark")


@pytest.mark.parametrize("width", [390, 1280])
@pytest.mark.parametrize("study", ["script", "wide"])
def test_every_variants_score_and_verdict_is_whole_without_a_swipe(browser, page_of, study, width):
    folder, labels = (
        page_of(study).parent / "whole",
        {"Net": "Plain CNN"} if study == "script" else {},
    )
    scores, effects = (pd.read_csv(folder / name) for name in ("tables/results.csv", "effects.csv"))
    rulings = effects.set_index(["effect", "task"])["verdict"].to_dict()
    with visit(browser, page_of(study), width) as tab:
        assert tab.broken_cells("#table-results") + tab.broken_cells(".answer") == []
        seen = tab.page.locator("#table-results tbody tr:visible").evaluate_all(SHOWN_CELLS)
    for variant, own in scores.groupby("variant"):
        cells = [
            cell for name, *rest in seen if name == labels.get(variant, variant) for cell in rest
        ]
        means = [cell.split()[0] for cell in cells if "±" in cell]
        expected = own["score_mean"] * (100 if study == "script" else 1)
        assert [*map(float, means)] == pytest.approx(expected.tolist(), rel=0.003)
        verdicts = [rulings[f"{variant} vs Net", task] for task in own["task"] if variant != "Net"]
        assert [cell for cell in cells if cell[:1].isalpha()] == verdicts


def test_the_focus_follows_a_link_and_comes_back_from_a_card(browser, page_of):
    with visit(browser, page_of("hostile")) as tab:
        page = tab.page
        for name in ("Results", "Effects"):
            link = page.locator("nav").get_by_role("link", name=name)
            link.press("Enter")
            page.keyboard.press("Tab")
            assert page.locator(f"{link.get_attribute('href')} :focus").count() == 1
        failed = page.get_by_role("link", name="1 failed")
        assert failed.bounding_box()["y"] + page.evaluate("scrollY") < 800
        failed.press("Enter")
        card = page.locator(".card:focus").inner_text()
        assert f"results/{LOG}" in card and LAST_LINES in card
        page.keyboard.press("Tab")
        assert page.locator(".card :focus").inner_text() == "Close"
        page.keyboard.press("Escape")
        assert page.locator(":focus").inner_text() == "1 failed"


def test_the_first_screen_gives_each_switchs_verdict_on_each_task(browser, page_of):
    with visit(browser, page_of("paper")) as tab:
        rows = tab.page.locator(".answer tbody tr").all()[:3]
        assert [row.locator("th").inner_text()[0] for row in rows] == ["M", "S", "D"]
        assert all(row.bounding_box()["y"] + row.bounding_box()["height"] < 800 for row in rows)
        assert all(row.locator(".verdict").count() >= 3 for row in rows)
        assert rows[1].locator(".verdict").first.inner_text() == "helps"


def test_every_file_downloads_without_javascript_or_the_folder(browser, page_of):
    page = page_of("hostile")
    folder = page.parent / "whole"
    files = [*folder.glob("tables/*"), *folder.glob("figures/*.pdf")]
    with visit(browser, page, javascript=False) as tab:
        for summary in tab.page.locator(".section > summary").all():
            summary.click()
        found = {}
        for link in tab.page.locator("a[download]").all():
            tab.page.wait_for_timeout(120)  # Chromium drops the eleventh download in a second.
            found.update([tab.download(link)])
    assert found == {path.name: path.read_bytes() for path in files}


@pytest.mark.parametrize("width", [390, 1280])
def test_a_curve_leads_to_its_run(browser, page_of, width):
    with visit(browser, page_of("hostile"), width) as tab:
        open_sections(tab)
        anchor = run_anchor((HOSTILE_NAMES[7], HOSTILE_TASK, 2))
        x, y = tab.page.locator(f".plot a[href='#{anchor}'] > path:visible").first.evaluate(
            ON_THE_LINE
        )
        tab.page.mouse.move(x, y)
        title = f"{HOSTILE_NAMES[7]} on {HOSTILE_TASK}, seed 2"
        assert tab.page.locator(".tip").inner_text() == f"{title}\nsolved\nrun7-s2"
        tab.page.mouse.click(x, y)
        card = tab.page.locator(".card").inner_text()
        assert title in card and "'only.seeds=[2]'" in card and "run=run7-s2" in card
        assert tab.faults(".card") == []


def test_without_javascript_a_failed_seed_leads_to_its_error(browser, page_of):
    with visit(browser, page_of("hostile"), javascript=False) as tab:
        tab.page.get_by_role("link", name="1 failed").click()
        run = tab.page.locator(".run:target").inner_text()
        assert "seed 1 failed run0-s1" in run and ERROR in run and "'only.seeds=[1]'" in run
        assert LOG in run and LAST_LINES in run


def test_hostile_names_stay_text(browser, page_of):
    with visit(browser, page_of("hostile")) as tab:
        shown = []
        for entry in tab.page.locator(".legend").first.locator("[data-name]").all():
            entry.locator("text").first.hover()
            shown.append(tab.page.locator(".tip").text_content())
            assert tab.page.locator(".plot .lit").first.get_attribute("data-name") == shown[-1]
        assert sorted(shown) == sorted(HOSTILE_NAMES)
        assert tab.page.locator("script").count() == 1
        assert tab.page.locator("img, [onload], [onerror]").count() == 0


def test_latex_is_copied_inside_a_frame_that_allows_no_download(browser, page_of):
    page = page_of("script")
    framed = page.with_name("framed.html")  # as MLflow shows it
    frame = '<iframe sandbox="allow-scripts" src="report.html" width=1200 height=700></iframe>'
    framed.write_text(f"<textarea></textarea>{frame}")
    with visit(browser, framed) as tab:
        files = tab.page.frame_locator("iframe").locator(".table .files").first
        link = files.get_by_role("link", name="LaTeX")
        link.click()
        files.get_by_role("button", name="Copy").first.click()
        tab.page.locator("textarea").press("ControlOrMeta+v")
        expected = page.parent / "whole" / "tables" / link.get_attribute("download")
        pasted = tab.page.locator("textarea").input_value()
        assert pasted.strip() == expected.read_text("utf-8").strip()
