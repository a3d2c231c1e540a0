"""The one module that imports MLflow."""

import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse

from ablate.spec.goal import Goal
from ablate.store.folder import Result, Row, RunFolder, curve_digest
from ablate.store.manifest import RUN_ID
from ablate.tracking.database import prepare_database
from ablate.tracking.entry import Entry
from ablate.tracking.location import NO_TELEMETRY, Location

os.environ.update(NO_TELEMETRY)
for _name, _default in {
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # A server that is down is tried again at the next poll, and must not hold up the sweep.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    # A pooled connection would go on writing to a database that has been deleted or replaced.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}.items():
    os.environ.setdefault(_name, _default)

from mlflow import MlflowClient  # noqa: E402
from mlflow.entities import Metric, Param, Run, RunTag  # noqa: E402
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository  # noqa: E402

_VERSION = "ablate.version"  # the entry that the run shows
_CURVE = "ablate.curve"  # "<rows>:<digest>" of the points logged, or "writing"


class Tracker:
    """Writers hold the location's lock."""

    def __init__(self, location: Location) -> None:
        self.location = location
        if location.given_uri is None:
            prepare_database(location, lambda uri: MlflowClient(uri).search_experiments())
        self._client = MlflowClient(location.uri)

    def experiment(self, study: str) -> str:
        """Return the id of the study's experiment, which is created or restored if need be."""
        experiment = self._client.get_experiment_by_name(study)
        if experiment is None:
            artifacts = (
                None if self.location.is_server else (self.location.artifacts / study).as_uri()
            )
            return str(self._client.create_experiment(study, artifacts))
        if experiment.lifecycle_stage != "active":
            self._client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)

    def versions(self, experiment: str) -> dict[str, str | None]:
        """Return the version of the entry that each run shows, or None if it needs writing."""
        versions: dict[str, str | None] = {}
        for run in self._runs(experiment):
            run_id = run.data.tags["run_id"]
            is_sound = run_id not in versions and self._has_artifacts(run)
            versions[run_id] = run.data.tags.get(_VERSION) if is_sound else None
        return versions

    def put(self, experiment: str, entry: Entry) -> None:
        run, logged = self._run_to_extend(experiment, entry)
        mlflow_id = run.info.run_id
        if len(entry.rows) > logged:
            # Points cannot be removed, so a run whose writer died in here gets replaced.
            self._client.set_tag(mlflow_id, _CURVE, "writing")
            now = int(time.time() * 1000)
            points = [
                Metric(entry.keys.get(name, name), value, now, int(row["step"]))
                for row in entry.rows[logged:]
                for name, value in row.items()
                if name != "step"
            ]
            self._client.log_batch(mlflow_id, points)

        tags = entry.tags | {_CURVE: _mark(entry.rows)}
        self._client.log_batch(
            mlflow_id,
            params=[Param(k, v) for k, v in entry.params.items() if k not in run.data.params],
            tags=[RunTag(k, v) for k, v in tags.items() if run.data.tags.get(k) != v],
        )
        if entry.status != "RUNNING" or not logged:
            for path in entry.files:
                self._attach(run, path)
        if entry.name != run.info.run_name:
            self._client.update_run(mlflow_id, name=entry.name)
        if entry.status != run.info.status:
            is_over = entry.status != "RUNNING"
            (self._client.set_terminated if is_over else self._client.update_run)(
                mlflow_id, entry.status
            )
        self._client.set_tag(mlflow_id, _VERSION, entry.version)

    def close(self, experiment: str, run_id: str) -> None:
        """End a run that has no folder any more."""
        for run in self._runs(experiment, run_id):
            if run.info.status == "RUNNING":
                self._client.set_terminated(run.info.run_id, "KILLED")

    def download(self, study: str, results_dir: Path, wanted: set[str] | None) -> dict[str, Goal]:
        """Rebuild the folders of a study's runs, less their checkpoints. Return their goals."""
        experiment = self._client.get_experiment_by_name(study)
        found = {}
        for run in self._runs(experiment.experiment_id) if experiment else ():
            run_id = run.data.tags["run_id"]
            is_wanted = re.fullmatch(RUN_ID, run_id) and (wanted is None or run_id in wanted)
            if is_wanted and "ablate.result" in run.data.tags:
                self._download(run, RunFolder(results_dir, run_id))
                found[run_id] = Goal.model_validate_json(run.data.tags["ablate.goal"])
        return found

    def _download(self, run: Run, folder: RunFolder) -> None:
        names = json.loads(run.data.tags["ablate.metrics"])
        by_step: dict[int, Row] = defaultdict(dict)
        for key in run.data.metrics:
            for point in self._client.get_metric_history(run.info.run_id, key):
                by_step[point.step][names.get(key, key)] = point.value
        rows = [{"step": step, **by_step[step]} for step in sorted(by_step)]
        result = Result.model_validate_json(run.data.tags["ablate.result"])
        folder.write_result(result.changed(evaluations=len(rows), curve_digest=curve_digest(rows)))
        folder.write_rows(rows)
        for artifact in self._client.list_artifacts(run.info.run_id):
            if artifact.path in ("config.yaml", "measurements.json"):
                self._client.download_artifacts(run.info.run_id, artifact.path, str(folder.path))

    def _run_to_extend(self, experiment: str, entry: Entry) -> tuple[Run, int]:
        """Return the entry's MLflow run and how many rows it has. Any that disagrees is deleted."""
        kept = None
        for run in self._runs(experiment, entry.run_id):
            mark = run.data.tags.get(_CURVE, "")
            logged = int(mark.partition(":")[0]) if ":" in mark else 0
            if kept is None and mark == _mark(entry.rows[:logged]):
                kept = run, logged
            else:
                self._client.set_terminated(run.info.run_id, "KILLED")
                self._client.delete_run(run.info.run_id)
        tags = {"run_id": entry.run_id, _CURVE: _mark([])}
        return kept or (self._client.create_run(experiment, tags=tags, run_name=entry.name), 0)

    def _runs(self, experiment: str, run_id: str | None = None) -> Iterator[Run]:
        """Yield our runs. A run id needs no escaping: it is letters, digits, `_` and `-`."""
        condition = f"tags.run_id = '{run_id}'" if run_id else ""
        token = None
        while True:
            page = self._client.search_runs([experiment], condition, page_token=token)
            yield from (run for run in page if _CURVE in run.data.tags)
            if not (token := page.token):
                return

    def _attach(self, run: Run, path: Path) -> None:
        if self.location.is_server:
            self._client.log_artifact(run.info.run_id, str(path))
        else:  # The client remembers a run's folder for the whole process, even after a move.
            get_artifact_repository(run.info.artifact_uri).log_artifact(str(path))

    def _has_artifacts(self, run: Run) -> bool:
        address = urlparse(run.info.artifact_uri)
        return self.location.is_server or Path(unquote(address.path), "config.yaml").exists()


def _mark(rows: list[Row]) -> str:
    return f"{len(rows)}:{curve_digest(rows)}"
