"""Check that the Python objects which a traced step read have not changed since."""

from array import array
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter, UninitializedBuffer, UninitializedParameter

from ablate.models.compiler.reach import Edge
from ablate.models.compiler.understood import ATOMS, FIXED

# What must stay equal of an object, which stands for {0}. The first kind that fits counts.
_ITSELF, _TYPE = "{0}", "type({0})"
_SUMMARIES: list[tuple[Any, str]] = [
    (float | np.floating, "type({0}), float({0}).hex()"),
    (ATOMS, "type({0}), {0}"),
    (UninitializedParameter | UninitializedBuffer, _TYPE),
    (
        Tensor,  # A parameter counts as a tensor, since functional_call swaps them.
        "type({0}) in PLAIN, {0}.shape, {0}.layout is STRIDED and {0}.stride(), "
        "{0}.dtype, {0}.is_cpu or {0}.device, {0}.requires_grad, len({0}.__dict__)",
    ),
    (np.ndarray, "type({0}), {0}.shape, {0}.dtype, {0}.tobytes()"),
    (array | bytearray, "bytes({0})"),
    (dict | MappingProxyType | set | frozenset, "type({0}), *{0}"),
    (tuple | list | deque, "type({0}), len({0})"),
    (FunctionType, "id({0}.__code__), {0}.__code__, id({0}.__globals__), len({0}.__dict__)"),
    (type | ModuleType, "{0}, len({0}.__dict__)"),
    (FIXED, _ITSELF),
]
_GLOBALS = {"PLAIN": (Tensor, Parameter), "STRIDED": torch.strided}


class Guards:
    """Looks up again each object that a traced step read, and compares a summary of it.

    Objects are found by attribute path from the cell, so a copy of the model also passes. Every
    call of `scan` runs the guards, so they are written out as one Python function, in which
    `x3` is the object at the end of edge 3. No text of the user's goes into its source.
    """

    def __init__(
        self, edges: Sequence[Edge], is_mutated: Callable[[object], bool], only: Sequence[bool] = ()
    ) -> None:
        """Guard all `edges`, or those that `only` marks."""
        names: dict[str, Any] = _GLOBALS | {"labels": [edge.label for edge in edges]}
        lines, distinct = [], []
        for n, (parent, fetch, value, *_, first) in enumerate(edges):
            names[f"fetch{n}"], has_changed = fetch, f"x{n} is not x{first}"
            if first == n:
                summary = _TYPE if is_mutated(value) else _summary_for(value)
                names[f"summary{n}"] = _function_of(summary)(value)
                has_changed = f"({summary.format(f'x{n}')}) != summary{n}"
                if isinstance(value, ATOMS):
                    names[f"atom{n}"], has_changed = value, f"x{n} is not atom{n} and {has_changed}"
                elif isinstance(value, FunctionType) or (
                    summary == _TYPE and type(value) is not MethodType
                ):
                    distinct.append(f"id(x{n})")  # The step may have told it from others by `is`.
            lines.append(f"x{n} = fetch{n}(x{parent})")
            if not only or only[n]:
                lines.append(f"if {has_changed}: return labels[{n}]")
        lines.append(f"if len({{0, {', '.join(distinct)}}}) <= {len(distinct)}: return 'self'")
        lines.append(f"return [{', '.join(f'x{n}' for n in range(len(edges)))}]")
        exec("\n    ".join(["def check(x0):", *lines]), names)
        self._check: Callable[[object], list[Any] | str] = names["check"]

    def check(self, cell: object) -> list[Any] | str:
        """Return the objects that the step reads, or the name of the first that has changed."""
        try:
            return self._check(cell)
        except (AttributeError, LookupError, TypeError, ValueError, RuntimeError):
            return "self"


def _summary_for(value: object) -> str:
    fitting = (summary for kinds, summary in _SUMMARIES if issubclass(type(value), kinds))
    return next(fitting, _ITSELF if type(value) is object else _TYPE)


@cache
def _function_of(summary: str) -> Any:
    return eval(f"lambda x: ({summary.format('x')})", dict(_GLOBALS))
