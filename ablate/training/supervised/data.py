"""Reading a data set in batches that are the same in any process and after any resume."""

import inspect
import math
import random
import signal
import sys
from collections import deque
from collections.abc import (
    Callable,
    Collection,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Sized,
)
from contextlib import closing
from itertools import count, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, StackDataset

from ablate.errors import InputError
from ablate.interfaces import Batch
from ablate.training.streams import (
    GENERATORS,
    GLOBAL_GENERATORS,
    get_state,
    seed_globals,
    set_seed,
    stream_seed,
)
from ablate.training.supervised.batches import Examples, as_batch, is_record, stack, target_key

Item = TypeVar("Item")
_SAMPLED = 8  # examples that show which generators a data set draws from
Steps = Generator[list[Batch], None, None]
_MOST_DEPTH = 6
_MOST_ITEMS = 100  # in one container. More are taken for data.
_SPREAD = 0x9E3779B1  # odd, so that no two indices share a seed


class LoaderOptions(NamedTuple):
    """The options with which a task reads all its data sets."""

    collate: Callable[[list[Any]], Any] | None
    target: str | None
    workers: int


class Split:
    """The training, validation or test data of a task. `key` is its setting, for messages."""

    def __init__(self, data: Any, key: str, options: LoaderOptions) -> None:
        self.data, self.key, self._options = _as_data_set(data, key), key, options
        self.length = len(self.data) if isinstance(self.data, Sized) else None
        has_indices = hasattr(self.data, "__getitem__") and self.length is not None
        self.is_stream = isinstance(self.data, IterableDataset) or not has_indices
        if self.length == 0:
            raise InputError(f"{key} has no examples. Check what its `_target_` returns.")
        if isinstance(self.data, Iterator) and not isinstance(self.data, IterableDataset):
            raise InputError(f"{key} can be read only once. Return a list, or an IterableDataset.")
        self._generators = _Generators(self.data, options.collate)
        if not self.is_stream:
            self._generators.learn(lambda: [self.data[n] for n in range(len(self.data))[:_SAMPLED]])

    def __getitem__(self, request: tuple[int, list[int]]) -> Examples:
        """Return the batch for a `(seed, indices)`, with any augmentation seeded by both."""
        seed, indices = request
        self._generators.seed_all(stream_seed(seed, indices[0]))
        if not self._generators.is_drawn and (read := getattr(self.data, "__getitems__", None)):
            return self._collated(read(indices))
        examples = []
        for index in indices:
            self._generators.seed_example(seed, index)
            examples.append(self.data[index])
        return self._collated(examples)

    def read(self, requests: Iterable[tuple[int, list[int]]]) -> Generator[Examples, None, None]:
        """Yield the batch for each `(seed, indices)`, from worker processes if there are any."""
        if not self._options.workers:
            yield from map(self.__getitem__, requests)
            return
        loader: Iterable[Examples] = DataLoader(
            self,  # type: ignore[arg-type]
            batch_size=None,
            sampler=requests,
            num_workers=self._options.workers,
            collate_fn=lambda batch: batch,
            worker_init_fn=_ignore_signals,
            multiprocessing_context="fork",
            generator=torch.Generator(),  # or it would draw from the model's
        )
        yield from loader

    def stream(self, seed: int, size: int, *, drop_last: bool = False) -> Iterator[Examples]:
        """Yield one pass over an iterable data set, in its own order and without workers."""
        self._generators.seed_all(seed)
        examples = iter(self.data)
        for number in count():
            self._generators.seed_all(stream_seed(seed, number))
            batch = list(islice(examples, size))
            if not batch or (drop_last and len(batch) < size):
                return
            yield self._collated(batch)

    def in_order(self, size: int) -> Iterator[Examples]:
        """Return batches that hold every example once, in order, and alike for every run."""
        seed = stream_seed(self.key)
        if self.is_stream:
            return self.stream(seed, size)
        return self.read([(seed, indices) for indices in _chunks(range(len(self.data)), size)])

    def examples(self, indices: Iterable[int]) -> Iterator[Any]:
        """Yield the examples at `indices`, or those of a stream, as they are before collating."""
        seed = stream_seed(self.key)
        self._generators.seed_all(seed)
        if self.is_stream:
            yield from self.data
            return
        for index in indices:
            self._generators.seed_example(seed, index)
            yield self.data[index]

    def inputs_of(self, example: Any, ignored: Collection[str]) -> Any:
        """Return an example without its target, and without the keys `ignored` of a dictionary."""
        if isinstance(example, Mapping):
            target = target_key(example, self._options.target)
            return {k: value for k, value in example.items() if k != target and k not in ignored}
        # What a collate function makes of a tuple is its own affair.
        return (
            example[:-1]
            if is_record(example) and not self._options.collate and example[1:]
            else example
        )

    @property
    def is_random(self) -> bool:
        """Whether reading an example draws random numbers, as augmentation does."""
        return self._generators.is_drawn

    def _collated(self, examples: list[Any]) -> Examples:
        return as_batch((self._options.collate or stack)(examples), self._options.target)


def _as_data_set(data: Any, key: str) -> Any:
    if isinstance(data, DataLoader):
        raise InputError(f"{key} is a DataLoader. Give its `dataset`: ablate makes the batches.")
    if isinstance(data, tuple):  # pandas would take an index for a column's name.
        data = tuple(each.to_numpy() if hasattr(each, "iloc") else each for each in data)
    parts = list(data.values()) if isinstance(data, Mapping) else data
    if isinstance(parts, tuple | list) and (not isinstance(data, list) or len(data) == 2):
        columns = [each for each in parts if isinstance(each, Tensor | np.ndarray) and each.ndim]
        if len(columns) == len(parts) and len({len(each) for each in columns}) == 1:
            if isinstance(data, Mapping):
                return StackDataset(**{str(name): column for name, column in data.items()})
            return StackDataset(*data)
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


def _ignore_signals(_: int) -> None:
    """Keep a loader's worker alive at Ctrl-C or SIGTERM, so the run can end its step and save."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)


def _chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk


class EpochBatches:
    """The training batches of each step, going through a data set epoch by epoch.

    A step's `accumulate` batches lie within one epoch, so an epoch's last step may have fewer.
    """

    def __init__(
        self, split: Split, seed: int, size: int, accumulate: int, *, shuffle: bool, drop_last: bool
    ) -> None:
        self._split, self._seed, self._size, self._accumulate = split, seed, size, accumulate
        self._shuffle, self._drop_last = shuffle, drop_last
        rounded = math.floor if drop_last else math.ceil
        self._batches = None if split.length is None else rounded(split.length / size)
        if self._batches == 0:
            raise InputError(f"{split.key} has fewer examples than a batch. Remove task.drop_last.")
        self.steps_per_epoch = self._batches and math.ceil(self._batches / accumulate)
        self._steps: Steps | None = None
        self._next = 0

    def batches(self, step: int) -> list[Batch]:
        if self._steps is None or step != self._next:
            self.close()
            self._steps = self._streamed(step) if self._split.is_stream else self._indexed(step)
        batches, self._next = next(self._steps), step + 1
        seed_globals("step", self._seed, step)
        return batches

    def close(self) -> None:
        if self._steps:
            self._steps.close()
        self._steps = None

    def _indexed(self, first: int) -> Steps:
        assert self.steps_per_epoch and self._batches
        epoch, within = divmod(first - 1, self.steps_per_epoch)
        done = within * self._accumulate
        with closing(self._split.read(islice(self._requests(epoch), done, None))) as batches:
            while True:
                rest: Iterator[Batch] = islice(batches, self._batches - done)
                yield from _chunks(rest, self._accumulate)
                done = 0

    def _requests(self, first_epoch: int) -> Iterator[tuple[int, list[int]]]:
        """Yield each batch's seed and indices, epoch after epoch."""
        for epoch in count(first_epoch):
            order: Sequence[int] = range(len(self._split.data))
            if self._shuffle:
                generator = torch.Generator().manual_seed(stream_seed("order", self._seed, epoch))
                order = torch.randperm(len(order), generator=generator).tolist()
            seed = stream_seed("examples", self._seed, epoch)
            for indices in islice(_chunks(order, self._size), self._batches):
                yield seed, indices

    def _streamed(self, first: int) -> Steps:
        """Yield each step's batches from an iterable data set, skipping ahead to step `first`."""
        yield from islice(self._passes(), first - 1, None)

    def _passes(self) -> Iterator[list[Batch]]:
        split, planned = self._split, self.steps_per_epoch
        for epoch in count():
            if hasattr(split.data, "set_epoch"):
                split.data.set_epoch(epoch)
            seed, taken = stream_seed("examples", self._seed, epoch), 0
            batches: Iterator[Batch] = split.stream(seed, self._size, drop_last=self._drop_last)
            for taken, step in enumerate(_chunks(batches, self._accumulate), start=1):
                if planned and taken > planned:
                    break
                yield step
            if not taken:
                raise InputError(
                    f"task.train gave no batch in its pass {epoch + 1}. Have its __iter__ start "
                    "from the beginning each time."
                )
            if planned and taken != planned:
                raise InputError(
                    f"task.train does not hold the {split.length:,} examples that its __len__ "
                    "says. Correct that, or remove it and set train.steps."
                )


class _Generators:
    """The random generators that a data set may draw from: the global ones, and its own."""

    def __init__(self, *owners: object) -> None:
        self._every = list(
            {id(each): each for each in (*GLOBAL_GENERATORS, *_held(owners))}.values()
        )
        self._drawn: list[tuple[int, Any]] = []

    def learn(self, read: Callable[[], object]) -> None:
        """Call `read` to find the RNGs a data set uses, so only those are seeded per example."""
        self.seed_all(0)
        before = [_comparable_state(each) for each in self._every]
        read()
        self._drawn = [
            (n, each) for n, each in enumerate(self._every) if _comparable_state(each) != before[n]
        ]

    @property
    def is_drawn(self) -> bool:
        return bool(self._drawn)

    def seed_all(self, seed: int) -> None:
        for place, generator in enumerate(self._every):
            set_seed(generator, (seed + place) % 2**32)

    def seed_example(self, seed: int, index: int) -> None:
        for place, generator in self._drawn:
            set_seed(generator, (seed + index * _SPREAD + place) % 2**32)


def _comparable_state(generator: Any) -> object:
    state = get_state(generator)
    if isinstance(generator, np.random.RandomState):
        return [np.asarray(each).tobytes() for each in state]
    return state.numpy().tobytes() if isinstance(state, torch.Tensor) else repr(state)


def _held(owners: tuple[object, ...]) -> Iterator[Any]:
    """Yield the random generators nested in the objects `owners`, down to a fixed depth."""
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
