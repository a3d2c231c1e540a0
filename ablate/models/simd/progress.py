"""Tell the user that code is being compiled, since a silent wait looks like a hang."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from ablate.console import duration, errors, warn

Display = Callable[[str], AbstractContextManager[object]]


class Notice:
    """Shows that code is compiling, by a spinner or a line in a log, and then how long it took."""

    def __init__(self, what: str) -> None:
        from rich.file_proxy import FileProxy  # only after `ablate.console`, which says why
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        self.what = what
        self._began = time.monotonic()
        self._spinner: Progress | None = None
        text = f"Compiling {what}. Later runs load it from the cache."
        # Progress bars that hold the terminal take over stderr, and print its lines above them.
        if errors.is_terminal and not errors.is_jupyter and not isinstance(sys.stderr, FileProxy):
            columns = SpinnerColumn(), TextColumn("{task.description}", markup=False)
            self._spinner = Progress(
                *columns,
                TimeElapsedColumn(),
                console=errors,
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._spinner.add_task(text, total=None)
            self._spinner.start()
        else:
            warn(text, "none")

    def end(self, *, is_complete: bool) -> None:
        if self._spinner:
            self._spinner.stop()
        if is_complete:
            warn(f"Compiling {self.what} took {duration(time.monotonic() - self._began)}.", "none")


@contextmanager
def _here(what: str) -> Iterator[None]:
    notice, is_complete = Notice(what), False
    try:
        yield
        is_complete = True
    finally:
        notice.end(is_complete=is_complete)


_display: Display = _here
_is_shown = False


def show_with(display: Display) -> None:
    """Set the context manager that reports compilations, as in a worker with no terminal."""
    global _display
    _display = display


@contextmanager
def compiling(what: str) -> Iterator[None]:
    """Tell the user that `what` is compiling during the `with` block. Nested uses are silent."""
    global _is_shown
    if _is_shown:
        yield
        return
    _is_shown = True
    try:
        with _display(what):
            yield
    finally:
        _is_shown = False
