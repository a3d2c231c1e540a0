"""CSV files, read as people and spreadsheets save them and written so that text stays text."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NoReturn, TextIO

import pandas as pd

from ablate.errors import InputError
from ablate.results.tables import REAL_COLUMNS, WHOLE_COLUMNS

SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADER = 50
ROWS_PER_CHUNK = 50_000  # Python lists take ten times the memory of a frame

# A spreadsheet runs text that starts like a formula, and shows it as text after an apostrophe.
# Text that starts with an apostrophe gets one too, so that reading can always undo the guard.
_NEEDS_GUARD = r"[\s=+\-@']"
_BLANKS = ["", "na", "n/a", "#n/a", "null", "none"]
_NON_FINITE = r"[+-]?(?:nan|inf|infinity)"
_SPELLINGS = {
    "\N{MINUS SIGN}": "-",
    "\N{INFINITY}": "inf",
    "#num!": "nan",
    "#div/0!": "nan",
    "\N{NO-BREAK SPACE}": " ",
    "\N{NARROW NO-BREAK SPACE}": " ",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
}
_GROUPING = {".": "[, ']", ",": "[. ']"}  # decimal mark -> what may separate thousands


def write_csv(table: pd.DataFrame, path: Path, nan: str = "") -> None:
    guarded = table.copy(deep=False)
    for place, (_, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column):
            guards = {value: _guard(value) for value in column.unique()}
            guarded.isetitem(place, column.map(guards).array)
    header = [str(_guard(name)) for name in table.columns]
    guarded.to_csv(path, index=False, header=header, na_rep=nan, lineterminator="\n")


def _guard(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = re.sub("\r\n?", "\n", value)  # the writer would leave a lone CR unquoted
    return f"'{text}" if re.match(_NEEDS_GUARD, text) else text


def read_csv(path: Path, columns: Sequence[str], *, optional: Sequence[str] = ()) -> pd.DataFrame:
    """Read `columns`, and those of `optional` that the file has, indexed by row number.

    A name in both is optional. Empty numbers are NaN, and so is `nan` itself: the extra column
    `blank` tells them apart for `value`.
    """
    required = [name for name in columns if name not in optional]
    try:
        with _open(path) as file:
            separator, header_row, header = _find_header(file, required)
            columns = [name for name in dict.fromkeys([*columns, *optional]) if name in header]
            if doubled := [name for name in columns if header.count(name) > 1]:
                raise InputError(f"two columns are called {doubled[0]}. Remove or rename one.")
            file.seek(0)
            rows = _rows(file, separator, header_row, header, columns)
            chunks = [_as_frame([], columns)]
            while chunk := list(islice(rows, ROWS_PER_CHUNK)):
                chunks.append(_as_frame(chunk, columns))
        return _typed(pd.concat(chunks), separator)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise InputError(f"{path} is not a whole gzip file. Compress or copy it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _open(path: Path) -> TextIO:
    if path.suffix == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig", newline="")
    return path.open(encoding="utf-8-sig", newline="")


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip("\ufeff").strip().casefold())


def _find_header(file: TextIO, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    """Return the separator, row number and names of the line that names the most columns."""
    candidates = [
        (separator, row, [_column_name(cell).strip('"') for cell in line.split(separator)])
        for row, line in enumerate(islice(file, ROWS_ABOVE_HEADER), start=1)
        for separator in SEPARATORS
    ]
    if not candidates:
        raise InputError(f"the file is empty. It needs the columns {', '.join(columns)}.")
    separator, row, _ = max(candidates, key=lambda found: len({*found[2]} & {*columns}))
    file.seek(0)
    line = next(islice(file, row - 1, None))
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    header = [_column_name(cell) for cell in cells]
    if missing := [name for name in columns if name not in header]:
        raise InputError(
            f"missing column{'s' * (len(missing) > 1)} {', '.join(missing)}. "
            f"The header must name {', '.join(columns)}."
        )
    while not header[-1]:
        header.pop()
    return separator, row, header


def _rows(
    file: TextIO, separator: str, header_row: int, header: list[str], columns: Sequence[str]
) -> Iterator[list[str | int]]:
    """Yield each data row's number, then its cells under `columns`."""
    places = [header.index(name) for name in columns]
    reader = csv.reader(
        islice(file, header_row, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    row = header_row
    try:
        for row, cells in enumerate(reader, start=header_row + 1):
            text = "".join(cells)
            if not text or text.isspace():
                continue
            if len(cells) <= max(places) or "".join(cells[len(header) :]).strip():
                raise InputError(
                    f"row {row} has {len(cells)} cell{'s' * (len(cells) > 1)} and the header has "
                    f"{len(header)}. Complete or remove it, and quote cells that hold "
                    f"{separator!r}."
                )
            # Files that were joined end to end repeat their header.
            if cells[places[-1]].strip().casefold() == columns[-1] and header == [
                _column_name(cell) for cell in cells[: len(header)]
            ]:
                continue
            yield [row, *(cells[place] for place in places)]
    except csv.Error as error:
        raise InputError(f"row {row + 1} is not valid CSV ({error}). Check its quotes.") from None


def _as_frame(rows: list[list[str | int]], columns: Sequence[str]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=["row", *columns])
    return frame.astype({"row": "int64"}).set_index("row").astype(str)


def _typed(text: pd.DataFrame, separator: str) -> pd.DataFrame:
    numeric = [name for name in text.columns if name in WHOLE_COLUMNS | REAL_COLUMNS]
    spelled = {name: _respell(text[name]) for name in numeric}
    table = _numbers(spelled, separator)
    for name in text.columns:
        if name in WHOLE_COLUMNS:
            is_whole = (table[name] % 1 == 0) & table[name].between(0, 2**53)
            if not is_whole.all():
                _refuse(text[name], ~is_whole, "is not a whole number of 0 or more")
            table[name] = table[name].astype("int64")
        elif name not in REAL_COLUMNS:
            plain = {
                cell: re.sub(f"^'(?={_NEEDS_GUARD})", "", cell) for cell in text[name].unique()
            }
            table[name] = text[name].map(plain).astype(str)
    if "value" in spelled:
        table["blank"] = spelled["value"] == ""
    return table


def _respell(column: "pd.Series[str]") -> "pd.Series[str]":
    column = column.str.lower()
    for spelling, plain in _SPELLINGS.items():
        column = column.str.replace(spelling, plain, regex=False)
    column = column.str.strip().str.removeprefix("'")
    return column.mask(column.isin(_BLANKS), "")


def _numbers(columns: "dict[str, pd.Series[str]]", separator: str) -> pd.DataFrame:
    """Parse the columns with the one decimal mark that fits the whole file."""
    text = pd.DataFrame(columns)
    misfits = {
        mark: pd.DataFrame({name: ~text[name].str.fullmatch(_number(mark)) for name in text})
        for mark in _GROUPING
    }
    marks = [mark for mark, misfit in misfits.items() if not misfit.any(axis=None)]
    if not marks:
        misfit = min(misfits.values(), key=lambda misfit: int(misfit.to_numpy().sum()))
        name = str(misfit.any().idxmax())
        problem = "is not a plain number, or not in the format of the file's other numbers"
        _refuse(text[name], misfit[name], problem)
    if len(marks) > 1:
        # Both fit, so any mark stands before three digits: 1,500 may be 1500 or 1.5.
        doubtful = "," if separator == "," else "[.,]"
        for name in columns:
            if (unclear := text[name].str.contains(doubtful)).any():
                problem = "may hold a decimal mark or a thousands separator"
                _refuse(text[name], unclear, problem)
    plain = {
        name: column.str.replace(_GROUPING[marks[0]], "", regex=True)
        .str.replace(",", ".", regex=False)
        .mask(column == "", "nan")
        for name, column in columns.items()
    }
    return pd.DataFrame(plain).astype("float64")


def _number(mark: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{_GROUPING[mark]}[0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    return rf"(?:[+-]?{digits}(?:e[+-]?[0-9]+)?|{_NON_FINITE})?"


def _refuse(column: "pd.Series[str]", faulty: "pd.Series[bool]", problem: str) -> NoReturn:
    row, cell = faulty.idxmax(), column[faulty].iloc[0]
    raise InputError(
        f"row {row}: the {column.name} {cell!r} {problem}. "
        "Write numbers like 1500 or 0.25, with no units or percent signs."
    )
