"""JSON logs as tables: one object a line, Hugging Face's trainer state, and final scores."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ablate.errors import InputError
from ablate.logs.log import MAX_TABLE_BYTES, check_size
from ablate.logs.names import COUNTERS, fold
from ablate.logs.table import Table

TRAINER_STATE = "Hugging Face's trainer state"
MAX_DEPTH = 4  # of the objects whose numbers count as metrics
MAX_CELLS = 50_000_000


def read_json(path: Path) -> tuple[Table, str]:
    """Return the file's records, and the name of its format."""
    check_size(path, MAX_TABLE_BYTES)
    try:
        text = path.read_text(encoding="utf-8-sig")
        return _read_text(text, path.suffix.lower() in (".jsonl", ".ndjson"))
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError("it is nested too deeply to be a log. Name another file.") from None


def _read_text(text: str, is_lines: bool) -> tuple[Table, str]:
    first_line = text.lstrip().partition("\n")[0].rstrip()
    try:
        content = None if is_lines else json.loads(text)
    except ValueError as error:
        if not (first_line.startswith("{") and first_line.endswith("}")):
            raise InputError(f"it is not valid JSON ({error}). Restore the file.") from None
        is_lines = True
    if is_lines:
        return _read_lines(text), "JSON lines"
    if isinstance(content, list):
        return _as_table(dict(enumerate(content, start=1))), "a JSON list"
    if not isinstance(content, dict):
        raise InputError("it holds no JSON object. Name another file.")
    if isinstance(content.get("log_history"), list):
        return _as_table(dict(enumerate(content["log_history"], start=1))), TRAINER_STATE
    lists = {name: values for name, values in content.items() if isinstance(values, list)}
    if len(lists) == len(content) and len({len(values) for values in lists.values()}) == 1:
        rows = (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))
        return _as_table(dict(enumerate(rows, start=1))), "JSON lists"
    scores = {name: value for name, value in content.items() if fold(name) not in COUNTERS}
    return _as_table({1: scores}), "final scores"


def _read_lines(text: str) -> Table:
    records, notices = {}, []
    lines = text.rstrip().split("\n")
    for number, line in enumerate(lines, start=1):
        try:
            if line.strip():
                records[number] = json.loads(line.lstrip("\ufeff"))
        except ValueError:
            if number < len(lines):
                raise InputError(f"line {number} is not valid JSON. Repair or remove it.") from None
            notices.append("The last line is cut off, and is left out.")
    table = _as_table(records)
    table.notices.extend(notices)
    return table


def _as_table(records: dict[int, Any]) -> Table:
    columns: dict[str, list[str]] = defaultdict(lambda: [""] * len(records))
    for place, record in enumerate(records.values()):
        for name, cell in _cells(record) if isinstance(record, dict) else ():
            columns[name][place] = cell
        if len(columns) * len(records) > MAX_CELLS:
            raise InputError(f"its keys and records make over {MAX_CELLS:,} cells. Keep fewer.")
    return Table(dict(columns), list(records))


def _cells(record: dict[str, Any], above: str = "", depth: int = 1) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            if depth < MAX_DEPTH:
                yield from _cells(value, f"{above}{key}/", depth + 1)
        elif value is not None and not isinstance(value, list):
            yield above + key, str(value)
