"""Run a step's machine code on the CPU, with a group of `LANES` samples in each call."""

from array import array
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from ablate.models.compiler import ir
from ablate.models.compiler.emit import MachineCode, machine_for
from ablate.models.compiler.emit.sorting import IS_LINKED
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.plan import CallLayout, Name, is_worth_compiling
from ablate.models.compiler.program import Program, Steps
from ablate.models.compiler.trace import StepArguments, StepTrace
from ablate.models.simd.compiler import LANES
from ablate.models.simd.runtime import BufferPool, in_parallel

_REGISTER_BYTES = 4 * LANES
_tapes, _scratch = BufferPool(), BufferPool()


class CpuProgram(Program):
    """A `Program` whose loops are machine code, shared out among torch's number of threads."""

    can_call_torch = IS_LINKED
    machine: MachineCode

    def __init__(self, trace: StepTrace, graph: Graph, example: StepArguments) -> None:
        super().__init__(trace, graph, example)
        self.layout = CallLayout(self.plan, len(graph.shared))
        numbers = [ir.value_of(each) for each in self.layout.numbers]
        self._constants = {
            ("zeros", 0): torch.zeros(self.layout.longest_row, dtype=torch.float32, device="cpu"),
            ("numbers", 0): torch.tensor(numbers, dtype=torch.float32, device="cpu"),
        }
        self._rows, self._sums = self._d_writes("rows"), self._d_writes("sums")

    def is_faster(self, operations: int, batch: int) -> bool:
        return is_worth_compiling(self.plan, operations, batch)

    def load(self, what: str) -> None:
        if not hasattr(self, "machine"):
            self.machine = machine_for(self.layout, what)

    def _bytes(self, steps: Steps, is_taped: bool) -> int:
        frames = _groups(steps) * (steps.longest + 1) if is_taped else 2
        totals = sum(self._total_sizes(steps)) * is_taped
        return (frames * self.plan.frame + self.layout.scratch) * _REGISTER_BYTES + 4 * totals

    def _run_forward(self, steps: Steps, tensors: Mapping[Name, Tensor], is_taped: bool) -> Tensor:
        shares = _shares(steps)
        frames = _groups(steps) * (steps.longest + 1) if is_taped else 2 * shares
        tape = _tapes.lend(frames * self.plan.frame * _REGISTER_BYTES)
        scratch = _scratch.lend(shares * self.layout.scratch * _REGISTER_BYTES)
        self._run(self.machine.forward, steps, {**tensors}, tape, is_taped, scratch)
        return tape

    def _run_backward(
        self, steps: Steps, tensors: Mapping[Name, Tensor], tape: Tensor
    ) -> dict[Name, Tensor]:
        own = _shares(steps) * self.layout.scratch * _REGISTER_BYTES
        sizes = self._total_sizes(steps)
        scratch = _scratch.lend(own + 4 * sum(sizes))
        block = scratch[own:].view(torch.float32)
        # The sums start at zero. So must the rows, if the step leaves some unwritten as padding.
        zeroed = sizes if steps.lengths else sizes[: len(self._sums)]
        block[: sum(zeroed)].zero_()
        parts = dict(zip([*self._sums, *self._rows], block.split_with_sizes(sizes), strict=True))
        self._run(self.machine.backward, steps, {**tensors, **parts}, tape, True, scratch)
        for name, size in self._sums.items():
            parts[name] = parts[name].view(_groups(steps), size, LANES).mT
        for name, size in self._rows.items():
            parts[name] = parts[name].view(steps.batch, steps.time, size)
        return parts

    def _d_writes(self, kind: str) -> dict[Name, int]:
        writes = self.plan.backward.writes if self.plan.backward else []
        return {port.name: port.size for port in writes if port.name[0] == kind}

    def _total_sizes(self, steps: Steps) -> list[int]:
        """Return the size, in floats, of each array that is kept to compute weight gradients."""
        sums = [_groups(steps) * LANES * size for size in self._sums.values()]
        return sums + [steps.batch * steps.time * size for size in self._rows.values()]

    def _run(
        self,
        entry: Callable[..., None],
        steps: Steps,
        tensors: dict[Name, Tensor],
        tape: Tensor,
        is_taped: bool,
        scratch: Tensor,
    ) -> None:
        found = map((tensors | self._constants).get, self.layout.slots)
        table = array("q", [0 if each is None else each.data_ptr() for each in found])
        lengths = array("q", steps.lengths or [steps.time] * steps.batch)
        lengths.extend([-1] * (-steps.batch % LANES))
        shares = _shares(steps)
        frame = self.plan.frame * _REGISTER_BYTES

        def run(share: int) -> None:
            for group in range(share, _groups(steps), shares):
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


def _groups(steps: Steps) -> int:
    return -(-steps.batch // LANES)


def _shares(steps: Steps) -> int:
    return min(torch.get_num_threads(), _groups(steps))
