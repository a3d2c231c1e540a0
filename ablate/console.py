"""Printing to the terminal. Users' names are printed as they are, never read as markup."""

import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

# Importing rich draws a random number, and this module may first load in a user's seeded program.
_callers_state = random.getstate()
from rich.console import Console  # noqa: E402

random.setstate(_callers_state)

console = Console(markup=False, emoji=False, highlight=False)
errors = Console(markup=False, emoji=False, highlight=False, stderr=True)
_NAMED_AT_MOST = 12


def say(message: str, style: str | None = None) -> None:
    console.print(message, style=style, soft_wrap=True)


def warn(message: str, style: str = "yellow") -> None:
    errors.print(message, style=style, soft_wrap=True)


@contextmanager
def filtered_output(change: Callable[[str], str]) -> Iterator[None]:
    """Pass all that Python prints in the block through `change`."""
    out, err = (cast(TextIO, _Filtered(stream, change)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield


class _Filtered:
    def __init__(self, stream: TextIO, change: Callable[[str], str]) -> None:
        self._stream, self._change = stream, change

    def write(self, text: str) -> int:
        self._stream.write(self._change(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """Return a length of time in the largest unit of which it has two, such as `3 min`."""
    for unit, size in (("days", 86_400), ("h", 3_600)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"


def listing(lines: Iterable[str]) -> str:
    """Return the first dozen lines, indented, and the number of the rest."""
    items = list(lines)
    if len(items) > _NAMED_AT_MOST:
        items[_NAMED_AT_MOST:] = [f"... and {len(items) - _NAMED_AT_MOST:,} more"]
    return "\n".join(f"  {item}" for item in items)
