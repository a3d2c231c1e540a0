"""Find the Python objects that a step can have read, by following the names in the code it ran."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from operator import attrgetter, itemgetter
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from torch import Tensor

from ablate.models.compiler.notices import Declined
from ablate.models.compiler.reads import Reads, is_users, package_of
from ablate.models.compiler.understood import (
    ATOMS,
    BOXES,
    FIXED,
    WRAPPERS,
    is_of_torch,
    is_understood,
    native_base,
)

_Part: TypeAlias = tuple[Any, Any, Hashable]  # an edge's fetch, holder and key

MAX_OBJECTS = 50_000

_SETTINGS = (*ATOMS, Tensor, np.ndarray)
_CODE = FunctionType, BuiltinMethodType, ModuleType
_DEFAULTS = "__defaults__", "__kwdefaults__"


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
        if edge.first == number and is_understood(edge.value):
            for fetch, holder, key in chain(_items(edge, reads), _attributes(edge.value, reads)):
                label = edge.label if str(key).startswith("_") else f"{edge.label}.{key}"
                is_variable = (
                    isinstance(holder, FunctionType) and key in holder.__code__.co_freevars
                )
                add(number, fetch, holder, key, str(key) if is_variable else label)
    return edges


def _itself(value: object) -> object:
    return value


def _global(namespace: dict[str, Any], name: str, _: object) -> object:
    return namespace.get(name)


def _items(edge: Edge, reads: Reads) -> Iterator[_Part]:
    value = edge.value
    if edge.key == "__dict__":
        yield from ((itemgetter(name), value, name) for name in _own_names(edge, reads))
        return
    if isinstance(value, dict | MappingProxyType):
        is_derived = type(value) not in (dict, MappingProxyType)  # its methods may do anything
        for key in dict.keys(value) if is_derived else value:  # type: ignore[arg-type]
            if key != "__builtins__":
                yield partial(_item, key) if is_derived else itemgetter(key), value, key
    elif isinstance(value, tuple | list | deque):
        yield from ((itemgetter(place), value, place) for place in range(len(value)))
    if isinstance(value, dict | MappingProxyType | set | frozenset):
        places = [place for place, key in enumerate(value) if not isinstance(key, ATOMS)]
        yield from ((partial(_member, place), value, f"_member {place}") for place in places)


def _own_names(edge: Edge, reads: Reads) -> list[str]:
    """Return the attributes in an object's `__dict__` that the step can have read."""
    if reads.may_read_all_of(type(edge.holder)):
        return list(edge.value)
    return [
        name
        for name, each in edge.value.items()
        if name in reads.names or (reads.computing and isinstance(each, _SETTINGS))
    ]


def _attributes(value: Any, reads: Reads) -> Iterator[_Part]:
    def named(names: Iterable[str], holder: Any = value) -> Iterator[_Part]:
        return ((attrgetter(name), holder, name) for name in names)

    kind = native_base(type(value))
    if isinstance(value, Tensor):
        yield from named(name for name in vars(value) if name in reads.names)
    elif isinstance(value, FunctionType):
        if value.__code__ in reads.codes:
            for place, name in enumerate(value.__code__.co_freevars):
                yield partial(_closed_over, place), value, name
            yield from named(name for name in _DEFAULTS if getattr(value, name))
        yield from named(name for name in vars(value) if name in reads.names)
    elif isinstance(value, ModuleType):
        yield from named(_module_names(value, reads), vars(value))
    elif isinstance(value, type):
        if kind is not type(value) and package_of(type(value).__module__) is None:
            yield type, value, "__class__"
        if native_base(value) is not value:
            for name in _shared_names(vars(value), value.__module__, reads):
                yield partial(_own_attribute, name), value, name
            yield from named(["__bases__"])
    elif isinstance(value, BuiltinMethodType | MethodWrapperType):
        if not isinstance(value.__self__, ModuleType | type | None) and not is_of_torch(value):
            yield from named(["__self__"])
    else:
        yield from named(WRAPPERS.get(kind, ()))
        if kind in BOXES:
            yield BOXES[kind], value, "_contents"
        if kind is not type(value):
            yield type, value, "__class__"
        is_open = type(value).__dictoffset__ or isinstance(value, threading.local)
        if is_open and not isinstance(value, (*FIXED, staticmethod, classmethod)):
            yield vars, value, "__dict__"
        takes_all = reads.may_read_all_of(type(value))
        for name in slots(value):
            if takes_all or name in reads.names:
                yield partial(_slot, name), value, name


def _module_names(module: ModuleType, reads: Reads) -> list[str]:
    namespace, package = vars(module), module.__name__.partition(".")[0]
    if package_of(package) in sys.stdlib_module_names:
        return sorted(reads.users_names & namespace.keys() - {"__dict__", "__doc__", "modules"})
    if package == "torch":  # for a function that is patched, or a setting that is kept there
        named = reads.users_names & namespace.keys()
        return sorted(name for name in named if isinstance(namespace[name], _SETTINGS + _CODE))
    return _shared_names(namespace, module.__name__, reads)


def _shared_names(namespace: Mapping[str, Any], module: str, reads: Reads) -> list[str]:
    """Return the names in a module or class that the step can have read.

    Code that computes names can have read any setting there, and any data in the user's own.
    """
    names = reads.names & namespace.keys()
    takes_all = None in reads.computing and package_of(module) is None
    for name, each in namespace.items():
        if isinstance(each, FunctionType):  # Python calls the likes of __call__ unnamed
            is_read = each.__code__ in reads.codes and is_users(each.__code__)
        elif reads.computing and not name.startswith("__"):
            is_read = isinstance(each, _SETTINGS) or (takes_all and not isinstance(each, _CODE))
        else:
            is_read = False
        if is_read:
            names.add(name)
    return sorted(names - {"__dict__", "__doc__", "__builtins__"})


def slots(value: object) -> list[str]:
    """Return the names of the object's `__slots__`."""
    kinds = [kind for kind in type(value).__mro__ if "__slots__" in vars(kind)]
    members = [m for k in kinds for m in vars(k).values() if isinstance(m, MemberDescriptorType)]
    return [member.__name__ for member in members]


def _closed_over(place: int, function: Any) -> object:
    return function.__closure__[place]


def _slot(name: str, holder: object) -> object:
    try:
        return object.__getattribute__(holder, name)
    except AttributeError:
        return NotImplemented


def _item(key: Hashable, mapping: dict[Hashable, Any]) -> object:
    return dict.get(mapping, key)  # a defaultdict must not grow


def _member(place: int, members: Iterable[object]) -> object:
    return next(islice(members, place, None), None)


def _own_attribute(name: str, kind: type) -> object:
    return kind.__dict__[name]
