"""Whether a module still does only what the kernel implements of its class."""

import ast
import inspect
from collections.abc import Collection, Iterator
from typing import TypeGuard

from torch import nn


class Covered:
    """The methods and attributes `names` of a class, as they are written in its source.

    Whatever else those methods take from `self` is unknown to the kernel, and must be off.
    """

    def __init__(self, plain: type[nn.Module], names: Collection[str]) -> None:
        self._methods = {name: vars(plain)[name] for name in names if name in vars(plain)}
        module = ast.parse(inspect.getsource(inspect.getmodule(plain) or plain))
        (source,) = (n for n in module.body if getattr(n, "name", "") == plain.__name__)
        methods = [n for n in ast.iter_child_nodes(source) if getattr(n, "name", "") in names]
        self._unknown = sorted({name for method in methods for name in _unknown(method, names)})
        options = inspect.signature(plain).parameters
        # The kernel matches the default, so it cannot turn off what is on by default.
        self._on_by_default = {name for name in options if not _is_off(options[name].default)}

    def obstacle(self, module: nn.Module) -> str | None:
        """Name the first thing in `module` that the kernel would ignore."""
        kind, own = type(module), vars(module)
        for name, method in self._methods.items():
            if name in own or getattr(kind, name) is not method:
                return f"{kind.__name__}'s own {name}()"
        for name in self._unknown:
            if name in self._on_by_default or not _is_off(getattr(module, name, None)):
                return f"{kind.__name__}'s {name}"
        return None


def _is_off(value: object) -> bool:
    return value is False or value is None


def _unknown(node: ast.AST, known: Collection[str]) -> Iterator[str]:
    """Yield each other `self.name` under `node`, less those that only an unknown switch reaches."""
    children = list(ast.iter_child_nodes(node))
    if _is_unknown(node, known):
        yield node.attr
    elif isinstance(node, ast.If) and _is_unknown(node.test, known):
        children = [node.test, *node.orelse]
    elif isinstance(node, ast.IfExp) and _is_unknown(node.test, known):
        children = [node.test, node.orelse]
    for child in children:
        yield from _unknown(child, known)


def _is_unknown(node: ast.AST, known: Collection[str]) -> TypeGuard[ast.Attribute]:
    if not isinstance(node, ast.Attribute) or node.attr in known:
        return False
    return isinstance(node.value, ast.Name) and node.value.id == "self"
