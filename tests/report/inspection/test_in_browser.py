"""The inspection page in a real browser, on a phone and a desk, by day and by night."""

import pytest

from ablate import DNC, LSTM
from ablate.report.inspection import write_page
from ablate.tasks.babi import Babi
from ablate.tasks.key_value_two_way import KeyValueTwoWay
from tests.support.browser import NO_TEXT, VIEWS, chromium, visit
from tests.support.in_memory import InMemory

pytestmark = pytest.mark.slow

MSD = {"hidden_size": 8, "cells": 8, "word_size": 4, "backend": "reference"}
MSD |= {"masking": True, "sharpness": True, "deallocation": True}
HOSTILE = "<img src=x onerror=alert(1)>" + "_long" * 12
STORY = "".join(f"{n} Ada went to the attic.\n" for n in range(1, 21))
STORY += "21 Where is Ada?\tattic\t1\n"
BRIGHTNESS = "(e, p) => getComputedStyle(e)[p].match(/\\d+/g).slice(0, 3).reduce((a, b) => +a + +b)"


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    for split in ("train", "test"):
        (folder / f"qa1_{split}.txt").write_text(STORY)
    pair = {
        "DNC-MSD": InMemory(DNC, KeyValueTwoWay, model_options=MSD),
        HOSTILE: InMemory(LSTM, KeyValueTwoWay),
    }
    write_page(pair, folder / "pair.html")
    story = InMemory(DNC, Babi, model_options=MSD, path=str(folder), tasks=[1])
    write_page({"DNC on bAbI": story}, folder / "story.html")
    return folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.mark.parametrize(("width", "scheme"), VIEWS)
@pytest.mark.parametrize("name", ["pair", "story"])
def test_the_page_is_legible(browser, pages, name, width, scheme):
    with visit(browser, pages / f"{name}.html", width, scheme) as tab:
        tab.unfold()
        tab.screenshot(pages / f"{name}-{width}-{scheme}.png")
        assert tab.faults(bitmap_points=NO_TEXT) == []
        body = tab.page.locator("body")
        ink, paper = (body.evaluate(BRIGHTNESS, each) for each in ("color", "backgroundColor"))
        assert (ink - paper if scheme == "dark" else paper - ink) > 500


@pytest.mark.parametrize("javascript", [True, False])
def test_a_long_example_scrolls_under_its_labels_and_beside_an_axis(browser, pages, javascript):
    with visit(browser, pages / "story.html", 390, javascript=javascript) as tab:
        pane = tab.page.locator("details .pane:has(.timed)").first
        labels, plot = (pane.locator(each).first for each in (".labels", ".plot"))
        axis = (tab.page.locator("header") if javascript else pane).locator(".axis")
        labels_at, plot_at = labels.bounding_box()["x"], plot.bounding_box()["x"]
        pane.evaluate("pane => pane.scrollLeft = 500")
        if javascript:
            tab.page.wait_for_function("document.querySelector('header .pane').scrollLeft > 0")
        assert labels.bounding_box()["x"] == labels_at
        assert plot.bounding_box()["x"] == axis.bounding_box()["x"] == plot_at - 500
