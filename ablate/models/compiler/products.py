"""Cut a step's products with weight matrices into parts that can be dropped or moved.

A cell often multiplies `cat([x, h])` by one matrix. The part for `x` needs no state, so it can
leave the loop over time. In the backward pass, the part for `x` is often not needed at all.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise

from ablate.models.compiler import ir
from ablate.models.compiler.ir import Node, Strides

Span = tuple[int, int]  # a start and a stop


def split_products(roots: Sequence[Node], least_hoisted: float) -> Callable[[Node], Node]:
    """Rewrite the graph's linear layers, and return the map from old nodes to new.

    A layer computes only those outputs that are read. One with `least_hoisted` weights or more is
    also cut where its inputs or outputs were joined.
    """
    nodes = ir.in_order(roots)
    read: dict[Node, list[Span]] = defaultdict(list)
    for root in roots:
        read[root].append((0, root.size))
    stateful: set[Node] = set()
    for each in nodes:
        is_carried = each.op == "input" and each.attribute[0] in ("state", "d_new_state")
        if is_carried or stateful.intersection(each.arguments):
            stateful.add(each)
        for source in each.arguments:
            read[source].append(_span(each) if each.op == "view" else (0, source.size))

    new: dict[Node, Node] = {}
    parts: dict[Node, dict[Span, Node]] = {}
    for old in nodes:
        arguments = [new[each] for each in old.arguments]
        if old.op == "view" and old.arguments[0] in parts:
            low, high = _span(old)
            own = parts[old.arguments[0]].items()
            start, part = next((a, part) for (a, b), part in own if a <= low and high <= b)
            strides = Strides(old.attribute.steps, old.attribute.offset - start)
            new[old] = ir.view(part, old.shape, strides)
            continue
        new[old] = ir.node(old.op, arguments, old.shape, old.attribute)
        if axes := layer_axes(old):
            is_hoisted = arguments[0].size >= least_hoisted
            cuts = _joints(old.arguments[0], axes[0], stateful) if is_hoisted else []
            spans = _merged(read[old], joins_neighbours=not is_hoisted)
            parts[old] = {span: _part(arguments[0], axes, cuts, span) for span in spans}
            new[old] = parts[old].get((0, old.size), new[old])
    return new.__getitem__


def layer_axes(of: Node) -> tuple[int, int] | None:
    """Return the axes of inputs and outputs if `of` is a vector times a weight matrix."""
    if of.op != "reduce" or of.attribute != "sum" or (terms := of.arguments[0]).op != "mul":
        return None
    axes = [axis for axis, size in enumerate(terms.shape) if size > 1]
    if len(axes) != 2 or of.size == 1:
        return None
    factors = {
        (ir.origin(each).op == "shared", sum(ir.varies(each, axis) for axis in axes))
        for each in terms.arguments
    }
    inputs, outputs = sorted(axes, key=of.shape.__getitem__)
    return (inputs, outputs) if factors == {(True, 2), (False, 1)} else None


def _span(view: Node) -> Span:
    low, high = ir.reach(view.shape, view.attribute)
    return low, high + 1


def _merged(spans: list[Span], joins_neighbours: bool) -> list[Span]:
    merged: list[Span] = []
    for start, stop in sorted(spans):
        if merged and start < merged[-1][1] + joins_neighbours:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


def _joints(terms: Node, axis: int, stateful: set[Node]) -> list[int]:
    """Return where a layer's joined input changes between pieces with and without state."""
    joints: set[int] = set()
    for factor in terms.arguments:
        joined = ir.origin(factor)
        if joined.op == "assemble" and joined in stateful and joined.size == terms.shape[axis]:
            for piece, placed in zip(joined.arguments, joined.attribute, strict=True):
                if piece not in stateful:
                    low, high = ir.reach(piece.shape, placed)
                    joints |= {low, high + 1}
    return sorted(joints)


def _part(terms: Node, axes: tuple[int, int], cuts: list[int], outputs: Span) -> Node:
    """Return a layer's `outputs`, as a sum of one product for each run of inputs between `cuts`."""
    products = []
    for inputs in pairwise(sorted({0, *cuts, terms.shape[axes[0]]})):
        shape, steps, offset = list(terms.shape), ir.row_major(terms.shape), 0
        for axis, (start, stop) in zip(axes, (inputs, outputs), strict=True):
            shape[axis], offset = stop - start, offset + start * steps[axis]
        factors = [ir.view(each, tuple(shape), Strides(steps, offset)) for each in terms.arguments]
        products.append(ir.reduce("sum", ir.elementwise("mul", factors), axes[:1]))
    return functools.reduce(lambda a, b: ir.elementwise("add", [a, b]), products)
