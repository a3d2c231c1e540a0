"""A compiled program as one node of autograd's graph."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from ablate.errors import InputError
from ablate.models.compiler.again import Again
from ablate.models.compiler.declined import Declined
from ablate.models.compiler.draws import set_states, states_of
from ablate.models.compiler.loop import Cell
from ablate.models.compiler.program import Program, Steps, Tape
from ablate.models.compiler.request import Request
from ablate.models.compiler.trees import Tree, unflatten


def run(
    program: Program,
    request: Request,
    captured: Sequence[Tensor],
    captured_by: Callable[[Cell], list[Tensor] | None],
) -> tuple[Tree, Tree]:
    """`captured_by` finds the cell's tensors later on, or None if it has changed by then."""
    lengths = None if request.lengths is None else request.lengths.tolist()
    steps = Steps(request.batch, request.time, lengths)
    axes = program.state_axes
    state = [e.movedim(axis, 0) if axis else e for e, axis in zip(request.state, axes, strict=True)]
    tensors = [*request.inputs, *state, *captured]
    is_taped = program.is_differentiated and any(each.requires_grad for each in tensors)
    program.require_room(steps, is_taped)

    before = states_of(program.graph.draws)
    try:
        if is_taped:
            bare = request._replace(inputs=[], state=[])
            again = Again(bare, len(request.inputs), axes, before, captured_by)
            results = _Compiled.apply(program, steps, again, *tensors)  # type: ignore[no-untyped-call]
        else:
            with torch.no_grad():
                results, _ = program.forward(steps, request.inputs, state, captured, False)
    except Declined:
        set_states(before)  # for the loop, which may take over
        raise

    count = len(program.outputs)
    outputs = unflatten(results[:count], program.outputs_outline)
    if not request.wants_state:
        return outputs, None
    last = [e.movedim(0, n) if n else e for e, n in zip(results[count:], axes, strict=True)]
    return outputs, unflatten(last, request.state_outline)


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, program: Program, steps: Steps, again: Again, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        first, last = again.inputs, again.inputs + len(program.state_axes)
        results, tape = program.forward(
            steps, tensors[:first], tensors[first:last], tensors[last:], True
        )
        context.call = program, steps, again, tape.shared, last
        context.save_for_backward(tape.frames, *tensors)
        context.set_materialize_grads(False)
        # A sequence of no steps hands its first state on, with the gradient.
        kept = len(program.outputs) if steps.lengths and 0 in steps.lengths else len(results)
        pairs = zip(results[:kept], program.has_gradient, strict=False)
        context.mark_non_differentiable(*(each for each, has_one in pairs if not has_one))
        return tuple(results)

    @staticmethod
    def backward(context: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        program, steps, again, shared, last = context.call
        frames, *tensors = context.saved_tensors
        if torch.is_grad_enabled():
            return None, None, None, *again.gradients(tensors, d_results)
        needs = zip(tensors[:last], context.needs_input_grad[3:], strict=False)
        wanted = [each.shape if is_needed else None for each, is_needed in needs]
        found = program.backward(steps, Tape(frames, shared), tensors[last:], d_results, wanted)
        if _may_be_spoilt(program, d_results, found):
            with suppress(InputError):
                found = again.gradients(tensors, d_results)
        return None, None, None, *found


def _may_be_spoilt(
    program: Program, d_results: Sequence[Tensor | None], found: Sequence[Tensor | None]
) -> bool:
    """The loop never visits an output that the loss ignores. Here it has a gradient of zero, which
    becomes NaN where its slope is infinite, as that of a square root at zero is."""
    outputs = zip(d_results[: len(program.outputs)], program.has_gradient, strict=False)
    is_ignored = any(seed is None and has_one for seed, has_one in outputs)
    return is_ignored and any(each is not None and each.sum().isnan() for each in found)
