"""The instructions of each elementwise operation of the graph, on tiles of registers."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir as llvm

from ablate.models.compiler.emit.building import REGISTER
from ablate.models.simd import functions
from ablate.models.simd.compiler import LANES
from ablate.models.simd.native import FLOAT, INDEX, call_llvm, emit
from ablate.models.simd.tiles import INT32, Tile, elementwise, where

WHOLE = llvm.VectorType(INT32, LANES)

_LARGEST_EXPONENT = 88.0  # `functions.exp` goes no further


def constant(value: float) -> Tile:
    return Tile([REGISTER([FLOAT(value)] * LANES)], 1, LANES)


def as_number(x: Tile) -> Tile:
    return where(x, constant(1), constant(0)) if x.mask else x


def as_truth(x: Tile) -> Tile:
    return x if x.mask else elementwise(partial(emit().fcmp_unordered, "!="), x, constant(0))


def compute(op: str, arguments: list[Tile], attribute: Any) -> Tile:
    if op in _LOGIC:
        return elementwise(getattr(emit(), _LOGIC[op]), *map(as_truth, arguments))
    if op == "where":
        return where(as_truth(arguments[0]), *map(as_number, arguments[1:]))
    if op == "precedes":
        return elementwise(_precedes, *arguments[:2], as_truth(arguments[2]))
    numbers = list(map(as_number, arguments))
    if op in ("exp", "log"):
        return _exp(*numbers) if op == "exp" else _log(*numbers)
    if op in ("library", "sort_key"):
        return elementwise(partial(_library if op == "library" else _sort_key, attribute), *numbers)
    return elementwise(_INSTRUCTIONS[op], *numbers)


def _instruction(name: str, *first: str) -> Callable[..., llvm.Value]:
    """Without leave to contract: the graph says where a product and a sum fuse."""
    return lambda *registers: getattr(emit(), name)(*first, *registers)


def _intrinsic(name: str) -> Callable[..., llvm.Value]:
    return partial(call_llvm, f"llvm.{name}.v{LANES}f32", REGISTER)


def _extreme(relation: str, a: llvm.Value, b: llvm.Value) -> llvm.Value:
    """NaN if either is."""
    best = emit().select(emit().fcmp_ordered(relation, b, a), b, a)
    if isinstance(b, llvm.Constant) and not math.isnan(b.constant[0].constant):
        return best
    return emit().select(emit().fcmp_unordered("uno", b, b), b, best)


_mul_add = _intrinsic("fmuladd")
_LOGIC = {"and": "and_", "or": "or_", "not": "not_"}
_INSTRUCTIONS: dict[str, Callable[..., llvm.Value]] = {
    **{op: _instruction(f"f{op}") for op in ("add", "sub", "mul", "div", "neg")},
    **{op: _intrinsic(op) for op in ("sqrt", "floor", "ceil", "trunc")},
    "abs": _intrinsic("fabs"),
    "round": _intrinsic("nearbyint"),
    "copy": lambda x: x,
    "mul_add": _mul_add,
    "mul_sub": lambda a, b, c: _mul_add(a, b, emit().fneg(c)),
    "sub_mul": lambda a, b, c: _mul_add(emit().fneg(a), b, c),
    "maximum": partial(_extreme, ">"),
    "minimum": partial(_extreme, "<"),
    "less": _instruction("fcmp_ordered", "<"),
    "at_most": _instruction("fcmp_ordered", "<="),
    "equal": _instruction("fcmp_ordered", "=="),
    "unequal": _instruction("fcmp_unordered", "!="),
}


def _exp(x: Tile) -> Tile:
    return where(x > _LARGEST_EXPONENT, constant(math.inf), functions.exp(x))


def _log(x: Tile) -> Tile:
    positive = where(x == math.inf, x, functions.log(x))
    return where(x > 0, positive, where(x == 0, constant(-math.inf), constant(math.nan)))


def _library(name: str, *registers: llvm.Value) -> llvm.Value:
    """A function of the C library, one lane at a time."""
    result = REGISTER(llvm.Undefined)
    for lane in map(INDEX, range(LANES)):
        scalars = [emit().extract_element(register, lane) for register in registers]
        result = emit().insert_element(result, call_llvm(name, FLOAT, *scalars), lane)
    return result


def _sort_key(is_descending: bool, x: llvm.Value) -> llvm.Value:
    """Bits that order as whole numbers the way torch sorts x: both zeros alike, NaN above all."""
    builder = emit()
    bits = builder.bitcast(x, WHOLE)
    size = builder.and_(bits, WHOLE(2**31 - 1))
    key = builder.select(builder.icmp_signed("<", bits, WHOLE(0)), builder.neg(size), size)
    key = builder.select(builder.fcmp_unordered("uno", x, x), WHOLE(2**31 - 2), key)
    return builder.bitcast(builder.neg(key) if is_descending else key, REGISTER)


def _precedes(key: llvm.Value, other: llvm.Value, wins_ties: llvm.Value) -> llvm.Value:
    builder = emit()
    lowered = builder.add(builder.bitcast(key, WHOLE), builder.sext(wins_ties, WHOLE))
    return builder.icmp_signed("<", lowered, builder.bitcast(other, WHOLE))
