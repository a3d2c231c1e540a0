"""The boundary with PyTorch. Beyond it are raw pointers, so shapes and types are checked here."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ablate.errors import InputError
from ablate.models.dnc.kernel.coverage import Architecture
from ablate.models.dnc.kernel.passes import Passes
from ablate.models.simd.loading import loading

TAPE_LIMIT = 4 * 2**30  # bytes that one forward pass may keep

_passes = lru_cache(maxsize=256)(Passes)


def run(
    model: Architecture, parameters: Sequence[Tensor], inputs: Tensor, lengths: Tensor | None
) -> Tensor:
    """Run the forward pass. The model has checked the shapes of `inputs` and `lengths`."""
    if not inputs.is_cpu or inputs.dtype != torch.float32:
        raise InputError(
            f"This DNC takes float32 on the CPU, not {inputs.dtype} on {inputs.device}."
        )
    batch, time, _ = inputs.shape
    steps = (time,) * batch if lengths is None else tuple(lengths.tolist())
    taped = torch.is_grad_enabled() and any(t.requires_grad for t in (inputs, *parameters))
    passes = _passes(model, steps, time, torch.get_num_threads(), taped)
    if [parameter.shape for parameter in parameters] != passes.geometry.parameter_shapes:
        raise InputError("The DNC's weights no longer fit its sizes and switches. Build a new one.")
    if passes.tape_bytes > TAPE_LIMIT:
        raise InputError(
            f"{batch} sequences of up to {time} steps with {model.cells} cells need "
            f"{passes.tape_bytes / 2**30:.1f} GiB, and the kernel's limit is {TAPE_LIMIT // 2**30} "
            "GiB. Use a smaller batch, shorter sequences or fewer cells."
        )
    preload()
    tensors = (tensor.contiguous() for tensor in (inputs, *parameters))
    outputs: Tensor = _Fused.apply(passes, *tensors)  # type: ignore[no-untyped-call]
    return outputs


@cache
def preload() -> None:
    """Load or compile every entry point, by running the smallest model both ways.

    It stays clear of autograd, whose engine may start threads that a fork would lose.
    """
    model = Architecture._make(kind(1) for kind in Architecture.__annotations__.values())
    passes = Passes(model, [1], time=1, threads=1, taped=True)
    zeros = partial(torch.zeros, dtype=torch.float32, device="cpu")
    parameters = [zeros(shape) for shape in passes.geometry.parameter_shapes]
    with loading("the DNC's kernel"):
        outputs, tape = passes.forward(zeros(1, 1, 1), parameters)
        passes.backward(tape, outputs, None, parameters)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, passes: Passes, inputs: Tensor, *parameters: Tensor) -> Tensor:
        outputs, tape = passes.forward(inputs, parameters)
        context.passes = passes
        context.save_for_backward(tape)  # it holds its own copy of the inputs and the weights
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        passes: Passes = context.passes
        d_inputs = None
        if context.needs_input_grad[1]:
            d_inputs = passes.blank(d_outputs, passes.geometry.sizes.real_inputs)
        d_parameters = [d_outputs.new_empty(shape) for shape in passes.geometry.parameter_shapes]
        (tape,) = context.saved_tensors
        passes.backward(tape, d_outputs.contiguous(), d_inputs, d_parameters)
        return None, d_inputs, *d_parameters
