"""Atomic writes, digests, and JSON records that carry a format version."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from io import FileIO
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ablate.errors import InputError

FORMAT_VERSION = 1
_as_json = json.JSONEncoder(sort_keys=True).encode


def write_atomically(path: Path, content: bytes | str, *, is_durable: bool = True) -> None:
    """Write a file under a temporary name and rename it, so that a kill leaves no half file.

    One that `is_durable` has reached the disk on return, and so survives a power cut too.
    """
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                if is_durable:
                    os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an `OSError` in the block into an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Put that right and run the same command."
        ) from None


def read_bytes(path: Path | str) -> bytes | None:
    """Return a file's content, or None if there is no such file."""
    try:
        with FileIO(path) as file:
            return file.readall()
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_tail(path: Path, size: int, start: int = 0) -> str:
    """Return a log's last `size` bytes from `start` on as text, or nothing if it is unreadable."""
    try:
        with path.open("rb") as file:
            file.seek(max(start, file.seek(0, os.SEEK_END) - size))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def digest(value: object) -> str:
    """Return a short hash of anything that JSON can hold, whatever the order of its keys."""
    return sha256(_as_json(value).encode()).hexdigest()[:12]


def signature(*paths: Path | str) -> list[tuple[int, int] | None]:
    """Return each file's (size, modification time), or None if missing, to detect changes."""
    marks: list[tuple[int, int] | None] = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116
            marks.append((status.st_size, status.st_mtime_ns))
        except FileNotFoundError:
            marks.append(None)
    return marks


class Damaged(InputError):
    """A stored file is missing or cannot be read."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is {'damaged' if path.exists() else 'missing'}")


class Stored(BaseModel):
    """The base of the records that are stored as JSON."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    format_version: Literal[1] = 1


Record = TypeVar("Record", bound=Stored)


def read_stored(path: Path | str, schema: type[Record], content: bytes | None = None) -> Record:
    """Return the record in a file, or in its `content` if that has been read. Raises `Damaged`."""
    if content is None and (content := read_bytes(path)) is None:
        raise Damaged(Path(path))
    try:
        return schema.model_validate_json(content)
    except ValidationError as error:
        path = Path(path)
        for fault in error.errors():
            if fault["loc"] == ("format_version",):
                refuse_newer(path, fault["input"], schema.model_fields["format_version"].default)
        raise Damaged(Path(path)) from None


def refuse_newer(path: Path, version: object, newest: int = FORMAT_VERSION) -> None:
    """Raise if a file has a format that only a later release knows."""
    if isinstance(version, int) and version > newest:
        raise InputError(f"{path} has format {version}, from a newer ablate. Upgrade ablate.")
