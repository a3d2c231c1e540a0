"""Looking at very many runs on all of this machine's cores."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")
_SMALLEST_SHARE, _MOST_SHARES = 5_000, 4
_inherited: list[Any] = []  # by forks, since to send a spec would cost more than to read its run


def map_in_shares(function: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
    """Return `function` of each item. Forks take shares of many items, and pickle their answers."""
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    # Two for each core, since one is often waiting for the disk.
    most = 2 * len(os.sched_getaffinity(0)) if can_fork else 1
    if (shares := min(most, len(items) // _SMALLEST_SHARE, _MOST_SHARES)) < 2:
        return list(map(function, items))
    size = -(-len(items) // shares)
    _inherited[:] = function, items, size
    try:
        with ProcessPoolExecutor(shares - 1, multiprocessing.get_context("fork")) as pool:
            others = pool.map(_share, range(size, len(items), size))
            return [answer for share in (_share(0), *others) for answer in share]
    finally:
        _inherited.clear()


def _share(start: int) -> list[Any]:
    function, items, size = _inherited
    return list(map(function, items[start : start + size]))
