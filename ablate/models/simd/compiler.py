"""Numba decorators for SIMD kernels, with the CPU's vector width and the disk cache."""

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
    """Compile a function with Numba, to be called from other compiled functions but not Python."""
    return cast(F, numba.njit(function, **_INNER))


def inline(function: F) -> F:
    """Like `jit`, for a helper that is small enough to become part of each caller."""
    return cast(F, numba.njit(function, forceinline=True, **_INNER))


class EntryPoint:
    """A Numba function that Python can call. It releases the GIL, and is cached on disk.

    Numba's cache would miss an edit to a callee, so the function's name has a hash of `sources`.
    Each cache file then has one possible content, so workers can safely race or be killed.
    """

    def __init__(self, function: Callable[..., None], sources: Iterable[Path]) -> None:
        self.sources = sorted(set(sources))
        function.__qualname__ += f"_{_digest(self.sources)}"
        self.dispatcher = numba.njit(function, nogil=True, **_OPTIONS)
        with suppress(RuntimeError):  # no folder is writable, so every process compiles for itself
            self.dispatcher.enable_caching()
        self._compiled: Callable[..., None] | None = None

    def __call__(self, *arguments: object) -> None:
        """Run the function, compiled for the first call's types. Later calls are not checked."""
        if self._compiled is None:
            self._compiled = self.dispatcher.compile(tuple(map(numba.typeof, arguments)))
        self._compiled(*arguments)


def entry_point(*others: ModuleType) -> Callable[[Callable[..., None]], EntryPoint]:
    """Return a decorator that compiles a function with Numba for Python to call, cached on disk.

    An edit to the function's folder, to `simd/` or to the modules `others` invalidates the cache.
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
