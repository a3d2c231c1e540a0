"""Seeding what a data set draws from, so that an example follows from its seed, epoch and index."""

import inspect
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ablate.training.streams import GENERATORS, state_of

_MOST_DEPTH = 6
_MOST_ITEMS = 100  # in one container. More are taken for data.
_SPREAD = 0x9E3779B1  # odd, so that no two indices share a seed


class Randomness:
    """The global generators, and those that a data set, its transforms or their modules hold."""

    def __init__(self, *owners: object) -> None:
        shared = [torch.default_generator, np.random.mtrand._rand, random.seed.__self__]  # type: ignore[attr-defined]
        self._every = list({id(each): each for each in (*shared, *_held(owners))}.values())
        self._drawn: list[tuple[int, Any]] = []

    def learn(self, read: Callable[[], object]) -> None:
        """Note which of them `read` draws from. Seeding all for each example would be slow."""
        self.seed_all(0)
        before = [_mark(each) for each in self._every]
        read()
        self._drawn = [(n, each) for n, each in enumerate(self._every) if _mark(each) != before[n]]

    @property
    def is_drawn(self) -> bool:
        return bool(self._drawn)

    def seed_all(self, seed: int) -> None:
        for place, generator in enumerate(self._every):
            _seed(generator, (seed + place) % 2**32)

    def seed_example(self, seed: int, index: int) -> None:
        for place, generator in self._drawn:
            _seed(generator, (seed + index * _SPREAD + place) % 2**32)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed)


def _mark(generator: Any) -> object:
    state = state_of(generator)
    if isinstance(generator, np.random.RandomState):
        return [np.asarray(each).tobytes() for each in state]
    return state.numpy().tobytes() if isinstance(state, torch.Tensor) else repr(state)


def _held(owners: tuple[object, ...]) -> Iterator[Any]:
    pending, seen = deque((each, 0) for each in owners), set()
    while pending:
        owner, depth = pending.popleft()
        if id(owner) in seen or isinstance(owner, type | type(sys) | random.SystemRandom):
            continue
        seen.add(id(owner))
        if isinstance(owner, GENERATORS):
            yield owner
        elif depth < _MOST_DEPTH:
            pending += ((each, depth + 1) for each in _parts(owner))


def _parts(owner: Any) -> list[Any]:
    if type(owner) in (list, tuple, dict):
        items = owner.values() if isinstance(owner, dict) else owner
        return list(items) if len(owner) <= _MOST_ITEMS else []
    module = sys.modules.get(type(owner).__module__)
    scope = vars(owner).copy() if hasattr(owner, "__dict__") else {}
    shared = getattr(module, "__dict__", {})
    if isinstance(owner, type(_parts)):
        scope, shared = _closure(owner), owner.__globals__
    return [*scope.values(), *(each for each in shared.values() if isinstance(each, GENERATORS))]


def _closure(function: Any) -> dict[str, Any]:
    try:
        return dict(inspect.getclosurevars(function).nonlocals)
    except ValueError:  # a variable that has no value yet
        return {}
