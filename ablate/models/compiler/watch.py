"""Track the Python objects that a traced step uses: detect later changes, and undo its own."""

import gc
import operator
import random
import sys
from array import array
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import (
    BuiltinFunctionType,
    CellType,
    FrameType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import Parameter

from ablate.models.compiler.notices import Declined
from ablate.models.compiler.reach import (
    ATOMS,
    Edge,
    Reads,
    is_inspectable,
    is_users,
    reach,
    slots,
    users_line,
)

_CALL_OF_A_MODULE = nn.Module._call_impl.__code__
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_UNREPEATABLE_MODULES = {"random", "numpy.random", "secrets", "time", "datetime", "uuid"}
_UNREPEATABLE = (random.Random, np.random.Generator, np.random.RandomState, Iterator)
_EVERY_KEY = object()


class _Guard(NamedTuple):
    parent: int
    fetch: Callable[[Any], Any]
    summarise: Callable[[Any], object] | None  # None where the value must be `expected`'s
    expected: Any


class Guards:
    """Checks that the Python objects which a traced step read have not changed since.

    Objects are found by attribute path from the cell, so a copy of the model also passes.
    """

    def __init__(self, edges: Sequence[Edge], is_mutated: Callable[[object], bool]) -> None:
        self._labels = [edge.label for edge in edges]
        self._guards = []
        for number, edge in enumerate(edges):
            if edge.first != number:
                self._guards.append(_Guard(edge.parent, edge.fetch, None, edge.first))
            else:
                summarise = type if is_mutated(edge.value) else _summary_for(edge.value)
                self._guards.append(
                    _Guard(edge.parent, edge.fetch, summarise, summarise(edge.value))
                )

    def check(self, cell: object) -> list[Any] | str:
        """Return the objects that the step reads, or the name of the first that has changed."""
        values = [cell]
        keep = values.append
        guards = iter(self._guards)
        try:
            _, _, summarise, expected = next(guards)
            if summarise and summarise(cell) != expected:
                return self._labels[0]
            for parent, fetch, summarise, expected in guards:
                value = fetch(values[parent])
                if summarise(value) != expected if summarise else value is not values[expected]:
                    return self._labels[len(values)]
                keep(value)
        except (AttributeError, LookupError, TypeError, ValueError, RuntimeError):
            return self._labels[len(values)]
        return values


class _Same:
    """A wrapper that compares its value by identity, and keeps it alive."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _summary_for(value: object) -> Callable[[Any], object]:
    summaries: list[tuple[Any, Callable[[Any], object]]] = [
        (float, lambda number: (type(number), float.hex(number))),
        (ATOMS, lambda atom: (type(atom), atom)),
        (Tensor, _layout),
        (np.ndarray, lambda each: (each.shape, each.dtype, each.tobytes())),
        (array | bytearray, bytes),
        (dict | MappingProxyType, lambda mapping: (type(mapping), *mapping)),
        (tuple | list | deque, lambda sequence: (type(sequence), len(sequence))),
        (set | frozenset, frozenset),
        (FunctionType, lambda function: _Same(function.__code__)),
        (type, lambda kind: (kind, len(vars(kind)))),
        (BuiltinFunctionType | ModuleType | np.ufunc | torch.Generator, lambda each: (each,)),
    ]
    for kinds, summarise in summaries:
        if isinstance(value, kinds):
            return summarise
    return type if is_inspectable(value) else _Same


def _layout(tensor: Tensor) -> object:
    strides = tensor.stride() if tensor.layout is torch.strided else None
    kind = Tensor if type(tensor) is Parameter else type(tensor)  # functional_call swaps them
    return kind, tensor.shape, strides, tensor.dtype, tensor.device, tensor.requires_grad


class StepWatch:
    """Profiles a step as it is traced, to learn which Python objects it reads and changes."""

    def __init__(self, cell: object) -> None:
        self._cell = cell
        self._reads = Reads()
        self._before: dict[int, tuple[Any, dict[Hashable, Any], str]] = {}
        self._mutated: set[tuple[int, Hashable]] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        other: Any = sys.getprofile()
        self._remember()
        was_collecting = gc.isenabled()
        gc.disable()  # A collection would run others' finalisers and callbacks within the step.
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(other if callable(other) else None)
            if other is not None and not callable(other):
                other.enable()  # cProfile
            if was_collecting:
                gc.enable()

    def contents(self) -> list[dict[Hashable, Any]]:
        return [_contents(holder) for holder, _, _ in self._before.values()]

    def changed_since(self, contents: list[dict[Hashable, Any]] | None = None) -> str | None:
        """Name an object changed since the snapshot `contents` (default: the start), or None."""
        entries = list(self._before.values())
        earlier = contents or [first for _, first, _ in entries]
        for (holder, _, label), then in zip(entries, earlier, strict=False):
            for key in _differences(then, _contents(holder)):
                return f"{label}.{key}".lstrip(".") if isinstance(key, str) else label
        return None

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.undo()
            raise

    def undo(self) -> None:
        for holder, before, _ in self._before.values():
            if keys := _differences(before, _contents(holder)):
                _restore(holder, before, keys)
                is_named = all(isinstance(key, str) and key in self._reads.names for key in keys)
                self._mutated |= {(id(holder), k) for k in (keys if is_named else [_EVERY_KEY])}

    def edges(self) -> list[Edge]:
        """List the attributes, items and globals that the step may have read but did not change."""
        return reach(self._cell, self._reads, self._is_mutated)

    def guards(self, edges: list[Edge]) -> Guards:
        return Guards(edges, lambda value: (id(value), _EVERY_KEY) in self._mutated)

    def _is_mutated(self, holder: object, key: Hashable) -> bool:
        return not self._mutated.isdisjoint([(id(holder), key), (id(holder), _EVERY_KEY)])

    def _on_event(self, frame: FrameType, event: str, called: object) -> None:
        if event == "call":
            if frame.f_code not in self._reads.codes and self._reads.add(frame):
                self._remember()
            if frame.f_code is _CALL_OF_A_MODULE:
                module = frame.f_locals["self"]
                if any(getattr(module, name) for name in _HOOKS):
                    raise Declined(f"has a hook on a {type(module).__name__}", users_line())
        elif event == "c_call":
            if called is print and is_users(frame.f_code):
                raise Declined("prints", users_line())
            if _sets_a_generator(called):
                raise Declined("seeds or rewinds a generator of random numbers", users_line())

    def _remember(self) -> None:
        """Snapshot each object that the step can newly reach, to detect and undo changes to it."""
        with torch._C.DisableTorchFunction():
            edges = reach(self._cell, self._reads)
        for edge in edges:
            if _is_unrepeatable(edge.value):
                raise Declined(
                    f"uses {edge.label}, which differs from call to call outside torch",
                    users_line(),
                )
            if isinstance(edge.value, torch.jit.ScriptModule):
                raise Declined(f"uses {edge.label}, whose settings TorchScript hides")
            parent = edges[edge.parent].label if edge.parent or edge.key == "__dict__" else ""
            for holder, label in ((edge.holder, parent), (edge.value, edge.label)):
                if id(holder) not in self._before and _can_change(holder):
                    self._before[id(holder)] = holder, _contents(holder), label


def _sets_a_generator(called: Any) -> bool:
    is_generators = isinstance(getattr(called, "__self__", None), torch.Generator)
    return is_generators and called.__name__ in ("manual_seed", "seed", "set_state")


def _is_unrepeatable(value: object) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__ in _UNREPEATABLE_MODULES
    if isinstance(value, BuiltinFunctionType | MethodType) and value.__self__ is not None:
        return _is_unrepeatable(value.__self__)
    is_numpys = callable(value) and str(getattr(value, "__module__", "")).startswith("numpy.random")
    return is_numpys or isinstance(value, _UNREPEATABLE)


def _can_change(value: object) -> bool:
    kinds = dict, list, deque, set, np.ndarray, CellType, type, FunctionType
    return isinstance(value, kinds) or bool(slots(value))


def _contents(holder: Any) -> dict[Hashable, Any]:
    if isinstance(holder, dict):
        return dict(dict.items(holder))
    if isinstance(holder, list | deque):
        return dict(enumerate(holder))
    if isinstance(holder, set):
        return dict.fromkeys(holder)
    if isinstance(holder, np.ndarray):
        return {holder.tobytes(): None}
    if isinstance(holder, CellType):
        with suppress(ValueError):
            return {"cell_contents": holder.cell_contents}
        return {}
    if isinstance(holder, type | FunctionType):
        return dict(vars(holder).items())
    return {name: getattr(holder, name) for name in slots(holder)}


def _differences(before: dict[Hashable, Any], now: dict[Hashable, Any]) -> list[Hashable]:
    """Return the keys whose values differ, ignoring Python's records of warnings and imports."""
    return [
        key
        for key in before | now
        if (key not in before or key not in now or before[key] is not now[key])
        and not (isinstance(key, str) and key.startswith("__"))
        and not isinstance(now.get(key), ModuleType)
    ]


def _restore(holder: Any, before: dict[Any, Any], keys: list[Any]) -> None:
    if isinstance(holder, list | deque):
        holder.clear()
        holder.extend(before.values())
    elif isinstance(holder, set):
        holder.symmetric_difference_update(keys)
    elif isinstance(holder, np.ndarray):
        holder[...] = np.frombuffer(next(iter(before)), holder.dtype).reshape(holder.shape)
    else:
        is_dict = isinstance(holder, dict)
        assign: Any = operator.setitem if is_dict else setattr
        remove: Any = operator.delitem if is_dict else delattr
        for key in keys:
            if key in before:
                assign(holder, key, before[key])
            else:
                remove(holder, key)
