"""Checks of task options, worded for the command line."""

from ablate.errors import InputError

MAX_WIDTH = 16_384  # bits of a vector, or numbers of an embedding
MAX_STEPS = 100_000  # of any one length
MAX_ITEMS = 2_000  # things that must differ: drawing them takes room by the square of their number
MAX_VALUES = 10_000_000  # inputs in one sequence


def within(option: str, value: int, least: int, most: int) -> int:
    if value < least:
        raise InputError(f"task.{option} must be at least {least}, not {value}.")
    if value > most:
        raise InputError(f"task.{option} is {value:,}, and the limit is {most:,}. Lower it.")
    return value


def size_range(size: str, low: int, high: int, *, least: int = 1, most: int = MAX_STEPS) -> range:
    """Return the values that the options `min_<size>` and `max_<size>` allow."""
    within(f"min_{size}", low, least, most)
    if high < low:
        raise InputError(
            f"task.max_{size} ({high}) is below task.min_{size} ({low}). Change one of them."
        )
    return range(low, within(f"max_{size}", high, least, most) + 1)


def check_longest(steps: int, channels: int, options: str) -> None:
    """Refuse a task whose longest sequence is too large. `options` are those that size it."""
    if steps * channels > MAX_VALUES:
        raise InputError(
            f"The longest sequence has {steps:,} steps of {channels:,} inputs, and the limit is "
            f"{MAX_VALUES:,} inputs in all. Lower the task's {options}."
        )
