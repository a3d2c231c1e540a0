import math

import pytest

from ablate.analysis.study import Analysis
from ablate.report.figures.axes import PAPER
from ablate.report.figures.results import forest_pictures
from tests.support.simulation import factorial_plan, simulate


@pytest.mark.parametrize(("seeds", "filled"), [(1, False), (2, False), (8, True)])
def test_a_dot_is_at_the_ratio_and_filled_only_when_a_test_settles_it(seeds, filled):
    (picture,) = forest_pictures(Analysis(simulate(factorial_plan("MS", seeds), {"M": 0.2}, 0.05)))
    (panel,), (ax,) = picture.figure.panels, picture.figure.draw().axes
    (dot,) = (line for line in ax.lines if list(line.get_ydata()) == [0])
    assert panel.y.ticks[0] == "M" and panel.x.ticks[0] == "1"
    assert math.exp(dot.get_xdata()[0]) == pytest.approx(0.2, abs=0.07)
    assert (dot.get_markerfacecolor() != PAPER) == filled
