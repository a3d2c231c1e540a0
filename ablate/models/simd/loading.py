"""Progress for code that Numba loads, and compiles only if its cache misses."""

# Numba's events are not typed.
# mypy: disable-error-code="no-untyped-call"

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from numba.core import event

from ablate.models.simd.progress import compiling


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Show progress from the moment, if any, at which Numba compiles inside the block."""

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            shown.enter_context(compiling(what))  # only the first shows

        def on_end(self, _: object) -> None:
            pass

    with ExitStack() as shown, event.install_listener("numba:compile", Listener()):
        yield
