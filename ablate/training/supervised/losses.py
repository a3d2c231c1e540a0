"""The losses that have a name, and the shapes that each expects."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from torch import Tensor, nn
from torch.nn import functional

from ablate.errors import InputError

Kind = Literal["classes", "labels", "values"]  # one of several, each yes or no, or numbers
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


def kind_of(loss: object) -> Kind | None:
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
    """Refuse what the loss would crash on, or worse, accept."""
    highest = predictions.shape[1] - 1 if kind == "classes" else 1
    if kind != "values" and len(outside := targets[(targets < 0) | (targets > highest)]):
        raise InputError(
            f"A target is {outside[0].item():g}, and the model's outputs allow 0 to {highest}. "
            "Number the classes from 0, with an output for each."
        )


def is_classification(predictions: Any, targets: Any) -> bool:
    """Whether the shapes alone say so. Tokens' labels may be shifted, so they never do."""
    if not isinstance(predictions, Tensor) or not isinstance(targets, Tensor):
        return False
    is_one_each = predictions.ndim == 2 and targets.shape == predictions.shape[:1]
    return is_one_each and predictions.shape[1] > 1 and not targets.is_floating_point()


def aligned(kind: Kind, predictions: Any, targets: Any) -> tuple[Tensor, Tensor]:
    """Return both as [items, columns], but classes' numbers as [items]. Nothing is broadcast."""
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
    """For a function of the user's, in which [batch, 1] less [batch] would be [batch, batch]."""
    are_tensors = isinstance(predictions, Tensor) and isinstance(targets, Tensor)
    if are_tensors and _differ_only_by_ones(predictions, targets):
        return predictions.reshape(targets.shape)
    return predictions


def _differ_only_by_ones(first: Tensor, second: Tensor) -> bool:
    return [n for n in first.shape if n != 1] == [n for n in second.shape if n != 1]


def _by_class(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Classes come last in a sequence, and second in an image, where the shapes allow either."""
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


def weight_of(loss: object, targets: Any, examples: int) -> float:
    """Return what a batch's mean loss was divided by, so that batches' means can be joined."""
    if not isinstance(targets, Tensor):
        return examples
    is_by_class = kind_of(loss) == "classes" or (loss is None and targets.ndim > 1)
    if not is_by_class or targets.is_floating_point() or not targets.numel():
        return examples
    counted = targets[targets != option_of(loss, "ignore_index", IGNORED)].long()
    weights = option_of(loss, "weight")
    return len(counted) if weights is None else float(weights.to(counted.device)[counted].sum())
