"""Run a compiled step over a batch, forwards and backwards, as one node of autograd."""

import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ablate.errors import InputError
from ablate.models.compiler import host, ir
from ablate.models.compiler.emit import MachineCode
from ablate.models.compiler.host import States, drawn, generators_at, set_states, states_of
from ablate.models.compiler.ir import LARGEST_WHOLE
from ablate.models.compiler.loop import Cell, ScanRequest, name_of
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.notices import Declined
from ablate.models.compiler.plan import CallLayout, Name, plan
from ablate.models.compiler.trace import StepArguments, StepTrace, Substitution, ends_at
from ablate.models.compiler.trees import Tree, flatten, unflatten
from ablate.models.simd.compiler import LANES
from ablate.models.simd.runtime import BufferPool, in_parallel

MEMORY_LIMIT = 4 * 2**30  # bytes that the two passes over one batch may take

_REGISTER_BYTES = 4 * LANES
_tapes, _scratch = BufferPool(), BufferPool()


class Steps(NamedTuple):
    """The size of a batch, and the length of each of its sequences."""

    batch: int
    time: int
    lengths: list[int] | None

    @property
    def groups(self) -> int:
        return -(-self.batch // LANES)

    @property
    def longest(self) -> int:
        return self.time if self.lengths is None else max(self.lengths)


class Tape(NamedTuple):
    frames: Tensor
    shared: dict[Name, Tensor]


class Program:
    """Runs a compiled step over whole sequences, forward and backward, on batch-first tensors."""

    machine: MachineCode

    def __init__(self, trace: StepTrace, graph: Graph, example: StepArguments) -> None:
        self.is_differentiated = bool(trace.d_outputs or trace.d_new_state)
        self.outputs = [(region.shape[1:], region.dtype) for region in trace.outputs]
        self.outputs_spec = trace.outputs_spec
        self.has_gradient = [each is not None for each in (*trace.d_outputs, *trace.d_new_state)]
        self.state_axes, self._wants_state = example.state_axes, example.wants_state
        self.graph = graph
        self.plan = plan(graph, self.is_differentiated)
        self.layout = CallLayout(self.plan, len(graph.shared))
        numbers = [ir.value_of(each) for each in self.layout.numbers]
        self._constants = {
            ("zeros", 0): torch.zeros(self.layout.longest_row, dtype=torch.float32, device="cpu"),
            ("numbers", 0): torch.tensor(numbers, dtype=torch.float32, device="cpu"),
        }
        self._rows, self._sums = self._d_writes("rows"), self._d_writes("sums")

    def require_room(self, steps: Steps, is_taped: bool) -> None:
        frames = steps.groups * (steps.longest + 1) if is_taped else 2
        totals = sum(self._total_sizes(steps)) * is_taped
        size = (frames * self.plan.frame + self.layout.scratch) * _REGISTER_BYTES + 4 * totals
        if size > MEMORY_LIMIT:
            raise Declined(
                f"needs {size / 2**30:.1f} GiB for {steps.batch} sequences of up to "
                f"{steps.longest} steps, and the limit is {MEMORY_LIMIT // 2**30} GiB. Use a "
                "smaller batch or state, or carry the state across shorter calls",
            )

    def forward(
        self,
        steps: Steps,
        inputs: Sequence[Tensor],
        state: Sequence[Tensor],
        captured: Sequence[Tensor],
        is_taped: bool,
    ) -> tuple[list[Tensor], Tape]:
        """Return the outputs and last state as one list, and the values saved for `backward`.

        `captured` are the cell's own tensors, such as weights. Steps are saved only if `is_taped`.
        """
        given = dict(zip(self.graph.captured.values(), captured, strict=True))
        shared = self._constants | _named("shared", host.evaluate(self.graph.shared, given))
        blank = _blank(steps)
        outputs = [blank(steps.batch, steps.time, *shape) for shape, _ in self.outputs]
        returned = state if self._wants_state else []
        last_state = [torch.empty(each.shape, dtype=torch.float32) for each in returned]
        tensors = shared | _named("outputs", outputs) | _named("last_state", last_state)
        tensors |= _named("inputs", [_floats(each) for each in inputs])
        tensors |= {port.name: _floats(state[port.name[1]]) for port in self.plan.state}
        if self.graph.draws:
            draws = drawn(self.graph.draws, steps.batch, max(steps.longest, 1), steps.time)
            tensors |= _named("draws", draws)
        if ("sample", 0) in self.layout.slots:
            tensors["sample", 0] = _floats(torch.arange(steps.batch).repeat_interleave(steps.time))
        if ("faults", 0) in self.layout.slots:
            tensors["faults", 0] = blank(steps.batch, steps.time)

        shares = self._shares(steps)
        frames = steps.groups * (steps.longest + 1) if is_taped else 2 * shares
        tape = _tapes.lend(frames * self.plan.frame * _REGISTER_BYTES)
        scratch = _scratch.lend(shares * self.layout.scratch * _REGISTER_BYTES)
        self._run(self.machine.forward, steps, tensors, tape, is_taped, scratch)
        if ("faults", 0) in tensors and tensors["faults", 0].any():
            raise _out_of_range()

        dtypes = [*(dtype for _, dtype in self.outputs), *(each.dtype for each in returned)]
        results = [
            each if dtype == torch.float32 else each.to(dtype)
            for each, dtype in zip([*outputs, *last_state], dtypes, strict=True)
        ]
        return results, Tape(tape, shared)

    def backward(
        self,
        steps: Steps,
        tape: Tape,
        captured: Sequence[Tensor],
        d_results: Sequence[Tensor | None],
        wanted: Sequence[ir.Shape | None],
    ) -> list[Tensor | None]:
        """Return the gradients of the inputs, the initial state and the weights (`captured`).

        `wanted` has each input's and state tensor's shape, or None where no gradient is needed.
        """
        blank, count = _blank(steps), len(self.graph.d_inputs)
        given = [None if each is None else _floats(each) for each in d_results]
        d_inputs = [
            blank(*shape) if shape is not None and node else None
            for shape, node in zip(wanted[:count], self.graph.d_inputs, strict=True)
        ]
        d_state = [
            torch.empty(shape, dtype=torch.float32) if shape is not None and node else None
            for shape, node in zip(wanted[count:], self.graph.new_state, strict=True)
        ]
        tensors = tape.shared | _named("d_inputs", d_inputs) | _named("d_state", d_state)
        tensors |= _named("d_outputs", given[: len(self.outputs)])
        tensors |= _named("d_last_state", given[len(self.outputs) :])

        own = self._shares(steps) * self.layout.scratch * _REGISTER_BYTES
        sizes = self._total_sizes(steps)
        scratch = _scratch.lend(own + 4 * sum(sizes))
        block = scratch[own:].view(torch.float32)
        # The sums start at zero. So must the rows, if the step leaves some unwritten as padding.
        zeroed = sizes if steps.lengths else sizes[: len(self._sums)]
        block[: sum(zeroed)].zero_()
        parts = block.split_with_sizes(sizes)
        tensors |= dict(zip([*self._sums, *self._rows], parts, strict=True))
        self._run(self.machine.backward, steps, tensors, tape.frames, True, scratch)

        def operand(name: Name, shape: ir.Shape) -> Tensor:
            if name in self._sums:
                return tensors[name].view(steps.groups, *shape, LANES).movedim(-1, 1)
            return tensors[name].view(steps.batch, steps.time, *shape)

        known = dict(zip(self.graph.captured.values(), captured, strict=True))
        totals = zip(self.graph.totals.items(), self.plan.total_operands, strict=True)
        for (result, total), names in totals:
            known[result] = total.finish(*map(operand, names, (o.shape for o in total.operands)))
        found = host.evaluate(self.graph.d_captured.values(), known)
        d_captured = dict(zip(self.graph.d_captured, found, strict=True))
        return [*d_inputs, *d_state, *map(d_captured.get, self.graph.captured)]

    def _d_writes(self, kind: str) -> dict[Name, int]:
        writes = self.plan.backward.writes if self.plan.backward else []
        return {port.name: port.size for port in writes if port.name[0] == kind}

    def _total_sizes(self, steps: Steps) -> list[int]:
        """Return the size, in floats, of each array that is kept to compute weight gradients."""
        sums = [steps.groups * LANES * size for size in self._sums.values()]
        return sums + [steps.batch * steps.time * size for size in self._rows.values()]

    def _shares(self, steps: Steps) -> int:
        return min(torch.get_num_threads(), steps.groups)

    def _run(
        self,
        entry: Callable[..., None],
        steps: Steps,
        tensors: Mapping[Name, Tensor | None],
        tape: Tensor,
        is_taped: bool,
        scratch: Tensor,
    ) -> None:
        found = map(tensors.get, self.layout.slots)
        table = array("q", [0 if each is None else each.data_ptr() for each in found])
        lengths = array("q", steps.lengths or [steps.time] * steps.batch)
        lengths.extend([-1] * (-steps.batch % LANES))
        shares = self._shares(steps)
        frame = self.plan.frame * _REGISTER_BYTES

        def run(share: int) -> None:
            for group in range(share, steps.groups, shares):
                first_frame = group * (steps.longest + 1) if is_taped else 2 * share
                first = group * LANES
                entry(
                    table.buffer_info()[0],
                    lengths.buffer_info()[0] + first * lengths.itemsize,
                    first,
                    steps.time,
                    max(lengths[first : first + LANES]),
                    tape.data_ptr() + first_frame * frame,
                    -1 if is_taped else 1,
                    scratch.data_ptr() + share * self.layout.scratch * _REGISTER_BYTES,
                )

        in_parallel(run, shares)


def _named(kind: str, tensors: Sequence[Tensor | None]) -> dict[Name, Tensor]:
    return {(kind, n): each for n, each in enumerate(tensors) if each is not None}


def _blank(steps: Steps) -> Callable[..., Tensor]:
    make = torch.empty if steps.lengths is None else torch.zeros
    return lambda *shape: make(shape, dtype=torch.float32)


def _floats(tensor: Tensor) -> Tensor:
    if tensor.dtype == torch.float32:
        return tensor.contiguous()
    floats = tensor.float().contiguous()
    if math.prod(floats.shape) and floats.abs().max() >= LARGEST_WHOLE:
        raise _out_of_range()
    return floats


def _out_of_range() -> Declined:
    return Declined(f"met an index out of range, or a whole number of {LARGEST_WHOLE:,} or more")


class Recompute(NamedTuple):
    """Computes the gradients of a compiled `scan` by running it again as a Python loop.

    It is used for second derivatives, and when the compiled backward pass may give a false NaN.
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
        with torch.enable_grad():
            # Each gets a view to stop at, since one may have been computed from another.
            sources = [each.view_as(each) for each in tensors]
            results = self._results(sources)
        wanted = [each for each in sources if each.requires_grad]
        if not ends_at(results, wanted):
            raise self._refusal("passes a weight to an autograd.Function")
        pairs = zip(results, d_results, strict=True)
        seeded = [(y, seed) for y, seed in pairs if seed is not None and y.requires_grad]
        found = iter(
            torch.autograd.grad(
                [y for y, _ in seeded],
                wanted,
                [seed for _, seed in seeded],
                create_graph=torch.is_grad_enabled(),
                allow_unused=True,
            )
        )
        return [next(found) if each.requires_grad else None for each in sources]

    def _results(self, sources: list[Tensor]) -> list[Tensor]:
        if (captured := self.captured_by(self.request.cell)) is None:
            raise self._refusal("has changed since the forward pass")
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
            f"A second derivative through scan runs the cell again, and "
            f'{name_of(self.request.cell)} {reason}. Use backend="reference".'
        )


def run_program(
    program: Program,
    request: ScanRequest,
    captured: Sequence[Tensor],
    captured_by: Callable[[Cell], list[Tensor] | None],
) -> tuple[Tree, Tree]:
    """Run a `scan` call as compiled code, with autograd, and return the outputs and last state.

    `captured` are the cell's own tensors, such as weights. `captured_by(cell)` looks them up again
    for a second derivative, and returns None if the cell has changed.
    """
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
            recompute = Recompute(bare, len(request.inputs), axes, before, captured_by)
            results = _Compiled.apply(program, steps, recompute, *tensors)  # type: ignore[no-untyped-call]
        else:
            with torch.no_grad():
                results, _ = program.forward(steps, request.inputs, state, captured, False)
    except Declined:
        set_states(before)  # for the loop, which may take over
        raise

    count = len(program.outputs)
    outputs = unflatten(results[:count], program.outputs_spec)
    if not request.wants_state:
        return outputs, None
    last = [e.movedim(0, n) if n else e for e, n in zip(results[count:], axes, strict=True)]
    return outputs, unflatten(last, request.state_spec)


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, program: Program, steps: Steps, recompute: Recompute, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        first, last = recompute.inputs, recompute.inputs + len(program.state_axes)
        results, tape = program.forward(
            steps, tensors[:first], tensors[first:last], tensors[last:], True
        )
        context.call = program, steps, recompute, tape.shared, last
        context.save_for_backward(tape.frames, *tensors)
        context.set_materialize_grads(False)
        # A sequence of no steps hands its first state on, with the gradient.
        kept = len(program.outputs) if steps.lengths and 0 in steps.lengths else len(results)
        pairs = zip(results[:kept], program.has_gradient, strict=False)
        context.mark_non_differentiable(*(each for each, has_one in pairs if not has_one))
        return tuple(results)

    @staticmethod
    def backward(context: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        program, steps, recompute, shared, last = context.call
        frames, *tensors = context.saved_tensors
        if torch.is_grad_enabled():
            return None, None, None, *recompute.gradients(tensors, d_results)
        needs = zip(tensors[:last], context.needs_input_grad[3:], strict=False)
        wanted = [each.shape if is_needed else None for each, is_needed in needs]
        found = program.backward(steps, Tape(frames, shared), tensors[last:], d_results, wanted)
        if _has_spurious_nan(program, d_results, found):
            with suppress(InputError):
                found = recompute.gradients(tensors, d_results)
        return None, None, None, *found


def _has_spurious_nan(
    program: Program, d_results: Sequence[Tensor | None], found: Sequence[Tensor | None]
) -> bool:
    """Whether a NaN in the gradients `found` may come from an output that the loss ignores.

    Autograd skips such an output. Compiled code backpropagates zeros through it, and zero times an
    infinite slope, as of sqrt(0), is NaN.
    """
    outputs = zip(d_results[: len(program.outputs)], program.has_gradient, strict=False)
    is_ignored = any(seed is None and has_one for seed, has_one in outputs)
    return is_ignored and any(each is not None and each.sum().isnan() for each in found)
