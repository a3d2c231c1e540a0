"""State that is kept outside any `state_dict`: counters, generators, lists and loose tensors.

A checkpoint holds the attributes that have changed since construction, so that a resume is exact
for a model that counts its steps or draws from a generator of its own.
"""

import random
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from ablate.runs.imports import is_the_users
from ablate.training import values
from ablate.training.streams import GENERATORS, state_of

_MODULE_MACHINERY = vars(nn.Module()).keys()
_OPTIMIZER_MACHINERY = ("state", "param_groups", "defaults")
_MOST_DEPTH = 3  # of plain objects inside one another
_MOST_OBJECTS = 100  # in one container. More are taken for data.
_FRESH_ENTROPY = 2**96  # NumPy draws 128 bits from the system for a generator without a seed


class Saved(TypedDict):
    replaced: dict[str, dict[str, Any]]  # by owner and name
    refilled: dict[str, dict[str, Any]]  # changed in place, and so perhaps shared
    generators: dict[str, Any]
    lost: list[str]  # what changed, and cannot be stored


class Attributes:
    def __init__(self, network: nn.Module, **others: object) -> None:
        self._network = network
        self._roots = [*network.named_children(), *others.items()]
        self._marks: dict[tuple[str, str], object] = {}
        self._originals: dict[tuple[str, str], object] = {}
        for path, owner in self._owners():
            for name, value in _attributes(owner).items():
                self._marks[path, name] = values.mark(value)
                if values.can_refill(value):
                    self._originals[path, name] = value

    def save(self) -> Saved:
        saved = Saved(replaced={}, refilled={}, generators={}, lost=[])
        for path, owner in self._owners():
            changed = {
                name: value
                for name, value in _attributes(owner).items()
                if not isinstance(value, GENERATORS)
                and self._marks.get((path, name)) != values.mark(value)
            }
            refilled = {
                name: values.contents(value)
                for name, value in changed.items()
                if value is self._originals.get((path, name), self)
            }
            replaced = {name: value for name, value in changed.items() if name not in refilled}
            lost = [name for name, v in (replaced | refilled).items() if not values.is_plain(v)]
            # All or none, since a flag may stand for an object that a resume would lack.
            if lost:
                saved["lost"] += (f"{path}.{name}" for name in lost)
            elif changed:
                saved["replaced"][path] = values.copied(replaced)
                saved["refilled"][path] = values.copied(refilled)
        saved["generators"] = {name: state_of(each) for name, each in self._generators()}
        return saved

    def restore(self, saved: Saved) -> None:
        device = next((parameter.device for parameter in self._network.parameters()), None)
        for path, owner in self._owners():
            for name, value in saved["refilled"].get(path, {}).items():
                values.refill(_attributes(owner)[name], value)
            for name, value in saved["replaced"].get(path, {}).items():
                is_module = isinstance(owner, nn.Module)
                if isinstance(value, Tensor):
                    before = _attributes(owner).get(name)
                    value = value.to(getattr(before, "device", device if is_module else None))
                buffers: dict[str, Any] = vars(owner)["_buffers"] if is_module else {}
                (buffers if name in buffers else vars(owner))[name] = value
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
        """Yield the roots, their modules, and the user's plain objects that they hold."""
        pending = deque((name, root, 0) for name, root in self._roots)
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
                held = _held(_attributes(owner))
                pending += ((f"{path}.{n}", v, depth + 1) for n, v in held if _is_own_object(v))

    def _generators(self) -> Iterator[tuple[str, Any]]:
        """Yield those of the owners, and of the user's modules that define their classes."""
        scopes: dict[str, Mapping[str, Any]] = {}
        for path, owner in self._owners():
            scopes[path] = _attributes(owner)
            if _is_own_module(module := type(owner).__module__):
                scopes[module] = vars(sys.modules[module])
        for path, scope in scopes.items():
            for name, value in _held(scope):
                if isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom):
                    yield f"{path}.{name}", value


def _attributes(owner: object) -> dict[str, Any]:
    own = dict(getattr(owner, "__dict__", {}))
    if type(owner).__module__.startswith(("torch.", "ablate.")):
        # These keep no state of their own, but a model may tune a layer's number, such as `p`.
        own = {name: value for name, value in own.items() if values.is_scalar(value)}
    if isinstance(owner, torch.optim.Optimizer):
        return {name: value for name, value in own.items() if name not in _OPTIMIZER_MACHINERY}
    if not isinstance(owner, nn.Module):
        return own
    buffers = {name: owner._buffers[name] for name in owner._non_persistent_buffers_set}
    return {name: value for name, value in own.items() if name not in _MODULE_MACHINERY} | buffers


def _held(scope: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each named value, and what it holds if it is a short list or dictionary."""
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
    return file is not None and is_the_users(Path(file))


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
