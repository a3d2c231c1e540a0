"""Work that stays in PyTorch, because it is the same for every sample and every step.

Before the loop, that is whatever the step computes from its weights alone. After the backward
loop, it is whatever turns the sums over the batch into the gradients of those weights.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from ablate.models.compiler import ir
from ablate.models.compiler.declined import Declined
from ablate.models.compiler.recorder import Call, Region
from ablate.models.compiler.trees import flatten, unflatten


@dataclass(frozen=True, eq=False)
class Host:
    """`function` of `arguments`; or a constant `value`; or, with neither, given at each call."""

    function: Callable[..., Any] | None = None
    arguments: tuple["Host", ...] = ()
    value: Any = None
    is_total: bool = False  # whether it comes from a sum over the batch


def computed(function: Callable[..., Any], *arguments: Host) -> Host:
    if all(each.value is not None for each in arguments):
        return Host(value=function(*(each.value for each in arguments)))
    return Host(function, arguments, is_total=any(each.is_total for each in arguments))


def evaluate(wanted: Iterable[Host], given: Mapping[Host, Tensor]) -> list[Tensor]:
    known: dict[Host, Any] = dict(given)
    return [_value(host, known) for host in wanted]


def _value(host: Host, known: dict[Host, Any]) -> Any:
    if host.value is not None:
        return host.value
    if host not in known:
        assert host.function is not None
        known[host] = host.function(*(_value(each, known) for each in host.arguments))
    return known[host]


def span(buffer: Region) -> int:
    """How many elements the buffer's memory holds."""
    return 0 if 0 in buffer.shape else ir.reach(buffer.shape, ir.Strides(buffer.steps))[1] + 1


def read(buffer: Host, whole: Region, region: Region) -> Host:
    return buffer if region == whole else computed(partial(_part, region), buffer)


def as_floats(buffer: Host, whole: Region) -> Host:
    if whole.dtype == torch.float32:
        return buffer
    flat = Region(whole.buffer, (span(whole),), (1,), 0, whole.dtype)
    return computed(exact_floats, read(buffer, whole, flat))


def exact_floats(tensor: Tensor) -> Tensor:
    floats = tensor.float()
    if not tensor.is_floating_point() and (floats.abs() >= ir.LARGEST_WHOLE).any():
        raise Declined(f"uses a whole number of {ir.LARGEST_WHOLE:,} or more")
    return floats


def replayed(call: Call, arguments: list[Host]) -> list[Host | None]:
    """Return each result of `call`, given a host for each region among its arguments."""
    leaves, outline = flatten(call.arguments)

    def run(*tensors: Tensor) -> list[Tensor | None]:
        remaining = iter(tensors)
        filled = [next(remaining) if isinstance(leaf, Region) else leaf for leaf in leaves]
        if call.op._schema.is_mutable:
            filled[0] = filled[0].clone()
        args, kwargs = unflatten(filled, outline)
        result = call.op(*args, **kwargs)
        return list(result) if isinstance(result, tuple | list) else [result]

    results = computed(run, *arguments)
    return [
        None if region is None else computed(itemgetter(place), results)
        for place, region in enumerate(call.results)
    ]


def laid_out(tensor: Host, whole: Region) -> Host:
    """The same elements, with the buffer's shape and strides."""
    return computed(partial(_lay_out, whole), tensor)


def overwritten(buffer: Host, whole: Region, region: Region, tensor: Host) -> Host:
    def write(old: Tensor, new: Tensor) -> Tensor:
        copy = torch.empty_strided(whole.shape, whole.steps, dtype=whole.dtype).copy_(old)
        _part(region, copy).copy_(new)
        return copy

    return computed(write, buffer, tensor)


def _part(region: Region, buffer: Tensor) -> Tensor:
    return buffer.as_strided(region.shape, region.steps, buffer.storage_offset() + region.offset)


def _lay_out(whole: Region, tensor: Tensor) -> Tensor:
    tensor = tensor.reshape(whole.shape)
    if tensor.stride() == whole.steps:
        return tensor
    return torch.empty_strided(whole.shape, whole.steps, dtype=whole.dtype).copy_(tensor)
