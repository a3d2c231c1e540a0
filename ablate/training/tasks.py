"""What the training loop asks of a task, whether it draws batches or holds data sets."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ablate.errors import InputError
from ablate.interfaces import Batch, Task
from ablate.training.devices import scoring_on
from ablate.training.streams import batch_generator, seed_globals
from ablate.training.supervised.task import SIZES, Supervised
from ablate.training.targets import accepts


def adapted(task: Task | Supervised) -> "PlainTask | Supervised":
    """Return `task` with the methods of `PlainTask`, which `Supervised` has already."""
    return task if isinstance(task, Supervised) else PlainTask(task)


class PlainTask:
    """Answers the training loop's questions for a task that implements `ablate.Task`."""

    def __init__(self, task: Task) -> None:
        self._task = task

    def model_sizes(self, target: str, given: Mapping[str, Any]) -> dict[str, int]:
        """Return the sizes to pass to the model `target`, beside its `given` options."""
        wanted = [size for size in SIZES if accepts(target, size)]
        if repeated := [size for size in wanted if size in given]:
            raise InputError(f"model.{repeated[0]} comes from the task. Remove it.")
        return {size: getattr(self._task, size) for size in wanted}

    def caller(self, model: nn.Module) -> None:
        """Return the function that passes a batch to `model`, or None for the usual call."""

    def batch_source(self, seed: int, batch_size: int, accumulate: int) -> "SampledBatches":
        """Return the object that gives each training step its `accumulate` batches."""
        return SampledBatches(self._task, seed, batch_size, accumulate)

    def weight(self, batch: Batch) -> float:
        """Return how much the batch's mean loss counts in a mean over several batches."""
        return len(batch.inputs)

    def split_metrics(self, device: torch.device) -> "_SummedMetrics":
        """Return an empty accumulator for the metrics of the test or the validation split."""
        return _SummedMetrics(self._task, device)

    def example_scores(self, outputs: Tensor, batch: Batch) -> dict[str, float]:
        """Return the scores of a batch of one example."""
        metrics = dict(self._task.metrics(outputs, batch))
        return {name: total / count for name, (total, count) in metrics.items() if count}


class SampledBatches:
    """Training batches from `train_batch`, each drawn with a generator seeded by its number."""

    steps_per_epoch: int | None = None

    def __init__(self, task: Task, seed: int, batch_size: int, accumulate: int) -> None:
        self._task, self._seed, self._size, self._accumulate = task, seed, batch_size, accumulate

    def batches(self, step: int) -> list[Batch]:
        """Return a step's batches, and seed the global generators for that step."""
        seed_globals("step", self._seed, step)
        numbers = range((step - 1) * self._accumulate + 1, step * self._accumulate + 1)
        return [self._task.train_batch(self._size, batch_generator(self._seed, n)) for n in numbers]

    def close(self) -> None:
        """Do nothing, since there are no worker processes to stop."""


class _SummedMetrics:
    """Adds up the (sum, count) pair that a task gives for each metric and batch."""

    def __init__(self, task: Task, device: torch.device) -> None:
        self._metrics, self._loss = scoring_on(device, task.metrics), scoring_on(device, task.loss)
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, float] = defaultdict(float)
        self._first_size = 0

    def add(self, outputs: Tensor, batch: Batch) -> None:
        self._first_size = self._first_size or len(batch.inputs)
        scores = dict(self._metrics(outputs, batch))
        if "loss" not in scores:
            # In units of the first batch, so that batches of one size weigh exactly 1.
            weight = len(batch.inputs) / self._first_size
            scores = {"loss": (weight * self._loss(outputs, batch).item(), weight), **scores}
        for name, score in scores.items():
            if not isinstance(score, tuple | list) or name in ("step", "train_loss"):
                raise InputError(
                    f"The task's metric {name} should be a pair (sum, count), "
                    "under a name other than step or train_loss."
                )
            self._sums[name] += float(score[0])
            self._counts[name] += float(score[1])

    def result(self) -> dict[str, float]:
        counts = self._counts
        return {k: total / counts[k] if counts[k] else math.nan for k, total in self._sums.items()}
