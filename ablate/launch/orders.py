"""The messages between a local launcher and its workers, and how a worker executes a run."""

import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from typing import Literal, NamedTuple, Self

from ablate.config.secrets import redact
from ablate.console import filtered_output
from ablate.launch.failures import failure
from ablate.launch.launcher import Event, Failed, Note, Progress, Reply, Trained
from ablate.models.simd.progress import show_with
from ablate.runs.folder import Row
from ablate.runs.signals import StopRequest, describe_exit
from ablate.runs.spec import RunSpec
from ablate.training.execute import execute
from ablate.training.runner import CheckMode
from ablate.training.runners import parse_settings, runner_for

Action = Literal["train"] | CheckMode
_PROGRESS_SECONDS = 0.3
_MOST_TURNS = 5  # a run takes three at most: set aside, train, probe


class Order(NamedTuple):
    """One run to train or to check, as it is sent to another process."""

    spec_json: str
    action: Action

    def spec(self) -> RunSpec:
        return RunSpec.from_json(self.spec_json, parse_settings)


class Began(NamedTuple):
    """A process has entered a stage of its order. The timeout restarts, unless it compiles."""

    pid: int
    stage: Literal["importing", "compiling", "working"]


class Compiling(NamedTuple):
    """A worker's message that it is compiling `what` (None when done). Pauses the timeout."""

    what: str | None  # None once it is over


class Spent(NamedTuple):
    """A message that a process is unsafe to fork after its imports, so it serves only one run."""


Message = Began | Compiling | Spent | Event


class Reporter(logging.Handler):
    """Sends a run's progress as events and, inside its `with` block, ablate's logged warnings."""

    def __init__(self, send: Callable[[Event], None], stop: StopRequest, metric: str = "") -> None:
        super().__init__(logging.WARNING)
        self._send, self._stop, self._metric = send, stop, metric
        self._score: float | None = None
        self._reported_at = 0.0

    def __enter__(self) -> Self:
        logger = logging.getLogger("ablate")
        self._before = logger.level, logger.propagate
        logger.addHandler(self)
        # The user's own logging must neither silence nor repeat them.
        logger.setLevel(logging.WARNING)
        logger.propagate = False
        return self

    def __exit__(self, *_: object) -> None:
        logger = logging.getLogger("ablate")
        logger.removeHandler(self)
        level, logger.propagate = self._before
        logger.setLevel(level)

    def emit(self, record: logging.LogRecord) -> None:
        self._send(Note(record.getMessage()))

    def stepped(self, step: float, row: Row | None) -> None:
        if row:
            self._score = row.get(self._metric)
        if time.monotonic() - self._reported_at > _PROGRESS_SECONDS:
            self._reported_at = time.monotonic()
            self._send(Progress(step, self._score))

    def should_stop(self) -> bool:
        return bool(self._stop)


def perform(
    spec: RunSpec, action: Action, send: Callable[[Event], None], stop: StopRequest
) -> Reply:
    """Train, probe or check a run once in this process, and return how that ended."""
    hide = partial(redact, values=spec.config.secret_values())

    def tell(event: Event) -> None:
        send(Note(hide(event.text)) if isinstance(event, Note) else event)

    with Reporter(tell, stop, spec.goal.metric) as reporter, filtered_output(hide):
        try:
            runner = runner_for(spec)
            return Trained(execute(runner, reporter)) if action == "train" else runner.check(action)
        except (Exception, SystemExit) as error:
            failed = failure(error, spec)
            summary, traceback = hide(failed.summary), hide(failed.traceback)
            return failed._replace(summary=summary, traceback=traceback, is_recorded=True)


def take_turns(turn: Callable[[], Reply]) -> Reply:
    """Call `turn`, which does one stage of a run such as training, until no stage is left."""
    for _ in range(_MOST_TURNS):
        if (reply := turn()) != Trained("again"):
            return reply
    return Failed("its files are damaged as fast as they are written. Check the disk")


def obey(spec: RunSpec, action: Action, parent: Connection) -> None:
    """Train or check a run in this dedicated process, sending events and the result to `parent`."""
    report_compiling(parent)
    stop = StopRequest()
    signal.signal(signal.SIGTERM, stop.receive)
    parent.send(Began(os.getpid(), "working"))
    parent.send(perform(spec, action, parent.send, stop))


def report_compiling(parent: Connection) -> None:
    """Send `parent` a `Compiling` message whenever this process starts or stops compiling."""

    @contextmanager
    def tell(what: str) -> Iterator[None]:
        parent.send(Compiling(what))
        try:
            yield
        finally:
            parent.send(Compiling(None))

    show_with(tell)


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
