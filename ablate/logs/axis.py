"""Giving each logged value its step, and finding the ways to read steps that repeat."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ablate.errors import InputError
from ablate.logs.curves import Floats, Points, Series, Wanted
from ablate.logs.names import HELD_OUT
from ablate.logs.text_table import are_counts

# What `read.take` calls the readings of one series. Parts between the first and last are `part2`...
READINGS = (
    *("first", "part[0-9]*", "last", "curve", "sorted"),
    *("whole", "cut", "thousands", "decimals", "anyway"),
)
RESTART = "Some {}s were written again, as after a restart. What they replace is left out."


class Axis(NamedTuple):
    """What a curve counts, and how to find the place of points on it (NaN if they have none)."""

    unit: str
    place: Callable[[Points], Floats]
    notice: str = ""


class Reading(NamedTuple):
    """One way to read a series: points whose `steps` rise, and the answer that picks them."""

    points: Points
    answer: str = ""  # one of `READINGS`, or `mean`
    notice: str = ""


BY_STEP = Axis("step", lambda points: points.steps)
BY_EPOCH = Axis("epoch", lambda points: points.epochs)
UNCOUNTED = Axis("step", lambda points: np.zeros(len(points.values)))
IN_ORDER = Axis("step", lambda points: np.arange(1, len(points.values) + 1, dtype=float))


def axis_of(series: Series) -> Axis:
    """Return the axis that the counters of a series call for."""
    _, steps, epochs, _ = series.points
    has_epochs = bool(np.isfinite(epochs).any())
    # TensorBoard and MLflow write 0 where they are given no step.
    if np.isfinite(steps).any() and (has_epochs or steps.any()):
        new_epoch = np.diff(epochs) > 0
        if 2 * (np.diff(steps)[new_epoch] <= 0).sum() <= new_epoch.sum():
            return BY_STEP
        # The steps count batches. Those of an evaluation are no progress of the training.
        if (np.diff(epochs) == 0).mean() > 0.25 and series.heading not in HELD_OUT:
            length, first = np.nanmax(steps) + (np.nanmin(steps) == 0), np.nanmin(epochs)
            notice = "{} is logged within epochs, so its steps are counted across them."
            return Axis("step", lambda at: (at.epochs - first) * length + at.steps, notice)
    if not has_epochs:
        return UNCOUNTED
    if ((distinct := np.unique(epochs[np.isfinite(epochs)])) % 1).any():
        notice = "{} is logged at fractions of epochs, so its values are numbered from 1."
        return Axis("step", lambda at: distinct.searchsorted(at.epochs) + 1 + 0 * at.epochs, notice)
    return BY_EPOCH


def readings(series: Series, axis: Axis, wanted: Wanted) -> list[Reading]:
    """Return the ways to read a series on `axis` that the user's answers leave open."""
    points = series.points._replace(steps=axis.place(series.points))
    if not (is_count := are_counts(points.steps)).all():
        if len(unfit := points.steps[~is_count & ~np.isnan(points.steps)]):
            raise InputError(
                f"{series.name} is logged at {axis.unit} {unfit[0]:g}. "
                f"Log it at whole {axis.unit}s of 0 or more."
            )
        if not is_count.any():
            return []
        points = points.where(is_count)
    if series.commas and "decimals" not in wanted.take:
        has_comma = np.isin(points.lines, series.commas)
        large = np.where(has_comma, (points.values * 1000).round(), points.values)
        parts = {"thousands": points._replace(values=large), "decimals": points}
        if "thousands" not in wanted.take:
            return [Reading(_latest(part), answer) for answer, part in parts.items()]
        points = parts["thousands"]
    if not wanted.has_ended and "whole" not in wanted.take and _may_be_cut(series):
        if "cut" not in wanted.take:
            parts = {"whole": points, "cut": points.where(slice(-1))}
            return [Reading(_latest(part), answer) for answer, part in parts.items()]
        points = points.where(slice(-1))
    ways = _ways(points)
    if axis is UNCOUNTED and len(ways) > 1:
        ways.append(Reading(points._replace(steps=IN_ORDER.place(points)), "curve"))
    answers = {*wanted.take, "mean" if wanted.folds else None}
    return [way for way in ways if way.answer in answers][:1] or ways


def _may_be_cut(series: Series) -> bool:
    """Return whether the file ends in a number with fewer digits than those before it."""
    cell, earlier = series.last_cell, series.points.values[-20:-1].tolist()
    if not cell[-1:].isdigit() or not earlier:
        return False
    if "e" in cell.lower():
        return not cell[-2:].isdigit()
    most = max(len(f"{value:.6f}".rstrip("0").partition(".")[2]) for value in earlier)
    digits = len(cell.replace(",", ".").partition(".")[2])
    return digits < most or (cell.isdigit() and len(cell) < len(f"{earlier[-1]:.0f}"))


def _ways(points: Points) -> list[Reading]:
    """Return every way to read points whose steps may repeat or go back."""
    values, steps = points.values, points.steps
    if ((gaps := np.diff(steps)) > 0).all():
        return [Reading(points)]
    order = np.argsort(steps, kind="stable")
    unique, starts, counts = np.unique(steps[order], return_index=True, return_counts=True)
    first, last = points.where(order[starts]), points.where(order[starts + counts - 1])

    if np.array_equal(values[order], first.values.repeat(counts), equal_nan=True):
        # No value is contradicted, so the rows may just be in another order.
        if steps[-1] == unique[-1] or (gaps <= 0).all() or len(np.unique(np.diff(unique))) == 1:
            return [Reading(first)]
        return [Reading(first, "sorted"), Reading(_latest(points), "last")]
    if (counts == counts[0]).all():  # as for ranks, or for folds of one length
        turns = range(counts[0]) if counts[0] <= 20 else (0, counts[0] - 1)
        parts = [points.where(order[starts + turn]) for turn in turns]
    elif len(again := np.flatnonzero((gaps < 0) & (steps[1:] <= steps[0])) + 1):
        parts = [_latest(points.where(at)) for at in np.split(np.arange(len(steps)), again)]
        return [*_named(parts), Reading(mean_of(parts), "mean")]
    elif 2 * len(np.unique(steps[1:][(gaps == 0) & (np.diff(values) != 0)])) > len(unique):
        parts = [first, last]  # as for batches
    else:
        latest = _latest(points)
        # Values that follow the training without a new step are a closing evaluation.
        end = int(np.flatnonzero(gaps > 0).max(initial=-1)) + 2
        if end < len(steps):
            return _named([_latest(points.where(slice(end))), latest])
        return [Reading(latest, notice=RESTART)]
    means = np.add.reduceat(values[order], starts) / counts
    return [*_named(parts), Reading(last._replace(values=means), "mean")]


def _named(parts: Sequence[Points]) -> list[Reading]:
    answers = ["first", *(f"part{number}" for number in range(2, len(parts))), "last"]
    return list(map(Reading, parts, answers))


def _latest(points: Points) -> Points:
    """Return the points that no later one replaces or goes back before."""
    lowest_after = np.minimum.accumulate(points.steps[::-1])[::-1]
    return points.where(points.steps < np.append(lowest_after[1:], np.inf))


def mean_of(parts: Sequence[Points]) -> Points:
    """Return the mean of folds at each step. One that has ended counts with its last value."""
    steps = np.unique(np.concatenate([part.steps for part in parts]))
    steps = steps[steps >= max(part.steps[0] for part in parts)]
    held = [part.where(part.steps.searchsorted(steps, "right") - 1) for part in parts]
    return held[-1]._replace(values=np.mean([part.values for part in held], axis=0), steps=steps)
