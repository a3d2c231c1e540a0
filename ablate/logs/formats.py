"""Which of a run's files are logs, and of which kind. Most are ruled out by their name."""

import re
from pathlib import Path
from typing import Literal

from ablate.errors import InputError
from ablate.logs.columns import NAME_COLUMNS, SPLIT_COLUMNS, read_columns, writer_of
from ablate.logs.events import is_event_file
from ablate.logs.json_files import read_json
from ablate.logs.log import (
    MAX_EVENT_BYTES,
    MAX_LINE,
    MAX_TABLE_BYTES,
    MAX_TEXT_BYTES,
    MIB,
    Reading,
    Wanted,
    check_size,
)
from ablate.logs.mlflow_database import read_database
from ablate.logs.names import COUNTERS, first_of, fold
from ablate.logs.printed import PrintedLines
from ablate.logs.table import find_header, read_table

Kind = Literal["events", "database", "table", "json", "text"]

LIMITS: dict[Kind | None, int] = {
    "events": MAX_EVENT_BYTES,
    "table": MAX_TABLE_BYTES,
    "json": MAX_TABLE_BYTES,
    "text": MAX_TEXT_BYTES,
}
_BY_SUFFIX: dict[str, Kind] = {
    **dict.fromkeys((".csv", ".tsv"), "table"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
}
_TEXT_SUFFIXES = (".log", ".txt", ".out", ".err")
_SETTINGS = re.compile(r"(config|args|params|settings|options|tokenizer|vocab|metadata)$")
_HALF_A_NUMBER = re.compile(r"(?<![\d.])\d+\.$|\de[-+]?$")
_HEAD_BYTES = 2**16


def kind_of(path: Path, wanted: Wanted) -> Kind | None:
    suffix = path.suffix.lower()
    if is_event_file(path):
        return "events"
    if path.name == "mlflow.db":
        return "database"
    if not wanted.is_named and (
        suffix not in (*_BY_SUFFIX, *_TEXT_SUFFIXES) or _SETTINGS.search(path.stem.lower())
    ):
        return None
    if wanted.pattern is not None and (wanted.is_named or suffix in _TEXT_SUFFIXES):
        return "text"
    return _BY_SUFFIX.get(suffix) or _kind_by_content(path, wanted)


def _kind_by_content(path: Path, wanted: Wanted) -> Kind | None:
    """Keras's CSV is often called training.log, and JSON lines log.txt."""
    head = _head(path)
    if head.startswith("SQLite format 3"):
        return "database"
    if "\0" in head[:1000]:
        if wanted.is_only_file:
            raise InputError("it is not UTF-8 text, nor a known kind of log. Name another file.")
        return None
    lines = [line.strip() for line in head.splitlines()[:50] if line.strip()]
    if lines and all(re.match(r'\{\s*"', line) for line in lines):
        return "json"
    header = find_header(lines, [wanted.metric])
    is_table = header and len(header.names) > 1 and first_of([*COUNTERS], header.names)
    return "table" if is_table else "text"


def read_file(path: Path, kind: Kind, wanted: Wanted) -> list[Reading]:
    if kind == "database":
        return read_database(path)
    if kind == "text":
        return [_read_text(path, wanted)]
    if not wanted.is_named and path.stat().st_size > MIB and not _may_be_log(path, kind, wanted):
        return []
    if kind == "json":
        table, writer = read_json(path)
        return [read_columns(table, path, wanted, writer)]
    return [read_columns(read_table(path, [wanted.metric, wanted.step or ""]), path, wanted)]


def _may_be_log(path: Path, kind: Kind, wanted: Wanted) -> bool:
    """Judge a large file by its beginning, so that predictions and data cost nothing."""
    head = _head(path)
    if kind == "json":
        return not COUNTERS.isdisjoint(map(fold, re.findall(r'"([^"\n]{1,40})"\s*:', head)))
    header = find_header(head.splitlines(), [wanted.metric])
    names = header.names if header else []
    return bool(first_of([*COUNTERS, fold(wanted.step or "step")], names)) and (
        any(map(wanted.is_scored, names))
        or first_of([*NAME_COLUMNS, *SPLIT_COLUMNS], names) is not None
        or writer_of(names) != "a table"
    )


def _head(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).decode("utf-8-sig", "replace")


def _read_text(path: Path, wanted: Wanted) -> Reading:
    check_size(path, MAX_TEXT_BYTES)
    lines = PrintedLines(wanted.pattern)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        unfinished = ""
        while block := file.read(_HEAD_BYTES):
            whole, _, unfinished = (unfinished + block).rpartition("\n")
            unfinished = unfinished[: MAX_LINE + 1]  # still too long to be read
            lines.feed(whole)
    is_cut_off = bool(_HALF_A_NUMBER.search(unfinished))
    lines.feed("" if is_cut_off else unfinished)
    reading = lines.reading(wanted.metric)
    reading.notices += ["The last line is cut off, and is left out."] * is_cut_off
    reading.files = [path]
    return reading
