"""Random numbers, drawn before the loop in the very order in which the Python loop draws them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from ablate.models.compiler.declined import Declined
from ablate.models.compiler.host import span
from ablate.models.compiler.ir import Shape
from ablate.models.compiler.recorder import Call, Region
from ablate.models.compiler.values import BatchAxis, replaced

States: TypeAlias = dict[torch.Generator, Tensor]

_FILLS = {"uniform", "normal", "bernoulli", "exponential", "log_normal", "cauchy"}
_IN_PLACE = {"rand": "uniform_", "randn": "normal_", "bernoulli": "bernoulli_"}


class Draw(NamedTuple):
    method: str  # of a tensor, which it fills
    arguments: tuple[Any, ...]
    generator: torch.Generator | None
    shape: Shape  # for one sample
    order: Shape  # its axes as they lie in memory
    dtype: torch.dtype
    batch: BatchAxis


def draw_of(call: Call, arguments: Sequence[Any], batch: BatchAxis) -> Draw:
    """`arguments` are the call's, with a number as a tensor for each region that holds just one."""
    (result,), options = call.results, call.arguments[1]
    assert result is not None
    if call.op._schema.is_mutable and call.name in _FILLS:
        method, rest = f"{call.name}_", arguments[1:]
    elif call.name == "bernoulli":
        method, rest = "bernoulli_", arguments[-1:]
    elif (kind := call.name.removesuffix("_like")) in _IN_PLACE:
        method, rest = _IN_PLACE[kind], []
    else:
        raise Declined("draws random numbers in a way that has no rule")
    if call.is_backward or any(isinstance(each, Region) for each in rest):
        raise Declined("draws random numbers that depend on its data or weights")
    if span(result) != math.prod(result.shape):
        raise Declined("draws random numbers into a slice, which torch fills in another order")
    order = tuple(sorted(range(len(result.shape)), key=lambda axis: -result.steps[axis]))
    shape = batch.of_one(result.shape)
    return Draw(method, tuple(rest), options.get("generator"), shape, order, result.dtype, batch)


def drawn(draws: Sequence[Draw], batch: int, steps: int, time: int) -> list[Tensor]:
    """Return each draw as floats [batch, time, ...], of which the first `steps` are filled."""
    blocks = []
    for draw in draws:
        shape = replaced(draw.shape, draw.batch.axis, draw.shape[draw.batch.axis] * batch)
        order = (0, *(axis + 1 for axis in draw.order))
        blocks.append(torch.empty_permuted((time, *shape), order, dtype=draw.dtype))
    for tensors in zip(*(block[:steps].unbind() for block in blocks), strict=True):
        for draw, tensor in zip(draws, tensors, strict=True):
            getattr(tensor, draw.method)(*draw.arguments, generator=draw.generator)
    return [
        block.unflatten(draw.batch.axis + 1, (-1, batch, draw.batch.inner))
        .movedim(draw.batch.axis + 2, 0)
        .float()
        .contiguous()
        for draw, block in zip(draws, blocks, strict=True)
    ]


def states_of(draws: Sequence[Draw]) -> States:
    generators = {draw.generator or torch.default_generator for draw in draws}
    return {generator: generator.get_state() for generator in generators}


def set_states(states: States) -> None:
    for generator, state in states.items():
        generator.set_state(state)


@contextmanager
def generators_at(states: States) -> Iterator[None]:
    """Afterwards they are as they were before."""
    before = {generator: generator.get_state() for generator in states}
    set_states(states)
    try:
        yield
    finally:
        set_states(before)
