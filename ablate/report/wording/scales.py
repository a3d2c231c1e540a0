"""Choose how to print each metric: with how many decimals, and whether as a percentage."""

import math
import re
import statistics
from collections.abc import Sequence

import numpy as np

from ablate.analysis.study import Analysis, once_for_each
from ablate.config.plan import Parts
from ablate.report.wording.phrases import AS_LOGGED, Scale, decimals_for

WIDEST_RANGE = 100  # between means, beyond which the least gets two digits and not three
# A bare "error" may as well be a distance.
_SHARE = re.compile(
    r"(?<![a-z])(acc|accuracy|f1|precision|recall|m?iou|map|dice|exact.?match|wer|cer"
    r"|top.?\d+|bit.?error|(error|success|win|pass).?rate)(?![a-z])"
)
_NO_SHARE = re.compile("loss|std|entropy|count|norm|time|reward|return|steps|delay|bits")
_IN_PERCENT = re.compile("%|pct|percent")
_MAY_PASS_ONE = re.compile("wer|cer")
MOST_AS_A_RATE = 5


@once_for_each
def score_scales(analysis: Analysis) -> dict[str, Scale]:
    """Return the number format of each task's scores: their decimals, and whether in percent."""
    scales = {}
    for task, goal in analysis.plan.tasks.items():
        values = [(s.score_mean, s.score_sd) for s in analysis.summaries if s.task == task]
        if goal.by_steps:
            scales[task] = AS_LOGGED
        elif goal.scored_by == "area" and goal.direction == "min":  # a mean of logarithms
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
    if is_own and plan.parts.get(task, Parts()).unit == "%":
        return _precise(values, Scale(1, is_percent=True))
    name = re.sub("(?<=[a-z]{2})(?=[A-Z])", "_", metric).lower()
    is_share = _SHARE.search(name) and not _NO_SHARE.search(name)
    if not is_share or not means or min(means) < 0 or max(means) > 100:
        return _precise(values)
    if _IN_PERCENT.search(name):
        return _precise(values, Scale(1, is_percent=True))
    # An error of 0.8% began far above 1. A rate of errors can pass 1 too, but only by a little.
    peak = max(*means, _peak(analysis, task, metric))
    if peak <= 1 or (max(means) <= 1 and peak <= MOST_AS_A_RATE and _MAY_PASS_ONE.search(name)):
        return _precise(values, Scale(1, is_percent=True, factor=100))
    is_percent = MOST_AS_A_RATE < peak <= 100 and "bit" not in name  # Bits are counted too.
    return _precise(values, Scale(1, is_percent=True) if is_percent else AS_LOGGED)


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
