"""Passes over a step's whole graph, between lowering and fusion."""

import functools
import math
from collections.abc import Callable, Iterable

from ablate.models.compiler.ir import (
    BOOLEANS,
    Node,
    Shape,
    Strides,
    elementwise,
    in_order,
    is_broadcast,
    narrowed,
    node,
    number,
    origin,
    reduce,
    row_major,
    value_of,
    varies,
    view,
)

_STEPPED = BOOLEANS | {"floor", "ceil", "trunc", "round"}  # where rounding can change much
_FEW_TERMS = 4


def fault_flag(forward: Iterable[Node]) -> Node | None:
    """Return a node that is 1 when a run-time check in the graph fails, or None if it has none."""
    conditions = [each.arguments[1] for each in in_order(forward) if each.op == "checked"]
    failures = [
        view(reduce("max", elementwise("not", [c]), range(len(c.shape))), (), Strides(()))
        for c in conditions
    ]
    return functools.reduce(lambda a, b: elementwise("or", [a, b]), failures) if failures else None


def simplified(forward: list[Node], backward: list[Node]) -> Callable[[Node], Node]:
    """Rewrite the graph with cheaper arithmetic, and return the map from old nodes to new."""
    nodes = in_order([*forward, *backward])
    exact = set(in_order([*forward, *(each for each in nodes if each.op in _STEPPED)]))
    new: dict[Node, Node] = {}
    for old in nodes:
        arguments = [new[each] for each in old.arguments]
        if old.op in ("checked", "below"):
            new[old] = arguments[0]
        elif old.op == "view":
            new[old] = view(arguments[0], old.shape, old.attribute)
        elif old not in exact and (cheaper := _cheaper(old, arguments)):
            new[old] = cheaper
        else:
            new[old] = node(old.op, arguments, old.shape, old.attribute)
    return new.__getitem__


def _cheaper(old: Node, arguments: list[Node]) -> Node | None:
    """Return a cheaper equivalent of `old`, such as x * (1 / y) for a broadcast y, or None."""
    if old.op == "div" and is_broadcast(arguments[1]):
        return _product(arguments[0], elementwise("div", [number(1), arguments[1]]))
    if old.op == "mul":
        return _product(*arguments)
    if old.op == "reduce" and old.attribute == "sum":
        return _sum(arguments[0], old.shape)
    if old.op == "where" and value_of(arguments[1]) == 0:
        return _unless_divisor_is_zero(arguments[0], arguments[2])
    return None


def _product(a: Node, b: Node) -> Node:
    for inner, outer in ((a, b), (b, a)):
        if inner.op == "neg":
            return elementwise("neg", [_product(inner.arguments[0], outer)])
        if inner.op == "mul" and is_broadcast(outer):
            for factor, rest in (inner.arguments, inner.arguments[::-1]):
                if _varying(factor) == _varying(outer):
                    return _product(rest, elementwise("mul", [factor, outer]))
    return elementwise("mul", [a, b])


def _sum(source: Node, shape: Shape) -> Node:
    axes = {axis for axis, size in enumerate(shape) if size != source.shape[axis]}
    if source.op == "neg":
        return elementwise("neg", [_sum(source.arguments[0], shape)])
    if source.op == "mul":
        for factor, rest in (source.arguments, source.arguments[::-1]):
            if not _varying(factor) & axes:
                return _product(_sum(rest, shape), narrowed(factor, shape))
        if _is_sum_of_few_outer_products(source, shape):
            return _written_out(source, shape)
    return reduce("sum", source, axes)


def _is_sum_of_few_outer_products(terms: Node, shape: Shape) -> bool:
    kept = {axis for axis, size in enumerate(shape) if size > 1}
    is_outer = all(kept - _varying(factor) for factor in terms.arguments)
    return is_outer and terms.size <= _FEW_TERMS * math.prod(shape)


def _written_out(terms: Node, shape: Shape) -> Node:
    """Return `terms.sum_to_size(shape)`, for a product node `terms`, unrolled into additions."""
    steps = row_major(terms.shape)
    summed = tuple(size // kept for size, kept in zip(terms.shape, shape, strict=True))
    products = [
        elementwise("mul", [view(f, shape, Strides(steps, start)) for f in terms.arguments])
        for start in Strides(steps).places(summed).ravel().tolist()
    ]
    return functools.reduce(lambda a, b: elementwise("add", [a, b]), products)


def _unless_divisor_is_zero(condition: Node, quotient: Node) -> Node | None:
    """Rewrite where(norm == 0, 0, x / norm) as x * where(norm == 0, 0, 1 / norm), or return None.

    The pattern occurs in a norm's gradient, where x is zero whenever its norm is.
    """
    if quotient.op != "mul" or not is_broadcast(inverse := quotient.arguments[1]):
        return None
    if inverse.op != "view" or origin(inverse).op != "div":
        return None
    divisor = view(origin(inverse).arguments[1], inverse.shape, inverse.attribute)
    if condition is not elementwise("equal", [divisor, number(0)]):
        return None
    kept = elementwise("where", [condition, number(0), inverse])
    return _product(quotient.arguments[0], kept)


def _varying(of: Node) -> set[int]:
    return {axis for axis in range(len(of.shape)) if varies(of, axis)}
