"""The event loop that submits runs to a launcher and shows their progress until they end."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from ablate.launch.launcher import INTERRUPTED, Failed, Launcher, Note, Progress
from ablate.launch.progress import Display, SweepProgress
from ablate.runs.spec import RunSpec
from ablate.runs.stops import stopped_runs
from ablate.training.status import status

_PAUSE = 50  # between two looks for requests to stop, as a multiple of what the last one took


def train_all(
    launcher: Launcher,
    specs: Sequence[RunSpec],
    *,
    study: str = "",
    fail_fast: bool = False,
    display: Display | None = None,
    on_finish: Callable[[RunSpec], None] | None = None,
    meanwhile: AbstractContextManager[None] | None = None,
) -> dict[str, Failed]:
    """Submit runs and show their progress until they end. Return the failures by run label.

    A stop request cancels local runs; remote ones go on, and a later sweep finds them.
    Runs that `ablate stop` names end alone, and are no failures.
    `meanwhile` is a context manager that is held open while waiting for the runs.
    """
    launcher.submit(specs, study=study, fail_fast=fail_fast)
    failures: dict[str, Failed] = {}
    if not launcher.waits:
        return failures
    left, requests = len(specs), _StopRequests(specs)
    with meanwhile or nullcontext(), display or SweepProgress(specs) as shown:
        while left and not (launcher.stop and launcher.is_remote):
            if launcher.stop or (failures and fail_fast):
                launcher.cancel()
            if stopped := requests.new():
                launcher.stop_runs(stopped)
            for spec, event in launcher.poll():
                if isinstance(event, Progress):
                    shown.stepped(spec, event)
                    continue
                if isinstance(event, Note):
                    shown.note(event.text)
                    continue
                left -= 1
                if isinstance(event, Failed):
                    failures[spec.label] = event
                    shown.failed(spec, event)
                elif event != INTERRUPTED and (ended := status(spec)).is_done:
                    shown.finished(ended)
                    if on_finish:
                        on_finish(spec)
                else:
                    shown.interrupted(spec)
    return failures


class _StopRequests:
    """Watches for requests to stop some of the runs that were submitted."""

    def __init__(self, specs: Sequence[RunSpec]) -> None:
        self._folders = {spec.results_dir for spec in specs}
        self._unstopped = {spec.run_id for spec in specs}
        self._next_look = 0.0

    def new(self) -> set[str]:
        """Return the ids of the runs that have been asked to stop since the last call."""
        if (began := time.monotonic()) < self._next_look:
            return set()
        found = set[str]().union(*map(stopped_runs, self._folders)) & self._unstopped
        self._unstopped -= found
        self._next_look = began + min(_PAUSE * (time.monotonic() - began), 2.0)
        return found
