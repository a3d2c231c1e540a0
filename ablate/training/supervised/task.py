"""A task that is given as data sets, a loss and metrics."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ablate.errors import InputError, suggest
from ablate.interfaces import Batch
from ablate.training.streams import globals_kept
from ablate.training.supervised import losses
from ablate.training.supervised.calling import Caller, read_outputs
from ablate.training.supervised.data import Reading, Split
from ablate.training.supervised.examples import Examples
from ablate.training.supervised.metrics import Classes, Given, Values

OWN_LOSS = "model"
_TAKEN_NAMES = ("step", "train_loss", "train_steps", "epoch")


class Supervised:
    """A task made of data sets: one to train on, and one or two that are scored as wholes.

    docs/supervised.md describes the options.
    """

    def __init__(
        self,
        *,
        train: Any,
        test: Any,
        validation: Any = None,
        loss: Any = None,
        metrics: Any = None,
        collate: Any = None,
        target: str | None = None,
        workers: NonNegativeInt = 0,
        shuffle: bool = True,
        drop_last: bool = False,
        input_size: PositiveInt | None = None,
        output_size: PositiveInt | None = None,
    ) -> None:
        self._own_loss = True if loss == OWN_LOSS else None if loss is None else False
        self._loss = None if self._own_loss is not False else _loss_function(loss)
        self._kind, self._usual_loss = losses.kind_of(self._loss), nn.CrossEntropyLoss()
        self._metrics = _checked_metrics(metrics or {})
        if collate is not None and not callable(collate):
            raise InputError(
                "task.collate is not a function. Write {_target_: my_file.my_collate}."
            )
        reading = Reading(collate, target, workers)
        given = {"train": train, "validation": validation, "test": test}
        self.splits = {
            name: Split(data, f"task.{name}", reading)
            for name, data in given.items()
            if data is not None or name != "validation"
        }
        self.shuffle, self.drop_last, self._target = shuffle, drop_last, target
        self._input_size, self._output_size = input_size, output_size

    @cached_property
    def input_size(self) -> int:
        """The length of the last axis of an input."""
        if self._input_size:
            return self._input_size
        inputs = self.train_batch(1, torch.Generator().manual_seed(0)).inputs
        if not isinstance(inputs, Tensor) or not inputs.is_floating_point() or inputs.ndim < 2:
            raise InputError("The data do not tell the model's input_size. Set model.input_size.")
        return inputs.shape[-1]

    @cached_property
    def output_size(self) -> int:
        """The number of classes in the data, or the length of a target."""
        if self._output_size:
            return self._output_size
        batch, train = self.train_batch(1, torch.Generator().manual_seed(0)), self.splits["train"]
        targets = batch.targets
        if isinstance(targets, Tensor) and batch.has_targets:
            if self._kind in ("labels", "values") or (
                targets.is_floating_point() and targets.ndim > 1
            ):
                return targets.shape[-1] if targets.ndim > 1 else 1
            if not train.is_stream and (self._kind or not targets.is_floating_point()):
                splits = (each for each in self.splits.values() if not each.is_stream)
                return 1 + max(int(b.targets.max()) for each in splits for b in each.whole(256))
        raise InputError("The data do not tell the model's output_size. Set model.output_size.")

    def caller(self, model: nn.Module) -> Caller:
        return Caller(model, self._target, wants_loss=self._own_loss)

    def train_batch(self, batch_size: int, generator: torch.Generator) -> Examples:
        """Return a sample, for checks. Training goes through the data by epochs."""
        train, seed = self.splits["train"], int(torch.randint(2**31, (), generator=generator))
        with globals_kept():
            if not train.is_stream:
                indices = torch.randperm(len(train.data), generator=generator)[:batch_size]
                return train[seed, indices.tolist()]
            for batch in islice(train.stream(seed, batch_size), 1):
                return batch
        raise InputError("task.train has no examples. Check what its `_target_` returns.")

    def test_batches(self, batch_size: int, generator: torch.Generator) -> Iterable[Batch]:
        return self.splits["test"].whole(batch_size)

    def validation_batches(self, batch_size: int, generator: torch.Generator) -> Iterable[Batch]:
        return self.splits["validation"].whole(batch_size) if "validation" in self.splits else ()

    def loss(self, outputs: Any, batch: Batch) -> Tensor:
        batch = Examples.of(batch)
        predictions, own = read_outputs(outputs)
        if self._own_loss is not False and own is not None:
            return own.mean()
        if self._own_loss:
            raise InputError("task.loss is model, and the model returns no loss. Name another.")
        if not batch.has_targets:
            raise InputError(
                "The examples have no target. Make each a tuple that ends in it, or name its key "
                "in task.target."
            )
        if self._loss is None and not losses.is_classification(predictions, batch.targets):
            raise InputError(f"Set task.loss to one of {', '.join(losses.NAMED)}, or a `_target_`.")
        function = self._usual_loss if self._loss is None else self._loss
        if (
            isinstance(function, nn.Module)
            and isinstance(predictions, Tensor)
            and not predictions.is_cpu
        ):
            function.to(predictions.device)
        if self._loss is not None and self._kind is None:
            is_several = isinstance(outputs, tuple)
            given = outputs if is_several else losses.unbroadcast(predictions, batch.targets)
            loss: Tensor = function(given, batch.targets)
        else:
            loss = function(*losses.aligned(self._kind or "classes", predictions, batch.targets))
        return loss

    def weight(self, batch: Batch) -> float:
        """Return how much the batch's loss counts beside others'."""
        return losses.weight_of(self._loss, batch.targets, Examples.of(batch).size)

    def tally(self) -> "Tally":
        return Tally(
            self,
            self._kind,
            losses.option_of(self._loss, "ignore_index", losses.IGNORED),
            self._metrics,
        )


class Tally:
    """One split's metrics, as its batches come."""

    def __init__(
        self, task: Supervised, kind: losses.Kind | None, ignored: int, metrics: Mapping[str, Any]
    ) -> None:
        self._task, self._kind, self._ignored = task, kind, ignored
        self._loss = self._weight = 0.0
        self._usual: Classes | Values | None = None
        self._given = Given(metrics) if metrics else None
        self._is_empty = True

    def add(self, outputs: Any, batch: Batch) -> None:
        self._is_empty = False
        predictions, targets = read_outputs(outputs).predictions, batch.targets
        kind = self._kind or ("classes" if losses.is_classification(predictions, targets) else None)
        if kind:
            predictions, targets = losses.aligned(kind, predictions, targets)
            if kind == "classes":
                targets = targets.argmax(1) if targets.ndim == 2 else targets
                counts = targets != self._ignored
                predictions, targets = predictions[counts], targets[counts]
            losses.require_targets(kind, predictions, targets)
            self._usual = self._usual or (Values() if kind == "values" else Classes(kind))
            self._usual.add(predictions, targets)
        else:
            predictions = losses.unbroadcast(predictions, targets)
        if weight := self._task.weight(batch):  # A batch of padding alone has no mean.
            self._loss += weight * self._task.loss(outputs, batch).item()
            self._weight += weight
        if self._given and (not kind or len(targets)):
            self._given.add(predictions, targets, kind)

    def result(self) -> dict[str, float]:
        if self._is_empty:
            return {}
        metrics = {"loss": self._loss / self._weight if self._weight else math.nan}
        for part in (self._usual, self._given):
            metrics |= part.result() if part else {}
        return metrics


def _loss_function(loss: Any) -> Any:
    if isinstance(loss, str) and loss in losses.NAMED:
        return losses.NAMED[loss]()
    if not callable(loss):
        raise InputError(
            f"task.loss cannot be {loss!r:.60}. {suggest(loss, [*losses.NAMED, OWN_LOSS])}"
        )
    if losses.option_of(loss, "reduction") in ("sum", "none"):
        raise InputError("task.loss must be a mean over the batch. Set its `reduction` to mean.")
    if isinstance(loss, nn.Module) and any(each.requires_grad for each in loss.parameters()):
        raise InputError(
            "task.loss has weights, which no optimiser would train. Freeze them, or make it a part "
            "of the model and return its loss."
        )
    return loss


def _checked_metrics(metrics: Any) -> dict[str, Any]:
    example = "{top3: {_target_: my_file.top3}}"
    if not hasattr(metrics, "items"):
        raise InputError(f"task.metrics gives each metric a name, as in {example}.")
    for name, metric in metrics.items():
        if not callable(metric) and not hasattr(metric, "compute"):
            raise InputError(f"task.metrics.{name} needs a `_target_`, as in {example}.")
        if name in (*_TAKEN_NAMES, "loss") or str(name).startswith("val_"):
            raise InputError(f"task.metrics.{name}: ablate uses that name. Choose another.")
    return {str(name): metric for name, metric in metrics.items()}
