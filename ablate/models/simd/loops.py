"""Loops whose index stands for several rows or columns, so that indexing with it gives a tile.

for w in rows(word):            # four rows at a time
    for n in lanes(cells):      # one register of columns at a time
        memory[w, n]            # a [4, LANES] tile
        erase[w], weights[n]    # [4, 1] and [1, LANES], which broadcast against it
"""

# Numba's extension API is only partly typed.
# mypy: disable-error-code="name-defined, no-untyped-call, untyped-decorator"

from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl, lower_builtin
from numba.extending import intrinsic, models, register_model

from ablate.models.simd.compiler import LANES
from ablate.models.simd.native import (
    FLOAT,
    INDEX,
    Native,
    NativeType,
    call_llvm,
    emit,
    emitting,
    primitive,
    unwrap,
)
from ablate.models.simd.tiles import ROWS, Tile, as_tile


class Lanes(Native):
    """Adjacent columns that fill a whole number of registers."""

    def __init__(self, parts: list[ir.Value], count: int) -> None:
        super().__init__(parts, count)
        self.count = count

    @classmethod
    def part_types(cls, *traits: Any) -> list[ir.Type]:
        return [INDEX]

    @classmethod
    def starting(cls, first: ir.Value, stop: ir.Value, count: int) -> "Lanes":
        return cls([first], count)

    def __add__(self, offset: int) -> "Lanes":
        return Lanes([emit().add(self.parts[0], offset)], self.count)

    __radd__ = __add__


class Rows(Native):
    """A few row numbers. Unless they are `adjacent`, the last may repeat."""

    def __init__(self, parts: list[ir.Value], count: int, adjacent: bool) -> None:
        super().__init__(parts, count, adjacent)
        self.count, self.adjacent = count, adjacent

    @classmethod
    def part_types(cls, *traits: Any) -> list[ir.Type]:
        return [INDEX for _ in range(traits[0])]

    @classmethod
    def starting(cls, first: ir.Value, stop: ir.Value, count: int, adjacent: bool) -> "Rows":
        numbers = [emit().add(first, INDEX(row), flags=["nsw"]) for row in range(count)]
        if not adjacent:
            last = emit().sub(stop, INDEX(1))
            numbers[1:] = [call_llvm("llvm.smin.i64", INDEX, row, last) for row in numbers[1:]]
        return cls(numbers, count, adjacent)

    def __add__(self, offset: int) -> "Rows":
        return Rows([emit().add(row, offset) for row in self.parts], self.count, self.adjacent)

    def __mul__(self, factor: int) -> "Rows":
        return Rows([emit().mul(row, factor) for row in self.parts], self.count, False)


@primitive
def register_at(column: int) -> Lanes:
    return Lanes([column], LANES)


@primitive
def register_around(index: Rows) -> Lanes:
    """The register of columns that includes those numbered like these rows."""
    return Lanes([emit().and_(index.parts[0], INDEX(-LANES))], LANES)


@primitive
def position(index: Lanes | Rows) -> Tile:
    """The numbers that an index of `lanes` or `rows` stands for."""
    if isinstance(index, Lanes):
        offsets = Tile([ir.VectorType(FLOAT, LANES)(list(map(float, range(LANES))))], 1, LANES)
    else:
        offsets = Tile([ir.VectorType(FLOAT, ROWS)(list(map(float, range(ROWS))))], ROWS, 1)
    return as_tile(index.parts[0]) + offsets


class _LoopType(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self, index: NativeType) -> None:
        super().__init__(f"loop of {index}", index)


@register_model(_LoopType)
class _LoopModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _LoopType) -> None:
        counter_and_stop = ir.LiteralStructType([INDEX.as_pointer(), INDEX])
        super().__init__(manager, numba_type, counter_and_stop)


@lower_builtin("iternext", _LoopType)
@iternext_impl(RefType.UNTRACKED)
def _advance(context: Any, builder: ir.IRBuilder, signature: Any, values: Any, result: Any) -> None:
    index = signature.args[0].yield_type
    counter, stop = cgutils.unpack_tuple(builder, values[0], 2)
    first = builder.load(counter)
    result.set_valid(builder.icmp_signed("<", first, stop))
    with emitting(builder):
        result.yield_(unwrap(index.kind.starting(first, stop, *index.traits)))
    builder.store(builder.add(first, INDEX(index.traits[0]), flags=["nsw"]), counter)


Index = TypeVar("Index", Lanes, Rows)


def _start(builder: ir.IRBuilder, first: ir.Value, stop: ir.Value) -> ir.Value:
    # Tiles are unrolled already, and most loops are too short to repay any more of it.
    builder.function.attributes.add("optsize")
    return cgutils.make_anonymous_struct(builder, [cgutils.alloca_once_value(builder, first), stop])


@intrinsic
def _rows_between(context: Any, first: types.Type, stop: types.Type) -> Any:
    signature = _LoopType(NativeType(Rows, ROWS, True))(types.int64, types.int64)
    return signature, lambda context, builder, signature, values: _start(builder, *values)


def loop(kind: type[Index], *traits: Any) -> Callable[[int], Iterator[Index]]:
    """Make a counterpart of `range(stop)` that yields indices of this kind. `stop` is positive."""

    def start(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        builder.assume(builder.icmp_signed(">", values[0], INDEX(0)))
        return _start(builder, INDEX(0), values[0])

    def declare(context: Any, stop: types.Type) -> Any:
        return _LoopType(NativeType(kind, *traits))(types.int64), start

    return cast(Callable[[int], Iterator[Index]], intrinsic(declare))


# `stop` is a padded size, so every column or row exists.
lanes = loop(Lanes, LANES)
rows = loop(Rows, ROWS, True)
rows_between = cast(Callable[[int, int], Iterator[Rows]], _rows_between)  # may be empty

# For samples and heads, of which there may be any number. The last group repeats its last member,
# which computes and stores the same values again: harmless, as long as nothing sums down it.
groups = loop(Rows, ROWS, False)
