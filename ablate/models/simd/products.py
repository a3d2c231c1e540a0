"""Matrix products, in blocks of four rows by one panel that stay in registers.

The right-hand matrix is stored as panels: its first `PANEL` columns for every row, then the next
`PANEL`, and so on. A block then reads it in one unbroken stream.
"""

from collections.abc import Callable

from ablate.models.simd.compiler import LANES, REGISTERS, inline, jit
from ablate.models.simd.loops import Lanes, Rows, groups, loop, rows
from ablate.models.simd.native import INDEX, primitive
from ablate.models.simd.tiles import ROWS, zeros
from ablate.models.simd.views import Matrix, from_column, from_row

PANEL = LANES * (4 if REGISTERS == 32 else 3)  # the widest block that does not spill

_pairs = loop(Rows, 2, False)


def _first_columns(registers: int) -> Callable[[], Lanes]:
    return primitive(lambda: Lanes([INDEX(0)], min(registers * LANES, PANEL)))


_one_register, _two_registers, _three_registers, _whole_panel = map(_first_columns, (1, 2, 3, 4))


@jit
def _multiply_panel(
    out: Matrix, start: Matrix, left: Matrix, panel: Matrix, height: int, depth: int, c: Lanes
) -> None:
    # A last one or two rows, as in a batch of two, do not pay for a block of four.
    leftover = height % ROWS if height % ROWS <= 2 else 0
    if height > leftover:
        for r in groups(height - leftover):
            total = start[r, c]
            for k in range(depth):
                total += left[r, k] * panel[k, c]
            out[r, c] = total
    if leftover:
        for pair in _pairs(leftover):
            r = pair + (height - leftover)
            total = start[r, c]
            for k in range(depth):
                total += left[r, k] * panel[k, c]
            out[r, c] = total


@jit
def multiply_add(
    out: Matrix, start: Matrix, left: Matrix, panels: Matrix, height: int, depth: int, width: int
) -> None:
    """out [height, width] = start + left [height, depth] @ panels [depth, width]"""
    for first in range(0, width, PANEL):
        target, given = from_column(out, first), from_column(start, first)
        panel = from_row(panels, first // PANEL * depth)
        if width - first >= PANEL:
            _multiply_panel(target, given, left, panel, height, depth, _whole_panel())
        elif width - first == LANES:
            _multiply_panel(target, given, left, panel, height, depth, _one_register())
        elif width - first == 2 * LANES:
            _multiply_panel(target, given, left, panel, height, depth, _two_registers())
        else:
            _multiply_panel(target, given, left, panel, height, depth, _three_registers())


@inline
def add_product(
    out: Matrix, left: Matrix, panels: Matrix, height: int, depth: int, width: int
) -> None:
    multiply_add(out, out, left, panels, height, depth, width)


@jit
def _outer_panel(
    panel: Matrix, left: Matrix, right: Matrix, count: int, height: int, starts: bool, c: Lanes
) -> None:
    for r in rows(height):
        total = zeros() if starts else panel[r, c]
        for k in range(count):
            total += left[k, r] * right[k, c]
        panel[r, c] = total


@jit
def add_outer_products(
    panels: Matrix, left: Matrix, right: Matrix, count: int, height: int, width: int, starts: bool
) -> None:
    """panels [height, width] += left [count, height].T @ right [count, width]

    If this `starts` the sum, `panels` is taken for zero.
    """
    for first in range(0, width, PANEL):
        panel, source = from_row(panels, first // PANEL * height), from_column(right, first)
        if width - first >= PANEL:
            _outer_panel(panel, left, source, count, height, starts, _whole_panel())
        elif width - first == LANES:
            _outer_panel(panel, left, source, count, height, starts, _one_register())
        elif width - first == 2 * LANES:
            _outer_panel(panel, left, source, count, height, starts, _two_registers())
        else:
            _outer_panel(panel, left, source, count, height, starts, _three_registers())
