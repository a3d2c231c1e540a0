"""Records: named vectors and matrices that share one buffer, placed by a table of offsets.

A record has a number of slots, such as one per sample and step. Each part keeps its own slots
together, so the same part of many slots is one matrix, ready for a matrix product.
"""

from collections.abc import Iterator
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from llvmlite import ir

from ablate.models.simd.native import INDEX, Argument, Native, emit, primitive
from ablate.models.simd.views import POINTER, Matrix, Strips, Vector, advance

_FLOAT_BYTES = 4
_CACHE_LINE = 16  # floats

# Rows that lie a multiple of this many floats apart compete for the same few sets of the cache.
_CONFLICTING_STRIDE = 256

View = TypeVar("View", bound=Native)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class _TableRow(NamedTuple):
    """Where one part of a record lies in the buffer, in floats."""

    offset: int
    slot_size: int
    stride: int


class Record(Native):
    """A struct of vectors and matrices in one buffer. Subclasses declare its fields as `Part`s.

    The buffer holds many instances ("slots"), such as one per time step, and this points at one.
    """

    declared: ClassVar[tuple["Part[Any]", ...]] = ()
    PART_TYPES = POINTER, INDEX.as_pointer(), INDEX  # buffer, table, slot

    @classmethod
    def shapes(cls, sizes: Any, copies: int = 1) -> Iterator[tuple[int, int]]:
        """Yield each field's (rows, columns), nested records' too, looking up names in `sizes`."""
        for part in cls.declared:
            height = copies * (getattr(sizes, part.height) if part.height else 1)
            if issubclass(part.kind, Record):
                yield from part.kind.shapes(
                    getattr(sizes, part.scope) if part.scope else sizes, height
                )
            else:
                yield height, getattr(sizes, part.width) if part.width else 1

    @classmethod
    def table_length(cls) -> int:
        return sum(p.kind.table_length() if issubclass(p.kind, Record) else 1 for p in cls.declared)


class Part(Generic[View]):
    """Declares a field of a record: a `Vector`, a `Matrix`, `Strips` or a nested `Record`.

    `height` and `width` name attributes of a sizes object, and mean 1 if empty. A nested record is
    repeated `height` times, and takes its sizes from the attribute `scope`, if that is given.
    """

    def __init__(
        self, kind: type[View], height: str = "", width: str = "", scope: str = ""
    ) -> None:
        self.kind, self.height, self.width, self.scope = kind, height, width, scope

    def __set_name__(self, owner: type[Record], name: str) -> None:
        self.line = owner.table_length()
        owner.declared += (self,)

    def __get__(self, record: Record, owner: type[Record]) -> View:
        buffer, table, slot = record.parts
        entry = advance(table, INDEX(self.line * len(_TableRow._fields)))
        if issubclass(self.kind, Record):
            return self.kind([buffer, entry, slot])
        offset, slot_size, stride = (_read(entry, i) for i in range(len(_TableRow._fields)))
        start = advance(buffer, emit().add(offset, emit().mul(slot, slot_size)))
        return self.kind([start] if self.kind is Vector else [start, stride])


def _read(table: ir.Value, position: int) -> ir.Value:
    value = emit().load(advance(table, INDEX(position)))
    value.set_metadata("invariant.load", emit().module.add_metadata([]))  # lets it leave loops
    return value


def vector(length: str = "") -> Part[Vector]:
    return Part(Vector, length)


def matrix(height: str, width: str) -> Part[Matrix]:
    return Part(Matrix, height, width)


def strips(height: str, width: str) -> Part[Strips]:
    return Part(Strips, height, width)


def row(width: str) -> Part[Matrix]:
    """Declare a vector field of a `Record`, read as a matrix with a row per record instance.

    `width` names the attribute of the sizes object that gives its length.
    """
    return Part(Matrix, "", width)


AnyRecord = TypeVar("AnyRecord", bound=Record)


@primitive
def at(record: AnyRecord, slot: int) -> AnyRecord:
    return type(record)([*record.parts[:2], slot])


class Placement:
    """The memory layout of `slots` instances of a record type, from byte `start` of a buffer."""

    def __init__(self, kind: type[Record], sizes: Any, slots: int, start: int = 0) -> None:
        entries = []
        offset = start // _FLOAT_BYTES
        for height, width in kind.shapes(sizes):
            stride = width + _CACHE_LINE * (width % _CONFLICTING_STRIDE == 0)
            entries.append(_TableRow(offset, height * stride, stride))
            offset += round_up(slots * height * stride, _CACHE_LINE) + _CACHE_LINE
        self.kind, self.start, self.end = kind, start, offset * _FLOAT_BYTES
        self._table = np.array(entries, np.int64)
        self._table_address = self._table.ctypes.data

    def over(self, buffer: int, slot: int = 0) -> Argument:
        """Return a kernel argument for instance `slot` in the memory at address `buffer`.

        The caller must keep both that memory and this object alive.
        """
        return Argument(self.kind, buffer, self._table_address, slot)
