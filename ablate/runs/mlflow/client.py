"""The one module that imports MLflow."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlparse

from ablate.runs.folder import RunFolder
from ablate.runs.manifest import RUN_ID
from ablate.runs.mlflow import sql
from ablate.runs.mlflow.database import prepare_database, upgrade_database
from ablate.runs.mlflow.entry import SUMMARIES
from ablate.runs.mlflow.faults import Fault, cause_of, require_clear_address
from ablate.runs.mlflow.location import NO_TELEMETRY, PREFIX, Location
from ablate.runs.mlflow.receipts import OWNER, RECEIPT, Receipts, owner_name

os.environ.update(NO_TELEMETRY)
for _name, _default in {
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # A server that is down is tried again at the next poll, and must not hold up the sweep.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "PGCONNECT_TIMEOUT": "20",
    # A pooled connection would go on writing to a database that has been deleted or replaced.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}.items():
    os.environ.setdefault(_name, _default)

from mlflow import MlflowClient, MlflowException  # noqa: E402
from mlflow.db import commands  # noqa: E402
from mlflow.entities import Experiment, ViewType  # noqa: E402
from mlflow.entities import Metric as Metric  # noqa: E402
from mlflow.entities import Param as Param  # noqa: E402
from mlflow.entities import Run as Run  # noqa: E402
from mlflow.entities import RunTag as RunTag  # noqa: E402
from mlflow.store import db_migrations  # noqa: E402
from mlflow.store.artifact.artifact_repo import ArtifactRepository  # noqa: E402
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository  # noqa: E402
from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri  # noqa: E402

UNSTORED = "ablate.unstored"  # the files that could not be attached
VERSION = "ablate.version"  # the entry that the run shows
CURVE = "ablate.curve"  # "<rows>:<digest>" of the points logged, or "writing"
_HOLDS = "ablate.holds"  # marks a run that only holds files
_KIND = "mlflow.experimentKind"  # Without it, the UI takes an experiment for one of traces.


def _without_secrets(record: logging.LogRecord) -> bool:
    record.msg = Location.of(Path()).address.hide(record.getMessage())
    record.args = record.exc_info = record.exc_text = None
    return True


for _handler in logging.getLogger("mlflow").handlers:
    _handler.addFilter(_without_secrets)
logging.getLogger("alembic").setLevel(logging.WARNING)  # MLflow 3.9 has it report every opening.


class Tracker:
    """Reads any run of ablate's, and writes only the results folder's own, under its lock."""

    def __init__(self, location: Location) -> None:
        self.location = location
        require_clear_address(location)
        if location.given_uri is None:
            prepare_database(location, lambda uri: MlflowClient(uri).search_experiments())
        if location.is_database and sql.needs_upgrade(location, Path(db_migrations.__path__[0])):
            upgrade_database(
                location, lambda uri: commands(["upgrade", uri], standalone_mode=False)
            )
        self.client = MlflowClient(location.uri)

    def experiment(self, study: str) -> str:
        """Return the id of the study's experiment, which is created or restored if need be."""
        experiment = self._find(study) or self._create(study)
        if experiment.lifecycle_stage != "active":
            # Restoring an experiment restores all of its runs.
            everything = _search(self.client, experiment.experiment_id, "", ViewType.ALL)
            if self.location.given_uri and not all(self.owns(run) for run in everything):
                fix = f"Restore it in MLflow, or set {PREFIX} to start another."
                raise Fault(
                    f"the experiment {experiment.name} is deleted, and is not ours alone", fix
                )
            self.client.restore_experiment(experiment.experiment_id)
        if _KIND not in experiment.tags:
            with suppress(MlflowException):  # It may be someone else's to change.
                kind = "custom_model_development"
                self.client.set_experiment_tag(experiment.experiment_id, _KIND, kind)
        return str(experiment.experiment_id)

    def end(self, run: Run, status: str, start: int, end: int) -> None:
        """Set a run's status and times. A server lets no start be changed, only the duration."""
        mlflow_id = run.info.run_id
        if start != run.info.start_time and self.location.is_database:
            sql.set_start(self.location, mlflow_id, start)
        else:
            end += run.info.start_time - start
        if status == "RUNNING":
            if status != run.info.status:
                self.client.update_run(mlflow_id, status)
        elif (status, end) != (run.info.status, run.info.end_time):
            self.client.set_terminated(mlflow_id, status, end)

    def run_for_files(self, study: str, key: str, start: int) -> Run:
        """Return this folder's run that holds the files known as `key`, made if need be."""
        experiment = self.experiment(study)
        for run in _search(self.client, experiment, f"tags.`{_HOLDS}` = '{key}'"):
            if self.owns(run):
                self.claim(run)
                return run
        tags = {_HOLDS: key} | self.new_receipt(key)
        run = self.client.create_run(experiment, start, tags, run_name="Report")
        self.claim(run)
        return run

    def runs_of(self, study: str) -> list[Run]:
        """Return what any results folder has mirrored of `study`."""
        experiment = self._find(study)
        return (
            list(filter(_is_mirrored, _search(self.client, experiment.experiment_id)))
            if experiment
            else []
        )

    def owns(self, run: Run) -> bool:
        if (key := _key(run)) is None:
            return False
        if self.location.given_uri is None and RECEIPT not in run.data.tags:
            return True  # The database is itself a part of the results folder.
        return self.receipts(key).covers(run.data.tags, run.info.status)

    def points(self, run: Run) -> dict[tuple[int, str], float]:
        return {
            (point.step, key): point.value
            for key in run.data.metrics
            if key not in SUMMARIES
            for point in self.client.get_metric_history(run.info.run_id, key)
        }

    def files(self, run: Run) -> set[str]:
        """Return the names of a run's artifacts, or none if they cannot be reached."""
        try:
            return {each.path for each in self.artifacts(run).list_artifacts()}
        except Exception:  # Each kind of artifact store raises its own.
            return set()

    def fetch(self, run: Run, name: str, folder: Path) -> Path | None:
        """Download an artifact into `folder`. Return None if it cannot be had."""
        try:
            return Path(self.artifacts(run).download_artifacts(name, str(folder)))
        except Exception:
            return None

    def _find(self, study: str) -> Experiment | None:
        name = self.location.experiment_name(study)
        try:
            return self.client.get_experiment_by_name(name)
        except MlflowException as error:
            self._explain_name(error, name)
            raise

    def _create(self, study: str) -> Experiment:
        name = self.location.experiment_name(study)
        artifacts = None if self.location.is_server else (self.location.artifacts / study).as_uri()
        try:
            return self.client.get_experiment(self.client.create_experiment(name, artifacts))
        except MlflowException as error:
            if experiment := self._find(study):  # Someone else was quicker.
                return experiment
            self._explain_name(error, name)
            raise

    def _explain_name(self, error: MlflowException, name: str) -> None:
        if error.error_code in ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST", "NOT_FOUND"):
            raise Fault(
                f"it refuses the experiment {name}: {cause_of(error, self.location)}",
                f"Set {PREFIX}; on Databricks, to a folder that exists, such as /Users/NAME/.",
            ) from None

    def claim(self, run: Run) -> bool:
        """Mark our run as this folder's. Return whether its artifacts had to follow a move."""
        if self.location.given_uri is None or (key := _key(run)) is None:
            return False
        tags = run.data.tags
        token = tags.get(RECEIPT) or self.receipts(key).issue()
        marks = {RECEIPT: token, OWNER: owner_name(self.location.results_dir)}
        if changed := [RunTag(k, v) for k, v in marks.items() if tags.get(k) != v]:
            self.client.log_batch(run.info.run_id, tags=changed)
            tags.update(marks)
        # An experiment keeps its creator's folder, which may be gone or be someone else's.
        if (artifact_uri := self._artifact_uri(run)) == run.info.artifact_uri:
            return False
        sql.move_artifacts(self.location, run.info.run_id, artifact_uri)
        return True

    def new_receipt(self, run_id: str) -> dict[str, str]:
        return {RECEIPT: self.receipts(run_id).issue()} if self.location.given_uri else {}

    def receipts(self, run_id: str) -> Receipts:
        return Receipts(RunFolder(self.location.results_dir, run_id))

    def own_runs(self, experiment: str, run_id: str | None = None) -> list[Run]:
        """A run id needs no escaping: it is letters, digits, `_` and `-`."""
        condition = f"tags.run_id = '{run_id}'" if run_id else ""
        found = _search(self.client, experiment, condition)
        return [run for run in found if _is_mirrored(run) and self.owns(run)]

    def artifact_root(self, run: Run) -> str:
        return self._artifact_uri(run).partition(f"/{run.info.run_id}")[0]

    def artifacts(self, run: Run) -> ArtifactRepository:
        """The client's own remembers a run's folder for the whole process, even after a move."""
        uri = add_databricks_profile_info_to_artifact_uri(
            self._artifact_uri(run), self.location.uri
        )
        return get_artifact_repository(uri, tracking_uri=self.location.uri)

    def _artifact_uri(self, run: Run) -> str:
        """Return where a run's artifacts belong. With a database, ours are in this folder."""
        folder = self.location.artifacts
        pattern = rf"file:.*/{folder.name}/([^/]+/{run.info.run_id}/artifacts)"
        found = re.fullmatch(pattern, run.info.artifact_uri)
        if found and self.location.is_database and self.owns(run):
            return f"{folder.as_uri()}/{found[1]}"
        return str(run.info.artifact_uri)

    def has_artifact(self, run: Run, name: str) -> bool:
        """Only a file on this machine is looked for. A server is trusted to keep its own."""
        address = urlparse(self._artifact_uri(run))
        is_local = not self.location.is_server and address.scheme in ("", "file")
        # Unlike Path.exists, this does not raise where the folder may not be entered.
        return not is_local or os.access(Path(unquote(address.path), name), os.F_OK)


class Reader:
    """Reads anyone's experiment from a server or a folder of files, and writes nothing."""

    def __init__(self, uri: str) -> None:
        self._client = MlflowClient(uri)

    def experiments(self) -> dict[str, str]:
        """Return the ids by name. Asked for a name, a folder's store would read it as a filter."""
        ids: dict[str, str] = {}
        token = None
        while True:
            page = self._client.search_experiments(page_token=token)
            ids |= {experiment.name: experiment.experiment_id for experiment in page}
            if not (token := page.token):
                return ids

    def runs(self, name: str) -> list[Run] | None:
        """Return the runs of the experiment `name`, or None if there is no such experiment."""
        experiment = self.experiments().get(name)
        return None if experiment is None else list(_search(self._client, experiment))

    def history(self, run: Run, key: str) -> list[tuple[float, int]]:
        """Return each value with its step, in the order of writing."""
        points = self._client.get_metric_history(run.info.run_id, key)
        return [(each.value, each.step) for each in sorted(points, key=lambda p: p.timestamp)]


def _search(
    client: MlflowClient, experiment: str, condition: str = "", view: int = ViewType.ACTIVE_ONLY
) -> Iterator[Run]:
    token = None
    while True:
        page = client.search_runs([experiment], condition, view, page_token=token)
        yield from page
        if not (token := page.token):
            return


def _is_mirrored(run: Run) -> bool:
    return CURVE in run.data.tags and bool(re.fullmatch(RUN_ID, run.data.tags.get("run_id", "")))


def _key(run: Run) -> str | None:
    """Return the name under which receipts for one of ablate's runs are kept."""
    key = run.data.tags["run_id"] if _is_mirrored(run) else run.data.tags.get(_HOLDS, "")
    return key if re.fullmatch(RUN_ID, key) else None
