"""How kernel functions are compiled: for which vector unit, with which options, cached where."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.registry import cpu_target

F = TypeVar("F", bound=Callable[..., Any])

# The host's, unless NUMBA_CPU_NAME and NUMBA_CPU_FEATURES name another.
_TARGET = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = _TARGET[2].split(",")

IS_X86 = _TARGET[0].startswith("x86_64")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4  # floats per register
REGISTERS = 16 if IS_X86 and LANES < 16 else 32

# Given a literal, Numba would compile a second copy of the callee just for that value.
ZERO, ONE = cast(tuple[int, int], (np.int64(0), np.int64(1)))

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def jit(function: F) -> F:
    """Compile a function that only other kernel functions call."""
    return cast(F, numba.njit(function, **_INNER))


def inline(function: F) -> F:
    """Like `jit`, for a helper that is small enough to become part of each caller."""
    return cast(F, numba.njit(function, forceinline=True, **_INNER))


class EntryPoint:
    """A function for Python to call, which runs without the GIL and is kept on disk once compiled.

    Numba names its cache files after the function and would miss an edit to a callee, so the name
    carries a digest of everything that shapes the code. Each file then has one possible content
    and arrives by an atomic rename, which makes it safe for workers that race or are killed.
    """

    def __init__(self, function: Callable[..., None], sources: Iterable[Path]) -> None:
        self.sources = sorted(set(sources))
        function.__qualname__ += f"_{_digest(self.sources)}"
        self.dispatcher = numba.njit(function, nogil=True, **_OPTIONS)
        with suppress(RuntimeError):  # no folder is writable, so every process compiles for itself
            self.dispatcher.enable_caching()
        self._compiled: Callable[..., None] | None = None

    def __call__(self, *arguments: object) -> None:
        """Run the function. Every call must pass the first one's types, which are not checked."""
        if self._compiled is None:
            self._compiled = self.dispatcher.compile(tuple(map(numba.typeof, arguments)))
        self._compiled(*arguments)


def entry_point(*others: ModuleType) -> Callable[[Callable[..., None]], EntryPoint]:
    """Make a function an `EntryPoint`, compiled again after any edit to its folder or this one.

    `others` are the modules elsewhere from which it, or a callee, takes a function or a constant.
    """

    def decorate(function: Callable[..., None]) -> EntryPoint:
        folders = Path(__file__).parent, Path(inspect.getfile(function)).parent
        neighbours = [source for folder in folders for source in folder.glob("*.py")]
        return EntryPoint(function, [*neighbours, *map(Path, map(inspect.getfile, others))])

    return decorate


def _digest(sources: Iterable[Path]) -> str:
    digest = hashlib.sha256(repr((_TARGET, numba.__version__, sys.version)).encode())
    for source in sources:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
