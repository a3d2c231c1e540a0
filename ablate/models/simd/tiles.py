"""Tiles: small matrices of float32 that live in SIMD registers and broadcast as in NumPy.

A tile has 1 to 4 rows, and either one column or a whole number of registers' worth. Products and
sums may fuse into multiply-adds; no other fast-math liberty is taken, so NaN stays NaN. The
elementary functions are good to a few units in the last place.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

from llvmlite import ir

from ablate.models.simd.compiler import LANES
from ablate.models.simd.native import FLOAT, INT32, Native, call_llvm, emit, primitive

ROWS = 4  # the height of a full tile: four independent chains hide the latency of one

Operand: TypeAlias = "Tile | float"
_Instruction: TypeAlias = Callable[..., ir.Value]

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_ROOT_HALF_BITS = 0x3F3504F3  # sqrt(1/2) as a float32

# Adding this rounds to a whole number, and leaves that number, biased, in the lowest bits.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS + _EXPONENT_BIAS
_LN2_HEAD = 355 / 512  # so short that its whole multiples are exact
_EXP_LIMIT = 88.0  # exp(88) is finite, and exp(-88) comes out as exactly zero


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
    """A small float32 matrix held in SIMD registers, with broadcasting arithmetic operators."""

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
    """Convert a Python or LLVM number to a 1 x 1 tile. A tile is returned as it is."""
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
    """Return a zero to start a sum. The variable takes the shape of whatever is added to it."""
    return as_tile(0)


@primitive
def ones() -> Tile:
    """Return a 1 x 1 tile of one, the initial value of a running product."""
    return as_tile(1)


@primitive
def where(condition: Tile, if_true: Operand, if_false: Operand) -> Tile:
    return elementwise(emit().select, condition, if_true, if_false)


@primitive
def at_least(x: Tile, bound: Operand) -> Tile:
    """Return the larger of `x` and `bound`, and NaN if `x` is."""
    return where(x < bound, bound, x)


@primitive
def at_most(x: Tile, bound: Operand) -> Tile:
    return where(x > bound, bound, x)


@primitive
def sqrt(x: Tile) -> Tile:
    return elementwise(lambda a: call_llvm(f"llvm.sqrt.v{a.type.count}f32", a.type, a), x)


def _down(combine: _Instruction, tile: Tile) -> Tile:
    """Reduce a tile's rows to one: [rows, LANES] -> [1, LANES]."""
    if tile.columns == 1:  # only while Numba is still inferring the shape of a sum
        return Tile([ir.VectorType(FLOAT, 1)(ir.Undefined)], 1, 1)
    return Tile([reduce(combine, tile.parts)], 1, LANES)


def _across(combine: _Instruction, tile: Tile) -> Tile:
    """Reduce each row of a tile with `combine`: [rows, LANES] -> [rows, 1]."""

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


def _polynomial(x: Tile, coefficients: Sequence[float]) -> Tile:
    total = as_tile(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _bits(register: ir.Value) -> ir.Value:
    return emit().bitcast(register, ir.VectorType(INT32, register.type.count))


def _two_to_the(rounded: ir.Value) -> ir.Value:
    bits = _bits(rounded)
    return emit().bitcast(emit().shl(bits, bits.type(_MANTISSA_BITS)), rounded.type)


def _exponent_bits(register: ir.Value) -> ir.Value:
    """Emit, per float, the integer e that puts x / 2^e in [sqrt(1/2), sqrt(2)), for `log`."""
    bits = _bits(register)
    return emit().ashr(emit().sub(bits, bits.type(_ROOT_HALF_BITS)), bits.type(_MANTISSA_BITS))


def _exponent(register: ir.Value) -> ir.Value:
    return emit().sitofp(_exponent_bits(register), register.type)


def _mantissa(register: ir.Value) -> ir.Value:
    exponent = _exponent_bits(register)
    shifted = emit().shl(exponent, exponent.type(_MANTISSA_BITS))
    return emit().bitcast(emit().sub(_bits(register), shifted), register.type)


@primitive
def exp(x: Tile) -> Tile:
    """Compute exp(x) as 2^n exp(r), where x = n ln 2 + r and r suits a short Taylor series."""
    series, rounded = _exp_parts(x, _EXP_LIMIT)
    return series * elementwise(_two_to_the, rounded)


def wide_exp(x: Tile) -> Tile:
    """Compute exp(x) down to the denormals and up to infinity, with 2^n in two halves."""
    series, rounded = _exp_parts(x, 2 * _EXP_LIMIT)
    if LANES == 16:  # AVX-512 has an instruction for it
        return elementwise(_scaled, series, rounded - _ROUNDER)
    half = (rounded - _ROUNDER) * 0.5 + _ROUNDER
    rest = rounded - half + _ROUNDER
    return series * elementwise(_two_to_the, half) * elementwise(_two_to_the, rest)


def _scaled(x: ir.Value, power: ir.Value) -> ir.Value:
    every_lane, usual_rounding = ir.IntType(16)(-1), INT32(4)
    name = "llvm.x86.avx512.mask.scalef.ps.512"
    return call_llvm(name, x.type, x, power, x, every_lane, usual_rounding)


def _exp_parts(x: Tile, limit: float) -> tuple[Tile, Tile]:
    x = at_most(at_least(x, -limit), limit)
    rounded = x * math.log2(math.e) + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HEAD - n * (math.log(2) - _LN2_HEAD)
    return _polynomial(r, [1 / math.factorial(power) for power in range(7)]), rounded


@primitive
def log(x: Tile) -> Tile:
    """Compute log(x) as e ln 2 + 2 artanh((m - 1) / (m + 1)), for a normal x = m 2^e above 0."""
    mantissa = elementwise(_mantissa, x)
    s = (mantissa - 1) / (mantissa + 1)
    series = s * _polynomial(s * s, [2 / power for power in (1, 3, 5, 7)])
    # Taking x apart bit by bit would turn NaN into a number; x * 0 brings it back.
    return elementwise(_exponent, x) * math.log(2) + series + x * 0


@primitive
def sigmoid(x: Tile) -> Tile:
    return 1 / (1 + exp(-x))


@primitive
def tanh(x: Tile) -> Tile:
    return 2 / (1 + exp(-2 * x)) - 1


@primitive
def oneplus(x: Tile) -> Tile:
    return 1 + log(1 + exp(x))


def _step(x: Tile, units: int) -> Tile:
    def add(register: ir.Value) -> ir.Value:
        bits = _bits(register)
        return emit().bitcast(emit().add(bits, bits.type(units)), register.type)

    return elementwise(add, x)


@primitive
def next_up(x: Tile) -> Tile:
    """Return the float32 just above a positive x."""
    return _step(x, 1)


@primitive
def next_down(x: Tile) -> Tile:
    return _step(x, -1)
