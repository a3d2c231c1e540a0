"""A compiled step, and its two passes over a batch. Beyond here are raw pointers."""

import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ablate.models.compiler import host, ir
from ablate.models.compiler.declined import Declined
from ablate.models.compiler.draws import drawn
from ablate.models.compiler.emit.machine import Machine
from ablate.models.compiler.ir import LARGEST_WHOLE
from ablate.models.compiler.layout import Layout
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.plan import Name, plan
from ablate.models.compiler.trace import Example, Trace
from ablate.models.simd.buffers import Recycler
from ablate.models.simd.compiler import LANES
from ablate.models.simd.threads import in_parallel

MEMORY_LIMIT = 4 * 2**30  # bytes that the two passes over one batch may take

_REGISTER_BYTES = 4 * LANES
_tapes, _scratch = Recycler(), Recycler()


class Steps(NamedTuple):
    """How far each sample of a batch runs."""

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
    """Its tensors are batch first, the state's too."""

    machine: Machine

    def __init__(self, trace: Trace, graph: Graph, example: Example) -> None:
        self.is_differentiated = bool(trace.d_outputs or trace.d_new_state)
        self.outputs = [(region.shape[1:], region.dtype) for region in trace.outputs]
        self.outputs_outline = trace.outputs_outline
        self.has_gradient = [each is not None for each in (*trace.d_outputs, *trace.d_new_state)]
        self.state_axes, self._wants_state = example.state_axes, example.wants_state
        self.graph = graph
        self.plan = plan(graph, self.is_differentiated)
        self.layout = Layout(self.plan, len(graph.shared))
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
        """Return the outputs and then the last state."""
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
        """Return the gradients of the inputs, the state and the captured tensors.

        `wanted` has the shape of each input and part of the state that needs one.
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
        """In floats. The sums come first, where they are aligned as registers."""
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
    return Declined(
        f"met an index out of range, or a whole number of {LARGEST_WHOLE:,} or more",
    )
