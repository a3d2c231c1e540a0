"""What the built-in models share: their initial weights, and checks of their sizes and inputs."""

import math
import zlib

import psutil
import torch
from torch import Tensor, nn

from ablate.errors import InputError

MAX_WEIGHTS = 1_000_000_000
MAX_SIZES = {
    "input_size": 10_000_000,
    "output_size": 10_000_000,
    "hidden_size": 32_768,
    "cells": 32_768,
    "word_size": 16_384,
    "read_heads": 1_024,
    "layers": 1_024,
}


class Streams:
    """Seeded random generators for initial weights, one for each named block of weights.

    All seeds come from the name and one draw of the global generator. So two model variants built
    after the same `torch.manual_seed` agree on every block they share, and on later random draws.
    """

    def __init__(self) -> None:
        self._seed = int(torch.randint(2**32, (), device="cpu"))

    def uniform(self, name: str, rows: int, columns: int, bound: float) -> Tensor:
        generator = torch.Generator().manual_seed(zlib.crc32(f"{self._seed}/{name}".encode()))
        return torch.empty(rows, columns, device="cpu").uniform_(-bound, bound, generator=generator)

    def xavier(self, name: str, rows: int, columns: int) -> Tensor:
        return self.uniform(name, rows, columns, xavier_bound(rows, columns))

    def lstm(self, name: str, input_size: int, hidden_size: int) -> tuple[Tensor, Tensor]:
        """Return an LSTM's weight [4 hidden, input + hidden] and bias, for gates i, f, g, o."""
        columns = input_size + hidden_size
        weight = self.uniform(name, 4 * hidden_size, columns, xavier_bound(hidden_size, columns))
        weight[2 * hidden_size : 3 * hidden_size] *= nn.init.calculate_gain("tanh")
        bias = weight.new_zeros(4 * hidden_size)
        bias[hidden_size : 2 * hidden_size] = 1
        return weight, bias

    @torch.no_grad()
    def redraw(self, name: str, module: nn.Module) -> None:
        """Draw each of the module's matrices whole by Xavier's rule, and zero its biases."""
        for path, parameter in module.named_parameters(name):
            if parameter.ndim == 2:
                parameter.copy_(self.xavier(path, *parameter.shape))
            elif path.endswith("bias"):
                parameter.zero_()


def xavier_bound(rows: int, columns: int) -> float:
    return math.sqrt(6 / (rows + columns))


def linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """Return a linear layer of these values, drawing no random numbers. The default bias is 0."""
    rows, columns = weight.shape
    with torch.random.fork_rng(devices=[]):
        layer = nn.Linear(columns, rows)
    layer.load_state_dict({"weight": weight, "bias": torch.zeros(rows) if bias is None else bias})
    return layer


def layer_norm(size: int) -> nn.LayerNorm:
    return nn.LayerNorm(size, eps=1e-6)  # as in the code of Franke and others


def check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if isinstance(size, bool) or not isinstance(size, int) or size < 1:
            raise InputError(f"{name} must be a whole number of at least 1, not {size!r}.")
        if size > MAX_SIZES[name]:
            raise InputError(f"{name} is {size:,}, and the limit is {MAX_SIZES[name]:,}. Lower it.")


def check_weights(count: int, **sizes: int) -> None:
    """Raise `InputError` if `count` weights exceed the limit, naming the `sizes` behind it."""
    if count > MAX_WEIGHTS:
        listed = ", ".join(f"{name}={size}" for name, size in sizes.items())
        raise InputError(
            f"{listed} give {count:,} weights, and the limit is {MAX_WEIGHTS:,}. Lower one of them."
        )


def check_layer(input_size: int, output_size: int, hidden_size: int, gates: int) -> None:
    """Refuse a recurrent layer whose sizes are out of range, or whose weights would not fit.

    It has one weight matrix for each of its `gates`, and a linear read-out.
    """
    sizes = {"input_size": input_size, "output_size": output_size, "hidden_size": hidden_size}
    check_sizes(**sizes)
    check_weights(hidden_size * (gates * (input_size + hidden_size) + output_size), **sizes)


def check_memory(size: int, what: str, advice: str) -> None:
    """Raise `InputError`, quoting `what` and `advice`, if `size` bytes exceed the total RAM."""
    if size > 2**30 and size > (total := psutil.virtual_memory().total):  # asking takes a while
        raise InputError(
            f"{what} need at least {size / 2**30:,.1f} GiB, and the limit is this machine's "
            f"{total / 2**30:,.1f} GiB. {advice}"
        )


def check_inputs(model: str, inputs: Tensor, input_size: int) -> None:
    if inputs.ndim != 3 or inputs.shape[2] != input_size or 0 in inputs.shape:
        raise InputError(
            f"The {model} takes inputs of shape [batch, time, {input_size}] with at least "
            f"one step, not {list(inputs.shape)}."
        )


def zero_padding(outputs: Tensor, lengths: Tensor | None) -> Tensor:
    """Return `outputs` [batch, time, size] with zeros past each sequence's length."""
    if lengths is None:
        return outputs
    steps = torch.arange(outputs.shape[1], device=outputs.device)
    return outputs.masked_fill((steps >= lengths.to(steps.device)[:, None])[..., None], 0)
