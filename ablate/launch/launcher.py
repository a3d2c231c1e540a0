"""`Launcher`, the interface for executing runs locally or on a cluster, and its events."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from ablate.runs.signals import StopRequest
from ablate.runs.spec import RunSpec
from ablate.training.execute import Ending
from ablate.training.runner import Checked, CheckMode


class Progress(NamedTuple):
    """An event that reports a run's training progress."""

    step: float  # or the epochs, with a fraction
    score: float | None  # at the latest evaluation


class Note(NamedTuple):
    """A warning for the user."""

    text: str


@dataclass(frozen=True)
class Trained:
    """A run has ended without a failure: it is done, or was stopped."""

    ending: Ending


class Failed(NamedTuple):
    """A run, or its check, has failed."""

    summary: str
    traceback: str = ""
    is_refusal: bool = False  # of bad input, as opposed to a crash
    pickled_error: bytes = b""
    is_recorded: bool = False  # whether the run's folder knows, as far as it should
    stops_sweep: bool = False  # whether every other run would fail alike
    is_sure: bool = False  # whether that holds even though some have finished


INTERRUPTED = Trained("interrupted")
HELD_BACK = Failed("held back by an earlier failure", is_recorded=True)
Reply = Trained | Checked | Failed  # the last event of a run
Event = Progress | Note | Reply


class Launcher(ABC):
    """Base class that executes submitted runs, locally or on a cluster, and reports events.

    All lasting state is in the run folders. Use it in a `with` block, which ends its processes.
    `tests/launch/test_launchers.py` tests every launcher against the docstrings here.
    """

    is_remote = False  # If so, its runs go on after the sweep has ended or been stopped.
    waits = True  # whether the sweep follows its runs to their end

    def __init__(self, stop: StopRequest) -> None:
        self.stop = stop
        self._notes: set[Note] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def submit(self, specs: Sequence[RunSpec], *, study: str, fail_fast: bool = False) -> None:
        """Queue runs to be started in this order, and return without waiting.

        Finished runs are skipped, and checkpointed ones resume. `study` names the Slurm job.
        With `fail_fast`, the caller will `cancel` after the first failure, and runs that it cannot
        reach in time should stop by themselves.
        """

    @abstractmethod
    def poll(self) -> list[tuple[RunSpec, Event]]:
        """Wait a moment, and return what has happened since the last call.

        Each submitted run ends with exactly one `Trained` or `Failed`, by which time its folder
        says the same. A run that fails stops no other, except those that `HELD_BACK` reports.
        """

    @abstractmethod
    def cancel(self) -> None:
        """Start no more of the submitted runs, and have those under way save and stop.

        `poll` still reports each one's end. Calling it again does no harm, and a later `submit`
        works as usual.
        """

    @abstractmethod
    def stop_runs(self, run_ids: Collection[str]) -> None:
        """Do as `cancel` does, for these runs alone. `runs.stops` has a request for each of them.

        The other runs go on. Ids of runs that have ended, or were never submitted, are ignored.
        """

    @abstractmethod
    def check(self, specs: Sequence[RunSpec], mode: CheckMode) -> Iterator[tuple[RunSpec, Event]]:
        """Build runs on this machine, and yield `Checked` or `Failed` for each. Record nothing."""

    @abstractmethod
    def workers_for(self, specs: Sequence[RunSpec]) -> int:
        """Return how many of these runs it would train at once."""

    def validate(self, specs: Sequence[RunSpec]) -> None:  # noqa: B027 - Most take any run.
        """Raise `InputError` if these runs could not be submitted."""

    @abstractmethod
    def describe(self, specs: Sequence[RunSpec]) -> str:
        """Say where these runs would go, to follow "Training on"."""

    def close(self) -> None:  # noqa: B027 - Not all have any.
        """End the launcher's processes on this machine."""

    def _is_news(self, event: Event) -> bool:
        """Return False for a warning that was already seen, and True for any other event."""
        if not isinstance(event, Note):
            return True
        is_new = event not in self._notes
        self._notes.add(event)
        return is_new
