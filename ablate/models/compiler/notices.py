"""How the compiler says that a step does not compile, and which backends have run."""

import logging
from functools import cache

backends_used: set[str] = set()  # in this process; a run records them


class Declined(BaseException):
    """Raised for a step that cannot be compiled.

    `reason` completes "the step ...". `place` names the operation and the user's line. It is no
    `Exception`, so that an `except Exception` in the user's step does not catch it.
    """

    def __init__(self, reason: str, place: str = "") -> None:
        super().__init__(reason)
        self.reason, self.place = reason, place

    def without_traceback(self) -> "Declined":
        """Return a copy that is safe to cache: a traceback would keep the model alive."""
        return Declined(self.reason, self.place)

    def __str__(self) -> str:
        return f"its step {self.reason}" + (f" ({self.place})" if self.place else "")


def mixes_samples() -> Declined:
    return Declined("mixes the samples of a batch")


@cache
def say_once(message: str) -> None:
    logging.getLogger("ablate").warning(message)
