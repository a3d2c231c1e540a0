"""Elementary functions of tiles, good to a few units in the last place of float32."""

import math
from collections.abc import Sequence

from llvmlite import ir

from ablate.models.simd.native import emit, primitive
from ablate.models.simd.tiles import INT32, Tile, as_tile, at_least, at_most, elementwise

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_ROOT_HALF_BITS = 0x3F3504F3  # sqrt(1/2) as a float32

# Adding this rounds to a whole number, and leaves that number, biased, in the lowest bits.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS + _EXPONENT_BIAS
_LN2_HEAD = 355 / 512  # so short that its whole multiples are exact
_EXP_LIMIT = 88.0  # exp(88) is finite, and exp(-88) comes out as exactly zero


def _polynomial(x: Tile, coefficients: Sequence[float]) -> Tile:
    """Horner's rule; the constant term comes first."""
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
    """The whole e for which register / 2^e lies between sqrt(1/2) and sqrt(2)."""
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
    """2^n exp(r), where x = n ln 2 + r and r is small enough for a short Taylor series."""
    x = at_most(at_least(x, -_EXP_LIMIT), _EXP_LIMIT)
    rounded = x * math.log2(math.e) + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HEAD - n * (math.log(2) - _LN2_HEAD)
    series = _polynomial(r, [1 / math.factorial(power) for power in range(7)])
    return series * elementwise(_two_to_the, rounded)


@primitive
def log(x: Tile) -> Tile:
    """e ln 2 + 2 artanh((m - 1) / (m + 1)), where x = m 2^e is positive and not denormal."""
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
    """The float32 just above a positive x."""
    return _step(x, 1)


@primitive
def next_down(x: Tile) -> Tile:
    return _step(x, -1)
