"""Where the rules are kept."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
COMPOSITES: dict[Any, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[F], F]:
    """Name operations as `add`, which covers `add_` too, or one overload as `max.dim`."""

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def instead_of(*originals: Any) -> Callable[[F], F]:
    """Trace this function wherever a step calls one of torch's `originals`."""

    def register(function: F) -> F:
        COMPOSITES.update(dict.fromkeys(originals, function))
        return function

    return register
