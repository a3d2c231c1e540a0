"""Checks of task options, worded for the command line."""

from ablate.errors import InputError


def at_least(option: str, value: int, least: int) -> int:
    if value < least:
        raise InputError(f"task.{option} must be at least {least}, not {value}.")
    return value


def size_range(size: str, low: int, high: int, *, least: int = 1) -> range:
    """Return the values that the options `min_<size>` and `max_<size>` allow."""
    at_least(f"min_{size}", low, least)
    if high < low:
        raise InputError(
            f"task.max_{size} ({high}) is below task.min_{size} ({low}). Change one of them."
        )
    return range(low, high + 1)
