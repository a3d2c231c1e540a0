"""Emit the forward and backward loops over time, as LLVM IR.

Each step copies tensors into the group's buffers, calls the kernels and copies the results out.
The steps go in segments, around which run the plan's hoisted stages and its replay.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import accumulate, groupby, pairwise

from llvmlite import ir as llvm

from ablate.models.compiler.emit.groups import with_loops_joined, with_samples
from ablate.models.compiler.emit.instructions import (
    POINTER,
    counting,
    element,
    function,
    read,
    variable,
)
from ablate.models.compiler.emit.kernels import Emitter
from ablate.models.compiler.emit.layout import SEGMENT, CallLayout
from ablate.models.compiler.emit.movers import Interleaved, OneByOne, Rows, clear, copy
from ablate.models.compiler.emit.nests import best_nest
from ablate.models.compiler.emit.sorting import emit_order
from ablate.models.compiler.emit.totals import GATHERED
from ablate.models.compiler.ir import Node
from ablate.models.compiler.plan import Name, Pass, Place, Port, buffers, is_literal
from ablate.models.compiler.statements import Assignment, Kernel
from ablate.models.simd.native import FLOAT, INDEX, call_llvm, emit

# See `MachineCode`.
_ENTRY_PARAMETERS = [POINTER, POINTER, INDEX, INDEX, INDEX, POINTER, POINTER, INDEX, POINTER, INDEX]

_MOST_FETCHED = 65_536  # floats of the coming frame

Regions = dict[str, llvm.Value]


def module_of(layout: CallLayout) -> llvm.Module:
    module = llvm.Module()
    for own, write in zip(layout.plan.passes, (_Driver.forward, _Driver.backward), strict=False):
        with function(module, write.__name__, _ENTRY_PARAMETERS, is_entry=True) as made:
            write(_Driver(made, layout), own)
    return module


class _Driver:
    def __init__(self, made: llvm.Function, layout: CallLayout) -> None:
        self._module, self._layout = made.module, layout
        self._plan, self._group, self._totals = layout.plan, layout.group, layout.totals
        self._table, lengths, self._first, self._time, self._steps = made.args[:5]
        self._frames, self._checkpoints, self._kept, work, self._thread = made.args[5:]
        self._work = {part: element(work, FLOAT, start) for part, start in layout.starts.items()}
        self._mover = (
            Interleaved(lengths, self._pointer(("zeros", 0)), self._work["unread"])
            if layout.group.is_interleaved
            else OneByOne(lengths, layout.group.samples)
        )
        self._is_backward = made.name == "backward"
        self._gathered = variable(INDEX)  # how many rows wait to be multiplied

    def forward(self, own: Pass) -> None:
        zero, state = INDEX(0), self._plan.state
        self._move_state("state", state, ">=", zero, self._regions(zero))
        self._move_state("last_state", state, "==", zero, self._regions(zero))
        with counting(0, self._steps, SEGMENT) as start:
            with self._segment(own, start) as count, counting(0, count) as done:
                step = emit().add(start, done)
                self._stage(own, step)
                regions = self._regions(step)
                new = {region: regions[f"next_{region}"] for region in ("frame", "large")}
                self._move_state("last_state", state, "==", emit().add(step, INDEX(1)), new)
            with emit().if_then(emit().icmp_signed("==", self._kept, zero)):
                size = self._layout.frame
                copy(self._frames, element(self._frames, FLOAT, SEGMENT * size), size)

    def backward(self, own: Pass) -> None:
        builder, zero, d_state = emit(), INDEX(0), self._plan.d_state
        builder.store(zero, self._gathered)
        clear(self._work["sums"], self._totals.sums_size)
        last = builder.and_(builder.sub(self._steps, INDEX(1)), INDEX(-SEGMENT))
        with counting(0, self._steps, SEGMENT) as passed:
            start = builder.sub(last, passed)
            if self._plan.replay:  # the state after a whole segment is on the tape
                self._stage(Pass([], self._plan.replay, []), start, self._count(start, SEGMENT - 1))
            with self._segment(own, start) as count, counting(0, count) as done:
                following = builder.sub(builder.add(start, count), done)
                step = builder.sub(following, INDEX(1))
                self._move_state("d_last_state", d_state, "==", following, self._regions(step))
                self._stage(own, step)
                self._multiply_rows(more_than=self._totals.capacity - self._group.samples)
        self._multiply_rows(more_than=0)
        for name, statement in self._totals.sums.items():
            self._add_to_total(name, statement, "sums")
        first = self._regions(INDEX(-1))
        self._move_state("d_last_state", d_state, "==", zero, first)
        self._move_state("d_state", d_state, ">=", zero, first)

    @contextmanager
    def _segment(self, own: Pass, start: llvm.Value) -> Iterator[llvm.Value]:
        """Emit a segment's hoisted stages around the block, and yield its number of steps."""
        count = self._count(start, SEGMENT)
        if own.before:
            self._stage(own.before, start, count)
        yield count
        if own.after:
            self._stage(own.after, start, count)

    def _count(self, start: llvm.Value, most: int) -> llvm.Value:
        return call_llvm("llvm.smin.i64", INDEX, emit().sub(self._steps, start), INDEX(most))

    def _regions(self, step: llvm.Value) -> Regions:
        """Return where each region starts, for the first sample."""
        builder, following = emit(), emit().add(step, INDEX(1))

        def slot(base: llvm.Value, region: str, number: llvm.Value, mask: llvm.Value) -> llvm.Value:
            size = INDEX(self._layout.sizes[region] * self._group.samples)
            return element(base, FLOAT, builder.mul(builder.and_(number, mask), size))

        def large(at: llvm.Value) -> llvm.Value:
            segment = builder.ashr(at, INDEX(SEGMENT.bit_length() - 1))
            saved = slot(self._checkpoints, "large", segment, self._kept)
            mask = INDEX(SEGMENT - 1 if self._is_backward else 1)
            is_saved = builder.icmp_signed("==", builder.and_(at, INDEX(SEGMENT - 1)), INDEX(0))
            return builder.select(is_saved, saved, slot(self._work["large"], "large", at, mask))

        frame = slot(self._frames, "frame", step, builder.or_(self._kept, INDEX(SEGMENT - 1)))
        return {
            "frame": frame,
            "next_frame": element(frame, FLOAT, self._layout.frame),
            "large": large(step),
            "next_large": large(following),
            "gradient": slot(self._work["gradient"], "gradient", following, INDEX(1)),
            "earlier_gradient": slot(self._work["gradient"], "gradient", step, INDEX(1)),
            "segment": slot(self._work["segment"], "segment", step, INDEX(SEGMENT - 1)),
            "scratch": self._work["scratch"],
        }

    def _own(self, regions: Regions) -> Regions:
        """Return where each region starts for the mover's present sample."""
        sample, apart = self._mover.sample, self._layout.apart
        return {
            name: element(start, FLOAT, emit().mul(sample, INDEX(apart(name))))
            for name, start in regions.items()
        }

    def _at(self, regions: Regions, place: Place) -> llvm.Value:
        return element(regions[place.region], FLOAT, place.offset * self._group.unit)

    def _pointer(self, name: Name) -> llvm.Value:
        return read(self._table, POINTER, self._layout.slots[name])

    def _stage(self, own: Pass, first: llvm.Value, count: llvm.Value | None = None) -> None:
        """Emit a stage for the step `first`, or for `count` steps from there.

        Its linear layers run for all samples and steps at once. Between them, one sample runs
        through all the kernels before the next begins, so that its values stay in the cache.
        """
        rows = self._group.samples * (1 if count is None else SEGMENT)
        is_apart = not self._group.is_interleaved and rows > 1

        def is_layer(kernel: Kernel) -> bool:
            return is_apart and any(each.weights for each in kernel)

        runs = [list(run) for _, run in groupby([[], *own.kernels, []], is_layer)]
        local = self._local(own, runs)
        shares = self._shares([e for e in own.kernels if count is None and not is_layer(e)])
        for run in runs:
            if is_layer(run[0]):
                for kernel in run:
                    self._call(kernel, self._regions(first), set(), rows, range(0))
                continue
            with _steps(first, count) as step:
                starts = self._regions(step)
                with self._mover.each(">", step):
                    regions = self._own(starts)
                    for port in own.reads if run is runs[0] else ():
                        tensor = self._rows(port.name, port.size, self._time, step)
                        self._mover.load(self._at(regions, port.place), tensor, False)
                    for kernel in filter(None, run):
                        self._call(kernel, regions, local, 1, shares.get(kernel[0], range(0)))
                    if run is runs[-1]:
                        self._write(own.writes, regions, step)

    def _local(self, own: Pass, runs: list[list[Kernel]]) -> set[Node]:
        """Return the buffers that no sample needs once the next begins. All share one copy."""
        places, ports = self._plan.places, {port.place for port in (*own.reads, *own.writes)}
        used = [{b for kernel in run for b in buffers(kernel) if b in places} for run in runs]
        counts = Counter(buffer for each in used for buffer in each)
        return {
            buffer
            for buffer, count in counts.items()
            if count == 1 and places[buffer].region == "scratch" and places[buffer] not in ports
            if not self._group.is_interleaved
        }

    def _shares(self, kernels: list[Kernel]) -> dict[Assignment, range]:
        """Share out the coming frame among the kernels, by their first statements.

        The tape outgrows the cache, so each kernel fetches a part while it computes.
        """
        size = min(self._layout.sizes["frame"] * self._group.unit, _MOST_FETCHED)
        ahead = self._layout.frame * (-1 if self._is_backward else 2)
        works = {kernel[0]: sum(each.work for each in kernel) for kernel in kernels}
        works = {first: work for first, work in works.items() if 100 * work > sum(works.values())}
        ends = accumulate(works.values(), initial=0)
        starts = [ahead + size * end // max(sum(works.values()), 1) for end in ends]
        return {first: range(*part) for first, part in zip(works, pairwise(starts), strict=True)}

    def _buffer(self, regions: Regions, local: set[Node], buffer: Node) -> llvm.Value:
        if buffer.op == "shared":
            return self._pointer(("shared", buffer.attribute))
        starts = {"scratch": self._work["local"]} if buffer in local else regions
        return self._at(starts, self._plan.places[buffer])

    def _rows(self, name: Name, size: int, time: llvm.Value, step: llvm.Value) -> Rows:
        """Return the group's rows at `step`, in a tensor [batch, time, size]."""
        first = emit().mul(emit().add(emit().mul(self._first, time), step), INDEX(size))
        return Rows(self._pointer(name), first, emit().mul(time, INDEX(size)), size)

    def _write(self, ports: list[Port], regions: Regions, step: llvm.Value) -> None:
        totals, mover, builder = self._totals, self._mover, emit()
        for name, place, size in (port for port in ports if port.size):
            buffer = self._at(regions, place)
            if name in totals.sum_starts:
                start = totals.sum_starts[name] * self._group.unit
                mover.add(buffer, element(self._work["sums"], FLOAT, start), size)
            elif name in totals.row_starts:
                gap, row = INDEX(totals.row_size), builder.load(self._gathered, typ=INDEX)
                first = builder.add(builder.mul(row, gap), INDEX(totals.row_starts[name]))
                mover.append(buffer, Rows(self._work["rows"], first, gap, size))
            if name[0] not in ("sums", "rows") or name in totals.for_torch:
                mover.store(buffer, self._rows(name, size, self._time, step))
        if any(port.name in totals.row_starts for port in ports):
            rows = builder.add(builder.load(self._gathered, typ=INDEX), INDEX(mover.at_once))
            builder.store(rows, self._gathered)

    def _move_state(
        self, kind: str, ports: list[Port], relation: str, step: llvm.Value, starts: Regions
    ) -> None:
        """Copy a state or its gradient in or out, for samples whose `length <relation> step`."""
        with self._mover.each(relation, step):
            regions = self._own(starts)
            for (_, number), place, size in (port for port in ports if port.size):
                rows = self._rows((kind, number), size, INDEX(1), INDEX(0))
                if kind in ("state", "d_last_state"):
                    self._mover.load(self._at(regions, place), rows, keeps_others=kind != "state")
                else:
                    self._mover.store(self._at(regions, place), rows)

    def _multiply_rows(self, more_than: int) -> None:
        count = emit().load(self._gathered, typ=INDEX)
        with emit().if_then(emit().icmp_signed(">", count, INDEX(more_than))):
            for name, statement in self._totals.products.items():
                self._add_to_total(name, statement, "rows", count)
            emit().store(INDEX(0), self._gathered)

    def _add_to_total(
        self, name: Name, statement: Assignment, part: str, count: llvm.Value | None = None
    ) -> None:
        if (label := f"total_{name[1]}") not in self._module.globals:
            with function(self._module, label, [POINTER, POINTER, INDEX]) as made:
                given = {statement.target: made.args[0], GATHERED: made.args[1]}
                nest = best_nest([statement], rolled=None if count is None else 0)
                rows = None if count is None else made.args[2]
                Emitter([statement], nest, given, adds=True, count=rows).emit_all()
        own = emit().mul(self._thread, INDEX(self._totals.size))
        start = emit().add(own, INDEX(self._totals.starts[name]))
        total = element(self._pointer(("totals", 0)), FLOAT, start)
        emit().call(self._module.globals[label], [total, self._work[part], count or INDEX(0)])

    def _call(
        self, kernel: Kernel, regions: Regions, local: set[Node], rows: int, fetched: range
    ) -> None:
        """Emit a call of a kernel, for `rows` samples or for the lanes of an interleaved group."""
        used, group, places = buffers(kernel), self._group, self._plan.places
        name = f"kernel_{len(self._module.globals)}"
        with function(self._module, name, [POINTER] * (len(used) + 2)) as made:
            *pointers, table, ahead = made.args
            given = dict(zip(used, pointers, strict=True))
            for each in (scalar for statement in kernel for scalar in statement.scalars()):
                if each.op == "number" and not is_literal(each):
                    given[each] = read(table, FLOAT, self._layout.numbers[each])
            if kernel[0].kind == "order":
                emit_order(pointers[1], pointers[0], kernel[0], group.unit)
            else:
                loops = with_loops_joined(kernel)
                if (count := rows * group.unit) > 1:
                    loops = with_samples(
                        loops, count, group.unit, lambda b: self._layout.apart(places[b].region)
                    )
                nest = best_nest(loops, len(loops[0].domain) - 1 if group.is_interleaved else None)
                Emitter(loops, nest, given, fetched=(ahead, len(fetched))).emit_all()
        addresses = [self._buffer(regions, local, each) for each in used]
        first = element(regions["frame"], FLOAT, fetched.start)
        emit().call(made, [*addresses, self._pointer(("numbers", 0)), first])


def _steps(first: llvm.Value, count: llvm.Value | None) -> AbstractContextManager[llvm.Value]:
    return nullcontext(first) if count is None else counting(first, emit().add(first, count))
