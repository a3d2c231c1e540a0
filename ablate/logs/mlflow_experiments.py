"""Anyone's MLflow experiment, read without changing the store that holds it.

Given a database or a folder, MLflow's client would create what it lacks, or ask to upgrade it.
"""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import urlparse
from urllib.request import url2pathname

from sqlalchemy import Connection, NullPool, column, create_engine, make_url, select, table

from ablate.logs.mlflow_database import as_logged
from ablate.runs.mlflow.faults import Fault, require_clear_address
from ablate.runs.mlflow.location import Location

_ALLOW_FILES = "MLFLOW_ALLOW_FILE_STORE"


class StoredRun(NamedTuple):
    name: str
    id: str
    status: str
    fields: dict[str, str]  # by `params.NAME` and `tags.NAME`
    metrics: list[str]
    history: Callable[[str], list[tuple[float, int]]]  # a metric's values and steps, as written


class Store(NamedTuple):
    experiments: Callable[[], list[str]]
    runs: Callable[[str], list[StoredRun] | None]  # None if there is no such experiment


@contextmanager
def open_store(location: Location) -> Iterator[Store]:
    require_clear_address(location)
    address = urlparse(location.uri)
    if location.is_database:
        with _connect(location.uri) as database:
            yield Store(lambda: list(_experiments(database)), partial(_stored_runs, database))
    elif address.scheme in ("", "file"):
        folder = url2pathname(address.path) if address.scheme else location.uri
        with _linked(Path(folder).resolve()) as links:
            yield _through_client(links.as_uri())
    else:
        yield _through_client(location.uri)


def _through_client(uri: str) -> Store:
    from ablate.runs.mlflow.client import Reader

    reader = Reader(uri)

    def runs(experiment: str) -> list[StoredRun] | None:
        if (found := reader.runs(experiment)) is None:
            return None
        return [
            StoredRun(
                run.info.run_name or "",
                run.info.run_id,
                run.info.status,
                {f"params.{key}": value for key, value in run.data.params.items()}
                | {f"tags.{key}": value for key, value in run.data.tags.items()},
                list(run.data.metrics),
                partial(reader.history, run),
            )
            for run in found
        ]

    return Store(lambda: list(reader.experiments()), runs)


@contextmanager
def _linked(folder: Path) -> Iterator[Path]:
    """Yield a folder of links to the experiments, in which MLflow may create what it likes."""
    if not folder.is_dir():
        raise Fault("there is no such folder", "Correct MLFLOW_TRACKING_URI.")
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
            raise Fault("there is no such file", "Correct MLFLOW_TRACKING_URI.")
        url = url.set(database=path.resolve().as_uri(), query={"mode": "ro", "uri": "true"})
    return create_engine(url, poolclass=NullPool).connect()


def _table(name: str, *columns: str) -> Any:
    return table(name, *map(column, columns))


def _experiments(database: Connection) -> dict[str, int]:
    rows = database.execute(
        select(_table("experiments", "name", "experiment_id", "lifecycle_stage"))
    )
    return {name: number for name, number, stage in rows if stage == "active"}


def _stored_runs(database: Connection, experiment: str) -> list[StoredRun] | None:
    if (number := _experiments(database).get(experiment)) is None:
        return None
    runs = _table("runs", "run_uuid", "name", "status", "experiment_id", "lifecycle_stage")
    chosen = (runs.c.experiment_id == number, runs.c.lifecycle_stage == "active")
    ids = select(runs.c.run_uuid).where(*chosen)

    def rows(name: str, *columns: str) -> Any:
        entries = _table(name, "run_uuid", *columns)
        return database.execute(select(entries).where(entries.c.run_uuid.in_(ids)))

    fields: dict[str, dict[str, str]] = defaultdict(dict)
    for kind in ("params", "tags"):
        for run, key, value in rows(kind, "key", "value"):
            fields[run][f"{kind}.{key}"] = value or ""
    metrics = defaultdict(list)
    for run, key in rows("latest_metrics", "key"):
        metrics[run].append(key)
    return [
        StoredRun(
            name or fields[run].get("tags.mlflow.runName", ""),
            run,
            status,
            fields[run],
            metrics[run],
            partial(_history, database, run),
        )
        for run, name, status, *_ in database.execute(select(runs).where(*chosen)).all()
    ]


def _history(database: Connection, run: str, key: str) -> list[tuple[float, int]]:
    at = _table("metrics", "run_uuid", "key", "value", "is_nan", "step", "timestamp").c
    order: list[Any] = [
        at.timestamp,
        column("rowid") if database.dialect.name == "sqlite" else at.step,
    ]
    query = select(at.value, at.is_nan, at.step).where(at.run_uuid == run, at.key == key)
    rows = database.execute(query.order_by(*order))
    return [(math.nan if is_nan else as_logged(value), step) for value, is_nan, step in rows]
