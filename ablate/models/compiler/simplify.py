"""Passes over the whole graph, between lowering and fusion."""

import math
from collections.abc import Callable, Iterable
from functools import reduce

from ablate.models.compiler import ir
from ablate.models.compiler.ir import Node, Strides

_STEPPED = ir.BOOLEANS | {"floor", "ceil", "trunc", "round"}  # where rounding can change much
_FEW_TERMS = 4


def faults(forward: Iterable[Node]) -> Node | None:
    """A scalar that is 1 where any condition of a `checked` value fails."""
    conditions = [each.arguments[1] for each in ir.in_order(forward) if each.op == "checked"]
    failures = [
        ir.view(ir.reduce("max", ir.elementwise("not", [c]), range(len(c.shape))), (), Strides(()))
        for c in conditions
    ]
    return reduce(lambda a, b: ir.elementwise("or", [a, b]), failures) if failures else None


def simplified(forward: list[Node], backward: list[Node]) -> Callable[[Node], Node]:
    """Return the replacement of each root."""
    nodes = ir.in_order([*forward, *backward])
    exact = set(ir.in_order([*forward, *(each for each in nodes if each.op in _STEPPED)]))
    new: dict[Node, Node] = {}
    for old in nodes:
        arguments = [new[each] for each in old.arguments]
        if old.op in ("checked", "below"):
            new[old] = arguments[0]
        elif old.op == "view":
            new[old] = ir.view(arguments[0], old.shape, old.attribute)
        elif old not in exact and (cheaper := _cheaper(old, arguments)):
            new[old] = cheaper
        else:
            new[old] = ir.node(old.op, arguments, old.shape, old.attribute)
    return new.__getitem__


def _cheaper(old: Node, arguments: list[Node]) -> Node | None:
    """Move work from the elements of a matrix to its rows. It rounds differently."""
    if old.op == "div" and _is_broadcast(arguments[1]):
        return _product(arguments[0], ir.elementwise("div", [ir.number(1), arguments[1]]))
    if old.op == "mul":
        return _product(*arguments)
    if old.op == "reduce" and old.attribute == "sum":
        return _sum(arguments[0], old.shape)
    if old.op == "where" and ir.value_of(arguments[1]) == 0:
        return _unless_divisor_is_zero(arguments[0], arguments[2])
    return None


def _product(a: Node, b: Node) -> Node:
    for inner, outer in ((a, b), (b, a)):
        if inner.op == "neg":
            return ir.elementwise("neg", [_product(inner.arguments[0], outer)])
        if inner.op == "mul" and _is_broadcast(outer):
            for factor, rest in (inner.arguments, inner.arguments[::-1]):
                if _varying(factor) == _varying(outer):
                    return _product(rest, ir.elementwise("mul", [factor, outer]))
    return ir.elementwise("mul", [a, b])


def _sum(source: Node, shape: ir.Shape) -> Node:
    axes = {axis for axis, size in enumerate(shape) if size != source.shape[axis]}
    if source.op == "neg":
        return ir.elementwise("neg", [_sum(source.arguments[0], shape)])
    if source.op == "mul":
        for factor, rest in (source.arguments, source.arguments[::-1]):
            if not _varying(factor) & axes:
                return _product(_sum(rest, shape), ir.narrowed(factor, shape))
        if _is_sum_of_few_outer_products(source, shape):
            return _written_out(source, shape)
    return ir.reduce("sum", source, axes)


def _is_sum_of_few_outer_products(terms: Node, shape: ir.Shape) -> bool:
    kept = {axis for axis, size in enumerate(shape) if size > 1}
    is_outer = all(kept - _varying(factor) for factor in terms.arguments)
    return is_outer and terms.size <= _FEW_TERMS * math.prod(shape)


def _written_out(terms: Node, shape: ir.Shape) -> Node:
    """The sum as a formula, which joins the loop that uses it and so needs no matrix of its own."""
    steps = ir.row_major(terms.shape)
    summed = tuple(size // kept for size, kept in zip(terms.shape, shape, strict=True))
    products = [
        ir.elementwise("mul", [ir.view(f, shape, Strides(steps, start)) for f in terms.arguments])
        for start in Strides(steps).places(summed).ravel().tolist()
    ]
    return reduce(lambda a, b: ir.elementwise("add", [a, b]), products)


def _unless_divisor_is_zero(condition: Node, quotient: Node) -> Node | None:
    """The gradient of a norm is where(norm == 0, 0, x / norm), and x is zero where its norm is."""
    if quotient.op != "mul" or not _is_broadcast(inverse := quotient.arguments[1]):
        return None
    origin = inverse.arguments[0] if inverse.op == "view" else inverse
    if origin.op != "div" or inverse.op != "view":
        return None
    divisor = ir.view(origin.arguments[1], inverse.shape, inverse.attribute)
    if condition is not ir.elementwise("equal", [divisor, ir.number(0)]):
        return None
    kept = ir.elementwise("where", [condition, ir.number(0), inverse])
    return _product(quotient.arguments[0], kept)


def _varying(of: Node) -> set[int]:
    return {axis for axis in range(len(of.shape)) if ir.varies(of, axis)}


def _is_broadcast(of: Node) -> bool:
    return any(size > 1 and not ir.varies(of, axis) for axis, size in enumerate(of.shape))
