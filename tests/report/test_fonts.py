"""Names in letters that the figures' usual font lacks."""

import pytest

from ablate.report.figures import facets
from ablate.report.figures.axes import Axis
from ablate.report.figures.text import _warn_of_boxes

pytestmark = pytest.mark.filterwarnings("error")


def drawn(text):
    panel = facets.Facet([text], Axis(0, 1, {}), Axis(0, 1, {}), lambda ax: None)
    return facets.Facets([panel], 1, 20).render()


def test_another_font_draws_what_the_usual_one_lacks(capsys):
    _warn_of_boxes.cache_clear()
    # Matplotlib ships a font with these. As boxes, they would look alike.
    one = drawn("\N{MATHEMATICAL SCRIPT CAPITAL A}")
    other = drawn("\N{MATHEMATICAL SCRIPT CAPITAL C}")
    assert one.png != other.png and one.pdf != other.pdf
    assert "\N{MATHEMATICAL SCRIPT CAPITAL A}</text>" in one.svg
    assert capsys.readouterr().err == ""


def test_letters_that_no_font_has_are_warned_of_once(capsys, monkeypatch):
    _warn_of_boxes.cache_clear()
    monkeypatch.setattr("ablate.report.figures.text._installed", list)
    for name in ("\N{LINEAR B SYLLABLE B008 A}", "\N{LINEAR B SYLLABLE B038 E}"):
        drawn(name)
    assert capsys.readouterr().err.count("Install a font") == 1
