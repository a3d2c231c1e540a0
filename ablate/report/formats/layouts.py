"""How the page lays a table out on a wide screen and on a narrow one, so that none needs a swipe.

Widths are estimated in characters. They only choose the layout, since the browser wraps the cells.
"""

import math
import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from ablate.report.document import Ruling, Table

WIDE, MEDIUM, NARROW = 122, 80, 42  # the characters that fit a laptop, a tablet and a phone
LONGEST_NAME = 28  # A longer one wraps.
LONGEST_TIGHT_CELL = 12  # likewise, if that keeps the table in one piece
SIGN = 3  # the room that a verdict's sign and outline take


class Layout(NamedTuple):
    """A table or a part of it, with the CSS classes that say where and how it is shown."""

    table: Table
    classes: str
    heading: str = ""


def layouts(whole: Table) -> Iterator[Layout]:
    """Yield the pieces of a table. One with groups of columns also gets a piece for each group."""
    if sum(_widths(whole)) > WIDE:  # The names say much the same as the ticks.
        whole = whole.with_columns([n for n, each in enumerate(whole.columns) if not each.centred])
    can_wrap = not whole.groups and sum(_widths(whole, LONGEST_TIGHT_CELL)) <= WIDE
    pieces = [whole] if can_wrap else whole.split(WIDE, _widths(whole))
    # From `broad`, the narrow layout is taken on a tablet too.
    reach = " broad" if any(sum(_widths(piece)) > MEDIUM for piece in pieces) else ""
    if not whole.groups:
        yield from (Layout(piece, _on_a_phone(piece) + reach) for piece in pieces)
        return
    yield from (Layout(piece, "only-wide" + reach) for piece in pieces)
    figures = [place for place, each in enumerate(whole.columns) if place and not each.centred]
    for name, places in groupby(figures, lambda place: whole.columns[place].group):
        piece = whole.with_columns([0, *places])
        yield Layout(piece, f"only-narrow {_on_a_phone(piece)}{reach}", name)


def _widths(table: Table, longest: float = math.inf) -> list[int]:
    def length(cell: str) -> int:
        if isinstance(cell, Ruling):
            return len(cell) + SIGN
        return max([int(min(len(cell), longest)), *map(len, cell.split())])

    widths = [
        2 + max([1, *map(len, re.split("[ _]", column.label)), *map(length, cells)])
        for column, *cells in zip(table.columns, *table.rows, strict=True)
    ]
    return [min(widths[0], LONGEST_NAME), *widths[1:]]


def _on_a_phone(table: Table) -> str:
    """Choose a plain table, one with each name on a line of its own, or a card for each row."""
    sizes = zip(table.columns, _widths(table), strict=True)
    name, *others = (width for column, width in sizes if not column.centred)
    if name + sum(others) <= NARROW or len(others) == 1:
        return "plain"
    return "stacked" if sum(others) <= NARROW + len(others) else "cards"
