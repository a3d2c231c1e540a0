"""From a grid's run folders to the tidy tables."""

import math
from typing import Any

import numpy as np
import pandas as pd

from ablate.results.tables import (
    CELL,
    CURVE_COLUMNS,
    MEASUREMENT_COLUMNS,
    RUN_COLUMNS,
    Results,
    with_types,
)
from ablate.store.folder import Result, Row, Snapshot
from ablate.store.job import Job
from ablate.store.stored import Damaged
from ablate.study.grid import Grid


def collect(grid: Grid) -> Results:
    jobs = {(variant, task, seed): job for variant, task, seed, job in grid.cells}
    runs: list[dict[str, Any]] = []
    curves = _Curves()
    measurements: list[tuple[Any, ...]] = []
    for cell in grid.plan.cells():
        record: dict[str, Any] = dict(zip(CELL, cell, strict=True), outcome="missing", steps=0)
        if job := jobs.get(cell):
            run = job.folder.read()
            record |= _record(job, run)
            curves.add(len(runs), [row for row in run.rows if row["step"] <= record["steps"]])
            try:
                measurements += [
                    (*cell, reading.step, probe, *value)
                    for probe, reading in job.readings(run).items()
                    for value in reading.values
                ]
            except Damaged as damage:
                record["error"] = str(damage)
        runs.append(record)

    run_table = with_types(pd.DataFrame(runs), RUN_COLUMNS)
    measured = with_types(
        pd.DataFrame(measurements, columns=MEASUREMENT_COLUMNS), MEASUREMENT_COLUMNS
    )
    return Results(grid.plan, run_table, curves.table(run_table), measured)


def _record(job: Job, run: Snapshot) -> dict[str, Any]:
    record = {"run_id": job.folder.run_id, "error": run.damage, **job.judge(run)._asdict()}
    if result := run.result:
        has_failed = result.state == "failed" and not job.is_done(run)
        record |= {
            "error": result.error if has_failed else run.damage,
            "stale": job.is_stale(run),
            "backend": result.backend,
            "parameters": result.parameters,
            "seconds_per_step": _per_step(result.seconds, result),
            "processor_seconds_per_step": _per_step(result.processor_seconds, result),
            "note": "; ".join(filter(None, [result.outdated, job.caveat(run)])),
            "versions": ", ".join(f"{name} {number}" for name, number in result.versions.items()),
            "git_commit": result.git_commit,
        }
    return record


def _per_step(seconds: float | None, result: Result) -> float:
    return seconds / result.steps if result.steps and seconds is not None else math.nan


class _Curves:
    """Gathers points as numbers, which is what keeps ten million of them in memory."""

    def __init__(self) -> None:
        self._metrics: dict[str, int] = {}
        self._blocks = [np.empty((0, 4))]  # each [points, (run, step, metric, value)]

    def add(self, run: int, rows: list[Row]) -> None:
        points = [
            (run, row["step"], self._metrics.setdefault(metric, len(self._metrics)), value)
            for row in rows
            for metric, value in row.items()
            if metric != "step"
        ]
        self._blocks.append(np.array(points).reshape(-1, 4))

    def table(self, runs: pd.DataFrame) -> pd.DataFrame:
        run, step, metric, value = np.concatenate(self._blocks).T
        table = runs[CELL].iloc[run.astype(int)].reset_index(drop=True)
        names = pd.Series(list(self._metrics), dtype=str).iloc[metric.astype(int)]
        table = table.assign(step=step, metric=names.array, value=value)
        return with_types(table, CURVE_COLUMNS)
