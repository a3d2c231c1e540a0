"""Replacements for torch functions, such as convolutions, in operations that can be compiled.

They run on real tensors during tracing, so autograd supplies their gradients.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from ablate.models.compiler.notices import Declined, mixes_samples
from ablate.models.compiler.values import instead_of

Sizes: TypeAlias = int | Sequence[int]  # one for all axes, or one for each

instead_of(Tensor.data.__get__)(Tensor.detach)  # type: ignore[attr-defined]


@instead_of(functional.one_hot)
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 0:
        raise Declined("takes its number of classes from the data")
    return tensor.new_zeros(*tensor.shape, num_classes).scatter(-1, tensor[..., None], 1)


@instead_of(Tensor.__setitem__)
def set_items(x: Tensor, index: Any, value: Any) -> None:
    """Do `x[index] = value`. A mask becomes `masked_fill_`, whose shapes do not depend on data."""
    is_mask = isinstance(index, Tensor) and index.dtype == torch.bool
    if is_mask and index.shape == x.shape[: index.ndim] and not isinstance(value, Tensor):
        x.masked_fill_(index[(..., *[None] * (x.ndim - index.ndim))], value)
    else:
        x[index] = value


@instead_of(functional.bilinear)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result = (torch.einsum("...i,oij->...oj", input1, weight) * input2[..., None, :]).sum(-1)
    return result if bias is None else result + bias


def _per_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    column = (-1, *[1] * (x.ndim - 2))
    x = x if weight is None else x * weight.view(column)
    return x if bias is None else x + bias.view(column)


@instead_of(functional.group_norm)
def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    groups = x.reshape(len(x), num_groups, -1)
    normal = functional.layer_norm(groups, groups.shape[2:], eps=eps)
    return _per_channel(normal.view(x.shape), weight, bias)


@instead_of(functional.batch_norm)
def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if training:
        raise mixes_samples()
    normal = _per_channel(_per_channel(x, None, -running_mean), (running_var + eps).rsqrt(), None)
    return _per_channel(normal, weight, bias)


@instead_of(functional.instance_norm)
def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if running_mean is not None or running_var is not None:
        raise Declined("keeps running statistics")
    return group_norm(x, x.shape[1], weight, bias, eps)


@instead_of(functional.glu)
def glu(x: Tensor, dim: int = -1) -> Tensor:
    values, gates = x.chunk(2, dim)
    return values * gates.sigmoid()


@instead_of(functional.pad)
def pad(x: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    if mode not in ("reflect", "replicate"):
        return functional.pad(x, pad, mode, value)
    shape = functional.pad(torch.zeros(x.shape), pad, mode, value).shape  # torch checks the rest
    for back, before in enumerate(pad[::2], start=1):
        places, last = torch.arange(shape[-back], device=x.device) - before, x.shape[-back] - 1
        inside = last - (last - places.abs()).abs() if mode == "reflect" else places.clamp(0, last)
        x = x.index_select(-back, inside)
    return x


def _each(sizes: Sizes, rank: int) -> list[int]:
    given = [sizes] if isinstance(sizes, int) else list(sizes)
    return given * (rank // len(given))


def _windows(
    x: Tensor, kernel: Sequence[int], stride: Sizes, padding: Sizes | str, gap: Sizes, fill: float
) -> Tensor:
    """Pad x with `fill`, and return its sliding windows, dilated by `gap`, on new last axes."""
    rank = len(kernel)
    steps, gaps = _each(stride, rank), _each(gap, rank)
    spans = [gap * (size - 1) + 1 for gap, size in zip(gaps, kernel, strict=True)]
    if isinstance(padding, str):
        margins = [((span - 1) // 2, span // 2) if padding == "same" else (0, 0) for span in spans]
    else:
        margins = [(width, width) for width in _each(padding, rank)]
    x = functional.pad(x, [width for pair in reversed(margins) for width in pair], value=fill)
    for axis, (span, step, gap) in enumerate(zip(spans, steps, gaps, strict=True), x.ndim - rank):
        x = x.unfold(axis, span, step)[..., ::gap]
    return x


@instead_of(functional.conv1d, functional.conv2d, functional.conv3d)
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    if input.ndim < weight.ndim:
        return convolution(input[None], weight, bias, stride, padding, dilation, groups)[0]
    windows = _windows(input, weight.shape[2:], stride, padding, dilation, 0)
    places, taps = "xyz"[: weight.ndim - 2], "uvw"[: weight.ndim - 2]
    result = torch.einsum(
        f"bgi{places}{taps},goi{taps}->bgo{places}",
        windows.unflatten(1, (groups, -1)),
        weight.unflatten(0, (groups, -1)),
    )
    return _per_channel(result.flatten(1, 2), None, bias)


def max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    if ceil_mode or return_indices:
        raise Declined("pools with an option that has no rule")
    kernel = _each(kernel_size, rank)
    windows = _windows(input, kernel, stride or kernel, padding, dilation, -math.inf)
    return windows.flatten(-rank).max(-1).values


def average_pool(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    if ceil_mode or not count_include_pad or divisor_override:
        raise Declined("pools with an option that has no rule")
    kernel = _each(kernel_size, rank)
    return _windows(input, kernel, stride or kernel, padding, 1, 0).flatten(-rank).mean(-1)


instead_of(functional.max_pool1d)(partial(max_pool, 1))
instead_of(functional.max_pool2d)(partial(max_pool, 2))
instead_of(functional.avg_pool1d)(partial(average_pool, 1))
instead_of(functional.avg_pool2d)(partial(average_pool, 2))
