"""Scoring a network on a task's fixed batches."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

import torch
from torch import nn

from ablate.errors import InputError
from ablate.interfaces import Batch, Task
from ablate.training.borrowing import scoring_on
from ablate.training.streams import seed_globals, split_generator

# Batches up to this size in all are drawn once, and larger splits at each evaluation.
_KEPT_BYTES = 256 * 2**20


def split_batches(task: Task, split: str, batch_size: int) -> Iterable[Batch]:
    """The `test` or `validation` batches, which are the same for every seed."""
    seed_globals("split", split)
    draw = getattr(task, f"{split}_batches", None)
    return draw(batch_size, split_generator(split)) if draw else ()


class Evaluator:
    def __init__(self, task: Task, batch_size: int, device: torch.device) -> None:
        self.task = task
        self.batch_size = batch_size
        self.device = device
        self._kept: dict[str, list[Batch]] = {}

    def __call__(self, network: nn.Module) -> dict[str, float]:
        """Return the test metrics, and the validation metrics as `val_<name>`."""
        metrics = self.split(network, "test")
        if not metrics:
            raise InputError("The task's test_batches yields nothing. Yield at least one batch.")
        return metrics | {f"val_{k}": v for k, v in self.split(network, "validation").items()}

    @torch.no_grad()
    def split(self, network: nn.Module, split: str) -> dict[str, float]:
        was_training = network.training
        network.eval()
        sums: dict[str, float] = defaultdict(float)
        counts: dict[str, float] = defaultdict(float)
        first_size = 0
        for index, batch in enumerate(self._batches(split)):
            seed_globals("evaluation", index)
            outputs = network(batch)
            first_size = first_size or len(batch.inputs)
            scores = dict(scoring_on(self.device, self.task.metrics)(outputs, batch))
            if "loss" not in scores:
                # In units of the first batch, so that batches of one size weigh exactly 1.
                weight = len(batch.inputs) / first_size
                loss = scoring_on(self.device, self.task.loss)(outputs, batch)
                scores = {"loss": (weight * loss.item(), weight), **scores}
            for name, score in scores.items():
                if not isinstance(score, tuple | list) or name in ("step", "train_loss"):
                    raise InputError(
                        f"The task's metric {name} should be a pair (sum, count), "
                        "under a name other than step or train_loss."
                    )
                sums[name] += float(score[0])
                counts[name] += float(score[1])
        network.train(was_training)
        return _with_wholes({k: sums[k] / counts[k] if counts[k] else math.nan for k in sums})

    def _batches(self, split: str) -> Iterable[Batch]:
        if split in self._kept:
            yield from map(_copied, self._kept[split])
            return
        kept, size = [], 0
        for drawn in split_batches(self.task, split, self.batch_size):
            batch = drawn.to(self.device)
            size += batch.inputs.nbytes + batch.targets.nbytes
            if size <= _KEPT_BYTES:
                kept.append(batch)
            yield _copied(batch)
        if size <= _KEPT_BYTES:
            self._kept[split] = kept


def _copied(batch: Batch) -> Batch:
    """A model or a loss that works in place must not change the next evaluation's data."""
    return batch._replace(inputs=batch.inputs.clone(), targets=batch.targets.clone())


def _with_wholes(metrics: dict[str, float]) -> dict[str, float]:
    """Add `error` as the plain mean of `error/1`, `error/2` ..."""
    parts = defaultdict(list)
    for name, value in metrics.items():
        whole, slash, _ = name.partition("/")
        if slash:
            parts[whole].append(value)
    return {whole: fmean(values) for whole, values in parts.items()} | metrics
