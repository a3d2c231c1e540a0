"""Choose how a kernel's loops run: which lies along the lanes, which is innermost, which unroll.

Each choice gets an estimate in cycles, from the kernel's sizes and strides alone, and the least
wins. The unrolled iterations form a tile. They are independent, which hides the latency of each
instruction, and what they share is loaded once.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, TypeAlias

from ablate.models.compiler.ir import Node, Shape, Strides
from ablate.models.compiler.statements import COSTS, REDUCTIONS, Assignment, Kernel
from ablate.models.simd.compiler import LANES, REGISTERS

Loops: TypeAlias = frozenset[int]

_FACTORS = (1, 2, 3, 4, 5, 6, 8, 12)
_MOST_INSTRUCTIONS = 256  # in one tile
_NEAR = 8192  # floats that stay in the nearest cache
_LATENCY = 4


class Nest(NamedTuple):
    lanes: int | None  # without one, every lane holds the same value
    inner: int | None  # sums over this loop stay in registers
    unrolled: Shape  # iterations of each loop in a tile, or registers for that along the lanes

    def tile(self, loop: int) -> int:
        return self.unrolled[loop] * (LANES if loop == self.lanes else 1)


def moving(place: Strides) -> Loops:
    """Return the loops along which an address changes."""
    return frozenset(loop for loop, step in enumerate(place.steps) if step)


def dependence(kernel: Kernel) -> dict[Node, Loops]:
    """Map each scalar of a kernel to the loops along which its value changes."""
    found: dict[Node, Loops] = {}
    for each in (scalar for statement in kernel for scalar in statement.scalars()):
        if each.op in ("load", "position"):
            found[each] = moving(each.attribute[1] if each.op == "load" else each.attribute)
        else:
            found[each] = frozenset().union(*(found[argument] for argument in each.arguments))
    return found


def outer_loops(kernel: Kernel, nest: Nest) -> list[int]:
    """Order the loops around the inner one, to walk straight through the largest array."""
    domain = kernel[0].domain
    loops = [loop for loop in range(len(domain)) if loop != nest.inner]
    if kernel[0].address is not None:
        return loops  # the last write to a place must win
    places = [each.place for each in kernel]
    places += [each.attribute[1] for each in dependence(kernel) if each.op == "load"]
    largest = max(places, key=lambda place: _extent(domain, moving(place)))
    return sorted(loops, key=lambda loop: -abs(largest.steps[loop]))


def best_nest(kernel: Kernel, lanes: int | None = None, rolled: int | None = None) -> Nest:
    """Return the fastest nest. `lanes` fixes that loop, and the loop `rolled` stays as it is."""
    first, loops = kernel[0], range(len(kernel[0].domain))
    if not loops or first.address is not None:
        return Nest(lanes, None, (1,) * len(loops))
    is_running = first.kind.startswith("running")
    rolled = first.along if is_running else rolled
    model = _Model(kernel)
    across = [None, *(loop for loop in loops if loop != rolled)] if lanes is None else [lanes]
    plain = {each: model.cycles(Nest(each, None, (1,) * len(loops))) for each in across}
    nests = [
        Nest(each, inner, unrolled)
        for each, cycles in plain.items()
        if cycles <= 8 * min(plain.values())
        for unrolled in _tiles(model.trips(each), rolled, _MOST_INSTRUCTIONS // model.instructions)
        for inner in ([first.along] if is_running else reversed(loops))
    ]
    return min(nests, key=model.cycles)


def _tiles(trips: Shape, rolled: int | None, most: int) -> Iterator[Shape]:
    factors = [
        [1] if loop == rolled else [factor for factor in _FACTORS if factor <= size]
        for loop, size in enumerate(trips)
    ]
    for tile in product(*factors):
        if math.prod(tile) <= max(min(most, REGISTERS), 2) and sum(f > 1 for f in tile) <= 2:
            yield tile


def _extent(sizes: Shape, loops: Loops) -> int:
    return math.prod(sizes[loop] for loop in loops)


class _Model:
    """Estimates the cycles that a kernel takes, on a core with two of each unit."""

    def __init__(self, kernel: Kernel) -> None:
        self._domain = kernel[0].domain
        self._all = frozenset(range(len(self._domain)))
        self._arithmetic: Counter[Loops] = Counter()
        self._loads: list[tuple[Strides, Loops]] = []
        self._stores = [(each, moving(each.place)) for each in kernel]
        depends = dependence(kernel)
        fused = {each.formula for each in kernel if each.kind == "sum" and each.formula.op == "mul"}
        for each, loops in depends.items():
            if each.op == "load":
                self._loads.append((each.attribute[1], loops))
            elif each.arguments and each not in fused:
                self._arithmetic[loops] += COSTS.get(each.op, 1)
        self._temporaries = self._arithmetic[self._all]
        self._arithmetic[self._all] += sum(each.kind != "set" for each in kernel)
        self.instructions = self._arithmetic[self._all] + len(kernel)

    def trips(self, lanes: int | None) -> Shape:
        return tuple(-(-n // LANES) if loop == lanes else n for loop, n in enumerate(self._domain))

    def cycles(self, nest: Nest) -> float:
        trips = self.trips(nest.lanes)
        rounds = tuple(-(-n // factor) for n, factor in zip(trips, nest.unrolled, strict=True))
        tiles, points = math.prod(rounds), math.prod(nest.unrolled)
        inner = frozenset(() if nest.inner is None else [nest.inner])

        def times(loops: Loops, is_hoisted: bool = False) -> int:
            """How often something that depends on `loops` is computed."""
            skipped = inner if is_hoisted else frozenset()
            return _extent(trips, loops) * _extent(rounds, self._all - loops - skipped)

        held, chain, stores, arithmetic = 0, 0, 0.0, 0.0
        for statement, kept in self._stores:
            if statement.kind != "set" and (not inner <= kept or statement.kind not in REDUCTIONS):
                held += _extent(nest.unrolled, kept | inner)
                chain = max(chain, _extent(nest.unrolled, self._all - kept - inner))
            count = times(kept, is_hoisted=True)
            stores += count * self._store(statement, nest, rounds)
            if nest.lanes is not None and nest.lanes not in kept:
                results = min(_extent(nest.unrolled, kept), LANES)
                arithmetic += 4 * count * (1 + math.log2(LANES / results) / results)

        shared = [_extent(nest.unrolled, o) for _, o in self._loads if inner <= o != self._all]
        working = sum(shared) - max(shared, default=0) + 1 + min(self._temporaries, 3) * points
        spare = REGISTERS - 2 - held - working
        invariants = sum(_extent(nest.unrolled, own) for _, own in self._loads if not inner <= own)
        loads = sum(
            times(own, invariants <= spare) * self._access(place, nest)
            for place, own in self._loads
        )
        arithmetic += sum(cost * times(own, True) for own, cost in self._arithmetic.items())
        arithmetic *= 0.5 + 0.1 / points
        memory = loads + stores + tiles * 1.5 * max(-spare, 0)
        busiest = max(arithmetic, memory, tiles * chain * _LATENCY)
        overhead = 0.5 * tiles + 2 * _extent(rounds, self._all - inner)
        bodies = math.prod(1 + bool(n % f) for n, f in zip(trips, nest.unrolled, strict=True))
        code = 0.1 * points * bodies * self.instructions
        return busiest + 0.2 * (arithmetic + memory) + overhead + code

    def _store(self, statement: Assignment, nest: Nest, rounds: Shape) -> float:
        is_partial = any(
            count > 1 and not step and loop != nest.inner
            for loop, (count, step) in enumerate(zip(rounds, statement.place.steps, strict=True))
        )
        return self._access(statement.place, nest) + 0.5 + 0.5 * is_partial

    def _access(self, place: Strides, nest: Nest) -> float:
        """Return the cycles to load one register."""
        if nest.lanes is None or not (step := place.steps[nest.lanes]):
            return 0.5
        if step != 1:
            return 2 * LANES
        if _extent(self._domain, moving(place)) <= _NEAR:
            return 0.5
        jumps = nest.inner is not None and abs(place.steps[nest.inner]) > nest.tile(nest.lanes)
        return 1.2 * (1 + jumps * 2 / nest.unrolled[nest.lanes])
