"""Making MLflow's run equal to an entry, with as few writes as it takes."""

import math
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ablate.console import count, say
from ablate.runs.folder import Row, curve_digest
from ablate.runs.mlflow import records
from ablate.runs.mlflow.client import CURVE, UNSTORED, VERSION, Metric, Param, Run, RunTag, Tracker
from ablate.runs.mlflow.description import DESCRIPTION, rewritten
from ablate.runs.mlflow.entry import PASSING_TAGS, STARTED, SUMMARIES, Entry, is_same_point
from ablate.runs.mlflow.faults import Uploads
from ablate.runs.mlflow.receipts import RECEIPT


class RunWriter:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._client, self._location = tracker, tracker.client, tracker.location

    def versions(self, experiment: str) -> dict[str, str | None]:
        """Return the version of the entry that each run shows, or None if it needs writing."""
        versions: dict[str, str | None] = {}
        moved = 0
        for run in self._tracker.own_runs(experiment):
            moved += self._tracker.claim(run)
            run_id = run.data.tags["run_id"]
            is_sound = run_id not in versions and self._tracker.has_artifact(run, "config.yaml")
            versions[run_id] = run.data.tags.get(VERSION) if is_sound else None
        if moved:
            say(
                f"MLflow now finds the files of {count(moved, 'run')} in {self._location.artifacts}"
            )
        return versions

    def put(self, experiment: str, entry: Entry, uploads: Uploads) -> None:
        runs = self._tracker.own_runs(experiment, entry.run_id)
        if len(runs) == 1 and self._is_retraced(runs[0], entry):
            # To replace it now would lose its address and its notes, for points that come back.
            self._client.update_run(runs[0].info.run_id, "RUNNING")
            return
        run, logged = self._run_to_extend(experiment, entry, runs)
        self._tracker.claim(run)
        mlflow_id = run.info.run_id
        if len(entry.rows) > logged:
            # Points cannot be removed, so a run whose writer died in here gets replaced.
            marks = {CURVE: "writing"} | self._tracker.new_receipt(entry.run_id)
            self._client.log_batch(mlflow_id, tags=[RunTag(*mark) for mark in marks.items()])
            if RECEIPT in marks:
                self._tracker.receipts(entry.run_id).retire(run.data.tags[RECEIPT])
                run.data.tags[RECEIPT] = marks[RECEIPT]
            now = int(time.time() * 1000)
            points = _points(entry, entry.rows[logged:])
            self._client.log_batch(mlflow_id, [Metric(k, v, now, step) for k, v, step in points])

        tags = entry.tags | {CURVE: _mark(entry.rows)}
        tags[DESCRIPTION] = rewritten(run.data.tags.get(DESCRIPTION, ""), entry.description)
        self._client.log_batch(
            mlflow_id,
            metrics=list(_changed_summaries(run, entry)),
            params=[Param(k, v) for k, v in entry.params.items() if k not in run.data.params],
            tags=[RunTag(k, v) for k, v in tags.items() if run.data.tags.get(k) != v],
        )
        for key in run.data.tags.keys() & {*PASSING_TAGS, UNSTORED} - tags.keys():
            self._client.delete_tag(mlflow_id, key)
        files = entry.files if entry.status != "RUNNING" or not logged else []
        unstored = self._attach(run, files, entry.records, uploads)
        if entry.name != run.info.run_name:
            self._client.update_run(mlflow_id, name=entry.name)
        start, end = entry.times
        if STARTED not in entry.tags and run.info.end_time and len(entry.rows) == logged:
            # These are files' times, which copying makes later. It had ended when it was mirrored.
            late = max(0, end - run.info.end_time)
            start, end = start - late, end - late
        self._tracker.end(run, entry.status, start, end)
        # Without its version, the next command writes the run again.
        if not unstored:
            self._client.set_tag(mlflow_id, VERSION, entry.version)
            return
        self._client.set_tag(mlflow_id, UNSTORED, ", ".join(unstored))
        if VERSION in run.data.tags:
            self._client.delete_tag(mlflow_id, VERSION)

    def close(self, experiment: str, run_id: str) -> None:
        """End a run that has no folder any more."""
        for run in self._tracker.own_runs(experiment, run_id):
            if run.info.status == "RUNNING":
                self._client.set_terminated(run.info.run_id, "KILLED")

    def _is_retraced(self, run: Run, entry: Entry) -> bool:
        """Return whether a resume has cut the curve back, and repeats `run`'s points so far."""
        is_resuming = entry.status == "RUNNING" and run.info.status != "FINISHED"
        if not is_resuming or len(entry.rows) >= _logged(run):
            return False
        shown = self._tracker.points(run)
        return all(
            (step, key) in shown and is_same_point(shown[step, key], value)
            for key, value, step in _points(entry, entry.rows)
        )

    def _run_to_extend(self, experiment: str, entry: Entry, runs: list[Run]) -> tuple[Run, int]:
        """Return the entry's MLflow run and how many rows it has. The other `runs` are deleted."""
        kept = None
        for run in sorted(runs, key=_logged, reverse=True):
            # A run that has begun again needs a new start, which only a database can be given.
            starts = {run.data.tags.get(STARTED), entry.tags.get(STARTED)} - {None}
            may_stay = kept is None and (self._location.is_database or len(starts) < 2)
            if may_stay and run.data.tags[CURVE] == _mark(entry.rows[: _logged(run)]):
                kept = run, _logged(run)
            else:
                self._client.set_terminated(run.info.run_id, "KILLED")
                self._client.delete_run(run.info.run_id)
        if kept:
            return kept
        tags = {"run_id": entry.run_id, CURVE: _mark([])} | self._tracker.new_receipt(entry.run_id)
        return self._client.create_run(experiment, entry.times[0], tags, entry.name), 0

    def _attach(
        self, run: Run, files: list[Path], texts: dict[str, str], uploads: Uploads
    ) -> list[str]:
        """Store files and long records. Return the names of those that MLflow did not take."""

        def store(path: Path) -> None:
            self._tracker.artifacts(run).log_artifact(str(path))

        def store_text(name: str) -> None:
            with TemporaryDirectory() as scratch:
                Path(scratch, name).write_bytes(texts[name].encode())
                self._tracker.artifacts(run).log_artifact(str(Path(scratch, name)), records.FOLDER)

        tasks = {name: partial(store_text, name) for name in texts}
        tasks |= {path.name: partial(store, path) for path in files}
        root = self._tracker.artifact_root(run)
        return [name for name, task in tasks.items() if not uploads.attempt(task, name, root)]


def _points(entry: Entry, rows: list[Row]) -> Iterator[tuple[str, float, int]]:
    """Return each value of `rows` between MLflow's name for its metric and its step."""
    for row in rows:
        for name, value in row.items():
            if name != "step":
                yield entry.keys.get(name, name), value, int(row["step"])


def _changed_summaries(run: Run, entry: Entry) -> Iterator[Metric]:
    """A metric cannot be removed, so one that no longer holds becomes NaN."""
    for key in SUMMARIES:
        value, shown = entry.summaries.get(key, math.nan), run.data.metrics.get(key, math.nan)
        if not is_same_point(value, shown):
            yield Metric(key, value, int(time.time() * 1000), 0)


def _logged(run: Run) -> int:
    rows, found, _ = run.data.tags[CURVE].partition(":")
    return int(rows) if found else 0


def _mark(rows: list[Row]) -> str:
    return f"{len(rows)}:{curve_digest(rows)}"
