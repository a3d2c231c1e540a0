"""Order the statements, and put those that pass over the same memory into the same loops."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from ablate.models.compiler import ir
from ablate.models.compiler.ir import Node, Strides
from ablate.models.compiler.statements import Statement

Kernel: TypeAlias = list[Statement]  # of one domain

REDUCTIONS = ("sum", "prod", "max", "min")
_MOST_STATEMENTS = 8  # beyond this the loop's values no longer stay in registers


def fuse(statements: Sequence[Statement]) -> list[Kernel]:
    """Small loops run first, so that as many large ones as possible are ready together."""
    loads = {each: each.loads() for each in statements}
    writers: dict[Node, list[Statement]] = {}
    waiting: dict[Statement, set[Statement]] = {}
    for each in statements:
        buffers = {each.target, *(buffer for buffer, _ in loads[each])}
        waiting[each] = {writer for buffer in buffers for writer in writers.get(buffer, ())}
        writers.setdefault(each.target, []).append(each)

    def can_join(kernel: Kernel, each: Statement) -> bool:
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
    """A buffer that only its own kernel reads need not exist: its formula takes its place."""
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


def _is_plain(statement: Statement) -> bool:
    return statement.kind in ("set", *REDUCTIONS)


def _is_streamed(place: Strides | None) -> bool:
    return place is not None and all(place.steps)
