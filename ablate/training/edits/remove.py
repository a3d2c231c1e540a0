"""What stands in for a removed module."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ablate.interfaces import Batch

_MACHINERY = vars(nn.Module()).keys()
_PLAIN = (bool, int, float, str, type(None))
# Of torch's own modules, these may return more than one tensor.
_RETURN_SEVERAL = (nn.RNNBase, nn.LSTMCell, nn.MultiheadAttention, nn.Sequential)


class _Argument(NamedTuple):
    """A place in an output that is filled with one of the call's arguments."""

    place: int | str  # its position or keyword


class _Nest(NamedTuple):
    kind: Any  # the class of a tuple, list or dictionary
    parts: dict[Any, Any]


_Arguments = dict[int | str, Any]
_INPUT = _Argument(0)


class Removed(nn.Module):
    """Returns its first argument, in the form in which the removed module returned its result.

    It keeps that module's plain attributes, since parents read them, and none of its weights, so
    that a parent which computes with those fails and cannot ignore the removal.
    """

    def __init__(self, old: nn.Module, form: object = _INPUT) -> None:
        super().__init__()
        plain = {name: value for name, value in vars(old).items() if _is_plain(value)}
        hollow = {name: Removed(child) for name, child in old.named_children()}
        # Past `__setattr__`, which would list the hollow parts among the model's modules.
        vars(self).update({k: v for k, v in (plain | hollow).items() if k not in _MACHINERY})
        if is_dropout(old):  # Fused attention reads a dropout's rate, and never calls it.
            self.p = 0.0
        self._form = form

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return _filled(self._form, _arguments(args, kwargs))


def is_dropout(module: nn.Module) -> bool:
    return isinstance(module, nn.modules.dropout._DropoutNd)


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else isinstance(value, _PLAIN)


def _arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Arguments:
    tensors = [each for each in kwargs.values() if isinstance(each, Tensor)]
    return dict([*enumerate(args or tensors[:1]), *kwargs.items()])


def _filled(form: object, arguments: _Arguments) -> Any:
    if isinstance(form, _Argument):
        value = arguments.get(form.place)
        # A copy, or an in-place ReLU after it would also change what a skip connection carries.
        return value.clone() if isinstance(value, Tensor) else value
    if not isinstance(form, _Nest):
        return None if form is None else arguments[0].new_zeros(())
    parts = {key: _filled(part, arguments) for key, part in form.parts.items()}
    if issubclass(form.kind, dict):
        return form.kind(**parts)
    return getattr(form.kind, "_make", form.kind)(parts.values())


def _form_of(output: object, arguments: _Arguments) -> object:
    if not _is_nest(output) or _is_nest(arguments.get(0)):
        return _INPUT
    parts = {
        key: _source_of(part, position, arguments) if position else _INPUT
        for position, (key, part) in enumerate(_items(output))
    }
    return _Nest(type(output), parts)


def _source_of(part: object, position: int, arguments: _Arguments) -> object:
    """Find the argument that a further result hands on, as T5's position bias, or updates."""
    for place, argument in arguments.items():
        if argument is part and part is not None:
            return _Argument(place)
    return _Argument(position) if _is_alike(part, arguments.get(position)) else _blank(part)


def _blank(part: object) -> object:
    if _is_nest(part):
        return _Nest(type(part), {key: _blank(inner) for key, inner in _items(part)})
    return 0 if isinstance(part, Tensor) and part.ndim == 0 else None  # an auxiliary loss


def _is_alike(first: object, second: object) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first.shape == second.shape
    return _is_nest(first) and type(first) is type(second)


def _is_nest(value: object) -> bool:
    return isinstance(value, tuple | list | dict)


def _items(nest: Any) -> Iterable[tuple[Any, Any]]:
    return nest.items() if isinstance(nest, dict) else enumerate(nest)


@torch.no_grad()
def forms_of(
    modules: Iterable[nn.Module], network: nn.Module, sample: Callable[[], Batch]
) -> dict[nn.Module, object]:
    """Find what each module returns, by running `network` if one of them leaves a doubt."""
    forms: dict[nn.Module, object] = dict.fromkeys(modules, _INPUT)
    unseen = {module for module in forms if not _returns_one_tensor(module)}
    if not unseen:
        return forms

    def note(module: nn.Module, args: Any, kwargs: Any, output: object) -> None:
        forms[module] = _form_of(output, _arguments(args, kwargs))
        unseen.discard(module)

    with ExitStack() as undo:
        for module in unseen:
            undo.enter_context(module.register_forward_hook(note, with_kwargs=True))
        for module in network.modules():
            undo.callback(partial(setattr, module, "training", module.training))
        batch = sample()
        # The model may work only once it is edited. If not, the preflight check says so.
        with suppress(Exception):
            network.eval()(batch)
        if unseen:  # Some are used only in training.
            buffers = [(each, each.clone()) for each in network.buffers()]
            with suppress(Exception):
                network.train()(batch)
            for buffer, before in buffers:
                if not torch.equal(buffer, before):
                    buffer.copy_(before)
    return forms


def _returns_one_tensor(module: nn.Module) -> bool:
    is_torchs = type(module).__module__.startswith("torch.nn.")
    gives_more = isinstance(module, _RETURN_SEVERAL) or getattr(module, "return_indices", False)
    return is_torchs and not gives_more
