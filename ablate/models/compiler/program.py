"""Run a compiled step over a batch, forwards and backwards, on any processor."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ablate.models.compiler import host, ir
from ablate.models.compiler.host import drawn
from ablate.models.compiler.ir import LARGEST_WHOLE
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.notices import Declined
from ablate.models.compiler.plan import UNTUNED, Name, Tuning, plan
from ablate.models.compiler.trace import StepArguments, StepTrace

MEMORY_LIMIT = 4 * 2**30  # bytes that the two passes over one batch may take


class Steps(NamedTuple):
    """The size of a batch, and the length of each of its sequences."""

    batch: int
    time: int
    lengths: list[int] | None

    @property
    def longest(self) -> int:
        return self.time if self.lengths is None else max(self.lengths)


class Tape(NamedTuple):
    frames: Tensor
    shared: dict[Name, Tensor]


class Program(ABC):
    """Runs a compiled step over whole sequences, forward and backward, on batch-first tensors.

    This class does the part that stays in PyTorch. A subclass runs the loops on its processor.
    """

    can_call_torch = False  # whether its code can run an `order` statement
    memory_limit = MEMORY_LIMIT

    def __init__(
        self, trace: StepTrace, graph: Graph, example: StepArguments, tuning: Tuning = UNTUNED
    ) -> None:
        self.is_differentiated = bool(trace.d_outputs or trace.d_new_state)
        self.outputs = [(region.shape[1:], region.dtype) for region in trace.outputs]
        self.outputs_spec = trace.outputs_spec
        self.state_axes, self._wants_state = example.state_axes, example.wants_state
        self.device = example.inputs[0].device
        self.graph = graph
        self.plan = plan(graph, self.is_differentiated, tuning)
        self._ports = {port.name for port in self.plan.ports}

    @abstractmethod
    def is_faster(self, operations: int, batch: int) -> bool:
        """Estimate whether it beats a Python loop of `operations` torch calls per step."""

    @abstractmethod
    def load(self, what: str) -> None:
        """Compile the code or read it from the cache, once. `what` names it in messages."""

    @abstractmethod
    def _bytes(self, steps: Steps, is_taped: bool) -> int:
        """Return the memory that the passes over this batch take."""

    @abstractmethod
    def _run_forward(self, steps: Steps, tensors: Mapping[Name, Tensor], is_taped: bool) -> Tensor:
        """Run the forward loop on the named tensors, and return the tape."""

    @abstractmethod
    def _run_backward(
        self, steps: Steps, tensors: Mapping[Name, Tensor], tape: Tensor
    ) -> dict[Name, Tensor]:
        """Run the backward loop. Return its "rows" and "sums", each [any, any, port's size].

        In place of the operands of the total number n, it may return ("totals", n) itself, flat.
        """

    def require_room(self, steps: Steps, is_taped: bool) -> None:
        if (size := self._bytes(steps, is_taped)) > self.memory_limit:
            raise Declined(
                f"needs {size / 2**30:.1f} GiB for {steps.batch} sequences of up to "
                f"{steps.longest} steps, and the limit is {self.memory_limit // 2**30} GiB. Use a "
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
        shared = _named("shared", host.evaluate(self.graph.shared, given))
        leading = steps.batch, steps.time
        outputs = [self._blank(steps, leading + shape) for shape, _ in self.outputs]
        returned = state if self._wants_state else []
        last_state = [self._blank(None, each.shape) for each in returned]
        tensors = shared | _named("outputs", outputs) | _named("last_state", last_state)
        tensors |= _named("inputs", [_floats(each) for each in inputs])
        tensors |= {port.name: _floats(state[port.name[1]]) for port in self.plan.state}
        if self.graph.draws:
            draws = drawn(self.graph.draws, inputs, max(steps.longest, 1))
            tensors |= _named("draws", draws)
        if ("sample", 0) in self._ports:
            samples = torch.arange(steps.batch, dtype=torch.float32, device=self.device)
            tensors["sample", 0] = samples.repeat_interleave(steps.time)
        if ("faults", 0) in self._ports:
            tensors["faults", 0] = self._blank(steps, leading)

        frames = self._run_forward(steps, tensors, is_taped)
        if ("faults", 0) in tensors and tensors["faults", 0].any():
            raise _out_of_range(self.graph.has_unbroken_ties)

        dtypes = [dtype for _, dtype in self.outputs] + [each.dtype for each in returned]
        results = [
            each if dtype is torch.float32 else each.to(dtype)
            for each, dtype in zip(outputs + last_state, dtypes, strict=True)
        ]
        return results, Tape(frames, shared)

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
        count = len(self.graph.d_inputs)
        given = [None if each is None else _floats(each) for each in d_results]
        d_inputs = [
            self._blank(steps, shape) if shape is not None and node else None
            for shape, node in zip(wanted[:count], self.graph.d_inputs, strict=True)
        ]
        d_state = [
            self._blank(None, shape) if shape is not None and node else None
            for shape, node in zip(wanted[count:], self.graph.new_state, strict=True)
        ]
        tensors = tape.shared | _named("d_inputs", d_inputs) | _named("d_state", d_state)
        tensors |= _named("d_outputs", given[: len(self.outputs)])
        tensors |= _named("d_last_state", given[len(self.outputs) :])
        stored = self._run_backward(steps, tensors, tape.frames)

        def operand(name: Name, node: ir.Node) -> Tensor:
            return stored[name].view(*stored[name].shape[:2], *node.shape)

        known = dict(zip(self.graph.captured.values(), captured, strict=True))
        totals = zip(self.graph.totals.items(), self.plan.total_operands, strict=True)
        for n, ((result, total), names) in enumerate(totals):
            if (finished := stored.get(("totals", n))) is None:
                finished = total.finish(*map(operand, names, total.operands))
            known[result] = finished
        found = host.evaluate(self.graph.d_captured.values(), known)
        d_captured = dict(zip(self.graph.d_captured, found, strict=True))
        return [*d_inputs, *d_state, *map(d_captured.get, self.graph.captured)]

    def _blank(self, steps: Steps | None, shape: Sequence[int]) -> Tensor:
        """Make a tensor for the loop to fill. It holds zeros if `steps` leave some as padding."""
        make = torch.zeros if steps and steps.lengths else torch.empty
        return make(shape, dtype=torch.float32, device=self.device)


def _named(kind: str, tensors: Sequence[Tensor | None]) -> dict[Name, Tensor]:
    return {(kind, n): each for n, each in enumerate(tensors) if each is not None}


def _floats(tensor: Tensor) -> Tensor:
    if tensor.dtype is torch.float32:
        return tensor.contiguous()
    floats = tensor.float().contiguous()
    if floats.numel() and floats.abs().max() >= LARGEST_WHOLE:
        raise _out_of_range()
    return floats


def _out_of_range(or_a_tie: bool = False) -> Declined:
    tie = "a tie in a sort without stable=True, " * or_a_tie
    return Declined(
        f"met {tie}an index out of range, or a whole number of {LARGEST_WHOLE:,} or more"
    )
