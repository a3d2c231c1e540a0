"""Numbers as people and spreadsheets write them, read without guessing.

pandas' own `thousands=` and `decimal=` drop a separator wherever it stands, so 0,5 becomes 5.
"""

from typing import NoReturn

import pandas as pd

from ablate.analysis.results.tables import WHOLE_COLUMNS
from ablate.errors import InputError

_BLANKS = ["", "na", "n/a", "null", "none"]
_NON_FINITE = r"[+-]?(?:nan|inf|infinity)"
_SPELLINGS = {
    "\N{MINUS SIGN}": "-",
    "\N{INFINITY}": "inf",
    "\N{NO-BREAK SPACE}": " ",
    "\N{NARROW NO-BREAK SPACE}": " ",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
}
_GROUPING = {".": "[, ']", ",": "[. ']"}  # decimal mark -> what may separate thousands


def read_numbers(text: pd.DataFrame, separator: str) -> pd.DataFrame:
    """Parse a file's columns of numbers. The column `blank` says where `value` was empty."""
    spelled = {str(name): _respell(column) for name, column in text.items()}
    table = _numbers(spelled, separator)
    for name in filter(WHOLE_COLUMNS.__contains__, spelled):
        is_whole = (table[name] % 1 == 0) & table[name].between(0, 2**53)
        if not is_whole.all():
            _refuse(text[name], ~is_whole, "is not a whole number of 0 or more")
        table[name] = table[name].astype("int64")
    if "value" in spelled:
        table["blank"] = spelled["value"] == ""
    return table


def parse_columns(text: pd.DataFrame, separator: str) -> pd.DataFrame:
    """Parse columns of real numbers, whatever they are called."""
    return _numbers({str(name): _respell(column) for name, column in text.items()}, separator)


def _respell(column: "pd.Series[str]") -> "pd.Series[str]":
    column = column.str.lower()
    for spelling, plain in _SPELLINGS.items():
        column = column.str.replace(spelling, plain, regex=False)
    column = column.str.strip().str.removeprefix("'")
    return column.mask(column.isin(_BLANKS), "")


def _numbers(columns: "dict[str, pd.Series[str]]", separator: str) -> pd.DataFrame:
    """Parse the columns with the one decimal mark that fits the whole file."""
    for name, column in columns.items():
        if (is_error := column.str.startswith(("#", "err:"))).any():
            raise InputError(
                f"row {is_error.idxmax()}: the {name} is a spreadsheet's error, "
                f"{column[is_error].iloc[0].upper():.20}. Correct it, or empty the cell."
            )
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
