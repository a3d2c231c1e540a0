"""What a pool and its workers say to each other."""

from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Literal, NamedTuple

from ablate.runs.signals import describe_exit
from ablate.runs.spec import Ending, RunSpec

Check = Literal["check", "check for elsewhere", "time"]


class Order(NamedTuple):
    job: RunSpec
    action: Literal["train", "audit", "replay"] | Check = "train"


class Began(NamedTuple):
    """A process has taken the order on. Its time limit starts here, unless it is compiling."""

    pid: int
    stage: Literal["importing", "compiling", "working"]


class Compiling(NamedTuple):
    """The time limit waits meanwhile, as it should not depend on what the cache holds."""

    what: str | None  # None once it is over


class Progress(NamedTuple):
    step: float  # or the epochs, with a fraction
    score: float | None  # at the latest evaluation


class Note(NamedTuple):
    text: str


class Spent(NamedTuple):
    """A template is doing this order itself, and so will take no other."""


class Trained(NamedTuple):
    ending: Ending


class Checked(NamedTuple):
    effective: str  # a digest of the settings, with the defaults of their targets filled in
    seconds_per_step: float | None


class Audited(NamedTuple):
    is_suspect: bool  # whether it takes a replay to decide


class Failed(NamedTuple):
    summary: str
    traceback: str = ""
    is_refusal: bool = False  # of bad input, as opposed to a crash
    pickled_error: bytes = b""
    is_recorded: bool = False  # whether the run's folder knows, as far as it should
    stops_sweep: bool = False  # whether every other run would fail alike


Reply = Trained | Checked | Audited | Failed  # the last message about an order
Message = Began | Compiling | Progress | Note | Spent | Reply


def receive(connection: Connection, exit_code: Callable[[bool], int | None]) -> Message | None:
    """Return a process's next message, a failure if it has died, or None if it is still at work.

    `exit_code(True)` waits for the process. Its children may hold the connection open after it.
    """
    has_exited = exit_code(False) is not None
    try:
        if connection.poll():
            message: Message = connection.recv()
            return message
    except (EOFError, OSError):
        has_exited = True
    if not has_exited:
        return None
    return Failed(f"its process {describe_exit(exit_code(True) or 0)}")
