"""Emit LLVM IR for one kernel: a group of assignments fused into one loop nest.

One loop is unrolled, and a tile holds a value for each unrolled iteration. The iterations are
independent, which hides instruction latency, and what they share is loaded once.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import reduce
from typing import NamedTuple

from llvmlite import ir as llvm

from ablate.models.compiler import ir
from ablate.models.compiler.emit.instructions import (
    REGISTER,
    WHOLE,
    as_number,
    compute,
    constant,
    counting,
    element,
    read,
    spread,
    variable,
)
from ablate.models.compiler.emit.sorting import emit_order
from ablate.models.compiler.ir import Node, Strides
from ablate.models.compiler.statements import REDUCTIONS, Assignment, Kernel
from ablate.models.simd.compiler import LANES, REGISTERS
from ablate.models.simd.native import FLOAT, INDEX, INT32, call_llvm, emit
from ablate.models.simd.tiles import Tile

_COMBINE = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
_START = {"sum": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf}
_ALL_LANES = llvm.VectorType(llvm.IntType(1), LANES)(1)
_ADDRESSES = llvm.VectorType(llvm.PointerType(), LANES)


class _LoopNest(NamedTuple):
    tiled: int | None  # the loop whose rounds go side by side
    height: int
    inner: int | None  # the innermost loop, over which sums stay in registers


def _nest(kernel: Kernel) -> _LoopNest:
    first, domain = kernel[0], kernel[0].domain
    loops = range(len(domain))
    reductions = [each for each in kernel if each.kind in REDUCTIONS]
    if not domain or first.address is not None:
        return _LoopNest(None, 1, None)
    if first.kind.startswith("running"):
        others = [loop for loop in loops if loop != first.along]
        return _LoopNest(others[-1] if others else None, 4 if others else 1, first.along)
    if not reductions:
        return _LoopNest(loops[-1], 4 if len(kernel) <= 2 else 2, None)

    height = max(2, REGISTERS // 2 // (len(kernel) + len(reductions) - 1))
    if len(kernel) > 1:
        inner, others = loops[-1], list(loops[:-1])
    else:
        others = [loop for loop in loops if first.place.steps[loop]]
        inner = max((n for n in loops if n not in others), key=lambda n: (domain[n], n))
        is_product = len(first.scalars()) <= 3
        height = min(height, 12) if is_product else height // 2
    if not others:
        return _LoopNest(inner, next(h for h in (4, 3, 2, 1) if domain[inner] % h == 0), inner)
    return _LoopNest(max(others, key=lambda n: (min(domain[n], height), n)), height, inner)


def emit_kernel(
    kernel: Kernel, pointers: Mapping[Node, llvm.Value], numbers: Mapping[Node, llvm.Value]
) -> None:
    """Emit a kernel's loops, given each buffer's address and each run-time constant's value."""
    if kernel[0].kind == "order":
        ((keys, _),) = kernel[0].loads()
        emit_order(pointers[keys], pointers[kernel[0].target], kernel[0], LANES)
        return
    nest, domain = _nest(kernel), kernel[0].domain
    for statement in kernel:
        if _sums_in_memory(statement, nest):
            with counting(0, statement.target.size) as index:
                start = constant(_START[statement.kind]).parts[0]
                emit().store(start, element(pointers[statement.target], REGISTER, index))

    with ExitStack() as outer:
        counters = {
            loop: outer.enter_context(counting(0, size))
            for loop, size in enumerate(domain)
            if loop not in (nest.tiled, nest.inner)
        }
        if nest.tiled is None or nest.tiled == nest.inner:
            _Body(kernel, pointers, numbers, nest, counters).emit_all()
            return
        size = domain[nest.tiled]
        whole = size - size % nest.height
        for start, stop, height in ((0, whole, nest.height), (whole, size, size - whole)):
            if stop > start:
                with counting(start, stop, height) as counters[nest.tiled]:
                    _Body(
                        kernel, pointers, numbers, nest._replace(height=height), counters
                    ).emit_all()


def _sums_in_memory(statement: Assignment, nest: _LoopNest) -> bool:
    steps = statement.place.steps
    return statement.kind in REDUCTIONS and any(
        not step and loop != nest.inner for loop, step in enumerate(steps)
    )


class _Body:
    """Emits the innermost loop of a kernel, with the loads, arithmetic and stores inside it."""

    def __init__(
        self,
        kernel: Kernel,
        pointers: Mapping[Node, llvm.Value],
        numbers: Mapping[Node, llvm.Value],
        nest: _LoopNest,
        counters: Mapping[int, llvm.Value],
    ) -> None:
        self._kernel, self._pointers, self._numbers, self._nest = kernel, pointers, numbers, nest
        self._counters = dict(counters)
        self._tiles: dict[Node, Tile] = {}

    def emit_all(self) -> None:
        inner, height = self._nest.inner, self._nest.height
        if inner is None:
            for statement in self._kernel:
                self._run(statement, [])
            return
        totals = {each: self._start(each, inner) for each in self._kernel}
        step = height if inner == self._nest.tiled else 1
        with counting(0, self._kernel[0].domain[inner], step) as self._counters[inner]:
            for statement in self._kernel:
                self._run(statement, totals[statement])
        for statement, slots in totals.items():
            if slots and statement.kind in REDUCTIONS:
                self._finish(statement, _loaded(slots))

    def _start(self, statement: Assignment, inner: int) -> list[llvm.Value]:
        """Emit a reduction's accumulators, one per unrolled iteration; none unless over `inner`."""
        is_running = statement.kind.startswith("running")
        if not is_running and (statement.kind == "set" or statement.place.steps[inner]):
            return []
        slots = [variable(REGISTER) for _ in range(self._nest.height)]
        for slot in slots:
            emit().store(constant(_START[statement.kind.removeprefix("running ")]).parts[0], slot)
        return slots

    def _run(self, statement: Assignment, totals: list[llvm.Value]) -> None:
        if statement.address is not None:
            self._scatter(statement, statement.address)
        elif statement.kind == "set":
            self._store(statement, self._value(statement.formula))
        elif totals:
            total = self._combined(statement, _loaded(totals))
            for register, slot in zip(total.parts, totals, strict=True):
                emit().store(register, slot)
            if statement.kind.startswith("running"):
                self._store(statement, total)
        elif self._rows(statement.place) == self._nest.height:
            self._store(statement, self._combined(statement, self._load_target(statement)))
        else:
            self._store(statement, self._folded(statement, self._load_target(statement)))

    def _combined(self, statement: Assignment, total: Tile) -> Tile:
        op, operands = self._accumulation(statement)
        return compute(op, [*operands, total] if op == "mul_add" else [total, *operands], None)

    def _folded(self, statement: Assignment, total: Tile) -> Tile:
        """Accumulate the statement's values from all unrolled iterations into a single `total`."""
        op, operands = self._accumulation(statement)
        for rows in zip(*map(self._each_row, operands), strict=True):
            total = compute(op, [*rows, total] if op == "mul_add" else [total, *rows], None)
        return total

    def _accumulation(self, statement: Assignment) -> tuple[str, list[Tile]]:
        op, formula = _COMBINE[statement.kind.removeprefix("running ")], statement.formula
        if op == "add" and formula.op == "mul":
            return "mul_add", [self._value(each) for each in formula.arguments]
        return op, [self._value(formula)]

    def _finish(self, statement: Assignment, total: Tile) -> None:
        def combine(a: Tile, b: Tile) -> Tile:
            return compute(_COMBINE[statement.kind], [a, b], None)

        if self._rows(statement.place) < total.rows:
            total = reduce(combine, self._each_row(total))
        if _sums_in_memory(statement, self._nest):
            total = combine(self._load_target(statement), total)
        self._store(statement, total)

    def _each_row(self, tile: Tile) -> list[Tile]:
        parts = Tile.convert(as_number(tile), self._nest.height, LANES).parts
        return [Tile([part], 1, LANES) for part in parts]

    def _rows(self, place: Strides) -> int:
        tiled = self._nest.tiled
        return self._nest.height if tiled is not None and place.steps[tiled] else 1

    def _indices(self, place: Strides) -> list[llvm.Value]:
        first = INDEX(place.offset)
        for loop, step in enumerate(place.steps):
            if step:
                term = emit().mul(self._counters[loop], INDEX(step), flags=["nsw"])
                first = emit().add(term, first, flags=["nsw"])
        gap = place.steps[self._nest.tiled] if self._nest.tiled is not None else 0
        later = range(1, self._rows(place))
        return [first, *(emit().add(first, INDEX(row * gap), flags=["nsw"]) for row in later)]

    def _load(self, buffer: Node, place: Strides) -> Tile:
        pointer, indices = self._pointers[buffer], self._indices(place)
        if buffer.op == "shared":
            return _tile([spread(read(pointer, FLOAT, index)) for index in indices])
        return _tile([read(pointer, REGISTER, index) for index in indices])

    def _load_target(self, statement: Assignment) -> Tile:
        return self._load(statement.target, statement.place)

    def _store(self, statement: Assignment, tile: Tile) -> None:
        indices, pointer = self._indices(statement.place), self._pointers[statement.target]
        registers = Tile.convert(as_number(tile), len(indices), LANES).parts
        for register, index in zip(registers, indices, strict=True):
            emit().store(register, element(pointer, REGISTER, index))

    def _value(self, formula: Node) -> Tile:
        for each in ir.in_order([formula]):
            if each not in self._tiles:
                self._tiles[each] = self._computed(each, [self._tiles[a] for a in each.arguments])
        return self._tiles[formula]

    def _computed(self, of: Node, arguments: list[Tile]) -> Tile:
        if of in self._numbers:
            return _tile([spread(self._numbers[of])])
        if (number := ir.value_of(of)) is not None:
            return constant(number)
        if of.op == "load":
            return self._load(*of.attribute)
        if of.op == "position":
            return _tile([spread(emit().sitofp(i, FLOAT)) for i in self._indices(of.attribute)])
        if of.op == "address":
            return _address(arguments, of.attribute)
        if of.op == "place":
            return _tile([emit().sitofp(part, REGISTER) for part in arguments[0].parts])
        if of.op == "gather":
            return _tile([_gather(self._lanes(of.attribute[0], p)) for p in arguments[0].parts])
        return compute(of.op, arguments, of.attribute)

    def _lanes(self, buffer: Node, address: llvm.Value) -> llvm.Value:
        """Return a vector of pointers, one per SIMD lane, to `buffer[address]`, for a gather."""
        offsets = emit().zext(address, llvm.VectorType(INDEX, LANES))
        if buffer.op != "shared":
            own = offsets.type([INDEX(lane) for lane in range(LANES)])
            offsets = emit().add(emit().mul(offsets, offsets.type(LANES)), own)
        base = spread(emit().ptrtoint(self._pointers[buffer], INDEX))
        return emit().inttoptr(emit().add(base, emit().mul(offsets, offsets.type(4))), _ADDRESSES)

    def _scatter(self, statement: Assignment, address: Node) -> None:
        lanes = self._lanes(statement.target, self._value(address).parts[0])
        (values,) = as_number(self._value(statement.formula)).parts
        if statement.kind == "scatter sum":
            values = emit().fadd(_gather(lanes), values)
        name = f"llvm.masked.scatter.v{LANES}f32.v{LANES}p0"
        call_llvm(name, llvm.VoidType(), values, lanes, INT32(4), _ALL_LANES)


def _tile(registers: Sequence[llvm.Value]) -> Tile:
    return Tile(list(registers), len(registers), LANES)


def _loaded(slots: Sequence[llvm.Value]) -> Tile:
    return _tile([emit().load(slot, typ=REGISTER) for slot in slots])


def _gather(lanes: llvm.Value) -> llvm.Value:
    name = f"llvm.masked.gather.v{LANES}f32.v{LANES}p0"
    return call_llvm(name, REGISTER, lanes, INT32(4), _ALL_LANES, REGISTER(None))


def _address(indices: list[Tile], lookup: ir.Indexing) -> Tile:
    """Emit the flat offsets for a gather or scatter, from one index per axis of the array.

    Indices are clamped into range, because unused SIMD lanes hold garbage.
    """
    builder, rows = emit(), max(index.rows for index in indices)
    addresses = [WHOLE(lookup.strides.offset)] * rows
    for index, step, size in zip(indices, lookup.strides.steps, lookup.sizes, strict=True):
        if step:
            zero, last = constant(0).parts[0], constant(size - 1).parts[0]
            for row, x in enumerate(Tile.convert(as_number(index), rows, LANES).parts):
                x = builder.select(builder.fcmp_ordered(">", x, zero), x, zero)
                x = builder.select(builder.fcmp_ordered("<", x, last), x, last)
                term = builder.mul(builder.fptosi(x, WHOLE), WHOLE(step))
                addresses[row] = builder.add(addresses[row], term)
    return _tile(addresses)
