"""Run one step and its backward pass on a real batch, and keep what torch did."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ablate.models.compiler.declined import Declined
from ablate.models.compiler.loop import Cell, call, is_batch
from ablate.models.compiler.recorder import Recorder, Region
from ablate.models.compiler.rewrites import Rewrites
from ablate.models.compiler.stand_ins import ends_at
from ablate.models.compiler.trees import Outline, flatten, ordered_like, unflatten
from ablate.models.compiler.watch import Watch


class Example(NamedTuple):
    """One step's arguments, flattened. Inputs are batch first."""

    inputs: Sequence[Tensor]
    inputs_outline: Outline
    state: Sequence[Tensor]
    state_outline: Outline
    state_axes: Sequence[int]  # where each has its batch
    wants_state: bool
    is_doubled: bool  # from a batch of one

    @property
    def batch(self) -> int:
        return len(self.inputs[0])


@dataclass
class Trace:
    recorder: Recorder
    inputs: list[Region]
    state: list[Region]
    outputs: list[Region]
    outputs_outline: Outline
    new_state: list[Region | None]  # None for a part that nothing will read
    # The backward pass. None stands for a tensor that has no gradient.
    d_outputs: list[Region | None] = field(default_factory=list)
    d_new_state: list[Region | None] = field(default_factory=list)
    d_inputs: list[Region | None] = field(default_factory=list)
    d_state: list[Region | None] = field(default_factory=list)
    d_captured: dict[int, Region] = field(default_factory=dict)  # by buffer


def trace(cell: Cell, example: Example, watch: Watch) -> Trace:
    """Leaves the cell and the generators as they were, unless the step only fills a cache."""
    try:
        first = _watched(cell, example, watch)
        if (changed := watch.changed_since()) is None:
            return first
        filled = watch.contents()
        second = _watched(cell, example, watch)
        if watch.changed_since(filled) or example.is_doubled or not _are_alike(first, second):
            raise Declined(f"changes {changed}. Pass that in the state instead")
        return second
    except BaseException:
        watch.undo()
        raise


def _are_alike(first: Trace, second: Trace) -> bool:
    def described(trace: Trace) -> object:
        constants = {buffer: each.tolist() for buffer, each in trace.recorder.constants.items()}
        captured = {buffer: id(each) for buffer, each in trace.recorder.captured.items()}
        return trace.recorder.calls, constants, captured, trace.outputs, trace.new_state

    return described(first) == described(second)


def _watched(cell: Cell, example: Example, watch: Watch) -> Trace:
    recorder, is_differentiated = Recorder(), torch.is_grad_enabled()
    try:
        with _plain_torch(), torch.set_grad_enabled(is_differentiated), watch.watching():
            return _traced_step(cell, example, recorder)
    finally:
        recorder.rewind_generators()


@contextmanager
def _plain_torch() -> Iterator[None]:
    """Ask for operations that have rules, not for fused ones."""
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        with torch.inference_mode(False), torch.random.fork_rng([]), sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)


def _traced_step(cell: Cell, example: Example, recorder: Recorder) -> Trace:
    is_differentiated = torch.is_grad_enabled()

    def fresh(tensor: Tensor, needs_gradient: bool) -> Tensor:
        copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        return copy.requires_grad_(is_differentiated and needs_gradient)

    inputs = [fresh(each, each.requires_grad) for each in example.inputs]
    state = [fresh(each, each.is_floating_point()) for each in example.state]
    given = [[recorder.given(each) for each in group] for group in (inputs, state)]
    rewrites = Rewrites(recorder)
    with recorder, rewrites:
        x = unflatten(inputs, example.inputs_outline)
        y, after = call(cell, x, unflatten(state, example.state_outline))
    outputs, outputs_outline = flatten(y)
    new_state, state_outline = flatten(ordered_like(after, example.state_outline))
    if not all(is_batch(each, example.batch) for each in outputs):
        raise Declined("has an output that is not a tensor with the batch first")
    if state_outline != example.state_outline or _kinds(new_state) != _kinds(state):
        raise Declined("returns a state of other parts, shapes or dtypes than it was given")

    result = Trace(
        recorder,
        given[0],
        given[1],
        [recorder.region(each) for each in outputs],
        outputs_outline,
        [recorder.region(each) for each in new_state],
    )
    if not example.wants_state:
        _drop_unread_state(result)
        new_state = [
            t if r else t.new_empty(0) for t, r in zip(new_state, result.new_state, strict=True)
        ]
    if is_differentiated and any(each.requires_grad for each in (*outputs, *new_state)):
        _trace_backward(result, rewrites, [*inputs, *state], [*outputs, *new_state])
    return result


def _drop_unread_state(trace: Trace) -> None:
    """Keep the parts that reach an output, after any number of steps."""
    needed, count = {each.buffer for each in trace.outputs}, 0
    pairs = list(zip(trace.state, trace.new_state, strict=True))
    while len(needed) > count:
        count = len(needed)
        for each in reversed(trace.recorder.calls):
            if any(result and result.buffer in needed for result in each.results):
                needed |= {r.buffer for r in flatten(each.arguments)[0] if isinstance(r, Region)}
        needed |= {new.buffer for old, new in pairs if new and old.buffer in needed}
    trace.new_state = [new if old.buffer in needed else None for old, new in pairs]


def _kinds(tensors: Sequence[Any]) -> list[object]:
    return [(each.shape, each.dtype) if isinstance(each, Tensor) else None for each in tensors]


def _trace_backward(
    trace: Trace, stand_ins: Rewrites, arguments: list[Tensor], results: list[Tensor]
) -> None:
    recorder = trace.recorder
    captured = {b: tensor for b, tensor in recorder.captured.items() if tensor.requires_grad}
    sources = [*arguments, *map(stand_ins.of, captured.values())]
    wanted = [each for each in sources if each.requires_grad]
    differentiable = [each for each in results if each.requires_grad]
    if not ends_at(differentiable, wanted):
        raise Declined("passes a hooked or computed tensor from outside to an autograd.Function")

    seeds = [each.new_zeros(each.shape) if each.requires_grad else None for each in results]
    regions = [None if seed is None else recorder.given(seed) for seed in seeds]
    start = _Seed.apply([seed for seed in seeds if seed is not None], *differentiable)  # type: ignore[no-untyped-call]
    recorder.is_backward = True
    with recorder:
        found = iter(torch.autograd.grad(start, wanted, allow_unused=True))
    gradients = [next(found) if each.requires_grad else None for each in sources]
    places = [None if each is None else recorder.region(each) for each in gradients]

    outputs, inputs = len(trace.outputs), len(trace.inputs)
    trace.d_outputs, trace.d_new_state = regions[:outputs], regions[outputs:]
    trace.d_inputs, trace.d_state = places[:inputs], places[inputs : len(arguments)]
    pairs = zip(captured, places[len(arguments) :], strict=True)
    trace.d_captured = {buffer: place for buffer, place in pairs if place is not None}


class _Seed(torch.autograd.Function):
    """Starts a backward pass with given gradients. `grad_outputs` would import SymPy."""

    @staticmethod
    def forward(context: Any, seeds: list[Tensor], *results: Tensor) -> Tensor:
        context.seeds = seeds
        return torch.zeros(())

    @staticmethod
    def backward(context: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.seeds
