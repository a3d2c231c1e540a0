"""The one reader of the logs that other people's code writes."""

from ablate.logs.log import Log, MetricNotFound
from ablate.logs.printed import PrintedLines
from ablate.logs.run import read_run

__all__ = ["Log", "MetricNotFound", "PrintedLines", "read_run"]
