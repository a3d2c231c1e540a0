"""The sources for logs that are tables, in CSV or JSON."""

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

from ablate.errors import InputError
from ablate.logs.columns import NAME_COLUMNS, SPLIT_COLUMNS, read_columns, writer_of
from ablate.logs.curves import HEAD_BYTES, LAST_LINE_CUT, CurveSource, Ending, Log, Wanted
from ablate.logs.delimited import SEPARATORS, find_header, read_table
from ablate.logs.libraries import hugging_face, keras, mmengine, trackers
from ablate.logs.names import COUNTERS, SPLITS, first_of, fold
from ablate.logs.text_table import TextTable

MAX_DEPTH = 4  # of the objects whose numbers count as metrics
MAX_CELLS = 50_000_000
_WORDS_CELL = re.compile(rf"(?:^|[{SEPARATORS}])([^{SEPARATORS}\n\d]++)(?![^{SEPARATORS}\n])", re.M)
_decode = json.JSONDecoder(parse_float=str).decode  # A table's cells are text.


class TableSource(CurveSource):
    """A log that is a table. Each poll reads the file anew, since loggers also rewrite theirs."""

    _content = b""  # the file's whole records
    _is_finished = False
    ending: Ending = ""  # what the file says of its run's end, once it is parsed

    @abstractmethod
    def table(self, known: Collection[str] = ()) -> tuple[TextTable, str]:
        """Return the table read so far, and its format's name ("" for CSV).

        `known` lists expected column names, which help to find the header row.
        """

    def _whole_records(self, content: bytes) -> bytes:
        """Return the content without a last record that is still being written."""
        return content[: content.rfind(b"\n") + 1]

    def _emptied(self, earlier: bytes, added: bytes) -> bytes:
        """Return what stands in for another run's rows, so that ours keep their line numbers."""
        return b"\n" * earlier.count(b"\n")

    def _read_new(self, path: Path, is_finished: bool) -> bool:
        content, before = path.read_bytes(), self._content
        if size := self.wanted.earlier_bytes(path):
            content = self._emptied(content[:size], content[size:]) + content[size:]
        self._content = content if is_finished else self._whole_records(content)
        self._is_finished = is_finished
        return self._content != before

    def _text(self, newline: str | None = None) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self._content), "utf-8-sig", newline=newline)

    def logs(self) -> list[Log]:
        if not self._content and not self._is_finished:
            return []
        table, writer = self.table([self.wanted.metric, self.wanted.step or ""])
        log = read_columns(table, self.files[0], self.wanted, writer)
        return [replace(log, ending=self.ending or log.ending)]


class CsvSource(TableSource):
    """A CSV or TSV file, such as those of Lightning, Keras, Ultralytics and Stable-Baselines."""

    suffixes = (".csv", ".tsv")

    @classmethod
    def fits(cls, head: str, wanted: Wanted) -> bool:
        lines = _first_lines(head)
        if COUNTERS.isdisjoint(map(fold, _WORDS_CELL.findall("\n".join(lines)))):
            return False  # This is much quicker than looking for a header.
        header = find_header(lines, [wanted.metric])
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
        table = read_table(self._text(newline=""), known)
        is_open = self._content[-1:].isdigit() and not table.notices
        return replace(table, open_column=[*table.columns][-1] if is_open else ""), ""

    def _emptied(self, earlier: bytes, added: bytes) -> bytes:
        top, own = earlier[:HEAD_BYTES].decode(errors="replace"), added.partition(b"\n")[0]
        header = find_header(top.split("\n"), [self.wanted.metric])
        if header is None or self.fits(own.decode(errors="replace"), self.wanted):
            return own + super()._emptied(earlier, added)  # A repeated header is passed over.
        return earlier.split(b"\n")[header.row - 1] + super()._emptied(earlier, added)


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
                    records[number] = _decode(line.lstrip("\ufeff"))
            except ValueError:
                if number < len(lines) or text.endswith("\n"):
                    fault = f"line {number} is not valid JSON. Repair or remove it."
                    raise InputError(fault) from None
                notices.append(LAST_LINE_CUT)
        mmengine.place_evaluations(records)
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
        if not isinstance(content, dict | list):
            raise InputError("it holds no JSON object. Name another file.")
        records, writer = self._records(content)
        return replace(_as_table(dict(enumerate(records, start=1))), has_lines=False), writer

    def _records(self, content: dict[str, Any] | list[Any]) -> tuple[list[Any], str]:
        if isinstance(content, list):
            return content, "a JSON list"
        if isinstance(content.get("log_history"), list):
            writer, self.ending = hugging_face.describe(content)
            return content["log_history"], writer
        if "experiment" in content and "heartbeat" in content:  # Sacred's run.json
            self.ending = trackers.ending_of(content.get("status"))
        if records := list(trackers.sacred_records(content)):
            return records, "Sacred's JSON"
        if trackers.is_summary(self.files[0], content):
            return [content], trackers.SUMMARY
        lists = {name: each for name, each in content.items() if isinstance(each, list) and each}
        scores = {name: value for name, value in content.items() if fold(name) not in COUNTERS}
        if keras.is_history(lists) and not first_of([*COUNTERS], lists):
            lists["epoch"] = list(range(len(lists["loss"])))
        rows: dict[tuple[object, int], dict[str, Any]] = defaultdict(dict)
        for name, items in lists.items():  # Lists of one length are columns. Others hold records.
            for at, item in enumerate(items):
                if isinstance(item, dict):
                    rows[name, at] = {"split": name} | item if fold(name) in SPLITS else item
                else:
                    rows[len(items), at][name] = item
        return [*rows.values(), scores], "JSON lists" if lists else "final scores"


def _first_lines(head: str) -> list[str]:
    return [line.strip() for line in head.split("\n", 50)[:50] if line.strip()]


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
