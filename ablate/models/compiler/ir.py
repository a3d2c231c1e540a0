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
    others     elementwise, on arguments of the node's own shape; see `arithmetic`
"""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

Shape: TypeAlias = tuple[int, ...]

LARGEST_WHOLE = 2**24  # float32 holds every whole number up to here

LEAVES = frozenset({"input", "shared", "number", "position"})
LOOPS = frozenset({"reduce", "running", "assemble", "put"})  # these always fill a buffer
BOOLEANS = frozenset({"less", "at_most", "equal", "unequal", "and", "or", "not", "precedes"})
_STEPPED = BOOLEANS | {"floor", "ceil", "trunc", "round"}  # where rounding can change much
_FEW_TERMS = 4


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
    return source if shape == source.shape else node("reduce", [source], shape, kind)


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


def fault_flag(forward: Iterable[Node]) -> Node | None:
    """Return a node that is 1 when a run-time check in the graph fails, or None if it has none."""
    conditions = [each.arguments[1] for each in in_order(forward) if each.op == "checked"]
    failures = [
        view(reduce("max", elementwise("not", [c]), range(len(c.shape))), (), Strides(()))
        for c in conditions
    ]
    return functools.reduce(lambda a, b: elementwise("or", [a, b]), failures) if failures else None


def simplified(forward: list[Node], backward: list[Node]) -> Callable[[Node], Node]:
    """Rewrite the graph with cheaper arithmetic, and return the map from old nodes to new."""
    nodes = in_order([*forward, *backward])
    exact = set(in_order([*forward, *(each for each in nodes if each.op in _STEPPED)]))
    new: dict[Node, Node] = {}
    for old in nodes:
        arguments = [new[each] for each in old.arguments]
        if old.op in ("checked", "below"):
            new[old] = arguments[0]
        elif old.op == "view":
            new[old] = view(arguments[0], old.shape, old.attribute)
        elif old not in exact and (cheaper := _cheaper(old, arguments)):
            new[old] = cheaper
        else:
            new[old] = node(old.op, arguments, old.shape, old.attribute)
    return new.__getitem__


def _cheaper(old: Node, arguments: list[Node]) -> Node | None:
    """Return a cheaper equivalent of `old`, such as x * (1 / y) for a broadcast y, or None."""
    if old.op == "div" and is_broadcast(arguments[1]):
        return _product(arguments[0], elementwise("div", [number(1), arguments[1]]))
    if old.op == "mul":
        return _product(*arguments)
    if old.op == "reduce" and old.attribute == "sum":
        return _sum(arguments[0], old.shape)
    if old.op == "where" and value_of(arguments[1]) == 0:
        return _unless_divisor_is_zero(arguments[0], arguments[2])
    return None


def _product(a: Node, b: Node) -> Node:
    for inner, outer in ((a, b), (b, a)):
        if inner.op == "neg":
            return elementwise("neg", [_product(inner.arguments[0], outer)])
        if inner.op == "mul" and is_broadcast(outer):
            for factor, rest in (inner.arguments, inner.arguments[::-1]):
                if _varying(factor) == _varying(outer):
                    return _product(rest, elementwise("mul", [factor, outer]))
    return elementwise("mul", [a, b])


def _sum(source: Node, shape: Shape) -> Node:
    axes = {axis for axis, size in enumerate(shape) if size != source.shape[axis]}
    if source.op == "neg":
        return elementwise("neg", [_sum(source.arguments[0], shape)])
    if source.op == "mul":
        for factor, rest in (source.arguments, source.arguments[::-1]):
            if not _varying(factor) & axes:
                return _product(_sum(rest, shape), narrowed(factor, shape))
        if _is_sum_of_few_outer_products(source, shape):
            return _written_out(source, shape)
    return reduce("sum", source, axes)


def _is_sum_of_few_outer_products(terms: Node, shape: Shape) -> bool:
    kept = {axis for axis, size in enumerate(shape) if size > 1}
    is_outer = all(kept - _varying(factor) for factor in terms.arguments)
    return is_outer and terms.size <= _FEW_TERMS * math.prod(shape)


def _written_out(terms: Node, shape: Shape) -> Node:
    """Return `terms.sum_to_size(shape)`, for a product node `terms`, unrolled into additions."""
    steps = row_major(terms.shape)
    summed = tuple(size // kept for size, kept in zip(terms.shape, shape, strict=True))
    products = [
        elementwise("mul", [view(f, shape, Strides(steps, start)) for f in terms.arguments])
        for start in Strides(steps).places(summed).ravel().tolist()
    ]
    return functools.reduce(lambda a, b: elementwise("add", [a, b]), products)


def _unless_divisor_is_zero(condition: Node, quotient: Node) -> Node | None:
    """Rewrite where(norm == 0, 0, x / norm) as x * where(norm == 0, 0, 1 / norm), or return None.

    The pattern occurs in a norm's gradient, where x is zero whenever its norm is.
    """
    if quotient.op != "mul" or not is_broadcast(inverse := quotient.arguments[1]):
        return None
    if inverse.op != "view" or origin(inverse).op != "div":
        return None
    divisor = view(origin(inverse).arguments[1], inverse.shape, inverse.attribute)
    if condition is not elementwise("equal", [divisor, number(0)]):
        return None
    kept = elementwise("where", [condition, number(0), inverse])
    return _product(quotient.arguments[0], kept)


def _varying(of: Node) -> set[int]:
    return {axis for axis in range(len(of.shape)) if varies(of, axis)}


def is_broadcast(of: Node) -> bool:
    return any(size > 1 and not varies(of, axis) for axis, size in enumerate(of.shape))
