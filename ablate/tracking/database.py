"""The default SQLite database: made safely, and kept pointing at its own artifacts."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from uuid import uuid4

from ablate.console import warn
from ablate.tracking.location import Location, sqlite_uri


def prepare_database(location: Location, create: Callable[[str], object]) -> None:
    """`create` builds MLflow's tables at a URI. The caller holds the location's lock."""
    if location.database.exists():
        try:
            _follow_move(location)
            return
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
                raise
            aside = location.results_dir / "set-aside" / f"mlflow-{time.time_ns()}.db"
            aside.parent.mkdir(exist_ok=True)
            location.database.rename(aside)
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
