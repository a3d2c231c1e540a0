"""The losses and metrics of a `Supervised` task.

Metrics are taken over a whole split. None is a mean over batches, so none depends on their size.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from ablate.errors import InputError, suggest
from ablate.interfaces import Batch
from ablate.training.supervised.batches import Examples, read_outputs
from ablate.training.weighing import MeanLoss

Kind = Literal["classes", "labels", "values"]  # one of several, each yes or no, or numbers
BatchLoss = Callable[[Any, Batch], Tensor]  # of a model's outputs
OWN_LOSS = "model"  # the value of `task.loss` that asks for the model's own
IGNORED = -100  # the class of padding, in torch and in Hugging Face's libraries

NAMED: dict[str, Callable[[], nn.Module]] = {
    "cross_entropy": nn.CrossEntropyLoss,
    "binary_cross_entropy": nn.BCEWithLogitsLoss,
    "mse": nn.MSELoss,
    "mae": nn.L1Loss,
}
_KINDS: dict[Kind, tuple[Any, ...]] = {
    "classes": (nn.CrossEntropyLoss, nn.NLLLoss, functional.cross_entropy, functional.nll_loss),
    "labels": (nn.BCEWithLogitsLoss, functional.binary_cross_entropy_with_logits),
    "values": (
        *(nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss),
        *(functional.mse_loss, functional.l1_loss),
    ),
}
_TAKEN_NAMES = ("step", "loss", "train_loss", "train_steps", "epoch")
MOST_AUC_COLUMNS = 100
MOST_AUC_VALUES = 20_000_000
MOST_KEPT_BYTES = 2 * 2**30


def loss_function(loss: Any) -> Any:
    """Return the function that the setting `task.loss` names or is."""
    if isinstance(loss, str) and loss in NAMED:
        return NAMED[loss]()
    if not callable(loss):
        raise InputError(f"task.loss cannot be {loss!r:.60}. {suggest(loss, [*NAMED, OWN_LOSS])}")
    if option_of(loss, "reduction") in ("sum", "none"):
        raise InputError("task.loss must be a mean over the batch. Set its `reduction` to mean.")
    if isinstance(loss, nn.Module) and any(each.requires_grad for each in loss.parameters()):
        raise InputError(
            "task.loss has weights, which no optimiser would train. Freeze them, or make it a part "
            "of the model and return its loss."
        )
    return loss


def kind_of(loss: object) -> Kind | None:
    """Return the kind of targets that one of torch's losses takes, or None for any other loss."""
    function = getattr(loss, "func", loss)  # of a partial
    kinds = (kind for kind, known in _KINDS.items() if type(loss) in known or function in known)
    return next(kinds, None)


def option_of(loss: object, name: str, default: Any = None) -> Any:
    """Return a setting of a loss, which may be a module or a partial function."""
    return (
        loss.keywords.get(name, default)
        if isinstance(loss, partial)
        else getattr(loss, name, default)
    )


def require_targets(kind: Kind, predictions: Tensor, targets: Tensor) -> None:
    """Refuse class labels that lie outside the range of the model's outputs."""
    highest = predictions.shape[1] - 1 if kind == "classes" else 1
    if kind != "values" and len(outside := targets[(targets < 0) | (targets > highest)]):
        raise InputError(
            f"A target is {outside[0].item():g}, and the model's outputs allow 0 to {highest}. "
            "Number the classes from 0, with an output for each."
        )


def is_classification(predictions: Any, targets: Any) -> bool:
    """Return whether predictions are [batch, classes] logits with one integer label each."""
    if not isinstance(predictions, Tensor) or not isinstance(targets, Tensor):
        return False
    is_one_each = predictions.ndim == 2 and targets.shape == predictions.shape[:1]
    return is_one_each and predictions.shape[1] > 1 and not targets.is_floating_point()


def aligned(kind: Kind, predictions: Any, targets: Any) -> tuple[Tensor, Tensor]:
    """Reshape predictions and targets to [items, columns], or class labels to [items].

    Shapes that do not fit are refused, and never broadcast.
    """
    if not isinstance(predictions, Tensor):
        raise InputError("The model returns no tensor of predictions. Return one, or `logits`.")
    if not isinstance(targets, Tensor):
        raise InputError("The targets are not numbers. Turn them into numbers in the data set.")
    if predictions.dtype.itemsize < 4:
        predictions = predictions.float()
    if kind == "classes":
        return _by_class(predictions, targets)
    if not _differ_only_by_ones(predictions, targets):
        raise _mismatch(predictions, targets)
    flat = predictions.reshape(len(targets), -1)
    return flat, targets.to(flat.dtype).reshape(flat.shape)


def unbroadcast(predictions: Any, targets: Any) -> Any:
    """Reshape predictions such as [batch, 1] to the targets' [batch], to avoid broadcasting."""
    are_tensors = isinstance(predictions, Tensor) and isinstance(targets, Tensor)
    if are_tensors and _differ_only_by_ones(predictions, targets):
        return predictions.reshape(targets.shape)
    return predictions


def _differ_only_by_ones(first: Tensor, second: Tensor) -> bool:
    return [n for n in first.shape if n != 1] == [n for n in second.shape if n != 1]


def _by_class(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return logits as [items, classes] with their targets, finding the class axis by shape."""
    if logits.ndim == 2 and targets.is_floating_point() and targets.shape == logits.shape:
        return logits, targets  # probabilities
    for axis in (-1, 1) if logits.ndim == 3 else (1, -1) if logits.ndim > 1 else ():
        moved = logits if logits.ndim == 2 else logits.movedim(axis, -1)
        shapes = (moved.shape[:-1], (len(moved), 1, *moved.shape[1:-1]))
        if targets.shape in shapes and moved.shape[-1] > 1:
            if targets.is_floating_point() and (targets != targets.round()).any():
                raise InputError(
                    "The targets are not classes' numbers. Set task.loss, such as mse."
                )
            return moved.flatten(0, -2), targets.flatten().long()
    raise _mismatch(logits, targets)


def _mismatch(predictions: Tensor, targets: Tensor) -> InputError:
    return InputError(
        f"The model gives {list(predictions.shape)} and the targets are {list(targets.shape)}, "
        "which do not fit the loss. Correct the model's last layer, or task.loss."
    )


def weight_of(loss: object, batch: Batch) -> float:
    """Return the denominator of a batch's mean loss: its examples, labels or class weights."""
    targets, examples = batch.targets, Examples.of(batch).size
    if not isinstance(targets, Tensor):
        return examples
    is_by_class = kind_of(loss) == "classes" or (loss is None and targets.ndim > 1)
    if not is_by_class or targets.is_floating_point() or not targets.numel():
        return examples
    counted = targets[targets != option_of(loss, "ignore_index", IGNORED)].long()
    weights = option_of(loss, "weight")
    return len(counted) if weights is None else float(weights.to(counted.device)[counted].sum())


class SplitMetrics:
    """Accumulates a split's loss and metrics. `function` is what `task.loss` names, if any."""

    def __init__(
        self, function: object, metrics: Mapping[str, Any], loss: BatchLoss, network: nn.Module
    ) -> None:
        self._function, self._batch_loss, self._kind = function, loss, kind_of(function)
        self._network = network
        self.loss = MeanLoss(partial(weight_of, function), lambda batch: Examples.of(batch).size)
        self._usual: ClassificationMetrics | RegressionMetrics | None = None
        self._given = UserMetrics(metrics) if metrics else None
        self._is_empty = True

    def add(self, outputs: Any, batch: Batch, *, weighs_loss: bool = True) -> None:
        """Add a batch. Its loss is always weighed, since no metric can stand in for that."""
        self._is_empty = False
        predictions, targets = read_outputs(outputs).predictions, batch.targets
        kind = self._kind or ("classes" if is_classification(predictions, targets) else None)
        if kind:
            predictions, targets = aligned(kind, predictions, targets)
            if kind == "classes":
                targets = targets.argmax(1) if targets.ndim == 2 else targets
                counts = targets != option_of(self._function, "ignore_index", IGNORED)
                predictions, targets = predictions[counts], targets[counts]
            require_targets(kind, predictions, targets)
            self._usual = self._usual or (
                RegressionMetrics() if kind == "values" else ClassificationMetrics(kind)
            )
            self._usual.add(predictions, targets)
        else:
            predictions = unbroadcast(predictions, targets)
        if weight_of(self._function, batch):  # A batch of padding alone has no mean.
            self._add_loss(outputs, batch)
        if self._given and (not kind or len(targets)):
            self._given.add(predictions, targets, kind)

    def _add_loss(self, outputs: Any, batch: Batch) -> None:
        is_models = self._function is None and read_outputs(outputs).loss is not None

        def of_part(part: Batch, cut: Callable[[Any], Any]) -> float:
            return self._batch_loss(self._network(part) if is_models else cut(outputs), part).item()

        is_known = not is_models and (self._function is None or self._kind is not None)
        self.loss.cuts_sequences = not is_models
        self.loss.add(batch, self._batch_loss(outputs, batch).item(), None if is_known else of_part)

    def result(self) -> dict[str, float]:
        if self._is_empty:
            return {}
        metrics = {"loss": self.loss.result()}
        for part in (self._usual, self._given):
            metrics |= part.result() if part else {}
        return metrics


class ClassificationMetrics:
    """Accumulates accuracy, F1 and the area under the ROC curve, as scikit-learn defines them."""

    def __init__(self, kind: Kind) -> None:
        self._is_one_of_many = kind == "classes"
        self._right = self._items = 0
        self._counts = torch.zeros(3, 1, dtype=torch.long)  # found, predicted and true, by column
        self._scores: list[tuple[Tensor, Tensor]] | None = []  # each [items, columns]

    def add(self, logits: Tensor, targets: Tensor) -> None:
        columns = logits.shape[1]
        if self._is_one_of_many:
            predicted = logits.argmax(1)
            classes = (targets[predicted == targets], predicted, targets)
            counts = [torch.bincount(each, minlength=columns)[:columns] for each in classes]
            self._right += len(classes[0])
        else:
            predicted, targets = logits > 0, targets > 0.5
            counts = [each.sum(0) for each in (predicted & targets, predicted, targets)]
            self._right += int((predicted == targets).all(1).sum())
        self._counts = self._counts + torch.stack(counts).cpu()
        self._items += len(targets)
        if columns > MOST_AUC_COLUMNS or self._items * columns > MOST_AUC_VALUES:
            self._scores = None
        if self._scores is not None:
            scores, truths = logits.cpu().double(), targets.cpu()
            if self._is_one_of_many:
                scores, truths = scores.log_softmax(1), truths[:, None] == torch.arange(columns)
            self._scores.append((scores, truths))

    def result(self) -> dict[str, float]:
        found, predicted, true = self._counts.double()
        f1 = (2 * found / (predicted + true)).nan_to_num()
        macro = f1[predicted + true > 0].mean() if self._is_one_of_many else f1.mean()
        metrics = {"accuracy": self._right / self._items if self._items else math.nan}
        if self._is_one_of_many and len(f1) == 2:
            metrics |= {"f1": f1[1].item(), "macro_f1": macro.item()}
        else:
            metrics["f1"] = macro.item()
        if self._scores:
            metrics["auc"] = _mean_auc(*map(torch.cat, zip(*self._scores, strict=True)))
        return metrics


def _mean_auc(scores: Tensor, truths: Tensor) -> float:
    """Return the mean area under the ROC curve, over the columns with positives and negatives."""
    areas = []
    for column, is_true in zip(scores.T, truths.T, strict=True):
        positives, negatives = column[is_true], column[~is_true].sort().values
        if len(positives) and len(negatives):
            below = (torch.searchsorted(negatives, positives, right=r) for r in (False, True))
            areas.append(sum(int(n.sum()) for n in below) / (2 * len(positives) * len(negatives)))
    return math.fsum(areas) / len(areas) if areas else math.nan


class RegressionMetrics:
    """Accumulates the mean squared and absolute errors, and R² as the mean over outputs."""

    def __init__(self) -> None:
        self._origin: Tensor | None = None  # near the targets, so that their variance is exact
        self._sums = torch.zeros(4, 1, dtype=torch.float64)
        self._items = 0

    def add(self, predictions: Tensor, targets: Tensor) -> None:
        targets = targets.cpu().double()
        self._origin = targets[0] if self._origin is None else self._origin
        errors, shifted = predictions.cpu().double() - targets, targets - self._origin
        self._sums = self._sums + torch.stack([errors**2, errors.abs(), shifted, shifted**2]).sum(1)
        self._items += len(targets)

    def result(self) -> dict[str, float]:
        squared, absolute, mean, square = self._sums / self._items
        variance = square - mean**2
        r2 = torch.where(variance > 0, 1 - squared / variance, (squared == 0).double())
        return {"mse": squared.mean().item(), "mae": absolute.mean().item(), "r2": r2.mean().item()}


def checked_metrics(metrics: Any) -> dict[str, Any]:
    example = "{top3: {_target_: my_file.top3}}"
    if not hasattr(metrics, "items"):
        raise InputError(f"task.metrics gives each metric a name, as in {example}.")
    for name, metric in metrics.items():
        if not callable(metric) and not hasattr(metric, "compute"):
            raise InputError(f"task.metrics.{name} needs a `_target_`, as in {example}.")
        if name in _TAKEN_NAMES or str(name).startswith("val_"):
            raise InputError(f"task.metrics.{name}: ablate uses that name. Choose another.")
    return {str(name): metric for name, metric in metrics.items()}


class UserMetrics:
    """Accumulates `task.metrics`: objects like torchmetrics', and functions of a whole split."""

    def __init__(self, metrics: Mapping[str, Any]) -> None:
        self._objects = {name: each for name, each in metrics.items() if hasattr(each, "compute")}
        self._functions = {name: f for name, f in metrics.items() if name not in self._objects}
        self._kept: list[tuple[Tensor, Tensor]] = []
        self._bytes = 0
        self._kind: Kind | None = None
        for metric in self._objects.values():
            metric.reset()

    def add(self, predictions: Any, targets: Any, kind: Kind | None) -> None:
        """Add a batch. Logits become probabilities, or torchmetrics would guess which they are."""
        self._kind = kind
        if kind == "classes":
            predictions = predictions.softmax(1)
        elif kind == "labels":
            predictions, targets = predictions.sigmoid(), targets.round().long()
        if kind and predictions.shape[1] == 1:
            predictions, targets = predictions[:, 0], targets[:, 0]
        for metric in self._objects.values():
            if hasattr(metric, "to") and isinstance(predictions, Tensor):
                metric.to(predictions.device)
            is_binary = kind == "classes" and type(metric).__name__.startswith("Binary")
            metric.update(_of_class_1(predictions) if is_binary else predictions, targets)
        if self._functions:
            self._keep(predictions.cpu(), targets.cpu())

    def _keep(self, predictions: Tensor, targets: Tensor) -> None:
        self._bytes += predictions.nbytes + targets.nbytes
        if self._bytes > MOST_KEPT_BYTES:
            raise InputError(
                f"task.metrics.{next(iter(self._functions))} needs a split's predictions, which "
                "come to over 2 GiB. Give an object with update, compute and reset."
            )
        self._kept.append((predictions, targets))

    def result(self) -> dict[str, float]:
        values = {name: metric.compute() for name, metric in self._objects.items()}
        if self._functions:
            whole = [torch.cat(each) for each in zip(*self._kept, strict=True)]
            values |= {name: self._call(each, *whole) for name, each in self._functions.items()}
        return {name: number for each in values.items() for name, number in _numbers(*each).items()}

    def _call(self, function: Callable[..., Any], predictions: Tensor, targets: Tensor) -> Any:
        first, second, *_ = (*inspect.signature(function).parameters, "", "")
        if first not in ("y_true", "labels_true", "y1"):
            return function(predictions, targets)
        # scikit-learn's take the truth first, and then classes or scores.
        name = getattr(function, "func", function).__name__
        wants_scores = second.startswith(("y_score", "y_prob")) or name == "log_loss"
        if not wants_scores and second not in ("y_pred", "labels_pred", "y2"):
            raise InputError(
                f"ablate cannot tell what {name}'s {second} is. Wrap it in a function."
            )
        if self._kind == "classes" and wants_scores:
            predictions = _of_class_1(predictions)
        elif self._kind in ("classes", "labels") and not wants_scores:
            predictions = predictions.argmax(1) if self._kind == "classes" else predictions > 0.5
        return function(targets.numpy(), predictions.numpy())


def _of_class_1(probabilities: Tensor) -> Tensor:
    return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


def _numbers(name: str, value: Any) -> dict[str, float]:
    """Name the numbers that a metric gives: `name/0` ... in a vector, and `name_key` in a dict."""
    if isinstance(value, Mapping):
        named = (_numbers(f"{name}_{key}", item) for key, item in value.items())
        return {key: number for each in named for key, number in each.items()}
    try:
        numbers = torch.as_tensor(value, dtype=torch.float64, device="cpu").squeeze()
    except (TypeError, ValueError, RuntimeError):
        numbers = None
    if numbers is None or numbers.ndim > 1:
        raise InputError(f"task.metrics.{name} gives {value!r:.40}. It should give a number.")
    if numbers.ndim == 0:
        return {name: numbers.item()}
    return {f"{name}/{index}": number for index, number in enumerate(numbers.tolist())}
