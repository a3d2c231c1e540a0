"""Resetting and freezing the weights of a part of a model."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from ablate.training.edits.matching import Modules, is_inside, modules_of, owners
from ablate.training.streams import seed_globals

_OWN_INITIALISERS = ("reset_parameters", "_reset_parameters", "_init_weights")
_LOADED = "_is_hf_initialized"  # Hugging Face's initialisers skip a tensor that has this mark.


@torch.no_grad()
def reset(model: nn.Module, matches: Modules, seed: int) -> tuple[list[str], list[str]]:
    """Initialise the matched modules again, each with its own initialiser and a seed for its path.

    Return the names of the parameters, and of the buffers, that no initialiser reached.
    """
    every = modules_of(model)
    chosen: dict[nn.Module, str] = {}
    for path, module in every.items():
        if path in matches or is_inside(path, matches):
            chosen.setdefault(module, path)
    parameters = {
        each: f"{path}.{name}".lstrip(".")
        for module, path in chosen.items()
        for name, each in module.named_parameters(recurse=False)
    }
    buffers = [
        (f"{path}.{name}".lstrip("."), each, each.clone())
        for module, path in chosen.items()
        if not _own_initialisers(module)
        for name, each in module.named_buffers(recurse=False)
        if each.is_floating_point() and name not in module._non_persistent_buffers_set
    ]
    tensors = {each for module in chosen for each in (*module.parameters(), *module.buffers())}
    marked = [each for each in tensors if vars(each).pop(_LOADED, False)]

    # Whatever is still NaN afterwards was passed over.
    inexact = {each for each in parameters if each.is_floating_point() or each.is_complex()}
    for parameter in inexact:
        parameter.fill_(torch.nan)
    for module, path in reversed(chosen.items()):  # Parts first, as in a constructor.
        seed_globals("reset", seed, path)
        for initialise in (*_own_initialisers(module), *_owners_initialiser(path, every)):
            initialise()
    for tensor in marked:
        setattr(tensor, _LOADED, True)
    return (
        [name for each, name in parameters.items() if each not in inexact or each.isnan().any()],
        [name for name, now, before in buffers if torch.equal(now, before)],
    )


def _own_initialisers(module: nn.Module) -> list[Callable[[], object]]:
    methods: list[Any] = [getattr(module, name, None) for name in _OWN_INITIALISERS]
    return [each for each in methods if _takes(each)]


def _owners_initialiser(path: str, every: Modules) -> Iterator[Callable[[], object]]:
    """Yield at most one callable, which resets the module at `path` as Hugging Face does.

    It uses the `_init_weights` of that module or of its nearest ancestor that has one.
    """
    for owner in (path, *reversed(owners(path))):
        method: Any = getattr(every[owner], "_init_weights", None)
        if _takes(method, every[path]) and not _takes(method):
            yield partial(method, every[path])
            return


def _takes(method: Any, *arguments: object) -> bool:
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:  # also if there is no such method
        return False
    return True


def freeze(module: nn.Module) -> None:
    """Stop a module's parameters from training, and its running statistics from changing."""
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
