"""Run the shares of a batch side by side. The kernel releases the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """One pool for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="ablate-simd")


def in_parallel(work: Callable[[int], None], shares: int) -> None:
    """Call `work` with each number below `shares`, the first on this thread."""
    others = [_helpers(os.getpid()).submit(work, share) for share in range(1, shares)]
    if shares:
        work(0)
    for other in others:
        other.result()
