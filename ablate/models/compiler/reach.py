"""Find the Python objects that a step can have read, by following the names in the code it ran."""

import dataclasses
import dis
import os
import sys
import sysconfig
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from importlib.util import resolve_name
from itertools import chain
from operator import attrgetter, itemgetter
from pathlib import Path
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple, TypeAlias
from weakref import ReferenceType

import numpy as np
import torch
from torch import Tensor

from ablate.models.compiler.notices import Declined

_Part: TypeAlias = tuple[Any, Any, Hashable]  # an edge's fetch, holder and key

MAX_OBJECTS = 50_000

ATOMS = (type(None), int, float, complex, str, bytes, range, slice, Enum, np.generic)
ATOMS += (torch.dtype, torch.device)  # type: ignore[assignment]
_SETTINGS = (*ATOMS, Tensor)

_TORCH, _COMPILER = (f"{Path(file).parent}/" for file in (torch.__file__, __file__))
_LIBRARIES = (_TORCH, _COMPILER, f"{Path(np.__file__).parent}/", "<frozen ")
_STANDARD = sysconfig.get_path("stdlib")
# What torch reads without naming it in Python.
_IMPLIED = ("_parameters", "_buffers", "_modules", "forward", "backward", "setup_context")
_OF_A_FUNCTION = "__closure__", "__defaults__", "__kwdefaults__"
_WRAPPED = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


def is_users(code: CodeType) -> bool:
    file = code.co_filename
    is_standard = file.startswith(_STANDARD) and "-packages" not in file
    return not (is_standard or file.startswith(_LIBRARIES))


def users_line() -> str:
    """Return the file and line of the innermost user code in the traced step's stack, or ''."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "_traced_step":
        if is_users(frame.f_code):
            return f"{frame.f_code.co_filename}, line {frame.f_lineno}"
        frame = frame.f_back
    return ""


def is_asked_by_user() -> bool:
    """Whether the innermost code outside the compiler is the user's, and not torch's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_COMPILER):
        frame = frame.f_back
    return frame is not None and is_users(frame.f_code)


@dataclass
class Reads:
    """The code that ran while a step was traced, and the attribute and global names that it uses.

    The names narrow down which Python objects the trace can depend on.
    """

    codes: set[CodeType] = field(default_factory=set)
    names: set[str] = field(default_factory=lambda: set(_IMPLIED))
    globals: list[tuple[dict[str, Any], str]] = field(default_factory=list)
    computes_names: bool = False

    def add(self, frame: FrameType) -> bool:
        """Record the names that a frame's code uses. Return whether it may reach new objects."""
        code = frame.f_code
        self.codes.add(code)
        file = code.co_filename
        if file.startswith((_TORCH, _COMPILER)) and not file.startswith(f"{_TORCH}nn/"):
            return bool(code.co_freevars)
        self.names.update(code.co_names, (c for c in code.co_consts if isinstance(c, str)))
        if is_users(code):
            self.globals += _outside_variables(frame)
        if code is os.getenv.__code__:
            self.globals.append((vars(os), "environ"))
        if is_users(code) or frame.f_globals is vars(dataclasses):
            self.computes_names |= not {"getattr", "vars", "__dict__"}.isdisjoint(code.co_names)
        return True

    def within(self, namespace: Mapping[str, Any]) -> list[str]:
        """Return the names in a module or class that the step can have read.

        Code that uses `getattr` can have read any number, string or tensor there.
        """
        names = self.names & namespace.keys()
        for name, each in namespace.items():  # Python calls the likes of __call__ unnamed
            if isinstance(each, FunctionType) and self._ran_for_the_user(each.__code__):
                names.add(name)
        if self.computes_names:
            names |= {name for name, each in namespace.items() if isinstance(each, _SETTINGS)}
        return sorted(names - {"__dict__", "__doc__"})

    def _ran_for_the_user(self, code: CodeType) -> bool:
        return code in self.codes and is_users(code)


def _outside_variables(frame: FrameType) -> list[tuple[dict[str, Any], str]]:
    """Return the globals that the frame's code uses, and the modules that it imports."""
    found: list[tuple[dict[str, Any], str]] = []
    instructions = [i for i in dis.get_instructions(frame.f_code) if i.opname != "EXTENDED_ARG"]
    for place, each in enumerate(instructions):
        if each.opname.endswith("_GLOBAL") or each.opname == "LOAD_NAME":
            found.append((frame.f_globals, each.argval))
        elif each.opname == "IMPORT_NAME":
            written = "." * (instructions[place - 2].argval or 0) + each.argval
            found.append((sys.modules, resolve_name(written, frame.f_globals.get("__package__"))))
    return found


class Edge(NamedTuple):
    """A reference from one Python object to another, such as an attribute or an item.

    `value` is `holder.key` or `holder[key]`. Edges form a list: `fetch(edges[parent].value)` looks
    `value` up again, to check later that it has not changed.
    """

    parent: int
    fetch: Callable[[Any], Any]
    value: Any
    holder: Any
    key: Hashable
    label: str
    first: int  # the earliest edge to the same object


def reach(
    cell: object, reads: Reads, skipped: Callable[[Any, Hashable], bool] = lambda *_: False
) -> list[Edge]:
    """List the references to Python objects that the step may have read, breadth first.

    The search starts at the cell and its globals, and omits those where `skipped(holder, key)`.
    """
    edges = [Edge(0, _itself, cell, None, None, "self", 0)]
    seen: dict[int, int] = {id(cell): 0}
    known: set[tuple[int, Hashable]] = set()

    def add(parent: int, fetch: Any, holder: Any, key: Hashable, label: str) -> None:
        if (id(holder), key) in known or skipped(holder, key):
            return
        known.add((id(holder), key))
        value, number = fetch(edges[parent].value), len(edges)
        first = number if isinstance(value, ATOMS) else seen.setdefault(id(value), number)
        edges.append(Edge(parent, fetch, value, holder, key, label, first))

    for namespace, name in reads.globals:
        add(0, partial(_global, namespace, name), namespace, name, name)
    for number, edge in enumerate(edges):
        if number > MAX_OBJECTS:
            raise Declined(f"can read over {MAX_OBJECTS:,} Python objects, such as {edge.label}")
        if edge.first == number:
            for fetch, holder, key in chain(_items(edge, reads), _attributes(edge.value, reads)):
                label = edge.label if str(key).startswith("_") else f"{edge.label}.{key}"
                add(number, fetch, holder, key, label)
    return edges


def _itself(value: object) -> object:
    return value


def _global(namespace: dict[str, Any], name: str, _: object) -> object:
    return namespace.get(name)


def _items(edge: Edge, reads: Reads) -> Iterator[_Part]:
    value = edge.value
    if isinstance(value, dict):
        is_filtered = edge.key == "__dict__" and not reads.computes_names
        keys = [key for key in value if not is_filtered or key in reads.names]
        yield from ((partial(_item, key), value, key) for key in keys)
    elif isinstance(value, MappingProxyType):
        yield from ((itemgetter(key), value, key) for key in value)
    elif isinstance(value, tuple | list | deque):
        yield from ((itemgetter(i), value, i) for i in range(len(value)))


def _attributes(value: Any, reads: Reads) -> Iterator[_Part]:
    def named(names: Iterable[str], holder: Any = value) -> Iterator[_Part]:
        return ((attrgetter(name), holder, name) for name in names)

    if isinstance(value, (*ATOMS, np.ndarray, set, frozenset)):
        return
    if isinstance(value, Tensor):
        yield from named(name for name in vars(value) if name in reads.names)
    elif isinstance(value, FunctionType):
        if value.__code__ in reads.codes:
            yield from named(name for name in _OF_A_FUNCTION if getattr(value, name))
            yield from named(name for name in vars(value) if name in reads.names)
    elif type(value) in _BOXES:
        yield _BOXES[type(value)], value, "_contents"
    elif type(value) in _WRAPPED:
        yield from named(_WRAPPED[type(value)])
    elif isinstance(value, ModuleType):
        if value.__name__.partition(".")[0] not in ("torch", "sys", "builtins"):
            yield from named(reads.within(vars(value)), vars(value))
    elif isinstance(value, type):
        if value.__module__ != "builtins":
            for name in reads.within(vars(value)):
                yield partial(_own_attribute, name), value, name
            yield from named(["__bases__"])
    elif isinstance(value, BuiltinMethodType | MethodWrapperType):
        if not isinstance(value.__self__, ModuleType | type | None):
            yield from named(["__self__"])
    elif type(value).__module__ != "builtins" and type(value) not in (OrderedDict, deque):
        yield type, value, "__class__"
        if type(value).__dictoffset__ or isinstance(value, threading.local):
            yield vars, value, "__dict__"
        yield from named(name for name in slots(value) if name in reads.names)


def is_inspectable(value: object) -> bool:
    """Whether all of an object's state is visible from Python, unlike that of many C types."""
    kind = type(value)
    has_attributes = bool(kind.__dictoffset__) or hasattr(kind, "__slots__")
    is_plain = has_attributes and kind.__module__ not in ("builtins", "functools")
    return is_plain or kind in _WRAPPED or kind in _BOXES


def slots(value: object) -> list[str]:
    """Return the names of the object's `__slots__` that are set."""
    kinds = [kind for kind in type(value).__mro__ if "__slots__" in vars(kind)]
    members = [m for k in kinds for m in vars(k).values() if isinstance(m, MemberDescriptorType)]
    return [member.__name__ for member in members if hasattr(value, member.__name__)]


def _item(key: Hashable, mapping: dict[Hashable, Any]) -> object:
    return dict.get(mapping, key)  # a defaultdict must not grow


def _own_attribute(name: str, kind: type) -> object:
    return vars(kind)[name]


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


# Each holds one value.
_BOXES: dict[type, Callable[[Any], object]] = {
    CellType: _contents,
    ReferenceType: ReferenceType.__call__,
    ContextVar: lambda variable: variable.get(None),
}
