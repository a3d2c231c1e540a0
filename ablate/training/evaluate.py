"""Evaluating a network on a task's test and validation batches."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from statistics import fmean

import torch
from torch import Tensor, nn

from ablate.errors import InputError
from ablate.interfaces import Batch, Task
from ablate.training.devices import Precision
from ablate.training.streams import seed_globals, split_generator
from ablate.training.supervised.batches import Examples, tensors_of
from ablate.training.tasks import adapted

# Batches up to this size in all are drawn once, and larger splits at each evaluation.
_KEPT_BYTES = 256 * 2**20


def split_batches(task: Task, split: str, batch_size: int) -> Iterable[Batch]:
    """Return a task's `test` or `validation` batches, which are the same for every seed."""
    seed_globals("split", split)
    draw = getattr(task, f"{split}_batches", None)
    return draw(batch_size, split_generator(split)) if draw else ()


def example_scores(task: Task, outputs: Tensor, batch: Batch) -> dict[str, float]:
    """Return the scores that mean something for one example, given the model's outputs."""
    return adapted(task).example_scores(outputs, batch)


class Evaluator:
    """Computes a network's metrics on a task's splits, keeping small splits in memory."""

    def __init__(
        self, task: Task, batch_size: int, device: torch.device, precision: Precision | None = None
    ) -> None:
        self.task = task
        self.batch_size = batch_size
        self.device = device
        self._precision = precision or Precision()
        self._kept: dict[str, list[Batch]] = {}

    def __call__(self, network: nn.Module, most_batches: int | None = None) -> dict[str, float]:
        """Return the test metrics, and the validation metrics as `val_<name>`."""
        metrics = self.split(network, "test", most_batches)
        if not metrics:
            raise InputError("The task's test_batches yields nothing. Yield at least one batch.")
        validation = self.split(network, "validation", most_batches)
        return metrics | {f"val_{name}": value for name, value in validation.items()}

    @torch.no_grad()
    def split(
        self, network: nn.Module, split: str, most_batches: int | None = None
    ) -> dict[str, float]:
        was_training = network.training
        network.eval()
        metrics = adapted(self.task).split_metrics(self.device)
        for index, batch in enumerate(islice(self._batches(split), most_batches)):
            seed_globals("evaluation", index)
            with self._precision.casting():
                metrics.add(network(batch), batch)
        network.train(was_training)
        return _with_means(metrics.result())

    def _batches(self, split: str) -> Iterable[Batch]:
        if split in self._kept:
            yield from map(_copied, self._kept[split])
            return
        kept, size = [], 0
        for drawn in split_batches(self.task, split, self.batch_size):
            batch = drawn.to(self.device)
            size += sum(each.nbytes for each in tensors_of((batch.inputs, batch.targets)))
            if size <= _KEPT_BYTES:
                kept.append(batch)
            yield _copied(batch)
        if size <= _KEPT_BYTES:
            self._kept[split] = kept


def _copied(batch: Batch) -> Batch:
    """Clone a batch, so that a model that works in place cannot change the next evaluation."""
    if isinstance(batch, Examples):
        return batch.mapped(Tensor.clone)
    return batch._replace(inputs=batch.inputs.clone(), targets=batch.targets.clone())


def _with_means(metrics: dict[str, float]) -> dict[str, float]:
    """Add a metric such as `error` as the plain mean of its parts `error/1`, `error/2` ..."""
    parts = defaultdict(list)
    for name, value in metrics.items():
        whole, slash, _ = name.partition("/")
        if slash:
            parts[whole].append(value)
    return {whole: fmean(values) for whole, values in parts.items()} | metrics
