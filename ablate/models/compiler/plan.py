"""Plan a compiled step: its forward and backward kernels, and where each buffer lies.

Sizes and offsets count the floats of one sample. The tape is the memory saved for the backward
pass, with one frame for each time step. A plan suits any device, unless `Tuning` asks for more.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from ablate.models.compiler import ir
from ablate.models.compiler.ir import Node
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.products import split_products
from ablate.models.compiler.simplify import fault_flag, simplified
from ablate.models.compiler.stages import again, hoisted, repeatable
from ablate.models.compiler.statements import Kernel, fuse, statements, without_local_buffers

_LARGE, _GAP = 128, 10

Name = tuple[str, int]  # of a tensor that enters or leaves, such as ("inputs", 0)
STATE_TENSORS = ("state", "last_state", "d_last_state", "d_state")


class Tuning(NamedTuple):
    """What a back end asks of a plan. `stages` explains the last two."""

    alignment: int = 1  # of every buffer
    least_hoisted: float = math.inf  # weights of a layer that leaves the loop over steps
    least_repeated: float = math.inf  # elements of a buffer that stays off the tape


UNTUNED = Tuning()


class Place(NamedTuple):
    """Where a buffer lies: the name of a memory region, and an offset in it.

    `frame` and `next_frame` hold a step's state, then its values saved for the backward pass.
    `gradient` and `earlier_gradient` hold the gradients of the new and the old state. `scratch`
    lasts for one step. Only a tuned plan has `segment`, which lasts for a segment's steps, and
    `large` and `next_large`, for the state that is saved only between segments.
    """

    region: str
    offset: int


class Port(NamedTuple):
    """An input or output of the compiled step: a tensor, and the buffer it is copied to or from.

    `size` counts the elements for one sample at one time step.
    """

    name: Name
    place: Place
    size: int


class Pass(NamedTuple):
    """What one step does. A tuned plan may do more for a whole segment, `before` and `after`."""

    reads: list[Port]
    kernels: list[Kernel]
    writes: list[Port]
    before: "Pass | None" = None
    after: "Pass | None" = None

    @property
    def stages(self) -> list["Pass"]:
        return [each for each in (self.before, self, self.after) if each]


@dataclass(frozen=True)
class StepPlan:
    forward: Pass
    backward: Pass | None
    replay: list[Kernel]  # they compute `next_large` from `large` and the frames
    state: list[Port]
    d_state: list[Port]
    places: dict[Node, Place]
    sizes: dict[str, int]  # of each region
    total_operands: list[list[Name]]  # for each total, its ports among the "rows" and the "sums"

    @property
    def passes(self) -> list[Pass]:
        return [self.forward, self.backward] if self.backward else [self.forward]

    @property
    def ports(self) -> list[Port]:
        stages = [stage for own in self.passes for stage in own.stages]
        return [port for stage in stages for port in (*stage.reads, *stage.writes)]

    @property
    def frame(self) -> int:
        return self.sizes["frame"]

    @property
    def scratch(self) -> int:
        return self.sizes["scratch"]

    @property
    def state_size(self) -> int:
        return self.sizes["gradient"]


@dataclass
class _Draft:
    """A pass whose buffers have no places yet."""

    entering: dict[Name, Node]
    leaving: dict[Name, Node]
    before: list[Kernel]
    kernels: list[Kernel]
    after: list[Kernel]

    @property
    def outside(self) -> list[Node]:
        """The buffers that are used before or after the steps."""
        return _used(self.before + self.after)

    def finished(self, places: dict[Node, Place]) -> Pass:
        def ports(named: dict[Name, Node], among: Iterable[Node]) -> list[Port]:
            chosen = set(among)
            return [Port(name, places[e], e.size) for name, e in named.items() if e in chosen]

        early, late = set(_used(self.before)), {s.target for kernel in self.after for s in kernel}
        return Pass(
            ports(self.entering, {*self.entering.values()} - early),
            self.kernels,
            ports(self.leaving, {*self.leaving.values()} - late),
            Pass(ports(self.entering, early), self.before, []) if self.before else None,
            Pass([], self.after, ports(self.leaving, late)) if self.after else None,
        )


def plan(graph: Graph, is_differentiated: bool, tuning: Tuning = UNTUNED) -> StepPlan:
    """Turn a step's graph into kernels, and give each of their buffers a place."""
    leaving, new_state, d_leaving, d_state, total_operands = _results(graph, tuning)
    in_forward = set(ir.in_order([*leaving.values(), *new_state.values()]))
    d_state = _distinct(d_state, "d_state", in_forward)
    roots = [*leaving.values(), *new_state.values(), *d_leaving.values(), *d_state.values()]
    filling, least = statements(roots), tuning.least_hoisted
    there = {target: own for target, own in filling.items() if target in in_forward}
    back = {target: own for target, own in filling.items() if target not in in_forward}
    operands = [d_leaving[name] for name in chain(*total_operands)]
    stages = (
        *hoisted(there, new_state.values(), [], least, is_backward=False),
        *hoisted(back, d_state.values(), operands, least, is_backward=True),
    )
    kernels = without_local_buffers(*map(fuse, stages), needed=set(roots))

    inputs = {each.attribute: each for each in ir.in_order(roots) if each.op == "input"}
    carried = {name: inputs.pop(name) for name in list(inputs) if "state" in name[0]}
    d_inputs = {name: inputs.pop(name) for name in list(inputs) if name[0] == "d_outputs"}
    forward = _Draft(inputs, leaving, *kernels[:3])
    backward = _Draft(d_inputs, d_leaving, *kernels[3:])

    outside = {*forward.outside, *backward.outside}
    repeated = repeatable(forward.kernels, tuning.least_repeated) - outside
    repeated -= {each for n, each in new_state.items() if carried.get(("state", n)) in outside}
    large = repeated.intersection(new_state.values())
    replay = again(forward.kernels, large, repeated) if is_differentiated else []
    wanted = [*_used(backward.kernels), *d_leaving.values()]
    backward.kernels[:0] = again(forward.kernels, wanted, repeated - large)

    memory = _Memory(tuning.alignment)
    state, state_gradients = [], []
    for n, each in new_state.items():
        region = "large" if each in large else "frame"
        place = memory.carry(each.size, region, carried.get(("state", n)), f"next_{region}", each)
        state.append(Port(("state", n), place, each.size))
        later, earlier = carried.get(("d_new_state", n)), d_state.get(n)
        place = memory.carry(each.size, "gradient", later, "earlier_gradient", earlier)
        state_gradients.append(Port(("d_state", n), place, each.size))

    kept = {*_used(replay + backward.kernels), *backward.outside, *d_leaving.values()}
    computed = [*inputs.values(), *_used(forward.before + forward.kernels + forward.after)]
    for each in filter(kept.__contains__, computed):
        memory.reserve(each, "scratch" if each in repeated else "frame")
    for each in (*forward.outside, *backward.outside):
        memory.reserve(each, "segment")
    memory.share_scratch([forward, backward])

    return StepPlan(
        forward.finished(memory.places),
        backward.finished(memory.places) if is_differentiated else None,
        replay,
        state,
        state_gradients,
        memory.places,
        memory.sizes,
        total_operands,
    )


def _results(
    graph: Graph, tuning: Tuning
) -> tuple[dict[Name, Node], dict[int, Node], dict[Name, Node], dict[int, Node], list[list[Name]]]:
    """Simplify the graph, and return the buffers that each pass gives out and carries on.

    Last come the names of each total's operands, which are among what the backward pass gives out.
    """
    carried = {n: each for n, each in enumerate(graph.new_state) if each}
    leaving = {("outputs", n): each for n, each in enumerate(graph.outputs)}
    if (fault := fault_flag([*graph.outputs, *carried.values()])) is not None:
        leaving["faults", 0] = fault
    d_leaving = {("d_inputs", n): each for n, each in enumerate(graph.d_inputs) if each}
    operands = [operand for total in graph.totals.values() for operand in total.operands]
    d_state = {
        n: graph.d_state[n] or ir.number(0, carried[n].shape) for n in carried if graph.d_state
    }
    there = [*leaving.values(), *carried.values()]
    back = [*d_leaving.values(), *operands, *d_state.values()]
    split = split_products(there + back, tuning.least_hoisted)
    simple = simplified([*map(split, there)], [*map(split, back)])
    final = {each: _buffer(simple(split(each))) for each in there + back}

    stored = [
        [("sums" if total.is_plain_sum else "rows", final[each]) for each in total.operands]
        for total in graph.totals.values()
    ]
    names = {each: (each[0], n) for n, each in enumerate(dict.fromkeys(chain(*stored)))}
    return (
        {name: final[each] for name, each in leaving.items()},
        _distinct({n: final[each] for n, each in carried.items()}, "state", set()),
        {name: final[each] for name, each in d_leaving.items()}
        | {name: buffer for (_, buffer), name in names.items()},
        {n: final[each] for n, each in d_state.items()},
        [[names[each] for each in own] for own in stored],
    )


def buffers(kernel: Kernel) -> list[Node]:
    """Return the buffers that a kernel writes or reads, in a repeatable order."""
    found = [statement.target for statement in kernel]
    for statement in kernel:
        found += [e.attribute[0] for e in statement.scalars() if e.op in ("load", "gather")]
    return list(dict.fromkeys(found))


def is_literal(number: Node) -> bool:
    """Whether a constant, such as 0 or 1, is compiled into the code and not passed at run time."""
    value = ir.value_of(number)
    return value is not None and (value in (0, 0.5, 1, -1, 2) or not math.isfinite(value))


def _used(kernels: Iterable[Kernel]) -> list[Node]:
    return [each for kernel in kernels for each in buffers(kernel) if each.op != "shared"]


def _buffer(root: Node) -> Node:
    """Return the node whose buffer holds `root`. A constant or weight gets a per-sample copy."""
    node = ir.unviewed(root)
    has_none = node.op in ir.LEAVES and node.op != "input"
    return ir.node("copy", [node], node.shape) if has_none else node


def _distinct(carried: dict[int, Node], kind: str, taken: set[Node]) -> dict[int, Node]:
    """Give each part of the state, or of its gradient, a node of its own.

    A node can have only one place, so an input, a repeat or a node that is `taken` is copied.
    """
    nodes: dict[int, Node] = {}
    for n, each in carried.items():
        is_placed = each.op == "input" or each in taken or each in nodes.values()
        nodes[n] = ir.node("copy", [each], each.shape, (kind, n)) if is_placed else each
    return nodes


class _Memory:
    """Hands out places, and keeps the size of each region."""

    def __init__(self, alignment: int) -> None:
        self._alignment = alignment
        self.places: dict[Node, Place] = {}
        self.sizes = dict.fromkeys(("frame", "large", "gradient", "segment", "scratch"), 0)

    def reserve(self, buffer: Node, region: str) -> None:
        """Put a buffer at the end of `region`, unless it has a place."""
        if buffer not in self.places:
            self.places[buffer] = self._extend(region, buffer.size)

    def carry(
        self, size: int, region: str, old: Node | None, following: str, new: Node | None
    ) -> Place:
        """Put `old` in `region`, and `new` at the same offset of the region `following` it."""
        place = self._extend(region, size)
        pairs = (old, place), (new, place._replace(region=following))
        self.places |= {buffer: own for buffer, own in pairs if buffer}
        return place

    def share_scratch(self, passes: Sequence[_Draft]) -> None:
        """Put each buffer that has no place in scratch memory, reusing space after a last use."""
        floor = self.sizes["scratch"]
        for own in passes:
            uses = [own.entering.values(), *map(buffers, own.kernels), own.leaving.values()]
            last_use = {buffer: moment for moment, used in enumerate(uses) for buffer in used}
            live: dict[Node, int] = {}
            for moment, used in enumerate(uses):
                live = {each: start for each, start in live.items() if last_use[each] >= moment}
                for buffer in used:
                    if buffer not in self.places and buffer.op != "shared":
                        start, room = floor, self._room(buffer.size)
                        for other in sorted(live, key=live.__getitem__):
                            if live[other] - start >= room:
                                break
                            start = max(start, live[other] + self._room(other.size))
                        live[buffer], self.places[buffer] = start, Place("scratch", start)
                        self.sizes["scratch"] = max(self.sizes["scratch"], start + room)

    def _extend(self, region: str, size: int) -> Place:
        place = Place(region, self.sizes[region])
        self.sizes[region] += self._room(size)
        return place

    def _room(self, size: int) -> int:
        """Return the room for a buffer. Large ones get a gap, to avoid conflicts in the cache."""
        return -(-(size + _GAP * (size >= _LARGE)) // self._alignment) * self._alignment
