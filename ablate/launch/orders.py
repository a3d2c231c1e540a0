"""Doing one order, in a process that does nothing else."""

import logging
import os
import pickle
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Self

from ablate.errors import InputError, summarise
from ablate.launch.messages import Began, Compiling, Failed, Note, Order, Progress, Reply
from ablate.models.simd.progress import show_with
from ablate.runs.folder import Row
from ablate.runs.signals import StopRequest
from ablate.runs.spec import RunSpec
from ablate.training.execute import is_out_of_memory, summarise_failure

_PROGRESS_SECONDS = 0.3


class Reporter(logging.Handler):
    """Passes a run's progress, and our warnings during its block, to the pool."""

    def __init__(self, pool: Connection, metric: str = "") -> None:
        super().__init__(logging.WARNING)
        self.pool = pool
        self.stop = StopRequest()
        self._metric = metric
        self._score: float | None = None
        self._reported_at = 0.0

    def __enter__(self) -> Self:
        logger = logging.getLogger("ablate")
        logger.addHandler(self)
        # The user's own logging must neither silence nor repeat them.
        logger.setLevel(logging.WARNING)
        logger.propagate = False
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("ablate").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.pool.send(Note(record.getMessage()))

    def stepped(self, step: float, row: Row | None) -> None:
        if row:
            self._score = row.get(self._metric)
        if time.monotonic() - self._reported_at > _PROGRESS_SECONDS:
            self._reported_at = time.monotonic()
            self.pool.send(Progress(step, self._score))

    def should_stop(self) -> bool:
        return bool(self.stop)


def report_compiling(pool: Connection) -> None:
    """Have the pool show what this process compiles from now on."""

    @contextmanager
    def tell(what: str) -> Iterator[None]:
        pool.send(Compiling(what))
        try:
            yield
        finally:
            pool.send(Compiling(None))

    show_with(tell)


def obey(order: Order, pool: Connection, reply_to: Callable[[Order, Reporter], Reply]) -> None:
    """Have `reply_to` do the order, and send the reply."""
    report_compiling(pool)
    with Reporter(pool, order.job.goal.metric) as reporter:
        signal.signal(signal.SIGTERM, reporter.stop.receive)
        pool.send(Began(os.getpid(), "working"))
        try:
            reply = reply_to(order, reporter)
        except (Exception, SystemExit) as error:
            reply = failure(error, order.job)._replace(is_recorded=True)
    pool.send(reply)


def failure(error: BaseException, job: RunSpec) -> Failed:
    if isinstance(error, InputError):
        return Failed(str(error), is_refusal=True)
    if isinstance(error, RuntimeError) and "can't allocate memory" in str(error):
        return Failed(summarise(error), is_refusal=True)
    pickled = b""
    with suppress(Exception):  # Not every error can be pickled, and each fails in its own way.
        pickled = pickle.dumps(error)
    if is_out_of_memory(error):  # No refusal, which in a check would stop the cells that do fit.
        return Failed(summarise_failure(error, job), pickled_error=pickled)
    return Failed(summarise(error), "".join(traceback.format_exception(error)), False, pickled)
