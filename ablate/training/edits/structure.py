"""Removing and replacing modules, and adapting the Transformers and lazy layers around them."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from ablate.config.edits import Edit
from ablate.errors import InputError, suggest, summarise
from ablate.interfaces import Batch
from ablate.training.edits.matching import EditRefused, Modules, modules_of, owners, put
from ablate.training.targets import locate, prepare
from ablate.training.tasks import Network

_MACHINERY = vars(nn.Module()).keys()
_PLAIN = (bool, int, float, str, type(None))
# Of torch's own modules, these may return more than one tensor.
_RETURN_SEVERAL = (nn.RNNBase, nn.LSTMCell, nn.MultiheadAttention, nn.Sequential)
_GIVEN_THE_MODULE = ("old", "module")
_REFERENCE = re.compile(r"old(\.\w+)+")


class _FromArgument(NamedTuple):
    """Tells a removed module's stand-in to return its argument `place` as one output item."""

    place: int | str  # its position or keyword


class _Container(NamedTuple):
    kind: Any  # the class of a tuple, list or dictionary
    parts: dict[Any, Any]


_Arguments = dict[int | str, Any]
_INPUT = _FromArgument(0)


class Removed(nn.Module):
    """Stands in for a removed module: returns its input, in the form of that module's output.

    It keeps that module's plain attributes, since parents read them, and none of its weights, so
    that a parent which computes with those fails and cannot ignore the removal. With `gives_zeros`
    it returns zeros of its input's shape, which is what dropping a residual branch needs.
    """

    def __init__(self, old: nn.Module, form: object = _INPUT, *, gives_zeros: bool = False) -> None:
        super().__init__()
        plain = {name: value for name, value in vars(old).items() if _is_plain(value)}
        hollow = {name: Removed(child) for name, child in old.named_children()}
        # Past `__setattr__`, which would list the hollow parts among the model's modules.
        vars(self).update({k: v for k, v in (plain | hollow).items() if k not in _MACHINERY})
        if is_dropout(old):  # Fused attention reads a dropout's rate, and never calls it.
            self.p = 0.0
        self._form, self.gives_zeros = form, gives_zeros

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        arguments = _arguments(args, kwargs)
        if self.gives_zeros:
            arguments[0] = torch.zeros_like(arguments[0])
        return _filled(self._form, arguments)


def is_dropout(module: nn.Module) -> bool:
    return isinstance(module, nn.modules.dropout._DropoutNd)


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else isinstance(value, _PLAIN)


def _arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Arguments:
    tensors = [each for each in kwargs.values() if isinstance(each, Tensor)]
    return dict([*enumerate(args or tensors[:1]), *kwargs.items()])


def _filled(form: object, arguments: _Arguments) -> Any:
    if isinstance(form, _FromArgument):
        value = arguments.get(form.place)
        # A copy, or an in-place ReLU after it would also change what a skip connection carries.
        return value.clone() if isinstance(value, Tensor) else value
    if not isinstance(form, _Container):
        return None if form is None else arguments[0].new_zeros(())
    parts = {key: _filled(part, arguments) for key, part in form.parts.items()}
    if issubclass(form.kind, dict):
        return form.kind(**parts)
    return getattr(form.kind, "_make", form.kind)(parts.values())


def _form_of(output: object, arguments: _Arguments) -> object:
    if not _is_container(output) or _is_container(arguments.get(0)):
        return _INPUT
    parts = {
        key: _source_of(part, position, arguments) if position else _INPUT
        for position, (key, part) in enumerate(_items(output))
    }
    return _Container(type(output), parts)


def _source_of(part: object, position: int, arguments: _Arguments) -> object:
    """Decide what a removed module's stand-in returns for the item `part` of its output.

    That is a marker of the matching forward argument, or else a blank value.
    """
    for place, argument in arguments.items():
        if argument is part and part is not None:
            return _FromArgument(place)
    return _FromArgument(position) if _is_alike(part, arguments.get(position)) else _blank(part)


def _blank(part: object) -> object:
    if _is_container(part):
        return _Container(type(part), {key: _blank(inner) for key, inner in _items(part)})
    return 0 if isinstance(part, Tensor) and part.ndim == 0 else None  # an auxiliary loss


def _is_alike(first: object, second: object) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first.shape == second.shape
    return _is_container(first) and type(first) is type(second)


def _is_container(value: object) -> bool:
    return isinstance(value, tuple | list | dict)


def _items(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, dict) else enumerate(container)


def output_forms(
    modules: Iterable[nn.Module], network: Network, sample: Callable[[], Batch]
) -> dict[nn.Module, object]:
    """Return the structure of each module's output (tensor, tuple ...), for `Removed` to mimic."""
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
        # The model may work only once it is edited. If not, the preflight check says so.
        network.dry_run(sample(), lambda: not unseen, Exception)
    return forms


def _returns_one_tensor(module: nn.Module) -> bool:
    is_torchs = type(module).__module__.startswith("torch.nn.")
    gives_more = isinstance(module, _RETURN_SEVERAL) or getattr(module, "return_indices", False)
    return is_torchs and not gives_more


def replacement(edit: Edit, path: str, old: nn.Module) -> nn.Module:
    """Build the module that a `replace` edit puts at `path`, in place of `old`."""
    target = edit.replacement["_target_"]
    try:
        named = inspect.signature(locate(target)).parameters
        options = {
            key: _with_references(v, old)
            for key, v in edit.replacement.items()
            if key != "_target_"
        }
        given = {name: old for name in _GIVEN_THE_MODULE if name in named and name not in options}
        make, options = prepare(target, options | given, f"{edit.key}.with.")
    except InputError as error:
        raise EditRefused(f"{edit.key}, at {path}: {error}") from None
    dtypes = {each.dtype for each in old.parameters() if each.is_floating_point()}
    try:
        new = make(**options | given)
    except Exception as error:
        raise EditRefused(
            f"{edit.key} cannot build {target} in place of {path}: "
            f"{summarise(error).removesuffix('.')}. Check {edit.key}.with."
        ) from None
    if not isinstance(new, nn.Module):
        raise EditRefused(f"{edit.key}: {target} gives no torch.nn.Module. Make it return one.")
    is_special = len(dtypes) == 1 and torch.get_default_dtype() not in dtypes
    return new.to(dtypes.pop()) if is_special else new


def _with_references(value: Any, old: nn.Module) -> Any:
    """Return a replacement's option, with text such as `old.num_features` read from `old`."""
    if isinstance(value, dict):
        return {
            key: item if key == "_target_" else _with_references(item, old)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_with_references(item, old) for item in value]
    if not (isinstance(value, str) and _REFERENCE.fullmatch(value)):
        return value
    found: Any = old
    for name in value.split(".")[1:]:
        if not hasattr(found, name):
            known = [each for each in getattr(found, "__dict__", ()) if not each.startswith("_")]
            raise InputError(f"{type(found).__name__} has no {name}. {suggest(name, known)}")
        found = getattr(found, name)
    return found


class _WithoutFastPath:
    """Hooks that keep a Transformer encoder from running a fused kernel in place of its modules."""

    def __init__(self, module: nn.Module) -> None:
        self._was_enabled = True
        module.register_forward_pre_hook(self._enter)
        module.register_forward_hook(self._leave, always_call=True)

    def _enter(self, *_: object) -> None:
        self._was_enabled = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)

    def _leave(self, *_: object) -> None:
        torch.backends.mha.set_fastpath_enabled(self._was_enabled)


def disable_fast_paths(changed: Collection[str], before: Modules) -> None:
    """Turn off the fused path of each Transformer encoder around the `changed` paths."""
    for module in _parents(changed, before).values():
        if isinstance(module, nn.TransformerEncoder | nn.TransformerEncoderLayer):
            _WithoutFastPath(module)


def keep_batch_first(changed: Collection[str], before: Modules) -> None:
    """Restore `layers[0].self_attn.batch_first` if an edit lost it: Transformers read it."""
    for path, stack in _parents(changed, before).items():
        old = before.get(f"{path}.layers.0.self_attn".lstrip("."))
        if old is None or not isinstance(stack, nn.TransformerEncoder | nn.TransformerDecoder):
            continue
        first = stack.layers[0]
        if not hasattr(first, "self_attn"):
            vars(first)["self_attn"] = Removed(old)
        elif not hasattr(first.self_attn, "batch_first"):
            vars(first.self_attn)["batch_first"] = old.batch_first


def _parents(changed: Collection[str], before: Modules) -> Modules:
    return {owner: before[owner] for path in changed for owner in owners(path)}


def copy_lazy_layers(model: nn.Module) -> dict[nn.Module, nn.Module]:
    """Copy each uninitialised lazy layer, so that its size can be inferred again after edits."""
    blanks: dict[nn.Module, nn.Module] = {}
    for module in model.modules():
        if isinstance(module, LazyModuleMixin) and module.has_uninitialized_params():
            lazy: Any = filter(is_lazy, module.buffers())  # torch cannot copy these.
            memo: Any = {id(each): type(each)(dtype=each.dtype) for each in lazy}
            blanks[module] = deepcopy(module, memo)
    return blanks


def reshape_lazy_layers(
    model: nn.Module, blanks: dict[nn.Module, nn.Module], shape: Callable[[], None]
) -> None:
    """Infer the lazy layers' sizes again after edits; unchanged layers keep their weights.

    `blanks` maps each layer to an uninitialised copy, and `shape` runs a forward pass.
    """
    shaped = {path: each for path, each in modules_of(model).items() if path and each in blanks}
    for path, module in shaped.items():
        put(model, path, blanks[module])
    shape()
    for path, module in shaped.items():
        if _sizes(module) == _sizes(blanks[module]):
            put(model, path, module)


def _sizes(module: nn.Module) -> list[object]:
    tensors = (*module.parameters(), *module.buffers())
    return [None if is_lazy(each) else each.shape for each in tensors]
