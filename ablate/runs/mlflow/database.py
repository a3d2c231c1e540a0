"""The default SQLite database: made and upgraded safely, and kept pointing at its own artifacts."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from uuid import uuid4

from ablate.console import warn
from ablate.runs.mlflow.location import Location, sqlite_uri


def prepare_database(location: Location, create: Callable[[str], object]) -> None:
    """`create` builds MLflow's tables at a URI. The caller holds the location's lock."""
    if location.database.exists():
        try:
            _follow_move(location)
            return
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
                raise
            aside = location.database.rename(_aside(location))
            warn(f"{location.database} is damaged, and is being rebuilt. Moved to {aside}")

    # A kill during creation leaves a file that never opens, so it gets its name last.
    for leftover in (
        *location.results_dir.glob(".mlflow-*"),
        *location.results_dir.glob("mlflow.db-*"),
    ):
        leftover.unlink()
    temporary = location.results_dir / f".mlflow-{uuid4().hex}"
    create(sqlite_uri(temporary))
    temporary.replace(location.database)


def upgrade_database(location: Location, upgrade: Callable[[str], object]) -> None:
    """Bring an older MLflow's database up to date. The caller holds the location's lock."""
    # Migrations are not atomic, so they run on a copy.
    temporary = location.results_dir / f".mlflow-{uuid4().hex}"
    try:
        _copy(location.database, temporary)
        upgrade(sqlite_uri(temporary))
        _copy(location.database, aside := _aside(location))
        _copy(temporary, location.database)
    finally:
        temporary.unlink(missing_ok=True)
    warn(f"{location.database} was upgraded for this MLflow. The old one is kept as {aside}")


def _copy(source: Path, target: Path) -> None:
    """Copy in one transaction, and with whatever the source's journal still holds."""
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)


def _aside(location: Location) -> Path:
    folder = location.results_dir / "set-aside"
    folder.mkdir(exist_ok=True)
    return folder / f"mlflow-{time.time_ns()}.db"


def _follow_move(location: Location) -> None:
    """MLflow stores absolute artifact paths, and has no call that changes them."""
    here = location.artifacts.as_uri()
    with closing(sqlite3.connect(location.database, timeout=30)) as database, database:
        for (old,) in database.execute("SELECT artifact_location FROM experiments").fetchall():
            before, found, study = old.rpartition(f"/{location.artifacts.name}/")
            if found and f"{before}{found}" != f"{here}/":
                for table, column in (
                    ("experiments", "artifact_location"),
                    ("runs", "artifact_uri"),
                ):
                    database.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old)) = :old",
                        {"old": old, "new": f"{here}/{study}"},
                    )
