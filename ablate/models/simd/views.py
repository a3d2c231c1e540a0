"""Vectors and matrices of float32 in memory. They are raw pointers: nothing checks a bound."""

from typing import Any, TypeAlias, TypeVar

from llvmlite import ir
from numba.core import cgutils

from ablate.models.simd.compiler import LANES, inline
from ablate.models.simd.loops import Lanes, Rows, lanes, register_at, rows
from ablate.models.simd.native import FLOAT, INDEX, Native, call_llvm, emit, primitive
from ablate.models.simd.tiles import INT32, ROWS, Operand, Tile, column_of

POINTER = FLOAT.as_pointer()

Row: TypeAlias = int | Rows
Column: TypeAlias = int | Rows | Lanes


def advance(pointer: ir.Value, count: Any) -> ir.Value:
    return emit().gep(pointer, [count], inbounds=True)


def _as_register(pointer: ir.Value, count: int) -> ir.Value:
    return emit().bitcast(pointer, ir.VectorType(FLOAT, count).as_pointer())


def _addresses(starts: list[ir.Value], column: Column) -> list[ir.Value]:
    """Where each register (for `Lanes`) or each number of a tile is, given where its rows start."""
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
    """Indexed by `Lanes` it gives a tile of one row; by `Rows`, a tile of one column."""

    @classmethod
    def part_types(cls, *traits: Any) -> list[ir.Type]:
        return [POINTER]

    def __getitem__(self, index: Column) -> Tile:
        return _load(self.parts, index)

    def __setitem__(self, index: Column, value: Operand) -> None:
        _store(self.parts, index, value)


class Matrix(Native):
    """Rows at a fixed distance from each other."""

    @classmethod
    def part_types(cls, *traits: Any) -> list[ir.Type]:
        return [POINTER, INDEX]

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

    @classmethod
    def part_types(cls, *traits: Any) -> list[ir.Type]:
        return [POINTER, INDEX]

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
    """With a stride of zero, every row is the same."""
    return Matrix([vector.parts[0], stride])


@primitive
def row_of(matrix: Matrix, row: int) -> Vector:
    return Vector(matrix.starts(row))


@primitive
def from_row(matrix: Grid, row: int) -> Grid:
    """`matrix[row:]`"""
    pointer, stride = matrix.parts
    return type(matrix)([advance(pointer, emit().mul(row, stride)), stride])


@primitive
def from_column(matrix: Matrix, column: int) -> Matrix:
    """`matrix[:, column:]`"""
    return Matrix([advance(matrix.parts[0], column), matrix.parts[1]])


@primitive
def off_diagonal(index: Rows) -> Tile:
    """For these rows and the columns `register_around` them: 0 on the diagonal, and else 1."""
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
    """One register from an unpadded vector: at most `count` numbers, then zeros."""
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
