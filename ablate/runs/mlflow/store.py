"""Reading MLflow's database, folder or server without changing it.

Given a database or a folder, MLflow's client would create what it lacks, or ask to upgrade it. It
also takes seconds to import. So a database is queried here, and a folder is read through links.
"""

import math
import os
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import urlparse
from urllib.request import url2pathname

from sqlalchemy import Connection, NullPool, column, create_engine, inspect, make_url, select, table

from ablate.runs.mlflow.location import Location, MlflowFault, require_clear_address

_ALLOW_FILES = "MLFLOW_ALLOW_FILE_STORE"

History = dict[str, list[tuple[float, int]]]  # each metric's values and steps, as written


class MlflowRun(NamedTuple):
    id: str
    name: str
    status: str
    artifact_uri: str
    params: dict[str, str]
    tags: dict[str, str]
    metrics: list[str]


class MlflowStore(ABC):
    """The experiments and runs of one MLflow, less those that were deleted."""

    @abstractmethod
    def experiments(self) -> dict[str, Any]:
        """Return the id of each experiment, by name."""

    @abstractmethod
    def runs(self, experiment: str) -> list[MlflowRun] | None:
        """Return the runs of the experiment with this name, or None if there is none."""

    @abstractmethod
    def history(self, run_id: str, metrics: Collection[str]) -> History:
        """Return all points of these metrics of a run."""

    def points(self, run_id: str, metrics: Collection[str]) -> dict[tuple[int, str], float]:
        """Return the last value that was written for each step and metric."""
        history = self.history(run_id, metrics)
        return {(step, key): value for key, points in history.items() for value, step in points}


@contextmanager
def open_store(location: Location) -> Iterator[MlflowStore]:
    """Yield a reader of the MLflow at `location`."""
    require_clear_address(location)
    address = urlparse(location.uri)
    if location.is_database:
        with _connect(location.uri) as database:
            yield _DatabaseStore(database)
    elif address.scheme in ("", "file") and not location.is_server:
        folder = url2pathname(address.path) if address.scheme else location.uri
        with _linked(Path(folder).resolve()) as links:
            yield _ClientStore(links.as_uri())
    else:
        yield _ClientStore(location.uri)


class _DatabaseStore(MlflowStore):
    """An MLflow database, queried by only those columns that its old and new versions share."""

    def __init__(self, database: Connection) -> None:
        self._database = database

    def experiments(self) -> dict[str, Any]:
        query = select(_table("experiments", "name", "experiment_id", "lifecycle_stage"))
        columns = inspect(self._database).get_columns("experiments")
        if any(each["name"] == "workspace" for each in columns):  # A name is unique within one.
            workspace = os.environ.get("MLFLOW_WORKSPACE") or "default"
            query = query.where(column("workspace") == workspace)
        return {name: n for name, n, stage in self._database.execute(query) if stage == "active"}

    def runs(self, experiment: str) -> list[MlflowRun] | None:
        if (number := self.experiments().get(experiment)) is None:
            return None
        chosen = (column("experiment_id") == number, column("lifecycle_stage") == "active")
        ids = select(_table("runs", "run_uuid")).where(*chosen)

        def by_run(name: str) -> dict[str, dict[str, Any]]:
            entries = _table(name, "run_uuid", "key", "value")
            query = select(entries).where(entries.c.run_uuid.in_(ids))
            found: dict[str, dict[str, Any]] = defaultdict(dict)
            for run, key, value in self._database.execute(query):
                found[run][key] = value or ""
            return found

        params, tags, metrics = map(by_run, ("params", "tags", "latest_metrics"))
        query = select(_table("runs", "run_uuid", "name", "status", "artifact_uri")).where(*chosen)
        runs = []
        for run, name, status, uri in self._database.execute(query):
            title = name or tags[run].get("mlflow.runName", "")
            runs.append(MlflowRun(run, title, status, uri, params[run], tags[run], [*metrics[run]]))
        return runs

    def history(self, run_id: str, metrics: Collection[str]) -> History:
        at = _table("metrics", "run_uuid", "key", "value", "is_nan", "step", "timestamp").c
        tie_break = column("rowid") if self._database.dialect.name == "sqlite" else at.step
        query = select(at.key, at.value, at.is_nan, at.step).order_by(at.timestamp, tie_break)
        query = query.where(at.run_uuid == run_id, at.key.in_(metrics))
        history: History = defaultdict(list)
        for key, value, is_nan, step in self._database.execute(query):
            is_infinite = abs(value) == sys.float_info.max  # as MLflow keeps an infinity
            number = math.copysign(math.inf, value) if is_infinite else value
            history[key].append((math.nan if is_nan else number, step))
        return history


class _ClientStore(MlflowStore):
    """A tracking server or a folder of runs, read through MLflow's client."""

    def __init__(self, uri: str) -> None:
        from ablate.runs.mlflow import client

        self._client, self._pages = client.MlflowClient(uri), client.all_pages
        self._is_folder = uri.startswith("file:")

    def experiments(self) -> dict[str, Any]:
        found = self._pages(self._client.search_experiments)
        return {experiment.name: experiment.experiment_id for experiment in found}

    def runs(self, experiment: str) -> list[MlflowRun] | None:
        if self._is_folder:  # Asked for a name, it would read that as a filter.
            number = self.experiments().get(experiment)
        else:
            found = self._client.get_experiment_by_name(experiment)
            number = found.experiment_id if found and found.lifecycle_stage == "active" else None
        if number is None:
            return None
        return [
            MlflowRun(
                run.info.run_id,
                run.info.run_name or "",
                run.info.status,
                run.info.artifact_uri,
                run.data.params,
                run.data.tags,
                list(run.data.metrics),
            )
            for run in self._pages(self._client.search_runs, [number])
        ]

    def history(self, run_id: str, metrics: Collection[str]) -> History:
        history = {}
        for key in metrics:
            points = sorted(self._client.get_metric_history(run_id, key), key=lambda p: p.timestamp)
            history[key] = [(point.value, point.step) for point in points]
        return history


@contextmanager
def _linked(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder of symlinks to `folder`'s experiments, so MLflow adds none to it."""
    if not folder.is_dir():
        raise MlflowFault("there is no such folder", "Correct MLFLOW_TRACKING_URI.")
    before = os.environ.get(_ALLOW_FILES)
    os.environ[_ALLOW_FILES] = "true"
    try:
        with TemporaryDirectory() as links:
            for description in folder.glob("*/meta.yaml"):
                Path(links, description.parent.name).symlink_to(description.parent)
            yield Path(links)
    finally:
        del os.environ[_ALLOW_FILES]
        os.environ.update({} if before is None else {_ALLOW_FILES: before})


def _connect(uri: str) -> Connection:
    url = make_url(uri)
    if url.get_backend_name() == "sqlite":
        if not (path := Path(url.database or "")).is_file():
            raise MlflowFault("there is no such file", "Correct MLFLOW_TRACKING_URI.")
        url = url.set(database=path.resolve().as_uri(), query={"mode": "ro", "uri": "true"})
    return create_engine(url, poolclass=NullPool).connect()


def _table(name: str, *columns: str) -> Any:
    return table(name, *map(column, columns))
