"""Joining, padding and rearranging, and the gradients of views."""

import math
from collections.abc import Sequence
from itertools import accumulate

from ablate.models.compiler.ir import Strides, row_major
from ablate.models.compiler.rules.table import rule
from ablate.models.compiler.values import (
    Value,
    assemble,
    full,
    overwritten,
    position,
    replaced,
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
    """Windows overlap, so each place in the window is a slice of its own."""
    axis, total = dim % len(shape), full(shape, 0)
    for place in range(size):
        column = grad.narrow(-1, place, 1).reshape(grad.shape[:-1])
        total += slice_backward(column, shape, axis, place, math.prod(shape), step)
    return total
