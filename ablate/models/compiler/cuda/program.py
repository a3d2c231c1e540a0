"""Run a step's CUDA kernels, with one block for each sample of the batch."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ablate.models.compiler.cuda.driver import CudaError, card
from ablate.models.compiler.cuda.source import BARRIER, PASSES, Source
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.notices import Declined
from ablate.models.compiler.plan import Name
from ablate.models.compiler.program import Program, Steps
from ablate.models.compiler.trace import StepArguments, StepTrace

# Nanoseconds. They are rough figures for a recent GPU, and have not been fitted to timings.
_OPERATION = 8_000.0  # for torch to launch one
_MULTIPLY_ADD_IN_TORCH = 0.000_1
_INSTRUCTION_IN_TORCH = 0.003
_BARRIER = 500.0  # with the wait for memory before it
_WEIGHT = 0.15  # for one block to read it
_INSTRUCTION = 0.05  # of one thread among a block's


class CudaProgram(Program):
    """A `Program` whose loops are CUDA kernels, queued on torch's current stream.

    Torch allocates its buffers on that stream too, so one may be freed while a kernel is queued.
    """

    def __init__(self, trace: StepTrace, graph: Graph, example: StepArguments) -> None:
        super().__init__(trace, graph, example)
        self._card = card(self.device.index)
        self.source = Source(self.plan, len(graph.shared), self._card.chip_bytes)
        self._kernels: list[Any] = []
        self._failure = ""  # kept, so that no later call compiles it in vain

    def is_faster(self, operations: int, batch: int) -> bool:
        """The loop pays for each launch. A block reads all the weights at every step."""
        statements = [each for own in self.plan.passes for kernel in own.kernels for each in kernel]
        weights = sum(each.weights for each in statements)
        others = sum(each.work for each in statements if not each.weights)
        block = self.source.text.count(BARRIER) * _BARRIER
        block += weights * _WEIGHT + others * _INSTRUCTION
        sample = weights * _MULTIPLY_ADD_IN_TORCH + others * _INSTRUCTION_IN_TORCH
        waves: int = math.ceil(batch / self._card.processors)
        return waves * block < operations * _OPERATION + batch * sample

    def load(self, what: str) -> None:
        """Also launch each kernel on a sample of no steps, to see that this GPU will take it."""
        if not self._kernels and not self._failure:
            source, names = self.source, PASSES[: len(self.plan.passes)]
            try:
                kernels = self._card.load(source.text, names, source.chip_bytes, what)
                for kernel in kernels:
                    self._launch(kernel, Steps(1, 0, None), {}, self._tape(1, 1))
                self._kernels = kernels
            except CudaError as error:
                self._failure = f"could not be built for this GPU: {error}"
        if self._failure:
            raise Declined(self._failure)

    def _bytes(self, steps: Steps, is_taped: bool) -> int:
        totals = sum(map(math.prod, self._total_shapes(steps).values())) * is_taped
        tape = _frames(steps, is_taped) * self.plan.frame
        return 4 * (steps.batch * (tape + self.source.room) + totals)

    def _run_forward(self, steps: Steps, tensors: Mapping[Name, Tensor], is_taped: bool) -> Tensor:
        tape = self._tape(steps.batch, _frames(steps, is_taped))
        self._launch(self._kernels[0], steps, tensors, tape)
        return tape

    def _run_backward(
        self, steps: Steps, tensors: Mapping[Name, Tensor], tape: Tensor
    ) -> dict[Name, Tensor]:
        totals = {
            name: tape.new_zeros(shape) if name[0] == "sums" else self._blank(steps, shape)
            for name, shape in self._total_shapes(steps).items()
        }
        self._launch(self._kernels[1], steps, {**tensors, **totals}, tape)
        return totals

    def _tape(self, batch: int, frames: int) -> Tensor:
        return self._blank(None, (batch, frames, self.plan.frame))

    def _total_shapes(self, steps: Steps) -> dict[Name, tuple[int, int, int]]:
        """Return the shape of each array from which torch computes the weights' gradients."""
        rows = {"rows": steps.time, "sums": 1}
        return {
            port.name: (steps.batch, rows[port.name[0]], port.size)
            for port in self.plan.passes[-1].writes
            if port.name[0] in rows
        }

    def _launch(
        self, kernel: Any, steps: Steps, tensors: Mapping[Name, Tensor], tape: Tensor
    ) -> None:
        source = self.source
        room = tape.new_empty(steps.batch, source.room)
        given = {**tensors, ("tape", 0): tape, ("room", 0): room}
        if steps.lengths:
            given["lengths", 0] = torch.tensor(steps.lengths, dtype=torch.int32, device=self.device)
        addresses = [given[name].data_ptr() if name in given else 0 for name in source.tensors]
        argument = source.arguments(addresses, steps.time, frames=tape.shape[1])
        self._card.launch(kernel, steps.batch, source.threads, source.chip_bytes, argument)


def _frames(steps: Steps, is_taped: bool) -> int:
    return steps.longest + 1 if is_taped else 2
