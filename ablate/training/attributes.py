"""Saving state that no `state_dict` holds: counters, generators, lists and loose tensors.

A checkpoint holds the attributes that have changed since construction, so that a resume is exact
for a model that counts its steps or draws from a generator of its own.
"""

import copy
import random
import sys
import zlib
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from ablate.training.streams import GENERATORS, get_state, set_state
from ablate.training.tracking import is_users_code

_MODULE_MACHINERY = vars(nn.Module()).keys()
_OPTIMIZER_MACHINERY = ("state", "param_groups", "defaults")
_MOST_DEPTH = 3  # of plain objects inside one another
_MOST_OBJECTS = 100  # in one container. More are taken for data.
_FRESH_ENTROPY = 2**96  # NumPy draws 128 bits from the system for a generator without a seed
_SCALARS = (bool, int, float, str, type(None))
_PLAIN_CONTAINERS = (list, tuple, set, dict, OrderedDict, Counter)  # `weights_only` loads these
# Anything larger is taken for data. It counts as changed only if it is replaced.
_MOST_ITEMS = 10_000
_MOST_BYTES = 16 * 2**20


class SavedAttributes(TypedDict):
    replaced: dict[str, dict[str, Any]]  # by owner and name
    refilled: dict[str, dict[str, Any]]  # changed in place, and so perhaps shared
    generators: dict[str, Any]
    lost: list[str]  # what changed, and cannot be stored


class Attributes:
    """Checkpoints the plain Python attributes of a network's modules and of other objects."""

    def __init__(self, network: nn.Module, **others: object) -> None:
        self._network = network
        self._roots = [*network.named_children(), *others.items()]
        self._digests: dict[tuple[str, str], object] = {}
        self._originals: dict[tuple[str, str], object] = {}
        self._hooks = _hooks(network)
        for path, owner in self._owners():
            for name, value in _attributes(owner).items():
                self._digests[path, name] = _digest(value)
                if _can_refill(value):
                    self._originals[path, name] = value

    def save(self) -> SavedAttributes:
        """Return copies of the attributes that have changed since this object was made."""
        saved = SavedAttributes(replaced={}, refilled={}, generators={}, lost=[])
        for path, owner in self._owners():
            changed = {
                name: value
                for name, value in _attributes(owner).items()
                if not isinstance(value, GENERATORS)
                and self._digests.get((path, name)) != _digest(value)
                and (_is_storable(value) or not _is_cached(owner, name))
            }
            refilled = {
                name: _contents(value)
                for name, value in changed.items()
                if value is self._originals.get((path, name), self)
            }
            replaced = {name: value for name, value in changed.items() if name not in refilled}
            lost = [name for name, v in (replaced | refilled).items() if not _is_storable(v)]
            # All or none, since a flag may stand for an object that a resume would lack.
            if lost:
                saved["lost"] += (f"{path}.{name}" for name in lost)
            elif changed:
                saved["replaced"][path] = _copied(replaced)
                saved["refilled"][path] = _copied(refilled)
        hooks = _hooks(self._network)
        saved["lost"] += (
            f"the hooks of {p}" for p, n in hooks.items() if n != self._hooks.get(p, n)
        )
        saved["generators"] = {name: get_state(each) for name, each in self._generators()}
        return saved

    def restore(self, saved: SavedAttributes) -> None:
        device = next((parameter.device for parameter in self._network.parameters()), None)
        for path, owner in self._owners():
            for name, value in saved["refilled"].get(path, {}).items():
                _refill(_attributes(owner)[name], value)
            for name, value in saved["replaced"].get(path, {}).items():
                is_module = isinstance(owner, nn.Module)
                if isinstance(value, Tensor):
                    before = _attributes(owner).get(name)
                    value = value.to(getattr(before, "device", device if is_module else None))
                buffers: dict[str, Any] = vars(owner)["_buffers"] if is_module else {}
                if isinstance(owner, type):
                    setattr(owner, name, value)
                else:
                    (buffers if name in buffers else vars(owner))[name] = value
        for name, generator in self._generators():
            if name in saved["generators"]:
                set_state(generator, saved["generators"][name])

    def unseeded(self) -> list[str]:
        """Return the names of the NumPy generators that were made without a seed."""
        return [
            name
            for name, generator in self._generators()
            if isinstance(generator, np.random.Generator)
            and isinstance(entropy := getattr(generator.bit_generator.seed_seq, "entropy", 0), int)
            and entropy > _FRESH_ENTROPY
        ]

    def _owners(self) -> Iterator[tuple[str, object]]:
        """Yield (path, object) for each module or user object whose attributes are checkpointed."""
        pending = deque((name, root, 0) for name, root in self._roots)
        seen = set()
        while pending:
            path, owner, depth = pending.popleft()
            if id(owner) in seen:
                continue
            seen.add(id(owner))
            yield path, owner
            if _is_own_module(module := type(owner).__module__):  # for their counters
                pending += [(f"<{module}>", sys.modules[module], _MOST_DEPTH)]
                pending += [(f"<{module}.{type(owner).__qualname__}>", type(owner), _MOST_DEPTH)]
            if isinstance(owner, nn.Module):
                pending += ((f"{path}.{n}", child, depth) for n, child in owner.named_children())
            if depth < _MOST_DEPTH:
                held = _held(_attributes(owner))
                pending += ((f"{path}.{n}", v, depth + 1) for n, v in held if _is_own_object(v))

    def _generators(self) -> Iterator[tuple[str, Any]]:
        """Yield (path, generator) for the RNGs in tracked objects and their modules' globals."""
        scopes: dict[str, Mapping[str, Any]] = {}
        for path, owner in self._owners():
            scopes[path] = _attributes(owner)
            if _is_own_module(module := type(owner).__module__):
                scopes[module] = vars(sys.modules[module])
        for path, scope in scopes.items():
            for name, value in _held(scope):
                if isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom):
                    yield f"{path}.{name}", value


def _hooks(network: nn.Module) -> dict[str, int]:
    """Count the hooks of the user's on each module's forward and backward pass, by its path."""
    kinds = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
    return {
        path: sum(
            _is_own_module(getattr(getattr(hook, "func", hook), "__module__", None) or "")
            for kind in kinds
            for hook in vars(module).get(kind, {}).values()
        )
        for path, module in network.named_modules()
    }


def _attributes(owner: object) -> dict[str, Any]:
    own = dict(getattr(owner, "__dict__", {}))
    if isinstance(owner, type | ModuleType):
        return {k: v for k, v in own.items() if isinstance(v, int | float) and k[:2] != "__"}
    if type(owner).__module__.startswith(("torch.", "ablate.")):
        # These keep no state of their own, but a model may tune a layer's number, such as `p`.
        own = {name: value for name, value in own.items() if _is_scalar(value)}
    if isinstance(owner, torch.optim.Optimizer):
        return {name: value for name, value in own.items() if name not in _OPTIMIZER_MACHINERY}
    if not isinstance(owner, nn.Module):
        return own
    buffers = {name: owner._buffers[name] for name in owner._non_persistent_buffers_set}
    return {name: value for name, value in own.items() if name not in _MODULE_MACHINERY} | buffers


def _held(scope: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each name and value in `scope`, and the items of its short lists and dictionaries."""
    for name, value in scope.items():
        yield name, value
        if isinstance(value, list | tuple | dict) and len(value) <= _MOST_OBJECTS:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{name}[{key}]", item) for key, item in items)


def _is_own_object(value: object) -> bool:
    is_instance = hasattr(value, "__dict__") and not isinstance(value, type)
    return is_instance and (
        isinstance(value, SimpleNamespace) or _is_own_module(type(value).__module__)
    )


@cache
def _is_own_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return file is not None and is_users_code(Path(file))


def _is_cached(owner: object, name: str) -> bool:
    """Return whether an attribute is a cached property, which a resumed run works out again."""
    return isinstance(getattr(type(owner), name, None), cached_property)


def _is_scalar(value: object) -> bool:
    return type(value) in _SCALARS or isinstance(value, np.number | np.bool_)


def _is_storable(value: object) -> bool:
    parts = _parts(value)
    return parts is not None and all(
        _is_scalar(part) or _is_array(part) or type(part) in _PLAIN_CONTAINERS for part in parts
    )


def _digest(value: object) -> object:
    """Return a small summary of `value` that changes whenever `value` does."""
    parts = _parts(value)
    return id(value) if parts is None else list(map(_part_digest, parts))


def _copied(value: Any) -> Any:
    """Return a deep copy of nested containers, with their tensors detached."""
    if isinstance(value, Tensor):
        return value.detach().clone()
    if isinstance(value, dict):
        return type(value)({key: _copied(item) for key, item in value.items()})
    if isinstance(value, list | tuple | set):
        return type(value)(map(_copied, value))
    return copy.copy(value)


def _can_refill(value: object) -> bool:
    is_mutable = isinstance(value, list | set | deque | dict) or _is_array(value)
    return is_mutable and _parts(value) is not None


def _contents(value: Any) -> Any:
    """Return a container's items as a plain list or dictionary, which a checkpoint can hold."""
    if isinstance(value, dict):
        return dict(value)
    return value if _is_array(value) else list(value)


def _refill(value: Any, saved: Any) -> None:
    """Replace the contents of `value` in place, so that whatever shares it sees the change."""
    if isinstance(value, Tensor) and value.shape == saved.shape:
        value.detach().copy_(saved)
    elif isinstance(value, Tensor):
        value.data = saved.to(value.device)
    elif isinstance(value, np.ndarray):
        value[...] = saved
    else:
        value.clear()
        (value.extend if isinstance(value, list | deque) else value.update)(saved)


def _parts(value: object) -> list[Any] | None:
    """Return `value` and all items nested in it, or None if it is too large for a checkpoint."""
    parts: list[Any] = [value]
    for part in parts:  # It grows as it is read.
        if _is_container(part):
            if len(parts) + len(part) > _MOST_ITEMS:
                return None
            parts += [*part, *part.values()] if isinstance(part, dict) else part
    size = sum(part.nbytes for part in parts if _is_array(part))
    return parts if size <= _MOST_BYTES else None


def _is_container(value: object) -> bool:
    return isinstance(value, list | tuple | set | deque | dict)


def _is_array(value: object) -> bool:
    if type(value) is Tensor:
        return value.layout == torch.strided and not (value.is_meta or value.is_quantized)
    return type(value) is np.ndarray and value.dtype.kind in "biufc"


def _part_digest(part: Any) -> object:
    if _is_container(part):
        return type(part), len(part)
    if not _is_array(part):
        return repr(part) if _is_scalar(part) else id(part)
    if isinstance(part, np.ndarray):
        return part.shape, zlib.crc32(part.tobytes())
    flat = part.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
    return part.shape, zlib.crc32(flat.view(torch.uint8).numpy().tobytes())
