"""Reading the tables that a script prints: a name and a value in each row, or named columns."""

import re
from collections.abc import Iterator

from ablate.logs.libraries import stable_baselines
from ablate.logs.lines import UNCLEAR, ParsedLine, Value, label_of, read_cell
from ablate.logs.names import COUNTERS, EPOCHS, STEPS, first_of, fold

Numbered = tuple[ParsedLine, int, str]  # with its number and its text
_BARS = re.compile("[|│┃]")
_GAPS = re.compile(r"\s{2,}|\t")
_HEADER = re.compile(r"\s*(?:epoch|step|iter\w*)(?:\s{2,}|\t)[^\W\d]", re.IGNORECASE)


class Boxes:
    """Follows printed tables. A box's rows wait for its end, since its step may come last."""

    def __init__(self) -> None:
        self._columns: list[str] = []
        self._group = ""
        self._rows: list[tuple[str, str, str, int, str]] = []  # name, group, cell, line, text

    def take(self, text: str, number: int) -> list[Numbered] | None:
        """Return the values of a table's row, or None if the line is none."""
        row = text.strip()
        if is_boxed := bool(_BARS.match(row)):
            cells = [cell.strip() for cell in _BARS.split(row.strip("|│┃"))]
        elif _HEADER.match(text) or (self._columns and row[:1].isdigit()):
            cells = row.split() if row[0].isdigit() else _GAPS.split(row)
        else:
            return None
        is_number = [read_cell(cell)[2] != UNCLEAR for cell in cells]
        if len(cells) == len(self._columns) and is_number[0]:
            named = zip(self._columns, cells, strict=True)
            return list(_read([(name, "", cell, number, text) for name, cell in named], True))
        if is_boxed and len(cells) == 2 and (group := stable_baselines.group_of(*cells)):
            self._group = group
        elif is_boxed and len(cells) > 1 and not is_number[0] and all(is_number[1:]):
            self._rows += [(cells[0], self._group, cell, number, text) for cell in cells[1:]]
        elif len(cells) > 1 and all(re.fullmatch(r"[^\W\d](?:[^ :=]| \D)*", c) for c in cells):
            self._columns = cells
        else:
            return None
        return []

    def close(self) -> list[Numbered]:
        """Return the values of the box that has just ended, if any."""
        rows, self._rows, self._group = self._rows, [], ""
        return list(_read(rows, False)) if rows else []


def _read(rows: list[tuple[str, str, str, int, str]], is_one_line: bool) -> Iterator[Numbered]:
    cells = {name: cell for name, _, cell, _, _ in rows}
    counters = {"step": first_of(STEPS, cells), "epoch": first_of(EPOCHS, cells)}
    counts = {
        counter: read_cell(cells[name].partition("/")[0])[1]
        for counter, name in counters.items()
        if name
    }
    for name, group, cell, number, text in rows:
        if fold(name) not in COUNTERS and (read := read_cell(cell))[2] != UNCLEAR:
            label = label_of(name, group, "columns" if is_one_line else "table")
            yield ParsedLine([Value(label, *read)], counts), number, text
