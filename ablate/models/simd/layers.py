"""Linear layers and their gradients, by matrix products in blocks that stay in registers.

A block is four rows by one panel. Weights are padded and packed into panels once per call: the
first `PANEL` columns of every row, then the next, and so on. A block reads them in one stream.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ablate.models.simd.compiler import LANES, REGISTERS, ZERO, inline, jit
from ablate.models.simd.native import INDEX, primitive
from ablate.models.simd.records import Record, at, matrix, round_up, vector
from ablate.models.simd.tiles import ROWS, zeros
from ablate.models.simd.views import (
    Lanes,
    Matrix,
    Rows,
    as_rows,
    from_column,
    from_row,
    groups,
    lanes,
    load_some,
    loop,
    register_at,
    row_of,
    rows,
    store_some,
    vector_at,
)

PANEL = LANES * (4 if REGISTERS == 32 else 3)  # the widest block that does not spill

_pairs = loop(Rows, 2, False)
Indices = NDArray[np.int64]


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
    """Set out [height, width] = start + left [height, depth] @ panels [depth, width]."""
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
    """Add left [count, height].T @ right [count, width] to panels [height, width].

    If `starts` is true, overwrite `panels` instead.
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


class PackedLayer(Record):
    """A linear layer's bias, weight and transposed weight, in column blocks for fast products."""

    weight = matrix("weight_rows", "panel")  # [outputs, inputs] as panels
    transposed = matrix("transposed_rows", "panel")  # [inputs, outputs] as panels
    bias = vector("outputs")


class WeightMap(NamedTuple):
    """Maps the padded rows and columns of a `PackedLayer` to those of its `nn.Linear` weight."""

    rows: Indices  # for each padded output: its row, or -1 for padding
    columns: Indices  # for each register of padded inputs: its first column,
    counts: Indices  # and how many of its lanes are not padding
    width: int  # of the module's weight

    @property
    def outputs(self) -> int:
        return len(self.rows)

    @property
    def panel(self) -> int:
        return PANEL

    @property
    def weight_rows(self) -> int:
        return round_up(len(self.columns) * LANES, PANEL) // PANEL * self.outputs

    @property
    def transposed_rows(self) -> int:
        return round_up(self.outputs, PANEL) // PANEL * len(self.columns) * LANES


@jit
def apply(
    layer: PackedLayer, out: Matrix, given: Matrix, height: int, inputs: int, outputs: int
) -> None:
    """Set out [height, outputs] = bias + given [height, inputs] @ weight.T."""
    multiply_add(out, as_rows(layer.bias, ZERO), given, layer.transposed, height, inputs, outputs)


@jit
def accumulate_gradient(
    grad: PackedLayer,
    d_out: Matrix,
    given: Matrix,
    height: int,
    inputs: int,
    outputs: int,
    starts: bool,
) -> None:
    """Add a linear layer's weight and bias gradients to `grad`, or overwrite it if `starts`.

    `given` [height, inputs] is the layer's input, `d_out` [height, outputs] its output's gradient.
    """
    add_outer_products(grad.weight, d_out, given, height, outputs, inputs, starts)
    for o in lanes(outputs):
        total = zeros() if starts else grad.bias[o]
        for row in range(height):
            total += d_out[row, o]
        grad.bias[o] = total


@jit
def pack(layer: PackedLayer, source: WeightMap, addresses: tuple[int, ...]) -> None:
    """Fill a `PackedLayer` from an `nn.Linear`'s weight and bias, at these addresses."""
    weight, bias = as_rows(vector_at(addresses[0]), source.width), vector_at(addresses[1])
    inputs, outputs = len(source.columns) * LANES, len(source.rows)
    for o in range(outputs):
        layer.bias[o] = bias[source.rows[o]] if source.rows[o] >= 0 else zeros()

    # One square block at a time, which is then in one piece in both layouts.
    for o in range(0, outputs, PANEL):
        for i in range(0, inputs, PANEL):
            height, width = min(PANEL, outputs - o), min(PANEL, inputs - i)
            block = from_row(layer.weight, i // PANEL * outputs + o)
            transposed = from_row(layer.transposed, o // PANEL * inputs + i)
            for column in range(0, width, LANES):
                register = (i + column) // LANES
                start, count = source.columns[register], source.counts[register]
                for r in range(height):
                    row = source.rows[o + r]
                    values = load_some(row_of(weight, max(row, 0)), start, count if row >= 0 else 0)
                    block[r, register_at(column)] = values
            for column in range(width):
                for some in rows(height):
                    transposed[column, some] = block[some, column]


@jit
def unpack_gradient(
    shares: PackedLayer, count: int, source: WeightMap, addresses: tuple[int, ...]
) -> None:
    """Sum `count` threads' packed gradients into the weight and bias gradients at `addresses`."""
    weight, bias = as_rows(vector_at(addresses[0]), source.width), vector_at(addresses[1])
    inputs, outputs = len(source.columns) * LANES, len(source.rows)
    for o in range(outputs):
        row = source.rows[o]
        if row < 0:
            continue
        total = zeros()
        for share in range(count):
            total += at(shares, share).bias[o]
        bias[row] = total
        for i in range(0, inputs, LANES):
            values = zeros()
            for share in range(count):
                values += at(shares, share).weight[i // PANEL * outputs + o, register_at(i % PANEL)]
            store_some(
                row_of(weight, row), source.columns[i // LANES], source.counts[i // LANES], values
            )
