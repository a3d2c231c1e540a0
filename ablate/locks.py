"""Locks between processes, which a holder's death releases."""

from pathlib import Path

from filelock import BaseFileLock, FileLock


def file_lock(path: Path) -> BaseFileLock:
    return FileLock(path)
