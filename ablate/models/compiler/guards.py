"""Whether everything that a traced step read from Python is still as it was."""

from array import array
from collections import deque
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from ablate.models.compiler.reach import ATOMS, Edge, is_seen_through


class _Guard(NamedTuple):
    parent: int
    fetch: Callable[[Any], Any]
    summarise: Callable[[Any], object] | None  # None where the value must be `expected`'s
    expected: Any


class Guards:
    """They hold paths, not the model, so a copy of a model passes too, with its own tensors."""

    def __init__(self, edges: Sequence[Edge], unsteady: Callable[[object], bool]) -> None:
        self._labels = [edge.label for edge in edges]
        self._guards = []
        for number, edge in enumerate(edges):
            if edge.first != number:
                self._guards.append(_Guard(edge.parent, edge.fetch, None, edge.first))
            else:
                summarise = type if unsteady(edge.value) else _summary_for(edge.value)
                self._guards.append(
                    _Guard(edge.parent, edge.fetch, summarise, summarise(edge.value))
                )

    def check(self, cell: object) -> list[Any] | str:
        """Return the value at each edge, or else the name of the first that has changed."""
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
    """Equal only to another of the same object, which it keeps alive."""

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
    return type if is_seen_through(value) else _Same


def _layout(tensor: Tensor) -> object:
    strides = tensor.stride() if tensor.layout is torch.strided else None
    kind = Tensor if type(tensor) is Parameter else type(tensor)  # functional_call swaps them
    return kind, tensor.shape, strides, tensor.dtype, tensor.is_cpu, tensor.requires_grad
