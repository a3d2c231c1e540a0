"""Large buffers that are used again. Touching fresh pages would cost as much as the step itself."""

import weakref

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_CACHE_LINE_BYTES = 64


class Recycler:
    """Lends buffers, and keeps the last that came back for the next borrower."""

    def __init__(self) -> None:
        self._spare: list[NDArray[np.uint8]] = []

    def lend(self, size: int) -> Tensor:
        """Return uninitialised, aligned bytes, which come back when their storage is freed."""
        try:
            block = self._spare.pop()
        except IndexError:
            block = _aligned(size)
        if len(block) < size:
            del block  # before the larger one exists
            block = _aligned(size)
        loan = block[:size]
        weakref.finalize(loan, self._take_back, block)
        return torch.from_numpy(loan)

    def _take_back(self, block: NDArray[np.uint8]) -> None:
        self._spare[:] = [block]


def _aligned(size: int) -> NDArray[np.uint8]:
    block = np.empty(size + _CACHE_LINE_BYTES, np.uint8)  # NumPy asks for huge pages
    skip = -block.ctypes.data % _CACHE_LINE_BYTES
    return block[skip : skip + size]
