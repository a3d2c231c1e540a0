"""Random streams. Each is a function of (seed, step), so a resume needs no stream position."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any

import numpy as np
import torch

from ablate.training.devices import seed_accelerators

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_drawn_at_import: set[str] = set()


def stream_seed(*parts: object) -> int:
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=4).digest())


def seed_globals(*parts: object) -> None:
    """Seed the generators that dropout, initialisers and careless code draw from."""
    seed = stream_seed("global", *parts)
    torch.default_generator.manual_seed(seed)
    seed_accelerators(seed)
    np.random.seed(seed)
    random.seed(seed)


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


@contextmanager
def globals_kept() -> Iterator[None]:
    """Leave the global generators of the CPU as they were."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])


@contextmanager
def importing_task() -> Iterator[None]:
    """Seed the import of a task's modules, and note which generators it draws from."""
    seed_globals("task")
    seed, unused = torch.initial_seed(), torch.get_rng_state()
    yield
    if torch.initial_seed() == seed and not torch.equal(torch.get_rng_state(), unused):
        _drawn_at_import.add("torch")
    # A module that only seeds these two leaves them as any fresh generator is.
    now: Any = np.random.get_state()
    fresh: Any = np.random.RandomState(now[1][0]).get_state()
    if not np.array_equal(now[1], fresh[1]):
        _drawn_at_import.add("numpy")
    if random.getstate()[1][-1] != random.Random(0).getstate()[1][-1]:
        _drawn_at_import.add("python")


def seed_task() -> None:
    """Seed a task's constructor, alike for every seed, and never to repeat its import's draws.

    Otherwise test data drawn in one would be training data drawn in the other.
    """
    seed_globals("task")
    seeders: dict[str, Callable[[int], object]] = {
        "torch": torch.default_generator.manual_seed,
        "numpy": np.random.seed,
        "python": random.seed,
    }
    for name in _drawn_at_import:
        seeders[name](stream_seed("task after import"))


def batch_generator(seed: int, step: int) -> torch.Generator:
    return torch.Generator().manual_seed(stream_seed("batch", seed, step))


def split_generator(split: str) -> torch.Generator:
    """The stream of the test or the validation data, which is the same for every seed."""
    return torch.Generator().manual_seed(stream_seed("split", split))
