"""Giving a network's parameters to an optimiser, in the form that it needs."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ablate.errors import InputError
from ablate.training.fused import FusedOptimizer, Group, covers, takes

_MUON = getattr(torch.optim, "Muon", None)  # from torch 2.9 on


class MuonAndAdamW:
    """Muon takes only matrices. As its documentation advises, AdamW trains the rest."""

    def __init__(self, muon: Optimizer, adamw: Optimizer) -> None:
        self._parts = {"muon": muon, "adamw": adamw}

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for part in self._parts.values() for group in part.param_groups]

    def step(self) -> None:
        for part in self._parts.values():
            part.step()

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts.items():
            part.load_state_dict(state[name])


AnyOptimizer = FusedOptimizer | MuonAndAdamW | Optimizer


def make_optimizer(
    make: Callable[..., Optimizer],
    network: nn.Module,
    options: Mapping[str, Any],
    *,
    decay_everything: bool = False,
    own_settings: Mapping[int, Mapping[str, Any]] = {},
    may_fuse: bool = True,
) -> AnyOptimizer:
    """`own_settings` holds what `optimizer.groups` gives a parameter, by its `id`."""
    parameters = list(network.parameters())
    weights, others = _weights_and_others(network)
    spared = {} if decay_everything else {"weight_decay": 0.0}
    groups: list[dict[str, Any]] = [{"params": weights}, {"params": others, **spared}]
    if own_settings:
        if _is_kind_of(make, torch.optim.LBFGS) or _is_kind_of(make, _MUON):
            raise InputError(f"{make.__name__} cannot take optimizer.groups. Remove them.")
        groups = [part for group in groups for part in _split(group, own_settings)]
    every = [options, *({**options, **own} for own in own_settings.values())]
    if may_fuse and covers(make, options, parameters) and all(takes(make, each) for each in every):
        return FusedOptimizer(make, groups, options)
    if _is_kind_of(make, torch.optim.LBFGS):  # It takes one group, and has no weight decay.
        return make(parameters, **options)
    if _is_kind_of(make, _MUON) and any(each.ndim != 2 for each in weights + others):
        matrices = [each for each in weights if each.ndim == 2]
        muon = make([{"params": matrices}], **options)
        groups[0]["params"] = [each for each in weights if each.ndim != 2]
        shared = {name: muon.defaults[name] for name in ("lr", "weight_decay")}
        return MuonAndAdamW(muon, torch.optim.AdamW(groups, **shared))
    return make(groups, **options)


def _split(group: Group, own_settings: Mapping[int, Mapping[str, Any]]) -> list[Group]:
    parts: dict[str, Group] = {}
    for parameter in group["params"]:
        own = dict(own_settings.get(id(parameter), {}))
        part = parts.setdefault(repr(sorted(own.items())), group | own | {"params": []})
        part["params"].append(parameter)
    return list(parts.values())


def describe(optimizer: AnyOptimizer) -> str:
    """Name what takes the steps, which is not always the class that the settings name."""
    if isinstance(optimizer, FusedOptimizer):
        return f"{optimizer.name}, in ablate's fused form"
    if isinstance(optimizer, MuonAndAdamW):
        return "Muon for matrices, and AdamW for the rest"
    return type(optimizer).__name__


def _is_kind_of(make: object, kind: type | None) -> bool:
    return kind is not None and isinstance(make, type) and issubclass(make, kind)


def _weights_and_others(network: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """The others are biases, other vectors and embeddings."""
    embeddings = {id(m.weight) for m in network.modules() if isinstance(m, nn.Embedding)}
    weights: list[Tensor] = []
    others: list[Tensor] = []
    for parameter in network.parameters():
        is_weight = parameter.ndim > 1 and id(parameter) not in embeddings
        (weights if is_weight else others).append(parameter)
    return weights, others
