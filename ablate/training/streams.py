"""Seeding random generators from a run's seed and step, so that a resume needs no saved state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any

import numpy as np
import torch

from ablate.training.devices import seed_accelerators

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_TORCH, _NUMPY = torch.default_generator, np.random.mtrand._rand
_PYTHON = random.seed.__self__  # type: ignore[attr-defined]
GLOBAL_GENERATORS = (_TORCH, _NUMPY, _PYTHON)
_drawn_at_import: set[object] = set()


def stream_seed(*parts: object) -> int:
    """Return a 32-bit seed that depends only on `parts`."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=4).digest())


def seed_globals(*parts: object) -> None:
    """Seed torch's, NumPy's and Python's global generators from `parts`, such as seed and step."""
    seed = stream_seed("global", *parts)
    torch.default_generator.manual_seed(seed)
    seed_accelerators(seed)
    np.random.seed(seed)
    random.seed(seed)


def get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def set_seed(generator: Any, seed: int) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        set_state(generator, type(generator.bit_generator)(seed).state)
    else:
        generator.seed(seed)


@contextmanager
def globals_kept() -> Iterator[None]:
    """Restore torch's, NumPy's and Python's global CPU generators after the block."""
    states = [(generator, get_state(generator)) for generator in GLOBAL_GENERATORS]
    try:
        yield
    finally:
        for generator, state in states:
            set_state(generator, state)


@contextmanager
def importing_task() -> Iterator[None]:
    """Seed the global RNGs for a task module's import, and note which of them the import uses.

    `seed_task` then seeds those differently, so that no random data is drawn twice.
    """
    seed_globals("task")
    seed, unused = torch.initial_seed(), torch.get_rng_state()
    yield
    if torch.initial_seed() == seed and not torch.equal(torch.get_rng_state(), unused):
        _drawn_at_import.add(_TORCH)
    # A module that only seeds these two leaves them as any fresh generator is.
    now: Any = np.random.get_state()
    fresh: Any = np.random.RandomState(now[1][0]).get_state()
    if not np.array_equal(now[1], fresh[1]):
        _drawn_at_import.add(_NUMPY)
    if random.getstate()[1][-1] != random.Random(0).getstate()[1][-1]:
        _drawn_at_import.add(_PYTHON)


def seed_task() -> None:
    """Seed the global RNGs before a task is constructed, independently of the run's seed.

    RNGs used during the task's import get a different seed, or test data drawn then would be drawn
    again as training data.
    """
    seed_globals("task")
    for generator in _drawn_at_import:
        set_seed(generator, stream_seed("task after import"))


def batch_generator(seed: int, step: int) -> torch.Generator:
    return torch.Generator().manual_seed(stream_seed("batch", seed, step))


def split_generator(split: str) -> torch.Generator:
    """Return the generator of the test or validation data, which is the same for every seed."""
    return torch.Generator().manual_seed(stream_seed("split", split))
