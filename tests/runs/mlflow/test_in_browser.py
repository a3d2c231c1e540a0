"""From the address that `ablate ui` prints to the findings and the report, in a real browser."""

import re
import signal

import pytest

from ablate.runs.manifest import read_findings, write_findings, write_manifest
from tests.support.browser import NO_TEXT, VIEWS, chromium, visit
from tests.support.lab import Lab, finish, wait_until
from tests.support.servers import free_port

pytestmark = pytest.mark.slow

SWITCH = "<img src=x onerror=alert(1)> *a*"
HOSTILE = [
    "# [a](http://127.0.0.1/b) ![c](d) `e` @f :smile: www.g.test h@i.test _j_ $1 &lt; \\ ~~k~~",
    "1. <iframe src=x></iframe> | a | b | <!-- ¨D",
    "- [ ] a_b __c__",
]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Yield a lab that has swept, the address of its UI, and a browser."""
    with chromium() as browser, Lab(tmp_path_factory.mktemp("served")) as lab:
        lab.write(switches={SWITCH: {"model.width": 8}})
        lab.train()
        write_manifest(lab.results, "toy", lab.grid().members(), "ablate sweep study=toy.yaml")
        lab.run_here("report", "study=toy.yaml")  # It leaves the findings to `ablate ui`.
        ui = lab.start("ui", f"port={free_port()}")
        try:
            yield lab, wait_until(lambda: re.search(r"(http://\S+)\s", ui.output()), ui)[1], browser
        finally:
            ui.send_signal(signal.SIGINT)
            finish(ui)


def make_room(page):
    """MLflow opens two side panels, which leave a phone 80 pixels for the page."""
    page.locator("[data-component-id='mlflow.assistant.chat_panel.close']").click()
    page.locator("[data-component-id='mlflow_header.toggle_sidebar_button']").click()


def description(page):
    """Return MLflow's box around the description, unfolded."""
    box = page.get_by_role("link", name="Open the report").locator("xpath=ancestor::div[1]")
    page.locator("[data-component-id$='metadata_editor.expand_button']").click()
    box.evaluate("box => box.id = 'description'")
    return box


@pytest.mark.parametrize(("width", "scheme"), VIEWS)
def test_the_printed_address_leads_to_the_runs_the_findings_and_the_report(served, width, scheme):
    lab, address, browser = served
    folder = lab.results / "toy"
    with visit(browser, address, width, scheme) as tab:
        page = tab.page
        page.get_by_text("4 matching runs").wait_for(state="attached")
        if width < 800:
            make_room(page)
        page.get_by_role("link", name="Toy s0 Sum").wait_for()
        shown = description(page).inner_text()
        tab.screenshot(lab.folder / f"runs-{width}-{scheme}.png")
        assert SWITCH in shown
        assert all(finding in shown for finding in read_findings(folder))
        # Only the description is ours. MLflow's own toolbar and table are cut off on a phone.
        assert tab.faults("#description", NO_TEXT) == []
        assert tab.download("text=Download it")[1] == (folder / "report.html").read_bytes()

        with page.context.expect_page() as opened:
            page.get_by_role("link", name="Open the report").click()
        report = opened.value.frame_locator("iframe").locator("body")
        # On a phone, MLflow's list of files leaves its viewer no room. The download has to do.
        report.locator("h1").wait_for(state="visible" if width > 800 else "attached")
        assert SWITCH in report.text_content()
        opened.value.screenshot(path=lab.folder / f"report-{width}-{scheme}.png")
        assert (tab.outside, tab.errors) == ([], [])


def test_a_run_shows_the_command_for_its_page(served):
    lab, address, browser = served
    with visit(browser, address) as tab:
        tab.page.get_by_role("link", name="Toy s0 Sum").click()
        command = tab.page.get_by_text(re.compile(r"^ablate inspect .*run=net-sum-s0-"))
        command.scroll_into_view_if_needed()
        tab.screenshot(lab.folder / "run.png")
        assert command.is_visible()


def test_hostile_findings_stay_text(served):
    lab, address, browser = served
    folder = lab.results / "toy"
    findings = read_findings(folder)
    write_findings(folder, [*findings, *HOSTILE])
    with visit(browser, address) as tab:

        def has_arrived():
            tab.page.reload()
            box = description(tab.page)
            return "a_b" in box.inner_text() and box

        box = wait_until(has_arrived)
        assert box.locator("p").all_inner_texts()[-3:] == HOSTILE
        tags = box.locator("*").evaluate_all("all => all.map(each => each.tagName)")
        assert [tag for tag in tags if tag != "P"] == ["STRONG", "A", "A"]
        assert (tab.outside, tab.errors) == ([], [])
