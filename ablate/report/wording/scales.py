"""Choose how to print each metric: with how many decimals, and whether as a percentage."""

import math
import re
import statistics
from collections.abc import Sequence

import numpy as np

from ablate.analysis.study import Analysis, once_for_each
from ablate.config.metrics import is_share
from ablate.config.plan import Parts
from ablate.report.wording.phrases import AS_LOGGED, Scale, decimals_for

WIDEST_RANGE = 100  # between means, beyond which the least gets two digits and not three
_IN_PERCENT = re.compile("%|pct|percent(?!ile)", re.IGNORECASE)
LEAST_IN_PERCENT = 5  # A share that reaches this is plainly in percent.


@once_for_each
def score_scales(analysis: Analysis) -> dict[str, Scale]:
    """Return the number format of each task's scores: their decimals, and whether in percent."""
    scales = {}
    for task, goal in analysis.plan.tasks.items():
        values = [(s.score_mean, s.score_sd) for s in analysis.summaries if s.task == task]
        if goal.by_steps:
            scales[task] = AS_LOGGED
        elif goal.takes_logarithm:
            scales[task] = _precise(values)
        else:
            scales[task] = scale_for(analysis, task, goal.metric, values)
    return scales


def scale_for(
    analysis: Analysis, task: str, metric: str, values: Sequence[tuple[float, float]]
) -> Scale:
    """Return how to print a metric, from the (mean, standard deviation) pairs of its column."""
    plan = analysis.plan
    means = [mean for mean, _ in values if math.isfinite(mean)]
    is_own = metric == plan.tasks[task].metric
    if _IN_PERCENT.search(metric) or (is_own and plan.parts.get(task, Parts()).unit == "%"):
        return _precise(values, Scale(1, is_percent=True))
    # An error of 0.8 may be 0.8% or 80%, so it is printed as logged, unless our own task gave it.
    is_our_share = metric.removeprefix("val_") == "bit_error" and not plan.tasks[task].open_ended
    if not (is_share(metric) or is_our_share) or not means or min(means) < 0:
        return _precise(values)
    peak = max(*means, _peak(analysis, task, metric))
    if LEAST_IN_PERCENT < peak <= 100 and not is_our_share:
        return _precise(values, Scale(1, is_percent=True))
    return _precise(values, Scale(1, is_percent=True, factor=100) if peak <= 1 else AS_LOGGED)


def _peak(analysis: Analysis, task: str, metric: str) -> float:
    values = np.concatenate([[0.0], *(curve.values for curve in analysis.curves(task, metric))])
    return float(values[np.isfinite(values)].max())


def _precise(values: Sequence[tuple[float, float]], scale: Scale = AS_LOGGED) -> Scale:
    """Return `scale` with enough decimals for these (mean, sd) pairs: three digits or more."""
    sizes = [abs(mean) for mean, _ in values if 0 < abs(mean) < math.inf]
    if not sizes:
        return scale
    if scale.decimals is None:
        least = min(sizes) * (10 if max(sizes) > WIDEST_RANGE * min(sizes) else 1)
        scale = scale._replace(decimals=decimals_for(least))
    spreads = [sd for _, sd in values if sd > 0]
    return scale.fitting(statistics.median(spreads or sizes))


def heading(name: str, scale: Scale) -> str:
    return f"{name} (%)" if scale.is_percent and "%" not in name else name
