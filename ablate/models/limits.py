"""The sizes that the built-in models refuse, before they allocate anything."""

import psutil

from ablate.errors import InputError

MAX_WEIGHTS = 1_000_000_000
MAX_SIZES = {
    "input_size": 10_000_000,
    "output_size": 10_000_000,
    "hidden_size": 32_768,
    "cells": 32_768,
    "word_size": 16_384,
    "read_heads": 1_024,
    "layers": 1_024,
}


def check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if isinstance(size, bool) or not isinstance(size, int) or size < 1:
            raise InputError(f"{name} must be a whole number of at least 1, not {size!r}.")
        if size > MAX_SIZES[name]:
            raise InputError(f"{name} is {size:,}, and the limit is {MAX_SIZES[name]:,}. Lower it.")


def check_weights(count: int, **sizes: int) -> None:
    """Refuse a model of `count` weights, naming the `sizes` that give so many."""
    if count > MAX_WEIGHTS:
        listed = ", ".join(f"{name}={size}" for name, size in sizes.items())
        raise InputError(
            f"{listed} give {count:,} weights, and the limit is {MAX_WEIGHTS:,}. Lower one of them."
        )


def check_memory(size: int, what: str, advice: str) -> None:
    """Refuse work of at least `size` bytes that this machine's memory cannot hold."""
    if size > 2**30 and size > (total := psutil.virtual_memory().total):  # asking takes a while
        raise InputError(
            f"{what} need at least {size / 2**30:,.1f} GiB, and the limit is this machine's "
            f"{total / 2**30:,.1f} GiB. {advice}"
        )
