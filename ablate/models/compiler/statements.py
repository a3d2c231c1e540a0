"""Turn the graph into loops: choose which nodes are stored in buffers, and fuse the loops.

Other nodes are recomputed wherever they are used, even in the backward pass, which is cheaper
than saving them.

A formula is made of scalar nodes. Besides the elementwise ones, they are `load` of a buffer and
`position`, both at strides over the statement's loops, and `gather` from a buffer.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

from ablate.models.compiler import ir
from ablate.models.compiler.ir import Node, Shape, Strides

Index: TypeAlias = tuple[Strides, ...]  # for each axis of a node, in terms of the loops

# In additions. Any other operation costs one.
COSTS = {"div": 5, "sqrt": 8, "exp": 14, "log": 20, "library": 200, "take": 16, "gather": 16}
_WORTH_REPEATING = 3


@dataclass(frozen=True, eq=False)
class Assignment:
    """A nest of loops over `domain` that sets or accumulates `formula` into `target[place]`."""

    kind: str  # set; sum, prod, max or min; running sum or prod; scatter or scatter sum; order
    target: Node
    place: Strides
    domain: Shape
    formula: Node
    along: int = 0  # the loop of a running sum
    address: Node | None = None  # of a scatter, in place of `place`

    def scalars(self) -> list[Node]:
        return ir.in_order([self.formula, *([self.address] if self.address else [])])

    def loads(self) -> set[tuple[Node, Strides | None]]:
        """Return each buffer that the assignment reads, with its strides (None for a gather)."""
        return {
            (each.attribute[0], each.attribute[1] if each.op == "load" else None)
            for each in self.scalars()
            if each.op in ("load", "gather")
        }

    @property
    def work(self) -> int:
        """Its cost in additions."""
        cost = sum(COSTS.get(each.op, 1) for each in self.scalars() if each.arguments)
        return math.prod(self.domain) * (cost + 1)

    @property
    def weights(self) -> int:
        """How many weights it reads if it is a linear layer, which uses each once. Otherwise 0."""
        streamed = {buffer.op for buffer, place in self.loads() if _is_streamed(place)}
        return math.prod(self.domain) * (self.kind == "sum" and streamed == {"shared"})


def statements(roots: Sequence[Node]) -> dict[Node, list[Assignment]]:
    """Map each node that `roots` need stored to the loops that compute it, in execution order."""
    nodes = ir.in_order(roots)
    stored = _stored(nodes, set(roots))
    formulas = _Formulas(stored, Counter(a for each in nodes for a in each.arguments))
    return {
        each: [own for own in formulas.statements(each) if 0 not in own.domain]
        for each in nodes
        if each in stored and each.op not in ir.LEAVES
    }


def _loops(shape: Shape) -> tuple[Shape, Index]:
    """Plan nested loops over `shape`, with one loop for each axis whose size is not 1.

    Returns the loops' sizes, and each axis's index as a linear function of the loop counters.
    """
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    index = tuple(Strides(tuple(int(axis == own) for axis in axes)) for own in range(len(shape)))
    return tuple(shape[axis] for axis in axes), index


def _of_source(view: Node, index: Index, loops: int) -> Index | None:
    axes = ir.by_axis(view.arguments[0].shape, view.shape, view.attribute)
    return None if axes is None else tuple(ir.combined(axis, index, loops) for axis in axes)


def _stored(nodes: list[Node], roots: set[Node]) -> set[Node]:
    stored = roots | {each for each in nodes if each.op in ir.LOOPS}
    for each in nodes:
        if each.op in ("take", "order") or (each.op == "view" and _merges_axes(each)):
            stored.add(each.arguments[0])
    cheap = _cheap(nodes, stored)

    uses: dict[Node, set[tuple[object, Shape, Index]]] = defaultdict(set)
    for each in reversed(nodes):
        if each.op in ir.LEAVES:
            continue
        if each.op != "view" and not _is_inlined(each, uses[each], each in cheap):
            stored.add(each)
        if each.op in ir.LOOPS:
            for place, argument in enumerate(each.arguments):
                statement = each, min(place, 1) if each.op == "put" else place
                uses[argument].add((statement, *_loops(argument.shape)))
            continue
        own = {(each, *_loops(each.shape))} if each in stored else uses[each]
        if each.op != "view":
            for argument in each.arguments[each.op == "take" :]:
                uses[argument] |= own
        elif each.arguments[0] not in stored:
            for user, domain, index in own:
                if (inner := _of_source(each, index, len(domain))) is not None:
                    uses[each.arguments[0]].add((user, domain, inner))
    return stored


def _merges_axes(view: Node) -> bool:
    return ir.by_axis(view.arguments[0].shape, view.shape, view.attribute) is None


def _is_inlined(of: Node, uses: set[tuple[object, Shape, Index]], is_cheap: bool) -> bool:
    evaluations = 0
    for _, domain, index in uses:
        if not all(any(axis.steps[loop] for axis in index) for loop in range(len(domain))):
            return False  # it is broadcast
        evaluations += math.prod(domain)
    return is_cheap or evaluations <= of.size


def _cheap(nodes: list[Node], stored: set[Node]) -> set[Node]:
    """Return the nodes not in `stored` that are cheaper to recompute at each use than to save."""
    work: dict[Node, tuple[int, set[Node]]] = {}
    for each in nodes:
        if each.op in ir.LEAVES or each in stored:
            continue
        if each.op == "view":
            source = each.arguments[0]
            work[each] = (0, set()) if ir.is_broadcast(each) else work.get(source, (0, {source}))
            continue
        parts = [work.get(a, (0, {a})) for a in each.arguments if a.op != "number"]
        cost = COSTS.get(each.op, 1) + sum(cost for cost, _ in parts)
        loads = set().union(*(loads for _, loads in parts))
        if cost <= _WORTH_REPEATING and len(loads) <= 1:
            work[each] = cost, loads
    return set(work)


class _Formulas:
    def __init__(self, stored: set[Node], users: Counter[Node]) -> None:
        self._stored, self._users = stored, users
        self._at = cache(self._value_at)

    def statements(self, target: Node) -> Iterator[Assignment]:
        if target.op in ("reduce", "running"):
            (source,) = target.arguments
            domain, index = _loops(source.shape)
            place = _flat(target, index, len(domain))
            formula = self._at(source, index, len(domain))
            if target.op == "reduce":
                yield Assignment(target.attribute, target, place, domain, formula)
            else:
                kind, axis = target.attribute
                along = index[axis].steps.index(1)
                yield Assignment(f"running {kind}", target, place, domain, formula, along)
        elif target.op == "assemble":
            for piece, strides in zip(target.arguments, target.attribute, strict=True):
                yield self._copy(target, piece, strides)
        elif target.op == "order":
            keys = _load(target.arguments[0], Strides(()))
            formula = ir.node("order", [keys], (), target.attribute)
            yield Assignment("order", target, Strides(()), (), formula)
        elif target.op == "put":
            base, values, *indices = target.arguments
            yield self._copy(target, base, Strides(ir.row_major(base.shape)))
            domain, index = _loops(values.shape)
            formula = self._at(values, index, len(domain))
            address = self._address(indices, target.attribute, index, len(domain))
            kind = "scatter sum" if target.attribute.accumulates else "scatter"
            yield Assignment(kind, target, Strides((0,) * len(domain)), domain, formula, 0, address)
        else:
            domain, index = _loops(target.shape)
            formula = self._computed(target, index, len(domain))
            yield Assignment("set", target, _flat(target, index, len(domain)), domain, formula)

    def _copy(self, target: Node, piece: Node, strides: Strides) -> Assignment:
        domain, index = _loops(piece.shape)
        place = ir.combined(strides, index, len(domain))
        return Assignment("set", target, place, domain, self._at(piece, index, len(domain)))

    def _value_at(self, of: Node, index: Index, loops: int) -> Node:
        if self._is_addressed(of):
            return _load(of, _flat(of, index, loops))
        return self._computed(of, index, loops)

    def _is_addressed(self, of: Node) -> bool:
        return of in self._stored or of.op in ir.LEAVES

    def _computed(self, of: Node, index: Index, loops: int) -> Node:
        if of.op == "view":
            (source,) = of.arguments
            if self._is_addressed(source):
                return _load(source, ir.combined(of.attribute, index, loops))
            return self._at(source, _of_source(of, index, loops), loops)
        if of.op == "take":
            source, *indices = of.arguments
            address = self._address(indices, of.attribute, index, loops)
            if source.op in ("number", "position"):
                is_number = source.op == "number"
                return _load(source, Strides(())) if is_number else ir.node("place", [address], ())
            return ir.node("gather", [address], (), (source,))
        op, arguments = self._fused(of)
        return ir.node(op, [self._at(each, index, loops) for each in arguments], (), of.attribute)

    def _fused(self, of: Node) -> tuple[str, Sequence[Node]]:
        """Return a node's operation and arguments, turning a * b + c into one fused multiply-add.

        Every use of a node must round alike: the gradient of `max` finds its element by equality.
        """
        if of.op in ("add", "sub"):
            for place, each in enumerate(of.arguments):
                if each.op == "mul" and self._users[each] == 1 and each not in self._stored:
                    op = "mul_add" if of.op == "add" else ("mul_sub", "sub_mul")[place]
                    return op, [*each.arguments, of.arguments[1 - place]]
        return of.op, of.arguments

    def _address(self, indices: list[Node], lookup: ir.Indexing, index: Index, loops: int) -> Node:
        return ir.node("address", [self._at(each, index, loops) for each in indices], (), lookup)


def _flat(of: Node, index: Index, loops: int) -> Strides:
    return ir.combined(Strides(ir.row_major(of.shape)), index, loops)


def _load(source: Node, place: Strides) -> Node:
    if source.op == "number":
        return ir.node("number", (), (), source.attribute)
    if source.op == "position":
        return ir.node("position", (), (), place)
    return ir.node("load", (), (), (source, place))


Kernel: TypeAlias = list[Assignment]  # of one domain

REDUCTIONS = ("sum", "prod", "max", "min")
_MOST_STATEMENTS = 8  # beyond this the loop's values no longer stay in registers


def fuse(statements: Sequence[Assignment]) -> list[Kernel]:
    """Schedule the assignments, and fuse those that loop over the same memory into kernels.

    Small loops run first, so that as many large ones as possible are ready together.
    """
    loads = {each: each.loads() for each in statements}
    writers: dict[Node, list[Assignment]] = {}
    waiting: dict[Assignment, set[Assignment]] = {}
    for each in statements:
        buffers = {each.target, *(buffer for buffer, _ in loads[each])}
        waiting[each] = {writer for buffer in buffers for writer in writers.get(buffer, ())}
        writers.setdefault(each.target, []).append(each)

    def can_join(kernel: Kernel, each: Assignment) -> bool:
        if each.domain != kernel[0].domain or not _is_plain(each) or not waiting[each] <= {*kernel}:
            return False
        for writer in waiting[each]:
            places = {place for buffer, place in loads[each] if buffer is writer.target}
            if writer.kind != "set" or places != {writer.place}:
                return False
        touched = {load for other in kernel for load in loads[other]}
        touched |= {(other.target, other.place) for other in kernel}
        return any(_is_streamed(place) for _, place in loads[each] & touched)

    kernels = []
    while waiting:
        ready = [each for each, earlier in waiting.items() if not earlier]
        kernel = [min(ready, key=lambda each: math.prod(each.domain))]
        del waiting[kernel[0]]
        while _is_plain(kernel[0]) and len(kernel) < _MOST_STATEMENTS:
            if (joining := next((e for e in waiting if can_join(kernel, e)), None)) is None:
                break
            kernel.append(joining)
            del waiting[joining]
        for earlier in waiting.values():
            earlier.difference_update(kernel)
        kernels.append(kernel)
    return kernels


def without_local_buffers(*passes: list[Kernel], needed: set[Node]) -> list[list[Kernel]]:
    """Eliminate temporary buffers used within one kernel, except those `needed`, by inlining."""
    users: Counter[Node] = Counter()
    for kernel in (kernel for own in passes for kernel in own):
        users.update({each.target for each in kernel} | {b for s in kernel for b, _ in s.loads()})

    def inlined(kernel: Kernel) -> Kernel:
        formulas: dict[Node, Node] = {}
        kept = []
        for statement in kernel:
            for each in statement.scalars():
                arguments = [formulas[argument] for argument in each.arguments]
                formulas.setdefault(each, ir.node(each.op, arguments, (), each.attribute))
            formula, target = formulas[statement.formula], statement.target
            if users[target] == 1 and target not in needed and target.op not in ir.LOOPS:
                formulas[ir.node("load", (), (), (target, statement.place))] = formula
            else:
                kept.append(replace(statement, formula=formula))
        return kept

    return [[inlined(kernel) for kernel in own] for own in passes]


def _is_plain(statement: Assignment) -> bool:
    return statement.kind in ("set", *REDUCTIONS)


def _is_streamed(place: Strides | None) -> bool:
    return place is not None and all(place.steps)
