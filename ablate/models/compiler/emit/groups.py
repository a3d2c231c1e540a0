"""How a group of samples shares the memory, and the loop over them that a kernel is given."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ablate.models.compiler import ir
from ablate.models.compiler.ir import Indexing, Node, Shape, Strides
from ablate.models.compiler.statements import Assignment, Kernel
from ablate.models.simd.compiler import LANES


class Group(NamedTuple):
    """The samples that go through the steps together.

    If they are interleaved, each lane of a register holds one sample. Otherwise each has its own
    copy of every region, and the lanes lie along one of a kernel's own loops. Then the samples
    take turns, except in linear layers, which fetch each weight once for all of them.
    """

    samples: int
    is_interleaved: bool

    @property
    def unit(self) -> int:
        """The floats from one element of a buffer to the next."""
        return LANES if self.is_interleaved else 1


def with_samples(kernel: Kernel, count: int, unit: int, apart: Callable[[Node], int]) -> Kernel:
    """Give a kernel a last loop over `count` samples.

    A buffer's elements come to lie `unit` floats apart, and its samples `apart(buffer)`.
    """
    loops = len(kernel[0].domain)

    def placed(buffer: Node | None, place: Strides) -> Strides:
        if buffer is None or buffer.op == "shared":
            return Strides((*place.steps, 0), place.offset)
        return Strides((*(unit * each for each in place.steps), apart(buffer)), unit * place.offset)

    def addressed(buffer: Node, address: Node) -> Node:
        if buffer.op == "shared":
            return address
        sample = ir.node("position", (), (), Strides((0,) * loops + (1,)))
        lookup = address.attribute
        wider = Indexing(placed(buffer, lookup.strides), (*lookup.sizes, count))
        return ir.node("address", [*address.arguments, sample], (), wider)

    return [_remapped(each, (*each.domain, count), placed, addressed) for each in kernel]


def with_loops_joined(kernel: Kernel) -> Kernel:
    """Make one loop of any two that walk every array as one loop would."""
    domain = kernel[0].domain
    if kernel[0].kind.startswith("running"):
        return kernel
    places = [each.place for each in kernel]
    for scalar in (each for statement in kernel for each in statement.scalars()):
        if scalar.op in ("load", "position"):
            places.append(scalar.attribute[1] if scalar.op == "load" else scalar.attribute)
    sizes, kept = list(domain), list(range(len(domain)))
    for loop in range(len(domain) - 1):
        if all(each.steps[loop] == each.steps[loop + 1] * domain[loop + 1] for each in places):
            sizes[loop + 1] *= sizes[loop]
            kept.remove(loop)

    def placed(_: Node | None, place: Strides) -> Strides:
        return Strides(tuple(place.steps[loop] for loop in kept), place.offset)

    joined = tuple(sizes[loop] for loop in kept)
    return [_remapped(each, joined, placed, lambda _, address: address) for each in kernel]


def _remapped(
    statement: Assignment,
    domain: Shape,
    placed: Callable[[Node | None, Strides], Strides],
    addressed: Callable[[Node, Node], Node],
) -> Assignment:
    """Return a statement over other loops, given how to convert its strides and its addresses."""
    new: dict[Node, Node] = {}
    for old in statement.scalars():
        arguments, attribute = [new[each] for each in old.arguments], old.attribute
        if old.op == "load":
            attribute = attribute[0], placed(*attribute)
        elif old.op == "position":
            attribute = placed(None, attribute)
        elif old.op == "gather":
            arguments = [addressed(attribute[0], *arguments)]
        new[old] = ir.node(old.op, arguments, (), attribute)
    return replace(
        statement,
        place=placed(statement.target, statement.place),
        domain=domain,
        formula=new[statement.formula],
        address=statement.address and addressed(statement.target, new[statement.address]),
    )
