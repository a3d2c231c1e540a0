"""Reading a sample of a task's examples, and telling them apart by their content."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from hashlib import blake2b
from itertools import chain, count, islice
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Subset

from ablate.interfaces import Batch, Task
from ablate.training.streams import batch_generator
from ablate.training.supervised.batches import tensors_of
from ablate.training.supervised.data import Split
from ablate.training.supervised.task import Supervised
from ablate.training.tasks import split_batches

MOST_SECONDS = 3.0  # for reading one split
MOST_EXAMPLES = 100_000
_MOST_BATCHES = 200  # of a task that draws them
_AT_START = 64  # examples that every sample has, since splits are often slices
_DIGESTED = 16
_MOST_DEPTH = 6
_FEW_BYTES = 8  # An example with no more kinds of byte than this may come of a small set.
UNSTEADY = "unsteady"  # in place of the digest of data that differ at each reading


class Example(NamedTuple):
    digest: bytes
    is_rich: bool  # whether it is too varied for a generator to hit on it twice


class Sample(NamedTuple):
    """How often each example came up in a sample of a split."""

    counts: Counter[Example]
    length: int | None  # of the whole split, if that is known
    is_drawn: bool = False  # whether its batches are drawn at random, and so repeat examples


def sample_of(examples: Iterable[object], length: int | None, *, is_drawn: bool = False) -> Sample:
    """Count `examples` by their content, until they end or the limits are reached."""
    counts, deadline = Counter[Example](), time.monotonic() + MOST_SECONDS
    for number, example in enumerate(examples, start=1):
        content = b"".join(_content(example))
        spread = content[:: len(content) // 256 | 1]
        counts[Example(blake2b(content, digest_size=8).digest(), len({*spread}) > _FEW_BYTES)] += 1
        if number >= MOST_EXAMPLES or (number >= _DIGESTED and time.monotonic() > deadline):
            return Sample(counts, length, is_drawn)
    return Sample(counts, counts.total(), is_drawn)


def sample_inputs(split: Split, ignored: Collection[str]) -> Sample:
    """Return a sample of a data set's inputs, without the keys `ignored` of a dictionary."""
    examples = split.examples(() if split.is_stream else _order(len(split.data)))
    return sample_of((split.inputs_of(each, ignored) for each in examples), split.length)


def sample_held(split: Split) -> Sample | None:
    """Return a sample of the largest array in which a data set holds a row for each example.

    Those rows are the examples before any augmentation. None if there is no such array.
    """
    if split.is_stream:
        return None
    data, rows = split.data, np.arange(len(split.data))
    while isinstance(data, Subset):
        rows = np.asarray(data.indices)[rows]
        data = data.dataset
    arrays = [
        each
        for each in _arrays(getattr(data, "__dict__", {}).values())
        if each.ndim > 1 and len(each) == len(data)
    ]
    if not arrays:
        return None
    largest = max(arrays, key=lambda each: each.nbytes)
    sample = sample_of((largest[rows[index]] for index in _order(len(rows))), len(rows))
    # Plainer rows may be labels, or places in a file.
    return sample if 2 * sum(each.is_rich for each in sample.counts) > len(sample.counts) else None


def _arrays(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        parts = value if isinstance(value, tuple) and len(value) <= 4 else [value]
        yield from (each for each in parts if isinstance(each, Tensor | np.ndarray))


def sample_batches(task: Task, split: str, batch_size: int, seed: int, steps: int) -> Sample:
    """Return a sample of the inputs in a task's batches: for `train`, of its first `steps`."""
    if split != "train":
        return sample_of(
            chain.from_iterable(map(_rows, split_batches(task, split, batch_size))), None
        )
    batches = (task.train_batch(batch_size, batch_generator(seed, step)) for step in count(1))
    rows = chain.from_iterable(map(_rows, islice(batches, min(steps, _MOST_BATCHES))))
    return sample_of(rows, None, is_drawn=True)._replace(length=None)


def _rows(batch: Batch) -> Iterable[object]:
    columns = [each for each in tensors_of(batch.inputs) if each.ndim and not each.is_sparse]
    if batch.lengths is not None and len(columns) == 1 and columns[0].ndim > 1:
        return (row[:length] for row, length in zip(columns[0], batch.lengths, strict=False))
    return zip(*columns, strict=False)


def _order(length: int) -> list[int]:
    """Return the indices to sample: the first few, and then others at random."""
    rest = max(0, length - _AT_START)
    drawn = np.random.default_rng(0).choice(rest, min(rest, MOST_EXAMPLES), replace=False)
    return [*range(length - rest), *(drawn + _AT_START).tolist()]


def digests(task: Task | Supervised, batch_size: int) -> dict[str, str]:
    """Return a digest of a few examples of each split, by its name, to compare two builds by."""

    def read() -> dict[str, object]:
        if isinstance(task, Supervised):
            # Starting a training stream might move it on.
            splits = {n: s for n, s in task.splits.items() if n != "train" or not s.is_stream}
            return {name: _spread(split) for name, split in splits.items()}
        names = ("validation", "test")
        return {name: list(islice(split_batches(task, name, batch_size), 1)) for name in names}

    first, again = ({name: _digest(each) for name, each in read().items()} for _ in range(2))
    return {name: each if each == again[name] else UNSTEADY for name, each in first.items()}


def _digest(value: object) -> str:
    return blake2b(b"".join(_content(value)), digest_size=8).hexdigest()


def _spread(split: Split) -> list[object]:
    length = split.length or 0
    indices = range(0, length, max(1, length // _DIGESTED))
    return [length, *islice(split.examples(indices), _DIGESTED)]


def _content(value: Any, depth: int = 0) -> Iterator[bytes]:
    """Yield the bytes of a value, alike for a list, an array and a tensor of the same numbers."""
    if isinstance(value, Tensor):
        value = value.detach().to_dense().cpu()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    elif (
        hasattr(value, "__array_interface__")
        or isinstance(value, Number)
        or (isinstance(value, list) and all(isinstance(each, int | float) for each in value))
    ):
        value = np.asarray(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        kind = value.dtype.kind
        is_whole = kind in "iu" and value.itemsize > 1
        yield value.astype("f4" if kind == "f" else "i8" if is_whole else value.dtype).tobytes()
    elif isinstance(value, str | bytes):
        yield value.encode(errors="replace") if isinstance(value, str) else value
    elif depth < _MOST_DEPTH:
        for part in _parts(value):
            yield from _content(part, depth + 1)
            yield b","


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, np.ndarray):
        return value.ravel().tolist()
    if isinstance(value, tuple | list):
        return value
    named = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return [named[key] for key in sorted(named, key=str)]
