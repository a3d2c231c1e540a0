"""Rules that move elements: joining, padding, the gradients of views, sorting and indexing."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ablate.models.compiler import ir
from ablate.models.compiler.host import BatchSum, scattered
from ablate.models.compiler.ir import Node, Strides, row_major
from ablate.models.compiler.notices import Declined, mixes_samples
from ablate.models.compiler.values import (
    BatchAxis,
    Operand,
    Value,
    aligned,
    apply,
    as_value,
    assemble,
    batch_of,
    checked,
    full,
    overwritten,
    position,
    position_in,
    replaced,
    rule,
    take_from,
    where,
)


@rule("cat")
def concatenate(pieces: Sequence[Value], dim: int = 0) -> Value:
    pieces = [piece for piece in pieces if piece.shape != (0,)]  # torch skips these
    axis = pieces[0].axis(dim)
    *starts, size = accumulate((piece.shape[axis] for piece in pieces), initial=0)
    shape = replaced(pieces[0].shape, axis, size)
    steps = row_major(shape)
    places = [Strides(steps, start * steps[axis]) for start in starts]
    return assemble(shape, list(zip(pieces, places, strict=True)))


@rule("stack")
def stack(pieces: Sequence[Value], dim: int = 0) -> Value:
    return concatenate([piece.unsqueeze(dim) for piece in pieces], dim)


@rule("flip")
def flip(x: Value, dims: Sequence[int]) -> Value:
    for dim in dims:
        x = x.flip(dim)
    return x


@rule("roll")
def roll(x: Value, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value:
    if not dims:
        return roll(x.reshape([x.count(None)]), shifts, [0])
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.count(dim)
        kept = -shift % size
        x = concatenate([x.narrow(dim, kept, size - kept), x.narrow(dim, 0, kept)], dim)
    return x


@rule("repeat")
def repeat(x: Value, counts: Sequence[int]) -> Value:
    x = x.expand((1,) * (len(counts) - x.rank) + x.shape)
    shape = [size for pair in zip(counts, x.shape, strict=True) for size in pair]
    return x.strided(shape, [each for step in row_major(x.shape) for each in (0, step)])


@rule("constant_pad_nd")
def pad(x: Value, widths: Sequence[int], value: float = 0) -> Value:
    for back, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis = x.rank - 1 - back
        kept = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        left, right = (full(replaced(x.shape, axis, max(n, 0)), value) for n in (before, after))
        x = concatenate([left, kept, right], axis)
    return x


@rule("tril")
def lower_triangle(x: Value, diagonal: int = 0) -> Value:
    return where(_above_diagonal(x) <= diagonal, x, 0)


@rule("triu")
def upper_triangle(x: Value, diagonal: int = 0) -> Value:
    return where(_above_diagonal(x) >= diagonal, x, 0)


def _above_diagonal(x: Value) -> Value:
    return position(x.shape[-2:], 1) - position(x.shape[-2:], 0)


@rule("slice_backward")
def slice_backward(
    grad: Value, shape: Sequence[int], dim: int, start: int, end: int, step: int
) -> Value:
    axis, steps = grad.axis(dim), row_major(tuple(shape))
    first = slice(start, end).indices(shape[axis])[0]
    placed = Strides(replaced(steps, axis, steps[axis] * step), first * steps[axis])
    return overwritten(full(shape, 0), grad, placed)


@rule("select_backward")
def select_backward(grad: Value, shape: Sequence[int], dim: int, index: int) -> Value:
    index %= shape[dim]
    return slice_backward(grad.unsqueeze(dim), shape, dim, index, index + 1, 1)


@rule("diagonal_backward")
def diagonal_backward(
    grad: Value, shape: Sequence[int], offset: int, first: int, second: int
) -> Value:
    steps, axes = row_major(tuple(shape)), (first % len(shape), second % len(shape))
    others = [step for axis, step in enumerate(steps) if axis not in axes]
    start = offset * steps[second] if offset >= 0 else -offset * steps[first]
    placed = Strides((*others, steps[first] + steps[second]), start)
    return overwritten(full(shape, 0), grad, placed)


@rule("diag_embed")
def diagonal_matrix(x: Value, offset: int = 0, first: int = -2, second: int = -1) -> Value:
    shape = list(x.shape[:-1])
    for axis in sorted(dim % (x.rank + 1) for dim in (first, second)):
        shape.insert(axis, x.shape[-1] + abs(offset))
    return diagonal_backward(x, shape, offset, first, second)


@rule("unfold_backward")
def unfold_backward(grad: Value, shape: Sequence[int], dim: int, size: int, step: int) -> Value:
    """Return the gradient of `Tensor.unfold`'s input, summing over the overlapping windows."""
    axis, total = dim % len(shape), full(shape, 0)
    for place in range(size):
        column = grad.narrow(-1, place, 1).reshape(grad.shape[:-1])
        total += slice_backward(column, shape, axis, place, math.prod(shape), step)
    return total


@rule("stable sort")
def stable_sort(
    x: Value, dim: int = -1, descending: bool = False, stable: bool = True
) -> tuple[Value, Value]:
    """Sort stably, by counting for each element how many others precede it."""
    axis, size = x.axis(dim), x.count(dim)
    keys = apply("sort_key", x, attribute=descending)
    own, other = keys.unsqueeze(axis + 1), keys.unsqueeze(axis)
    pairs = replaced(own.shape, axis + 1, size)
    is_earlier = position(pairs, axis + 1) < position(pairs, axis)
    ranks = apply("precedes", other, own, is_earlier).sum(axis + 1).reshape(x.shape)
    places = _along(x.rank, axis, below(ranks, size))
    blank = full(x.shape, 0)
    return put(blank, places, x), below(put(blank, places, position(x.shape, axis)), size)


@rule("sort in torch")
def sort_in_torch(
    x: Value, dim: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Value, Value]:
    return top_in_torch(x, None, dim, descending)


@rule("topk in torch")
def top_in_torch(
    x: Value, count: int | None, dim: int = -1, largest: bool = True, in_order: bool = True
) -> tuple[Value, Value]:
    """Have torch's own kernel find the order, which is the one way to break ties as it does."""
    if x.has_batch_in([axis := x.axis(dim)]):
        raise mixes_samples()
    own = x.node.shape
    if x.count(dim) <= 1 or count == 0 or 0 in own:
        return top(x, x.count(dim) if count is None else count, dim, largest)
    sizes = math.prod(own[:axis]), own[axis], math.prod(own[axis + 1 :])
    keys, shape = ir.node("copy", [x.node], own), replaced(own, axis, count or own[axis])
    order = ir.node("order", [keys], shape, ir.Ordering(*sizes, count, largest, in_order))
    indices = below(Value(order, x.batch), own[axis])
    return gather(Value(keys, x.batch), dim, indices), indices


@rule("sort")
def sort(
    x: Value, dim: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Value, Value]:
    return top(x, x.count(dim), dim, descending)


@rule("topk")
def top(
    x: Value, count: int, dim: int = -1, largest: bool = True, in_order: bool = True
) -> tuple[Value, Value]:
    """Find the first `count` by a stable sort, and give the call to the loop if a tie matters."""
    if not in_order:
        raise Declined("uses topk with sorted=False, whose order torch leaves open")
    values, indices = stable_sort(x, dim, largest)
    results = [values.narrow(dim, 0, count), indices.narrow(dim, 0, count)]
    if (pairs := min(count, x.count(dim) - 1)) > 0:
        a, b = values.narrow(dim, 0, pairs), values.narrow(dim, 1, pairs)
        are_distinct = ((a != b) & ((a == a) | (b == b))).reduce("min", dim)
        results = [checked(each, are_distinct) for each in results]
    return results[0], below(results[1], x.count(dim))


@rule("gather")
def gather(x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    return take(x, _along(x.rank, x.axis(dim), index))


@rule("scatter.src", "scatter.value")
def scatter(base: Value, dim: int, index: Value, values: Operand) -> Value:
    return put(base, _along(base.rank, base.axis(dim), index), _cut(values, index))


@rule("scatter_add")
def scatter_add(base: Value, dim: int, index: Value, values: Value) -> Value | BatchSum:
    return _added(base, _along(base.rank, base.axis(dim), index), _cut(values, index))


@rule("index")
def index(x: Value, indices: Sequence[Value | None]) -> Value:
    return take(x, _advanced(x.shape, indices))


@rule("index_put")
def index_put(
    base: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value | BatchSum:
    places = _advanced(base.shape, indices)
    return _added(base, places, values) if accumulate else put(base, places, values)


@rule("index_select")
def index_select(x: Value, dim: int, rows: Value) -> Value:
    return take(x, _rows(x.shape, x.axis(dim), rows))


@rule("index_add")
def index_add(
    base: Value, dim: int, rows: Value, values: Value, alpha: float = 1
) -> Value | BatchSum:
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
) -> Value | BatchSum:
    tokens, width = tokens.unsqueeze(-1), grad.shape[-1]
    places = [tokens, position([width], 0)]
    return _added(full([count, width], 0), places, where(tokens == padding, 0, grad))


def _added(base: Value, indices: Sequence[Value], values: Operand) -> Value | BatchSum:
    """Scatter-add `values` into `base` at `indices`.

    If all samples add into one `base`, as for an embedding's gradient, the result is a `BatchSum`,
    which PyTorch computes after the time loop.
    """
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
    """Cut `values` to the shape of `index`, since `scatter` ignores those beyond it."""
    if not isinstance(values, Value):
        return values
    return values.strided(index.shape, row_major(values.shape))


def _advanced(shape: ir.Shape, indices: Sequence[Value | None]) -> list[Value]:
    """Convert NumPy-style advanced `indices` (None for `:`) to an index per axis of `shape`."""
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
        is_natural = ir.origin(each.node).op in ("position", "below")
        places[axis] = each if is_natural else where(each < 0, each + shape[axis], each)
    return [places[axis] for axis in range(len(shape))]


def below(index: Value, size: int) -> Value:
    """Mark `index` as known to hold whole numbers from 0 to size - 1, so that it needs no check."""
    return apply("below", index, attribute=size)


def in_range(index: Value, size: int) -> Value:
    """Return `index` with a run-time check that it is below `size`, unless that is known."""
    origin = ir.origin(index.node)
    known = {"below": origin.attribute, "position": origin.size}.get(origin.op)
    if (known is not None and known <= size) or ir.value_of(origin) == 0:
        return index
    return checked(index, (index >= 0) & (index < size))


def take(source: Value, indices: Sequence[Value]) -> Value:
    """Return source[indices], given an index for every axis. The indices broadcast."""
    nodes, batch = _of_one_sample(source, indices, [])
    return Value(take_from(source.node, nodes), batch)


def put(base: Value, indices: Sequence[Value], values: Operand, accumulate: bool = False) -> Value:
    """Return a copy of `base`, with base[indices] set to `values`, or increased by them."""
    values = as_value(values)
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    along = batch_of([values.expand(shape), *(index.expand(shape) for index in indices)])
    if base.batch is None and along is not None:
        axis = axis_that_follows(base, indices, along)
        if axis is None:
            raise mixes_samples()
        base = Value(base.per_sample(own := along._replace(axis=axis)), own)
    (*nodes, written), _ = _of_one_sample(base, indices, [values])
    own_shape = base.node.shape
    lookup = ir.Indexing(Strides(row_major(own_shape)), own_shape, accumulate)
    return Value(ir.node("put", [base.node, written, *nodes], own_shape, lookup), base.batch)


def axis_that_follows(base: Value, indices: Sequence[Value], batch: BatchAxis) -> int | None:
    """Return the axis of `base` indexed by `arange(batch)`, as in `base[arange(n), i]`, or None."""
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    own_rows = position_in(shape, batch.axis)
    for axis, index in enumerate(indices):
        if index.expand(shape).node is own_rows and base.shape[axis] == shape[batch.axis]:
            return axis
    return None


def _of_one_sample(
    source: Value, indices: Sequence[Value], others: Sequence[Value]
) -> tuple[list[Node], BatchAxis | None]:
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    safe = [in_range(index, size) for index, size in zip(indices, source.shape, strict=True)]
    operands = [each.expand(shape) for each in (*safe, *others)]
    if source.batch is None:
        return aligned(operands)

    rows = operands[source.batch.axis]
    axes = [axis for axis in range(len(shape)) if rows.node is position_in(shape, axis)]
    if not axes or shape[axes[0]] != source.shape[source.batch.axis]:
        raise mixes_samples()
    batch = source.batch._replace(axis=axes[0])
    own_rows = position_in(batch.of_one(shape), batch.axis)
    return [
        own_rows if place == source.batch.axis else each.per_sample(batch)
        for place, each in enumerate(operands)
    ], batch
