"""Scoring a network on a task's fixed batches."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from statistics import fmean

import torch
from torch import Tensor, nn

from ablate.errors import InputError
from ablate.interfaces import Batch, Task
from ablate.training.devices import Precision, scoring_on
from ablate.training.streams import seed_globals, split_generator
from ablate.training.supervised.examples import Examples, tensors_of
from ablate.training.supervised.task import Supervised

# Batches up to this size in all are drawn once, and larger splits at each evaluation.
_KEPT_BYTES = 256 * 2**20


def split_batches(task: Task, split: str, batch_size: int) -> Iterable[Batch]:
    """The `test` or `validation` batches, which are the same for every seed."""
    seed_globals("split", split)
    draw = getattr(task, f"{split}_batches", None)
    return draw(batch_size, split_generator(split)) if draw else ()


def example_scores(task: Task, outputs: Tensor, batch: Batch) -> dict[str, float]:
    """Return the scores that mean something for one example, given the model's outputs."""
    if isinstance(task, Supervised):  # Its metrics, such as F1, are those of a whole split.
        return {"loss": task.loss(outputs, batch).item()}
    metrics = dict(task.metrics(outputs, batch))
    return {name: total / count for name, (total, count) in metrics.items() if count}


class Evaluator:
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
        tally = (
            self.task.tally()
            if isinstance(self.task, Supervised)
            else _Sums(self.task, self.device)
        )
        for index, batch in enumerate(islice(self._batches(split), most_batches)):
            seed_globals("evaluation", index)
            with self._precision.casting():
                tally.add(network(batch), batch)
        network.train(was_training)
        return _with_wholes(tally.result())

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


class _Sums:
    """Adds up the (sum, count) pairs that a task gives for each batch."""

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


def _copied(batch: Batch) -> Batch:
    """A model or a loss that works in place must not change the next evaluation's data."""
    if isinstance(batch, Examples):
        return batch.mapped(Tensor.clone)
    return batch._replace(inputs=batch.inputs.clone(), targets=batch.targets.clone())


def _with_wholes(metrics: dict[str, float]) -> dict[str, float]:
    """Add `error` as the plain mean of `error/1`, `error/2` ..."""
    parts = defaultdict(list)
    for name, value in metrics.items():
        whole, slash, _ = name.partition("/")
        if slash:
            parts[whole].append(value)
    return {whole: fmean(values) for whole, values in parts.items()} | metrics
