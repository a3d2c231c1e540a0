"""Sorting, gathering and scattering."""

from collections.abc import Sequence

import numpy as np

from ablate.models.compiler import ir
from ablate.models.compiler.declined import Declined, mixes_samples
from ablate.models.compiler.indexing import axis_that_follows, batch_of, below, put, take
from ablate.models.compiler.rules.table import rule
from ablate.models.compiler.totals import Total, scattered
from ablate.models.compiler.values import Operand, Value, apply, full, position, replaced, where


@rule("sort")
def sort(
    x: Value, dim: int = -1, descending: bool = False, stable: bool = True
) -> tuple[Value, Value]:
    """An element's rank is the number of those that precede it. Ties keep their order."""
    axis, size = x.axis(dim), x.count(dim)
    keys = apply("sort_key", x, attribute=descending)
    own, other = keys.unsqueeze(axis + 1), keys.unsqueeze(axis)
    pairs = replaced(own.shape, axis + 1, size)
    is_earlier = position(pairs, axis + 1) < position(pairs, axis)
    ranks = apply("precedes", other, own, is_earlier).sum(axis + 1).reshape(x.shape)
    places = _along(x.rank, axis, below(ranks, size))
    blank = full(x.shape, 0)
    return put(blank, places, x), below(put(blank, places, position(x.shape, axis)), size)


@rule("topk")
def top(
    x: Value, count: int, dim: int = -1, largest: bool = True, in_order: bool = True
) -> tuple[Value, Value]:
    if not in_order:
        raise Declined("uses topk with sorted=False, whose order torch leaves open")
    values, indices = sort(x, dim, largest)
    return values.narrow(dim, 0, count), indices.narrow(dim, 0, count)


@rule("gather")
def gather(x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    return take(x, _along(x.rank, x.axis(dim), index))


@rule("scatter.src", "scatter.value")
def scatter(base: Value, dim: int, index: Value, values: Operand) -> Value:
    return put(base, _along(base.rank, base.axis(dim), index), _cut(values, index))


@rule("scatter_add")
def scatter_add(base: Value, dim: int, index: Value, values: Value) -> Value | Total:
    return _added(base, _along(base.rank, base.axis(dim), index), _cut(values, index))


@rule("index")
def index(x: Value, indices: Sequence[Value | None]) -> Value:
    return take(x, _advanced(x.shape, indices))


@rule("index_put")
def index_put(
    base: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value | Total:
    places = _advanced(base.shape, indices)
    return _added(base, places, values) if accumulate else put(base, places, values)


@rule("index_select")
def index_select(x: Value, dim: int, rows: Value) -> Value:
    return take(x, _rows(x.shape, x.axis(dim), rows))


@rule("index_add")
def index_add(base: Value, dim: int, rows: Value, values: Value, alpha: float = 1) -> Value | Total:
    return _added(base, _rows(base.shape, base.axis(dim), rows), alpha * values)


@rule("index_copy")
def index_copy(base: Value, dim: int, rows: Value, values: Operand) -> Value:
    return put(base, _rows(base.shape, base.axis(dim), rows), values)


@rule("index_fill")
def index_fill(base: Value, dim: int, rows: Value, value: Operand) -> Value:
    return index_copy(base, dim, where(rows < 0, rows + base.count(dim), rows), value)


@rule("embedding")
def embedding(
    table: Value, tokens: Value, padding: int = -1, by_frequency: bool = False, sparse: bool = False
) -> Value:
    if by_frequency or sparse:
        raise Declined("uses an embedding whose gradient is sparse or scaled by frequency")
    return take(table, [tokens.unsqueeze(-1), position(table.shape[1:], 0)])


@rule("embedding_dense_backward")
def embedding_backward(
    grad: Value, tokens: Value, count: int, padding: int, by_frequency: bool
) -> Value | Total:
    tokens, width = tokens.unsqueeze(-1), grad.shape[-1]
    places = [tokens, position([width], 0)]
    return _added(full([count, width], 0), places, where(tokens == padding, 0, grad))


def _added(base: Value, indices: Sequence[Value], values: Operand) -> Value | Total:
    """If the samples add to one shared table, this is the gradient of that table."""
    shape = np.broadcast_shapes(*(each.shape for each in indices))
    batch = batch_of([each.expand(shape) for each in (values, *indices) if isinstance(each, Value)])
    if base.batch or batch is None or axis_that_follows(base, indices, batch) is not None:
        return put(base, indices, values, accumulate=True)
    if ir.value_of(base.node) != 0:
        raise mixes_samples()
    return scattered(base.shape, indices, values)


def _along(rank: int, axis: int, index: Value) -> list[Value]:
    return [index if each == axis else position(index.shape, each) for each in range(rank)]


def _rows(shape: ir.Shape, axis: int, rows: Value) -> list[Value]:
    count = rows.count(None)
    column = rows.reshape(replaced((1,) * len(shape), axis, count))
    return _along(len(shape), axis, column.expand(replaced(shape, axis, count)))


def _cut(values: Operand, index: Value) -> Operand:
    """`scatter` ignores the values that reach beyond its index."""
    if not isinstance(values, Value):
        return values
    return values.strided(index.shape, ir.row_major(values.shape))


def _advanced(shape: ir.Shape, indices: Sequence[Value | None]) -> list[Value]:
    """NumPy's rule: the indices' shape replaces their axes if these are neighbours, else leads."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    common = np.broadcast_shapes(*(each.shape for each in given.values()))
    free = [axis for axis in range(len(shape)) if axis not in given]
    before = min(given) if max(given) - min(given) < len(given) else 0
    sizes = [shape[axis] for axis in free]
    result = (*sizes[:before], *common, *sizes[before:])

    places = {}
    for place, axis in enumerate(free):
        places[axis] = position(result, place if place < before else place + len(common))
    for axis, each in given.items():
        each = each.reshape(each.shape + (1,) * (len(free) - before))
        origin = each.node.arguments[0] if each.node.op == "view" else each.node
        is_natural = origin.op in ("position", "below")
        places[axis] = each if is_natural else where(each < 0, each + shape[axis], each)
    return [places[axis] for axis in range(len(shape))]
