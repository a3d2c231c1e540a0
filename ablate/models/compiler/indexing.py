"""Reading and writing `Value`s at indices that depend on the data."""

from collections.abc import Sequence

import numpy as np

from ablate.models.compiler import ir
from ablate.models.compiler.declined import mixes_samples
from ablate.models.compiler.ir import Node, Strides
from ablate.models.compiler.values import (
    BatchAxis,
    Operand,
    Value,
    apply,
    as_value,
    checked,
    position_in,
    take_from,
)


def below(index: Value, size: int) -> Value:
    """Vouch that `index` holds whole numbers from 0 to size - 1."""
    return apply("below", index, attribute=size)


def in_range(index: Value, size: int) -> Value:
    """`index`, checked as the step runs unless its range is known."""
    origin = index.node.arguments[0] if index.node.op == "view" else index.node
    known = {"below": origin.attribute, "position": origin.size}.get(origin.op)
    if (known is not None and known <= size) or ir.value_of(origin) == 0:
        return index
    return checked(index, (index >= 0) & (index < size))


def take(source: Value, indices: Sequence[Value]) -> Value:
    """source[indices], with an index for every axis. The indices broadcast."""
    nodes, batch = _of_one_sample(source, indices, [])
    return Value(take_from(source.node, nodes), batch)


def put(base: Value, indices: Sequence[Value], values: Operand, accumulate: bool = False) -> Value:
    """A copy of `base`, with base[indices] set to `values`, or increased by them."""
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
    lookup = ir.Lookup(Strides(ir.row_major(own_shape)), own_shape, accumulate)
    return Value(ir.node("put", [base.node, written, *nodes], own_shape, lookup), base.batch)


def batch_of(values: Sequence[Value]) -> BatchAxis | None:
    return next((value.batch for value in values if value.batch), None)


def axis_that_follows(base: Value, indices: Sequence[Value], batch: BatchAxis) -> int | None:
    """The axis of `base` on which each sample indexes its own rows, if there is one."""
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
        batch = batch_of(operands)
        return [each.per_sample(batch) if batch else each.node for each in operands], batch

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
