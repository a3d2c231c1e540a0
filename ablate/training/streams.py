"""Random streams. Each is a function of (seed, step), so a resume needs no stream position."""

import random
from hashlib import blake2b

import numpy as np
import torch


def _stream_seed(*parts: object) -> int:
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=4).digest())


def seed_globals(*parts: object) -> None:
    """Seed the generators that dropout, initialisers and careless code draw from."""
    seed = _stream_seed("global", *parts)
    # `torch.manual_seed` visits every kind of device, which costs a tenth of a small step.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    np.random.seed(seed)
    random.seed(seed)


def batch_generator(seed: int, step: int) -> torch.Generator:
    return torch.Generator().manual_seed(_stream_seed("batch", seed, step))


def split_generator(split: str) -> torch.Generator:
    """The stream of the test or the validation data, which is the same for every seed."""
    return torch.Generator().manual_seed(_stream_seed("split", split))
