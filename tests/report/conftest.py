import pytest


@pytest.fixture
def blank_figures(monkeypatch):
    """Figures are still laid out, and not rendered, which is most of a report's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
