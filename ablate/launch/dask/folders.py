"""Taking a run's folder from one machine to another: what has changed in it, and nothing else.

The receiver trusts no name in it. Contents arrive under numbers, beside the runs, and only then
are they given their places.
"""

import ctypes
import os
import re
import shutil
import stat
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple
from uuid import uuid4

from ablate.runs.files import writing
from ablate.runs.manifest import RUN_ID
from ablate.training.project.layout import copy_file
from ablate.training.watch.places import is_within

RESULT = "result.json"
_PIECE_BYTES = 2**20
_LARGEST_LOG = 2**25  # bytes. Of a smaller file that has grown, only the end is sent.
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2

Edits = Mapping[str, Callable[[bytes], bytes]]  # by name: what is sent in place of a file's content


class Piece(NamedTuple):
    """Some of the content of a file that is on its way."""

    run_id: str
    part: str  # the name of the content until it has its place
    data: bytes


class Entry(NamedTuple):
    """One thing in a run's folder."""

    name: str
    kind: Literal["file", "link", "folder"]
    source: str = ""  # a link's target, or the `part` with a file's new content if it has any
    start: int = 0  # the bytes of a file that the receiver has already
    mode: int = 0
    modified: int = 0


class Unusable(Exception):
    """A folder cannot be sent as it is now, or cannot be taken as it came."""


class _Sent(NamedTuple):
    stamp: tuple[int, int, int]
    checksum: int | None


class Outgoing:
    """One run's folder on the sending side. It remembers what the receiver has."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self.sent: dict[str, _Sent] = {}

    def note_as_sent(self, folder: Path) -> None:
        """Note that the receiver has the folder as it is."""
        for name in contents(folder):
            self.sent[name] = _Sent(_stamp(os.lstat(folder / name)), None)

    def pieces(
        self, folder: Path, names: Iterable[str], edits: Edits
    ) -> Generator[Piece, None, list[Entry]]:
        """Yield what is new in the files with these `names`, and return their entries."""
        entries, sent = [], {}
        for name in names:
            try:
                status = os.lstat(path := folder / name)
                if stat.S_ISLNK(status.st_mode):
                    entries.append(Entry(name, "link", _target(folder, name)))
                elif stat.S_ISDIR(status.st_mode):
                    entries.append(Entry(name, "folder"))
                elif stat.S_ISREG(status.st_mode):
                    with path.open("rb") as file:
                        entry, sent[name] = yield from self._file(name, file, edits.get(name))
                    entries.append(entry)
            except FileNotFoundError:
                raise Unusable(f"{name} went away as it was sent") from None
        # The receiver keeps nothing else in a folder of which it is told.
        tops = {entry.name.partition("/")[0] for entry in entries}
        others = {k: each for k, each in self.sent.items() if k.partition("/")[0] not in tops}
        self.sent = others | sent
        return entries

    def _file(
        self, name: str, file: BinaryIO, edit: Callable[[bytes], bytes] | None
    ) -> Generator[Piece, None, tuple[Entry, _Sent]]:
        status, before, part = os.fstat(file.fileno()), self.sent.get(name), uuid4().hex
        entry = Entry(name, "file", part, 0, status.st_mode, status.st_mtime_ns)
        if before and before.stamp == _stamp(status):
            return entry._replace(source=""), before
        if edit:
            yield Piece(self._run_id, part, edit(file.read()))
            return entry, _Sent(_stamp(status), None)
        start = before.stamp[0] if before and before.stamp[0] <= status.st_size else 0
        if not (before and start <= _LARGEST_LOG and _checksum(file, start) == before.checksum):
            start = file.seek(0)
        checksum, left = (before.checksum or 0) if before and start else 0, status.st_size - start
        while True:
            yield Piece(self._run_id, part, data := file.read(min(left, _PIECE_BYTES)))
            checksum, left = zlib.crc32(data, checksum), left - len(data)
            if not (left and data):
                break
        has_changed = _stamp(os.fstat(file.fileno())) != _stamp(status)
        if left or (has_changed and _checksum(file, status.st_size) != checksum):
            raise Unusable(f"{name} was written anew as it was sent")
        return entry._replace(start=start), _Sent(_stamp(status), checksum)


def contents(folder: Path) -> list[str]:
    """Return the names of all that lies below a folder. Links are not entered."""
    return [
        os.path.relpath(f"{level}/{name}", folder)
        for level, folders, files in os.walk(folder)
        for name in (*folders, *files)
    ]


def move(folder: Path, destination: Path) -> None:
    """Move a folder, with its links still leading to its own files."""
    for name in (name for name in contents(folder) if (folder / name).is_symlink()):
        target = _target(folder, name)
        (folder / name).unlink()
        (folder / name).symlink_to(target)
    shutil.rmtree(destination, ignore_errors=True)
    destination.parent.mkdir(parents=True, exist_ok=True)
    folder.rename(destination)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ino


def _checksum(file: BinaryIO, size: int) -> int:
    """Return the checksum of a file's first `size` bytes, and leave it there."""
    checksum = file.seek(0)
    while size and (data := file.read(min(size, _PIECE_BYTES))):
        checksum, size = zlib.crc32(data, checksum), size - len(data)
    return checksum


def _target(folder: Path, name: str) -> str:
    """Return a link's target. One within the folder is made relative, so that it can move."""
    target = os.readlink(path := folder / name)
    return os.path.relpath(target, path.parent) if is_within(target, str(folder)) else target


class Incoming:
    """One run's folder on the receiving side."""

    def __init__(self, results_dir: Path, run_id: str) -> None:
        if not re.fullmatch(RUN_ID, run_id):
            raise Unusable(f"{run_id!r} is no run's id")
        self.folder = results_dir / "runs" / run_id
        self._parts = results_dir / "locks" / f"{run_id}.incoming"

    def store(self, piece: Piece) -> None:
        with writing(self._parts):
            self._parts.mkdir(parents=True, exist_ok=True)
            with self.part(piece.part).open("ab") as file:
                file.write(piece.data)

    def part(self, name: str) -> Path:
        """Return where the content with this name waits."""
        if not name.isalnum():
            raise Unusable(f"{name!r} is no name for a file's content")
        return self._parts / name

    def discard(self) -> None:
        """Delete all that has arrived and has not been given a place."""
        shutil.rmtree(self._parts, ignore_errors=True)

    def assemble(self, entries: list[Entry], *, is_durable: bool) -> Path:
        """Return a new folder with all the `entries`, which `install` can put in place."""
        with writing(fresh := self._parts / f"whole-{uuid4().hex}"):
            fresh.mkdir(parents=True)
            for entry in (each for each in entries if each.kind == "file"):
                if entry.start or not entry.source:
                    present, copy = self._present(entry.name), _place(fresh, entry.name)
                    (copy_file if entry.source else _link_or_copy)(present, copy)
            self._put(entries, fresh, is_durable=is_durable)
        return fresh

    def install(self, fresh: Path) -> None:
        """Have the folder `fresh` take the place of the run's, in one step."""
        with writing(self.folder):
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # It works unless files are there.
                fresh.rename(self.folder)
                return
            if not _exchange(fresh, self.folder):
                self.folder.rename(f"{fresh}-before")
                fresh.rename(self.folder)
        for old in (fresh, f"{fresh}-before"):
            shutil.rmtree(old, ignore_errors=True)

    def update(self, entries: list[Entry]) -> None:
        """Bring the folder of a run that goes on up to date. Its result changes last."""
        with writing(self.folder):
            self._put(sorted(entries, key=lambda each: each.name == RESULT), self.folder)
            tops = {each.name.partition("/")[0] for each in entries if "/" in each.name}
            listed = {each.name for each in entries}
            for name in (f"{top}/{inner}" for top in tops for inner in self._contents(top)):
                if name not in listed and not os.path.isdir(path := _place(self.folder, name)):
                    os.unlink(path)  # such as an older checkpoint, which the run has deleted

    def _contents(self, top: str) -> list[str]:
        return [] if (self.folder / top).is_symlink() else contents(self.folder / top)

    def _present(self, name: str) -> str:
        if os.path.islink(path := _place(self.folder, name)) or not os.path.isfile(path):
            raise Unusable(f"{name} was deleted here in the meantime")
        return path

    def _put(self, entries: list[Entry], folder: Path, *, is_durable: bool = False) -> None:
        for entry in entries:
            path = _place(folder, entry.name)
            if entry.kind == "folder":
                os.makedirs(path, exist_ok=True)
            elif entry.kind == "file":
                self._put_file(entry, path)
                if is_durable:
                    with open(path, "rb") as file:
                        os.fsync(file.fileno())
        links = {_place(folder, e.name): e.source for e in entries if e.kind == "link"}
        for path, target in links.items():
            if not os.path.islink(path) or os.readlink(path) != target:
                path = _place(folder, os.path.relpath(path, folder))
                if os.path.isdir(path) and not os.path.islink(path):
                    shutil.rmtree(path)
                with suppress(FileNotFoundError):
                    os.unlink(path)
                os.symlink(target, path)
        # One link may lead out through another, so they are judged once all are there.
        for path in [each for each in links if not _stays_within(each, folder)]:
            os.unlink(path)

    def _put_file(self, entry: Entry, path: str) -> None:
        if not entry.source:
            return
        if not (part := self.part(entry.source)).is_file():
            raise Unusable(f"the content of {entry.name} did not arrive")
        if not entry.start:
            part.replace(path)
        elif (
            os.path.islink(path) or not os.path.isfile(path) or os.path.getsize(path) != entry.start
        ):
            raise Unusable(f"{entry.name} was changed here in the meantime")
        else:
            with open(path, "ab") as file, part.open("rb") as end:
                shutil.copyfileobj(end, file)
            part.unlink()
        os.chmod(path, entry.mode & 0o775 | 0o600)
        os.utime(path, ns=(entry.modified, entry.modified))


def _place(folder: Path, name: str) -> str:
    """Return the path of `name` in a folder, and make the folders above it. None may be a link."""
    *above, last = parts = name.split("/")
    if "\0" in name or any(part in ("", ".", "..") for part in parts):
        raise Unusable(f"{name!r} would lie outside it")
    path = str(folder)
    for part in above:
        with suppress(FileExistsError):
            os.mkdir(path := f"{path}/{part}")
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            raise Unusable(f"{name!r} would lie outside it")
    return f"{path}/{last}"


def _stays_within(link: str, folder: Path) -> bool:
    """Whether a link leads into a folder, also once that has another name."""
    top, target = os.path.realpath(folder), os.readlink(link)
    depth = os.path.relpath(link, folder).count("/")
    is_plain = target[0] != "/" and os.path.normpath(target).split("/").count("..") <= depth
    return is_plain and is_within(os.path.realpath(link), top)


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:  # Some disks have no hard links.
        shutil.copy2(source, destination)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step. Return False if this system or disk cannot."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return bool(swap and not swap(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE))
