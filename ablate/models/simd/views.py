"""Vectors and matrices of float32 in memory, and the loops that index them a tile at a time.

    for w in rows(word):            # four rows at a time
        for n in lanes(cells):      # one register of columns at a time
            memory[w, n]            # a [4, LANES] tile
            erase[w], weights[n]    # [4, 1] and [1, LANES], which broadcast against it

They are raw pointers: nothing checks a bound.
"""

# Numba's extension API is only partly typed.
# mypy: disable-error-code="name-defined, no-untyped-call, untyped-decorator"

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl, lower_builtin
from numba.extending import intrinsic, models, register_model

from ablate.models.simd.compiler import LANES, inline
from ablate.models.simd.native import (
    FLOAT,
    INDEX,
    INT32,
    Native,
    NativeType,
    call_llvm,
    emit,
    emitting,
    primitive,
    unwrap,
)
from ablate.models.simd.tiles import ROWS, Operand, Tile, as_tile, column_of

POINTER = FLOAT.as_pointer()


class Lanes(Native):
    """An index that selects `count` adjacent columns, a multiple of the SIMD width."""

    PART_TYPES = (INDEX,)

    def __init__(self, parts: list[ir.Value], count: int) -> None:
        super().__init__(parts, count)
        self.count = count

    @classmethod
    def starting(cls, first: ir.Value, stop: ir.Value, count: int) -> "Lanes":
        return cls([first], count)

    def __add__(self, offset: int) -> "Lanes":
        return Lanes([emit().add(self.parts[0], offset)], self.count)

    __radd__ = __add__


class Rows(Native):
    """An index that selects `count` rows at once. Unless `adjacent`, the last row may repeat."""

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
    """Return the aligned block of `LANES` columns in which the rows `index` cross the diagonal."""
    return Lanes([emit().and_(index.parts[0], INDEX(-LANES))], LANES)


@primitive
def position(index: Lanes | Rows) -> Tile:
    """Return the row or column numbers that an index stands for, as a tile."""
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
    """Make a `range(stop)` for kernels that yields blocks of rows or columns. Needs `stop` > 0."""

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


Row: TypeAlias = int | Rows
Column: TypeAlias = int | Rows | Lanes


def advance(pointer: ir.Value, count: Any) -> ir.Value:
    return emit().gep(pointer, [count], inbounds=True)


def _as_register(pointer: ir.Value, count: int) -> ir.Value:
    return emit().bitcast(pointer, ir.VectorType(FLOAT, count).as_pointer())


def _addresses(starts: list[ir.Value], column: Column) -> list[ir.Value]:
    """Return the pointers to `column` in each row, given the rows' first addresses, `starts`."""
    if isinstance(column, Lanes):
        firsts = [advance(start, column.parts[0]) for start in starts]
        offsets = [INDEX(offset) for offset in range(0, column.count, LANES)]
        return [_as_register(advance(first, i), LANES) for first in firsts for i in offsets]
    offsets = column.parts if isinstance(column, Rows) else [column]
    return [advance(start, offset) for start in starts for offset in offsets]


def _load(starts: list[ir.Value], column: Column) -> Tile:
    loaded = [emit().load(address, align=4) for address in _addresses(starts, column)]
    return (
        Tile(loaded, len(starts), column.count) if isinstance(column, Lanes) else column_of(loaded)
    )


def _store(starts: list[ir.Value], column: Column, value: Operand) -> None:
    addresses = _addresses(starts, column)
    if isinstance(column, Lanes):
        parts = Tile.convert(value, len(starts), column.count).parts
    else:
        parts = Tile.convert(value, len(addresses), 1).parts
        if isinstance(column, Rows) and column.adjacent:
            addresses = [_as_register(addresses[0], column.count)]
        else:
            parts = [emit().extract_element(parts[0], INT32(i)) for i in range(len(addresses))]
    for part, address in zip(parts, addresses, strict=True):
        emit().store(part, address, align=4)


class Vector(Native):
    """A pointer to floats. Indexed by `Lanes` it gives a tile of one row; by `Rows`, one column."""

    PART_TYPES = (POINTER,)

    def __getitem__(self, index: Column) -> Tile:
        return _load(self.parts, index)

    def __setitem__(self, index: Column, value: Operand) -> None:
        _store(self.parts, index, value)


class Matrix(Native):
    """A pointer to rows of floats that lie a fixed stride apart."""

    PART_TYPES = POINTER, INDEX

    def starts(self, row: Row) -> list[ir.Value]:
        pointer, stride = self.parts
        if isinstance(row, Rows) and row.adjacent:
            first = advance(pointer, emit().mul(row.parts[0], stride))
            return [advance(first, emit().mul(INDEX(i), stride)) for i in range(row.count)]
        numbers = row.parts if isinstance(row, Rows) else [row]
        return [advance(pointer, emit().mul(number, stride)) for number in numbers]

    def __getitem__(self, index: tuple[Row, Column]) -> Tile:
        return _load(self.starts(index[0]), index[1])

    def __setitem__(self, index: tuple[Row, Column], value: Operand) -> None:
        _store(self.starts(index[0]), index[1], value)


class Strips(Native):
    """A matrix that is only used in tiles of four rows, and stores each such tile in one piece.

    A loop over it needs one pointer instead of four, and reads one unbroken stream.
    """

    PART_TYPES = POINTER, INDEX

    def _tile(self, row: Rows, column: Lanes) -> tuple[list[ir.Value], Lanes]:
        pointer, stride = self.parts
        strip = advance(pointer, emit().mul(row.parts[0], stride))
        tile = advance(strip, emit().mul(column.parts[0], INDEX(ROWS)))
        return [advance(tile, INDEX(i * LANES)) for i in range(ROWS)], Lanes([INDEX(0)], LANES)

    def __getitem__(self, index: tuple[Rows, Lanes]) -> Tile:
        return _load(*self._tile(*index))

    def __setitem__(self, index: tuple[Rows, Lanes], value: Operand) -> None:
        _store(*self._tile(*index), value)


Grid = TypeVar("Grid", Matrix, Strips)


@primitive
def vector_at(address: int) -> Vector:
    return Vector([emit().inttoptr(address, POINTER)])


@primitive
def as_rows(vector: Vector, stride: int) -> Matrix:
    """View a vector as a matrix whose rows are `stride` apart. With zero, all are the same row."""
    return Matrix([vector.parts[0], stride])


@primitive
def row_of(matrix: Matrix, row: int) -> Vector:
    return Vector(matrix.starts(row))


@primitive
def from_row(matrix: Grid, row: int) -> Grid:
    """Return `matrix[row:]`."""
    pointer, stride = matrix.parts
    return type(matrix)([advance(pointer, emit().mul(row, stride)), stride])


@primitive
def from_column(matrix: Matrix, column: int) -> Matrix:
    """Return `matrix[:, column:]`."""
    return Matrix([advance(matrix.parts[0], column), matrix.parts[1]])


@primitive
def off_diagonal(index: Rows) -> Tile:
    """Return `1 - eye` at the rows `index` and the `LANES` columns around their diagonal."""
    values = [float(i != LANES) for i in range(2 * LANES)]
    table = cgutils.global_constant(
        emit().module, "off_diagonal", ir.ArrayType(FLOAT, len(values))(values)
    )
    lane = emit().and_(index.parts[0], INDEX(LANES - 1))
    first = advance(emit().bitcast(table, POINTER), emit().sub(INDEX(LANES), lane))
    return _load([advance(first, INDEX(-row)) for row in range(ROWS)], register_at(INDEX(0)))


def _first(count: int) -> ir.Value:
    numbers = ir.VectorType(INT32, LANES)
    limit = emit().insert_element(numbers(ir.Undefined), emit().trunc(count, INT32), INT32(0))
    limits = emit().shuffle_vector(limit, limit, numbers(None))
    return emit().icmp_signed("<", numbers(list(range(LANES))), limits)


@primitive
def load_some(vector: Vector, start: int, count: int) -> Tile:
    """Load up to `count` floats from `vector[start:]` into one SIMD register, padded with zeros."""
    address = _as_register(advance(vector.parts[0], start), LANES)
    register = ir.VectorType(FLOAT, LANES)
    name = f"llvm.masked.load.v{LANES}f32.p0"
    return Tile(
        [call_llvm(name, register, address, INT32(4), _first(count), register(None))], 1, LANES
    )


@primitive
def _store_masked(vector: Vector, start: int, count: int, value: Tile) -> None:
    address = _as_register(advance(vector.parts[0], start), LANES)
    (register,) = Tile.convert(value, 1, LANES).parts
    name = f"llvm.masked.store.v{LANES}f32.p0"
    call_llvm(name, ir.VoidType(), register, address, INT32(4), _first(count))


@inline
def store_some(vector: Vector, start: int, count: int, value: Tile) -> None:
    if count >= LANES:  # a masked store is many times slower on AMD's processors
        vector[register_at(start)] = value
    else:
        _store_masked(vector, start, count, value)


@inline
def clear(matrix: Strips, height: int, width: int) -> None:
    for row in rows(height):
        for column in lanes(width):
            matrix[row, column] = 0


@inline
def fill(matrix: Matrix, height: int, width: int, value: float) -> None:
    for row in range(height):
        for column in lanes(width):
            matrix[row, column] = value


@inline
def copy(target: Matrix, source: Matrix, height: int, width: int) -> None:
    for row in range(height):
        for column in lanes(width):
            target[row, column] = source[row, column]


@inline
def add(target: Matrix, source: Matrix, height: int, width: int) -> None:
    for row in range(height):
        for column in lanes(width):
            target[row, column] += source[row, column]
