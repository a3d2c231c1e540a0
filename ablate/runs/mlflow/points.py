"""Holding the points that MLflow has of a run against its curve. MLflow can only add points."""

import math
from collections.abc import Iterator

from ablate.runs.folder import Row, curve_digest
from ablate.runs.mlflow.client import CURVE, Run
from ablate.runs.mlflow.entry import (
    PARTIAL,
    SUMMARIES,
    THINNED,
    Curves,
    Entry,
    by_metric,
    is_same_point,
)
from ablate.runs.mlflow.location import Location
from ablate.runs.mlflow.store import open_store


def is_retraced(location: Location, run: Run, entry: Entry) -> bool:
    """Return whether a resumed run is only repeating points that MLflow has already."""
    is_resuming = entry.status == "RUNNING" and run.info.status != "FINISHED"
    if not is_resuming or len(entry.rows) >= rows_in(run):
        return False
    shown, is_thinned = _shown(location, run), THINNED in run.data.tags
    return all(
        is_same_point(shown[step, key], value) if (step, key) in shown else is_thinned
        for key, value, step in _points(entry.curves)
    )


def _shown(location: Location, run: Run) -> dict[tuple[int, str], float]:
    """Return the points of a run's curves in MLflow, by step and metric."""
    with open_store(location) as store:
        return store.points(run.info.run_id, run.data.metrics.keys() - SUMMARIES)


def new_points(location: Location, run: Run, entry: Entry) -> list[tuple[str, float, int]]:
    """Return the metric, value and step of each of the entry's points that `run` lacks."""
    if PARTIAL in entry.tags:
        ends = {each.key: each.step for each in run.data.to_proto().metrics}
        return [(k, v, step) for k, v, step in _points(entry.curves) if step > ends.get(k, -1)]
    shown = _shown(location, run) if PARTIAL in run.data.tags else {}
    end = entry.rows[logged - 1]["step"] if (logged := rows_in(run)) else -math.inf
    points = list(_points(entry.curves))
    if THINNED in run.data.tags and entry.status != "RUNNING":  # It may lack its last point.
        shown, end = _shown(location, run), -math.inf
    return [(k, v, step) for k, v, step in points if step > end and (step, k) not in shown]


def was_misread(location: Location, run: Run, entry: Entry) -> bool:
    """Return whether a point that was read while the script ran is not on its final curve."""
    if PARTIAL not in run.data.tags or PARTIAL in entry.tags:
        return False
    whole = {entry.keys[name]: dict(each) for name, each in by_metric(entry.rows).items()}
    return not all(
        step in whole.get(key, ()) and is_same_point(whole[key][step], value)
        for (step, key), value in _shown(location, run).items()
    )


def rows_in(run: Run) -> int:
    """Return how many rows of its curve an MLflow run has."""
    rows, found, _ = run.data.tags[CURVE].partition(":")
    return int(rows) if found else 0


def mark_of(rows: list[Row]) -> str:
    """Return the tag by which an MLflow run says that it shows these rows."""
    return f"{len(rows)}:{curve_digest(rows)}"


def _points(curves: Curves) -> Iterator[tuple[str, float, int]]:
    return ((key, value, step) for key, points in curves.items() for step, value in points)
