"""The manual as a site: built without a warning, and read in Chromium."""

import re
import subprocess
import sys
from urllib.parse import unquote

import pytest

from tests.manual.pages import PAGES, ROOT
from tests.support.browser import chromium

LOCAL_LINK = re.compile(r'(?:href|src)="(?!http)([^"#?]*)[^"#]*#?([^"]*)')

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--fail-on-warning", "--conf-dir", "docs"]
    subprocess.run([sys.executable, "-m", "sphinx", *options, ".", folder], cwd=ROOT, check=True)
    return folder


@pytest.fixture
def tab():
    with chromium() as browser:
        yield browser.new_page(viewport={"width": 390, "height": 800})


def test_every_link_and_anchor_of_the_site_exists(site):
    pages = {path: path.read_text("utf-8") for path in site.rglob("*.html")}
    assert len(pages) > len(PAGES)
    broken = []
    for path, text in pages.items():
        for name, anchor in set(
            re.findall(r'(?:href|src)="(?!http)([^"#?]*)[^"#]*#?([^"]*)', text)
        ):
            target = (path.parent / unquote(name)).resolve() if name else path
            if not target.exists() or (anchor and f'id="{anchor}"' not in pages[target]):
                broken.append(f"{path.name}: {name}#{anchor}")
    assert broken == []


def test_every_page_fits_a_phone_and_loads_only_its_own_files(site, tab):
    requested, too_wide = [], []
    tab.on("request", lambda request: requested.append(request.url))
    for page in PAGES:
        tab.goto((site / page.relative_to(ROOT)).with_suffix(".html").as_uri())
        if tab.evaluate("document.documentElement.scrollWidth") > 390:
            too_wide.append(page.name)
    assert too_wide == []
    assert [url for url in requested if not url.startswith(site.as_uri())] == []


def test_search_finds_a_page(site, tab):
    tab.goto(f"{(site / 'search.html').as_uri()}?q=cross-validation")
    tab.locator("ul.search a[href*='faq.html']").first.wait_for()
    assert tab.locator("ul.search li").count() < len(PAGES) / 2
