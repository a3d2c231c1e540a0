"""State that models and tasks keep outside `state_dict`: counters, generators, loose tensors.

A checkpoint holds the attributes that have changed since construction, so that a resume is exact
for a model that counts its steps or draws from a generator of its own.
"""

import copy
import random
import sys
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from ablate.store.imports import is_the_users

_SCALARS = (bool, int, float, str, type(None))
_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_SEQUENCES = (list, tuple, deque)
_MODULE_MACHINERY = vars(nn.Module()).keys()
# Anything larger is taken for data. It counts as changed only if it is replaced.
_MOST_ITEMS = 10_000
_MOST_BYTES = 16 * 2**20
_MOST_DEPTH = 3  # of plain objects inside one another
_FRESH_ENTROPY = 2**96  # NumPy draws 128 bits from the system for a generator without a seed


class Saved(TypedDict):
    values: dict[str, dict[str, Any]]  # by owner and name
    generators: dict[str, Any]
    lost: list[str]  # what changed, and cannot be stored


class Attributes:
    def __init__(self, network: nn.Module, task: object) -> None:
        self._network, self._task = network, task
        self._marks = {
            (path, name): _mark(value)
            for path, owner in self._owners()
            for name, value in _attributes(owner).items()
        }

    def save(self) -> Saved:
        saved = Saved(values={}, generators={}, lost=[])
        for path, owner in self._owners():
            changed = {
                name: value
                for name, value in _attributes(owner).items()
                if not isinstance(value, _GENERATORS)
                and self._marks.get((path, name)) != _mark(value)
            }
            # All or none, since a flag may stand for an object that a resume would lack.
            if lost := [
                f"{path}.{name}" for name, value in changed.items() if not _is_plain(value)
            ]:
                saved["lost"] += lost
            elif changed:
                saved["values"][path] = _copied(changed)
        saved["generators"] = {name: _state(each) for name, each in self._generators()}
        return saved

    def restore(self, saved: Saved) -> None:
        device = next((p.device for p in self._network.parameters()), None)
        for path, owner in self._owners():
            for name, value in saved["values"].get(path, {}).items():
                before = _attributes(owner).get(name)
                if isinstance(before, deque):
                    value = deque(value, before.maxlen)
                elif isinstance(value, Tensor):
                    default = device if isinstance(owner, nn.Module) else None
                    value = value.to(getattr(before, "device", default))
                setattr(owner, name, value)
        for name, generator in self._generators():
            if name in saved["generators"]:
                _set_state(generator, saved["generators"][name])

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
        """Yield the network's modules, the task, and the user's plain objects that they hold."""
        roots = [*self._network.named_children(), ("task", self._task)]
        pending = deque((name, root, 0) for name, root in roots)
        seen = set()
        while pending:
            path, owner, depth = pending.popleft()
            if id(owner) in seen:
                continue
            seen.add(id(owner))
            yield path, owner
            if isinstance(owner, nn.Module):
                pending += ((f"{path}.{n}", child, depth) for n, child in owner.named_children())
            if depth < _MOST_DEPTH:
                held = _attributes(owner).items()
                pending += ((f"{path}.{n}", v, depth + 1) for n, v in held if _is_own_object(v))

    def _generators(self) -> Iterator[tuple[str, Any]]:
        """Yield those of the owners, and of the modules that define their classes."""
        scopes: dict[str, Mapping[str, Any]] = {}
        for path, owner in self._owners():
            scopes[path] = _attributes(owner)
            if _is_own_object(owner):
                scopes[type(owner).__module__] = vars(sys.modules[type(owner).__module__])
        for path, scope in scopes.items():
            for name, value in scope.items():
                if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
                    yield f"{path}.{name}", value


def _is_own_object(value: object) -> bool:
    is_instance = hasattr(value, "__dict__") and not isinstance(value, type)
    return is_instance and _is_own_module(type(value).__module__)


@cache
def _is_own_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return file is not None and is_the_users(Path(file))


def _attributes(owner: object) -> dict[str, Any]:
    # torch's layers and our built-ins keep nothing from one step to the next.
    is_stateless = type(owner).__module__.startswith(("torch.", "ablate."))
    own = {} if is_stateless else dict(getattr(owner, "__dict__", {}))
    if not isinstance(owner, nn.Module):
        return own
    buffers = {name: owner._buffers[name] for name in owner._non_persistent_buffers_set}
    return {name: value for name, value in own.items() if name not in _MODULE_MACHINERY} | buffers


def _leaves(value: object) -> list[Any] | None:
    """Return what plain containers hold, with their lengths, or None if that is too much."""
    leaves: list[Any] = []
    pending: list[Any] = [value]
    while pending:
        item = pending.pop()
        if type(item) not in (*_SEQUENCES, dict):
            leaves.append(item)
        elif len(item) + len(leaves) + len(pending) > _MOST_ITEMS:
            return None
        else:
            leaves.append(len(item))
            pending += [*item, *item.values()] if isinstance(item, dict) else item
    size = sum(leaf.nbytes for leaf in leaves if _is_array(leaf))
    return leaves if size <= _MOST_BYTES else None


def _is_array(value: object) -> bool:
    if type(value) is Tensor:
        return value.layout == torch.strided and not (value.is_meta or value.is_quantized)
    return type(value) is np.ndarray and value.dtype.kind in "biufc"


def _is_plain(value: object) -> bool:
    leaves = _leaves(value)
    return leaves is not None and all(_is_scalar(each) or _is_array(each) for each in leaves)


def _is_scalar(value: object) -> bool:
    return type(value) in _SCALARS or isinstance(value, np.number | np.bool_)


def _mark(value: object) -> object:
    """Return something small that changes when `value` does."""
    leaves = _leaves(value)
    return id(value) if leaves is None else list(map(_leaf_mark, leaves))


def _leaf_mark(leaf: Any) -> object:
    if not _is_array(leaf):
        return repr(leaf) if _is_scalar(leaf) else id(leaf)
    if isinstance(leaf, np.ndarray):
        return leaf.shape, zlib.crc32(leaf.tobytes())
    flat = leaf.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
    return leaf.shape, zlib.crc32(flat.view(torch.uint8).numpy().tobytes())


def _copied(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone()
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, _SEQUENCES):
        return (tuple if isinstance(value, tuple) else list)(map(_copied, value))
    return copy.copy(value)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
