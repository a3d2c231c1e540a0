"""Turning a run's logs into one curve: finding each value's step, and choosing between logs."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from ablate.config.goal import LOSSES
from ablate.errors import InputError
from ablate.logs.curves import COUNTERS, Curve, Floats, Log, Points, Trace, fold, repeats
from ablate.logs.events import EVENTS
from ablate.logs.tables import TRAINER_STATE
from ablate.logs.text_table import MAX_WHOLE

Axis = Literal["step", "epoch", "batch", "order"]


def as_curve(
    log: Log, name: str, metric: str, origin: str, keeps: Callable[[str], bool] = bool
) -> Curve:
    """Convert a log to a curve, indexed by the steps or epochs of its series `name`.

    That series is renamed to `metric`. `keeps` selects the other series by name, and `origin`
    says where the log was read.
    """
    notices = list(log.notices)
    if fold(name) != fold(metric):
        notices.append(f"{name} is taken as {metric}.")
    scored = _of_one_kind(log.series[name], metric, notices)
    axis = _axis_of(scored)
    others = {
        other: points
        for other, points in log.series.items()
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
    return Curve(metrics, "epoch" if axis == "epoch" else "step", origin, notices, log.files)


def has_counter(points: Points) -> bool:
    return bool(np.isfinite(points.steps).any() or np.isfinite(points.epochs).any())


def _of_one_kind(points: Points, metric: str, notices: list[str]) -> Points:
    """Filter a metric's points so that all count steps or all count epochs; epochs win a mix."""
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
    """Return whether the points are indexed by "step", "epoch", "batch" or just their "order"."""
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
    """Sort a metric's points by step, with one value for each. Of duplicates, the later wins."""
    positions = _positions(points, axis)
    unit = "epoch" if axis == "epoch" else "step"
    placed = ~np.isnan(positions)
    positions, values = positions[placed], points.values[placed]
    if (
        unfit := (positions != positions.round()) | (positions < 0) | (positions > MAX_WHOLE)
    ).any():
        raise InputError(
            f"{metric} is logged at {unit} {positions[unfit][0]:g}. "
            f"Log it at whole {unit}s of 0 or more."
        )
    steps = positions.astype(np.int64)
    if (np.diff(steps) > 0).all():
        return Trace(steps, values)

    unique, from_end = np.unique(steps[::-1], return_index=True)
    crowded = np.unique(steps[1:][(np.diff(steps) == 0) & ~repeats(values)])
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


class Candidate(NamedTuple):
    """A log that contains the metric being scored, and so may supply the run's curve."""

    log: Log
    name: str  # of the metric, as this log spells it

    def span(self) -> tuple[float, float]:
        _, steps, epochs = self.log.series[self.name]
        counts = np.nan_to_num(steps if np.isfinite(steps).any() else epochs)
        return float(counts.min()), float(counts.max())


def without_copies(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Deduplicate a run's logs: keep the latest `trainer_state.json`, and join resumed parts."""
    groups: dict[tuple[object, ...], list[Candidate]] = defaultdict(list)
    for place, candidate in enumerate(candidates):
        writer, path = candidate.log.writer, candidate.log.files[0]
        folder = path.parent
        if writer == TRAINER_STATE:
            is_checkpoint = re.fullmatch(r"checkpoint-\d+", folder.name)
            groups[writer, folder.parent if is_checkpoint else folder].append(candidate)
        elif re.fullmatch(r"version_\d+|[A-Z][a-z]{2}\d\d_\d\d-.*|\d{8}-\d{6}", folder.name):
            name = "" if writer == EVENTS else path.name
            groups[name, folder.parent, candidate.name].append(candidate)
        else:
            groups[place,].append(candidate)
    kept = []
    for group in groups.values():
        if group[0].log.writer == TRAINER_STATE:
            kept.append(max(group, key=_progress))
        else:
            kept += _joined(sorted(group, key=Candidate.span))
    return kept


def _progress(state: Candidate) -> tuple[float, int]:
    series = state.log.series.values()
    last = max(float(np.nan_to_num(points.steps).max()) for points in series)
    return last, sum(len(points.values) for points in series)


def _joined(parts: list[Candidate]) -> list[Candidate]:
    if len(parts) == 1 or len({part.span()[0] for part in parts}) < len(parts):
        return parts  # Logs that begin at the same step are different runs.
    pieces: dict[str, list[Points]] = defaultdict(list)
    for part in parts:
        for name, points in part.log.series.items():
            pieces[name].append(points)
    series = {
        name: Points(*map(np.concatenate, zip(*each, strict=True))) for name, each in pieces.items()
    }
    files = [path for part in parts for path in part.log.files]
    notices = [notice for part in parts for notice in part.log.notices]
    notices.append("Logs that continue one another are joined.")
    return [Candidate(Log(parts[0].log.writer, files, series, notices), parts[0].name)]


def choose(curves: Sequence[Curve], metric: str, fix: str) -> Curve:
    """Return the curve with the most values of `metric`. Raise if another curve disagrees.

    A lone final score that disagrees only adds a notice. `fix` is advice to end the error with.
    """
    rivals = [curve for curve in curves if curve.metrics[metric].steps[-1] > 0] or curves
    # Events hold fewer digits than text does.
    best = max(
        rivals,
        key=lambda curve: (len(curve.metrics[metric].steps), not curve.origin.endswith(EVENTS)),
    )
    last = best.metrics[metric].values[-1:]
    for curve in curves:
        if curve is best or _agree(best, curve, metric):
            continue
        if any(curve is rival for rival in rivals):
            raise InputError(f"{best.origin}, and {curve.origin}, disagree on {metric}. {fix}")
        if not _are_close(last, curve.metrics[metric].values):
            best.notices.append(f"{curve.origin}, gives another {metric}. The curve's is used.")
    return best


def _agree(fullest: Curve, other: Curve, metric: str) -> bool:
    """Return whether `other` repeats all, the last, or a subset of `fullest`'s `metric` values."""
    ours, theirs = fullest.metrics[metric], other.metrics[metric]
    if len(ours.values) == len(theirs.values) and _are_close(ours.values, theirs.values):
        return True
    if len(theirs.values) == 1 and _are_close(ours.values[-1:], theirs.values):
        return True
    _, here, there = np.intersect1d(ours.steps, theirs.steps, return_indices=True)
    is_part = len(there) == len(theirs.steps) and theirs.steps[-1] > 0
    return is_part and _are_close(ours.values[here], theirs.values[there])


def _are_close(one: Floats, other: Floats) -> bool:
    return bool(np.allclose(one, other, rtol=1e-5, atol=1e-12, equal_nan=True))
