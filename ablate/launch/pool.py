"""Handing orders to workers. A run that raises, exits, hangs or is killed stops no other."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Self

import psutil

from ablate.config.devices import VISIBLE
from ablate.console import duration
from ablate.launch.messages import (
    Began,
    Compiling,
    Failed,
    Message,
    Note,
    Order,
    Reply,
    Trained,
    receive,
)
from ablate.launch.processes import kill_family
from ablate.models.simd.progress import Notice
from ablate.runs.hardware import SHORT_SPIN
from ablate.runs.signals import StopRequest, suspending
from ablate.runs.spec import Ending, RunSpec

GRACE_SECONDS = 10.0  # for a run that is asked to stop to finish its step and save
_POLL_SECONDS = 0.2
_BUSY_SECONDS = 1.0  # between tries at a run that another sweep holds
_EXIT_SECONDS = 2.0
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_FIXED_HASHES = {"PYTHONHASHSEED": "0"}  # or a set of words has another order in each worker


class _Worker:
    def __init__(self, threads: int, gpu: str | None, *, has_terminal: bool) -> None:
        self.gpu = gpu
        self.order: Order | None = None
        self.connection: Connection
        self.connection, theirs = Pipe()
        self._at_work: psutil.Process | None = None
        self._can_save = False
        self.compiling: str | None = None
        self.is_late = False
        self._limit: float | None = None  # the seconds left until it is asked to stop ...
        self._grace: float | None = None  # ... and from then until it is killed
        threads_each = dict.fromkeys(_THREAD_VARIABLES, str(threads))
        own_gpu = {} if gpu is None else {VISIBLE: gpu}
        # Ctrl-C may reach the whole process group. Workers inherit this mask, and hear it from us.
        blocked = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR2}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ablate.launch", str(theirs.fileno()), *sys.path],
                stdin=None if has_terminal else subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=SHORT_SPIN | _FIXED_HASHES | os.environ | threads_each | own_gpu,
                process_group=None if has_terminal else 0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()

    def give(self, order: Order | None) -> None:
        self.order, self.is_late, self.compiling = order, False, None
        self._at_work, self._can_save, self._limit, self._grace = None, False, None, None
        with suppress(ConnectionError):  # `next_message` reports its death.
            self.connection.send(order)

    def next_message(self, elapsed: float) -> Message | None:
        """Return what it has to say, if anything, and hold it to its time limits."""
        assert self.order
        message = receive(
            self.connection, lambda waits: self.process.wait() if waits else self.process.poll()
        )
        if isinstance(message, Reply):
            return message
        if isinstance(message, Began):
            self._began(message, self.order)
            return None
        if isinstance(message, Compiling):
            self.compiling = message.what
            return None
        if self._grace is not None:
            self._grace -= elapsed
            if self._grace <= 0 or not self._can_save:
                self.end()
                return Trained("interrupted")
        elif self._limit is not None and not self.compiling:
            self._limit -= elapsed
            if self._limit <= 0:
                self.is_late = True
                self.ask_to_stop()
        return message

    def ask_to_stop(self) -> None:
        if self._grace is None:
            self._grace = GRACE_SECONDS
        if self._at_work and self._can_save:
            with suppress(psutil.Error):
                self._at_work.terminate()

    def signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def end(self) -> None:
        """End it with all that it started. Hanging up makes it do so itself, if it can."""
        if self.connection.closed:
            return
        self.connection.close()
        if self._at_work:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_EXIT_SECONDS)
            kill_family(self._at_work)
        if self.process.poll() is None:
            kill_family(psutil.Process(self.process.pid))
        self.signal_group(signal.SIGKILL)
        self.process.wait()

    def _began(self, began: Began, order: Order) -> None:
        with suppress(psutil.Error):
            self._at_work = psutil.Process(began.pid)
        self._can_save = began.stage == "working" and order.action == "train"
        self._limit = None if began.stage == "compiling" else order.job.timeout
        if self._grace is not None:
            self.ask_to_stop()


class Pool:
    def __init__(
        self,
        size: int,
        threads: int,
        stop: StopRequest,
        *,
        has_terminal: bool = False,
        gpus: Sequence[str] = (),
    ) -> None:
        """With `has_terminal`, runs can read the terminal, as a debugger does.

        `gpus` is empty, or holds the one GPU that each of the workers may see.
        """
        self.gpus = gpus
        self.size = size
        self.threads = threads
        self.stop = stop
        self._has_terminal = has_terminal
        self._workers: list[_Worker] = []
        self._is_winding_down = False
        self._notes: set[Note] = set()
        self._notice: Notice | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._end_notice(is_complete=False)
        while self._workers:
            self._workers.pop().end()

    def start_afresh(self) -> None:
        """Begin another command on idle workers. They import the user's modules again."""
        self._notes.clear()
        for worker in self._workers:
            worker.give(None)

    def wind_down(self) -> None:
        """Start nothing more, and have the running jobs save and stop."""
        if not self._is_winding_down:
            self._is_winding_down = True
            for worker in self._workers:
                if worker.order:
                    worker.ask_to_stop()

    def run(self, orders: Iterable[Order]) -> Iterator[tuple[RunSpec, Message]]:
        """Yield what workers say as they do `orders`, in that order of starting."""
        queue = deque((0.0, order) for order in orders)  # each with the earliest time to start it
        polled_at = time.monotonic()
        with suspending(self._signal_workers):
            while (queue and not self._is_winding_down) or any(w.order for w in self._workers):
                if self.stop:
                    self.wind_down()
                while queue and queue[0][0] <= time.monotonic() and (worker := self._free_worker()):
                    worker.give(queue.popleft()[1])

                active = [(worker, worker.order) for worker in self._workers if worker.order]
                wait([worker.connection for worker, _ in active], _POLL_SECONDS)
                # A longer gap means that we were suspended, and the workers with us.
                elapsed = min(time.monotonic() - polled_at, 1.0)
                polled_at = time.monotonic()
                for worker, order in active:
                    message = worker.next_message(elapsed)
                    if isinstance(message, Reply):
                        message = self._conclude(worker, order, message)
                    self._show_compiling(has_failed=isinstance(message, Failed))
                    if _ended_as(message, "busy"):
                        queue.append((time.monotonic() + _BUSY_SECONDS, order))
                    elif message is not None and self._is_news(message):
                        yield order.job, message

    def _show_compiling(self, *, has_failed: bool) -> None:
        """One notice at a time, however many workers compile."""
        under_way = [each.compiling for each in self._workers if each.order and each.compiling]
        if self._notice and self._notice.what not in under_way:
            self._end_notice(is_complete=not (has_failed or self._is_winding_down))
        if under_way and not self._notice:
            self._notice = Notice(under_way[0])

    def _end_notice(self, *, is_complete: bool) -> None:
        if self._notice:
            self._notice.end(is_complete=is_complete)
            self._notice = None

    def _is_news(self, message: Message) -> bool:
        """Every run repeats the warnings of its kind."""
        if not isinstance(message, Note):
            return True
        is_new = message not in self._notes
        self._notes.add(message)
        return is_new

    def _free_worker(self) -> _Worker | None:
        if self._is_winding_down:
            return None
        busy = Counter(each.gpu for each in self._workers if each.order)
        idle = [each for each in self._workers if each.order is None]
        for worker in sorted(idle, key=lambda each: busy[each.gpu]):
            if worker.process.poll() is None:
                return worker
            self._retire(worker)
        if len(self._workers) < self.size:
            vacant = Counter(self.gpus)
            vacant.subtract(each.gpu for each in self._workers if each.gpu)
            gpu = max(vacant, key=vacant.__getitem__, default=None)
            self._workers.append(_Worker(self.threads, gpu, has_terminal=self._has_terminal))
            return self._workers[-1]
        return None

    def _conclude(self, worker: _Worker, order: Order, reply: Reply) -> Reply:
        worker.order = None
        if worker.process.poll() is not None:
            self._retire(worker)
        if not _ended_as(reply, "interrupted"):
            return reply
        if worker.is_late:
            return Failed(f"it ran past the timeout of {duration(order.job.timeout or 0)}")
        was_asked = self._is_winding_down or bool(self.stop)
        return reply if was_asked else Failed("its process was sent SIGTERM")

    def _retire(self, worker: _Worker) -> None:
        worker.end()
        self._workers.remove(worker)

    def _signal_workers(self, number: int) -> None:
        for worker in self._workers:
            worker.signal_group(number)


def _ended_as(message: Message | None, ending: Ending) -> bool:
    return isinstance(message, Trained) and message.ending == ending
