"""Overwriting secrets in the files that a run wrote, such as its args.json or a checkpoint.

A secret becomes as many asterisks as it had bytes, so the lengths and offsets that a pickle or a
database holds stay true. Formats that have checksums get new ones.
"""

import gzip
import os
import re
import shutil
import struct
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

from ablate.config.secrets import forms_of, is_guessable, pattern_of
from ablate.runs.files import writing

_CHUNK = 2**22
_OVERLAP = 2**14  # longer than any secret
_UNREADABLE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError)
_YAML = (".yaml", ".yml")


def holds(path: Path, values: Collection[str]) -> bool:
    """Return whether a file has one of the secrets `values` in it, also as a zip or gzip does."""
    if not values or not path.is_file():
        return False
    search = _search_for(frozenset(values))
    with suppress(*_UNREADABLE):
        if any(search.is_in(stream) for stream in _compressed_parts(path)):
            return True
    with path.open("rb") as file:
        return search.is_in(file)


def scrub(paths: Iterable[Path], values: Collection[str]) -> None:
    """Overwrite the secrets `values` in each file. Links, which lead to the user's, are skipped."""
    for path in paths:
        with writing(path):
            if path.is_symlink() or not holds(path, values):
                continue
            # The file may be a hard link, so another takes its place.
            draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
            try:
                _write_scrubbed(path, draft, _search_for(frozenset(values)))
                shutil.copystat(path, draft)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)


class _Search:
    """Finds secrets in bytes. Plain searches go first, since a pattern is slow on gigabytes."""

    def __init__(self, values: frozenset[str]) -> None:
        forms = {form for value in values for form in forms_of(value)}
        self._needles = [os.fsencode(form) for form in forms]
        self._guessable = [os.fsencode(value) for value in values if is_guessable(value)]
        self._pattern = re.compile(os.fsencode(pattern_of(values).pattern))

    def _spans(self, data: bytes) -> list[tuple[int, int]]:
        is_text = b"\0" not in data[:_OVERLAP]  # Elsewhere, `1234` may be part of a weight.
        if not any(needle in data for needle in self._needles + self._guessable * is_text):
            return []
        found = self._pattern.finditer(data)
        return [(max(each.start(), each.end("before")), each.end()) for each in found]

    def is_in(self, stream: IO[bytes]) -> bool:
        data = b""
        while chunk := stream.read(_CHUNK):
            if self._spans(data := data[-_OVERLAP:] + chunk):
                return True
        return False

    def masked(self, data: bytes, mark: bytes = b"*") -> bytes:
        masked = bytearray(data)
        for start, end in self._spans(data):
            masked[start:end] = mark * (end - start)
        return bytes(masked)

    def copy(self, source: IO[bytes], target: IO[bytes], mark: bytes = b"*") -> None:
        rest = b""
        while chunk := source.read(_CHUNK):
            data = self.masked(rest + chunk, mark)
            target.write(data[:-_OVERLAP])
            rest = data[-_OVERLAP:]
        target.write(rest)


_search_for = lru_cache(maxsize=4)(_Search)


def _kind(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4)
    return "zip" if start == b"PK\x03\x04" else "gzip" if start[:2] == b"\x1f\x8b" else "plain"


def _compressed_parts(path: Path) -> Iterator[IO[bytes]]:
    if (kind := _kind(path)) == "gzip":
        with gzip.open(path) as stream:
            yield stream  # type: ignore[misc]
    elif kind == "zip":
        with zipfile.ZipFile(path) as archive:
            for member in (each for each in archive.infolist() if each.compress_type):
                with archive.open(member) as part:
                    yield part


def _write_scrubbed(path: Path, draft: Path, search: _Search) -> None:
    with suppress(*_UNREADABLE):  # One that a kill cut short is treated as plain bytes.
        if (kind := _kind(path)) == "zip":
            _rewrite_zip(path, draft, search)
            return
        if kind == "gzip":
            with gzip.open(path) as packed, gzip.open(draft, "wb") as repacked:
                search.copy(packed, repacked)  # type: ignore[arg-type]
            return
    with path.open("rb") as source, draft.open("wb") as target:
        if "tfevents" in path.name:
            _rewrite_events(source, target, search.masked)
        # To YAML, an asterisk begins an alias.
        search.copy(source, target, b"x" if path.suffix in _YAML else b"*")


def _rewrite_zip(path: Path, draft: Path, search: _Search) -> None:
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(draft, "w") as new:
        for member in old.infolist():
            entry = zipfile.ZipInfo(member.filename, member.date_time)
            entry.compress_type, entry.file_size = member.compress_type, member.file_size
            with old.open(member) as source, new.open(entry, "w") as target:
                search.copy(source, target)


def _rewrite_events(source: IO[bytes], target: IO[bytes], mask: Callable[[bytes], bytes]) -> None:
    """Copy the whole records of a TensorBoard file. Each is a header, data and a checksum."""
    size = os.fstat(source.fileno()).st_size
    while len(header := source.read(12)) == 12:
        (length,) = struct.unpack("<Q", header[:8])
        if source.tell() + length + 4 > size:
            break
        data, checksum = source.read(length), source.read(4)
        masked = mask(data)
        target.write(header + masked + (checksum if masked == data else _checksum(masked)))
    target.write(header)


def _checksum(data: bytes) -> bytes:
    """Return the masked CRC-32C that follows a TensorBoard record."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
