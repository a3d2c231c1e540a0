"""Which sweeps are under way in a results folder, so that `clean` takes nothing from them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import Timeout

from ablate.runs.files import writing
from ablate.runs.locks import file_lock

_FOLDER, _SUFFIX = "locks", ".sweep"


@contextmanager
def under_way(results_dir: Path) -> Iterator[None]:
    """Count as a sweep that is under way during the block. Wait first for any `clean` to end."""
    path = results_dir / _FOLDER / f"{uuid4().hex}{_SUFFIX}"
    with ExitStack() as stack:
        with writing(path), no_sweep_starting(results_dir):
            stack.callback(path.unlink, missing_ok=True)
            stack.enter_context(file_lock(path))
        yield


@contextmanager
def no_sweep_starting(results_dir: Path) -> Iterator[None]:
    """Have sweeps wait with their first run until the block has ended."""
    with file_lock(results_dir / _FOLDER / ".starting"):
        yield


def has_sweep(results_dir: Path) -> bool:
    """Return whether a sweep is under way, on any machine that shares the folder."""
    return any(map(_is_held, (results_dir / _FOLDER).glob(f"*{_SUFFIX}")))


def _is_held(path: Path) -> bool:
    with suppress(Timeout), file_lock(path).acquire(timeout=0):
        return False
    return True
