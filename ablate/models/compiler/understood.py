"""The Python objects and built-in functions that guards understand. A step may use no others.

An object of a class written in Python keeps its state in attributes, which guards can follow. A
class written in C can keep it anywhere, so each is listed here or declined.
"""

import datetime
import functools
import gc
import io
import operator
import re
import threading
import types
from abc import ABC
from array import array
from collections import deque, namedtuple
from collections.abc import Callable
from contextvars import ContextVar
from decimal import Decimal
from typing import Any, Generic, ParamSpec, TypeVar
from weakref import ReferenceType

import numpy as np
import torch
from torch.nn.attention import SDPBackend

from ablate.models.compiler.reads import package_of

# Compared by value.
ATOMS: tuple[type, ...] = (type(None), int, float, complex, str, bytes, range, slice, Decimal)
ATOMS += (np.number, np.bool_, np.dtype, datetime.date, datetime.time, datetime.timedelta)
ATOMS += (torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, torch.iinfo)

# Compared by identity. Nothing in them changes, or nothing that could change a result.
FIXED: tuple[type, ...] = (
    *(types.BuiltinFunctionType, types.MethodWrapperType, types.CodeType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.ClassMethodDescriptorType),
    *(types.EllipsisType, types.NotImplementedType, types.GenericAlias, types.UnionType),
    *(TypeVar, ParamSpec, re.Pattern, operator.itemgetter, np.ufunc, type(np.sum)),
    *(type(threading.Lock()), type(threading.RLock()), type(vars(ABC)["_abc_impl"])),
    *(type(vars(namedtuple("Pair", "first"))["first"]), SDPBackend),
    *(torch.Generator, torch.jit.ScriptFunction),  # the trace sees what these do
)

# The attributes in which each holds other objects.
WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def remembered(function: Any) -> tuple[object, ...]:
    """Return the objects that an `lru_cache` of the user's keeps, and that could change."""
    if package_of(getattr(function, "__module__", None) or "") is not None:
        return ()
    # Its own table is the last dict before its attributes. A bounded one also lists each result.
    parts = [each for each in gc.get_referents(function) if each is not vars(function)]
    table = parts.pop(max(place for place, each in enumerate(parts) if type(each) is dict))
    kept = table.values() if function.cache_info().maxsize is None else parts
    changeable = (each for each in kept if not isinstance(each, (*ATOMS, type)))
    return tuple(sorted(changeable, key=id))


MEMOISED = type(functools.cache(int))

# How to open each.
BOXES: dict[type, Callable[[Any], object]] = {
    types.CellType: _contents,
    ReferenceType: ReferenceType.__call__,
    ContextVar: lambda variable: variable.get(None),
    MEMOISED: remembered,
}

_CONTAINERS = dict, list, tuple, deque, set, frozenset, types.MappingProxyType
_ARRAYS = torch._C.TensorBase, np.ndarray, array, bytearray
_NAMESPACES = type, types.ModuleType, types.FunctionType, types.SimpleNamespace, threading.local
_UNDERSTOOD = (*ATOMS, *FIXED, *WRAPPERS, *BOXES, *_CONTAINERS, *_ARRAYS, *_NAMESPACES)

# The functions and methods of these modules compute from their arguments alone, but for a few.
_PURE_MODULES = {"builtins", "math", "cmath", "operator", "itertools", "functools", "collections"}
_PURE_MODULES |= {"abc", "re", "sre", "struct", "bisect", "heapq", "weakref", "contextvars"}
_PURE_MODULES |= {"string", "statistics", "json", "warnings", "typing", "sys", "torch", "numpy"}
_IMPURE = {"print", "input", "breakpoint", "globals", "fromfile", "tofile"}
_IMPURE |= {"now", "utcnow", "today"}
_ALSO_PURE = {"get_ident", "allocate_lock", "fspath"}

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # among a type's flags


def native_base(kind: type) -> type:
    """Return the nearest of a class and its bases that is written in C."""
    return next(each for each in kind.__mro__ if each is not Generic and _is_native(each))


def _is_native(kind: type) -> bool:
    allocates = getattr(vars(kind).get("__new__"), "__self__", None) is kind
    return allocates or kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE


def is_understood(value: object) -> bool:
    """Whether guards can notice every change to an object that could change a step's result."""
    kind = native_base(type(value))
    if kind is np.ndarray:
        return not value.dtype.hasobject  # type: ignore[attr-defined]
    return kind is object or issubclass(kind, _UNDERSTOOD)


def is_pure(function: Any) -> bool:
    """Whether a function written in C reads and changes nothing but its arguments."""
    owner = function.__self__
    if function.__name__ in _IMPURE or function.__name__ in _ALSO_PURE:
        return function.__name__ in _ALSO_PURE
    if owner is None or isinstance(owner, types.ModuleType):
        module = function.__module__ or "builtins"
    else:
        kind = native_base(owner if isinstance(owner, type) else type(owner))
        if issubclass(kind, (*_UNDERSTOOD, io.StringIO)) or is_of_torch(function):
            return True
        module = kind.__module__
    return module.partition(".")[0].lstrip("_") in _PURE_MODULES and "random" not in module


def is_of_torch(value: object) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == "torch"
