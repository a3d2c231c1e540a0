import math

import pytest

from ablate.analysis.study import Analysis
from ablate.report.figures.chart import Dots
from ablate.report.figures.forest import forest_pictures
from tests.support.simulation import factorial_plan, simulate


@pytest.mark.parametrize(("seeds", "filled"), [(1, False), (2, False), (8, True)])
def test_a_dot_is_at_the_ratio_and_filled_only_when_a_test_settles_it(seeds, filled):
    (picture,) = forest_pictures(Analysis(simulate(factorial_plan("MS", seeds), {"M": 0.2}, 0.05)))
    (panel,) = picture.chart.panels
    (dot,) = (mark for mark in panel.marks if isinstance(mark, Dots) and mark.y == [0])
    assert panel.y.ticks[0] == "M" and panel.x.ticks[0] == "1"
    assert math.exp(dot.x[0]) == pytest.approx(0.2, abs=0.07)
    assert dot.is_hollow != filled
