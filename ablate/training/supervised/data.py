"""One split's data set, read in batches that are the same in any process and after any resume."""

import math
import signal
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import count, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from ablate.errors import InputError
from ablate.training.streams import stream_seed
from ablate.training.supervised.examples import Examples, as_batch, stack
from ablate.training.supervised.randomness import Randomness

Item = TypeVar("Item")
_SAMPLED = 8  # examples that show which generators a data set draws from


class Reading(NamedTuple):
    """How a task reads all its data sets."""

    collate: Callable[[list[Any]], Any] | None
    target: str | None
    workers: int


class _Columns:
    """Arrays of one length, such as `(X, y)`, as the examples that they hold."""

    def __init__(self, columns: Any) -> None:
        self._names = list(columns) if isinstance(columns, Mapping) else None
        self._columns = list(columns.values() if self._names else columns)

    def __len__(self) -> int:
        return len(self._columns[0])

    def __getitem__(self, index: int) -> Any:
        example = tuple(column[index] for column in self._columns)
        return dict(zip(self._names, example, strict=True)) if self._names else example


def _as_data_set(data: Any, key: str) -> Any:
    if isinstance(data, DataLoader):
        raise InputError(f"{key} is a DataLoader. Give its `dataset`: ablate makes the batches.")
    if isinstance(data, tuple):  # pandas would take an index for a column's name.
        data = tuple(each.to_numpy() if hasattr(each, "iloc") else each for each in data)
    parts = list(data.values()) if isinstance(data, Mapping) else data
    if isinstance(parts, tuple | list) and (not isinstance(data, list) or len(data) == 2):
        columns = [each for each in parts if isinstance(each, Tensor | np.ndarray) and each.ndim]
        if len(columns) == len(parts) and len({len(each) for each in columns}) == 1:
            return _Columns(data)
    is_several = isinstance(data, Mapping) or (isinstance(data, tuple) and len(data) <= 4)
    if is_several or isinstance(data, str) or hasattr(data, "iloc") or not _is_iterable(data):
        kind = type(data).__name__
        raise InputError(
            f"{key} gives a {kind}, which is not one data set. Name a `_target_` that returns a "
            "Dataset, a list of examples, or arrays of one length such as (X, y)."
        )
    return data


def _is_iterable(data: object) -> bool:
    return isinstance(data, Iterable) or (hasattr(data, "__getitem__") and isinstance(data, Sized))


class Split:
    def __init__(self, data: Any, key: str, reading: Reading) -> None:
        self.data, self.key, self._reading = _as_data_set(data, key), key, reading
        self.length = len(self.data) if isinstance(self.data, Sized) else None
        has_indices = hasattr(self.data, "__getitem__") and self.length is not None
        self.is_stream = isinstance(self.data, IterableDataset) or not has_indices
        if self.length == 0:
            raise InputError(f"{key} has no examples. Check what its `_target_` returns.")
        if isinstance(self.data, Iterator) and not isinstance(self.data, IterableDataset):
            raise InputError(f"{key} can be read only once. Return a list, or an IterableDataset.")
        self._randomness = Randomness(self.data, reading.collate)
        if not self.is_stream:
            self._randomness.learn(lambda: [self.data[n] for n in range(len(self.data))[:_SAMPLED]])

    def batches_per_pass(self, size: int, *, drop_last: bool) -> int | None:
        if self.length is None:
            return None
        if drop_last and self.length < size:
            raise InputError(f"{self.key} has fewer examples than a batch. Remove task.drop_last.")
        return self.length // size if drop_last else math.ceil(self.length / size)

    def order(self, seed: int, size: int, *, shuffle: bool, drop_last: bool) -> list[list[int]]:
        """Return the indices of one pass's batches."""
        indices: Sequence[int] = range(len(self.data))
        if shuffle:
            generator = torch.Generator().manual_seed(seed)
            indices = torch.randperm(len(indices), generator=generator).tolist()
        return list(chunks(indices, size))[: self.batches_per_pass(size, drop_last=drop_last)]

    def __getitem__(self, request: tuple[int, list[int]]) -> Examples:
        """Read the examples at some indices, as they are in the pass with a certain seed."""
        seed, indices = request
        randomness = self._randomness
        randomness.seed_all(stream_seed(seed, indices[0]))
        if not randomness.is_drawn and (read := getattr(self.data, "__getitems__", None)):
            return self._collated(read(indices))
        examples = []
        for index in indices:
            randomness.seed_example(seed, index)
            examples.append(self.data[index])
        return self._collated(examples)

    def read(self, requests: Iterable[tuple[int, list[int]]]) -> Generator[Examples, None, None]:
        if not self._reading.workers:
            yield from map(self.__getitem__, requests)
            return
        loader: Iterable[Examples] = DataLoader(
            self,  # type: ignore[arg-type]
            batch_size=None,
            sampler=requests,
            num_workers=self._reading.workers,
            collate_fn=lambda batch: batch,
            worker_init_fn=_outlast_signals,
            multiprocessing_context="fork",
            generator=torch.Generator(),  # or it would draw from the model's
        )
        yield from loader

    def stream(self, seed: int, size: int, *, drop_last: bool = False) -> Iterator[Examples]:
        """Read one pass in the data set's own order. Workers would each read all of it."""
        self._randomness.seed_all(seed)
        examples = iter(self.data)
        for number in count():
            self._randomness.seed_all(stream_seed(seed, number))
            batch = list(islice(examples, size))
            if not batch or (drop_last and len(batch) < size):
                return
            yield self._collated(batch)

    def whole(self, size: int) -> Iterator[Examples]:
        """Read every example once, in order, and alike for every run."""
        seed = stream_seed(self.key)
        if self.is_stream:
            return self.stream(seed, size)
        batches = self.order(seed, size, shuffle=False, drop_last=False)
        return self.read([(seed, indices) for indices in batches])

    def _collated(self, examples: list[Any]) -> Examples:
        return as_batch((self._reading.collate or stack)(examples), self._reading.target)


def _outlast_signals(_: int) -> None:
    """Slurm and Ctrl-C signal every process, and the run needs its step's batches to save."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk
