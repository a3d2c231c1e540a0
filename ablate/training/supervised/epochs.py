"""A `Supervised` task's training batches, step by step and epoch by epoch."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import count, islice

from ablate.errors import InputError
from ablate.interfaces import Batch
from ablate.training.streams import seed_globals, stream_seed
from ablate.training.supervised.data import chunks
from ablate.training.supervised.task import Supervised

Steps = Generator[list[Batch], None, None]


class Epochs:
    """A step's batches lie within one epoch, so the last step of each may have fewer."""

    def __init__(self, task: Supervised, seed: int, batch_size: int, accumulate: int) -> None:
        self._task, self._split, self._seed = task, task.splits["train"], seed
        self._size, self._accumulate = batch_size, accumulate
        self._batches = self._split.batches_per_pass(batch_size, drop_last=task.drop_last)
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
                yield from chunks(rest, self._accumulate)
                done = 0

    def _requests(self, first_epoch: int) -> Iterator[tuple[int, list[int]]]:
        task = self._task
        for epoch in count(first_epoch):
            seed = stream_seed("order", self._seed, epoch)
            order = self._split.order(
                seed, self._size, shuffle=task.shuffle, drop_last=task.drop_last
            )
            seed = stream_seed("examples", self._seed, epoch)
            yield from ((seed, indices) for indices in order)

    def _streamed(self, first: int) -> Steps:
        """A stream has no indices, so the way to a step is to read all that comes before it."""
        yield from islice(self._passes(), first - 1, None)

    def _passes(self) -> Iterator[list[Batch]]:
        split, planned = self._split, self.steps_per_epoch
        for epoch in count():
            if hasattr(split.data, "set_epoch"):
                split.data.set_epoch(epoch)
            seed, taken = stream_seed("examples", self._seed, epoch), 0
            batches: Iterator[Batch] = split.stream(
                seed, self._size, drop_last=self._task.drop_last
            )
            for taken, step in enumerate(chunks(batches, self._accumulate), start=1):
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
