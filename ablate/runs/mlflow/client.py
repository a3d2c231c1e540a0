"""Opening MLflow's client, telling which of its runs are ours, and reaching their files.

Only this module imports MLflow, since its telemetry must be turned off first.
"""

import getpass
import logging
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from uuid import uuid4

from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import NullPool, create_engine, make_url

from ablate.console import warn
from ablate.runs.files import Damaged, Stored, digest, read_stored, write_atomically
from ablate.runs.manifest import RUN_ID
from ablate.runs.mlflow.location import (
    NO_TELEMETRY,
    PREFIX,
    Location,
    MlflowFault,
    cause_of,
    require_clear_address,
    sqlite_uri,
)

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

from mlflow import MlflowClient as MlflowClient  # noqa: E402
from mlflow import MlflowException as MlflowException  # noqa: E402
from mlflow.db import commands  # noqa: E402
from mlflow.entities import Experiment as Experiment  # noqa: E402
from mlflow.entities import Metric as Metric  # noqa: E402
from mlflow.entities import Param as Param  # noqa: E402
from mlflow.entities import Run as Run  # noqa: E402
from mlflow.entities import RunTag as RunTag  # noqa: E402
from mlflow.entities import ViewType as ViewType  # noqa: E402
from mlflow.store import db_migrations  # noqa: E402
from mlflow.store.artifact.artifact_repo import ArtifactRepository  # noqa: E402
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository  # noqa: E402
from mlflow.utils.databricks_utils import get_databricks_host_creds  # noqa: E402
from mlflow.utils.rest_utils import http_request_safe  # noqa: E402
from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri  # noqa: E402

CURVE = "ablate.curve"  # "<rows>:<digest>" of the points logged, or "writing"
HOLDS = "ablate.holds"  # marks a run that only holds files
OWNER = "ablate.owner"
TOKEN = "ablate.receipt"
_OUTAGES = ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED")


def _without_secrets(record: logging.LogRecord) -> bool:
    record.msg = Location.of(Path()).address.hide(record.getMessage())
    record.args = record.exc_info = record.exc_text = None
    return True


for _handler in logging.getLogger("mlflow").handlers:
    _handler.addFilter(_without_secrets)
logging.getLogger("alembic").setLevel(logging.WARNING)  # MLflow 3.9 has it report every opening.


def open_client(location: Location) -> MlflowClient:
    """Return a client for writing. The folder's own database is first made, repaired or upgraded.

    The caller holds the location's lock.
    """
    require_clear_address(location)
    if location.given_uri is None:
        _prepare_database(location)
    if location.is_database and _needs_upgrade(location):
        _upgrade_database(location)
    return MlflowClient(location.uri)


def experiment_name(location: Location, study: str) -> str:
    """Return the name of the study's experiment. On Databricks, it lies in the user's folder."""
    if location.given_uri is None:
        return study
    if PREFIX in os.environ or not location.uri.startswith("databricks"):
        return os.environ.get(PREFIX, "") + study
    return f"/Users/{_databricks_user(location)}/ablate-{study}"


@cache
def _databricks_user(location: Location) -> str:
    credentials = get_databricks_host_creds(location.uri)
    try:
        answer = http_request_safe(credentials, "/api/2.0/preview/scim/v2/Me", "GET")
        return str(answer.json()["userName"])
    except (MlflowException, KeyError) as error:
        if getattr(error, "error_code", "") in _OUTAGES:
            raise
        raise MlflowFault(
            f"it does not say who you are: {cause_of(error, location)}",
            f"Correct the token, or set {PREFIX} to your folder, such as /Users/NAME/.",
        ) from None


def all_pages(search: Callable[..., Any], *arguments: object) -> Iterator[Any]:
    """Yield every result of one of the client's searches."""
    yield from (page := search(*arguments))
    while page.token:
        yield from (page := search(*arguments, page_token=page.token))


def _prepare_database(location: Location) -> None:
    """Make the folder's own database if it is missing, or set it aside first if it is damaged."""
    if location.database.exists():
        try:
            with closing(sqlite3.connect(location.database, timeout=30)) as database:
                database.execute("SELECT artifact_location FROM experiments").fetchall()
            return
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
                raise
            aside = location.database.rename(_aside(location))
            warn(f"{location.database} is damaged, and is being rebuilt. Moved to {aside}")

    for journal in ("journal", "wal", "shm"):  # SQLite would apply the old file's to the new one.
        Path(f"{location.database}-{journal}").unlink(missing_ok=True)
    # A kill during creation leaves a file that never opens, so it gets its name last.
    for leftover in location.results_dir.glob(".mlflow-" + "[0-9a-f]" * 32 + "*"):
        leftover.unlink()
    temporary = location.results_dir / f".mlflow-{uuid4().hex}"
    MlflowClient(sqlite_uri(temporary)).search_experiments()
    temporary.replace(location.database)


def _upgrade_database(location: Location) -> None:
    """Run MLflow's own upgrade on an older MLflow's database, and keep a copy of the old one."""
    # Migrations are not atomic, so they run on a copy.
    temporary = location.results_dir / f".mlflow-{uuid4().hex}"
    try:
        _copy(location.database, temporary)
        commands(["upgrade", sqlite_uri(temporary)], standalone_mode=False)
        _copy(location.database, aside := _aside(location))
        _copy(temporary, location.database)
    finally:
        temporary.unlink(missing_ok=True)
    warn(f"{location.database} was upgraded for this MLflow. The old one is kept as {aside}")


def _copy(source: Path, target: Path) -> None:
    """Copy a database in one transaction, with whatever its journal still holds."""
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)


def _aside(location: Location) -> Path:
    folder = location.results_dir / "set-aside"
    folder.mkdir(exist_ok=True)
    return folder / f"mlflow-{time.time_ns()}.db"


def _needs_upgrade(location: Location) -> bool:
    """Return whether the results folder's MLflow database has an older schema.

    Raise for a newer schema, or an older one at MLFLOW_TRACKING_URI. Call this before MLflow
    connects, since it would migrate a shared database, and waits minutes for one that is down.
    """
    url = make_url(location.uri)
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
        return False
    with create_engine(url, poolclass=NullPool).connect() as connection:
        revision = MigrationContext.configure(connection).get_current_revision()
    latest, *older = _revisions()
    if revision in (None, latest):
        return False
    ours = f"this is MLflow {version('mlflow')}"
    if revision not in older:
        otherwise = "" if location.given_uri else ", or move the file away to have it rebuilt"
        fix = f"Run `pip install --upgrade mlflow`{otherwise}."
        raise MlflowFault(f"a newer MLflow made the database, and {ours}", fix)
    if location.given_uri:
        fix = 'Back it up and run `mlflow db upgrade "$MLFLOW_TRACKING_URI"`, or use that MLflow.'
        raise MlflowFault(f"an older MLflow made the database, and {ours}", fix)
    return True


@cache
def _revisions() -> list[str]:
    """Return the versions of MLflow's schema, newest first."""
    scripts = ScriptDirectory(db_migrations.__path__[0])
    return [script.revision for script in scripts.walk_revisions()]


def is_mirrored(tags: Mapping[str, str]) -> bool:
    """Return whether the MLflow run with these tags mirrors a run folder, of anyone's."""
    return CURVE in tags and bool(re.fullmatch(RUN_ID, tags.get("run_id", "")))


def owns(location: Location, tags: Mapping[str, str]) -> bool:
    """Return whether this results folder made the MLflow run with these tags, and may change it.

    On a shared MLflow, whoever adds points to a run first stores a random token, then tags the run
    with it. Each token is a file, so that moving or merging folders loses none, and a copy of a
    folder has no say over what the original has written since.
    """
    key = tags["run_id"] if is_mirrored(tags) else tags.get(HOLDS, "")
    if not re.fullmatch(RUN_ID, key):
        return False
    if TOKEN not in tags:
        return location.given_uri is None  # That database is itself a part of the results folder.
    path = token_file(location, key, tags[TOKEN])
    if not re.fullmatch("[0-9a-f]{32}", tags[TOKEN]) or not path.exists():
        return False
    with suppress(Damaged):  # Its name is what counts, unless its format is newer.
        read_stored(path, Stored)
    return True


def new_token(location: Location, key: str) -> dict[str, str]:
    """On a shared MLflow, store a random ownership token for run `key`; return the tags to set."""
    if location.given_uri is None:
        return {}
    token = uuid4().hex
    write_atomically(token_file(location, key, token), Stored().model_dump_json())
    return {TOKEN: token, OWNER: owner_name(location.results_dir)}


def token_file(location: Location, key: str, token: str) -> Path:
    return location.results_dir / "mlflow.receipts" / key / f"{token}.json"


def owner_name(results_dir: Path) -> str:
    """Return a label, `<user>-<hash>`, that shows people which results folder wrote a run."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # as in a container whose user has no name
        user = "user"
    return f"{user}-{digest([str(results_dir), results_dir.stat().st_ino]):.6}"


class RunFiles:
    """Lists and fetches the artifacts of one MLflow run.

    With a database, our own runs' are read from this results folder, even if it has been moved.
    """

    def __init__(self, location: Location, run_id: str, uri: str, tags: Mapping[str, str]) -> None:
        folder = location.artifacts
        found = re.fullmatch(rf"file:.*/{folder.name}/([^/]+/{run_id}/artifacts)", uri)
        if found and location.is_database and owns(location, tags):
            uri = f"{folder.as_uri()}/{found[1]}"
        self._location, self.uri = location, uri
        self.root = self.uri.partition(f"/{run_id}")[0]  # that of its experiment

    @property
    def repository(self) -> ArtifactRepository:
        uri = add_databricks_profile_info_to_artifact_uri(self.uri, self._location.uri)
        return get_artifact_repository(uri, tracking_uri=self._location.uri)

    def has(self, name: str) -> bool:
        """Return whether the artifact `name` exists. Remote ones are assumed to, unchecked."""
        address = urlparse(self.uri)
        is_local = not self._location.is_server and address.scheme in ("", "file")
        # Unlike Path.exists, this does not raise where the folder may not be entered.
        return not is_local or os.access(Path(unquote(address.path), name), os.F_OK)

    def names(self) -> set[str]:
        """Return the names of the files, or none if they cannot be reached."""
        try:
            return {each.path for each in self.repository.list_artifacts()}
        except Exception:  # Each kind of artifact store raises its own.
            return set()

    def fetch(self, name: str, folder: Path) -> Path | None:
        """Download a file into `folder`. Return None if it cannot be had."""
        try:
            return Path(self.repository.download_artifacts(name, str(folder)))
        except Exception:
            return None
