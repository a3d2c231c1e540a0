"""A call of `scan` as a Python loop over time, which defines the result and is the fallback."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from ablate.errors import InputError
from ablate.models.compiler.notices import Declined
from ablate.models.compiler.trees import (
    Tree,
    TreeSpec,
    flatten,
    map_tensors,
    ordered_like,
    unflatten,
)

Cell: TypeAlias = Callable[[Tree, Tree], tuple[Tree, Tree]]


class ScanRequest(NamedTuple):
    """The arguments of one call of `scan`, checked and flattened."""

    cell: Cell
    inputs: list[Tensor]
    inputs_spec: TreeSpec
    state: list[Any]
    state_spec: TreeSpec
    lengths: Tensor | None
    wants_state: bool = True  # if not, None stands for the last state

    @classmethod
    def of(cls, cell: Cell, inputs: Tree, state: Tree, lengths: Any) -> "ScanRequest":
        sequences, inputs_spec = flatten(inputs)
        sizes = {each.shape[:2] if isinstance(each, Tensor) else () for each in sequences}
        size = sizes.pop() if len(sizes) == 1 else ()
        if len(size) < 2 or 0 in size:
            found = [
                list(e.shape) if isinstance(e, Tensor) else type(e).__name__ for e in sequences
            ]
            raise InputError(
                "scan takes inputs of shape [batch, time, ...] with at least one step, not "
                f"{', '.join(map(str, found)) or 'none'}."
            )
        return cls(cell, sequences, inputs_spec, *flatten(state), checked_lengths(lengths, *size))

    @property
    def batch(self) -> int:
        return self.inputs[0].shape[0]

    @property
    def time(self) -> int:
        return self.inputs[0].shape[1]

    def looped(self) -> tuple[Tree, Tree]:
        """Run the call as a Python loop, and return the outputs and the last state."""
        inputs = unflatten(self.inputs, self.inputs_spec)
        state = unflatten(self.state, self.state_spec)
        outputs, state = loop(self.cell, inputs, state, self.lengths)
        return outputs, ordered_like(state, self.state_spec) if self.wants_state else None

    def with_tensors(self, tensors: Sequence[Tensor]) -> "ScanRequest":
        """Return a copy whose inputs and state are replaced by `tensors`, in that order."""
        count = len(self.inputs)
        return self._replace(inputs=list(tensors[:count]), state=list(tensors[count:]))

    def signature(self) -> Hashable:
        """Return the cache key for tracing this call: its shapes, dtypes and autograd mode."""
        inputs = [(e.shape[2:], e.dtype, e.device, e.requires_grad) for e in self.inputs]
        state = [(each.shape, each.dtype, each.device) for each in self.state]
        outlines = self.inputs_spec, self.state_spec
        modes = torch.is_grad_enabled(), torch.get_default_dtype(), self.wants_state
        return self.batch, *modes, *outlines, *inputs, *state

    def layout(self) -> Hashable:
        """Return the order of each argument's axes in memory, in which dropout draws its mask."""
        strides = [each.stride() for each in self.state]
        strides += [each.stride()[:1] + each.stride()[2:] for each in self.inputs]
        return tuple([tuple(sorted(range(len(own)), key=own.__getitem__)) for own in strides])

    def possible_state_axes(self) -> list[list[int]]:
        """Guess the batch axis of each state tensor, and return the candidate lists, best first.

        The first axis of the batch's size is tried first, then axis 1 as in nn.LSTM's state.
        """
        if not all(self.batch in each.shape for each in self.state):
            raise Declined("has a part of its state without a batch axis")
        first = [each.shape.index(self.batch) for each in self.state]
        is_layered = [e.ndim == 3 and e.shape[:2] == (self.batch, self.batch) for e in self.state]
        second = [axis + is_so for axis, is_so in zip(first, is_layered, strict=True)]
        return [first] if first == second else [first, second]


def checked_lengths(lengths: Any, batch: int, time: int) -> Tensor | None:
    if lengths is None:
        return None
    try:
        given = torch.as_tensor(lengths)
    except (TypeError, ValueError, RuntimeError):
        given = torch.empty(0)
    if given.shape != (batch,) or given.is_floating_point() or given.dtype == torch.bool:
        raise InputError(f"lengths must hold {batch} whole numbers, one per sequence.")
    if not all(0 <= length <= time for length in given.tolist()):
        raise InputError(f"lengths must lie between 0 and {time}, not {given.tolist()}.")
    return given


def loop(cell: Cell, inputs: Tree, state: Tree, lengths: Tensor | None) -> tuple[Tree, Tree]:
    sequences, spec = flatten(inputs)
    batch, time = sequences[0].shape[:2]
    steps, running = time, None
    if lengths is not None:
        steps = max(int(lengths.max()), 1)
        device = sequences[0].device
        running = torch.arange(time, device=device) < lengths.to(device)[:, None]
        sequences = [_choose(running, each, padding_filler(each, lengths)) for each in sequences]

    outputs: list[list[Tensor]] = []
    outputs_spec: TreeSpec = None
    for step, x in enumerate(zip(*(each.unbind(1)[:steps] for each in sequences), strict=True)):
        if running is None:
            y, state = call(cell, unflatten(x, spec), state)
        else:
            y, state = _advance(cell, unflatten(x, spec), state, running[:, step])
        leaves, outputs_spec = flatten(ordered_like(y, outputs_spec))
        outputs.append(leaves)

    columns = list(zip(*outputs, strict=True))
    if not all(is_batch(column[0], batch) for column in columns):
        raise InputError(f"Each output of the cell must be a tensor of shape [{batch}, ...].")
    stacked = unflatten((_padded(column, time) for column in columns), outputs_spec)
    if running is not None:
        stacked = map_tensors(lambda y: _choose(running, y, y.new_zeros(())), stacked)
    return stacked, state


def padding_filler(sequences: Tensor, lengths: Tensor) -> Tensor:
    """Return one valid time step of `sequences`, for the cell to read in place of padding.

    The padding itself could produce a NaN, which would spoil the gradients even when masked.
    """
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
    """Run one step of the cell, keeping the old state for sequences that are not `running`."""
    old, spec = flatten(state)
    y, after = call(cell, x, map_tensors(Tensor.clone, state))
    new, spec = flatten(ordered_like(after, spec))
    shapes = [[getattr(each, "shape", None) for each in leaves] for leaves in (new, old)]
    if shapes[0] != shapes[1] or not all(is_batch(each, len(running)) for each in new):
        raise InputError(
            f"With lengths, the state must be tensors of shape [{len(running)}, ...] that keep "
            "their shapes from the first state on, so that a finished sequence can keep its own."
        )
    return y, unflatten((_choose(running, *pair) for pair in zip(new, old, strict=True)), spec)
