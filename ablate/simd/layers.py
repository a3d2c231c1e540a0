"""Linear maps, padded and packed into panels once per call, and their gradients."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ablate.simd.compiler import LANES, entry_point, jit
from ablate.simd.loops import lanes, register_at, rows
from ablate.simd.products import PANEL, add_outer_products, add_product
from ablate.simd.records import Record, at, matrix, round_up, vector
from ablate.simd.tiles import zeros
from ablate.simd.views import (
    Matrix,
    Vector,
    from_row,
    load_some,
    row_of,
    store_some,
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
    for row in range(height):
        for o in lanes(outputs):
            out[row, o] = layer.bias[o]
    add_product(out, given, layer.transposed, height, inputs, outputs)


@jit
def accumulate_gradient(
    grad: Layer, d_out: Matrix, given: Matrix, height: int, inputs: int, outputs: int
) -> None:
    add_outer_products(grad.weight, d_out, given, height, outputs, inputs)
    for row in range(height):
        for o in lanes(outputs):
            grad.bias[o] += d_out[row, o]


@entry_point()
def pack(layer: Layer, source: Source, weight: Matrix, bias: Vector) -> None:
    inputs, outputs = len(source.columns) * LANES, len(source.rows)
    for o in range(outputs):
        row = source.rows[o]
        layer.bias[o] = bias[row] if row >= 0 else zeros()
        for i in range(0, inputs, LANES):
            count = source.counts[i // LANES] if row >= 0 else 0
            values = load_some(row_of(weight, max(row, 0)), source.columns[i // LANES], count)
            layer.weight[i // PANEL * outputs + o, register_at(i % PANEL)] = values

    for o in range(0, outputs, PANEL):
        for i in range(0, inputs, PANEL):
            block = from_row(layer.weight, i // PANEL * outputs + o)
            transposed = from_row(layer.transposed, o // PANEL * inputs + i)
            for column in range(min(PANEL, inputs - i)):
                for r in rows(min(PANEL, outputs - o)):
                    transposed[column, r] = block[r, column]


@entry_point()
def unpack_gradient(
    shares: Layer, count: int, source: Source, weight: Matrix, bias: Vector
) -> None:
    """Add up the first `count` slots of `shares`, in the module's own layout."""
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
