"""Emit the copies between tensors, which have a row for each sample, and a group's buffers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir as llvm

from ablate.models.compiler.emit.instructions import (
    POINTER,
    REGISTER,
    counting,
    element,
    function,
    read,
    spread,
)
from ablate.models.compiler.emit.registers import MASK, load, store, transposed
from ablate.models.simd.compiler import LANES
from ablate.models.simd.native import FLOAT, INDEX, call_llvm, emit

_FLAGS = llvm.IntType(LANES)  # a bit for each lane
_NO = llvm.IntType(1)(0)


class Rows(NamedTuple):
    """Rows of `size` floats in a tensor, one for each sample of a group."""

    tensor: llvm.Value  # if it is null, it loads as zeros and nothing is stored
    first: llvm.Value
    gap: llvm.Value
    size: int

    @property
    def exists(self) -> llvm.Value:
        return emit().icmp_unsigned("!=", emit().ptrtoint(self.tensor, INDEX), INDEX(0))

    def of(self, sample: llvm.Value) -> llvm.Value:
        return element(self.tensor, FLOAT, emit().add(self.first, emit().mul(sample, self.gap)))


class OneByOne:
    """Moves samples that each have their own memory."""

    at_once = 1

    def __init__(self, lengths: llvm.Value, samples: int) -> None:
        self._lengths, self._samples = lengths, samples
        self.sample = INDEX(0)

    @contextmanager
    def each(self, relation: str, step: llvm.Value) -> Iterator[None]:
        """Emit the block for the samples whose `length <relation> step`, such as `>`."""
        with counting(0, self._samples) as self.sample:
            length = read(self._lengths, INDEX, self.sample)
            with emit().if_then(emit().icmp_signed(relation, length, step)):
                yield

    def load(self, buffer: llvm.Value, rows: Rows, keeps_others: bool) -> None:
        with emit().if_else(rows.exists) as (given, absent):
            with given:
                copy(buffer, rows.of(self.sample), rows.size)
            with absent:
                clear(buffer, rows.size)

    def store(self, buffer: llvm.Value, rows: Rows) -> None:
        with emit().if_then(rows.exists):
            copy(rows.of(self.sample), buffer, rows.size)

    def append(self, buffer: llvm.Value, rows: Rows) -> None:
        """Write the first `at_once` rows."""
        copy(rows.of(INDEX(0)), buffer, rows.size)

    def add(self, buffer: llvm.Value, total: llvm.Value, size: int) -> None:
        """Add a buffer to `total`, which is laid out like it and has room for whole registers."""
        with counting(0, size, LANES) as first:
            term, own = (element(each, FLOAT, first) for each in (buffer, total))
            store(emit().fadd(load(own, 1, LANES), load(term, 1, LANES)), own, 1, LANES)


class Interleaved:
    """Moves samples that each have a lane, with the same methods as `OneByOne`.

    A lane keeps computing after its sequence ends, but those results are ignored. It loads from
    the row `zeros`, and stores to the row `unread`.
    """

    at_once = LANES
    sample = INDEX(0)

    def __init__(self, lengths: llvm.Value, zeros: llvm.Value, unread: llvm.Value) -> None:
        self._lengths = emit().load(lengths, typ=llvm.VectorType(INDEX, LANES), align=8)
        self._zeros, self._unread = zeros, unread
        self._chosen = _FLAGS(0)

    @contextmanager
    def each(self, relation: str, step: llvm.Value) -> Iterator[None]:
        mask = emit().icmp_signed(relation, self._lengths, spread(step))
        self._chosen = emit().bitcast(mask, _FLAGS)
        with emit().if_then(emit().icmp_unsigned("!=", self._chosen, _FLAGS(0))):
            yield

    def load(self, buffer: llvm.Value, rows: Rows, keeps_others: bool) -> None:
        given = emit().select(rows.exists, self._chosen, _FLAGS(0))
        written = self._chosen if keeps_others else _FLAGS(-1)
        _move(_into_lanes, buffer, rows, given, self._zeros, written)

    def store(self, buffer: llvm.Value, rows: Rows) -> None:
        with emit().if_then(rows.exists):
            _move(_out_of_lanes, buffer, rows, self._chosen, self._unread, self._chosen)

    def append(self, buffer: llvm.Value, rows: Rows) -> None:
        _move(_out_of_lanes, buffer, rows, _FLAGS(-1), self._unread, self._chosen)

    def add(self, buffer: llvm.Value, total: llvm.Value, size: int) -> None:
        mask = emit().bitcast(self._chosen, MASK)
        with counting(0, size) as index:
            term = emit().select(mask, read(buffer, REGISTER, index), REGISTER(None))
            added = emit().fadd(read(total, REGISTER, index), term)
            emit().store(added, element(total, REGISTER, index))


def copy(target: llvm.Value, source: llvm.Value, size: int) -> None:
    call_llvm("llvm.memcpy.p0.p0.i64", llvm.VoidType(), target, source, INDEX(4 * size), _NO)


def clear(target: llvm.Value, size: int) -> None:
    zero = llvm.IntType(8)(0)
    call_llvm("llvm.memset.p0.i64", llvm.VoidType(), target, zero, INDEX(4 * size), _NO)


_Columns = Callable[[llvm.Value, list[llvm.Value], llvm.Value, int], None]


def _move(
    columns: _Columns,
    buffer: llvm.Value,
    rows: Rows,
    having: llvm.Value,
    spare: llvm.Value,
    chosen: llvm.Value,
) -> None:
    """Emit a call that moves all columns of `rows`, for the lanes `chosen`.

    Only the lanes `having` a row use it, and the others use the row `spare`.
    """
    module, width = emit().module, min(rows.size, LANES)
    name = f"{columns.__name__}_{width}"
    if name not in module.globals:
        parameters = [POINTER, POINTER, INDEX, INDEX, _FLAGS, POINTER, _FLAGS]
        with function(module, name, parameters) as made:
            own, first_row, gap, size, flags, other, mask = made.args
            builder, flags = emit(), emit().bitcast(flags, MASK)
            starts = [
                builder.select(
                    builder.extract_element(flags, lane),
                    element(first_row, FLOAT, builder.mul(gap, lane)),
                    other,
                )
                for lane in map(INDEX, range(LANES))
            ]
            last = builder.sub(size, INDEX(width))
            with counting(0, size, LANES) as column:  # the last block may overlap the one before
                first = builder.select(builder.icmp_signed("<", column, last), column, last)
                addresses = [element(start, FLOAT, first) for start in starts]
                columns(
                    element(own, REGISTER, first), addresses, builder.bitcast(mask, MASK), width
                )
    arguments = [buffer, rows.of(INDEX(0)), rows.gap, INDEX(rows.size), having, spare, chosen]
    emit().call(module.globals[name], arguments)


def _into_lanes(buffer: llvm.Value, rows: list[llvm.Value], mask: llvm.Value, width: int) -> None:
    for column, new in enumerate(transposed([load(row, 1, width) for row in rows])[:width]):
        register = emit().select(mask, new, read(buffer, REGISTER, column))
        emit().store(register, element(buffer, REGISTER, column))


def _out_of_lanes(buffer: llvm.Value, rows: list[llvm.Value], mask: llvm.Value, width: int) -> None:
    columns = [read(buffer, REGISTER, column) for column in range(width)]
    columns = [emit().select(mask, each, REGISTER(None)) for each in columns]
    for row, register in zip(rows, transposed((columns * LANES)[:LANES]), strict=True):
        store(register, row, 1, width)
