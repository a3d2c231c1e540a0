"""What MLflow's client cannot do for a database: tell its age, and correct a run's record."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, NullPool, create_engine, make_url, text

from ablate.runs.mlflow.faults import Fault
from ablate.runs.mlflow.location import Location


def needs_upgrade(location: Location, migrations: Path) -> bool:
    """Return whether the folder's own database is an older MLflow's. Refuse other misfits.

    This comes before MLflow opens a database, since MLflow would migrate one that others share,
    and waits minutes for one that is down.
    """
    url = make_url(location.uri)
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
        return False
    with _connect(location) as connection:
        revision = MigrationContext.configure(connection).get_current_revision()
    latest, *older = _revisions(migrations)
    if revision in (None, latest):
        return False
    ours = f"this is MLflow {version('mlflow')}"
    if revision not in older:
        otherwise = "" if location.given_uri else ", or move the file away to have it rebuilt"
        fix = f"Run `pip install --upgrade mlflow`{otherwise}."
        raise Fault(f"a newer MLflow made the database, and {ours}", fix)
    if location.given_uri:
        fix = 'Back it up and run `mlflow db upgrade "$MLFLOW_TRACKING_URI"`, or use that MLflow.'
        raise Fault(f"an older MLflow made the database, and {ours}", fix)
    return True


def move_artifacts(location: Location, mlflow_id: str, artifact_uri: str) -> None:
    statement = text("UPDATE runs SET artifact_uri = :uri WHERE run_uuid = :id")
    with _connect(location) as connection:
        connection.execute(statement, {"uri": artifact_uri, "id": mlflow_id})


def set_start(location: Location, mlflow_id: str, start: int) -> None:
    statement = text("UPDATE runs SET start_time = :start WHERE run_uuid = :id")
    with _connect(location) as connection:
        connection.execute(statement, {"start": start, "id": mlflow_id})


@cache
def _revisions(migrations: Path) -> list[str]:
    """Newest first."""
    return [script.revision for script in ScriptDirectory(str(migrations)).walk_revisions()]


@contextmanager
def _connect(location: Location) -> Iterator[Connection]:
    with create_engine(location.uri, poolclass=NullPool).begin() as connection:
        yield connection
