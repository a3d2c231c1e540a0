"""The task `ablate.Supervised`, and building one from its settings."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ablate.config.run import targets_in
from ablate.errors import InputError
from ablate.interfaces import Batch
from ablate.training.streams import globals_kept, seed_task
from ablate.training.supervised import scoring
from ablate.training.supervised.batches import Examples, ModelCaller, read_outputs
from ablate.training.supervised.data import EpochBatches, LoaderOptions, Split
from ablate.training.targets import as_function, built, has_parameter, prepare

SIZES = ("input_size", "output_size")
_SPLITS = ("train", "validation", "test")


class Supervised:
    """A task made of ordinary data sets: one to train on, and one or two to evaluate on.

    A study names it as `_target_: ablate.Supervised`. See docs/reference/supervised.md.

    Args:
        train: The training data: a `Dataset`, a list of examples, or arrays such as `(X, y)`.
        test: The test data, in the same form.
        validation: The validation data, whose metrics are named `val_...`.
        loss: `cross_entropy`, `binary_cross_entropy`, `mse`, `mae`, `model` for the model's own,
            or a function of predictions and targets. By default it is the model's own if it
            returns one, and otherwise cross-entropy.
        metrics: Further metrics by name: functions of a whole split's predictions and targets, or
            objects with `update`, `compute` and `reset`.
        collate: A function from a list of examples to a batch. By default they are stacked.
        target: The key of the target, in examples that are dictionaries.
        workers: The number of processes that read examples. With 0, the run reads them itself.
        shuffle: Whether to shuffle the training data for each epoch.
        drop_last: Whether to leave out an epoch's last batch if it is short.
        input_size: The model's `input_size`, in place of the length of an input's last axis.
        output_size: The model's `output_size`, in place of what the targets suggest.

    Example:
        >>> import torch
        >>> from ablate import Supervised
        >>> points, labels = torch.rand(12, 4), torch.arange(12) % 3
        >>> task = Supervised(train=(points[:9], labels[:9]), test=(points[9:], labels[9:]))
        >>> task.input_size, task.output_size
        (4, 3)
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
        self._own_loss = True if loss == scoring.OWN_LOSS else None if loss is None else False
        self._loss = None if self._own_loss is not False else scoring.loss_function(loss)
        self._kind, self._usual_loss = scoring.kind_of(self._loss), nn.CrossEntropyLoss()
        self._metrics = scoring.checked_metrics(metrics or {})
        if collate is not None and not callable(collate):
            raise InputError(
                "task.collate is not a function. Write {_target_: my_file.my_collate}."
            )
        options = LoaderOptions(collate, target, workers)
        given = {"train": train, "validation": validation, "test": test}
        self.splits = {
            name: Split(data, f"task.{name}", options)
            for name, data in given.items()
            if data is not None or name != "validation"
        }
        self.shuffle, self.drop_last, self._target = shuffle, drop_last, target
        self.has_collate = collate is not None
        self._input_size, self._output_size = input_size, output_size

    @cached_property
    def input_size(self) -> int:
        """The size of the model's input: by default, the length of an example's last axis."""
        if self._input_size:
            return self._input_size
        inputs = self.train_batch(1, torch.Generator().manual_seed(0)).inputs
        if not isinstance(inputs, Tensor) or not inputs.is_floating_point() or inputs.ndim < 2:
            raise InputError("The data do not tell the model's input_size. Set model.input_size.")
        return inputs.shape[-1]

    @cached_property
    def output_size(self) -> int:
        """The size of the model's output: the number of classes, or the length of a target."""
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
                return 1 + max(int(b.targets.max()) for each in splits for b in each.in_order(256))
        raise InputError("The data do not tell the model's output_size. Set model.output_size.")

    def train_batch(self, batch_size: int, generator: torch.Generator) -> Examples:
        """Return a random batch of training examples, for checks. Training goes by epochs."""
        train, seed = self.splits["train"], int(torch.randint(2**31, (), generator=generator))
        with globals_kept():
            if not train.is_stream:
                indices = torch.randperm(len(train.data), generator=generator)[:batch_size]
                return train[seed, indices.tolist()]
            for batch in islice(train.stream(seed, batch_size), 1):
                return batch
        raise InputError("task.train has no examples. Check what its `_target_` returns.")

    def test_batches(self, batch_size: int, generator: torch.Generator) -> Iterable[Batch]:
        return self.splits["test"].in_order(batch_size)

    def validation_batches(self, batch_size: int, generator: torch.Generator) -> Iterable[Batch]:
        return self.splits["validation"].in_order(batch_size) if "validation" in self.splits else ()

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
        if self._loss is None and not scoring.is_classification(predictions, batch.targets):
            raise InputError(
                f"Set task.loss to one of {', '.join(scoring.NAMED)}, or a `_target_`."
            )
        function = self._usual_loss if self._loss is None else self._loss
        is_on_device = isinstance(predictions, Tensor) and not predictions.is_cpu
        if is_on_device and isinstance(function, nn.Module):
            function.to(predictions.device)
        if self._loss is not None and self._kind is None:
            is_several = isinstance(outputs, tuple)
            given = outputs if is_several else scoring.unbroadcast(predictions, batch.targets)
            loss: Tensor = function(given, batch.targets)
        else:
            loss = function(*scoring.aligned(self._kind or "classes", predictions, batch.targets))
        return loss

    # What the training loop asks of any task. `tasks.PlainTask` describes each method.

    def model_sizes(self, target: str, given: Mapping[str, Any]) -> dict[str, int]:
        # The data only suggest them, so the user's own come first.
        wanted = [size for size in SIZES if has_parameter(target, size) and size not in given]
        return {size: getattr(self, size) for size in wanted}

    def caller(self, model: nn.Module) -> ModelCaller:
        return ModelCaller(model, self._target, wants_loss=self._own_loss)

    def batch_source(self, seed: int, batch_size: int, accumulate: int) -> EpochBatches:
        options = {"shuffle": self.shuffle, "drop_last": self.drop_last}
        return EpochBatches(self.splits["train"], seed, batch_size, accumulate, **options)

    def weight(self, batch: Batch) -> float:
        return scoring.weight_of(self._loss, batch)

    def split_metrics(self, network: nn.Module, device: torch.device) -> scoring.SplitMetrics:
        return scoring.SplitMetrics(self._loss, self._metrics, self.loss, network)

    @property
    def has_known_loss(self) -> bool:
        return self._kind is not None

    def example_scores(self, outputs: Any, batch: Batch) -> dict[str, float]:
        return {"loss": self.loss(outputs, batch).item()}  # F1 and the like need a whole split.


def build_supervised(target: str, settings: Mapping[str, Any]) -> Any:
    """Build a `Supervised` task, with its data sets, loss and metrics, from its settings."""
    options = dict(settings)
    for key in options.keys() & {"loss", "collate"}:
        options[key] = as_function(options[key])
    if isinstance(metrics := options.get("metrics"), dict):
        options["metrics"] = {name: as_function(each) for name, each in metrics.items()}
    if isinstance(loss := options.get("loss"), dict):
        options["loss"] = _with_tensors(loss)
    splits = {name: options[name] for name in _SPLITS if any(targets_in(options.get(name)))}
    make, options = prepare(target, options | dict.fromkeys(splits), "task.")
    for name, setting in splits.items():
        seed_task()  # Otherwise a function that splits at random would put test data in `train`.
        options[name] = built(setting, f"task.{name}")
    return make(**options)


def _with_tensors(loss: dict[str, Any]) -> dict[str, Any]:
    """Turn the lists of class weights in a torch loss's settings into tensors, as it needs."""
    if not str(loss.get("_target_")).startswith("torch."):
        return loss
    return loss | {
        name: {"_target_": "torch.FloatTensor", "_args_": [loss[name]]}
        for name in ("weight", "pos_weight")
        if isinstance(loss.get(name), list)
    }
