"""From a data set's examples to a batch of inputs and targets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ablate.errors import InputError, suggest
from ablate.interfaces import Batch

TARGET_NAMES = ("labels", "label", "targets", "target", "y")


class Examples(Batch):
    """Its `inputs` are a tensor, a tuple or a dict. Its `targets` are empty if it has none."""

    __slots__ = ()

    @classmethod
    def of(cls, batch: Batch) -> "Examples":
        """A probe may have made a plain batch of it."""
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
    """As torch's default, but a list of numbers is a vector, as in Hugging Face's data sets."""
    first = examples[0]
    if isinstance(first, Mapping):
        return {key: stack([each[key] for each in examples]) for key in first}
    is_vector = isinstance(first, list) and _holds_numbers(first)
    if isinstance(first, tuple | list) and not is_vector:
        return tuple(stack(column) for column in zip(*examples, strict=True))
    if not is_vector and not isinstance(first, Tensor | np.ndarray | np.generic | Number):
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


def _holds_numbers(values: list[Any]) -> bool:
    """An example such as `[[0.5, 0.1], 3]` is an input and its target, and not a vector."""
    if values and all(isinstance(each, list) for each in values):
        return _holds_numbers(values[0])
    return all(isinstance(each, Number) for each in values)


def as_batch(collated: Any, target: str | None) -> Examples:
    """The target is the last of a tuple, or the entry of a dict with a target's name."""
    inputs: Any = collated
    targets: Any = torch.empty(0)
    if isinstance(collated, Mapping):
        inputs = dict(collated)
        if target is not None and target not in inputs:
            raise InputError(
                f"task.target: the examples have no {target}. {suggest(target, inputs)}"
            )
        if name := target or next((each for each in TARGET_NAMES if each in inputs), None):
            targets = inputs.pop(name)
    elif isinstance(collated, tuple | list) and len(collated) > 1:
        *others, targets = collated
        inputs = others[0] if len(others) == 1 else tuple(others)
    elif isinstance(collated, tuple | list):
        (inputs,) = collated
    inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
    return Examples(inputs, targets).mapped(_in_default_precision)


def _in_default_precision(tensor: Tensor) -> Tensor:
    """NumPy and Python give doubles, which a model's weights seldom are."""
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
