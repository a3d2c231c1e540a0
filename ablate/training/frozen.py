"""Frozen weights, which a checkpoint leaves to the model's own code to build again."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ablate.errors import InputError
from ablate.training.checkpoint import Trained

_ALWAYS_STORED_BYTES = 4 * 2**20  # Random weights may not be drawn alike on another machine.


class NotRebuilt(InputError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"its frozen weight {name} was not stored, and the model no longer starts with the "
            "same. Restore the pretrained weights that it had"
        )


class Frozen:
    """Make it before any training. A weight that changes later, by any route, is stored."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        frozen = {
            name: each
            for name, each in network.named_parameters(remove_duplicate=False)
            if not each.requires_grad and _is_plain(each)
        }
        is_large = sum(each.nbytes for each in frozen.values()) > _ALWAYS_STORED_BYTES
        self._at_start = {name: _checksum(each) for name, each in frozen.items() if is_large}

    def weights(self, step: int) -> Trained:
        state = self._network.state_dict()
        same = {
            name: checksum
            for name, checksum in self._at_start.items()
            if name in state and _checksum(state[name]) == checksum
        }
        for name in same:
            del state[name]
        trained = Trained(step=step, network=state)
        if same:
            trained["frozen"] = same
        return trained


def with_frozen(network: nn.Module, trained: Trained) -> dict[str, Any]:
    """Return the whole state dict, given a network that has just been built."""
    if "frozen" not in trained:
        return trained["network"]
    built: Mapping[str, Any] = network.state_dict()
    for name, checksum in trained["frozen"].items():
        if name not in built or _checksum(built[name]) != checksum:
            raise NotRebuilt(name)
    state = copy.copy(trained["network"])  # keeps its `_metadata`
    state.update({name: built[name] for name in trained["frozen"]})
    return state


def _is_plain(weight: Tensor) -> bool:
    is_dense = type(weight) is nn.Parameter and weight.layout == torch.strided
    return is_dense and weight.is_floating_point() and weight.element_size() >= 2


def _checksum(weight: Tensor) -> int:
    """Exact, and taken where the weight lies: hashing a large model would hold up every save."""
    return int(weight.detach().reshape(-1).view(torch.int16).sum(dtype=torch.int64))
