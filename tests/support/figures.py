"""Reports without drawing, and what a drawn figure holds."""

import sys
from urllib.parse import unquote

import pytest

from ablate.report.document import Rendering


@pytest.fixture
def blank_figures(monkeypatch):
    draw_nothing(monkeypatch)


def draw_nothing(monkeypatch):
    """Reports that this process writes get all their figures' files and captions, but empty."""
    blank = Rendering("", b"", b"")
    monkeypatch.setattr("ablate.report.figures.facets.Facets.render", lambda _: blank)
    monkeypatch.setattr("ablate.report.writer.LEAST_PANELS", sys.maxsize)


def named_lines(ax):
    """Return the first line of each name that the page gives on hover."""
    lines = (line for line in reversed(ax.lines) if line.get_gid())
    return {unquote(line.get_gid().removeprefix("name:")): line for line in lines}
