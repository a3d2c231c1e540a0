"""Writes that a kill or a full disk cannot leave half done."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from ablate.errors import InputError


def write_atomically(path: Path, content: bytes | str) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file in a failure to write it, which the system's own error often does not."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Put that right and run the same command."
        ) from None


def digest(value: object) -> str:
    """A short hash of anything that JSON can hold, whatever the order of its keys."""
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def signature(*paths: Path) -> list[tuple[int, int] | None]:
    """Changes whenever one of the files does, and costs no read."""
    marks: list[tuple[int, int] | None] = []
    for path in paths:
        try:
            status = path.stat()
            marks.append((status.st_size, status.st_mtime_ns))
        except FileNotFoundError:
            marks.append(None)
    return marks
