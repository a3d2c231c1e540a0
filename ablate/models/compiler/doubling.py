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
_SHAPERS = {"view", "reshape", "unflatten", "expand", "broadcast_to", "repeat", "tile"}
_KINDS = "zeros", "ones", "empty", "full"
_FACTORIES = {
    "arange",
    "new",
    *_KINDS,
    *(f"new_{k}" for k in _KINDS),
    *(f"{k}_like" for k in _KINDS),
}
_DRAWS = {"rand", "randn", "rand_like", "randn_like", "bernoulli_", "uniform_", "normal_"}
# These treat each element alike. Lowering checks that of any operation, but only on a step's data.
_BY_ELEMENT = {"__getitem__", "unsqueeze", "contiguous", "clone", "to", "float", "long", "fill_"}
_BY_ELEMENT |= {"add", "sub", "mul", "div", "neg", "__rsub__", "expand_as", "view_as", "type_as"}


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
    return all(map(_is_same_call, ones, twos)) and not _mixes_constants(ones, twos)


def _mixes_constants(ones: list[TorchCall], twos: list[TorchCall]) -> bool:
    """Whether a tensor with a batch but without data, such as `ones(len(x))`, may be summed."""
    data = {id(each) for each in ones[0].results}
    for one, two in zip(ones, twos, strict=True):
        arguments = list(_pairs(one[1:3], two[1:3]))
        has_data = one.name not in _FACTORIES and any(id(each) in data for each, _ in arguments)
        if has_data or one.name in _DRAWS:
            data.update(map(id, one.results))
        elif _has_batch(arguments) and one.name not in _SHAPERS | _FACTORIES | _BY_ELEMENT:
            return True
    return False


def _wiring(calls: list[TorchCall]) -> list[int]:
    """Number the tensors of all calls, in order of first appearance."""
    numbers: dict[int, int] = {}
    tensors = (e for call in calls for e in flatten(call[1:])[0] if isinstance(e, Tensor))
    return [numbers.setdefault(id(each), len(numbers)) for each in tensors]


def _is_same_call(one: TorchCall, two: TorchCall) -> bool:
    if one.function != two.function or flatten(one[1:])[1] != flatten(two[1:])[1]:
        return False
    if "full" in one.name and _fill_of(one) != _fill_of(two):
        return False
    takes_sizes = one.name in _SHAPERS | _FACTORIES | _DRAWS and not one.name.endswith("_")
    takes_sizes &= one.name != "arange" or len(one.positional) == 1 or one.positional[:1] == (0,)
    return all(_is_alike(a, b, takes_sizes) for a, b in _pairs(one[1:], two[1:]))


def _pairs(one: Any, two: Any) -> Iterator[tuple[Any, Any]]:
    return zip(flatten(one)[0], flatten(two)[0], strict=True)


def _fill_of(call: TorchCall) -> Any:
    return call.named["fill_value"] if "fill_value" in call.named else call.positional[-1]


def _is_alike(one: Any, two: Any, may_double: bool) -> bool:
    if isinstance(one, Tensor) and isinstance(two, Tensor):
        ratios = [b / max(a, 1) for a, b in zip(one.shape, two.shape, strict=False) if a != b]
        return one.ndim == two.ndim and ratios in ([], [2])
    if may_double and type(one) is type(two) is int:
        return two in (one, 2 * one)
    is_plain = isinstance(one, int | float | str | slice | torch.dtype | torch.device)
    return one is two or (is_plain and type(one) is type(two) and one == two)


def _has_batch(pairs: list[tuple[Any, Any]]) -> bool:
    return any(isinstance(one, Tensor) and one.shape != two.shape for one, two in pairs)
