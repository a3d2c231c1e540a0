"""A long-lived process that takes orders from a pool, one at a time."""

import logging
import os
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection

from ablate.errors import InputError, summarise
from ablate.signals import StopRequest, stop_on
from ablate.store.folder import Row
from ablate.workers.messages import Checked, Failed, Message, Note, Order, Progress, Trained

_PROGRESS_SECONDS = 0.5


class _Reporter(logging.Handler):
    """Passes a job's progress and warnings to the pool."""

    def __init__(self, pool: Connection, stop: StopRequest) -> None:
        super().__init__(logging.WARNING)
        self.pool = pool
        self.stop = stop
        self.reported_at = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self.pool.send(Note(record.getMessage()))

    def stepped(self, step: int, row: Row | None) -> None:
        if time.monotonic() - self.reported_at > _PROGRESS_SECONDS:
            self.reported_at = time.monotonic()
            self.pool.send(Progress(step))

    def should_stop(self) -> bool:
        return bool(self.stop)


def serve(pool: Connection) -> None:
    threading.Thread(target=_die_with_the_pool, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm's warning, which the pool acts on
    stop = StopRequest()
    reporter = _Reporter(pool, stop)
    logging.getLogger("ablate").addHandler(reporter)
    while not stop:
        order = pool.recv()
        with stop_on(signal.SIGTERM, request=stop):
            reply = _obey(order, reporter)
        sys.stdout.flush()
        pool.send(reply)


def _obey(order: Order, reporter: _Reporter) -> Message:
    # Imported here, so that the watch on the pool has begun before torch takes its seconds.
    from ablate.recording.run import run
    from ablate.training.loop import TrainingLoop
    from ablate.training.preflight import preflight

    try:
        if order.action == "train":
            return Trained(run(order.job, TrainingLoop(order.job), reporter))
        here, timed = order.action == "check", order.action == "time"
        return Checked(*preflight(order.job, here=here, timed=timed))
    except InputError as error:
        return Failed(str(error), is_refusal=True)
    except (Exception, SystemExit) as error:
        return Failed(summarise(error), traceback.format_exc())


def _die_with_the_pool(pipe: int) -> None:
    """The pool holds the other end and writes nothing, so this returns when the pool is gone."""
    os.read(pipe, 1)
    os._exit(1)


if __name__ == "__main__":
    try:
        serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        os._exit(0)  # The pool is gone.
