"""The Python loop over time. It says what `scan` means, and runs whatever cannot be compiled."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from ablate.errors import InputError
from ablate.models.compiler.trees import (
    Outline,
    Tree,
    flatten,
    map_tensors,
    ordered_like,
    unflatten,
)

Cell: TypeAlias = Callable[[Tree, Tree], tuple[Tree, Tree]]


def loop(cell: Cell, inputs: Tree, state: Tree, lengths: Tensor | None) -> tuple[Tree, Tree]:
    sequences, outline = flatten(inputs)
    batch, time = sequences[0].shape[:2]
    steps, running = time, None
    if lengths is not None:
        steps = max(int(lengths.max()), 1)
        running = (torch.arange(time) < lengths.cpu()[:, None]).to(sequences[0].device)
        sequences = [_choose(running, each, any_real_step(each, lengths)) for each in sequences]

    outputs: list[list[Tensor]] = []
    outputs_outline: Outline = None
    for step, x in enumerate(zip(*(each.unbind(1)[:steps] for each in sequences), strict=True)):
        if running is None:
            y, state = call(cell, unflatten(x, outline), state)
        else:
            y, state = _advance(cell, unflatten(x, outline), state, running[:, step])
        leaves, outputs_outline = flatten(ordered_like(y, outputs_outline))
        outputs.append(leaves)

    columns = list(zip(*outputs, strict=True))
    if not all(is_batch(column[0], batch) for column in columns):
        raise InputError(f"Each output of the cell must be a tensor of shape [{batch}, ...].")
    stacked = unflatten((_padded(column, time) for column in columns), outputs_outline)
    if running is not None:
        stacked = map_tensors(lambda y: _choose(running, y, y.new_zeros(())), stacked)
    return stacked, state


def any_real_step(sequences: Tensor, lengths: Tensor) -> Tensor:
    """To stand in for padding, which may hold anything. NaN would reach the gradients."""
    longest = int(lengths.argmax())
    first = sequences[longest, 0].detach()
    return first if lengths[longest] else torch.zeros_like(first)


def call(cell: Cell, x: Tree, state: Tree) -> tuple[Tree, Tree]:
    result = cell(x, state)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputError(
            f"{name_of(cell)} must return (output, state), not {type(result).__name__}. "
            "If the two are the same tensor, return it twice."
        )
    return result[0], result[1]


def name_of(cell: Cell) -> str:
    return getattr(cell, "__qualname__", type(cell).__name__).rpartition("<locals>.")[2]


def is_batch(value: object, batch: int) -> bool:
    return isinstance(value, Tensor) and value.shape[:1] == (batch,)


def _padded(steps: tuple[Tensor, ...], time: int) -> Tensor:
    return torch.stack([*steps, *[torch.zeros_like(steps[0])] * (time - len(steps))], 1)


def _choose(running: Tensor, value: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(running[(..., *[None] * (value.ndim - running.ndim))], value, otherwise)


def _advance(cell: Cell, x: Tree, state: Tree, running: Tensor) -> tuple[Tree, Tree]:
    """A step that only the running sequences take. The cell may change its copy of the state."""
    old, outline = flatten(state)
    y, after = call(cell, x, map_tensors(Tensor.clone, state))
    new, outline = flatten(ordered_like(after, outline))
    shapes = [[getattr(each, "shape", None) for each in leaves] for leaves in (new, old)]
    if shapes[0] != shapes[1] or not all(is_batch(each, len(running)) for each in new):
        raise InputError(
            f"With lengths, the state must be tensors of shape [{len(running)}, ...] that keep "
            "their shapes from the first state on, so that a finished sequence can keep its own."
        )
    return y, unflatten((_choose(running, *pair) for pair in zip(new, old, strict=True)), outline)
