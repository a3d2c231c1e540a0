"""The batches that the recurrent models take: [batch, time, features], perhaps padded."""

import torch
from torch import Tensor

from ablate.errors import InputError


def check_inputs(model: str, inputs: Tensor, input_size: int) -> None:
    if inputs.ndim != 3 or inputs.shape[2] != input_size or 0 in inputs.shape:
        raise InputError(
            f"The {model} takes inputs of shape [batch, time, {input_size}] with at least "
            f"one step, not {list(inputs.shape)}."
        )


def zero_padding(outputs: Tensor, lengths: Tensor | None) -> Tensor:
    """outputs [batch, time, size]; `lengths` [batch] counts the steps before the padding."""
    if lengths is None:
        return outputs
    steps = torch.arange(outputs.shape[1], device=outputs.device)
    return outputs.masked_fill((steps >= lengths.to(steps.device)[:, None])[..., None], 0)
