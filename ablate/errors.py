"""The errors that the command line prints without a traceback."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause and the fix."""


class RunsFailed(RuntimeError):
    """A sweep did all that it could, and some runs failed. The message lists them."""


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Put `place`, such as a file or a variant, before the message of the block's `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def suggest(word: object, choices: Iterable[object]) -> str:
    """Return a sentence that offers the choice nearest to `word`, or else all of them."""
    names = [str(choice) for choice in choices]
    nearest = get_close_matches(str(word), names, n=1, cutoff=0.7)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def summarise(error: BaseException) -> str:
    """Return one line that says what went wrong."""
    if isinstance(error, SystemExit):
        return f"its code called exit({error.code!r})"
    if wanted := re.search(r"can't allocate memory: you tried to allocate (\d+) bytes", str(error)):
        return (
            f"it asks for {int(wanted[1]) / 2**30:,.0f} GiB at once, which this machine lacks. "
            "Lower the model's sizes or train.batch_size."
        )
    message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    message = re.sub(
        r"(?<=://)[^\s/:]*:\S*@", "", message
    )  # It is stored, so it keeps no password.
    return message.strip().partition("\n")[0][:500]
