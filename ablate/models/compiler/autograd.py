"""Run a compiled `scan` as one node of autograd, which behaves as the loop's many nodes do."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ablate.errors import InputError
from ablate.models.compiler.flow import Flow, leaves_behind, reached, results_by_sources
from ablate.models.compiler.guards import Guards
from ablate.models.compiler.host import States, generators_at, set_states, states_of
from ablate.models.compiler.loop import Cell, ScanRequest, name_of
from ablate.models.compiler.notices import Declined
from ablate.models.compiler.program import Program, Steps, Tape
from ablate.models.compiler.trace import StepTrace, Substitution
from ablate.models.compiler.trees import Tree, flatten, unflatten

_LARGEST_COPY = 2**20  # elements of one of the cell's tensors


class CompiledStep(NamedTuple):
    """A program, with what autograd must know of its step."""

    program: Program
    flow: Flow
    copied: list[bool]  # for each input, part of the state and tensor of the cell
    late: Guards | None  # of the Python values that only the backward pass reads

    @classmethod
    def of(cls, program: Program, trace: StepTrace, late: Guards | None) -> "CompiledStep":
        """Choose what to copy: the arguments, and what the loop's backward pass does not read.

        The loop lets a caller change those in place before that pass, and ours may read them.
        """
        read = trace.recorder.read_in_backward()
        copied = [
            buffer not in read and each.is_contiguous() and each.numel() <= _LARGEST_COPY
            for buffer, each in trace.recorder.captured.items()
        ]
        return cls(program, trace.flow, [True] * len(trace.inputs + trace.state) + copied, late)

    def run(
        self,
        request: ScanRequest,
        captured: Sequence[Tensor],
        captured_by: Callable[[Cell], list[Tensor] | None],
    ) -> tuple[Tree, Tree]:
        """Run a `scan` call as compiled code, with autograd. Return the outputs and last state.

        `captured` are the cell's own tensors, such as weights. `captured_by(cell)` looks them up
        again for `Recompute`, and returns None if the cell has changed.
        """
        program, axes = self.program, self.program.state_axes
        lengths = None if request.lengths is None else request.lengths.tolist()
        steps = Steps(request.batch, request.time, lengths)
        state = [e.movedim(n, 0) if n else e for e, n in zip(request.state, axes, strict=True)]
        tensors = [*request.inputs, *state, *captured]
        needs = tuple([each.requires_grad for each in tensors])
        is_taped = torch.is_grad_enabled() and any(needs)
        if is_taped and lengths and not program.is_differentiated:
            raise Declined("has a gradient only where a finished sequence keeps its state")
        is_taped &= program.is_differentiated
        program.require_room(steps, is_taped)

        first, last = len(request.inputs), len(request.inputs) + len(state)
        saved = tensors
        if is_taped:
            saved = [e.clone() if c else e for e, c in zip(tensors, self.copied, strict=True)]
        before = states_of(program.graph.draws)
        try:
            with torch.no_grad():
                parts = saved[:first], saved[first:last], saved[last:]
                results, tape = program.forward(steps, *parts, is_taped)
        except Declined:
            set_states(before)  # for the loop, which may take over
            raise
        if is_taped:
            bare = ScanRequest(request.cell, [], request.inputs_spec, [], *request[4:])
            recompute = Recompute(bare, first, axes, before, captured_by)
            groups = results_by_sources(self.flow, needs, *_length_of(steps))
            for places, own in _nodes(groups, tensors, saved):
                places = [place for place in places if place < len(results)]
                _attach(_Call(self, steps, recompute, places, len(results)), results, tape, *own)

        count = len(program.outputs)
        outputs = unflatten(results[:count], program.outputs_spec)
        if not request.wants_state:
            return outputs, None
        state = [e.movedim(0, n) if n else e for e, n in zip(results[count:], axes, strict=True)]
        return outputs, unflatten(state, request.state_spec)


def _nodes(
    groups: dict[frozenset[int], list[int]], tensors: list[Tensor], saved: list[Tensor]
) -> list[tuple[list[int], list[Tensor]]]:
    """Return the results and the arguments of each node to put in autograd's graph.

    One node serves all results, unless some depend on a tensor that would notice a visit without a
    gradient: a hook would be called with None, and an `autograd.Function` with zeros.
    """
    if len(groups) > 1:
        optional = frozenset.union(*groups) - frozenset.intersection(*groups)
        if any(_is_watched(tensors[place]) for place in optional):
            return [
                (places, [each if n in sources else each.detach() for n, each in enumerate(saved)])
                for sources, places in groups.items()
            ]
    return [([place for places in groups.values() for place in places], saved)]


def _is_watched(tensor: Tensor) -> bool:
    return bool(tensor.grad_fn or tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


class _Call(NamedTuple):
    step: CompiledStep
    steps: Steps
    recompute: "Recompute"
    places: list[int]  # of the node's results, among all those of the call
    results: int  # how many the call has


class _Node(torch.autograd.Function):
    """Gives results that are already computed their backward pass, in place."""

    @staticmethod
    def forward(
        context: Any, call: _Call, results: list[Tensor], tape: Tape, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        context.call, context.shared = call, tape.shared
        context.save_for_backward(tape.frames, *tensors)
        context.set_materialize_grads(False)
        return tuple([results[place] for place in call.places])

    @staticmethod
    def backward(context: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        (program, flow, _, late), steps, recompute, places, count = context.call
        frames, *tensors = context.saved_tensors
        d_results = list(map(dict(zip(places, seeds, strict=True)).get, range(count)))
        shared, last = context.shared, flow.inputs + len(program.state_axes)
        if late and isinstance(name := late.check(recompute.request.cell), str) and name != "self":
            raise InputError(
                f"{name} changed between the forward and the backward pass of scan, which had "
                "compiled its old value in. Set it before the forward pass."
            )
        if torch.is_grad_enabled() or not all(map(_is_plain, seeds)):
            return None, None, None, *recompute.gradients(tensors, d_results)
        used = tuple([each is not None for each in d_results])
        sources = reached(flow, used, *_length_of(steps))
        needs = [need and n in sources for n, need in enumerate(context.needs_input_grad[3:])]
        wanted = [tensors[n].shape if needs[n] else None for n in range(last)]
        found = program.backward(steps, Tape(frames, shared), tensors[last:], d_results, wanted)
        found = [each if is_needed else None for each, is_needed in zip(found, needs, strict=True)]
        # Compiled code sends zeros through an unused result, and zero times an infinite slope is
        # NaN. The loop sends nothing, so it decides what such a gradient is.
        if not _are_finite(found) and all(e is None or e.isfinite().all() for e in d_results):
            try:
                found = recompute.gradients(tensors, d_results)
            except InputError:
                if not all(used):
                    raise
        return None, None, None, *found


# `Function.apply` first handles `torch.func`, under which no step compiles.
_attach: Callable[..., object] = super(torch.autograd.Function, _Node).apply


def _length_of(steps: Steps) -> tuple[int, bool]:
    return max(steps.longest, 1), steps.lengths is not None


def _is_plain(seed: Tensor | None) -> bool:
    """Whether a gradient is absent or has memory of its own, unlike one that `vmap` batches."""
    return seed is None or torch._C._has_storage(seed)


def _are_finite(tensors: Sequence[Tensor | None]) -> bool:
    """Sum each tensor, or the one that it is a view of: the weights' gradients mostly share one."""
    wholes = {each if each._base is None else each._base for each in tensors if each is not None}
    return math.isfinite(sum([each.sum().item() for each in wholes]))


class Recompute(NamedTuple):
    """Computes the gradients of a compiled `scan` by running it again as a Python loop.

    It is used for second derivatives, batched gradients, and those that are not finite.
    """

    request: ScanRequest  # without its tensors, which autograd holds
    inputs: int  # how many there are
    state_axes: Sequence[int]
    generators: States
    captured_by: Callable[[Cell], list[Tensor] | None]

    def gradients(
        self, tensors: Sequence[Tensor], d_results: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        """Return the gradients of `tensors`: the inputs, the state, then the captured tensors."""
        if (captured := self.captured_by(self.request.cell)) is None:
            raise self._refusal("has changed since the forward pass")
        keeps_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Each gets a node to stop at, since one may have been computed from another.
            sources = [
                e.view_as(e) if keeps_graph else e.detach().requires_grad_(e.requires_grad)
                for e in tensors
            ]
            results = self._results(sources, captured)
        # An autograd.Function is handed a weight itself, and not its substitute.
        leaves = leaves_behind(results, sources)
        places = enumerate(captured, len(sources) - len(captured))
        direct = [(place, each) for place, each in places if id(each) in leaves]
        if keeps_graph and leaves:
            raise self._refusal("passes a weight to an autograd.Function")
        wanted = [(n, each) for n, each in enumerate(sources) if each.requires_grad] + direct
        pairs = zip(results, d_results, strict=True)
        seeded = [(y, seed) for y, seed in pairs if seed is not None and y.requires_grad]
        found = torch.autograd.grad(
            [y for y, _ in seeded],
            [each for _, each in wanted],
            [seed for _, seed in seeded],
            create_graph=keeps_graph,
            allow_unused=True,
        )
        gradients: dict[int, Tensor] = {}
        for (place, _), each in zip(wanted, found, strict=True):
            if each is not None:
                gradients[place] = gradients[place] + each if place in gradients else each
        return [gradients.get(place) for place in range(len(sources))]

    def _results(self, sources: list[Tensor], captured: list[Tensor]) -> list[Tensor]:
        axes, end = self.state_axes, self.inputs + len(self.state_axes)
        state = [e.movedim(0, n) for e, n in zip(sources[self.inputs : end], axes, strict=True)]
        request = self.request._replace(inputs=sources[: self.inputs], state=state)
        with (
            generators_at(self.generators),
            Substitution(zip(captured, sources[end:], strict=True)),
        ):
            outputs, last = request.looped()
        state = [each.movedim(axis, 0) for each, axis in zip(flatten(last)[0], axes, strict=False)]
        return [*flatten(outputs)[0], *state]

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            "For a second derivative, or a gradient that is not finite, scan runs the cell again, "
            f'and {name_of(self.request.cell)} {reason}. Use backend="reference".'
        )
