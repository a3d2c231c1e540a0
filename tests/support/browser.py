"""The system's real Chromium, and what a reader would see wrong in a page.

with chromium() as browser, visit(browser, path, width=390, scheme="dark") as tab:
    tab.unfold()
    assert tab.faults() == []
"""

import io
import itertools
import math
import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest
from PIL import Image

VIEWS = list(itertools.product((390, 1280), ("light", "dark")))
SMALLEST_TEXT = 11  # pixels
NO_TEXT = math.inf  # as `bitmap_points`
MEASURE = Path(__file__).with_name("browser.js").read_text()
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    # Also stops what no page asked for, which a route would not see.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
NO_DESKTOP = {"DBUS_SESSION_BUS_ADDRESS": "disabled:", "DBUS_SYSTEM_BUS_ADDRESS": "disabled:"}


@contextmanager
def chromium():
    """Yield a browser, or skip the test. Nothing is downloaded."""
    api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed.")
    with api.sync_playwright() as playwright:
        settings = {"executable_path": program, "args": OFFLINE, "env": os.environ | NO_DESKTOP}
        with playwright.chromium.launch(**settings) as browser:
            yield browser


@contextmanager
def visit(browser, address, width=1280, scheme="light", javascript=True, height=800):
    """Yield a `Tab` that shows `address`, which is a URL or a file's path."""
    with browser.new_context(
        viewport={"width": width, "height": height},
        color_scheme=scheme,
        java_script_enabled=javascript,
        service_workers="block",
    ) as context:
        context.set_default_timeout(90_000)
        tab = Tab(context)
        tab.page.goto(address.resolve().as_uri() if isinstance(address, Path) else address)
        yield tab


def is_local(url):
    parts = urlsplit(url)
    return parts.scheme in ("file", "data", "blob") or parts.hostname == "127.0.0.1"


class Tab:
    """`page` is Playwright's. Each check returns its faults in words, so none is `[]`."""

    def __init__(self, context):
        self.outside = []  # Requests that were stopped before they left the machine.
        self.errors = []  # Uncaught exceptions, and dialogs, which only injected code would open.
        context.route(lambda url: not is_local(url), self._stop)
        context.on("weberror", lambda event: self.errors.append(str(event.error)))
        context.on("dialog", self._dismiss)
        self.page = context.new_page()

    def _stop(self, route):
        self.outside.append(route.request.url)
        route.abort()

    def _dismiss(self, dialog):
        self.errors.append(f"A dialog said: {dialog.message}")
        dialog.dismiss()

    def _measure(self, function, *arguments):
        return self.page.evaluate(f"given => ({MEASURE}).{function}(...given)", list(arguments))

    def unfold(self):
        self.page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")

    def screenshot(self, path, whole=True):
        self.page.screenshot(path=path, full_page=whole)

    def download(self, link):
        """Click `link`, a selector or a locator, and return the file's name and its bytes."""
        with self.page.expect_download() as event:
            (self.page.locator(link).first if isinstance(link, str) else link).click()
        return event.value.suggested_filename, event.value.path().read_bytes()

    def cut_off(self, within="body"):
        """Text and pictures that reach past the page or a box, where no scrolling shows them."""
        return self._measure("cutOff", within)

    def lost_first_columns(self, within="body"):
        """Tables whose first column leaves the screen, or fills it, when they scroll sideways."""
        return self._measure("lostFirstColumns", within)

    def broken_cells(self, within="body"):
        """Table cells that take a swipe to read, that break a word, or that touch the next."""
        return self._measure("brokenCells", within)

    def small_text(self, within="body", bitmap_points=None):
        """Text drawn under 11 pixels high, be it HTML, SVG, or part of a picture.

        A bitmap's text cannot be measured, so give the smallest size that it was drawn at.
        """
        sizes = self._measure("textSizes", within)
        for name, source, width in self._measure("pictures", within):
            with urlopen(source) as response:
                content = response.read()
            if b"<svg" in content[:2000]:
                sizes += self._measure("textSizesInSvg", content.decode(), width)
            elif bitmap_points != NO_TEXT:
                assert bitmap_points, f"{name} is a bitmap: give bitmap_points."
                bitmap = Image.open(io.BytesIO(content))
                inches = bitmap.width / bitmap.info["dpi"][0]
                sizes.append([name, bitmap_points / 72 * width / inches])
        small = (f"{size:.1f} px: {name}" for name, size in sizes if round(size, 1) < SMALLEST_TEXT)
        return list(dict.fromkeys(small))

    def faults(self, within="body", bitmap_points=None):
        return [
            *self.cut_off(within),
            *self.lost_first_columns(within),
            *self.small_text(within, bitmap_points),
            *(f"Asked for {url}" for url in self.outside),
            *self.errors,
        ]
