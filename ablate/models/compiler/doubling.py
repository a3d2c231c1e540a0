"""Trace a batch of one as two, where the step provably does the same to each sample.

With one sample, a trace does not show which sums run over the batch, so each weight's gradient
would be formed at every step. The doubled trace is used only if the step made the same calls of
torch on it as on the real batch, apart from the sizes of the tensors.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ablate.models.compiler.trace import StepArguments, StepTrace, TorchCall
from ablate.models.compiler.trees import flatten

# These take sizes, and what they give one sample does not depend on the size of the batch.
_SHAPERS = {"view", "reshape", "unflatten", "expand", "broadcast_to", "repeat", "tile", "arange"}
_FACTORIES = {"zeros", "ones", "empty", "full", "rand", "randn", "new"}
_FACTORIES |= {f"new_{name}" for name in _FACTORIES}


def doubled(example: StepArguments) -> StepArguments:
    pairs = zip(example.state, example.state_axes, strict=True)
    return example._replace(
        inputs=[torch.cat([each, each]) for each in example.inputs],
        state=[torch.cat([each, each], axis) for each, axis in pairs],
    )


def is_same_step(single: StepTrace, double: StepTrace) -> bool:
    """Whether the traces of a batch of one and of its double differ in nothing but sizes."""
    ones, twos = single.torch_calls, double.torch_calls
    if len(ones) != len(twos) or _wiring(ones) != _wiring(twos):
        return False
    return all(map(_is_same_call, ones, twos))


def _wiring(calls: list[TorchCall]) -> list[int]:
    """Number the tensors of all calls, in order of first appearance."""
    numbers: dict[int, int] = {}
    tensors = (e for call in calls for e in flatten(call[1:])[0] if isinstance(e, Tensor))
    return [numbers.setdefault(id(each), len(numbers)) for each in tensors]


def _is_same_call(one: TorchCall, two: TorchCall) -> bool:
    name = getattr(one.function, "__name__", "")
    if one.function != two.function or flatten(one[1:])[1] != flatten(two[1:])[1]:
        return False
    takes_sizes = name in _SHAPERS or name in _FACTORIES
    arguments, results = (list(_pairs(a, b)) for a, b in ((one[1:3], two[1:3]), (one[3], two[3])))
    if name.endswith("full") and _fill_of(one) != _fill_of(two):
        return False
    if not all(_is_alike(a, b, takes_sizes) for a, b in arguments + results):
        return False
    # A result without a batch, from an argument with one, is a sum over the batch or the like.
    return name in _FACTORIES or not results or _has_batch(results) or not _has_batch(arguments)


def _pairs(one: Any, two: Any) -> Iterator[tuple[Any, Any]]:
    return zip(flatten(one)[0], flatten(two)[0], strict=True)


def _fill_of(call: TorchCall) -> Any:
    return call.named["fill_value"] if "fill_value" in call.named else call.positional[-1]


def _is_alike(one: Any, two: Any, may_double: bool) -> bool:
    if isinstance(one, Tensor) and isinstance(two, Tensor):
        sizes = zip(one.shape, two.shape, strict=False)
        return one.ndim == two.ndim and all(_is_alike(a, b, True) for a, b in sizes)
    if may_double and type(one) is type(two) is int:
        return two in (one, 2 * one)
    is_plain = isinstance(one, int | float | str | slice | torch.dtype | torch.device)
    return one is two or (is_plain and type(one) is type(two) and one == two)


def _has_batch(pairs: list[tuple[Any, Any]]) -> bool:
    return any(isinstance(one, Tensor) and one.shape != two.shape for one, two in pairs)
