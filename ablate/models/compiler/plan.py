"""Plan a compiled step: its forward and backward kernels, its memory layout and its cost.

Sizes and offsets count SIMD registers: a buffer's element holds one float for each of `LANES`
samples. The tape is the memory saved for the backward pass, with one frame for each time step.
"""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import NamedTuple

from ablate.models.compiler import ir
from ablate.models.compiler.ir import Node
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.simplify import fault_flag, simplified
from ablate.models.compiler.statements import (
    COSTS,
    Assignment,
    Kernel,
    fuse,
    statements,
    without_local_buffers,
)
from ablate.models.simd.compiler import LANES

_LARGE, _GAP = 128, 10

Name = tuple[str, int]  # of a tensor that enters or leaves, such as ("inputs", 0)
_STATE_TENSORS = ("state", "last_state", "d_last_state", "d_state")
# Nanoseconds, fitted to GRUs and NTMs of 64 to 1,024 units on a Zen 3. The last table of
# `benchmarks/cells.py` shows how well they choose.
_OPERATION = 10_000.0
_ELEMENT_IN_TORCH = 0.2
_MULTIPLY_ADD_IN_TORCH = 0.047
_WEIGHT_IN_TORCH = 0.47
_INSTRUCTION = 0.68
_WEIGHT_IN_CACHE = 0.5
_WEIGHT_BEYOND_CACHE = 1.0
_CACHED_WEIGHTS = 2_000_000


class Place(NamedTuple):
    """Where a buffer lies: the name of a memory region, and an offset in SIMD registers.

    `frame` and `next_frame` hold a step's state, then its values saved for the backward pass.
    `gradient` and `earlier_gradient` hold the gradients of the new and the old state.
    """

    region: str  # frame, next_frame, gradient, earlier_gradient or scratch
    offset: int


class Port(NamedTuple):
    """An input or output of the compiled step: a tensor, and the buffer it is copied to or from.

    `size` counts the elements for one sample at one time step.
    """

    name: Name
    place: Place
    size: int


class Pass(NamedTuple):
    reads: list[Port]
    kernels: list[Kernel]
    writes: list[Port]


@dataclass(frozen=True)
class StepPlan:
    forward: Pass
    backward: Pass | None
    state: list[Port]
    state_size: int
    places: dict[Node, Place]
    frame: int  # its size
    scratch: int
    total_operands: list[list[Name]]  # for each total, its ports among the "rows" and the "sums"

    @property
    def passes(self) -> list[Pass]:
        return [self.forward, self.backward] if self.backward else [self.forward]


def plan(graph: Graph, is_differentiated: bool) -> StepPlan:
    carried = {n: each for n, each in enumerate(graph.new_state) if each}
    starts = dict(zip(carried, accumulate(map(_room, carried.values()), initial=0), strict=False))
    leaving = {("outputs", n): each for n, each in enumerate(graph.outputs)}
    if (fault := fault_flag([*graph.outputs, *carried.values()])) is not None:
        leaving["faults", 0] = fault
    d_leaving = {("d_inputs", n): each for n, each in enumerate(graph.d_inputs) if each}
    operands = [operand for total in graph.totals.values() for operand in total.operands]
    d_state = [graph.d_state[n] or ir.number(0, carried[n].shape) for n in carried if graph.d_state]
    simple = simplified(
        [*leaving.values(), *carried.values()], [*d_leaving.values(), *operands, *d_state]
    )

    places: dict[Node, Place] = {}
    leaving = {name: _buffer(simple(each)) for name, each in leaving.items()}
    new_state = _carried(map(simple, carried.values()), "next_frame", starts, places, set())
    in_forward = set(ir.in_order([*leaving.values(), *new_state]))
    d_leaving = {name: _buffer(simple(each)) for name, each in d_leaving.items()}
    stored = [
        [("sums" if total.is_plain_sum else "rows", _buffer(simple(o))) for o in total.operands]
        for total in graph.totals.values()
    ]
    names = {each: (each[0], n) for n, each in enumerate(dict.fromkeys(chain(*stored)))}
    d_leaving |= {name: buffer for (_, buffer), name in names.items()}
    d_state = _carried(map(simple, d_state), "earlier_gradient", starts, places, in_forward)

    roots = [*leaving.values(), *new_state, *d_leaving.values(), *d_state]
    filling = statements(roots).items()
    forward, backward = without_local_buffers(
        fuse([s for target, own in filling if target in in_forward for s in own]),
        fuse([s for target, own in filling if target not in in_forward for s in own]),
        needed=set(roots),
    )

    entering: dict[Name, Node] = {}
    for each in ir.in_order(roots):
        if each.op == "input":
            kind, number = each.attribute
            if kind in ("state", "d_new_state"):
                places[each] = Place("frame" if kind == "state" else "gradient", starts[number])
            else:
                entering[each.attribute] = each
    d_entering = {name: entering.pop(name) for name in list(entering) if name[0] == "d_outputs"}

    frame = state_size = sum(map(_room, carried.values()))
    kept = {*(b for kernel in backward for b in buffers(kernel)), *d_leaving.values()}
    for each in (*entering.values(), *(s.target for kernel in forward for s in kernel)):
        if each in kept and each not in places:
            places[each], frame = Place("frame", frame), frame + _room(each)
    passes = [(entering, forward, leaving), (d_entering, backward, d_leaving)]
    scratch = max(_share_scratch(a.values(), b, c.values(), places) for a, b, c in passes)

    def ports(named: dict[Name, Node]) -> list[Port]:
        return [Port(name, places[each], each.size) for name, each in named.items()]

    there, back = (Pass(ports(a), kernels, ports(c)) for a, kernels, c in passes)
    return StepPlan(
        there,
        back if is_differentiated else None,
        [Port(("state", n), Place("frame", starts[n]), each.size) for n, each in carried.items()],
        state_size,
        places,
        frame,
        scratch,
        [[names[each] for each in own] for own in stored],
    )


def buffers(kernel: Kernel) -> list[Node]:
    """Return the buffers that a kernel writes or reads, in a repeatable order."""
    found = [statement.target for statement in kernel]
    for statement in kernel:
        found += [e.attribute[0] for e in statement.scalars() if e.op in ("load", "gather")]
    return list(dict.fromkeys(found))


def _room(buffer: Node) -> int:
    """Return a buffer's allocated size: large ones get a gap, to avoid CPU cache conflicts."""
    return buffer.size + _GAP * (buffer.size >= _LARGE)


def _buffer(root: Node) -> Node:
    """Return the node whose buffer holds `root`. A constant or weight gets a per-sample copy."""
    node = ir.unviewed(root)
    has_none = node.op in ir.LEAVES and node.op != "input"
    return ir.node("copy", [node], node.shape) if has_none else node


def _carried(
    roots: Iterable[Node],
    region: str,
    starts: dict[int, int],
    places: dict[Node, Place],
    taken: set[Node],
) -> list[Node]:
    """Lay out `roots`, the state or its gradients, at the offsets `starts` in memory `region`.

    Records them in `places` and returns their nodes. A node can have only one place, so a graph
    input, or a node already in `places` or `taken`, is replaced by a copy.
    """
    nodes = []
    for root, start in zip(roots, starts.values(), strict=False):
        node, place = _buffer(root), Place(region, start)
        if node.op == "input" or node in places or node in taken:
            node = ir.node("copy", [node], node.shape, place)
        places[node] = place
        nodes.append(node)
    return nodes


def _share_scratch(
    entering: Iterable[Node],
    kernels: list[Kernel],
    leaving: Iterable[Node],
    places: dict[Node, Place],
) -> int:
    """Allocate scratch memory to each buffer not yet in `places`, and return the total size.

    Space is reused after a buffer's last use. The buffers `entering` are filled before the
    `kernels` run, and those `leaving` are read afterwards.
    """
    stages = [list(entering), *map(buffers, kernels), list(leaving)]
    last_use = {buffer: stage for stage, used in enumerate(stages) for buffer in used}
    live: dict[Node, int] = {}
    size = 0
    for stage, used in enumerate(stages):
        live = {buffer: start for buffer, start in live.items() if last_use[buffer] >= stage}
        for buffer in used:
            if buffer not in places and buffer.op != "shared":
                start = 0
                for other in sorted(live, key=live.__getitem__):
                    if live[other] - start >= _room(buffer):
                        break
                    start = max(start, live[other] + _room(other))
                live[buffer], places[buffer] = start, Place("scratch", start)
                size = max(size, start + _room(buffer))
    return size


def is_literal(number: Node) -> bool:
    """Whether a constant, such as 0 or 1, is compiled into the code and not passed at run time."""
    value = ir.value_of(number)
    return value is not None and (value in (0, 0.5, 1, -1, 2) or not math.isfinite(value))


class CallLayout:
    """A compiled step's calling convention: its table of tensor pointers, and its cache key."""

    def __init__(self, plan: StepPlan, shared: int) -> None:
        self.plan = plan
        ports = [port for own in plan.passes for port in (*own.reads, *own.writes)]
        names = [("zeros", 0), ("numbers", 0), *(("shared", n) for n in range(shared))]
        names += [(kind, port.name[1]) for kind in _STATE_TENSORS for port in plan.state]
        names += [port.name for port in ports]
        self.slots: dict[Name, int] = {name: slot for slot, name in enumerate(names)}
        self.longest_row = max((port.size for port in (*ports, *plan.state)), default=0)

        # Scratch memory holds the kernels' buffers, two gradients of the state, and then a row
        # for idle lanes to write to.
        self.unread_row = plan.scratch + 2 * plan.state_size
        self.scratch = self.unread_row + self.longest_row

        self.numbers: dict[Node, int] = {}
        described: list[object] = [names, plan.state, plan.frame, plan.scratch]
        for own in plan.passes:
            described += [own.reads, own.writes]
            described += [[self._describe(each) for each in kernel] for kernel in own.kernels]
        self.digest = hashlib.sha256(repr(described).encode()).hexdigest()

    def _describe(self, statement: Assignment) -> object:
        order = {each: place for place, each in enumerate(statement.scalars())}
        formula = [(e.op, self._attribute(e), [order[a] for a in e.arguments]) for e in order]
        target = self._buffer(statement.target), statement.place, statement.along
        return statement.kind, statement.domain, target, order[statement.formula], formula

    def _attribute(self, scalar: Node) -> object:
        if scalar.op == "number" and not is_literal(scalar):
            return self.numbers.setdefault(scalar, len(self.numbers))
        if scalar.op in ("load", "gather"):
            return self._buffer(scalar.attribute[0]), scalar.attribute[1:]
        return scalar.attribute

    def _buffer(self, of: Node) -> object:
        return (of.attribute if of.op == "shared" else self.plan.places[of]), of.size


def is_worth_compiling(plan: StepPlan, operations: int, batch: int) -> bool:
    """Estimate whether compiled code beats a Python loop of `operations` torch calls per step.

    It uses a cost model, not timing, so that the same run always takes the same backend. The loop
    pays overhead for each call. Compiled code pays for unused SIMD lanes, and its matrix products
    are slower than torch's once the weights outgrow the cache.
    """
    statements = [each for own in plan.passes for kernel in own.kernels for each in kernel]
    weights = sum(math.prod(each.domain) for each in statements if _is_linear_layer(each))
    others = sum(_work(each) for each in statements if not _is_linear_layer(each))
    is_cached = weights <= _CACHED_WEIGHTS * len(plan.passes)
    of_weights = weights * (_WEIGHT_IN_CACHE if is_cached else _WEIGHT_BEYOND_CACHE)
    compiled = math.ceil(batch / LANES) * (of_weights + others * _INSTRUCTION)
    looped = operations * _OPERATION + batch * others * _ELEMENT_IN_TORCH
    looped += weights * (_WEIGHT_IN_TORCH + batch * _MULTIPLY_ADD_IN_TORCH)
    return compiled < looped


def _is_linear_layer(statement: Assignment) -> bool:
    return statement.kind == "sum" and any(
        buffer.op == "shared" and place is not None and all(place.steps)
        for buffer, place in statement.loads()
    )


def _work(statement: Assignment) -> int:
    cost = sum(COSTS.get(each.op, 1) for each in statement.scalars() if each.arguments)
    return math.prod(statement.domain) * (cost + 1)
