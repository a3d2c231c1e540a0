"""What the rules compute with: a tensor of the whole batch, held as one sample's node.

A `Value` has the shape that torch gave, and knows where in that shape the batch lies. Every method
keeps track of it, and declines whatever would let one sample see another. So a rule is written as
for whole tensors, and cannot mix samples by mistake.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from ablate.models.compiler import ir
from ablate.models.compiler.declined import mixes_samples
from ablate.models.compiler.ir import Node, Shape, Strides

Operand: TypeAlias = "Value | float"

SAMPLE = ir.node("input", (), (), ("sample", 0))  # each sample's place in its batch


class BatchAxis(NamedTuple):
    """Axis `axis` runs over [any number, `size` samples, `inner`], flattened."""

    axis: int
    size: int
    inner: int = 1

    def of_one(self, shape: Shape) -> Shape:
        return replaced(shape, self.axis, shape[self.axis] // self.size)

    def stride(self, steps: Shape) -> int:
        return steps[self.axis] * self.inner


@dataclass(frozen=True, eq=False)
class Value:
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
        """As torch reads them: none, or an empty list, means all."""
        named = [dims] if isinstance(dims, int) else list(dims or range(self.rank))
        return sorted({self.axis(dim) for dim in named}) if self.rank else []

    def has_batch_in(self, axes: Iterable[int]) -> bool:
        return self.batch is not None and self.batch.axis in axes

    def strided(self, shape: Sequence[int], steps: Sequence[int], offset: int = 0) -> "Value":
        """`as_strided`, as if this were contiguous. Every other view is made of it."""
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
        """The sum, prod, max or min. Reduced axes keep size 1."""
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
        """The cumulative sum or prod."""
        if self.has_batch_in([axis := self.axis(dim)]):
            raise mixes_samples()
        if self.count(dim) <= 1:
            return self
        return Value(ir.node("running", [self.node], self.node.shape, (kind, axis)), self.batch)

    def per_sample(self, batch: BatchAxis) -> Node:
        """This sample's part, if the batch lies at `batch`."""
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

    def __add__(self, other: Operand) -> "Value":
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> "Value":
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> "Value":
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> "Value":
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> "Value":
        return apply("div", other, self)

    def __neg__(self) -> "Value":
        return apply("neg", self)

    def __abs__(self) -> "Value":
        return apply("abs", self)

    def __lt__(self, other: Operand) -> "Value":
        return apply("less", self, other)

    def __le__(self, other: Operand) -> "Value":
        return apply("at_most", self, other)

    def __gt__(self, other: Operand) -> "Value":
        return apply("less", other, self)

    def __ge__(self, other: Operand) -> "Value":
        return apply("at_most", other, self)

    def __eq__(self, other: Operand) -> "Value":  # type: ignore[override]
        return apply("equal", self, other)

    def __ne__(self, other: Operand) -> "Value":  # type: ignore[override]
        return apply("unequal", self, other)

    def __and__(self, other: Operand) -> "Value":
        return apply("and", self, other)

    def __or__(self, other: Operand) -> "Value":
        return apply("or", self, other)

    def __invert__(self) -> "Value":
        return apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("A rule cannot branch on a value. Use where().")

    __radd__ = __add__
    __rmul__ = __mul__


def replaced(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def as_value(operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else Value(ir.number(operand))


def full(shape: Sequence[int], value: float) -> Value:
    return Value(ir.number(value, tuple(shape)))


def position(shape: Sequence[int], axis: int) -> Value:
    """Each element's index along `axis`."""
    return Value(position_in(tuple(shape), axis))


def position_in(shape: Shape, axis: int) -> Node:
    counter = ir.node("position", (), (shape[axis],)) if shape[axis] > 1 else ir.number(0)
    return ir.view(counter, shape, Strides(replaced((0,) * len(shape), axis, 1)))


def take_from(source: Node, indices: Sequence[Node]) -> Node:
    """source[indices], with one index of the result's shape for each axis of `source`."""
    sizes, strides = source.shape, Strides(ir.row_major(source.shape))
    if source.op == "view":
        source, strides = source.arguments[0], source.attribute
    return ir.node("take", [source, *indices], indices[0].shape, ir.Lookup(strides, sizes))


def aligned(operands: Iterable[Operand]) -> tuple[list[Node], BatchAxis | None]:
    """Broadcast, and return one sample's part of each."""
    values = [as_value(operand) for operand in operands]
    shape = np.broadcast_shapes(*(value.shape for value in values))
    values = [value.expand(shape) for value in values]
    batch = next((value.batch for value in values if value.batch), None)
    return [value.per_sample(batch) if batch else value.node for value in values], batch


def apply(op: str, *operands: Operand, attribute: Hashable = None) -> Value:
    nodes, batch = aligned(operands)
    return Value(ir.elementwise(op, nodes, attribute), batch)


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Value:
    return apply("where", condition, if_true, if_false)


def checked(value: Value, condition: Value) -> Value:
    """`value`, for which the compiled code is right only while `condition` holds."""
    return apply("checked", value, condition)


def assemble(shape: Sequence[int], pieces: Sequence[tuple[Value, Strides]]) -> Value:
    """A contiguous tensor, with each piece written at its strides. Together they must fill it."""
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
    """Follow a view of an array whose samples lie `apart` elements from each other.

    A place in that array is (round x samples + sample) x apart + rest. Exactly one axis of the view
    must run over all the samples, and the rest must never spill into the next sample's.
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
