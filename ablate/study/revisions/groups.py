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
    and that most likely works.
    """
    waiting, free, needed = sorted(groups, key=max), list[Group](), list[Group]()
    while waiting:
        own = waiting.pop()
        # The last serves where the code at the start of the range does not work.
        choices: list[list[Group]] = [[], [*free, *reversed(waiting)], free]
        others = next((each for each in choices if can_go(together([own, *each]))), None)
        if others is None:
            needed.insert(0, own)
            continue
        own = _with_partners(own, others, can_go)
        waiting = [each for each in waiting if not each <= own]
        free = [own, *(each for each in free if not each <= own)]
    return Groups(sorted(free, key=min), needed)


def _with_partners(own: Group, others: list[Group], can_go: Callable[[Group], bool]) -> Group:
    """Return `own` with the few of `others` that it needs, given that it can go with them all."""
    if can_go(own):
        return own
    enough = bisect_left(
        range(len(others)), True, lo=1, key=lambda n: can_go(together([own, *others[:n]]))
    )
    return _with_partners(own | others[enough - 1], others[: enough - 1], can_go)
