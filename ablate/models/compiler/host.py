"""The parts of a step that stay in PyTorch, outside the compiled loop.

Before the loop, that is whatever the step computes from its weights alone, and its random numbers,
which are drawn in the Python loop's order. After the backward loop, it is the weights' gradients.
The compiled step stores the operands of each sum over the batch, and PyTorch adds up all samples
and steps at once, so a linear layer's weight gradient is one large product.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from ablate.models.compiler import ir
from ablate.models.compiler.generators import default_generator
from ablate.models.compiler.ir import Node, Shape
from ablate.models.compiler.notices import Declined
from ablate.models.compiler.recorder import Call, Region
from ablate.models.compiler.trees import flatten, unflatten
from ablate.models.compiler.values import BatchAxis, Operand, Value, aligned, replaced

States: TypeAlias = dict[torch.Generator, Tensor]

_FILLS = {"uniform", "normal", "bernoulli", "exponential", "log_normal", "cauchy"}
_IN_PLACE = {"rand": "uniform_", "randn": "normal_", "bernoulli": "bernoulli_"}


@dataclass(frozen=True, eq=False)
class Host:
    """A lazily evaluated tensor that PyTorch computes outside the compiled loop, such as `W.T`.

    Its value is `function(*arguments)`, or the constant `value`. If both are None, it stands for a
    tensor that is supplied at run time, such as a weight.
    """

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
        known[host] = host.function(*[_value(each, known) for each in host.arguments])
    return known[host]


def span(buffer: Region) -> int:
    """Return how many elements of storage a strided tensor spans, gaps included."""
    return 0 if 0 in buffer.shape else ir.reach(buffer.shape, ir.Strides(buffer.steps))[1] + 1


def read(buffer: Host, whole: Region, region: Region) -> Host:
    if region == whole:
        return buffer
    is_laid_out = isinstance(buffer.function, partial) and buffer.function.func is _lay_out
    if is_laid_out and _is_dense(whole) and _is_dense(region) and span(region) == span(whole):
        return laid_out(buffer.arguments[0], region)  # one call of torch at run time, not two
    return computed(partial(_part, region), buffer)


def _is_dense(region: Region) -> bool:
    return ir.Strides(region.steps, region.offset).over(region.shape) == (
        ir.row_major(region.shape),
        0,
    )


def as_floats(buffer: Host, whole: Region) -> Host:
    if whole.dtype == torch.float32:
        return buffer
    flat = Region(whole.buffer, (span(whole),), (1,), 0, whole.dtype, whole.device)
    return computed(exact_floats, read(buffer, whole, flat))


def exact_floats(tensor: Tensor) -> Tensor:
    floats = tensor.float()
    if not tensor.is_floating_point() and (floats.abs() >= ir.LARGEST_WHOLE).any():
        raise Declined(f"uses a whole number of {ir.LARGEST_WHOLE:,} or more")
    return floats


def replayed(call: Call, arguments: list[Host]) -> list[Host | None]:
    """Apply a recorded torch operation lazily to `arguments`, and return its lazy results."""
    leaves, spec = flatten(call.arguments)

    def run(*tensors: Tensor) -> list[Tensor | None]:
        remaining = iter(tensors)
        filled = [next(remaining) if isinstance(leaf, Region) else leaf for leaf in leaves]
        if call.op._schema.is_mutable:
            filled[0] = filled[0].clone()
        args, kwargs = unflatten(filled, spec)
        result = call.op(*args, **kwargs)
        return list(result) if isinstance(result, tuple | list) else [result]

    results = computed(run, *arguments)
    return [
        None if region is None else computed(itemgetter(place), results)
        for place, region in enumerate(call.results)
    ]


def laid_out(tensor: Host, whole: Region) -> Host:
    """Return a lazy copy of `tensor` with the shape and strides that `whole` had in the trace."""
    return computed(partial(_lay_out, whole), tensor)


def overwritten(buffer: Host, whole: Region, region: Region, tensor: Host) -> Host:
    def write(old: Tensor, new: Tensor) -> Tensor:
        copy = _blank(whole).copy_(old)
        _part(region, copy).copy_(new)
        return copy

    return computed(write, buffer, tensor)


def _part(region: Region, buffer: Tensor) -> Tensor:
    return buffer.as_strided(region.shape, region.steps, buffer.storage_offset() + region.offset)


def _lay_out(whole: Region, tensor: Tensor) -> Tensor:
    tensor = tensor if tensor.shape == whole.shape else tensor.reshape(whole.shape)
    if tensor.stride() == whole.steps and tensor.device == whole.device:
        return tensor
    return _blank(whole).copy_(tensor)


def _blank(whole: Region) -> Tensor:
    return torch.empty_strided(whole.shape, whole.steps, dtype=whole.dtype, device=whole.device)


@dataclass(frozen=True)
class BatchSum:
    """A deferred sum over batch and time, such as a weight's gradient.

    The compiled loop stores `operands` at each step, as [batch, time, ...] with zeros for padding.
    `finish(*operands)` then computes the sum in PyTorch.
    """

    operands: Sequence[Node]
    finish: Callable[..., Tensor]

    @property
    def is_plain_sum(self) -> bool:
        """Whether this is just `operand.sum()` over batch and time, with no product or scatter."""
        return self.finish is _sum

    @property
    def is_product(self) -> bool:
        """Whether this is a matrix product of two operands, as a linear layer's gradient is."""
        return self.finish is _product

    def shape(self, batch: int) -> Shape:
        blanks = [torch.zeros(batch, 0, *each.shape, dtype=torch.float32) for each in self.operands]
        return tuple(self.finish(*blanks).shape)


def summed(value: Value, dims: Iterable[int] | None) -> Value | BatchSum:
    """Return `value.sum(dims)`, deferred until after the loop if `dims` include the batch axis."""
    if not value.has_batch_in(axes := value.axes(dims)):
        return value.sum(axes)
    return BatchSum([ir.reduce("sum", value.node, axes)], _sum)


def product(left: Value, right: Value) -> BatchSum:
    """Return the deferred `einsum('kgn,kgm->gnm', left, right)`, where k includes the batch."""
    batch = left.batch or right.batch
    assert batch is not None
    return BatchSum([left.per_sample(batch), right.per_sample(batch)], _product)


def scattered(shape: Shape, indices: Sequence[Value], values: Operand) -> BatchSum:
    """Return a deferred scatter-add of all samples' `values` at `indices` into zeros of `shape`."""
    nodes, _ = aligned([values, *indices])
    return BatchSum(nodes, partial(_scatter, shape))


def by_sample(value: Node, arrange: Callable[[Tensor], Tensor]) -> BatchSum:
    """Return a sum of `value` over time but not over the batch, to be computed after the loop.

    It gives the gradient of a per-sample tensor that every step reads, such as an attention
    context. `arrange` reshapes the [batch, ...] result.
    """
    return BatchSum([value], lambda rows: arrange(rows.sum(1)))


def _sum(rows: Tensor) -> Tensor:
    return rows.sum((0, 1))


def _product(left: Tensor, right: Tensor) -> Tensor:
    left, right = left.flatten(0, 2), right.flatten(0, 2)
    if left.shape[1] == 1:
        return left[:, 0].T @ right[:, 0]
    return left.permute(1, 2, 0) @ right.transpose(0, 1)


def _scatter(shape: Shape, values: Tensor, *indices: Tensor) -> Tensor:
    steps = ir.row_major(shape)
    places = torch.stack([i.long() * step for i, step in zip(indices, steps, strict=True)]).sum(0)
    return values.new_zeros(math.prod(shape)).index_add_(0, places.flatten(), values.flatten())


class Draw(NamedTuple):
    """How to sample a random tensor that the step needs each time, such as a dropout mask."""

    method: str  # of a tensor, which it fills; or native_dropout, a GPU's way to draw a mask
    arguments: tuple[Any, ...]
    generator: torch.Generator
    shape: Shape  # for one sample
    order: Shape  # its axes as they lie in memory
    dtype: torch.dtype
    device: torch.device
    batch: BatchAxis


def draw_of(call: Call, arguments: Sequence[Any], batch: BatchAxis) -> Draw:
    """Describe a recorded random operation as a `Draw`, or raise `Declined` if it is unsupported.

    `arguments` are the operation's positional arguments, with constant tensors as scalars.
    """
    result, options = call.results[-1], call.arguments[1]
    rest: Sequence[Any]
    assert result is not None
    if call.name == "native_dropout" and arguments[2] and arguments[1] < 1:
        x: Region = call.arguments[0][0]
        method, rest = call.name, [arguments[1], span(x) == math.prod(x.shape), x.buffer]
    elif call.op._schema.is_mutable and call.name in _FILLS:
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
    generator = options.get("generator") or default_generator(result.device)
    return Draw(method, tuple(rest), generator, shape, order, result.dtype, result.device, batch)


def drawn(draws: Sequence[Draw], inputs: Sequence[Tensor], steps: int) -> list[Tensor]:
    """Sample each random tensor for `steps` time steps, into floats of shape [batch, time, ...]."""
    batch, time = inputs[0].shape[:2]
    blocks = []
    for draw in draws:
        shape = replaced(draw.shape, draw.batch.axis, draw.shape[draw.batch.axis] * batch)
        order = (0, *(axis + 1 for axis in draw.order))
        kind: Any = {"dtype": draw.dtype, "device": draw.device}
        blocks.append(torch.empty_permuted((time, *shape), order, **kind))
    for tensors in zip(*(block[:steps].unbind() for block in blocks), strict=True):
        for draw, tensor in zip(draws, tensors, strict=True):
            if draw.method == "native_dropout":
                _draw_mask(tensor, inputs, *draw.arguments)
            else:
                getattr(tensor, draw.method)(*draw.arguments, generator=draw.generator)
    return [
        block.unflatten(draw.batch.axis + 1, (-1, batch, draw.batch.inner))
        .movedim(draw.batch.axis + 2, 0)
        .to(inputs[0].device, torch.float32)
        .contiguous()
        for draw, block in zip(draws, blocks, strict=True)
    ]


def _draw_mask(
    mask: Tensor, inputs: Sequence[Tensor], rate: float, is_dense: bool, buffer: int
) -> None:
    """Fill `mask` as a GPU's dropout does, whose order depends on whether its argument has gaps.

    The first buffers of a trace are the `inputs`, which have the other time steps for gaps.
    """
    is_dense &= buffer >= len(inputs) or inputs[buffer][:, 0].is_contiguous()
    x = torch.empty_like(mask, dtype=torch.float32)
    mask.copy_(torch.native_dropout(x if is_dense else x.new_empty(()).expand_as(x), rate, True)[1])


def states_of(draws: Sequence[Draw]) -> States:
    return {generator: generator.get_state() for generator in {each.generator for each in draws}}


def set_states(states: States) -> None:
    for generator, state in states.items():
        generator.set_state(state)


@contextmanager
def generators_at(states: States) -> Iterator[None]:
    """Set random generators to these states for the block, and restore them afterwards."""
    before = {generator: generator.get_state() for generator in states}
    set_states(states)
    try:
        yield
    finally:
        set_states(before)
