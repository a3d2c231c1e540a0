"""`Value`, the symbolic tensor of the lowering rules, and the decorators that register a rule.

A `Value` has the shape that torch gave, and tracks which axis is the batch. Its methods raise
`Declined` for anything that would let one sample see another. So a rule is written as for whole
tensors, and cannot mix samples by mistake.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ablate.models.compiler import ir
from ablate.models.compiler.ir import Node, Shape, Strides
from ablate.models.compiler.notices import mixes_samples

Operand: TypeAlias = "Value | float"

SAMPLE = ir.node("input", (), (), ("sample", 0))  # each sample's place in its batch
F = TypeVar("F", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
COMPOSITES: dict[Any, Callable[..., Any]] = {}


class BatchAxis(NamedTuple):
    """Which axis of a tensor holds the batch of `size` samples.

    The axis may be several flattened together, [outer, size, inner], as in [batch * heads].
    """

    axis: int
    size: int
    inner: int = 1

    def of_one(self, shape: Shape) -> Shape:
        return replaced(shape, self.axis, shape[self.axis] // self.size)

    def stride(self, steps: Shape) -> int:
        return steps[self.axis] * self.inner


def _operator(op: str) -> Callable[["Value", Operand], "Value"]:
    return lambda own, other: apply(op, own, other)


def _reflected(op: str) -> Callable[["Value", Operand], "Value"]:
    return lambda own, other: apply(op, other, own)


@dataclass(frozen=True, eq=False)
class Value:
    """A symbolic tensor: the graph node that computes one sample's slice, and the batch axis."""

    node: Node
    batch: BatchAxis | None = None  # None if all samples share it

    @property
    def shape(self) -> Shape:
        shape, batch = self.node.shape, self.batch
        return replaced(shape, batch.axis, shape[batch.axis] * batch.size) if batch else shape

    @property
    def rank(self) -> int:
        return len(self.node.shape)

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def axes(self, dims: int | Iterable[int] | None) -> list[int]:
        """Return `dims` as sorted axes from 0. As in torch, None or an empty list means all."""
        named = [dims] if isinstance(dims, int) else list(dims or range(self.rank))
        return sorted({self.axis(dim) for dim in named}) if self.rank else []

    def has_batch_in(self, axes: Iterable[int]) -> bool:
        return self.batch is not None and self.batch.axis in axes

    def strided(self, shape: Sequence[int], steps: Sequence[int], offset: int = 0) -> "Value":
        """Return the view that `torch.as_strided` would give of this tensor, if contiguous."""
        shape, strides = tuple(shape), Strides(tuple(steps), offset)
        if self.batch is None or 0 in shape:
            return Value(ir.view(self.node, shape, strides))
        apart = self.batch.stride(ir.row_major(self.shape))
        batch, strides = _for_one_sample(shape, strides, self.batch.size, apart)
        return Value(ir.view(self.node, batch.of_one(shape), strides), batch)

    def reshape(self, shape: Sequence[int]) -> "Value":
        return self.strided(shape, ir.row_major(tuple(shape)))

    def expand(self, shape: Sequence[int]) -> "Value":
        return self.strided(shape, (0,) * (len(shape) - self.rank) + ir.row_major(self.shape))

    def permute(self, order: Sequence[int]) -> "Value":
        steps = ir.row_major(self.shape)
        return self.strided([self.shape[axis] for axis in order], [steps[axis] for axis in order])

    def narrow(self, dim: int, start: int, length: int) -> "Value":
        axis, steps = self.axis(dim), ir.row_major(self.shape)
        return self.strided(replaced(self.shape, axis, length), steps, start * steps[axis])

    def flip(self, dim: int) -> "Value":
        axis, steps = self.axis(dim), ir.row_major(self.shape)
        last = (self.shape[axis] - 1) * steps[axis]
        return self.strided(self.shape, replaced(steps, axis, -steps[axis]), last)

    def unsqueeze(self, dim: int) -> "Value":
        axis = dim % (self.rank + 1)
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def reduce(self, kind: str, dims: int | Iterable[int] | None) -> "Value":
        """Return the sum, prod, max or min over `dims`, which keep size 1."""
        if self.has_batch_in(axes := self.axes(dims)):
            raise mixes_samples()
        return Value(ir.reduce(kind, self.node, axes), self.batch)

    def sum(self, dims: int | Iterable[int] | None) -> "Value":
        return self.reduce("sum", dims)

    def mean(self, dims: int | Iterable[int] | None) -> "Value":
        return self.sum(dims) / self.count(dims)

    def count(self, dims: int | Iterable[int] | None) -> int:
        return math.prod(self.shape[axis] for axis in self.axes(dims))

    def running(self, kind: str, dim: int) -> "Value":
        """Return the cumulative sum or prod along `dim`."""
        if self.has_batch_in([axis := self.axis(dim)]):
            raise mixes_samples()
        if self.count(dim) <= 1:
            return self
        return Value(ir.node("running", [self.node], self.node.shape, (kind, axis)), self.batch)

    def per_sample(self, batch: BatchAxis) -> Node:
        """Return the graph node for one sample's slice along the batch axis `batch`."""
        if self.batch is not None:
            if self.batch != batch:
                raise mixes_samples()
            return self.node
        if self.shape[batch.axis] % (batch.size * batch.inner):
            raise mixes_samples()
        shape = batch.of_one(self.shape)
        if not ir.varies(self.node, batch.axis):
            return ir.narrowed(self.node, shape)
        # A tensor from outside the step with a row for each sample, such as a context to attend to.
        outer = shape[batch.axis] // batch.inner
        split = (*shape[: batch.axis], outer, batch.size, batch.inner, *shape[batch.axis + 1 :])
        one = replaced(split, batch.axis + 1, 1)
        indices = [position_in(one, axis) for axis in range(len(one))]
        indices[batch.axis + 1] = ir.broadcast(SAMPLE, one)
        rows = take_from(self.reshape(split).node, indices)
        return ir.view(rows, shape, Strides(ir.row_major(shape)))

    def __neg__(self) -> "Value":
        return apply("neg", self)

    def __abs__(self) -> "Value":
        return apply("abs", self)

    def __invert__(self) -> "Value":
        return apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("A rule cannot branch on a value. Use where().")

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __truediv__, __rtruediv__ = _operator("div"), _reflected("div")
    __lt__, __gt__ = _operator("less"), _reflected("less")
    __le__, __ge__ = _operator("at_most"), _reflected("at_most")
    __eq__, __ne__ = _operator("equal"), _operator("unequal")  # type: ignore[assignment]
    __and__, __or__ = _operator("and"), _operator("or")


def replaced(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def as_value(operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else Value(ir.number(operand))


def full(shape: Sequence[int], value: float) -> Value:
    return Value(ir.number(value, tuple(shape)))


def position(shape: Sequence[int], axis: int) -> Value:
    """Return a tensor of `shape` that holds each element's index along `axis`."""
    return Value(position_in(tuple(shape), axis))


def position_in(shape: Shape, axis: int) -> Node:
    counter = ir.node("position", (), (shape[axis],)) if shape[axis] > 1 else ir.number(0)
    return ir.view(counter, shape, Strides(replaced((0,) * len(shape), axis, 1)))


def take_from(source: Node, indices: Sequence[Node]) -> Node:
    """Return source[indices], given an index of the result's shape for each axis of `source`."""
    sizes, strides = source.shape, Strides(ir.row_major(source.shape))
    if source.op == "view":
        source, strides = source.arguments[0], source.attribute
    return ir.node("take", [source, *indices], indices[0].shape, ir.Indexing(strides, sizes))


def batch_of(values: Sequence[Value]) -> BatchAxis | None:
    return next((value.batch for value in values if value.batch), None)


def aligned(operands: Iterable[Operand]) -> tuple[list[Node], BatchAxis | None]:
    """Broadcast the operands together. Return their per-sample graph nodes and the batch axis."""
    values = [as_value(operand) for operand in operands]
    shape = np.broadcast_shapes(*(value.shape for value in values))
    values = [value.expand(shape) for value in values]
    batch = batch_of(values)
    return [value.per_sample(batch) if batch else value.node for value in values], batch


def apply(op: str, *operands: Operand, attribute: Hashable = None) -> Value:
    nodes, batch = aligned(operands)
    return Value(ir.elementwise(op, nodes, attribute), batch)


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Value:
    return apply("where", condition, if_true, if_false)


def without_minus_zero(value: Value) -> Value:
    return where(value == 0, 0, value)


def checked(value: Value, condition: Value) -> Value:
    """Return `value` with an assertion that raises `Declined` at run time unless `condition`."""
    return apply("checked", value, condition)


def assemble(shape: Sequence[int], pieces: Sequence[tuple[Value, Strides]]) -> Value:
    """Build a tensor of `shape`, as `cat` does, by writing each piece into it at its strides."""
    shape = tuple(shape)
    pieces = [(piece, strides) for piece, strides in pieces if 0 not in piece.shape]
    sampled = [(piece.batch, strides) for piece, strides in pieces if piece.batch]
    if not sampled:
        return Value(ir.assemble(shape, [(piece.node, strides) for piece, strides in pieces]))
    size, apart = sampled[0][0].size, sampled[0][0].stride(sampled[0][1].steps)
    whole, _ = _for_one_sample(shape, Strides(ir.row_major(shape)), size, apart)
    nodes = []
    for piece, strides in pieces:
        batch, placed = _for_one_sample(piece.shape, strides, size, apart)
        nodes.append((piece.per_sample(batch), placed))
    return Value(ir.assemble(whole.of_one(shape), nodes), whole)


def overwritten(base: Value, piece: Value, strides: Strides) -> Value:
    return assemble(base.shape, [(base, Strides(ir.row_major(base.shape))), (piece, strides)])


def _for_one_sample(
    shape: Shape, strides: Strides, samples: int, apart: int
) -> tuple[BatchAxis, Strides]:
    """Convert a strided view of a batched array to its batch axis and one sample's strides.

    Successive samples start `apart` elements apart. Raises `Declined` unless exactly one axis of
    the view runs over all `samples`, and the other axes stay within one sample.
    """
    period, batch = apart * samples, None
    rounds, rest = divmod(strides.offset, period)
    steps, within = [], []
    for axis, (size, step) in enumerate(zip(shape, strides.steps, strict=True)):
        if size == 1 or step % period == 0:
            steps.append(step // samples)
            continue
        if batch is None and step > 0 and apart % step == 0 and size * step % period == 0:
            batch = BatchAxis(axis, samples, apart // step)
            size = batch.inner
        steps.append(step)
        within.append((size, step))
    sizes, inner_steps = zip(*within, strict=True) if within else ((), ())
    low, high = ir.reach(sizes, Strides(inner_steps, rest))
    if batch is None or low < 0 or high >= apart:
        raise mixes_samples()
    return batch, Strides(tuple(steps), rounds * apart + rest)


def rule(*names: str) -> Callable[[F], F]:
    """Register a function that lowers the named torch operations, such as `add` or `max.dim`."""

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def instead_of(*originals: Any) -> Callable[[F], F]:
    """Register a function to be traced wherever a step calls one of torch's `originals`."""

    def register(function: F) -> F:
        COMPOSITES.update(dict.fromkeys(originals, function))
        return function

    return register
