import pytest

from ablate.report import write_report
from tests.results.simulation import factorial_plan, simulate


@pytest.mark.parametrize(("seeds", "filled"), [(1, False), (5, False), (8, True)])
def test_a_dot_is_filled_only_when_a_test_settles_it(tmp_path, monkeypatch, seeds, filled):
    figures = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda f, *_, **__: figures.append(f))
    write_report(simulate(factorial_plan("MS", seeds), {"M": 0.2}, 0.05), tmp_path)
    forest = next(a for f in figures for a in f.axes if "ratio of steps" in a.get_xlabel())
    dot_of_m = next(line for line in forest.lines if list(line.get_ydata()) == [0, 0, 0])
    assert (dot_of_m.get_markerfacecolor() != "white") == filled
