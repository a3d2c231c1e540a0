"""The event loop that submits runs to a launcher and shows their progress until they end."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from ablate.launch.launcher import INTERRUPTED, Failed, Launcher, Note, Progress
from ablate.launch.progress import Display, SweepProgress
from ablate.runs.spec import RunSpec
from ablate.training.status import status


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
    `meanwhile` is a context manager that is held open while waiting for the runs.
    """
    launcher.submit(specs, study=study, fail_fast=fail_fast)
    failures: dict[str, Failed] = {}
    if not launcher.waits:
        return failures
    left = len(specs)
    with meanwhile or nullcontext(), display or SweepProgress(specs) as shown:
        while left and not (launcher.stop and launcher.is_remote):
            if launcher.stop or (failures and fail_fast):
                launcher.cancel()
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
    return failures
