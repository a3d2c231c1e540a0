"""CSV files, read as people and spreadsheets save them and written so that text stays text."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ablate.analysis.results.tables import REAL_COLUMNS, WHOLE_COLUMNS
from ablate.errors import InputError
from ablate.logs.numbers import read_numbers

SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADER = 50
ROWS_PER_CHUNK = 50_000  # Python lists take ten times the memory of a frame

# A spreadsheet runs text that starts like a formula, and shows it as text after an apostrophe.
# Text that starts with an apostrophe gets one too, so that reading can always undo the guard.
_NEEDS_GUARD = r"[\s=+\-@']"


class _Header(NamedTuple):
    row: int
    separator: str
    names: list[str]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    path.write_bytes(csv_text(table).encode())


def csv_text(table: pd.DataFrame) -> str:
    safe = table.copy(deep=False)
    for place, (_, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column):
            guards = {value: guarded(value) for value in set(column.tolist())}
            if any(isinstance(old, str) and old != new for old, new in guards.items()):
                safe.isetitem(place, column.map(guards).array)
    header = [str(guarded(name)) for name in table.columns]
    return safe.to_csv(index=False, header=header, lineterminator="\n")


def guarded(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = re.sub("\r\n?", "\n", value)  # the writer would leave a lone CR unquoted
    return f"'{text}" if re.match(_NEEDS_GUARD, text) else text


def unguarded(cell: str) -> str:
    return re.sub(f"^'(?={_NEEDS_GUARD})", "", cell)


def read_csv(path: Path, columns: Sequence[str], *, optional: Sequence[str] = ()) -> pd.DataFrame:
    """Read `columns`, and those of `optional` that the file has, indexed by row number.

    A name in both is optional. Empty numbers are NaN, and so is `nan` itself: the extra column
    `blank` tells them apart for `value`.
    """
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            top = list(islice(file, ROWS_ABOVE_HEADER))
            header = _find_header(top, [name for name in columns if name not in optional])
            names = [name for name in dict.fromkeys([*columns, *optional]) if name in header.names]
            rows = _rows(chain(top[header.row :], file), header, names)
            chunks = [_as_frame([], names)]
            while chunk := list(islice(rows, ROWS_PER_CHUNK)):
                chunks.append(_as_frame(chunk, names))
        text = pd.concat(chunks)
        numeric = [name for name in names if name in WHOLE_COLUMNS | REAL_COLUMNS]
        words = {name: _unguarded(text[name]) for name in names if name not in numeric}
        return read_numbers(text[numeric], header.separator).assign(**words)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise InputError(f"{path} is not a whole gzip file. Compress or copy it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip("\ufeff").strip().casefold())


def _find_header(lines: list[str], columns: Sequence[str]) -> _Header:
    """Return the line that names the most columns. `csv.Sniffer` is misled by titles above it."""
    if not lines:
        raise InputError(f"the file is empty. It needs the columns {', '.join(columns)}.")
    candidates = (
        _Header(row, separator, [_column_name(cell) for cell in cells])
        for row, line in enumerate(lines, start=1)
        for separator in SEPARATORS
        for cells in csv.reader(
            [line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True
        )
    )
    header = max(candidates, key=lambda found: len({*found.names} & {*columns}))
    if missing := [name for name in columns if name not in header.names]:
        raise InputError(
            f"missing column{'s' * (len(missing) > 1)} {', '.join(missing)}. "
            f"The header must name {', '.join(columns)}."
        )
    while not header.names[-1]:
        header.names.pop()
    return header


def _rows(lines: Iterable[str], header: _Header, columns: list[str]) -> Iterator[list[str | int]]:
    """Yield each data row's number, then its cells under `columns`.

    `pandas.read_csv` would fill a row that was cut short with empty cells, and say nothing.
    """
    row, separator, names = header
    if doubled := [name for name in columns if names.count(name) > 1]:
        raise InputError(f"two columns are called {doubled[0]}. Remove or rename one.")
    places = [names.index(name) for name in columns]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row, cells in enumerate(reader, start=header.row + 1):
            if not "".join(cells).strip():
                continue
            if len(cells) <= max(places) or "".join(cells[len(names) :]).strip():
                raise InputError(
                    f"row {row} has {len(cells)} cell{'s' * (len(cells) > 1)} and the header has "
                    f"{len(names)}. Complete or remove it, and quote cells that hold {separator!r}."
                )
            # Files that were joined end to end repeat their header.
            is_suspect = cells[places[-1]].strip().casefold() == columns[-1]
            if not (is_suspect and names == [_column_name(cell) for cell in cells[: len(names)]]):
                yield [row, *(cells[place] for place in places)]
    except csv.Error as error:
        raise InputError(f"row {row + 1} is not valid CSV ({error}). Check its quotes.") from None


def _as_frame(rows: list[list[str | int]], columns: Sequence[str]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=["row", *columns])
    return frame.astype({"row": "int64"}).set_index("row").astype(str)


def _unguarded(column: "pd.Series[str]") -> "pd.Series[str]":
    return column.map({cell: unguarded(cell) for cell in column.unique()}).astype(str)
