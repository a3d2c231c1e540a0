"""Reading and writing CSV files.

Files are read as people and spreadsheets save them, and written so that text stays text. pandas'
reader would fill a row that was cut short with empty cells, and read 0,5 as 5, without a word. It
also takes longer to import than most logs take to read.
"""

import csv
import gzip
import re
import sys
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ablate.errors import InputError, naming
from ablate.logs.names import COUNTERS, fold
from ablate.logs.text_table import TextTable, are_counts, is_number

if TYPE_CHECKING:
    import pandas as pd

SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADER = 50
ROWS_PER_CHUNK = 100_000

# A spreadsheet runs text that starts like a formula, and shows it as text after an apostrophe.
# Text that starts with an apostrophe gets one too, so that reading can always undo the guard.
_NEEDS_GUARD = r"[\s=+\-@']"


class CsvHeader(NamedTuple):
    row: int
    separator: str
    names: list[str]


def read_table(lines: Iterator[str], known: Collection[str] = ()) -> TextTable:
    """Read all columns of a log. The `known` names help to find its header."""
    with _as_utf8():
        top = list(islice(lines, ROWS_ABOVE_HEADER))
        if (header := find_header(top, known)) is None:
            raise InputError("it has no header. Add a row that names the columns.")
        notices: list[str] = []
        rows = dict(_rows(chain(top[header.row :], lines), header, len(header.names), notices))
    columns: dict[str, Sequence[str]] = {name: () for name in header.names if name and not rows}
    for name, column in zip(header.names, zip(*rows.values(), strict=False), strict=False):
        if name and columns.setdefault(name, column) != column:
            raise InputError(f"two columns are called {name}. Remove or rename one.")
    return TextTable(columns, list(rows), header.separator, notices)


def read_csv(path: Path, columns: Sequence[str], *, optional: Sequence[str] = ()) -> TextTable:
    """Read `columns` of a file, which may be gzipped, and those of `optional` that it has.

    A name in both is optional. The file may spell a name in another case, or with spaces.
    """
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with naming(path), _as_utf8(), opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            top = list(islice(file, ROWS_ABOVE_HEADER))
            header = _header_with(top, [name for name in columns if name not in optional])
            names = [name for name in dict.fromkeys([*columns, *optional]) if name in header.names]
            if doubled := [name for name in names if header.names.count(name) > 1]:
                raise InputError(f"two columns are called {doubled[0]}. Remove or rename one.")
            kept: dict[int, list[str]] = {header.names.index(name): [] for name in names}
            rows = []
            for row, cells in _rows(chain(top[header.row :], file), header, max(kept) + 1):
                rows.append(row)
                for place, column in kept.items():
                    column.append(sys.intern(cells[place]))  # Most cells repeat another.
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise InputError(f"{path} is not a whole gzip file. Compress or copy it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return TextTable(dict(zip(names, kept.values(), strict=True)), rows, header.separator)


@contextmanager
def _as_utf8() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text. Save it as CSV UTF-8.") from None


def _possible_headers(lines: Iterable[str]) -> Iterator[CsvHeader]:
    """Yield a candidate header for each of the first lines and each separator in that line."""
    for row, line in enumerate(islice(lines, ROWS_ABOVE_HEADER), start=1):
        for separator in [each for each in SEPARATORS if each in line] or SEPARATORS[:1]:
            text = line[: csv.field_size_limit()].rstrip("\r\n")
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
            names = [cell.strip("\ufeff").strip() for cell in cells]
            while names and not names[-1]:
                names.pop()
            yield CsvHeader(row, separator, names)


def find_header(lines: Iterable[str], known: Collection[str] = ()) -> CsvHeader | None:
    """Guess a CSV's header row, preferring one with a step or `known` column, then the widest."""
    expected = COUNTERS | {fold(name) for name in known if name}
    best, best_score = None, (False, 0)
    for header in _possible_headers(lines):
        if best and header.row > best.row and best_score > (True, 2):
            break
        names = list(filter(None, header.names))
        words = [name for name in names if not is_number(name.replace(",", ""))]
        score = (any(fold(word) in expected for word in words), len(words))
        if score > best_score and 2 * len(words) > len(names):
            best, best_score = header, score
    return best


def _header_with(lines: list[str], columns: Sequence[str]) -> CsvHeader:
    """Return the header that has all of `columns`, or raise an error that lists those missing."""
    if not lines:
        raise InputError(f"the file is empty. It needs the columns {', '.join(columns)}.")
    headers = (each._replace(names=_column_names(each.names)) for each in _possible_headers(lines))
    header = max(headers, key=lambda each: len({*each.names} & {*columns}))
    if missing := [name for name in columns if name not in header.names]:
        raise InputError(
            f"missing column{'s' * (len(missing) > 1)} {', '.join(missing)}. "
            f"The header must name {', '.join(columns)}."
        )
    return header


def _column_names(cells: Iterable[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip("\ufeff").strip().casefold()) for cell in cells]


def _is_repeat(cells: list[str], names: list[str]) -> bool:
    """Return whether a row repeats the header, as when a logger appends or files are joined."""
    is_suspect = cells[-1].strip().lower() == names[-1].lower()
    return is_suspect and _column_names(cells) == _column_names(names)


def _rows(
    lines: Iterable[str], header: CsvHeader, fewest: int, notices: list[str] | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the cells of each row of data, which needs `fewest` cells.

    Given a list of `notices`, a last row that is cut off is left out, and not refused.
    """
    row, separator, names = header
    width, first = len(names), names[0]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row, cells in enumerate(reader, start=header.row + 1):
            # Most rows are whole and begin with their step, and need no closer look.
            if len(cells) != width or not cells[0].isdecimal() or cells[0] == first:
                if not "".join(cells).strip() or _is_repeat(cells[:width], names):
                    continue
                is_short = len(cells) < fewest
                if (
                    is_short
                    and notices is not None
                    and not any(map(str.strip, map("".join, reader)))
                ):
                    notices.append("The last row is cut off, and is left out.")
                    return
                if is_short or "".join(cells[width:]).strip():
                    raise InputError(
                        f"row {row} has {len(cells)} cell{'s' * (len(cells) > 1)} and the header "
                        f"has {width}. Complete or remove it, and quote cells that hold "
                        f"{separator!r}."
                    )
            yield row, cells
    except csv.Error as error:
        raise InputError(f"row {row + 1} is not valid CSV ({error}). Check its quotes.") from None


def read_plain_csv(path: Path, types: Mapping[str, type]) -> "pd.DataFrame | None":
    """Read a file of millions of rows quickly, if a program wrote it with just these columns.

    Return the rows that have all their numbers, by row number, with text as categories. Return None
    for anything out of the ordinary, which `read_csv` forgives or explains.
    """
    import pandas as pd
    import pyarrow as pa
    from pyarrow import csv as arrow

    text, number = pa.dictionary(pa.int32(), pa.string()), pa.float64()
    arrow_types = {name: text if kind is str else number for name, kind in types.items()}
    try:
        table = arrow.read_csv(
            path,
            arrow.ReadOptions(use_threads=False),
            arrow.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            arrow.ConvertOptions(column_types=arrow_types, null_values=[""]),
        )
        if sorted(table.column_names) != sorted(types):
            return None
    except (pa.ArrowException, OSError, UnicodeError):
        return None
    columns, is_full = {}, np.ones(len(table), dtype=bool)
    for name, kind in types.items():
        is_full &= table[name].is_valid().to_numpy()
        column, table = table[name].to_pandas(), table.drop_columns(name)
        if kind is str:
            names = column.cat.categories
            if any(each != each.strip() or '"' in each for each in names):
                return None
            column = column.map(dict(zip(names, map(unguarded, names), strict=True)))
        elif kind is int:
            if not are_counts(column.to_numpy()).all():
                return None
            column = column.astype("int64")
        columns[name] = column
        pa.default_memory_pool().release_unused()
    frame = pd.DataFrame(columns, copy=False)
    frame.index = pd.RangeIndex(2, len(frame) + 2, name="row")
    return frame if is_full.all() else frame[is_full]


def unguarded(cell: str) -> str:
    """Remove the leading apostrophe that `csv_text` adds to cells that look like formulas."""
    return re.sub(f"^'(?={_NEEDS_GUARD})", "", cell)


def _guarded(value: object) -> object:
    """Return text with an apostrophe in front, if a spreadsheet could take it for a formula."""
    if not isinstance(value, str):
        return value
    text = re.sub("\r\n?", "\n", value)  # the writer would leave a lone CR unquoted
    return f"'{text}" if re.match(_NEEDS_GUARD, text) else text


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    path.write_bytes(csv_text(table).encode())


def csv_text(table: "pd.DataFrame") -> str:
    """Return a table as CSV in which no text can be taken for a spreadsheet's formula."""
    safe = table.copy(deep=False)
    for place, (_, column) in enumerate(table.items()):
        if column.dtype.kind not in "biuf":
            guards = {value: _guarded(value) for value in set(column.tolist())}
            if any(isinstance(old, str) and old != new for old, new in guards.items()):
                safe.isetitem(place, column.map(guards).array)
    header = [str(_guarded(name)) for name in table.columns]
    return safe.to_csv(index=False, header=header, lineterminator="\n")


def write_plain_csv(table: "pd.DataFrame", path: Path) -> None:
    """Write a table of millions of rows quickly, as `write_csv` would but with NaN spelled out."""
    with path.open("w", encoding="utf-8", newline="") as file:
        print(*table.columns, sep=",", file=file)
        for start in range(0, len(table), ROWS_PER_CHUNK):
            columns = table.iloc[start : start + ROWS_PER_CHUNK].items()
            rows = zip(*(_as_cells(column) for _, column in columns), strict=True)
            print("\n".join(map(",".join, rows)), file=file)


def _as_cells(column: "pd.Series[Any]") -> Iterator[str]:
    if column.dtype.kind == "f":
        return map(repr, column.tolist())
    codes, distinct = column.factorize()
    texts = [_quoted(str(_guarded(each))) for each in distinct.tolist()]
    return map(texts.__getitem__, codes.tolist())


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""')) if set(text) & set(',"\n') else text
