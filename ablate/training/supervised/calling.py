"""Handing a batch to a model's `forward`, and reading what it returns."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from ablate.errors import InputError
from ablate.interfaces import Batch
from ablate.training.supervised.examples import TARGET_NAMES, Examples


class Caller:
    """Calls a model as its signature asks. It gets the targets only to compute its own loss."""

    def __init__(self, model: nn.Module, target: str | None, *, wants_loss: bool | None) -> None:
        """`wants_loss` is None if that is up to the model."""
        every = inspect.signature(model.forward).parameters.values()
        named = [each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self._names = [each.name for each in named]
        self._required = [each.name for each in named if each.default is each.empty]
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in every)
        self._target_names = [each for each in (target, *TARGET_NAMES) if each in self._names[1:]]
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
        free = [name for name in self._names[arguments:] if name not in keywords]
        named = [name for name in self._target_names if name in free]
        if needed := [name for name in free if name in self._required]:
            return needed[0] if needed[0] in named or self._wants_loss else None
        if named and self._wants_loss is not False:
            return named[0]
        return "labels" if self._wants_loss and self._takes_any else None

    def left_out(self, batch: Batch) -> list[str]:
        """Return the names of the batch's tensors that the model does not get."""
        inputs: Any = batch.inputs
        if not isinstance(inputs, dict):
            return []
        arguments, keywords = self._by_name(inputs)
        unused = (k for k, v in inputs.items() if isinstance(v, Tensor) and k not in keywords)
        return [] if arguments else list(unused)

    def _by_name(self, inputs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        tensors = {name: each for name, each in inputs.items() if isinstance(each, Tensor)}
        keywords = {name: each for name, each in inputs.items() if name in self._names}
        lacks = [n for n in self._required if n not in keywords and n not in self._target_names]
        if lacks == self._names[:1] and not keywords and len(tensors) == 1:
            return tuple(tensors.values()), {}  # such as an `image` for `forward(x)`
        if lacks == ["batch"] == self._names[:1]:
            return (inputs,), {}
        keywords |= tensors if self._takes_any else {}
        if lacks or not keywords:
            raise InputError(
                f"The model's forward takes {', '.join(self._names[:6]) or 'no named input'}, and "
                f"the examples have {', '.join(inputs)}. Give them the same names."
            )
        return (), keywords


class Returned(NamedTuple):
    predictions: Any  # such as logits; None if the model gave only a loss
    loss: Tensor | None


def read_outputs(outputs: Any) -> Returned:
    """A model's own loss is named `loss`, or else is the one scalar that it returns."""
    if isinstance(outputs, Tensor):
        return Returned(outputs, None) if outputs.ndim else Returned(None, outputs)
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
    return Returned(predictions, loss)
