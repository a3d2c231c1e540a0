"""Lazy layers, which an edit before them may give inputs of another size."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from ablate.training.edits.matching import modules_of, put


def blank_copies(model: nn.Module) -> dict[nn.Module, nn.Module]:
    """Copy each lazy layer, before it is shaped."""
    blanks: dict[nn.Module, nn.Module] = {}
    for module in model.modules():
        if isinstance(module, LazyModuleMixin) and module.has_uninitialized_params():
            lazy: Any = filter(is_lazy, module.buffers())  # torch cannot copy these.
            memo: Any = {id(each): type(each)(dtype=each.dtype) for each in lazy}
            blanks[module] = deepcopy(module, memo)
    return blanks


def reshape(
    model: nn.Module, blanks: dict[nn.Module, nn.Module], shape: Callable[[], None]
) -> None:
    """Shape the layers again. Those whose sizes stay keep the weights that they first drew."""
    shaped = {path: each for path, each in modules_of(model).items() if path and each in blanks}
    for path, module in shaped.items():
        put(model, path, blanks[module])
    shape()
    for path, module in shaped.items():
        if _sizes(module) == _sizes(blanks[module]):
            put(model, path, module)


def _sizes(module: nn.Module) -> list[object]:
    tensors = (*module.parameters(), *module.buffers())
    return [None if is_lazy(each) else each.shape for each in tensors]
