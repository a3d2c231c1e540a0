"""Tiles: small matrices of float32 that live in SIMD registers and broadcast as in NumPy.

A tile has 1 to 4 rows, and either one column or a whole number of registers' worth. Products and
sums may fuse into multiply-adds; no other fast-math liberty is taken, so NaN stays NaN.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

from llvmlite import ir

from ablate.models.simd.compiler import LANES
from ablate.models.simd.native import FLOAT, Native, call_llvm, emit, primitive

ROWS = 4  # the height of a full tile: four independent chains hide the latency of one

Operand: TypeAlias = "Tile | float"
_Instruction: TypeAlias = Callable[..., ir.Value]

INT32 = ir.IntType(32)


def _arithmetic(name: str) -> _Instruction:
    return lambda a, b: getattr(emit(), name)(a, b, flags=["contract"])


_add, _subtract, _multiply, _divide = map(_arithmetic, ["fadd", "fsub", "fmul", "fdiv"])


def _compare(relation: str, a: ir.Value, b: ir.Value) -> ir.Value:
    return emit().fcmp_ordered(relation, a, b)


def _larger(a: ir.Value, b: ir.Value) -> ir.Value:
    return emit().select(_compare(">", a, b), a, b)


def _shuffle(a: ir.Value, b: ir.Value, picks: Any) -> ir.Value:
    return emit().shuffle_vector(a, b, ir.VectorType(INT32, len(picks))(list(picks)))


class Tile(Native):
    """One register per row and `LANES` columns, or a single short register for one column."""

    def __init__(self, parts: list[ir.Value], rows: int, columns: int, mask: bool = False) -> None:
        super().__init__(parts, rows, columns, mask)
        self.rows, self.columns, self.mask = rows, columns, mask

    @classmethod
    def part_types(cls, *traits: Any) -> list[ir.Type]:
        rows, columns, mask = traits
        element = ir.IntType(1) if mask else FLOAT
        if columns == 1:
            return [ir.VectorType(element, rows)]
        return [ir.VectorType(element, LANES)] * (rows * columns // LANES)

    @classmethod
    def common_traits(cls, traits: Any, other: Any) -> Any:
        return traits if other is None else tuple(map(max, traits, other))

    @classmethod
    def convert(cls, value: Any, *traits: Any) -> "Tile":
        """Broadcast a tile or a number to (rows, columns)."""
        tile, (rows, columns, *_) = as_tile(value), traits
        if (tile.rows, tile.columns) == (rows, columns):
            return tile
        if tile.rows not in (1, rows) or tile.columns not in (1, columns):
            raise TypeError(f"Cannot broadcast {tile.rows} x {tile.columns} to {rows} x {columns}.")
        first = tile.parts[0]
        if columns == 1:
            parts = [_shuffle(first, first, [0] * rows)]
        elif tile.columns == 1:
            spread = [_shuffle(first, first, [row] * LANES) for row in range(tile.rows)]
            parts = [part for part in spread for _ in range(columns // LANES)] * (rows // tile.rows)
        else:
            parts = tile.parts * rows
        return Tile(parts, rows, columns, tile.mask)

    def __add__(self, other: Operand) -> "Tile":
        return elementwise(_add, self, other)

    def __sub__(self, other: Operand) -> "Tile":
        return elementwise(_subtract, self, other)

    def __rsub__(self, other: Operand) -> "Tile":
        return elementwise(_subtract, other, self)

    def __mul__(self, other: Operand) -> "Tile":
        return elementwise(_multiply, self, other)

    def __truediv__(self, other: Operand) -> "Tile":
        return elementwise(_divide, self, other)

    def __rtruediv__(self, other: Operand) -> "Tile":
        return elementwise(_divide, other, self)

    def __neg__(self) -> "Tile":
        return elementwise(emit().fneg, self)

    def __lt__(self, other: Operand) -> "Tile":
        return elementwise(partial(_compare, "<"), self, other)

    def __gt__(self, other: Operand) -> "Tile":
        return elementwise(partial(_compare, ">"), self, other)

    def __eq__(self, other: Operand) -> "Tile":  # type: ignore[override]
        return elementwise(partial(_compare, "=="), self, other)

    __radd__ = __add__
    __rmul__ = __mul__


def column_of(numbers: list[ir.Value]) -> Tile:
    register = ir.VectorType(FLOAT, len(numbers))(ir.Undefined)
    for row, number in enumerate(numbers):
        register = emit().insert_element(register, number, INT32(row))
    return Tile([register], len(numbers), 1)


def as_tile(value: Any) -> Tile:
    """Accept a tile, a Python number, or a number that Numba computed."""
    if isinstance(value, Tile):
        return value
    if not isinstance(value, ir.Value):
        return column_of([FLOAT(float(value))])
    narrow = emit().sitofp if isinstance(value.type, ir.IntType) else emit().fptrunc
    return column_of([narrow(value, FLOAT)])


def elementwise(instruction: _Instruction, *operands: Operand) -> Tile:
    tiles = [as_tile(operand) for operand in operands]
    rows, columns = max(tile.rows for tile in tiles), max(tile.columns for tile in tiles)
    parts = list(map(instruction, *(Tile.convert(tile, rows, columns).parts for tile in tiles)))
    return Tile(parts, rows, columns, parts[0].type.element != FLOAT)


@primitive
def zeros() -> Tile:
    """Start a sum. The variable takes the shape of whatever is added to it."""
    return as_tile(0)


@primitive
def ones() -> Tile:
    """Start a product."""
    return as_tile(1)


@primitive
def where(condition: Tile, if_true: Operand, if_false: Operand) -> Tile:
    return elementwise(emit().select, condition, if_true, if_false)


@primitive
def at_least(x: Tile, bound: Operand) -> Tile:
    """The larger of the two, and NaN if x is."""
    return where(x < bound, bound, x)


@primitive
def at_most(x: Tile, bound: Operand) -> Tile:
    return where(x > bound, bound, x)


@primitive
def sqrt(x: Tile) -> Tile:
    return elementwise(lambda a: call_llvm(f"llvm.sqrt.v{a.type.count}f32", a.type, a), x)


def _down(combine: _Instruction, tile: Tile) -> Tile:
    """[rows, LANES] -> [1, LANES]"""
    if tile.columns == 1:  # only while Numba is still inferring the shape of a sum
        return Tile([ir.VectorType(FLOAT, 1)(ir.Undefined)], 1, 1)
    return Tile([reduce(combine, tile.parts)], 1, LANES)


def _across(combine: _Instruction, tile: Tile) -> Tile:
    """[rows, LANES] -> [rows, 1]. Interleaving four rows reduces them for the price of two."""

    def interleave(a: ir.Value, b: ir.Value, low: list[int], high: list[int]) -> ir.Value:
        halves = [[i + quad for quad in range(0, LANES, 4) for i in half] for half in (low, high)]
        return combine(*(_shuffle(a, b, picks) for picks in halves))

    register, *others = Tile.convert(tile, tile.rows, LANES).parts
    if others:
        a, (b, c, d) = register, others
        singly = [0, LANES, 1, LANES + 1], [2, LANES + 2, 3, LANES + 3]
        in_pairs = [0, 1, LANES, LANES + 1], [2, 3, LANES + 2, LANES + 3]
        register = interleave(interleave(a, b, *singly), interleave(c, d, *singly), *in_pairs)
    while (count := register.type.count) > tile.rows:
        halves = range(count // 2), range(count // 2, count)
        register = combine(*(_shuffle(register, register, half) for half in halves))
    return Tile([register], tile.rows, 1)


@primitive
def sum_down(tile: Tile) -> Tile:
    return _down(_add, tile)


@primitive
def product_down(tile: Tile) -> Tile:
    return _down(_multiply, tile)


@primitive
def sum_across(tile: Tile) -> Tile:
    return _across(_add, tile)


@primitive
def max_across(tile: Tile) -> Tile:
    return _across(_larger, tile)
