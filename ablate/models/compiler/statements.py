"""Decide which nodes fill a buffer, and write each of those as loops over a scalar formula.

Every other node is worked out where it is used. In the backward pass that means again, which is
cheaper than keeping it on the tape.

A formula is made of scalar nodes. Besides the elementwise ones, they are `load` of a buffer and
`position`, both at strides over the statement's loops, and `gather` from a buffer.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from ablate.models.compiler import ir
from ablate.models.compiler.ir import Node, Shape, Strides

Index: TypeAlias = tuple[Strides, ...]  # for each axis of a node, in terms of the loops

# In additions. Any other operation costs one.
COSTS = {"div": 5, "sqrt": 8, "exp": 14, "log": 20, "library": 200, "take": 16, "gather": 16}
_WORTH_REPEATING = 3


@dataclass(frozen=True, eq=False)
class Statement:
    """for all of `domain`: target[place] (`kind`)= formula"""

    kind: str  # set; sum, prod, max or min; running sum or running prod; scatter or scatter sum
    target: Node
    place: Strides
    domain: Shape
    formula: Node
    along: int = 0  # the loop of a running sum
    address: Node | None = None  # of a scatter, in place of `place`

    def scalars(self) -> list[Node]:
        return ir.in_order([self.formula, *([self.address] if self.address else [])])

    def loads(self) -> set[tuple[Node, Strides | None]]:
        """Each buffer that it reads, and where, if that is known."""
        return {
            (each.attribute[0], each.attribute[1] if each.op == "load" else None)
            for each in self.scalars()
            if each.op in ("load", "gather")
        }


def statements(roots: Sequence[Node]) -> dict[Node, list[Statement]]:
    """For each node that fills a buffer, in an order in which they can run."""
    nodes = ir.in_order(roots)
    stored = _stored(nodes, set(roots))
    formulas = _Formulas(stored, Counter(a for each in nodes for a in each.arguments))
    return {
        each: [own for own in formulas.statements(each) if 0 not in own.domain]
        for each in nodes
        if each in stored and each.op not in ir.LEAVES
    }


def _loops(shape: Shape) -> tuple[Shape, Index]:
    """One loop for each axis whose size is not one."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    index = tuple(Strides(tuple(int(axis == own) for axis in axes)) for own in range(len(shape)))
    return tuple(shape[axis] for axis in axes), index


def _of_source(view: Node, index: Index, loops: int) -> Index | None:
    axes = ir.by_axis(view.arguments[0].shape, view.shape, view.attribute)
    return None if axes is None else tuple(ir.combined(axis, index, loops) for axis in axes)


def _stored(nodes: list[Node], roots: set[Node]) -> set[Node]:
    stored = roots | {each for each in nodes if each.op in ir.LOOPS}
    for each in nodes:
        if each.op == "take" or (each.op == "view" and _merges_axes(each)):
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
        evaluations += ir.number(0, domain).size
    return is_cheap or evaluations <= of.size


def _cheap(nodes: list[Node], stored: set[Node]) -> set[Node]:
    """Those that take little arithmetic, and at most one load that is as large as themselves."""
    work: dict[Node, tuple[int, set[Node]]] = {}
    for each in nodes:
        if each.op in ir.LEAVES or each in stored:
            continue
        if each.op == "view":
            is_broadcast = any(n > 1 and not ir.varies(each, a) for a, n in enumerate(each.shape))
            source = each.arguments[0]
            work[each] = (0, set()) if is_broadcast else work.get(source, (0, {source}))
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

    def statements(self, target: Node) -> Iterator[Statement]:
        if target.op in ("reduce", "running"):
            (source,) = target.arguments
            domain, index = _loops(source.shape)
            place = _flat(target, index, len(domain))
            formula = self._at(source, index, len(domain))
            if target.op == "reduce":
                yield Statement(target.attribute, target, place, domain, formula)
            else:
                kind, axis = target.attribute
                along = index[axis].steps.index(1)
                yield Statement(f"running {kind}", target, place, domain, formula, along)
        elif target.op == "assemble":
            for piece, strides in zip(target.arguments, target.attribute, strict=True):
                yield self._copy(target, piece, strides)
        elif target.op == "put":
            base, values, *indices = target.arguments
            yield self._copy(target, base, Strides(ir.row_major(base.shape)))
            domain, index = _loops(values.shape)
            formula = self._at(values, index, len(domain))
            address = self._address(indices, target.attribute, index, len(domain))
            kind = "scatter sum" if target.attribute.accumulates else "scatter"
            yield Statement(kind, target, Strides((0,) * len(domain)), domain, formula, 0, address)
        else:
            domain, index = _loops(target.shape)
            formula = self._computed(target, index, len(domain))
            yield Statement("set", target, _flat(target, index, len(domain)), domain, formula)

    def _copy(self, target: Node, piece: Node, strides: Strides) -> Statement:
        domain, index = _loops(piece.shape)
        place = ir.combined(strides, index, len(domain))
        return Statement("set", target, place, domain, self._at(piece, index, len(domain)))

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
        """Chosen for the node, not for each use, so that it rounds alike wherever it is worked out.

        The gradient of a maximum, for one, looks for the element that equals it.
        """
        if of.op in ("add", "sub"):
            for place, each in enumerate(of.arguments):
                if each.op == "mul" and self._users[each] == 1 and each not in self._stored:
                    op = "mul_add" if of.op == "add" else ("mul_sub", "sub_mul")[place]
                    return op, [*each.arguments, of.arguments[1 - place]]
        return of.op, of.arguments

    def _address(self, indices: list[Node], lookup: ir.Lookup, index: Index, loops: int) -> Node:
        return ir.node("address", [self._at(each, index, loops) for each in indices], (), lookup)


def _flat(of: Node, index: Index, loops: int) -> Strides:
    return ir.combined(Strides(ir.row_major(of.shape)), index, loops)


def _load(source: Node, place: Strides) -> Node:
    if source.op == "number":
        return ir.node("number", (), (), source.attribute)
    if source.op == "position":
        return ir.node("position", (), (), place)
    return ir.node("load", (), (), (source, place))
