"""Keeping part of a model as it is."""

from functools import partial

from torch import nn


def freeze(module: nn.Module) -> None:
    module.requires_grad_(False)
    for part in filter(has_statistics, module.modules()):
        # On the instance, so that its class stays what `isinstance` and fast paths expect.
        vars(part)["train"] = partial(_train_only_children, part)
        part.training = False


def has_statistics(module: nn.Module) -> bool:
    return any(module._buffers.get(name) is not None for name in ("running_mean", "running_var"))


def _train_only_children(module: nn.Module, mode: bool = True) -> nn.Module:
    type(module).train(module, mode)
    module.training = False
    return module
