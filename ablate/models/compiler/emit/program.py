"""Run a step's machine code on the CPU, with one group of samples in each call."""

from array import array
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from ablate.models.compiler import ir
from ablate.models.compiler.emit import MachineCode, machine_for
from ablate.models.compiler.emit.costs import Costs, looped
from ablate.models.compiler.emit.layout import SEGMENT, CallLayout
from ablate.models.compiler.emit.sorting import IS_LINKED
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.plan import Name, plan
from ablate.models.compiler.program import Program, Steps
from ablate.models.compiler.trace import StepArguments, StepTrace
from ablate.models.simd.runtime import BufferPool, in_parallel

_FLOAT = 4  # bytes
_tapes, _work = BufferPool(), BufferPool()


class CpuProgram(Program):
    """A `Program` whose loops are machine code, shared out among torch's number of threads."""

    can_call_torch = IS_LINKED
    machine: MachineCode

    def __init__(self, trace: StepTrace, graph: Graph, example: StepArguments) -> None:
        costs = Costs.of(plan(graph, is_differentiated=True), graph)
        group = costs.best_group(example.batch)
        super().__init__(trace, graph, example, costs.tuning(group))
        self._compiled_time = costs.nanoseconds(group, example.batch)
        self._looped_time = looped(trace.recorder.calls)
        self.layout = CallLayout(self.plan, graph, group)
        numbers = [ir.value_of(each) for each in self.layout.numbers]
        self._constants = {
            ("zeros", 0): torch.zeros(self.layout.longest_row, dtype=torch.float32, device="cpu"),
            ("numbers", 0): torch.tensor(numbers, dtype=torch.float32, device="cpu"),
        }

    def is_faster(self, operations: int, batch: int) -> bool:
        return self._compiled_time < self._looped_time

    def load(self, what: str) -> None:
        if not hasattr(self, "machine"):
            self.machine = machine_for(self.layout, what)

    def _bytes(self, steps: Steps, is_taped: bool) -> int:
        if not is_taped:
            return _FLOAT * (sum(self.layout.tape(SEGMENT)) + self.layout.work)
        rows = steps.batch * steps.time * sum(self.layout.totals.for_torch.values())
        tape = self._groups(steps) * sum(self.layout.tape(steps.longest))
        return _FLOAT * (tape + self.layout.work + rows)

    def _run_forward(self, steps: Steps, tensors: Mapping[Name, Tensor], is_taped: bool) -> Tensor:
        copies = self._groups(steps) if is_taped else self._threads(steps)
        size = sum(self.layout.tape(steps.longest if is_taped else SEGMENT))
        tape = _tapes.lend(_FLOAT * copies * size)
        self._run(self.machine.forward, steps, tensors, tape, is_taped)
        return tape

    def _run_backward(
        self, steps: Steps, tensors: Mapping[Name, Tensor], tape: Tensor
    ) -> dict[Name, Tensor]:
        totals, threads = self.layout.totals, self._threads(steps)
        sums = torch.zeros(threads * totals.size, dtype=torch.float32, device=self.device)
        rows = {
            name: self._blank(steps, (steps.batch, steps.time, size))
            for name, size in totals.for_torch.items()
        }
        self._run(
            self.machine.backward, steps, {**tensors, ("totals", 0): sums, **rows}, tape, True
        )
        sums = sums.view(threads, totals.size).sum(0) if threads > 1 else sums
        rows.update(zip(totals.sizes, sums.split_with_sizes([*totals.sizes.values()]), strict=True))
        return rows

    def _groups(self, steps: Steps) -> int:
        return -(-steps.batch // self.layout.group.samples)

    def _threads(self, steps: Steps) -> int:
        return min(torch.get_num_threads(), self._groups(steps))

    def _run(
        self,
        entry: Callable[..., None],
        steps: Steps,
        tensors: Mapping[Name, Tensor],
        tape: Tensor,
        is_taped: bool,
    ) -> None:
        layout, samples, threads = self.layout, self.layout.group.samples, self._threads(steps)
        found = map({**tensors, **self._constants}.get, layout.slots)
        table = array("q", [0 if each is None else each.data_ptr() for each in found])
        lengths = array("q", steps.lengths or [steps.time] * steps.batch)
        lengths.extend([-1] * (-steps.batch % samples))
        frames, large = layout.tape(steps.longest if is_taped else SEGMENT)

        def run(thread: int) -> None:
            for group in range(thread, self._groups(steps), threads):
                first = group * samples
                own = tape.data_ptr() + _FLOAT * (frames + large) * (group if is_taped else thread)
                entry(
                    table.buffer_info()[0],
                    lengths.buffer_info()[0] + first * lengths.itemsize,
                    first,
                    steps.time,
                    max(lengths[first : first + samples]),
                    own,
                    own + _FLOAT * frames,
                    -is_taped,
                    block.address + _FLOAT * thread * layout.work,
                    thread,
                )

        block = _work.take(_FLOAT * threads * layout.work)
        in_parallel(run, threads)
        _work.take_back(block)
