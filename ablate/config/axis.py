"""Reading a curve on an axis of cost, such as tokens: at one point, or over a last stretch."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Annotated

from pydantic import AfterValidator, Field

Row = Mapping[str, float]
Points = Sequence[tuple[float, float]]  # (place, value), in order of place
LATEST_START = 100  # times its rise, past which a column is a date or a constant, and no cost
_place = itemgetter(0)


def _is_a_window(window: float) -> float:
    if window <= 0 or (window > 1 and window % 1):
        raise ValueError("give a share of the axis, such as 0.1, or a number of evaluations")
    return window


Name = Annotated[str, Field(min_length=1)]
Place = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Window = Annotated[float, Field(allow_inf_nan=False), AfterValidator(_is_a_window)]


def shown(place: float) -> str:
    """Format a place on an axis: 6,400, 12.5 or 3e+18."""
    return f"{place:,.0f}" if 1e4 <= place < 1e15 else f"{place:,.6g}"


def setting(at: float) -> str:
    """Return the override that scores runs at exactly this place, such as `task.at=6400`."""
    return f"task.at={float(at)!r}".removesuffix(".0")


def readings(rows: Sequence[Row], x: str) -> Points:
    """Return each step at which the column `x` has a number, with that number."""
    return [(row["step"], row[x]) for row in rows if math.isfinite(row.get(x, math.nan))]


def places(rows: Sequence[Row], x: str | None) -> dict[float, float]:
    """Return the place of each step on the column `x`, which may be logged at other steps.

    A step before the column's first value, or after its last, has none.
    """
    if x is None:
        return {row["step"]: row["step"] for row in rows}
    known = readings(rows, x)
    found = {row["step"]: interpolated(known, row["step"]) for row in rows}
    return {step: place for step, place in found.items() if not math.isnan(place)}


def placed(rows: Sequence[Row], metric: str, x: str | None) -> Points:
    """Return a metric's evaluations by their place on the column `x`, or else by their step."""
    at = places(rows, x)
    return [(at[row["step"]], row[metric]) for row in rows if metric in row and row["step"] in at]


def interpolated(points: Points, place: float) -> float:
    """Return the value at `place` on the lines that join `points`, or NaN outside them."""
    after = bisect_right(points, place, key=_place)
    if after and points[after - 1][0] == place:
        return points[after - 1][1]
    if after in (0, len(points)):
        return math.nan
    (start, first), (end, second) = points[after - 1 : after + 1]
    return first + (second - first) * (place - start) / (end - start)


def until(points: Points, end: float | None) -> Points:
    """Return the curve up to `end`, where it gets a point by interpolation if it goes further."""
    if end is None or not points or points[-1][0] <= end:
        return points
    return [*points[: bisect_left(points, end, key=_place)], (end, interpolated(points, end))]


def last_value(points: Points, at: float | None, window: float | None) -> float:
    """Return a curve's value at `at` or at its end, or its mean over the `window` before that.

    A share of the axis is averaged along the lines that join the points, so that runs which are
    evaluated at different places are held to the same stretch.
    """
    if not points or not points[0][0] <= (end := at or points[-1][0]) <= points[-1][0]:
        return math.nan
    if window and window >= 1:
        last = points[: bisect_right(points, end, key=_place)][-int(window) :]
        return sum(value for _, value in last) / len(last)
    start = max(end * (1 - (window or 0)), points[0][0])
    if start == end:
        return interpolated(points, end)
    inside = (point for point in until(points, end) if point[0] > start)
    lines = pairwise([(start, interpolated(points, start)), *inside])
    return sum((b - a) * (one + other) / 2 for (a, one), (b, other) in lines) / (end - start)


def why_no_axis(rows: Sequence[Row], x: str) -> str:
    """Return why the column `x` cannot be a run's axis, or "" if it can."""
    fix = "Set task.x to a running total, such as all tokens so far."
    if not (known := readings(rows, x)):
        return f"task.x is {x}, which it does not log. {fix}"
    for (_, before), (step, after) in pairwise([(0, 0), *known]):
        if after < before:
            return f"{x} falls from {shown(before)} to {shown(after)} at step {step:,.0f}. {fix}"
    (_, first), (_, last) = known[0], known[-1]
    if len(known) > 1 and first >= LATEST_START * (last - first):
        return f"{x} goes from {shown(first)} to {shown(last)}, and so does not rise from 0. {fix}"
    return ""
