"""Where a run's training batches come from."""

from typing import Protocol

from ablate.config.run import RunConfig
from ablate.errors import InputError
from ablate.interfaces import Batch, Task
from ablate.training.streams import batch_generator, seed_globals
from ablate.training.supervised.epochs import Epochs
from ablate.training.supervised.task import Supervised

AnyTask = Task | Supervised
NEEDS_LENGTH = "needs an ablate.Supervised task whose training data have a length"


class Feed(Protocol):
    steps_per_epoch: int | None

    def batches(self, step: int) -> list[Batch]:
        """Return a step's batches, and leave the global generators as that step needs them."""

    def close(self) -> None: ...


class Draws:
    """Asks a task for each batch, with a generator that follows from the batch's number."""

    steps_per_epoch: int | None = None

    def __init__(self, task: Task, seed: int, batch_size: int, accumulate: int) -> None:
        self._task, self._seed, self._size, self._accumulate = task, seed, batch_size, accumulate

    def batches(self, step: int) -> list[Batch]:
        seed_globals("step", self._seed, step)
        numbers = range((step - 1) * self._accumulate + 1, step * self._accumulate + 1)
        return [self._task.train_batch(self._size, batch_generator(self._seed, n)) for n in numbers]

    def close(self) -> None:
        """It holds nothing."""


def feed_of(config: RunConfig, task: AnyTask) -> Feed:
    settings = (config.seed, config.train.batch_size, config.train.accumulate)
    feed: Feed = Epochs(task, *settings) if isinstance(task, Supervised) else Draws(task, *settings)
    if config.train.epochs and feed.steps_per_epoch is None:
        raise InputError(f"train.epochs {NEEDS_LENGTH}. Set train.steps instead.")
    return feed
