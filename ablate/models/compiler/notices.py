"""Saying why a model runs slowly, and remembering what ran it."""

import logging
from functools import cache

backends_used: set[str] = set()  # in this process; a run records them


@cache
def say_once(message: str) -> None:
    logging.getLogger("ablate").warning(message)
