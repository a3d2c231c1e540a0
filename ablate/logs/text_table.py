"""`TextTable`, the cells of a CSV or JSON file, and parsing numbers such as `1.500,25` in it."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, filterfalse
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ablate.errors import InputError, suggest
from ablate.logs.names import find_name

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
    open_column: str = ""  # whose last cell the file ends in, without a line break
    has_lines: bool = True  # whether `rows` are numbers of lines, and not of a JSON file's records

    def column(self, wanted: str, option: str) -> str:
        """Return the column name that matches `wanted`. If none does, raise, citing `option`."""
        if (name := find_name(wanted, self.columns)) is None:
            raise InputError(f"{option}={wanted} is not a column. {suggest(wanted, self.columns)}")
        return name

    def take(self, places: Sequence[int]) -> "TextTable":
        columns = {name: [cells[at] for at in places] for name, cells in self.columns.items()}
        return replace(self, columns=dict(columns), rows=[self.rows[at] for at in places])

    def numbers(self, name: str, beside: Collection[str] = ()) -> Numbers:
        """Parse column `name`, using the columns `beside` to tell a decimal comma from a point."""
        if self.separator != ";" and (plain := _plain_numbers(self.columns[name])) is not None:
            return plain
        return self._logged_numbers([name, *beside])[name]

    def in_plain_numbers(self) -> "TextTable":
        """Return the table with its numbers rewritten as Python spells them.

        Do this before splitting it into runs, whose own rows may not show the decimal mark.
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
        """Return whether the column's first cell that is not blank looks like a number."""
        cell = next((cell for cell in self.columns[name] if cell.strip().lower() not in BLANKS), "")
        return is_number(_TENSOR.sub(r"\1", cell).replace(",", "").strip("% "))

    def _logged_numbers(self, names: Iterable[str]) -> dict[str, Numbers]:
        columns = {name: _without_units(self.columns[name]) for name in names}
        return replace(self, columns=dict(columns)).parse(columns)

    def parse(self, names: Iterable[str], whole: Collection[str] = ()) -> dict[str, Numbers]:
        """Parse columns as numbers, with one shared decimal mark. `whole` ones must be counts."""
        text = {name: list(map(_respelled, self.columns[name])) for name in names}
        mark = self._decimal_mark(text)
        plain = str.maketrans(mark, ".", _GROUPING[mark])
        parsed = {}
        for name, cells in text.items():
            values = np.fromiter((float(cell.translate(plain) or "nan") for cell in cells), float)
            if name in whole and not (is_count := are_counts(values)).all():
                at, problem = int(is_count.argmin()), "is not a whole number of 0 or more"
                raise _no_number(self.rows[at], name, self.columns[name][at], problem)
            parsed[name] = Numbers(values, np.fromiter(map(bool, cells), bool))
        return parsed

    def _decimal_mark(self, text: Mapping[str, Sequence[str]]) -> str:
        """Return whether the cells in `text` use "." or "," for decimals. Raise if ambiguous."""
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


def is_number(cell: str) -> bool:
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


def are_counts(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray((values == values.round()) & (values >= 0) & (values <= MAX_WHOLE))


def _no_number(row: int, name: str, cell: str, problem: str) -> InputError:
    return InputError(
        f"row {row}: the {name} {cell!r} {problem}. "
        "Write numbers like 1500 or 0.25, with no units or percent signs."
    )
