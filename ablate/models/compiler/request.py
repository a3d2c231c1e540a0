"""One call of `scan`, with its arguments checked and flattened."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ablate.errors import InputError
from ablate.models.compiler.declined import Declined
from ablate.models.compiler.loop import Cell, loop
from ablate.models.compiler.trees import Outline, Tree, flatten, ordered_like, unflatten


class Request(NamedTuple):
    cell: Cell
    inputs: list[Tensor]
    inputs_outline: Outline
    state: list[Any]
    state_outline: Outline
    lengths: Tensor | None
    wants_state: bool = True  # if not, None stands for the last state

    @classmethod
    def of(cls, cell: Cell, inputs: Tree, state: Tree, lengths: Any) -> "Request":
        sequences, inputs_outline = flatten(inputs)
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
        return cls(
            cell, sequences, inputs_outline, *flatten(state), checked_lengths(lengths, *size)
        )

    @property
    def batch(self) -> int:
        return self.inputs[0].shape[0]

    @property
    def time(self) -> int:
        return self.inputs[0].shape[1]

    def looped(self) -> tuple[Tree, Tree]:
        inputs = unflatten(self.inputs, self.inputs_outline)
        state = unflatten(self.state, self.state_outline)
        outputs, state = loop(self.cell, inputs, state, self.lengths)
        return outputs, ordered_like(state, self.state_outline) if self.wants_state else None

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Request":
        """Replace the inputs and then the state."""
        count = len(self.inputs)
        return self._replace(inputs=list(tensors[:count]), state=list(tensors[count:]))

    def signature(self) -> Hashable:
        """All that a trace depends on, apart from the cell."""
        inputs = [(e.shape[2:], e.dtype, e.requires_grad) for e in self.inputs]
        state = [(each.shape, each.dtype) for each in self.state]
        outlines = self.inputs_outline, self.state_outline
        modes = torch.is_grad_enabled(), torch.get_default_dtype(), self.wants_state
        return self.batch, *modes, *outlines, *inputs, *state

    def possible_state_axes(self) -> list[list[int]]:
        """The first axis of the batch's size, or else the second of nn.LSTM's [layers, batch]."""
        if not all(self.batch in each.shape for each in self.state):
            raise Declined("has a part of its state without a batch axis")
        first = [each.shape.index(self.batch) for each in self.state]
        is_layered = [e.ndim == 3 and e.shape[:2] == (self.batch, self.batch) for e in self.state]
        second = [axis + is_so for axis, is_so in zip(first, is_layered, strict=True)]
        return [first] if first == second else [first, second]

    def require_plain(self) -> None:
        for each in (*self.inputs, *self.state):
            if type(each) not in (Tensor, torch.nn.Parameter) or each.layout != torch.strided:
                raise Declined(f"is given a {type(each).__name__}, which is not a plain tensor")
            if not each.is_cpu:
                raise Declined(f"runs on {each.device.type}, where only the CPU compiles")
            if each.dtype != torch.float32 and (each.is_floating_point() or each.is_complex()):
                raise Declined(f"is given {each.dtype}, where only float32 compiles")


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
