"""Sums over the batch, which is where a weight's gradient comes from.

The compiled step stores the operands of such a sum. PyTorch then adds up all samples and all steps
at once, so a linear layer's weight gradient is one large product.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ablate.models.compiler import ir
from ablate.models.compiler.ir import Node, Shape
from ablate.models.compiler.values import Operand, Value, aligned


@dataclass(frozen=True)
class Total:
    """`finish` takes each operand as [batch, time, *its shape]; steps past a length are zeros."""

    operands: Sequence[Node]
    finish: Callable[..., Tensor]

    @property
    def is_plain_sum(self) -> bool:
        """If so, the step adds up its one operand over time by itself, in each lane."""
        return self.finish is _sum

    def shape(self, batch: int) -> Shape:
        blanks = [torch.zeros(batch, 0, *each.shape, dtype=torch.float32) for each in self.operands]
        return tuple(self.finish(*blanks).shape)


def summed(value: Value, dims: Iterable[int] | None) -> Value | Total:
    """`value.sum(dims)`, where these may include the batch."""
    if not value.has_batch_in(axes := value.axes(dims)):
        return value.sum(axes)
    return Total([ir.reduce("sum", value.node, axes)], _sum)


def product(left: Value, right: Value) -> Total:
    """[k, groups, n], [k, groups, m] -> [groups, n, m], summed over a k that holds the batch."""
    batch = left.batch or right.batch
    assert batch is not None
    return Total([left.per_sample(batch), right.per_sample(batch)], _product)


def scattered(shape: Shape, indices: Sequence[Value], values: Operand) -> Total:
    """Zeros of `shape`, to which every sample adds `values` at `indices`."""
    nodes, _ = aligned([values, *indices])
    return Total(nodes, partial(_scatter, shape))


def by_sample(value: Node, arrange: Callable[[Tensor], Tensor]) -> Total:
    """The sum over time alone, for a tensor from outside that has a row for each sample."""
    return Total([value], lambda rows: arrange(rows.sum(1)))


def _sum(rows: Tensor) -> Tensor:
    return rows.sum((0, 1))


def _product(left: Tensor, right: Tensor) -> Tensor:
    left, right = left.flatten(0, 2), right.flatten(0, 2)
    if left.shape[1] == 1:
        return left[:, 0].T @ right[:, 0]
    return left.permute(1, 2, 0) @ right.transpose(0, 1)


def _scatter(shape: Shape, values: Tensor, *indices: Tensor) -> Tensor:
    steps = ir.row_major(shape)
    places = torch.stack([i.long() * step for i, step in zip(indices, steps, strict=True)]).sum(0)
    return values.new_zeros(math.prod(shape)).index_add_(0, places.flatten(), values.flatten())
