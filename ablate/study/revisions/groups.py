"""Grouping the commits of a range, so that each group can be taken out of its end alone."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import NamedTuple

Group = frozenset[int]  # of commits, by their places in the range


class Groups(NamedTuple):
    free: list[Group]  # oldest first
    needed: list[Group]  # These cannot be taken out, even with others.


def together(groups: Iterable[Group]) -> Group:
    return Group().union(*groups)


def grouped(groups: list[Group], can_go: Callable[[Group], bool]) -> Groups:
    """Join each group that cannot be taken out alone with those that must go with it.

    Its partners are sought among the later groups, and then among the earlier ones from the
    nearest back. To take out all of those, up to any point, leaves code that the history once had,
    and so most likely works. Bisection then finds the last partner in few calls of `can_go`.
    """
    waiting, free, needed = sorted(groups, key=max), list[Group](), list[Group]()
    while waiting:
        own, partners = waiting.pop(), list[Group]()

        def goes_with(others: list[Group], own: Group = own, found: list[Group] = partners) -> bool:
            return can_go(together([own, *found, *others]))

        candidates = [] if goes_with([]) else [*free, *reversed(waiting)]
        if candidates and not goes_with(candidates):  # The start of the range does not work.
            candidates = free
        if not goes_with(candidates):
            needed.insert(0, own)
            continue
        while not goes_with([]):
            enough = bisect_left(
                range(len(candidates)), True, lo=1, key=lambda n, c=candidates: goes_with(c[:n])
            )
            *candidates, last = candidates[:enough]
            partners.append(last)
        waiting = [each for each in waiting if each not in partners]
        free = [together([own, *partners]), *(each for each in free if each not in partners)]
    return Groups(sorted(free, key=min), needed)
