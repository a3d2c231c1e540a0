"""The DNC features that the fused kernel implements. Other models run through `ablate.scan`.

This module does not import Numba, so checking a model against it is fast.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ablate.models.dnc.controllers import LSTMController
from ablate.models.dnc.equations import oneplus
from ablate.models.dnc.interface import Interface, floored_sigmoid


class Architecture(NamedTuple):
    """The options that the kernel reads, under the names of the model's attributes."""

    input_size: int
    output_size: int
    hidden_size: int
    cells: int
    word_size: int
    read_heads: int
    masking: bool
    sharpness: bool
    deallocation: bool
    mask_floor: float

    @classmethod
    def of(cls, model: nn.Module) -> "Architecture":
        return cls._make(getattr(model, option) for option in cls._fields)


# For each class, the methods whose work the kernel does and the attributes that it accounts for.
MODEL = (
    *("_run_reference", "_unroll", "_compiled_step", "interface_fields", "initial_state", "step"),
    *("control", "allocate", "address", "write", "link", "follow", "read", "lookup", "emit"),
    *("controller", "interface", "output", *Architecture._fields),
)
PARTS: dict[type[nn.Module], tuple[str, ...]] = {
    LSTMController: ("forward", "initial_state", "layers", "hidden_size"),
    Interface: ("forward", "split", "linear", "fields"),
}

# The modules that it stands in for. It is given the weight and the bias of each `nn.Linear`.
MODULES: dict[str, type[nn.Module]] = {
    "controller": LSTMController,
    "controller.layers.0": nn.Linear,
    "interface": Interface,
    "interface.linear": nn.Linear,
    "output": nn.Linear,
}


@cache
def activations(mask_floor: float) -> dict[str, Callable[[Tensor], Tensor] | None]:
    """Return the activation that the fused kernel applies to each field of the DNC's interface."""
    mask = partial(floored_sigmoid, floor=mask_floor)
    groups: list[tuple[Any, str]] = [
        (None, "write_key write_vector read_keys"),
        (torch.sigmoid, "erase_vector free_gates allocation_gate write_gate"),
        (oneplus, "write_strength read_strengths forward_sharpness backward_sharpness"),
        (partial(torch.softmax, dim=-1), "read_modes"),
        (mask, "write_mask read_masks"),
    ]
    return {name: activation for activation, names in groups for name in names.split()}


def parameters(model: Any) -> list[Tensor]:
    """Return the weight and the bias of the controller, the interface and the read-out."""
    layers = model.controller.layers[0], model.interface.linear, model.output
    return [tensor for layer in layers for tensor in (layer.weight, layer.bias)]
