"""Write LLVM IR: functions, loops, addresses, and the graph's elementwise operations."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from llvmlite import ir as llvm

from ablate.models.simd.compiler import LANES
from ablate.models.simd.native import FLOAT, INDEX, INT32, call_llvm, emit, emitting
from ablate.models.simd.tiles import Tile, log, where, wide_exp

REGISTER = llvm.VectorType(FLOAT, LANES)
POINTER = llvm.PointerType()
WHOLE = llvm.VectorType(INT32, LANES)

_SMALLEST_NORMAL = 2.0**-126


@contextmanager
def function(
    module: llvm.Module, name: str, parameters: Sequence[llvm.Type], *, is_entry: bool = False
) -> Iterator[llvm.Function]:
    """Define an LLVM function, whose body is whatever the `with` block emits.

    Its pointer parameters must not alias, unless they are only read.
    """
    made = llvm.Function(module, llvm.FunctionType(llvm.VoidType(), parameters), name)
    made.attributes.add("nounwind")
    if not is_entry:
        made.linkage = "internal"
        made.attributes.add("noinline")  # one huge function would compile far more slowly
        for parameter in made.args:
            if parameter.type == POINTER:
                parameter.add_attribute("noalias")
    with emitting(llvm.IRBuilder(made.append_basic_block())):
        yield made
        emit().ret_void()


@contextmanager
def counting(
    start: int | llvm.Value, stop: int | llvm.Value, step: int = 1
) -> Iterator[llvm.Value]:
    """Emit `for i in range(start, stop, step)` around the block, and yield i."""
    if isinstance(start, int) and isinstance(stop, int) and len(range(start, stop, step)) == 1:
        yield INDEX(start)
        return
    builder = emit()
    first, end = (INDEX(each) if isinstance(each, int) else each for each in (start, stop))
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", first, end), body, after)
    builder.position_at_end(body)
    counter = builder.phi(INDEX)
    counter.add_incoming(first, before)
    yield counter
    following = builder.add(counter, INDEX(step), flags=["nsw"])
    counter.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, end), body, after)
    builder.position_at_end(after)


def variable(kind: llvm.Type) -> llvm.Value:
    """Allocate a local variable, which LLVM keeps in a register."""
    with emit().goto_entry_block():
        slot = emit().alloca(kind)
    slot.type = POINTER  # The oldest llvmlite would write `ptr*`, which LLVM refuses.
    return slot


def element(pointer: llvm.Value, kind: llvm.Type, index: int | llvm.Value) -> llvm.Value:
    """Return the address of pointer[index], in an array of `kind`."""
    index = INDEX(index) if isinstance(index, int) else index
    return emit().gep(pointer, [index], source_etype=kind)


def read(pointer: llvm.Value, kind: llvm.Type, index: int | llvm.Value = 0) -> llvm.Value:
    return emit().load(element(pointer, kind, index), typ=kind)


def spread(scalar: llvm.Value) -> llvm.Value:
    """Broadcast a scalar to every lane of a SIMD register."""
    kind, picks = llvm.VectorType(scalar.type, LANES), llvm.VectorType(llvm.IntType(32), LANES)
    first = emit().insert_element(kind(llvm.Undefined), scalar, INDEX(0))
    return emit().shuffle_vector(first, first, picks(None))


def constant(value: float) -> llvm.Value:
    return REGISTER([FLOAT(value)] * LANES)


def as_number(x: llvm.Value) -> llvm.Value:
    return x if x.type == REGISTER else emit().select(x, constant(1), constant(0))


def _as_truth(x: llvm.Value) -> llvm.Value:
    return emit().fcmp_unordered("!=", x, constant(0)) if x.type == REGISTER else x


def compute(op: str, rows: Sequence[Sequence[llvm.Value]], attribute: Any) -> list[llvm.Value]:
    """Emit an operation on each row of arguments, with the rows' instructions side by side."""
    if op in ("exp", "log"):
        tile = Tile([as_number(x) for (x,) in rows], len(rows), LANES)
        return (wide_exp(tile) if op == "exp" else _log(tile)).parts
    if op in _LOGIC:
        return [getattr(emit(), _LOGIC[op])(*map(_as_truth, row)) for row in rows]
    if op == "where":
        return [emit().select(_as_truth(c), as_number(a), as_number(b)) for c, a, b in rows]
    if op == "precedes":
        return [_precedes(key, other, _as_truth(wins_ties)) for key, other, wins_ties in rows]
    instruction = partial(_sort_key, attribute) if op == "sort_key" else _INSTRUCTIONS[op]
    return [instruction(*map(as_number, row)) for row in rows]


def _instruction(name: str, *first: str) -> Callable[..., llvm.Value]:
    """Return a function that emits the LLVM instruction `name`, without fast-math flags."""
    return lambda *registers: getattr(emit(), name)(*first, *registers)


def _intrinsic(name: str) -> Callable[..., llvm.Value]:
    return partial(call_llvm, f"llvm.{name}.v{LANES}f32", REGISTER)


def _extreme(relation: str, a: llvm.Value, b: llvm.Value) -> llvm.Value:
    """Emit the maximum (">") or the minimum ("<") of a and b, which is NaN if either is."""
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


def _log(x: Tile) -> Tile:
    is_denormal = x < _SMALLEST_NORMAL
    scaled = log(x * where(is_denormal, _tile(2.0**24), _tile(1)))
    shift = where(is_denormal, _tile(24 * math.log(2)), _tile(0))
    positive = where(x == math.inf, x, scaled - shift)
    return where(x > 0, positive, where(x == 0, _tile(-math.inf), _tile(math.nan)))


def _tile(value: float) -> Tile:
    return Tile([constant(value)], 1, LANES)


def library(name: str, registers: Sequence[llvm.Value], width: int) -> llvm.Value:
    """Emit a call of the scalar C math function `name` on each of the first `width` lanes."""
    results = [
        call_llvm(name, FLOAT, *(emit().extract_element(as_number(x), lane) for x in registers))
        for lane in map(INDEX, range(width))
    ]
    register = spread(results[0])
    for lane in range(1, width):
        register = emit().insert_element(register, results[lane], INDEX(lane))
    return register


def _sort_key(is_descending: bool, x: llvm.Value) -> llvm.Value:
    """Map floats to integer keys that sort in torch's order: -0 equals 0, and NaN is largest."""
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
