"""Making batches of a data set's examples, passing them to a model, and reading its outputs."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ablate.errors import InputError, suggest
from ablate.interfaces import Batch

TARGET_NAMES = ("labels", "label", "targets", "target", "y")


class Examples(Batch):
    """A batch from a data set. Its `inputs` are a tensor, tuple or dict; `targets` may be empty."""

    __slots__ = ()

    @classmethod
    def of(cls, batch: Batch) -> "Examples":
        """Return `batch` as `Examples`, in case a probe has made a plain `Batch` of it."""
        return batch if isinstance(batch, cls) else cls(*batch)

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Examples":
        return Examples(_mapped(self.inputs, change), _mapped(self.targets, change))

    def to(self, device: torch.device | str) -> "Examples":
        return self if str(device) == "cpu" else self.mapped(lambda each: each.to(device))

    @property
    def has_targets(self) -> bool:
        return not isinstance(self.targets, Tensor) or self.targets.numel() > 0

    @property
    def size(self) -> int:
        counted = self.targets if self.has_targets else self.inputs
        return len(next(tensors_of(counted)) if isinstance(counted, Mapping | tuple) else counted)


def stack(examples: Sequence[Any]) -> Any:
    """Collate examples as torch does, but with a list of numbers as one vector."""
    first = examples[0]
    if isinstance(first, Mapping):
        return {key: stack([each[key] for each in examples]) for key in first}
    if is_record(first):
        return tuple(stack(column) for column in zip(*examples, strict=True))
    if not isinstance(first, list | Tensor | np.ndarray | np.generic | Number):
        return list(examples)
    try:
        if isinstance(first, Tensor):
            return torch.stack(list(examples))
        array = np.asarray(examples)
    except (RuntimeError, ValueError):
        raise InputError(
            "The examples differ in shape, so they make no batch. Give them one length, or set "
            "task.collate to a function that pads them."
        ) from None
    return torch.from_numpy(array) if array.dtype.kind in "biuf" else list(examples)


def is_record(example: Any) -> bool:
    """Return whether an example is a tuple or a list of several things, and not one vector."""
    return isinstance(example, tuple) or (isinstance(example, list) and not _holds_numbers(example))


def target_key(example: Mapping[str, Any], target: str | None) -> str | None:
    return target or next((each for each in TARGET_NAMES if each in example), None)


def _holds_numbers(values: list[Any]) -> bool:
    """Return whether a list is a vector or matrix, and not an example such as `[[0.5], 3]`."""
    if values and all(isinstance(each, list) for each in values):
        return _holds_numbers(values[0])
    return all(isinstance(each, Number) for each in values)


def as_batch(collated: Any, target: str | None) -> Examples:
    """Split collated examples into inputs and targets: a tuple's last item, or a dict's label."""
    inputs: Any = collated
    targets: Any = torch.empty(0)
    if isinstance(collated, Mapping):
        inputs = dict(collated)
        if target is not None and target not in inputs:
            raise InputError(
                f"task.target: the examples have no {target}. {suggest(target, inputs)}"
            )
        if name := target_key(inputs, target):
            targets = inputs.pop(name)
    elif isinstance(collated, tuple | list) and len(collated) > 1:
        *others, targets = collated
        inputs = others[0] if len(others) == 1 else tuple(others)
    elif isinstance(collated, tuple | list):
        (inputs,) = collated
    inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
    return Examples(inputs, targets).mapped(_in_default_precision)


def _in_default_precision(tensor: Tensor) -> Tensor:
    """Convert float64, which NumPy and Python give, to torch's default type."""
    return tensor.to(torch.get_default_dtype()) if tensor.dtype == torch.float64 else tensor


def _mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Mapping):
        return {key: _mapped(item, change) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_mapped(item, change) for item in value)
    return value


def tensors_of(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_of(item)


class ModelCaller:
    """Calls a model on a batch, matching the inputs and any targets to `forward`'s parameters.

    `wants_loss` says whether the model computes its own loss. None detects that from the model.
    """

    def __init__(self, model: nn.Module, target: str | None, *, wants_loss: bool | None) -> None:
        every = inspect.signature(model.forward).parameters.values()
        named = [each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self.names = [each.name for each in named]
        self._required = [each.name for each in named if each.default is each.empty]
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in every)
        self._target_names = [each for each in (target, *TARGET_NAMES) if each in self.names[1:]]
        self._wants_loss = wants_loss

    def __call__(self, model: nn.Module, batch: Batch) -> Any:
        batch = Examples.of(batch)
        inputs: Any = batch.inputs
        arguments = inputs if isinstance(inputs, tuple) else (inputs,)
        keywords: dict[str, Any] = {}
        if isinstance(inputs, dict):
            arguments, keywords = self._by_name(inputs)
        name = self._place_of_targets(len(arguments), keywords) if batch.has_targets else None
        outputs = model(*arguments, **keywords | ({name: batch.targets} if name else {}))
        is_up_to_model = self._wants_loss is None and batch.has_targets
        if is_up_to_model and bool(name) != (read_outputs(outputs).loss is not None):
            doubt = (
                f"takes {name} but returns no loss"
                if name
                else "returns a scalar without seeing the targets"
            )
            raise InputError(f"The model {doubt}. Set task.loss, to a loss's name or to model.")
        return outputs

    def _place_of_targets(self, arguments: int, keywords: Mapping[str, Any]) -> str | None:
        free = [name for name in self.names[arguments:] if name not in keywords]
        named = [name for name in self._target_names if name in free]
        if needed := [name for name in free if name in self._required]:
            return needed[0] if needed[0] in named or self._wants_loss else None
        if named and self._wants_loss is not False:
            return named[0]
        return "labels" if self._wants_loss and self._takes_any else None

    def left_out(self, batch: Batch) -> list[str]:
        """Return the keys of the batch's inputs that the model's `forward` does not take."""
        inputs: Any = batch.inputs
        if not isinstance(inputs, dict):
            return []
        arguments, keywords = self._by_name(inputs)
        given = {id(each) for each in arguments}
        unused = (k for k, value in inputs.items() if k not in keywords and id(value) not in given)
        return [] if id(inputs) in given else list(unused)

    def unnamed(self, batch: Batch) -> list[str]:
        """Return the names of the batch's tensors that only `forward`'s `**kwargs` take."""
        inputs: Any = batch.inputs
        keywords = self._by_name(inputs)[1] if isinstance(inputs, dict) else {}
        return [name for name in keywords if name not in self.names]

    def _by_name(self, inputs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        tensors = {name: each for name, each in inputs.items() if isinstance(each, Tensor)}
        keywords = {name: each for name, each in inputs.items() if name in self.names}
        lacks = [n for n in self._required if n not in keywords and n not in self._target_names]
        if lacks == self.names[:1] and not keywords and len(tensors) == 1:
            return tuple(tensors.values()), {}  # such as an `image` for `forward(x)`
        if lacks == ["batch"] == self.names[:1]:
            return (inputs,), {}
        keywords |= tensors if self._takes_any else {}
        if lacks or not keywords:
            raise InputError(
                f"The model's forward takes {', '.join(self.names[:6]) or 'no named input'}, and "
                f"the examples have {', '.join(inputs)}. Give them the same names."
            )
        return (), keywords


class ModelOutputs(NamedTuple):
    predictions: Any  # such as logits; None if the model gave only a loss
    loss: Tensor | None


def read_outputs(outputs: Any) -> ModelOutputs:
    """Split a model's outputs into predictions and its own loss: `loss`, or its only scalar."""
    if isinstance(outputs, Tensor):
        return ModelOutputs(outputs, None) if outputs.ndim else ModelOutputs(None, outputs)
    if isinstance(outputs, Mapping):
        named = dict(outputs)
    else:
        named = {name: getattr(outputs, name, None) for name in ("loss", "logits")}
    loss, predictions = named.pop("loss", None), named.get("logits")
    parts = outputs if isinstance(outputs, tuple | list) else list(named.values())
    tensors = [each for each in parts if isinstance(each, Tensor)]
    scalars = [each for each in tensors if each.ndim == 0]
    if loss is None and isinstance(outputs, tuple | list) and len(scalars) == 1:
        loss = scalars[0]
    if predictions is None:
        predictions = next((each for each in tensors if each.ndim), None)
    return ModelOutputs(predictions, loss)
