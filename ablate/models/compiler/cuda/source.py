"""Write a plan as CUDA source: a kernel for each pass, in which a block takes one sample.

The block goes through the sample's steps, and its threads share each statement. A barrier stands
only between two statements that touch the same memory.
"""

import math
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ablate.models.compiler import ir
from ablate.models.compiler.cuda.loops import HELPERS, WARP, Loops
from ablate.models.compiler.notices import Declined
from ablate.models.compiler.plan import STATE_TENSORS, Name, Pass, Place, Port, StepPlan

BARRIER = "__syncthreads();"
PASSES = ("forward", "backward")

_MOST_THREADS = 512  # which leaves each of them 128 registers
_ROUNDS_FOR_A_THREAD = 8  # in the largest statement
_MOST_ARGUMENT_BYTES = 4096  # of a launch
_MOST_ROUNDS = 2**30  # of one statement, whose counters are 32 bits wide

_KERNEL = """
extern "C" __global__ void __launch_bounds__({threads}) {name}(const Arguments given) {{
{pointers}
const int thread = threadIdx.x;
const long long sample = blockIdx.x, time = given.time;
const int steps = lengths0 ? ((const int*) lengths0)[sample] : given.time;
float* const tape = tape0 + sample * given.frames * {frame};
{scratch}
{body}
}}
"""
# Without a backward pass, two frames take turns.
_FRAMES = """float* const frame = tape + (long long) (step % given.frames) * {frame};
float* const next_frame = tape + (long long) ((step + 1) % given.frames) * {frame};"""


class _Access(NamedTuple):
    place: Place
    size: int
    is_write: bool

    def clashes_with(self, other: "_Access") -> bool:
        (region, start), (other_region, other_start) = self.place, other.place
        overlaps = start < other_start + other.size and other_start < start + self.size
        return (self.is_write or other.is_write) and region == other_region and overlaps


class Source:
    """The CUDA source of a plan, and how to call its kernels.

    Args:
        plan: its sizes count floats of one sample.
        shared: how many tensors all samples share, such as weights.
        chip_bytes: the shared memory that a block may have. Scratch memory lies there if it fits,
            and otherwise in the tensor `("room", 0)`.
    """

    def __init__(self, plan: StepPlan, shared: int, chip_bytes: int) -> None:
        self._plan = plan
        scratch = plan.scratch + 2 * plan.state_size * bool(plan.backward)  # with two gradients
        self.room = 0 if 4 * scratch <= chip_bytes else scratch  # floats for each sample
        self.chip_bytes = 4 * (scratch - self.room)

        ports = plan.ports
        self.tensors: list[Name] = [("tape", 0), ("room", 0), ("lengths", 0)]
        self.tensors += [("shared", n) for n in range(shared)] + [port.name for port in ports]
        self.tensors += [(kind, port.name[1]) for kind in STATE_TENSORS for port in plan.state]

        rounds = [math.prod(s.domain) for own in plan.passes for k in own.kernels for s in k]
        largest = max([1, *rounds, *(port.size for port in ports)])
        warps = min(math.ceil(largest / _ROUNDS_FOR_A_THREAD / WARP), _MOST_THREADS // WARP)
        self.threads = WARP * max(2, warps)

        self._loops = Loops(plan.places, self.threads)
        bodies = [self._forward(plan.forward)]
        bodies += [self._backward(plan.backward)] if plan.backward else []
        with np.errstate(over="ignore"):
            self._numbers = np.array([*map(ir.value_of, self._loops.numbers), 0], np.float32)
        # The last field pads the end, as a compiler does.
        self._layout = struct.Struct(f"{len(self.tensors)}P 2i {len(self._numbers)}f 0P")
        if largest > _MOST_ROUNDS or self._layout.size > _MOST_ARGUMENT_BYTES:
            raise Declined("has too large an operation, or too many tensors, for one CUDA kernel")

        arguments = (
            f"struct Arguments {{ float* tensors[{len(self.tensors)}]; int time, frames; "
            f"float numbers[{len(self._numbers)}]; }};\n"
        )
        self.text = HELPERS + arguments + "".join(map(self._kernel, PASSES, bodies))

    def arguments(self, addresses: Sequence[int], time: int, frames: int) -> bytes:
        """Pack the one argument of a kernel.

        Args:
            addresses: one for each of `self.tensors`. An absent tensor has 0, and reads as zeros.
            time: the size of the tensors' time axis.
            frames: how many the tape has for each sample.
        """
        return self._layout.pack(*addresses, time, frames, *self._numbers)

    def _kernel(self, name: str, body: str) -> str:
        pointers = "\n".join(
            f"float* const {_variable(each)} = given.tensors[{slot}];"
            for slot, each in enumerate(self.tensors)
        )
        in_room = f"float* const scratch = room0 + sample * {self.room};"
        return _KERNEL.format(
            name=name,
            threads=self.threads,
            pointers=pointers,
            frame=self._plan.frame,
            scratch=in_room if self.room else "extern __shared__ float scratch[];",
            body=body,
        )

    def _forward(self, own: Pass) -> str:
        last = f"(tape + (long long) (steps % given.frames) * {self._plan.frame})"
        return "\n".join(
            [
                *(self._load(*each, "sample") for each in self._state("state", "tape")),
                BARRIER,
                "for (int step = 0; step < steps; step++) {",
                *self._step(own),
                "}",
                *(self._store(*each, "sample") for each in self._state("last_state", last)),
            ]
        )

    def _backward(self, own: Pass) -> str:
        def gradient(step: str) -> str:
            return f"(scratch + {self._plan.scratch} + ({step}) % 2 * {self._plan.state_size})"

        last, first = gradient("steps"), gradient("0")
        return "\n".join(
            [
                *(self._load(*each, "sample") for each in self._state("d_last_state", last)),
                BARRIER,
                "for (int step = steps - 1; step >= 0; step--) {",
                f"float* const gradient = {gradient('step + 1')};",
                f"float* const earlier_gradient = {gradient('step')};",
                *self._step(own),
                "}",
                *(self._store(*each, "sample") for each in self._state("d_state", first)),
            ]
        )

    def _state(self, kind: str, region: str) -> list[Port]:
        """Return the ports that join the tensors `kind` to the state's buffers in `region`."""
        return [
            Port((kind, port.name[1]), Place(region, port.place.offset), port.size)
            for port in (self._plan.d_state if kind.startswith("d_") else self._plan.state)
        ]

    def _step(self, own: Pass) -> list[str]:
        places, row = self._plan.places, "(sample * time + step)"
        stages = [(self._load(*p, row), [_Access(p.place, p.size, True)]) for p in own.reads]
        for statement in (each for kernel in own.kernels for each in kernel):
            read = [buffer for buffer, _ in statement.loads() if buffer.op != "shared"]
            accesses = [_Access(places[buffer], buffer.size, False) for buffer in read]
            accesses.append(_Access(places[statement.target], statement.target.size, True))
            stages.append((self._loops.of(statement), accesses))
        for port in own.writes:
            is_summed = port.name[0] == "sums"  # over time
            store = self._store(*port, "sample", "+=") if is_summed else self._store(*port, row)
            stages.append((store, [_Access(port.place, port.size, False)]))
        return [_FRAMES.format(frame=self._plan.frame), *_with_barriers(stages), BARRIER]

    def _load(self, name: Name, place: Place, size: int, row: str) -> str:
        tensor, buffer = _variable(name), f"{place.region}[{place.offset} + n]"
        return f"{self._loops.each(size)} {buffer} = {tensor} ? {tensor}[{row} * {size} + n] : 0;"

    def _store(self, name: Name, place: Place, size: int, row: str, sign: str = "=") -> str:
        tensor, buffer = _variable(name), f"{place.region}[{place.offset} + n]"
        return (
            f"if ({tensor}) {self._loops.each(size)} {tensor}[{row} * {size} + n] {sign} {buffer};"
        )


def _variable(name: Name) -> str:
    return f"{name[0]}{name[1]}"


def _with_barriers(stages: Iterable[tuple[str, list[_Access]]]) -> list[str]:
    """Return the stages' code, with a barrier before each that clashes with one since the last."""
    lines: list[str] = []
    pending: list[_Access] = []
    for code, accesses in stages:
        if any(new.clashes_with(old) for new in accesses for old in pending):
            lines.append(BARRIER)
            pending = []
        lines.append(code)
        pending += accesses
    return lines
