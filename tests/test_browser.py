"""The browser's checks find the faults that they are for, so that their silence means something."""

import base64
import io

import pytest
from matplotlib.figure import Figure

from tests.support.browser import chromium, visit

pytestmark = pytest.mark.slow

ROW = "<tr><th>first" + "<td>a&nbsp;wide&nbsp;cell" * 20
STICKY = "<style>th { position: sticky; left: 0 }</style>"


def picture(kind, width):
    """Text of 12 points in a figure of 4 inches, which is 16 pixels high at a width of 384."""
    figure, content = Figure(figsize=(4, 1)), io.BytesIO()
    figure.text(0.1, 0.5, "label", size=12)
    figure.savefig(content, format=kind.split("+")[0], dpi=200)
    encoded = base64.b64encode(content.getvalue()).decode()
    return f'<img alt="a" width="{width}" src="data:image/{kind};base64,{encoded}">'


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (f'{STICKY}<div style="overflow: auto"><table>{ROW}</table></div>', None),
        (f'<div style="overflow: auto"><table>{ROW}</table></div>', "First column lost"),
        (f"<table>{ROW}</table>", "The page is"),
        ('<p style="width: 20px; overflow: hidden">unbreakable', "Cut off: unbreakable"),
        ('<p style="font-size: 10px">tiny', "10.0 px: tiny"),
        ('<svg viewBox="0 0 400 40" width="200"><text y="20" font-size="16">a</svg>', "8.0 px: a"),
        (picture("svg+xml", 288) + picture("png", 288), None),
        (picture("svg+xml", 192), "8.0 px"),
        (picture("png", 192), "8.0 px"),
    ],
    ids=range(9),
)
def test_faults_are_found_without_javascript(browser, tmp_path, body, fault):
    (page := tmp_path / "page.html").write_text(f"<!doctype html>{body}")
    with visit(browser, page, width=390, javascript=False) as tab:
        found = tab.faults(bitmap_points=12)
    assert found[0].startswith(fault) if fault else found == []


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ('<table cellpadding="4"><tr><td>a<td>93.3 ± 0.5<td>helps</table>', None),
        (
            f'<div style="overflow: auto"><table cellpadding="4">{ROW}</table></div>',
            "Needs a swipe",
        ),
        ('<table cellpadding="0" cellspacing="0"><tr><td>93.3<td>3</table>', "Touches the next"),
        ('<table width="9" style="overflow-wrap: anywhere"><tr><td><td>93.3</table>', "Broken"),
    ],
    ids=range(4),
)
def test_cells_that_are_not_whole_are_found(browser, tmp_path, body, fault):
    (page := tmp_path / "page.html").write_text(f"<!doctype html><meta charset=utf-8>{body}")
    with visit(browser, page, width=390) as tab:
        found = tab.broken_cells()
    assert found[0].startswith(fault) if fault else found == []


def test_downloads_arrive_and_injected_code_is_noticed(browser, tmp_path):
    body = '<a download="a.tex" href="data:,x%20y">LaTeX</a><script>alert(1)</script>'
    (page := tmp_path / "page.html").write_text(body)
    with visit(browser, page) as tab:
        assert tab.download("text=LaTeX") == ("a.tex", b"x y")
        assert tab.faults() == ["A dialog said: 1"]
