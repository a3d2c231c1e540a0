"""Check that the Python objects which a traced step read have not changed since."""

from array import array
from collections import deque
from collections.abc import Callable, Sequence
from operator import attrgetter
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.parameter import UninitializedTensorMixin

from ablate.models.compiler.reach import Edge
from ablate.models.compiler.understood import ATOMS, FIXED

_NOTHING = object()


class Guards:
    """Looks up again each object that a traced step read, and compares a summary of it.

    Objects are found by attribute path from the cell, so a copy of the model also passes.
    """

    def __init__(self, edges: Sequence[Edge], is_mutated: Callable[[object], bool]) -> None:
        self._labels = [edge.label for edge in edges]
        # Each is: the holder's number, how to fetch the object, a value that needs no further
        # look, how to summarise it, and its summary, or else the number of the same object.
        self._guards: list[tuple[int, Callable[[Any], Any], object, Any, Any]] = []
        self._distinct = []
        for number, (parent, fetch, value, *_, first) in enumerate(edges):
            if first != number:
                self._guards.append((parent, fetch, _NOTHING, None, first))
                continue
            summarise = type if is_mutated(value) else _summary_for(value)
            is_fixed = isinstance(value, ATOMS) or summarise is _itself
            same = value if is_fixed else _NOTHING
            self._guards.append((parent, fetch, same, summarise, summarise(value)))
            if summarise in (type, _of_a_function) and not isinstance(value, MethodType):
                self._distinct.append(number)  # the step may have told it from others by `is`

    def check(self, cell: object) -> list[Any] | str:
        """Return the objects that the step reads, or the name of the first that has changed."""
        values = [cell]
        keep = values.append
        guards = iter(self._guards)
        try:
            *_, summarise, expected = next(guards)
            if summarise(cell) != expected:
                return self._labels[0]
            for parent, fetch, same, summarise, expected in guards:
                value = fetch(values[parent])
                if value is not same and (
                    summarise(value) != expected if summarise else value is not values[expected]
                ):
                    return self._labels[len(values)]
                keep(value)
        except (AttributeError, LookupError, TypeError, ValueError, RuntimeError):
            return self._labels[len(values)]
        if len({id(values[number]) for number in self._distinct}) < len(self._distinct):
            return self._labels[0]
        return values


def _summary_for(value: object) -> Callable[[Any], object]:
    summaries: list[tuple[Any, Callable[[Any], object]]] = [
        (float | np.floating, lambda number: (type(number), float(number).hex())),
        (ATOMS, lambda atom: (type(atom), atom)),
        (UninitializedTensorMixin, type),
        (Tensor, _of_a_tensor),
        (np.ndarray, lambda each: (type(each), each.shape, each.dtype, each.tobytes())),
        (array | bytearray, bytes),
        (dict | MappingProxyType, lambda mapping: (type(mapping), *mapping)),
        (tuple | list | deque, lambda sequence: (type(sequence), len(sequence))),
        (set | frozenset, lambda members: (type(members), *members)),
        (FunctionType, _of_a_function),
        (type | ModuleType, lambda namespace: (namespace, len(namespace.__dict__))),
        (FIXED, _itself),
    ]
    for kinds, summarise in summaries:
        if issubclass(type(value), kinds):
            return summarise
    return _itself if type(value) is object else type


def _itself(value: object) -> object:
    return value


def _of_a_function(function: FunctionType) -> object:
    # The id tells equal code of two modules apart, and the code keeps that id taken.
    return id(code := function.__code__), code, id(function.__globals__), len(function.__dict__)


def _of_a_tensor(tensor: Tensor) -> object:
    strides = tensor.stride() if tensor.layout is torch.strided else None
    kind = Tensor if type(tensor) is Parameter else type(tensor)  # functional_call swaps them
    return kind, strides, _TRAITS(tensor), len(tensor.__dict__)


_TRAITS = attrgetter("shape", "dtype", "device", "requires_grad")
