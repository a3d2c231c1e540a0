"""Whether objects that were built again from their source equal a notebook's live ones."""

import copyreg
from collections.abc import Iterable
from functools import cached_property
from types import (
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any

SCALARS = (type(None), bool, int, float, complex, str, bytes, range)
# Python's own records, which vary with a definition's place or fill as it is used.
_BOOKKEEPING = {
    *("__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"),
    *("__annotations__", "__annotations_cache__", "__annotate_func__", "__annotate__"),
}


class Differs(Exception):
    """Its argument is the path to the first difference, such as `Net.scale`."""


class Comparison:
    def __init__(self, namespace: dict[str, Any], codes: set[CodeType]) -> None:
        """`codes` is what the copied definitions compile to, in their own cells."""
        self._namespace, self._codes = namespace, codes
        self._copies: dict[int, object] = {}
        self._originals: dict[int, object] = {}

    def check(self, live: Any, copy: Any, path: str) -> None:
        if live is copy:
            return
        if not isinstance(live, type):
            self.check(type(live), type(copy), path)
        if type(live) in SCALARS:
            _require(repr(live) == repr(copy), path)
        elif not self._is_paired(live, copy, path):
            theirs, ours = self._parts(live, path), self._parts(copy, path)
            for key in [*theirs, *ours]:
                where = path if key.startswith(("_", "<")) else f"{path}.{key}"
                _require(key in theirs and key in ours, where)
                self.check(theirs[key], ours[key], where)
            if isinstance(live, FunctionType) and live.__code__ is not copy.__code__:
                is_copied = live.__code__ in self._codes and live.__globals__ is self._namespace
                is_generated = live.__code__.co_filename.startswith("<string")  # by dataclasses
                _require(is_copied or (is_generated and live.__code__ == copy.__code__), path)

    def _is_paired(self, live: object, copy: object, path: str) -> bool:
        """Two names for one list or class must stay two names for one."""
        if id(live) in self._copies and self._copies[id(live)] is copy:
            return True
        if isinstance(live, type | list | dict | set):
            _require(id(live) not in self._copies and id(copy) not in self._originals, path)
        self._copies[id(live)], self._originals[id(copy)] = copy, live
        return False

    def _parts(self, value: Any, path: str) -> dict[str, Any]:
        match value:
            case type():
                _require(value.__module__ == self._namespace["__name__"], path)
                parts = {"<kind>": (type(value), value.__qualname__, value.__bases__)}
                return parts | _attributes(value)
            case FunctionType():
                code = value.__code__
                return _attributes(value) | {
                    "<code>": (value.__name__, code.co_qualname, code.co_varnames, code.co_names),
                    "<defaults>": (value.__defaults__, value.__kwdefaults__),
                    "<closure>": value.__closure__,
                }
            case CellType():
                return _numbered([] if value == CellType() else [value.cell_contents])
            case staticmethod() | classmethod():
                return _numbered([value.__func__])
            case property():
                return _numbered([value.fget, value.fset, value.fdel])
            case cached_property():
                return _numbered([value.func])
            case GetSetDescriptorType() | MemberDescriptorType():
                return _numbered([value.__name__])
            case ModuleType():
                raise Differs(path)
        if type(value) in (dict, MappingProxyType):
            return _numbered(part for item in value.items() for part in item)
        if type(value) in (list, tuple):
            return _numbered(value)
        if type(value) in (set, frozenset):
            return _numbered(sorted(value, key=repr))
        reducer = copyreg.dispatch_table.get(type(value))
        try:  # Compare all that pickle would keep of it.
            recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            raise Differs(path) from None
        if isinstance(recipe, str):
            return {"<name>": recipe} | _attributes(value)
        return _numbered([*recipe[:3], *(tuple(items or ()) for items in recipe[3:5])])


def _attributes(value: object) -> dict[str, Any]:
    members = getattr(value, "__dict__", {})
    return {str(key): each for key, each in members.items() if key not in _BOOKKEEPING}


def _numbered(parts: Iterable[object]) -> dict[str, Any]:
    return {f"<{index}>": part for index, part in enumerate(parts)}


def _require(is_same: bool, path: str) -> None:
    if not is_same:
        raise Differs(path)
