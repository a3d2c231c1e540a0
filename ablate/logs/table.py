"""A delimited file whose columns are not known beforehand, as cells of text."""

import csv
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ablate.errors import InputError, suggest
from ablate.logs.log import MAX_TABLE_BYTES, Floats, check_size
from ablate.logs.names import COUNTERS, find_name, fold

SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADER = 50
BLANKS = frozenset(("", "na", "n/a", "null", "none", "-"))
_TENSOR = re.compile(r"(?:tensor|np\.float\d+)\(([^,()]+)[^()]*\)")


class Header(NamedTuple):
    row: int
    separator: str
    names: list[str]


class Numbers(NamedTuple):
    values: Floats
    is_given: "np.typing.NDArray[np.bool_]"  # An empty cell is no value, unlike a written NaN.


@dataclass(frozen=True)
class Table:
    columns: dict[str, Sequence[str]]
    rows: Sequence[int]  # each one's number in the file
    separator: str = ","
    notices: list[str] = field(default_factory=list)

    def column(self, wanted: str, option: str) -> str:
        """Return the column that the user's `option` names."""
        if (name := find_name(wanted, self.columns)) is None:
            raise InputError(f"{option}={wanted} is not a column. {suggest(wanted, self.columns)}")
        return name

    def take(self, places: Sequence[int]) -> "Table":
        columns = {name: [cells[at] for at in places] for name, cells in self.columns.items()}
        return replace(self, columns=dict(columns), rows=[self.rows[at] for at in places])

    def numbers(self, name: str, beside: Collection[str] = ()) -> Numbers:
        """Parse a column. The columns `beside` it help to tell which mark is the decimal one."""
        if self.separator != ";" and (plain := _plain_numbers(self.columns[name])) is not None:
            return plain
        return self._spreadsheet_numbers(name, beside)

    def in_plain_numbers(self) -> "Table":
        """Settle the decimal mark by the whole table, since one run's rows may not tell it."""
        numeric = [name for name in self.columns if self.may_be_numbers(name)]
        columns = dict(self.columns)
        for name in numeric:
            if self.separator == ";" or _plain_numbers(columns[name]) is None:
                for beside in (numeric, ()):
                    with suppress(InputError):  # It is raised again if the column is wanted.
                        values, given = self.numbers(name, beside)
                        columns[name] = np.where(given, values.astype(str), "").tolist()
                        break
                else:
                    return self
        return replace(self, columns=columns, separator=",")

    def may_be_numbers(self, name: str) -> bool:
        cell = next((cell for cell in self.columns[name] if cell.strip().lower() not in BLANKS), "")
        return _is_number(_TENSOR.sub(r"\1", cell).replace(",", "").strip("% "))

    def _spreadsheet_numbers(self, name: str, beside: Collection[str]) -> Numbers:
        import pandas as pd  # It takes longer to import than most logs take to read.

        from ablate.logs.numbers import parse_columns

        text = {}
        for each in dict.fromkeys([name, *beside]):
            cells = [_TENSOR.sub(r"\1", cell.strip()) for cell in self.columns[each]]
            cells = ["" if cell.lower() in BLANKS else cell for cell in cells]
            if all(cell.endswith("%") for cell in cells if cell):
                cells = [cell.removesuffix("%") for cell in cells]
            text[each] = cells
        parsed = parse_columns(pd.DataFrame(text, list(self.rows), dtype=str), self.separator)
        return Numbers(parsed[name].to_numpy(), np.array([bool(cell) for cell in text[name]]))


def _plain_numbers(cells: Sequence[str]) -> Numbers | None:
    try:
        return Numbers(np.array(list(map(float, cells))), np.ones(len(cells), dtype=bool))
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


def find_header(lines: Iterable[str], known: Collection[str] = ()) -> Header | None:
    """Return the line that names a counter or a `known` column, or else the most columns."""
    expected = COUNTERS | {fold(name) for name in known if name}
    best, best_score = None, (False, 0)
    for row, line in enumerate(islice(lines, ROWS_ABOVE_HEADER), start=1):
        for separator in [each for each in SEPARATORS if each in line] or SEPARATORS[:1]:
            text = line[: csv.field_size_limit()].rstrip("\r\n")
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
            names = [cell.strip("\ufeff").strip() for cell in cells]
            words = [name for name in names if name and not _is_number(name.replace(",", ""))]
            score = (any(fold(word) in expected for word in words), len(words))
            if score > best_score and 2 * len(words) > len(list(filter(None, names))):
                best, best_score = Header(row, separator, names), score
        if best_score[0] and best_score[1] > 2:
            break
    return best


def read_table(path: Path, known: Collection[str] = ()) -> Table:
    """`pandas.read_csv` would fill a row that was cut short with empty cells, and say nothing."""
    check_size(path, MAX_TABLE_BYTES)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            top = list(islice(file, ROWS_ABOVE_HEADER))
            if (header := find_header(top, known)) is None:
                raise InputError("it has no header. Add a row that names the columns.")
            return _read_rows(chain(top[header.row :], file), header)
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text. Save it as CSV UTF-8.") from None


def _read_rows(lines: Iterable[str], header: Header) -> Table:
    names = list(header.names)
    while not names[-1]:
        names.pop()
    width, row, rows, numbers, notices = len(names), header.row, [], [], []
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    try:
        for row, cells in enumerate(reader, start=header.row + 1):
            if len(cells) != width or not cells[0] or cells[-1].strip() == names[-1]:
                if (
                    not "".join(cells).strip()
                    or [c.strip("\ufeff ") for c in cells[:width]] == names
                ):
                    continue  # A logger that appends repeats its header.
                if len(cells) < width and not any("".join(rest).strip() for rest in reader):
                    notices.append("The last row is cut off, and is left out.")
                    break
                if len(cells) < width or "".join(cells[width:]).strip():
                    raise InputError(
                        f"row {row} has {len(cells)} cell{'s' * (len(cells) > 1)} and the header "
                        f"has {width}. Complete or remove it, and quote cells that hold "
                        f"{header.separator!r}."
                    )
            rows.append(cells)
            numbers.append(row)
    except csv.Error as error:
        raise InputError(f"row {row + 1} is not valid CSV ({error}). Check its quotes.") from None
    columns: dict[str, Sequence[str]] = {name: () for name in names if name and not rows}
    for name, column in zip(names, zip(*rows, strict=False), strict=False):
        if name and columns.setdefault(name, column) != column:
            raise InputError(f"two columns are called {name}. Remove or rename one.")
    return Table(columns, numbers, header.separator, notices)
