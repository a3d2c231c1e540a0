"""Running a model on a task: calling it, drawing its training batches, and evaluating it."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ablate.errors import InputError
from ablate.interfaces import Batch, Task
from ablate.training.devices import Precision, with_tensors_on
from ablate.training.streams import batch_generator, seed_globals, split_generator
from ablate.training.supervised.batches import Examples, tensors_of
from ablate.training.supervised.task import SIZES, Supervised
from ablate.training.targets import accepts
from ablate.training.weighing import MeanLoss

Call = Callable[[nn.Module, Batch], Any]
# Batches up to this size in all are drawn once, and larger splits at each evaluation.
_KEPT_BYTES = 256 * 2**20
_TELLING_BATCHES = 8


class Network(nn.Module):
    """Maps a `Batch` to the model's outputs. `call`, if given, passes it to the model."""

    def __init__(self, encoder: nn.Module, model: nn.Module, call: Call | None = None) -> None:
        super().__init__()
        self.encoder = encoder
        self.model = model
        self.call = call
        self._takes_lengths = "lengths" in inspect.signature(model.forward).parameters

    def forward(self, batch: Batch) -> Any:
        if self.call:
            return self.call(self.model, batch)
        extras = {"lengths": batch.lengths} if self._takes_lengths else {}
        return self.model(self.encoder(batch.inputs), **extras)

    @torch.no_grad()
    def dry_run(
        self, batch: Batch, is_enough: Callable[[], bool], *ignored: type[Exception]
    ) -> None:
        """Run `batch` forward only for its side effects: sizing lazy layers, or firing hooks.

        It runs in eval mode, then in training mode unless `is_enough()`. Exceptions of the types
        `ignored` are suppressed. Modes and running statistics stay as they were.
        """
        modes = [(module, module.training) for module in self.modules()]
        with suppress(*ignored):
            self.eval()(batch)
        if not is_enough():
            buffers = [(each, each.clone()) for each in self.buffers() if not is_lazy(each)]
            with suppress(*ignored):
                self.train()(batch)
            for buffer, before in buffers:
                if not torch.equal(buffer, before):
                    buffer.copy_(before)
        for module, mode in modes:
            module.training = mode

    def load_weights(self, state: dict[str, Any]) -> None:
        """Load a state dict, whose buffers may have been filled in or resized during training."""
        device = next((parameter.device for parameter in self.parameters()), None)
        for path, module in self.named_modules():
            for name, buffer in module._buffers.items():
                saved = state.get(f"{path}.{name}")
                if saved is not None and (buffer is None or buffer.shape != saved.shape):
                    module._buffers[name] = saved.to(device, copy=True)
        self.load_state_dict(state)


def adapted(task: Task | Supervised) -> "PlainTask | Supervised":
    """Wrap `task` in the interface that the training loop uses. A `Supervised` needs no wrapper."""
    return task if isinstance(task, Supervised) else PlainTask(task)


class PlainTask:
    """Adapts an `ablate.Task` to the interface that the training loop uses."""

    def __init__(self, task: Task) -> None:
        self._task = task

    def model_sizes(self, target: str, given: Mapping[str, Any]) -> dict[str, int]:
        """Return the task's `input_size` and `output_size`, if the model `target` accepts them."""
        wanted = [size for size in SIZES if accepts(target, size)]
        if repeated := [size for size in wanted if size in given]:
            raise InputError(f"model.{repeated[0]} comes from the task. Remove it.")
        return {size: getattr(self._task, size) for size in wanted}

    def caller(self, model: nn.Module) -> None:
        """Return None: unlike `Supervised`, this task needs no special way to call the model."""

    def batch_source(self, seed: int, batch_size: int, accumulate: int) -> "SampledBatches":
        """Return the object that gives each training step its `accumulate` batches."""
        return SampledBatches(self._task, seed, batch_size, accumulate)

    def weight(self, batch: Batch) -> float:
        """Return how much the batch's mean loss counts in a mean over several batches."""
        return len(batch.inputs)

    def split_metrics(self, network: nn.Module, device: torch.device) -> "_SummedMetrics":
        """Return an empty accumulator for the metrics of the test or the validation split."""
        return _SummedMetrics(self, self._task, device)

    @property
    def has_known_loss(self) -> bool:
        """Whether `weight` is known to suit the loss, as it does a built-in's."""
        return str(getattr(self._task.loss, "__module__", "")).startswith("ablate.")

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

    def __init__(self, plain: PlainTask, task: Task, device: torch.device) -> None:
        self._metrics, self._loss = (
            with_tensors_on(device, task.metrics),
            with_tensors_on(device, task.loss),
        )
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, float] = defaultdict(float)
        self.loss = MeanLoss(plain.weight, plain.weight)
        self._is_known = plain.has_known_loss

    def add(self, outputs: Tensor, batch: Batch, *, weighs_loss: bool = False) -> None:
        """Add a batch. With `weighs_loss`, add it to `loss` even if the task's metrics have one."""

        def of_part(part: Batch, cut: Callable[[Any], Any]) -> float:
            return self._loss(cut(outputs), part).item()

        scores = dict(self._metrics(outputs, batch))
        if weighs_loss or "loss" not in scores:
            loss = self._loss(outputs, batch).item()
            self.loss.add(batch, loss, None if self._is_known else of_part)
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
        means = {k: total / counts[k] if counts[k] else math.nan for k, total in self._sums.items()}
        return (
            means
            if self.loss.is_empty
            else {"loss": self.loss.result(in_first_batches=True)} | means
        )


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

    def split(
        self, network: nn.Module, split: str, most_batches: int | None = None
    ) -> dict[str, float]:
        metrics = adapted(self.task).split_metrics(network, self.device)
        self._each_batch(network, split, most_batches, metrics.add)
        return _with_means(metrics.result())

    def weighed_loss(self, network: nn.Module, *, of_training: bool) -> MeanLoss:
        """Return the loss of the first test batches, which tells what it is a sum or a mean of.

        It is empty if the task's own metrics have a `loss`, unless it is that `of_training`.
        """
        metrics = adapted(self.task).split_metrics(network, self.device)
        with suppress(Exception):  # A model may need a training step first.
            add = partial(metrics.add, weighs_loss=of_training)
            self._each_batch(network, "test", _TELLING_BATCHES, add)
        return metrics.loss

    @torch.no_grad()
    def _each_batch(
        self, network: nn.Module, split: str, most: int | None, add: Callable[[Any, Batch], None]
    ) -> None:
        """Call `add` with the network's outputs for each batch, in evaluation mode."""
        was_training = network.training
        network.eval()
        try:
            for index, batch in enumerate(islice(self._batches(split), most)):
                seed_globals("evaluation", index)
                with self._precision.casting():
                    add(network(batch), batch)
        finally:
            network.train(was_training)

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
