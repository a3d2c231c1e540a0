"""The sources for logs that are tables, in CSV or JSON, and which columns hold their metrics."""

import io
import json
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ablate.errors import InputError
from ablate.logs.curves import (
    COUNTERS,
    EPOCHS,
    LAST_LINE_CUT,
    SPLITS,
    STEPS,
    CurveSource,
    Log,
    Points,
    Wanted,
    first_of,
    fold,
)
from ablate.logs.delimited import find_header, read_table
from ablate.logs.text_table import BLANKS, TextTable

RUN_COLUMNS = ("variant", "seed", "fold", "run", "runid", "trial")
NAME_COLUMNS = ("metric", "tag", "key", "name")  # beside `value`, in a long table
SPLIT_COLUMNS = ("split", "phase", "mode", "stage", "subset", "set")
TRAINER_STATE = "Hugging Face's trainer state"
MAX_DEPTH = 4  # of the objects whose numbers count as metrics
MAX_CELLS = 50_000_000


class TableSource(CurveSource):
    """A log that is a table. Each poll reads the file anew, since loggers also rewrite theirs."""

    _content = b""  # the file's whole records
    _is_finished = False

    @abstractmethod
    def table(self, known: Collection[str] = ()) -> tuple[TextTable, str]:
        """Return the table read so far, and its format's name ("" for CSV).

        `known` lists expected column names, which help to find the header row.
        """

    def _whole_records(self, content: bytes) -> bytes:
        """Return the content without a last record that is still being written."""
        return content[: content.rfind(b"\n") + 1]

    def _read_new(self, path: Path, is_finished: bool) -> bool:
        content, before = path.read_bytes(), self._content
        self._content = content if is_finished else self._whole_records(content)
        self._is_finished = is_finished
        return self._content != before

    def _text(self, newline: str | None = None) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self._content), "utf-8-sig", newline=newline)

    def logs(self) -> list[Log]:
        if not self._content and not self._is_finished:
            return []
        table, writer = self.table([self.wanted.metric, self.wanted.step or ""])
        return [read_columns(table, self.files[0], self.wanted, writer)]


class CsvSource(TableSource):
    """A CSV or TSV file, such as those of Lightning, Keras, Ultralytics and Stable-Baselines."""

    suffixes = (".csv", ".tsv")

    @classmethod
    def fits(cls, head: str, wanted: Wanted) -> bool:
        header = find_header(_first_lines(head), [wanted.metric])
        return bool(header and len(header.names) > 1 and first_of([*COUNTERS], header.names))

    @classmethod
    def may_be_log(cls, head: str, wanted: Wanted) -> bool:
        header = find_header(head.splitlines(), [wanted.metric])
        names = header.names if header else []
        return bool(first_of([*COUNTERS, fold(wanted.step or "step")], names)) and (
            any(map(wanted.is_scored, names))
            or first_of([*NAME_COLUMNS, *SPLIT_COLUMNS], names) is not None
            or writer_of(names) != "a table"
        )

    def _whole_records(self, content: bytes) -> bytes:
        lines = super()._whole_records(content)
        ends_in_cell = lines.count(b'"') % 2  # A quoted cell may hold a line break.
        return self._content if ends_in_cell else lines

    def table(self, known: Collection[str] = ()) -> tuple[TextTable, str]:
        return read_table(self._text(newline=""), known), ""


class JsonLinesSource(TableSource):
    """A file with one JSON object on each line."""

    suffixes: ClassVar[tuple[str, ...]] = (".jsonl", ".ndjson")

    @classmethod
    def may_be_log(cls, head: str, wanted: Wanted) -> bool:
        return not COUNTERS.isdisjoint(map(fold, re.findall(r'"([^"\n]{1,40})"\s*:', head)))

    def table(self, known: Collection[str] = ()) -> tuple[TextTable, str]:
        try:
            return self._parse(self._text().read())
        except UnicodeDecodeError:
            raise InputError("it is not UTF-8 text. Save it as UTF-8.") from None
        except RecursionError:
            raise InputError("it is nested too deeply to be a log. Name another file.") from None

    def _parse(self, text: str) -> tuple[TextTable, str]:
        records, notices = {}, []
        lines = text.rstrip().split("\n")
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    records[number] = json.loads(line.lstrip("\ufeff"))
            except ValueError:
                if number < len(lines):
                    fault = f"line {number} is not valid JSON. Repair or remove it."
                    raise InputError(fault) from None
                notices.append(LAST_LINE_CUT)
        return replace(_as_table(records), notices=notices), "JSON lines"


class JsonSource(JsonLinesSource):
    """A JSON file: Hugging Face's trainer state, a list of records, or final scores.

    It may also turn out to hold JSON lines.
    """

    suffixes = (".json",)

    @classmethod
    def fits(cls, head: str, wanted: Wanted) -> bool:
        lines = _first_lines(head)
        return bool(lines) and all(re.match(r'\{\s*"', line) for line in lines)

    def _whole_records(self, content: bytes) -> bytes:
        with suppress(ValueError):
            json.loads(content)
            return content
        lines = super()._whole_records(content)
        return lines if _holds_lines(lines.decode("utf-8-sig", "replace")) else self._content

    def _parse(self, text: str) -> tuple[TextTable, str]:
        try:
            content = json.loads(text)
        except ValueError as error:
            if _holds_lines(text):
                return super()._parse(text)
            raise InputError(f"it is not valid JSON ({error}). Restore the file.") from None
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


def _first_lines(head: str) -> list[str]:
    return [line.strip() for line in head.splitlines()[:50] if line.strip()]


def _holds_lines(text: str) -> bool:
    first_line = text.lstrip().partition("\n")[0].rstrip()
    return first_line.startswith("{") and first_line.endswith("}")


def _as_table(records: dict[int, Any]) -> TextTable:
    columns: dict[str, list[str]] = defaultdict(lambda: [""] * len(records))
    for place, record in enumerate(records.values()):
        for name, cell in _cells(record) if isinstance(record, dict) else ():
            columns[name][place] = cell
        if len(columns) * len(records) > MAX_CELLS:
            raise InputError(f"its keys and records make over {MAX_CELLS:,} cells. Keep fewer.")
    return TextTable(dict(columns), list(records))


def _cells(record: dict[str, Any], above: str = "", depth: int = 1) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            if depth < MAX_DEPTH:
                yield from _cells(value, f"{above}{key}/", depth + 1)
        elif value is not None and not isinstance(value, list):
            yield above + key, str(value)


def writer_of(names: Collection[str]) -> str:
    """Return the name of the logger that writes a CSV file with these columns."""
    if {*names} == {"Wall time", "Step", "Value"}:
        return "TensorBoard's CSV download"
    if "time/total_timesteps" in names:
        return "Stable-Baselines' CSV"
    if "epoch" in names and any(name.startswith("metrics/") for name in names):
        return "Ultralytics' CSV"
    if {"epoch", "step"} <= {*names} and list(names) == sorted(names):
        return "Lightning's CSV"
    others = list(names)[1:]
    if "epoch" in list(names)[:1] and "loss" in others and others == sorted(others):
        return "Keras's CSV"
    return "a table"


def read_columns(table: TextTable, path: Path, wanted: Wanted, writer: str = "") -> Log:
    """Return the log in one run's table: each numeric column, by the step and epoch columns."""
    writer = writer or writer_of(table.columns)
    _refuse_many_runs(table)
    notices = list(table.notices)
    if writer == "TensorBoard's CSV download":
        _, has_tag, tag = path.stem.rpartition("tag-")
        if not has_tag and wanted.metric and wanted.is_only_file and not wanted.is_scored(tag):
            tag = wanted.metric
            notices.append(f"The file's name gives no tag, so its values are taken as {tag}.")
        table = replace(table, columns={"Step": table.columns["Step"], tag: table.columns["Value"]})

    step, epoch = first_of(STEPS, table.columns), first_of(EPOCHS, table.columns)
    if wanted.step:
        step = table.column(wanted.step, "columns.step")
        step, epoch = (None, step) if "epoch" in fold(step) else (step, None)
    table = widened(table)
    counters = [name for name in (step, epoch) if name]
    names = [name for name in table.columns if name not in counters and fold(name) not in COUNTERS]
    scored = [name for name in names if wanted.is_scored(name)]
    if not scored:
        return Log(writer, [path], {}, notices, list(filter(table.may_be_numbers, names)))

    steps, epochs = (table.numbers(name, scored).values if name else None for name in (step, epoch))
    series = {}
    for name in names:
        if name in scored or (wanted.keeps(name) and table.may_be_numbers(name)):
            with suppress(*([] if name in scored else [InputError])):
                values, is_given = table.numbers(name, [*scored, *counters])
                if np.any(is_given):
                    series[name] = Points.of(values, steps, epochs).where(is_given)
    return Log(writer, [path], series, notices)


def _refuse_many_runs(table: TextTable) -> None:
    for name, cells in table.columns.items():
        if fold(name) in RUN_COLUMNS and len({cell.strip() for cell in cells} - BLANKS) > 1:
            raise InputError(
                f"it holds several runs, which its column {name} tells apart. "
                "Keep one run in each file."
            )


def widened(table: TextTable) -> TextTable:
    """Pivot a long table, whose rows name a metric or data split, to one column per metric."""
    columns = dict(table.columns)
    label, value = first_of(NAME_COLUMNS, columns), first_of(["value"], columns)
    if label and value:
        labels, cells = [cell.strip() for cell in columns.pop(label)], columns.pop(value)
        for name in dict.fromkeys(labels):
            columns[name] = [c if at == name else "" for at, c in zip(labels, cells, strict=True)]
    if split := first_of(SPLIT_COLUMNS, columns):
        labels = [cell.strip() for cell in columns[split]]
        splits = [name for name in dict.fromkeys(labels) if name]
        if len(splits) > 1 and all(fold(name) in SPLITS for name in splits):
            for name in [name for name in columns if fold(name) not in COUNTERS]:
                pairs = list(zip(labels, columns[name], strict=True))
                holders = [*dict.fromkeys(at for at, cell in pairs if cell.strip())]
                for each in holders if len(holders) > 1 else ():
                    columns.pop(name, None)
                    columns[f"{each}/{name}"] = [cell if at == each else "" for at, cell in pairs]
    return replace(table, columns=columns)
