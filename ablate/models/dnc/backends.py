"""Which implementation runs: the fused kernel only where it computes what the model says."""

import logging
from functools import cache

import torch
from torch import nn

from ablate.errors import InputError, suggest
from ablate.models.dnc.controllers import LSTMController
from ablate.models.dnc.interface import Interface

_BACKENDS = ("auto", "fused", "reference")

# The methods whose work the kernel does, and the modules that it stands in for.
_STAGES = (
    *("interface_fields", "initial_state", "step", "control", "allocate", "address"),
    *("write", "link", "follow", "read", "lookup", "emit"),
)
_MODULES: dict[str, type[nn.Module]] = {
    "controller": LSTMController,
    "controller.layers.0": nn.Linear,
    "interface": Interface,
    "interface.linear": nn.Linear,
    "output": nn.Linear,
}


def checked(backend: str) -> str:
    if backend not in _BACKENDS:
        raise InputError(f"There is no backend {backend!r}. {suggest(backend, _BACKENDS)}")
    return backend


def runs_fused(model: nn.Module, plain: type[nn.Module], backend: str) -> bool:
    """Decide for `model` as it is now. `plain` is the class that the kernel implements."""
    if backend == "reference":
        return False
    obstacle = _obstacle(model, plain)
    if obstacle is None:
        return True
    if backend == "fused":
        raise InputError(f"The fused kernel does not cover {obstacle}. Use backend=auto.")
    _say_once(f"The fused kernel does not cover {obstacle}, so the slower reference runs.")
    return False


@cache
def _say_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)


def _obstacle(model: nn.Module, plain: type[nn.Module]) -> str | None:
    for stage in _STAGES:
        if stage in vars(model) or getattr(type(model), stage) is not getattr(plain, stage):
            return f"{type(model).__name__}'s own {stage}()"
    modules = dict(model.named_modules())
    if "controller.layers.1" in modules or type(modules["controller"]) is not LSTMController:
        return "a controller other than a single LSTM layer"
    for name, expected in _MODULES.items():
        module = modules.get(name)
        if module is None or type(module) is not expected or _is_hooked(module):
            return f"a replaced or hooked {name} module"
        for parameter in module._parameters.values():
            if parameter is None:
                return f"{name} without a bias"
            if not parameter.is_cpu or parameter.dtype != torch.float32:
                return f"{parameter.dtype} on {parameter.device.type}"
    return None


def _is_hooked(module: nn.Module) -> bool:
    forward_hooks = module._forward_hooks or module._forward_pre_hooks
    backward_hooks = module._backward_hooks or module._backward_pre_hooks
    return bool(forward_hooks or backward_hooks) or "forward" in vars(module)
