"""Reading the logs that other people's code writes, as curves."""

from ablate.logs.curves import Curve, CurveSource, MetricNotFound, Question
from ablate.logs.formats import read_run
from ablate.logs.printed import PrintedLines

__all__ = ["Curve", "CurveSource", "MetricNotFound", "PrintedLines", "Question", "read_run"]
