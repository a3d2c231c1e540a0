"""The graph of one sample's step. Every element is a float32, and every shape is fixed.

Booleans are 0 and 1, and whole numbers are exact up to 2^24. Equal nodes are one object.

    input      attribute names a buffer that the driver fills
    shared     a flat array that all samples share, such as a weight; attribute is its number
    number     one value everywhere
    position   0, 1, 2, ...
    view       its source, read at `Strides`
    reduce     attribute is sum, prod, max or min; the reduced axes keep size 1
    running    a cumulative sum or prod along an axis
    assemble   its arguments, each written at its own `Strides`, later ones on top
    take       source[indices], where each index counts in its own stride
    put        a copy of base, with base[indices] set to, or increased by, values
    order      the indices that torch's own sort or topk gives; attribute is an `Ordering`
    others     elementwise, on arguments of the node's own shape; see `arithmetic`
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

Shape: TypeAlias = tuple[int, ...]

LARGEST_WHOLE = 2**24  # float32 holds every whole number up to here

LEAVES = frozenset({"input", "shared", "number", "position"})
LOOPS = frozenset({"reduce", "running", "assemble", "put", "order"})  # these always fill a buffer
BOOLEANS = frozenset({"less", "at_most", "equal", "unequal", "and", "or", "not", "precedes"})


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: str
    arguments: tuple["Node", ...]
    shape: Shape
    attribute: Any

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.op}{list(self.shape)}"


class Strides(NamedTuple):
    """The layout of a view: [i, j, ...] lies at offset + i steps[0] + j steps[1] + ..."""

    steps: Shape
    offset: int = 0

    def over(self, shape: Shape) -> "Strides":
        """Normalise the strides for comparison, by zeroing those of `shape`'s axes of size 1."""
        steps = tuple(step * (size > 1) for step, size in zip(self.steps, shape, strict=True))
        return Strides(steps, self.offset)

    def places(self, shape: Shape) -> NDArray[np.int64]:
        grids = np.indices(shape, sparse=True)
        start = np.full(shape, self.offset)
        return sum((step * grid for step, grid in zip(self.steps, grids, strict=True)), start)


class Indexing(NamedTuple):
    """How a gather (`take`) or scatter (`put`) addresses memory: each axis's stride and size."""

    strides: Strides
    sizes: Shape
    accumulates: bool = False


class Ordering(NamedTuple):
    """A call of torch's `sort` or `topk` on the middle axis of an array [outer, size, inner]."""

    outer: int
    size: int
    inner: int
    kept: int | None  # None for `sort`
    is_descending: bool
    is_sorted: bool


_nodes: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def node(op: str, arguments: Sequence[Node], shape: Shape, attribute: Hashable = None) -> Node:
    key = op, tuple(arguments), tuple(shape), attribute
    return _nodes.setdefault(key, Node(*key))


def number(value: float, shape: Shape = ()) -> Node:
    return node("number", (), shape, float(value).hex())  # which tells -0.0 from 0.0


def value_of(constant: Node) -> float | None:
    return float.fromhex(constant.attribute) if constant.op == "number" else None


def row_major(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape))


def origin(of: Node) -> Node:
    """Return the node that `of` is a view of, or `of` itself if it is not a view."""
    return of.arguments[0] if of.op == "view" else of


def varies(of: Node, axis: int) -> bool:
    if of.op == "view":
        return bool(of.attribute.steps[axis])
    return of.op != "number" and of.shape[axis] > 1


def view(source: Node, shape: Shape, strides: Strides) -> Node:
    strides = strides.over(shape)
    if 0 in shape:
        return number(value_of(source) or 0, shape)
    if source.op == "number":
        return node("number", (), shape, source.attribute)
    if shape == source.shape and strides == Strides(row_major(shape)):
        return source
    if source.op == "view" and (composed := _through(source, shape, strides)):
        return view(source.arguments[0], shape, composed)
    if source.op == "assemble" and (piece := _within_a_piece(source, shape, strides)):
        return piece
    return node("view", [source], shape, strides)


def broadcast(source: Node, shape: Shape) -> Node:
    return view(source, shape, Strides((0,) * (len(shape) - len(source.shape)) + _own(source)))


def narrowed(source: Node, shape: Shape) -> Node:
    """Return the view `source[:shape[0], :shape[1], ...]`."""
    return view(source, shape, Strides(_own(source)))


def unviewed(of: Node) -> Node:
    """Return the node that `of` merely reshapes, or `of` itself if it is no such view."""
    return of.arguments[0] if _is_reshape(of) else of


def by_axis(source: Shape, shape: Shape, strides: Strides) -> list[Strides] | None:
    """Express a view's index on each axis of its source as an affine function of its own indices.

    `source` is the source's shape. Return None if that is impossible, as when axes are flattened.
    """
    units = row_major(source)
    starts = [int(start) for start in np.unravel_index(strides.offset, source)]
    steps = [[0] * len(shape) for _ in source]
    for own, step in enumerate(strides.steps):
        if step:
            axis = next((a for a, unit in enumerate(units) if unit and step % unit == 0), None)
            if axis is None:
                return None
            steps[axis][own] = step // units[axis]
    for start, row, size in zip(starts, steps, source, strict=True):
        low, high = reach(shape, Strides(tuple(row), start))
        if low < 0 or high >= size:
            return None
    return [Strides(tuple(row), start) for row, start in zip(steps, starts, strict=True)]


def reach(shape: Shape, strides: Strides) -> tuple[int, int]:
    """Return the lowest and the highest offset that a view touches."""
    spans = [step * (size - 1) for step, size in zip(strides.steps, shape, strict=True)]
    low, high = (sum(pick(span, 0) for span in spans) for pick in (min, max))
    return strides.offset + low, strides.offset + high


def combined(weights: Strides, indices: Sequence[Strides], rank: int) -> Strides:
    """Return the strides at which `rank` nested loops walk through a strided array.

    `weights` are the array's strides. `indices` give its index on each axis, as an affine function
    of the loop counters.
    """
    terms = list(zip(weights.steps, indices, strict=True))
    steps = tuple(sum(weight * index.steps[v] for weight, index in terms) for v in range(rank))
    return Strides(steps, weights.offset + sum(weight * index.offset for weight, index in terms))


def elementwise(op: str, arguments: Sequence[Node], attribute: Hashable = None) -> Node:
    """Return the node of an elementwise operation, computed once along axes that do not vary."""
    shape = tuple(np.broadcast_shapes(*(each.shape for each in arguments)))
    arguments = [broadcast(each, shape) for each in arguments]
    if simpler := _without_no_op(op, arguments):
        return simpler
    needed = tuple(
        size if any(varies(each, axis) for each in arguments) else min(size, 1)
        for axis, size in enumerate(shape)
    )
    if 0 in shape:
        return number(0, shape)
    result = node(op, [narrowed(each, needed) for each in arguments], needed, attribute)
    return broadcast(result, shape)


def reduce(kind: str, source: Node, axes: Iterable[int]) -> Node:
    axes = set(axes)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
    if source.size == 0:
        return number(kind == "prod", shape)
    if shape == source.shape:
        return source
    # Along a kept axis that the source is broadcast over, every result is the same.
    needed = [
        n if axis in axes or varies(source, axis) else 1 for axis, n in enumerate(source.shape)
    ]
    once = tuple(map(min, shape, needed))
    return broadcast(node("reduce", [narrowed(source, tuple(needed))], once, kind), shape)


def assemble(shape: Shape, pieces: Iterable[tuple[Node, Strides]]) -> Node:
    kept: list[tuple[Node, Strides]] = []
    for piece, strides in pieces:
        placed = strides.over(piece.shape)
        if piece.size == math.prod(shape):
            kept = []  # it hides all before it
        if not kept and piece.op == "assemble" and placed == Strides(_own(piece)):
            kept = list(zip(piece.arguments, piece.attribute, strict=True))
        elif piece.size:
            kept.append((piece, placed))
    if not kept:
        return number(0, shape)
    if len(kept) == 1 and (whole := _fitted(_inverse(*kept[0], shape))):
        return view(kept[0][0], shape, whole)
    nodes, places = zip(*kept, strict=True)
    return node("assemble", nodes, shape, places)


def in_order(roots: Iterable[Node]) -> list[Node]:
    """Return every node that `roots` need, each after its arguments."""
    done: dict[Node, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        each, is_ready = pending.pop()
        if is_ready:
            done.setdefault(each)
        elif each not in done:
            pending += [(each, True), *((child, False) for child in reversed(each.arguments))]
    return list(done)


def _own(of: Node) -> Shape:
    return row_major(of.shape)


def _is_reshape(of: Node) -> bool:
    return of.op == "view" and of.attribute == Strides(_own(of)) and of.size == of.arguments[0].size


def _through(inner: Node, shape: Shape, strides: Strides) -> Strides | None:
    """Collapse a view (`shape`, `strides`) of the view `inner` into one, or None if impossible."""
    if inner.attribute.steps == _own(inner):
        return Strides(strides.steps, strides.offset + inner.attribute.offset)
    if (indices := by_axis(inner.shape, shape, strides)) is not None:
        return combined(inner.attribute, indices, len(shape))
    return _fitted(inner.attribute.places(inner.shape).ravel()[strides.places(shape)])


def _within_a_piece(source: Node, shape: Shape, strides: Strides) -> Node | None:
    wanted = strides.places(shape)
    for piece, placed in zip(source.arguments[::-1], source.attribute[::-1], strict=True):
        places = np.asarray(_inverse(piece, placed, source.shape).ravel()[wanted])
        if (places >= 0).any():
            within = _fitted(places) if (places >= 0).all() else None
            return within and view(piece, shape, within)
    return None


def _inverse(piece: Node, placed: Strides, shape: Shape) -> NDArray[np.int64]:
    """Map each element of an array of `shape` to the flat index of `piece` that fills it, or -1.

    `piece` is written into the array at the strides `placed`.
    """
    places = np.full(math.prod(shape), -1)
    places[placed.places(piece.shape).ravel()] = np.arange(piece.size)
    return places.reshape(shape)


def _fitted(places: NDArray[np.int64]) -> Strides | None:
    places = np.asarray(places)
    offset = int(places.flat[0])
    steps = tuple(int(places.flat[unit]) - offset for unit in row_major(places.shape))
    strides = Strides(steps, offset)
    return strides if np.array_equal(strides.places(places.shape), places) else None


def _without_no_op(op: str, arguments: list[Node]) -> Node | None:
    """Simplify an identity such as x * 1 or x + 0, or return None if the operation is not one."""
    values = [value_of(each) for each in arguments]
    if (op in ("mul", "div") and values[1] == 1) or (op in ("add", "sub") and values[1] == 0):
        return arguments[0]
    if (op == "mul" and values[0] == 1) or (op == "add" and values[0] == 0):
        return arguments[1]
    if op == "where" and values[0] is not None:
        return arguments[1 if values[0] else 2]
    if op == "neg" and values[0] is not None:
        return number(-values[0], arguments[0].shape)
    return None


def is_broadcast(of: Node) -> bool:
    return any(size > 1 and not varies(of, axis) for axis, size in enumerate(of.shape))
