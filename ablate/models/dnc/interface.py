"""The interface: the named values with which the controller steers the memory."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from ablate.models.building import Streams, layer_norm, linear, xavier_bound
from ablate.models.dnc.equations import INTERFACE_LIMIT, oneplus

Fields: TypeAlias = Mapping[str, Tensor]  # one step's activated values, each [batch, *shape]


class Field(NamedTuple):
    """One part of the interface vector, with which the controller steers the memory.

    Args:
        shape: its shape for one sample.
        activation: what is applied to the controller's raw values, if anything.

    Example:
        >>> import torch
        >>> from ablate.models.dnc import Field
        >>> Field((2, 16), torch.sigmoid).size
        32
    """

    shape: tuple[int, ...]
    activation: Callable[[Tensor], Tensor] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def dnc_fields(
    word_size: int,
    read_heads: int,
    masking: bool = False,
    sharpness: bool = False,
    mask_floor: float = 0.0,
) -> dict[str, Field]:
    fields = {
        "write_key": Field((word_size,)),
        "write_vector": Field((word_size,)),
        "read_keys": Field((read_heads, word_size)),
        "erase_vector": Field((word_size,), torch.sigmoid),
        "free_gates": Field((read_heads,), torch.sigmoid),
        "allocation_gate": Field((1,), torch.sigmoid),
        "write_gate": Field((1,), torch.sigmoid),
        "write_strength": Field((1,), oneplus),
        "read_strengths": Field((read_heads,), oneplus),
        "read_modes": Field((read_heads, 3), partial(torch.softmax, dim=-1)),
    }
    if masking:
        mask = partial(floored_sigmoid, floor=mask_floor)
        fields["write_mask"] = Field((word_size,), mask)
        fields["read_masks"] = Field((read_heads, word_size), mask)
    if sharpness:
        fields["forward_sharpness"] = Field((read_heads,), oneplus)
        fields["backward_sharpness"] = Field((read_heads,), oneplus)
    return fields


def floored_sigmoid(x: Tensor, floor: float) -> Tensor:
    return floor + (1 - floor) * x.sigmoid()


class Interface(nn.Module):
    """One linear map of the controller's output, cut into named fields.

    With `norm`, the whole vector is layer-normalised before it is cut.
    """

    def __init__(
        self,
        fields: Mapping[str, Field],
        hidden_size: int,
        plain_width: int,
        streams: Streams,
        norm: bool = False,
    ) -> None:
        super().__init__()
        self.fields = dict(fields)
        # The plain DNC's bound for every variant, so that a switch changes no other field's start.
        bound = xavier_bound(plain_width, hidden_size)
        blocks = [
            streams.uniform(f"interface.{name}", field.size, hidden_size, bound)
            for name, field in fields.items()
        ]
        self.linear = linear(torch.cat(blocks))
        self.norm = layer_norm(self.linear.out_features) if norm else None

    def split(self, values: Tensor, dim: int) -> dict[str, Tensor]:
        """Cut outputs (`dim=-1`), or the weight or the bias (`dim=0`), into a view per field."""
        sizes = [field.size for field in self.fields.values()]
        return dict(zip(self.fields, values.split(sizes, dim), strict=True))

    def forward(self, hidden: Tensor) -> Fields:
        vector = self.linear(hidden)
        if self.norm:
            vector = self.norm(vector)
        clamped = vector.clamp(-INTERFACE_LIMIT, INTERFACE_LIMIT)
        activated = {}
        for name, values in self.split(clamped, -1).items():
            shape, activation = self.fields[name]
            values = values.unflatten(-1, shape)
            activated[name] = values if activation is None else activation(values)
        return activated
