"""Leaving out the evaluation of the best checkpoint with which some trainers end."""

from collections.abc import Sequence

import numpy as np

from ablate.logs.curves import Log, Series
from ablate.logs.names import fold

NOTICE = "An evaluation after training, as of the best checkpoint, is left out."


def drop(logs: Sequence[Log], prefixes: tuple[str, ...]) -> None:
    """Leave out what only repeats an earlier value of a metric with one of these `prefixes`.

    That is a second value at a curve's last step, or a summary. Any other remains a rival.
    """
    named = [(log, s) for log in logs for s in log.series if fold(s.name).startswith(prefixes)]
    for _, series in named:
        values, steps, epochs, _ = series.points
        counts = steps if np.isfinite(steps).any() else epochs
        if len(values) > 1 and counts[-1] == counts[-2] and _is_echo(values[-1], series, -1):
            series.points = series.points.where(slice(-1))
    for log, lone in named:
        is_lone = len(lone.points.values) == 1 and lone.role != "checkpoint"
        twins = (
            s for _, s in named if fold(s.name) == fold(lone.name) and len(s.points.values) > 1
        )
        if is_lone and sum(_is_echo(lone.points.values[0], twin) for twin in twins):
            log.series.remove(lone)


def _is_echo(value: float, curve: Series, end: int | None = None) -> bool:
    """Return whether a curve has this value, to four places, and note if it is not its last."""
    is_near = np.isclose(curve.points.values[:end], value, rtol=5e-4, atol=1e-4)
    curve.notices += [NOTICE] * bool(is_near.any() and not is_near[-1])
    return bool(is_near.any())
