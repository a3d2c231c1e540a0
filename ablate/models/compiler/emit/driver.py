"""Emit the forward and backward loops over time, as LLVM IR.

Each step loads tensors into SIMD lanes, one sample a lane, calls the kernels and stores results.
A lane keeps computing after its sequence ends, but those results are ignored.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from llvmlite import ir as llvm

from ablate.models.compiler.emit.instructions import (
    POINTER,
    REGISTER,
    counting,
    element,
    function,
    read,
    spread,
)
from ablate.models.compiler.emit.kernels import emit_kernel
from ablate.models.compiler.plan import CallLayout, Name, Pass, Place, Port, buffers, is_literal
from ablate.models.compiler.statements import Kernel
from ablate.models.simd.compiler import LANES
from ablate.models.simd.native import FLOAT, INDEX, INT32, call_llvm, emit

# See `MachineCode`.
_ENTRY_PARAMETERS = [POINTER, POINTER, INDEX, INDEX, INDEX, POINTER, INDEX, POINTER]

# The tape outgrows the cache, so the next frame is fetched a little at a time, between the kernels.
_FLOATS_IN_A_LINE, _FLOATS_FETCHED_AHEAD = 16, 32_768
FLAGS = llvm.IntType(LANES)  # a bit for each lane
_MASK = llvm.VectorType(llvm.IntType(1), LANES)

# The buffer; the first lane's row, or null; the floats between rows and in one; the lanes that have
# a row; and the row of those that have none.
_MOVER_PARAMETERS = [POINTER, POINTER, INDEX, INDEX, FLAGS, POINTER]


def module_of(layout: CallLayout) -> llvm.Module:
    module = llvm.Module()
    movers = (
        _define_load(module, "load", keeps_other_lanes=False),
        _define_load(module, "load_some", keeps_other_lanes=True),
        _define_store(module, "store"),
        _define_add(module, "add"),
    )
    for own, write in zip(layout.plan.passes, (_Driver.forward, _Driver.backward), strict=False):
        with function(module, write.__name__, _ENTRY_PARAMETERS, is_entry=True) as made:
            write(_Driver(made, layout, movers), own)
    return module


class _Driver:
    def __init__(
        self, made: llvm.Function, layout: CallLayout, movers: Sequence[llvm.Function]
    ) -> None:
        self._module, self._layout, self._plan = made.module, layout, layout.plan
        self._table, lengths, self._first, self._time, self._steps = made.args[:5]
        self._tape, self._frame_mask, self._scratch = made.args[5:]
        self._lengths = emit().load(lengths, typ=llvm.VectorType(INDEX, LANES), align=8)
        self._load, self._load_some, self._store, self._add = movers

    def forward(self, own: Pass) -> None:
        zero = INDEX(0)
        self._move_state(self._load, "state", self._frame(zero), self._lanes(">=", zero))
        self._move_state(self._store, "last_state", self._frame(zero), self._lanes("==", zero))
        with counting(0, self._steps) as step:
            following = emit().add(step, INDEX(1))
            regions = {"frame": self._frame(step), "next_frame": self._frame(following)}
            self._step(own, regions, step, ahead=self._frame(emit().add(step, INDEX(2))))
            ending = self._lanes("==", following)
            self._move_state(self._store, "last_state", regions["next_frame"], ending)

    def backward(self, own: Pass) -> None:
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
            self._step(own, regions, step, ahead=self._frame(emit().sub(step, INDEX(1))))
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
        """Return a bit mask of the sequences for which `length <relation> step`, such as `>`."""
        mask = emit().icmp_signed(relation, self._lengths, spread(step))
        return emit().bitcast(mask, FLAGS)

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
        """Emit a copy of time step `step` between `port`'s tensor and the SIMD `buffer`.

        `mover` is the load or the store function, `chosen` a mask of the lanes (samples) to copy,
        and `time` the size of the tensor's time axis. An absent tensor loads as zeros.
        """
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


def _define_load(module: llvm.Module, name: str, *, keeps_other_lanes: bool) -> llvm.Function:
    with _mover(module, name) as (made, rows):
        buffer, _, _, size, flags, _ = made.args

        def keep(register: llvm.Value, index: llvm.Value) -> None:
            if keeps_other_lanes:
                mask = emit().bitcast(flags, _MASK)
                register = emit().select(mask, register, read(buffer, REGISTER, index))
            emit().store(register, element(buffer, REGISTER, index))

        def block(first: llvm.Value) -> None:
            loaded = [
                emit().load(element(row, FLOAT, first), typ=REGISTER, align=4) for row in rows
            ]
            for column, register in enumerate(_transposed(loaded)):
                keep(register, emit().add(first, INDEX(column)))

        def single(index: llvm.Value) -> None:
            register = REGISTER(llvm.Undefined)
            for lane, row in enumerate(rows):
                register = emit().insert_element(register, read(row, FLOAT, index), INDEX(lane))
            keep(register, index)

        _columns(size, block, single)
    return made


def _define_store(module: llvm.Module, name: str) -> llvm.Function:
    with _mover(module, name) as (made, rows):
        buffer, _, _, size, _, _ = made.args

        def block(first: llvm.Value) -> None:
            columns = [read(buffer, REGISTER, emit().add(first, INDEX(n))) for n in range(LANES)]
            for row, register in zip(rows, _transposed(columns), strict=True):
                emit().store(register, element(row, FLOAT, first), align=4)

        def single(index: llvm.Value) -> None:
            register = read(buffer, REGISTER, index)
            for lane, row in enumerate(rows):
                emit().store(
                    emit().extract_element(register, INDEX(lane)), element(row, FLOAT, index)
                )

        _columns(size, block, single)
    return made


def _define_add(module: llvm.Module, name: str) -> llvm.Function:
    """Define the LLVM function that does `total += buffer` in the SIMD lanes that a mask picks."""
    with function(module, name, [POINTER, POINTER, INDEX, FLAGS]) as made:
        total, buffer, size, flags = made.args
        mask = emit().bitcast(flags, _MASK)
        with counting(0, size) as index:
            term = emit().select(mask, read(buffer, REGISTER, index), REGISTER(None))
            added = emit().fadd(read(total, REGISTER, index), term)
            emit().store(added, element(total, REGISTER, index))
    return made


@contextmanager
def _mover(module: llvm.Module, name: str) -> Iterator[tuple[llvm.Function, list[llvm.Value]]]:
    with function(module, name, _MOVER_PARAMETERS) as made:
        builder = emit()
        _, first_row, gap, _, flags, spare = made.args
        exists = builder.icmp_unsigned("!=", builder.ptrtoint(first_row, INDEX), INDEX(0))
        mask = builder.bitcast(builder.select(exists, flags, FLAGS(0)), _MASK)
        rows = [
            builder.select(
                builder.extract_element(mask, INDEX(lane)),
                element(first_row, FLOAT, builder.mul(gap, INDEX(lane))),
                spare,
            )
            for lane in range(LANES)
        ]
        yield made, rows


def _columns(
    size: llvm.Value, block: Callable[[llvm.Value], None], single: Callable[[llvm.Value], None]
) -> None:
    whole = emit().and_(size, INDEX(-LANES))
    with counting(0, whole, LANES) as first:
        block(first)
    with counting(0, emit().sub(size, whole)) as rest:
        single(emit().add(whole, rest))


def _transposed(registers: Sequence[llvm.Value]) -> list[llvm.Value]:
    """Transpose the square matrix whose rows are these SIMD registers, by shuffles."""
    rows, picks = list(registers), llvm.VectorType(INT32, LANES)
    for scale in (2**power for power in range(LANES.bit_length() - 1)):
        low = picks([LANES + i - scale if i & scale else i for i in range(LANES)])
        high = picks([LANES + i if i & scale else i + scale for i in range(LANES)])
        for row in (row for row in range(LANES) if not row & scale):
            pair = rows[row], rows[row + scale]
            rows[row], rows[row + scale] = (emit().shuffle_vector(*pair, p) for p in (low, high))
    return rows
