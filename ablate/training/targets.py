"""Finding a `_target_` and checking its options: its signature is their schema."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, cast, get_type_hints

from hydra.utils import instantiate
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json
from torch import nn

from ablate.config.run import targets_in
from ablate.config.schema import explain, refuse_unknown
from ablate.errors import InputError, suggest

_HYDRAS = ("_target_", "_partial_", "_args_", "_convert_", "_recursive_")
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def prepare(
    target: str, options: Mapping[str, Any], prefix: str, *, skip_first: bool = False
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Return `target` and its checked options. `skip_first` leaves one argument to the caller."""
    function = locate(target)
    if "_args_" in options:  # Hydra's key for positional arguments
        arguments = _typed(options["_args_"], None, f"{prefix}_args_")
        others = {key: value for key, value in options.items() if key != "_args_"}
        return partial(function, *arguments), _typed(others, None, prefix)
    lineage = _lineage(function)
    if not (lineage and _takes_any_keyword(lineage[-1])):
        known = [each.name for ancestor in lineage for each in _parameters(ancestor)]
        refuse_unknown(options, known[skip_first:], prefix)
    for parameter in _parameters(lineage[0])[skip_first:] if lineage else ():
        if parameter.default is parameter.empty and parameter.name not in options:
            raise InputError(f"{target} needs {prefix}{parameter.name}. Set it.")
    hints = {name: hint for each in reversed(lineage) for name, hint in _type_hints(each).items()}
    return function, {
        name: _typed(value, hints.get(name), prefix + name) for name, value in options.items()
    }


def built(setting: Any, key: str) -> Any:
    """Return the object that a setting with a `_target_` describes."""
    _check_inner(setting, key)
    return instantiate({"value": setting}, _convert_="all")["value"]


def accepts(target: str, name: str) -> bool:
    lineage = _lineage(locate(target))
    return names(target, name) or bool(lineage and _takes_any_keyword(lineage[-1]))


def names(target: str, name: str) -> bool:
    lineage = _lineage(locate(target))
    return any(each.name == name for ancestor in lineage for each in _parameters(ancestor))


def as_function(setting: Any) -> Any:
    """Have `{_target_: f}` stand for f itself, if f lacks arguments, and not for its result."""
    if not isinstance(setting, dict) or "_target_" not in setting:
        return setting
    function = locate(setting["_target_"])
    if isinstance(function, type) or "_args_" in setting:
        return setting
    lacks = any(p.default is p.empty and p.name not in setting for p in _parameters(function))
    return {"_partial_": True} | setting if lacks else setting


def defaults_of(target: str) -> dict[str, Any]:
    return {
        each.name: each.default
        for ancestor in reversed(_lineage(locate(target)))
        for each in _parameters(ancestor)
        if each.default is not each.empty
    }


def locate(target: str) -> Callable[..., Any]:
    """Import the longest start of `target` that is a module, and look up the rest in it."""
    package, *attributes = target.split(".")
    found, path = _imported(package), package
    if found is None:
        raise InputError(
            f"Cannot find {package}, the module of {target}. Put it beside the study file."
        )
    for name in attributes:
        is_last = f"{path}.{name}" == target
        # A package may hold a function with the name of the submodule that it came from.
        submodule = (
            _imported(f"{path}.{name}") if hasattr(found, "__path__") and not is_last else None
        )
        inner = submodule or getattr(found, name, None)
        if inner is None or (is_last and not callable(inner)):
            known = [each for each in dir(found) if not each.startswith("_")]
            raise InputError(f"{path} has no {name}. {suggest(name, known)}")
        found, path = inner, f"{path}.{name}"
    return cast(Callable[..., Any], found)


def _imported(name: str) -> object:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise  # an import inside the user's module, which keeps its traceback
        return None


def _lineage(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """The function, or a class's constructor and those that it hands its `**options` on to."""
    if not isinstance(function, type):
        return [function]
    constructors = []
    for ancestor in function.__mro__:
        if "__init__" in vars(ancestor) and ancestor not in (object, nn.Module):
            constructors.append(vars(ancestor)["__init__"])
            if not _takes_any_keyword(constructors[-1]):
                break
    return constructors


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(function).parameters.values())
    if getattr(function, "__name__", None) == "__init__":
        del parameters[:1]  # the instance, under whatever name
    return [each for each in parameters if each.kind not in _VARIADIC]


def _takes_any_keyword(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(each.kind is each.VAR_KEYWORD for each in parameters)


def _type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(function, include_extras=True)
    except NameError:  # It names a type that is imported only for type checkers.
        return {}


def _check_inner(value: Any, key: str) -> None:
    """Refuse an inner `_target_` or option that is misspelt. Hydra would give a traceback."""
    if isinstance(value, dict) and isinstance(target := value.get("_target_"), str):
        function, known = locate(target), None
        with suppress(ValueError):  # A compiled function may have no signature.
            lineage = _lineage(function)
            if lineage and not _takes_any_keyword(lineage[-1]) and not _has_own_new(function):
                known = [each.name for ancestor in lineage for each in _parameters(ancestor)]
        if known is not None:
            refuse_unknown([name for name in value if name not in _HYDRAS], known, f"{key}.")
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            _check_inner(item, f"{key}.{name}")


def _has_own_new(function: object) -> bool:
    return isinstance(function, type) and inspect.isfunction(function.__new__)


def _typed(value: Any, hint: Any, key: str) -> Any:
    if any(targets_in(value)):
        return built(value, key)
    if hint is None:
        return value
    try:
        adapter = TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True))
        # As JSON, a list may fill a tuple and text a Path, but text never fills a number.
        return adapter.validate_json(to_json(value), strict=True)
    except ValidationError as error:
        raise InputError(explain(error, f"{key}.")) from None
    except (PydanticUserError, PydanticSerializationError):
        return value
