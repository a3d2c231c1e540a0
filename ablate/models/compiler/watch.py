"""Watch a step as it is traced: learn which Python objects it reads, and undo what it changes."""

import gc
import operator
import random
import sys
from array import array
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from types import BuiltinFunctionType, CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from ablate.models.compiler.guards import Guards
from ablate.models.compiler.notices import Declined
from ablate.models.compiler.reach import Edge, reach, slots
from ablate.models.compiler.reads import Reads, is_users, package_of, runs_for_user, users_line
from ablate.models.compiler.understood import ATOMS, MEMOISED, is_pure, is_understood, remembered

_CALL_OF_A_MODULE = nn.Module._call_impl.__code__
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# What these do is no part of the step: an import, a warning, and the parsing of a `${reference}`.
_IGNORED = {("importlib._bootstrap", "_find_and_load"), ("warnings", "_showwarnmsg")}
_IGNORED |= {("_py_warnings", "_showwarnmsg"), ("omegaconf.grammar_parser", "parse")}
# No guard follows what these return.
_UNFOLLOWED = {"is_inference_mode_enabled", "get_num_threads", "initial_seed"}
_UNFOLLOWED |= {"are_deterministic_algorithms_enabled", "get_float32_matmul_precision"}
_UNFOLLOWED |= {"import_module", "__import__"}
_UNREPEATABLE_MODULES = {"random", "numpy.random", "secrets", "time", "datetime", "uuid"}
_UNREPEATABLE = (random.Random, np.random.Generator, np.random.RandomState, Iterator)
_EVERY_KEY = object()


class StepWatch:
    """Profiles a step as it is traced, to learn which Python objects it reads and changes."""

    def __init__(self, cell: object) -> None:
        self._cell = cell
        self._reads = Reads()
        self._before: dict[int, tuple[Any, dict[Hashable, Any], str]] = {}
        self._mutated: set[tuple[int, Hashable]] = set()
        self._ignored: FrameType | None = None  # with all that it calls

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
            self._ignored = None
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

    def late_guards(self, edges: list[Edge]) -> Guards | None:
        """Return guards of what only a Function's `backward` reads, or None if there is nothing."""
        names = self._reads.users_names - self._reads.early_names
        late = [isinstance(e.value, ATOMS) and e.label.split(".")[-1] in names for e in edges]
        return Guards(edges, lambda _: False, late) if any(late) else None

    def _is_mutated(self, holder: object, key: Hashable) -> bool:
        return not self._mutated.isdisjoint([(id(holder), key), (id(holder), _EVERY_KEY)])

    def _on_event(self, frame: FrameType, event: str, called: Any) -> None:
        if self._ignored is not None:
            if event == "return" and frame is self._ignored:
                self._ignored = None
        elif event == "call":
            self._on_call(frame)
        elif event == "c_call":
            if _sets_a_generator(called):
                raise Declined("seeds or rewinds a generator of random numbers", users_line())
            if runs_for_user(frame) and not is_pure(called):
                raise Declined(_reaches_outside(called.__qualname__), users_line())

    def _on_call(self, frame: FrameType) -> None:
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if (module, code.co_name) in _IGNORED:
            self._ignored = frame
        elif self._reads.add(frame):
            asked = _UNFOLLOWED.intersection(code.co_names)
            asked |= {"sys.modules"} if {"sys", "modules"} <= {*code.co_names} else set()
            if asked and is_users(code) and package_of(module) is None:
                raise Declined(_reaches_outside(min(asked)), users_line())
            self._remember()
        if code is _CALL_OF_A_MODULE:
            called = frame.f_locals["self"]
            if any(getattr(called, name) for name in _HOOKS):
                raise Declined(f"has a hook on a {type(called).__name__}", users_line())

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
            # A module has many names that the step only happens to use too, such as `os.read`.
            is_of_module = isinstance(edges[edge.parent].value, ModuleType)
            is_meant = not is_of_module or edge.label in self._reads.dotted
            if is_meant and isinstance(edge.value, BuiltinFunctionType) and not is_pure(edge.value):
                raise Declined(_reaches_outside(edge.label), users_line())
            if not is_understood(edge.value):
                raise Declined(
                    f"uses {edge.label}, whose type, {type(edge.value).__name__}, hides changes. "
                    "Copy what it needs into a number, a list or a tensor",
                    users_line(),
                )
            parent = edges[edge.parent].label if edge.parent or edge.key == "__dict__" else ""
            for holder, label in ((edge.holder, parent), (edge.value, edge.label)):
                if id(holder) not in self._before and _can_change(holder):
                    self._before[id(holder)] = holder, _contents(holder), label


def _reaches_outside(function: str) -> str:
    return "prints" if function == "print" else f"uses {function}, which reaches outside the step"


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
    kinds = dict, list, deque, set, np.ndarray, array, bytearray, CellType, type, FunctionType
    return isinstance(value, (*kinds, MEMOISED, torch.Tensor)) or bool(slots(value))


def _contents(holder: Any) -> dict[Hashable, Any]:
    if isinstance(holder, dict):
        return dict(dict.items(holder))
    if isinstance(holder, list | deque):
        return dict(enumerate(holder))
    if isinstance(holder, array | bytearray):
        return {bytes(holder): None}
    if isinstance(holder, MEMOISED):
        return {id(each): each for each in remembered(holder) if isinstance(each, torch.Tensor)}
    if isinstance(holder, set):
        return dict.fromkeys(holder)
    if isinstance(holder, np.ndarray):
        return {holder.tobytes(): None}
    if isinstance(holder, CellType):
        with suppress(ValueError):
            return {"cell_contents": holder.cell_contents}
        return {}
    if isinstance(holder, type | FunctionType | torch.Tensor):
        return dict(vars(holder).items())
    return {name: getattr(holder, name) for name in slots(holder) if hasattr(holder, name)}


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
    elif isinstance(holder, MEMOISED):
        holder.cache_clear()
    elif isinstance(holder, set):
        holder.symmetric_difference_update(keys)
    elif isinstance(holder, array | bytearray):
        content = next(iter(before))
        holder[:] = array(holder.typecode, content) if isinstance(holder, array) else content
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
