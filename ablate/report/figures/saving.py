"""Saving a drawn figure: as bytes for print, and as SVG that follows the page's colours."""

import re
from collections.abc import Callable
from functools import cache
from html import escape
from io import BytesIO
from typing import Any
from urllib.parse import unquote

import matplotlib
from matplotlib.figure import Figure

from ablate.report.document import one_line
from ablate.report.figures.axes import (
    PAGE_COLOURS,
)

INCH = 72  # in points


def saved(figure: Figure, kind: str, **options: Any) -> bytes:
    figure.savefig(file := BytesIO(), format=kind, **options)
    return file.getvalue()


def inline_svg(figure: Figure, classes: str) -> str:
    """Return the figure as inline SVG for the HTML report, with its colours, tooltips and links."""
    with matplotlib.rc_context({"svg.hashsalt": classes + matplotlib.rcParams["svg.hashsalt"]}):
        svg = saved(figure, "svg").decode()
    svg = svg[svg.index('<g id="figure_1">') :]
    for pattern, replacement in _FOR_THE_PAGE.items():
        svg = re.sub(pattern, replacement, svg)
    width, height = INCH * figure.get_size_inches()
    box = f'viewBox="0 0 {width:.1f} {height:.1f}" style="--width: {width:.0f}"'
    return f'<svg class="{classes}" {box}>{svg}'


def _words(quoted: str) -> str:
    return escape(one_line(unquote(quoted)))


@cache
def _themed(style: str) -> str:
    return re.sub("#[0-9a-f]{6}", lambda found: f"var(--{PAGE_COLOURS[found[0]]})", style)


# Matplotlib escapes < and > in all text, so these can match only its own tags.
_FOR_THE_PAGE: dict[str, str | Callable[[re.Match[str]], str]] = {
    r'<path d="[^"]*"': lambda path: re.sub(r"(?<=\.\d)\d+| *\n|(?<=[ML]) ", "", path[0]),
    r"\n *<": "<",
    r'<g id="name:(.*?)">': lambda tag: f'<g data-name="{_words(tag[1])}">',
    r'<g id="whole:(.*?)">': lambda tag: f"<g><title>{_words(tag[1])}</title>",
    r'<g id="axes_\d+"': '<g class="plot"',
    r'<g id="legend_\d+"': '<g class="legend"',
    r'<g id="[^"]*"': "<g",
    r'<a xlink:href="(#run-\w+-([^"]+))"[^>]*>': (
        r'<a href="\1" tabindex="-1"><title>seed \2</title>'
    ),
    r' style="[^"<>]*"(?=[^<>]*>)': lambda style: _themed(style[0]),
}
