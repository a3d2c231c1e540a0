"""The loops over time, for as many samples as a register has lanes.

A lane whose sequence has ended computes on, and nothing reads it. Its state is taken out at its
last step, and on the way back that state's gradient is put in at the same step.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from llvmlite import ir as llvm

from ablate.models.compiler.emit import lanes
from ablate.models.compiler.emit.building import (
    POINTER,
    REGISTER,
    counting,
    element,
    function,
    read,
    spread,
)
from ablate.models.compiler.emit.kernels import emit_kernel
from ablate.models.compiler.fuse import Kernel
from ablate.models.compiler.layout import Layout, is_literal
from ablate.models.compiler.plan import Name, Pass, Place, Port, buffers
from ablate.models.simd import denormals
from ablate.models.simd.compiler import LANES
from ablate.models.simd.native import FLOAT, INDEX, call_llvm, emit

# See `Machine.run`.
_PARAMETERS = [POINTER, POINTER, INDEX, INDEX, INDEX, POINTER, INDEX, POINTER]

# The tape outgrows the cache, so the next frame is fetched a little at a time, between the kernels.
_FLOATS_IN_A_LINE, _FLOATS_FETCHED_AHEAD = 16, 32_768


def module_of(layout: Layout) -> llvm.Module:
    module = llvm.Module()
    movers = (
        lanes.define_load(module, "load", keeps_other_lanes=False),
        lanes.define_load(module, "load_some", keeps_other_lanes=True),
        lanes.define_store(module, "store"),
        lanes.define_add(module, "add"),
    )
    with _entry(module, "forward", layout, movers) as driver:
        driver.forward()
    if layout.plan.backward is not None:
        with _entry(module, "backward", layout, movers) as driver:
            driver.backward(layout.plan.backward)
    return module


@contextmanager
def _entry(
    module: llvm.Module, name: str, layout: Layout, movers: Sequence[llvm.Function]
) -> Iterator["_Driver"]:
    with function(module, name, _PARAMETERS, is_entry=True) as made:
        mode = denormals.flush_denormals()
        yield _Driver(made, layout, movers)
        denormals.restore(mode)


class _Driver:
    def __init__(
        self, made: llvm.Function, layout: Layout, movers: Sequence[llvm.Function]
    ) -> None:
        self._module, self._layout, self._plan = made.module, layout, layout.plan
        self._table, lengths, self._first, self._time, self._steps = made.args[:5]
        self._tape, self._frame_mask, self._scratch = made.args[5:]
        self._lengths = emit().load(lengths, typ=llvm.VectorType(INDEX, LANES), align=8)
        self._load, self._load_some, self._store, self._add = movers

    def forward(self) -> None:
        there, zero = self._plan.forward, INDEX(0)
        self._move_state(self._load, "state", self._frame(zero), self._lanes(">=", zero))
        self._move_state(self._store, "last_state", self._frame(zero), self._lanes("==", zero))
        with counting(0, self._steps) as step:
            following = emit().add(step, INDEX(1))
            regions = {"frame": self._frame(step), "next_frame": self._frame(following)}
            self._step(there, regions, step, ahead=self._frame(emit().add(step, INDEX(2))))
            ending = self._lanes("==", following)
            self._move_state(self._store, "last_state", regions["next_frame"], ending)

    def backward(self, back: Pass) -> None:
        with counting(0, self._steps) as done:
            following = emit().sub(self._steps, done)
            step = emit().sub(following, INDEX(1))
            regions = {
                "frame": self._frame(step),
                "next_frame": self._frame(following),
                "gradient": self._gradient(following),
                "earlier_gradient": self._gradient(step),
            }
            ending = self._lanes("==", following)
            self._move_state(self._load_some, "d_last_state", regions["gradient"], ending)
            self._step(back, regions, step, ahead=self._frame(emit().sub(step, INDEX(1))))
        zero = INDEX(0)
        first = self._gradient(zero)
        self._move_state(self._load_some, "d_last_state", first, self._lanes("==", zero))
        self._move_state(self._store, "d_state", first, self._lanes(">=", zero))

    def _frame(self, step: llvm.Value) -> llvm.Value:
        slot = emit().and_(step, self._frame_mask)
        return element(self._tape, REGISTER, emit().mul(slot, INDEX(self._plan.frame)))

    def _gradient(self, step: llvm.Value) -> llvm.Value:
        block = emit().mul(emit().and_(step, INDEX(1)), INDEX(self._plan.state_size))
        return element(self._scratch, REGISTER, emit().add(block, INDEX(self._plan.scratch)))

    def _lanes(self, relation: str, step: llvm.Value) -> llvm.Value:
        """Those whose length stands in `relation` to `step`."""
        mask = emit().icmp_signed(relation, self._lengths, spread(step))
        return emit().bitcast(mask, lanes.FLAGS)

    def _pointer(self, name: Name) -> llvm.Value:
        return read(self._table, POINTER, self._layout.slots[name])

    def _step(
        self, own: Pass, regions: dict[str, llvm.Value], step: llvm.Value, ahead: llvm.Value
    ) -> None:
        regions, running = regions | {"scratch": self._scratch}, self._lanes(">", step)
        for port in own.reads:
            self._move(self._load, port, _at(regions, port.place), running, self._time, step)
        lines = range(0, min(self._plan.frame * LANES, _FLOATS_FETCHED_AHEAD), _FLOATS_IN_A_LINE)
        share = -(-len(lines) // max(len(own.kernels), 1))
        for number, kernel in enumerate(own.kernels):
            for line in lines[number * share : (number + 1) * share]:
                _prefetch(element(ahead, FLOAT, line))
            self._call(kernel, regions)
        for port in own.writes:
            buffer, size = _at(regions, port.place), INDEX(port.size)
            if port.name[0] == "sums":
                total = element(self._pointer(port.name), FLOAT, emit().mul(self._first, size))
                emit().call(self._add, [total, buffer, size, running])
            else:
                self._move(self._store, port, buffer, running, self._time, step)

    def _move_state(
        self, mover: llvm.Function, kind: str, block: llvm.Value, chosen: llvm.Value
    ) -> None:
        with emit().if_then(emit().icmp_unsigned("!=", chosen, chosen.type(0))):
            for port in self._plan.state:
                buffer = element(block, REGISTER, port.place.offset)
                named = port._replace(name=(kind, port.name[1]))
                self._move(mover, named, buffer, chosen, INDEX(1), INDEX(0))

    def _move(
        self,
        mover: llvm.Function,
        port: Port,
        buffer: llvm.Value,
        chosen: llvm.Value,
        time: llvm.Value,
        step: llvm.Value,
    ) -> None:
        """A tensor that is missing reads as zeros, and is not written."""
        builder, size, tensor = emit(), INDEX(port.size), self._pointer(port.name)
        exists = builder.icmp_unsigned("!=", builder.ptrtoint(tensor, INDEX), INDEX(0))
        start = builder.mul(builder.add(builder.mul(self._first, time), step), size)
        row = builder.select(exists, element(tensor, FLOAT, start), tensor)
        arguments = [buffer, row, builder.mul(time, size), size, chosen]
        if mover is self._store:
            with builder.if_then(exists):
                unread = element(self._scratch, REGISTER, self._layout.unread_row)
                builder.call(mover, [*arguments, unread])
        else:
            builder.call(mover, [*arguments, self._pointer(("zeros", 0))])

    def _call(self, kernel: Kernel, regions: Mapping[str, llvm.Value]) -> None:
        used = buffers(kernel)
        scalars = (each for statement in kernel for each in statement.scalars())
        numbers = list(dict.fromkeys(n for n in scalars if n.op == "number" and not is_literal(n)))
        name = f"kernel_{len(self._module.globals)}"
        with function(self._module, name, [POINTER] * (len(used) + 1)) as made:
            *pointers, table = made.args
            values = {each: read(table, FLOAT, self._layout.numbers[each]) for each in numbers}
            emit_kernel(kernel, dict(zip(used, pointers, strict=True)), values)
        arguments = [
            self._pointer(("shared", each.attribute))
            if each.op == "shared"
            else _at(regions, self._plan.places[each])
            for each in used
        ]
        emit().call(made, [*arguments, self._pointer(("numbers", 0))])


def _prefetch(address: llvm.Value) -> None:
    to_read, into_level_2, as_data = map(llvm.IntType(32), (0, 2, 1))
    call_llvm("llvm.prefetch.p0", llvm.VoidType(), address, to_read, into_level_2, as_data)


def _at(regions: Mapping[str, llvm.Value], place: Place) -> llvm.Value:
    return element(regions[place.region], REGISTER, place.offset)
