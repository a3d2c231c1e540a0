"""What a call of compiled code needs around it: reusable buffers, and threads."""

import os
import weakref

# Numba's events are not typed.
# mypy: disable-error-code="no-untyped-call"
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numba.core import event
from numpy.typing import NDArray
from torch import Tensor

from ablate.models.simd.progress import compiling

_CACHE_LINE_BYTES = 64


class Block(NamedTuple):
    """Uninitialised bytes that start at a cache line."""

    data: NDArray[np.uint8]
    address: int


class BufferPool:
    """Lends large buffers, and keeps the last one returned for the next borrower.

    Touching fresh pages would cost as much as the step itself.
    """

    def __init__(self) -> None:
        self._spare: list[Block] = []

    def lend(self, size: int) -> Tensor:
        """Return `size` uninitialised, aligned bytes, which rejoin the pool when they are freed."""
        block = self.take(size)
        loan = block.data[:size]
        weakref.finalize(loan, self.take_back, block)
        return torch.from_numpy(loan)

    def take(self, size: int) -> Block:
        """Return at least `size` bytes, for the borrower to pass to `take_back`."""
        try:
            block = self._spare.pop()
        except IndexError:
            return _aligned(size)
        if len(block.data) >= size:
            return block
        del block  # before the larger one exists
        return _aligned(size)

    def take_back(self, block: Block) -> None:
        self._spare[:] = [block]


def _aligned(size: int) -> Block:
    data = np.empty(size + _CACHE_LINE_BYTES, np.uint8)  # NumPy asks for huge pages
    skip = -data.ctypes.data % _CACHE_LINE_BYTES
    return Block(data[skip : skip + size], data.ctypes.data + skip)


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Return the thread pool of this process. Each has its own: threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="ablate-simd")


def in_parallel(work: Callable[[int], None], shares: int) -> None:
    """Call `work(0)` to `work(shares - 1)` in parallel threads. `work` should release the GIL."""
    others = [_helpers(os.getpid()).submit(work, share) for share in range(1, shares)]
    if shares:
        work(0)
    for other in others:
        other.result()


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Show a progress message about `what` if Numba compiles anything inside the `with` block."""

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            shown.enter_context(compiling(what))  # only the first shows

        def on_end(self, _: object) -> None:
            pass

    with ExitStack() as shown, event.install_listener("numba:compile", Listener()):
        yield
