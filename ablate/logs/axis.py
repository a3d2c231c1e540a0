"""Values as they were written, placed on one axis with one value for each step."""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import numpy as np

from ablate.config.goal import LOSSES
from ablate.errors import InputError
from ablate.logs.log import Floats, Log, Points, Reading, Trace
from ablate.logs.names import COUNTERS, fold

Axis = Literal["step", "epoch", "batch", "order"]
MAX_STEP = 2**53


def as_log(
    reading: Reading, name: str, metric: str, origin: str, keeps: Callable[[str], bool] = bool
) -> Log:
    """Return the curves, with the series `name` as `metric`, on the axis that suits that one."""
    notices = list(reading.notices)
    if fold(name) != fold(metric):
        notices.append(f"{name} is taken as {metric}.")
    scored = _of_one_kind(reading.series[name], metric, notices)
    axis = _axis_of(scored)
    others = {
        other: points
        for other, points in reading.series.items()
        if other not in (name, metric)
        and keeps(other)
        and fold(other) not in COUNTERS
        and len(points.values)
    }
    for loss in LOSSES:  # Divergence is judged by these names, so `train/loss` takes one.
        alike = [other for other in others if fold(other) == fold(loss)]
        if len(alike) == 1 and loss != metric:
            others[loss] = others.pop(alike[0])
    if axis == "batch":
        notices.append(f"{metric} is logged within epochs, so its steps are counted across them.")
    if axis == "order" and len(scored.values) > 1:
        notices.append(f"{metric} has no whole step or epoch, so its values are numbered from 1.")
    metrics = {metric: _trace(scored, axis, metric, notices)}

    if axis == "order" and len(scored.values) == 1 and others:
        # A final score fits any axis, so the curves beside it choose.
        axis = _axis_of(max(others.values(), key=lambda points: len(points.values)))
    for other, points in others.items():
        is_final = len(points.values) == 1 and _axis_of(points) == "order"
        if axis == "order" and not is_final and len(points.values) != len(scored.values):
            continue
        with suppress(InputError):  # Only the scored metric has to make sense.
            trace = _trace(points, "order" if is_final else axis, other, [])
            if len(trace.steps):
                metrics[other] = trace
    return Log(metrics, "epoch" if axis == "epoch" else "step", origin, notices, reading.files)


def has_counter(points: Points) -> bool:
    return bool(np.isfinite(points.steps).any() or np.isfinite(points.epochs).any())


def _of_one_kind(points: Points, metric: str, notices: list[str]) -> Points:
    """Keep each epoch's summary apart from its batches, and a curve from a value with no step."""
    has_step, has_epoch = points.steps >= 0, points.epochs >= 0
    summaries = has_epoch & ~has_step
    if has_step.any() and summaries.sum() > 1:
        notices.append(f"{metric} is logged for batches and for epochs. The epochs' is used.")
        return points.where(summaries)
    counted = has_step if has_step.any() else has_epoch
    if counted.any() and not counted.all():
        notices.append(f"Values of {metric} that have no step are left out.")
        return points.where(counted)
    return points


def _axis_of(points: Points) -> Axis:
    values, steps, epochs = points
    has_epochs = bool(np.isfinite(epochs).any())
    if np.isfinite(steps).any():
        new_epoch = np.diff(epochs) > 0
        if 2 * (np.diff(steps)[new_epoch] <= 0).sum() > new_epoch.sum():  # They count batches.
            return "epoch" if len(np.unique(epochs)) == len(values) else "batch"
        # TensorBoard and MLflow write 0 where they are given no step.
        return "order" if not has_epochs and not steps.any() else "step"
    return "epoch" if has_epochs and not (epochs[np.isfinite(epochs)] % 1).any() else "order"


def _positions(points: Points, axis: Axis) -> Floats:
    if axis == "order":
        count = len(points.values)
        return np.arange(count, dtype=np.float64) + (count > 1)
    if axis == "batch":
        steps, epochs = points.steps, points.epochs
        if not (np.isfinite(steps).any() and np.isfinite(epochs).any()):
            return np.full(len(steps), np.nan)
        length = np.nanmax(steps) + (np.nanmin(steps) == 0)
        return np.asarray((epochs - np.nanmin(epochs)) * length + steps)
    return points.steps if axis == "step" else points.epochs


def _trace(points: Points, axis: Axis, metric: str, notices: list[str]) -> Trace:
    positions = _positions(points, axis)
    unit = "epoch" if axis == "epoch" else "step"
    placed = ~np.isnan(positions)
    positions, values = positions[placed], points.values[placed]
    if (unfit := (positions != positions.round()) | (positions < 0) | (positions > MAX_STEP)).any():
        raise InputError(
            f"{metric} is logged at {unit} {positions[unfit][0]:g}. "
            f"Log it at whole {unit}s of 0 or more."
        )
    steps = positions.astype(np.int64)
    if (np.diff(steps) > 0).all():
        return Trace(steps, values)

    unique, from_end = np.unique(steps[::-1], return_index=True)
    changes = (values[1:] != values[:-1]) & ~(np.isnan(values[1:]) & np.isnan(values[:-1]))
    crowded = np.unique(steps[1:][(np.diff(steps) == 0) & changes])
    if 2 * len(crowded) > len(unique):
        raise InputError(
            f"{metric} has several values at {unit} {crowded[0]:,} and at most others, as if for "
            "each batch, split or run. Give each its own name, or log one value for each "
            f"{unit}."
        )
    latest = values[::-1][from_end]
    if np.array_equal(values, latest[np.searchsorted(unique, steps)], equal_nan=True):
        return Trace(unique, latest)
    # A lone value at the first step is a summary, such as TensorBoard's for hyperparameters.
    starts = np.flatnonzero((np.diff(steps) < 0) & (steps[1:] <= steps[0])) + 1
    if len(starts) and steps[-1] > steps[starts[-1]]:
        last_pass = points.where(np.flatnonzero(placed)[starts[-1] :])
        notices.append(
            f"The {unit}s start over, as for another try, phase or fold. Only the last is read."
        )
        return _trace(last_pass, axis, metric, notices)
    notices.append(f"Some {unit}s were written again, as after a restart. The later write wins.")
    if steps[-1] < unique[-1]:
        notices.append("The restart did not get as far, so the last value is from before it.")
    return Trace(unique, latest)
