"""The one reader and writer of CSV.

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
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ablate.errors import InputError, naming, suggest
from ablate.logs.curves import COUNTERS, find_name, fold

if TYPE_CHECKING:
    import pandas as pd

SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADER = 50
ROWS_PER_CHUNK = 100_000
MAX_WHOLE = 2**53  # Above it, a float cannot hold every whole number.
_NO_VALUE = frozenset(("", "na", "n/a", "null", "none"))
BLANKS = _NO_VALUE | {"-"}  # in a log
_TENSOR = re.compile(r"(?:tensor|np\.float\d+)\(([^,()]+)[^()]*\)")
_SPELLINGS = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{INFINITY}": "inf",
        "\N{NO-BREAK SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    }
)
_GROUPING = {".": ", '", ",": ". '"}  # decimal mark -> what may separate thousands

# A spreadsheet runs text that starts like a formula, and shows it as text after an apostrophe.
# Text that starts with an apostrophe gets one too, so that reading can always undo the guard.
_NEEDS_GUARD = r"[\s=+\-@']"


class CsvHeader(NamedTuple):
    row: int
    separator: str
    names: list[str]


class Numbers(NamedTuple):
    values: NDArray[np.float64]
    is_given: NDArray[np.bool_]  # An empty cell is no value, unlike a written NaN.


@dataclass(frozen=True)
class TextTable:
    """The columns of a file as cells of text, with ways to read them as numbers."""

    columns: dict[str, Sequence[str]]
    rows: Sequence[int]  # each one's number in the file
    separator: str = ","
    notices: list[str] = field(default_factory=list)

    def column(self, wanted: str, option: str) -> str:
        """Return the column that the user's `option` names."""
        if (name := find_name(wanted, self.columns)) is None:
            raise InputError(f"{option}={wanted} is not a column. {suggest(wanted, self.columns)}")
        return name

    def take(self, places: Sequence[int]) -> "TextTable":
        columns = {name: [cells[at] for at in places] for name, cells in self.columns.items()}
        return replace(self, columns=dict(columns), rows=[self.rows[at] for at in places])

    def numbers(self, name: str, beside: Collection[str] = ()) -> Numbers:
        """Parse a log's column. The columns `beside` it help to tell its decimal mark."""
        if self.separator != ";" and (plain := _plain_numbers(self.columns[name])) is not None:
            return plain
        return self._logged_numbers([name, *beside])[name]

    def in_plain_numbers(self) -> "TextTable":
        """Return the table with its numbers spelled plainly, as the whole table explains them.

        One run's rows may not tell which mark is the decimal one.
        """
        numeric = list(filter(self.may_be_numbers, self.columns))
        odd = [n for n in numeric if self.separator == ";" or not _plain_numbers(self.columns[n])]
        parsed: dict[str, Numbers] = {}
        with suppress(InputError):
            parsed = self._logged_numbers(numeric if odd else ())
        columns = dict(self.columns)
        for name in odd:
            try:
                values, is_given = parsed.get(name) or self.numbers(name)
            except InputError:  # It is raised again if the column is wanted.
                return self
            columns[name] = np.where(is_given, values.astype(str), "").tolist()
        return replace(self, columns=columns, separator=",")

    def may_be_numbers(self, name: str) -> bool:
        cell = next((cell for cell in self.columns[name] if cell.strip().lower() not in BLANKS), "")
        return _is_number(_TENSOR.sub(r"\1", cell).replace(",", "").strip("% "))

    def _logged_numbers(self, names: Iterable[str]) -> dict[str, Numbers]:
        columns = {name: _without_units(self.columns[name]) for name in names}
        parsed = replace(self, columns=dict(columns)).parse(columns)
        return {
            name: Numbers(parsed[name].values, np.fromiter(map(bool, cells), bool))
            for name, cells in columns.items()
        }

    def parse(self, names: Iterable[str], whole: Collection[str] = ()) -> dict[str, Numbers]:
        """Parse columns with the one decimal mark that fits all. Those in `whole` hold counts."""
        text = {name: list(map(_respelled, self.columns[name])) for name in names}
        mark = self._decimal_mark(text)
        plain = str.maketrans(mark, ".", _GROUPING[mark])
        parsed = {}
        for name, cells in text.items():
            values = np.fromiter((float(cell.translate(plain) or "nan") for cell in cells), float)
            if name in whole and not (is_count := _are_counts(values)).all():
                at, problem = int(is_count.argmin()), "is not a whole number of 0 or more"
                raise _no_number(self.rows[at], name, self.columns[name][at], problem)
            parsed[name] = Numbers(values, np.fromiter(map(bool, cells), bool))
        return parsed

    def _decimal_mark(self, text: Mapping[str, Sequence[str]]) -> str:
        """Return the decimal mark of these columns. Refuse a cell that leaves it in doubt."""
        distinct = set(chain(*text.values()))

        def cells_in(faulty: Collection[str]) -> Iterator[tuple[int, str, str]]:
            for name, cells in text.items() if faulty else ():
                for row, cell in zip(self.rows, cells, strict=True):
                    if cell in faulty:
                        yield row, name, cell

        for row, name, cell in cells_in({c for c in distinct if c.startswith(("#", "err:"))}):
            raise InputError(
                f"row {row}: the {name} is a spreadsheet's error, {cell.upper():.20}. "
                "Correct it, or empty the cell."
            )
        misfits = {m: set(filterfalse(_number_pattern(m).fullmatch, distinct)) for m in _GROUPING}
        marks = [mark for mark, cells in misfits.items() if not cells]
        if not marks:
            fewest = min((list(cells_in(cells)) for cells in misfits.values()), key=len)
            problem = "is not a plain number, or not in the format of the file's other numbers"
            raise _no_number(*fewest[0], problem)
        if len(marks) > 1:
            # Both fit, so any mark stands before three digits: 1,500 may be 1500 or 1.5.
            doubtful = re.compile("," if self.separator == "," else "[.,]")
            for found in cells_in(set(filter(doubtful.search, distinct))):
                raise _no_number(*found, "may hold a decimal mark or a thousands separator")
        return marks[0]


def _plain_numbers(cells: Sequence[str]) -> Numbers | None:
    try:
        return Numbers(
            np.fromiter(map(float, cells), float, len(cells)), np.ones(len(cells), dtype=bool)
        )
    except ValueError:
        given = [bool(cell) and cell.strip().lower() not in BLANKS for cell in cells]
    try:
        values = [float(cell) if has else np.nan for cell, has in zip(cells, given, strict=True)]
    except ValueError:
        return None
    return Numbers(np.array(values), np.array(given))


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _without_units(column: Sequence[str]) -> list[str]:
    """Return a log's cells without `tensor(...)`, and without `%` if every one ends in it."""
    cells = [_TENSOR.sub(r"\1", cell.strip()) for cell in column]
    cells = ["" if cell.lower() in BLANKS else cell for cell in cells]
    in_percent = all(cell.endswith("%") for cell in cells if cell)
    return [cell.removesuffix("%") for cell in cells] if in_percent else cells


def _respelled(cell: str) -> str:
    text = (cell if cell.isascii() else cell.translate(_SPELLINGS)).lower()
    text = text.strip().removeprefix("'")
    return "" if text in _NO_VALUE else text


def _number_pattern(mark: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{_GROUPING[mark]}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    return re.compile(rf"(?:[+-]?(?:{digits}(?:e[+-]?[0-9]+)?|nan|inf|infinity))?")


def _are_counts(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray((values == values.round()) & (values >= 0) & (values <= MAX_WHOLE))


def _no_number(row: int, name: str, cell: str, problem: str) -> InputError:
    return InputError(
        f"row {row}: the {name} {cell!r} {problem}. "
        "Write numbers like 1500 or 0.25, with no units or percent signs."
    )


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
    """Yield each early line, split at each separator. `csv.Sniffer` is misled by titles."""
    for row, line in enumerate(islice(lines, ROWS_ABOVE_HEADER), start=1):
        for separator in [each for each in SEPARATORS if each in line] or SEPARATORS[:1]:
            text = line[: csv.field_size_limit()].rstrip("\r\n")
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
            names = [cell.strip("\ufeff").strip() for cell in cells]
            while names and not names[-1]:
                names.pop()
            yield CsvHeader(row, separator, names)


def find_header(lines: Iterable[str], known: Collection[str] = ()) -> CsvHeader | None:
    """Return the line that names a counter or a `known` column, or else the most columns."""
    expected = COUNTERS | {fold(name) for name in known if name}
    best, best_score = None, (False, 0)
    for header in _possible_headers(lines):
        if best and header.row > best.row and best_score > (True, 2):
            break
        names = list(filter(None, header.names))
        words = [name for name in names if not _is_number(name.replace(",", ""))]
        score = (any(fold(word) in expected for word in words), len(words))
        if score > best_score and 2 * len(words) > len(names):
            best, best_score = header, score
    return best


def _header_with(lines: list[str], columns: Sequence[str]) -> CsvHeader:
    """Return the line that names all of `columns`, with its names spelled as those are."""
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
            if not _are_counts(column.to_numpy()).all():
                return None
            column = column.astype("int64")
        columns[name] = column
        pa.default_memory_pool().release_unused()
    frame = pd.DataFrame(columns, copy=False)
    frame.index = pd.RangeIndex(2, len(frame) + 2, name="row")
    return frame if is_full.all() else frame[is_full]


def unguarded(cell: str) -> str:
    """Return a cell's text without the apostrophe that writing it added."""
    return re.sub(f"^'(?={_NEEDS_GUARD})", "", cell)


def _guarded(value: object) -> object:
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
