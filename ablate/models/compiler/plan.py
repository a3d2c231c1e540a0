"""The step as two lists of kernels, and where in memory each of their buffers lies.

Memory is counted in registers: one element of a buffer holds that element of several samples.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import NamedTuple

from ablate.models.compiler import ir
from ablate.models.compiler.fuse import Kernel, fuse, without_local_buffers
from ablate.models.compiler.ir import Node
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.simplify import faults, simplified
from ablate.models.compiler.statements import statements

_LARGE, _GAP = 128, 10

Name = tuple[str, int]  # of a tensor that enters or leaves, such as ("inputs", 0)


class Place(NamedTuple):
    """The tape has a frame for each step, which starts with the state. The gradient of the state
    passes between two blocks that are laid out as that state is."""

    region: str  # frame, next_frame, gradient, earlier_gradient or scratch
    offset: int


class Port(NamedTuple):
    """Joins a buffer to a tensor [batch, time, size]; for the state, [batch, size]; and for
    "sums", [groups, size, lanes]."""

    name: Name
    place: Place
    size: int


class Pass(NamedTuple):
    reads: list[Port]
    kernels: list[Kernel]
    writes: list[Port]


@dataclass(frozen=True)
class Plan:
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


def plan(graph: Graph, is_differentiated: bool) -> Plan:
    carried = {n: each for n, each in enumerate(graph.new_state) if each}
    starts = dict(zip(carried, accumulate(map(_room, carried.values()), initial=0), strict=False))
    leaving = {("outputs", n): each for n, each in enumerate(graph.outputs)}
    if (fault := faults([*graph.outputs, *carried.values()])) is not None:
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
    return Plan(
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
    """Those that it writes or reads, in an order that its statements alone decide."""
    found = [statement.target for statement in kernel]
    for statement in kernel:
        found += [e.attribute[0] for e in statement.scalars() if e.op in ("load", "gather")]
    return list(dict.fromkeys(found))


def _room(buffer: Node) -> int:
    """Large buffers that lay a power of two apart would compete for the same lines of the cache."""
    return buffer.size + _GAP * (buffer.size >= _LARGE)


def _buffer(root: Node) -> Node:
    """A node that has the root's elements, in order, in a buffer with a lane for each sample."""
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
    """Have each root worked out right where the next step looks for it."""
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
    """Give each buffer without a place the lowest that is free while it lives. Return the size."""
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
