"""CleanRL. Source: `cleanrl/ppo.py`. Parallel environments may end episodes at one step."""

import re
from collections.abc import Sequence

import numpy as np

from ablate.logs.curves import Log

_OF_EPISODES = re.compile(r"(?:episod(?:e|ic)|\bep)[_/ ](?:return|reward|length)s?$", re.I)


def amend(logs: Sequence[Log]) -> None:
    """Give episodes that end together the mean of their values."""
    for series in (each for log in logs for each in log.series if _OF_EPISODES.search(each.name)):
        values, steps, _, _ = series.points
        starts = np.flatnonzero(np.diff(steps, prepend=np.nan) != 0)
        if len(starts) < len(steps) and steps.any():
            means = np.add.reduceat(values, starts) / np.diff(starts, append=len(steps))
            series.points = series.points.where(starts)._replace(values=means)
            series.notices.append("Episodes that end at the same step are averaged.")
