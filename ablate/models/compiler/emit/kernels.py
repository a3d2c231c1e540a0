"""Emit LLVM IR for one kernel: a group of assignments fused into one loop nest.

`nests` chooses the loops. A point is one unrolled iteration of a tile, given as its distance from
each loop's counter, and a value has a register for each point at which it differs.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, product
from typing import TypeAlias

from llvmlite import ir as llvm

from ablate.models.compiler import ir
from ablate.models.compiler.emit import registers
from ablate.models.compiler.emit.instructions import (
    REGISTER,
    as_number,
    compute,
    constant,
    counting,
    element,
    library,
    spread,
    variable,
)
from ablate.models.compiler.emit.nests import (
    Loops,
    Nest,
    best_nest,
    dependence,
    moving,
    outer_loops,
)
from ablate.models.compiler.ir import Node, Shape, Strides
from ablate.models.compiler.statements import REDUCTIONS, Assignment, Kernel
from ablate.models.simd.compiler import LANES
from ablate.models.simd.native import FLOAT, INDEX, emit

Point: TypeAlias = Shape
Totals: TypeAlias = dict[Point, llvm.Value]

_COMBINE = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
_START = {"sum": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf}


class Emitter:
    """Emits a kernel's loops, given each buffer's address and each run-time constant's value.

    With `adds`, sums are added to what their targets hold. `count` is the size of the first loop,
    if that is known only at run time. The loops bring `fetched` into the cache as they go.
    """

    def __init__(
        self,
        kernel: Kernel,
        nest: Nest,
        given: Mapping[Node, llvm.Value],
        adds: bool = False,
        count: llvm.Value | None = None,
        fetched: tuple[llvm.Value, int] | None = None,  # an address, and a number of floats
    ) -> None:
        self._kernel, self._nest, self._given = kernel, nest, given
        self._adds, self._count = adds, count
        self._domain, self._depends = kernel[0].domain, dependence(kernel)
        self._all = frozenset(range(len(self._domain)))
        self._counters: dict[int, llvm.Value] = {}
        self._extents = [1] * len(self._domain)  # of the present tile
        self._values: dict[tuple[Node, Point], llvm.Value] = {}
        self._starts: dict[Shape, llvm.Value] = {}
        tiles = math.prod(-(-size // nest.tile(loop)) for loop, size in enumerate(self._domain))
        self._fetch = registers.fetcher(*fetched, tiles) if fetched else lambda: None

    def emit_all(self) -> None:
        for statement in self._kernel:
            if self._is_partial(statement) and not self._adds:
                self._prepare(statement)
        self._outer(outer_loops(self._kernel, self._nest))

    def _prepare(self, statement: Assignment) -> None:
        """Emit the loops that set each result of a reduction to its starting value."""
        kept = sorted(moving(statement.place))
        steps, domain = (
            tuple(each[n] for n in kept) for each in (statement.place.steps, self._domain)
        )
        start = ir.number(_START[statement.kind])
        place = Strides(steps, statement.place.offset)
        kernel = [Assignment("set", statement.target, place, domain, start)]
        Emitter(kernel, best_nest(kernel), self._given).emit_all()

    def _is_partial(self, statement: Assignment) -> bool:
        """Whether a reduction's results are built up in memory, over several tiles."""
        reduced = self._all - moving(statement.place) - {self._nest.inner}
        is_split = any(self._domain[loop] > self._nest.tile(loop) for loop in reduced)
        return statement.kind in REDUCTIONS and (is_split or self._adds)

    def _tiles(self, loop: int) -> Iterator[None]:
        """Emit one loop: yield inside it for the whole tiles, and again for what is left over."""
        size, tile = self._domain[loop], self._nest.tile(loop)
        whole = size - size % tile
        for start, stop, extent in ((0, whole, tile), (whole, size, size - whole)):
            if stop > start:
                end = self._count if loop == 0 and self._count is not None else stop
                with counting(start, end, extent) as self._counters[loop]:
                    self._extents[loop] = extent
                    yield

    def _outer(self, loops: list[int]) -> None:
        if loops:
            for _ in self._tiles(loops[0]):
                self._outer(loops[1:])
        elif (inner := self._nest.inner) is None:
            self._body({})
        else:
            self._extents[inner] = min(self._nest.tile(inner), self._domain[inner])
            slots = {each: self._slots(each, inner) for each in self._kernel}
            for _ in self._tiles(inner):
                self._body(slots)
            self._starts = {}
            for statement, own in slots.items():
                if own and statement.kind in REDUCTIONS:
                    self._finish(statement, _loaded(own), self._is_partial(statement))

    def _slots(self, statement: Assignment, inner: int) -> Totals:
        """Emit the variables in which a statement accumulates over the inner loop, if it does."""
        kept = moving(statement.place)
        if statement.kind == "set" or (inner in kept and statement.kind in REDUCTIONS):
            return {}
        slots = {point: variable(REGISTER) for point in self._points(kept | {inner})}
        for slot in slots.values():
            emit().store(_start(statement), slot)
        return slots

    def _body(self, slots: Mapping[Assignment, Totals]) -> None:
        self._values, self._starts = {}, {}
        self._fetch()
        for statement in self._kernel:
            kept = moving(statement.place)
            if statement.address is not None:
                self._scatter(statement, statement.address)
            elif statement.kind == "set":
                points = self._points(self._all)
                self._store(statement, {p: self._at(statement.formula, p) for p in points})
            elif own := slots.get(statement):
                totals = self._accumulated(statement, _loaded(own), kept | {self._nest.inner})
                for point, total in totals.items():
                    emit().store(total, own[point])
                if statement.kind not in REDUCTIONS:
                    self._store(statement, totals)
            else:
                is_partial = self._is_partial(statement)
                goes_on = is_partial and not self._sums_lanes(statement)
                totals = {
                    p: self._load(statement.target, statement.place, p)
                    if goes_on
                    else _start(statement)
                    for p in self._points(kept)
                }
                totals = self._accumulated(statement, totals, kept)
                self._finish(statement, totals, is_partial and not goes_on)

    def _sums_lanes(self, statement: Assignment) -> bool:
        return self._nest.lanes is not None and not statement.place.steps[self._nest.lanes]

    def _accumulated(
        self, statement: Assignment, totals: Totals, apart: frozenset[int | None]
    ) -> Totals:
        """Take the tile's terms into `totals`, which are kept `apart` along these loops."""
        op, terms = _combine(statement), [statement.formula]
        if op == "add" and statement.formula.op == "mul":
            op, terms = "mul_add", list(statement.formula.arguments)
        for point in self._points(self._all):
            values, old = [self._at(each, point) for each in terms], totals[_along(point, apart)]
            new = _one(op, *values, old) if op == "mul_add" else _one(op, old, *values)
            if self._sums_lanes(statement):
                new = registers.first_lanes(self._width(point), new, old)
            totals[_along(point, apart)] = new
        return totals

    def _finish(self, statement: Assignment, totals: Totals, adds: bool) -> None:
        """Store a reduction's results, combined with what its target holds if it `adds`."""
        op, place, results = _combine(statement), statement.place, Totals()
        for point, total in totals.items():
            own = _along(point, moving(place))
            results[own] = _one(op, results[own], total) if own in results else total
        if not self._sums_lanes(statement):
            for point in results if adds else ():
                results[point] = _one(
                    op, self._load(statement.target, place, point), results[point]
                )
            self._store(statement, results)
            return
        points = sorted(results, key=lambda point: _offset(place, point))
        for first in range(0, len(points), LANES):
            some = points[first : first + LANES]
            joined = registers.across(lambda a, b: _one(op, a, b), [results[p] for p in some])
            for _, run in groupby(enumerate(some), lambda at: _offset(place, at[1]) - at[0]):
                (lane, point), *others = run
                address, width = self._address(statement.target, place, point), 1 + len(others)
                value = registers.shifted(joined, lane)
                value = _one(op, registers.load(address, 1, width), value) if adds else value
                registers.store(value, address, 1, width)

    def _points(self, loops: frozenset[int | None]) -> list[Point]:
        """Return the points of the tile that differ along `loops`."""
        distances = [
            range(0, extent if loop in loops else 1, LANES if loop == self._nest.lanes else 1)
            for loop, extent in enumerate(self._extents)
        ]
        return sorted(product(*distances), key=self._order)

    def _order(self, point: Point) -> list[int]:
        """Vary the least unrolled loop fastest, so that few registers wait to be used again."""
        return [point[n] for n in sorted(self._all, key=lambda n: -self._nest.unrolled[n])]

    def _width(self, point: Point) -> int:
        """Return how many lanes are in use at a point."""
        lanes = self._nest.lanes
        return 1 if lanes is None else min(LANES, self._extents[lanes] - point[lanes])

    def _lane_step(self, place: Strides) -> int:
        return 0 if self._nest.lanes is None else place.steps[self._nest.lanes]

    def _index(self, place: Strides, point: Point) -> llvm.Value:
        if place.steps not in self._starts:
            start = INDEX(0)
            for loop in sorted(moving(place)):
                term = emit().mul(self._counters[loop], INDEX(place.steps[loop]), flags=["nsw"])
                start = emit().add(term, start, flags=["nsw"])
            self._starts[place.steps] = start
        return emit().add(self._starts[place.steps], INDEX(_offset(place, point)), flags=["nsw"])

    def _address(self, buffer: Node, place: Strides, point: Point) -> llvm.Value:
        return element(self._given[buffer], FLOAT, self._index(place, point))

    def _load(self, buffer: Node, place: Strides, point: Point) -> llvm.Value:
        address = self._address(buffer, place, point)
        return registers.load(address, self._lane_step(place), self._width(point))

    def _store(self, statement: Assignment, values: Totals) -> None:
        target, place = statement.target, statement.place
        for point, value in values.items():
            number, address = as_number(value), self._address(target, place, point)
            registers.store(number, address, self._lane_step(place), self._width(point))
            self._values[ir.node("load", (), (), (target, place)), point] = number

    def _at(self, of: Node, point: Point) -> llvm.Value:
        """Return a scalar's register at a point. Arithmetic is emitted for all points together."""
        key = of, _along(point, self._depends[of])
        if key not in self._values and not of.arguments:
            self._values[key] = self._leaf(*key)
        elif key not in self._values:
            for each in ir.in_order([of]):
                points = self._points(self._depends[each])
                if each.arguments and (each, points[0]) not in self._values:
                    keys = [(each, own) for own in points]
                    self._values.update(zip(keys, self._computed(each, points), strict=True))
        return self._values[key]

    def _leaf(self, of: Node, point: Point) -> llvm.Value:
        if of.op == "load":
            return self._load(of.attribute[0], of.attribute[1], point)
        if of.op == "position":
            first = self._index(of.attribute, point)
            return registers.counted(first, self._lane_step(of.attribute))
        number = ir.value_of(of)
        assert number is not None
        return spread(self._given[of]) if of in self._given else constant(number)

    def _computed(self, of: Node, points: list[Point]) -> Sequence[llvm.Value]:
        rows = [[self._at(argument, point) for argument in of.arguments] for point in points]
        widths = [self._width_of(self._depends[of], point) for point in points]
        if of.op == "address":
            return [registers.offsets(row, of.attribute) for row in rows]
        if of.op == "place":
            return [emit().sitofp(offsets, REGISTER) for (offsets,) in rows]
        if of.op == "gather":
            source = self._given[of.attribute[0]]
            return [registers.gather(source, r, w) for (r,), w in zip(rows, widths, strict=True)]
        if of.op == "library":
            return [library(of.attribute, r, w) for r, w in zip(rows, widths, strict=True)]
        return compute(of.op, rows, of.attribute)

    def _width_of(self, loops: Loops, point: Point) -> int:
        return self._width(point) if self._nest.lanes in loops else 1

    def _scatter(self, statement: Assignment, address: Node) -> None:
        (point,) = self._points(self._all)
        target, width = self._given[statement.target], self._width(point)
        offsets, values = self._at(address, point), as_number(self._at(statement.formula, point))
        if statement.kind == "scatter sum":
            values = emit().fadd(registers.gather(target, offsets, width), values)
        registers.scatter(values, target, offsets, width)


def _along(point: Point, loops: frozenset[int | None]) -> Point:
    return tuple(distance if loop in loops else 0 for loop, distance in enumerate(point))


def _offset(place: Strides, point: Point) -> int:
    return place.offset + sum(step * at for step, at in zip(place.steps, point, strict=True))


def _one(op: str, *arguments: llvm.Value) -> llvm.Value:
    return compute(op, [arguments], None)[0]


def _combine(statement: Assignment) -> str:
    return _COMBINE[statement.kind.removeprefix("running ")]


def _start(statement: Assignment) -> llvm.Value:
    start = _START[statement.kind.removeprefix("running ")]
    return constant(start)


def _loaded(slots: Totals) -> Totals:
    return {point: emit().load(slot, typ=REGISTER) for point, slot in slots.items()}
