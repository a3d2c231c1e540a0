"""Importing a `_target_`, and checking its options against its signature."""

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
    """Import `target`, and return it with its options checked, converted and instantiated.

    Errors name an option as `<prefix><name>`. `skip_first` leaves the first argument to the caller.
    """
    function = locate(target)
    if "_args_" in options:  # Hydra's key for positional arguments
        arguments = _typed(options["_args_"], None, f"{prefix}_args_")
        others = {key: value for key, value in options.items() if key != "_args_"}
        return partial(function, *arguments), _typed(others, None, prefix)
    constructors = _constructors(function)
    if not _takes_any_option(function):
        refuse_unknown(options, _option_names(function)[skip_first:], prefix)
    for parameter in _parameters(constructors[0])[skip_first:] if constructors else ():
        if parameter.default is parameter.empty and parameter.name not in options:
            raise InputError(f"{target} needs {prefix}{parameter.name}. Set it.")
    hints = {
        name: hint for each in reversed(constructors) for name, hint in _type_hints(each).items()
    }
    return function, {
        name: _typed(value, hints.get(name), prefix + name) for name, value in options.items()
    }


def built(setting: Any, key: str) -> Any:
    """Instantiate a nested setting that has a `_target_`. Errors call it `key`."""
    _check_inner(setting, key)
    return instantiate({"value": setting}, _convert_="all")["value"]


def accepts(target: str, name: str) -> bool:
    """Return whether `target` can be given the keyword `name`, if only through `**options`."""
    return has_parameter(target, name) or _takes_any_option(locate(target))


def has_parameter(target: str, name: str) -> bool:
    return name in _option_names(locate(target))


def as_function(setting: Any) -> Any:
    """Make `{_target_: f}` give the function f, not call it, if required arguments are missing."""
    if not isinstance(setting, dict) or "_target_" not in setting:
        return setting
    function = locate(setting["_target_"])
    if isinstance(function, type) or "_args_" in setting:
        return setting
    lacks = any(p.default is p.empty and p.name not in setting for p in _parameters(function))
    return {"_partial_": True} | setting if lacks else setting


def defaults_of(target: str) -> dict[str, Any]:
    """Return the default value of each of the target's parameters that has one."""
    return {
        each.name: each.default
        for ancestor in reversed(_constructors(locate(target)))
        for each in _parameters(ancestor)
        if each.default is not each.empty
    }


def locate(target: str) -> Callable[..., Any]:
    """Import and return the class or function that a dotted `_target_` names."""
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


def _constructors(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """Return the functions whose signatures define the options of a class or function.

    For a class, they are its `__init__` and those of the bases that get its `**kwargs`.
    """
    if not isinstance(function, type):
        return [function]
    constructors = []
    for ancestor in function.__mro__:
        if "__init__" in vars(ancestor) and ancestor not in (object, nn.Module):
            constructors.append(vars(ancestor)["__init__"])
            if not _takes_any_keyword(constructors[-1]):
                break
    return constructors


def _option_names(function: Callable[..., Any]) -> list[str]:
    return [each.name for ancestor in _constructors(function) for each in _parameters(ancestor)]


def _takes_any_option(function: Callable[..., Any]) -> bool:
    return any(map(_takes_any_keyword, _constructors(function)[-1:]))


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
    """Refuse a misspelt `_target_` or option in a nested setting, before Hydra fails on it."""
    if isinstance(value, dict) and isinstance(target := value.get("_target_"), str):
        function, known = locate(target), None
        has_own_new = isinstance(function, type) and inspect.isfunction(function.__new__)
        with suppress(ValueError):  # A compiled function may have no signature.
            if _constructors(function) and not _takes_any_option(function) and not has_own_new:
                known = _option_names(function)
        if known is not None:
            refuse_unknown([name for name in value if name not in _HYDRAS], known, f"{key}.")
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            _check_inner(item, f"{key}.{name}")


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
