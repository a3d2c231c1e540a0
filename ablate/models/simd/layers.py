"""Linear maps, padded and packed into panels once per call, and their gradients."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ablate.models.simd.compiler import LANES, ZERO, jit
from ablate.models.simd.loops import lanes, register_at, rows
from ablate.models.simd.products import PANEL, add_outer_products, multiply_add
from ablate.models.simd.records import Record, at, matrix, round_up, vector
from ablate.models.simd.tiles import zeros
from ablate.models.simd.views import (
    Matrix,
    as_rows,
    from_row,
    load_some,
    row_of,
    store_some,
    vector_at,
)

Indices = NDArray[np.int64]


class Layer(Record):
    """outputs = inputs @ transposed + bias. A gradient uses only `weight` and `bias`."""

    weight = matrix("weight_rows", "panel")  # [outputs, inputs] as panels
    transposed = matrix("transposed_rows", "panel")  # [inputs, outputs] as panels
    bias = vector("outputs")


class Source(NamedTuple):
    """Where a padded layer finds its values in the module's weight."""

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
def apply(layer: Layer, out: Matrix, given: Matrix, height: int, inputs: int, outputs: int) -> None:
    """out [height, outputs] = bias + given [height, inputs] @ weight.T"""
    multiply_add(out, as_rows(layer.bias, ZERO), given, layer.transposed, height, inputs, outputs)


@jit
def accumulate_gradient(
    grad: Layer, d_out: Matrix, given: Matrix, height: int, inputs: int, outputs: int, starts: bool
) -> None:
    """Add to `grad`, which is taken for zero if this `starts` the sum."""
    add_outer_products(grad.weight, d_out, given, height, outputs, inputs, starts)
    for o in lanes(outputs):
        total = zeros() if starts else grad.bias[o]
        for row in range(height):
            total += d_out[row, o]
        grad.bias[o] = total


@jit
def pack(layer: Layer, source: Source, addresses: tuple[int, ...]) -> None:
    """Fill `layer` from the module's weight and bias, at these addresses."""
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
def unpack_gradient(shares: Layer, count: int, source: Source, addresses: tuple[int, ...]) -> None:
    """Add up the first `count` slots of `shares`, in the module's own layout."""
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
