"""Thinning long curves for showing them. A score is never taken from the points that are kept."""

from collections.abc import Mapping, Sized

WHOLE = 1_000  # points, up to which a metric is not thinned
_SHARED = 1_024  # first points, that a run's long metrics keep between them ...
_LEAST_DENSE = 32  # ... as long as that leaves each of them so many


def kept_places(curves: Mapping[str, Sized], *, with_last: bool = True) -> dict[str, list[int]]:
    """Return the places of the points to keep in each of a run's curves.

    A long curve keeps its first points, then every second until its length has doubled, then every
    fourth, and so on. So what is kept of it stays the same as it grows, but for the last point.

    Example:
        >>> places = kept_places({"loss": range(200_000), "accuracy": range(100)})
        >>> len(places["loss"]), places["loss"][-2:], len(places["accuracy"])
        (4879, [199936, 199999], 100)
    """
    dense, long = _SHARED, sum(len(each) > WHOLE for each in curves.values())
    while dense * long > _SHARED and dense > _LEAST_DENSE:
        dense //= 2
    return {name: _places(len(each), dense, with_last) for name, each in curves.items()}


def _places(length: int, dense: int, with_last: bool) -> list[int]:
    if length <= WHOLE:
        return list(range(length))
    places, start, stride = list(range(min(dense, length))), dense, 2
    while start < length:
        places += range(start, min(2 * start, length), stride)
        start, stride = 2 * start, 2 * stride
    return places + [length - 1] * (with_last and places[-1] != length - 1)
