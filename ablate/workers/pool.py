"""Worker processes. One that raises, exits or is killed is replaced, and stops no other."""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Self

from ablate.openmp import SHORT_SPIN
from ablate.signals import StopRequest
from ablate.store.job import Ending, Job
from ablate.workers.messages import Failed, Message, Note, Order, Progress, Trained

_POLL_SECONDS = 0.2
_BUSY_SECONDS = 1.0  # between tries at a run that another sweep holds
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class _Worker:
    def __init__(self, threads: int) -> None:
        self.order: Order | None = None
        self.connection: Connection
        self.connection, theirs = Pipe()
        # Ctrl-C reaches the whole process group. Workers inherit this mask, and hear it from us.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ablate.workers.worker", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=SHORT_SPIN | os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads)),
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()

    def give(self, order: Order) -> None:
        self.order = order
        with suppress(ConnectionError):  # `receive` reports its death.
            self.connection.send(order)

    def receive(self) -> Message | None:
        has_exited = self.process.poll() is not None
        try:
            if self.connection.poll():
                message: Message = self.connection.recv()
                return message
        except (EOFError, OSError):
            has_exited = True
        if not has_exited:
            return None
        code = self.process.wait()
        if code >= 0:
            return Failed(f"its process exited with code {code}")
        hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
        return Failed(f"its process was killed by {signal.Signals(-code).name}{hint}")

    def end(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.connection.close()


class Pool:
    def __init__(self, size: int, threads: int, stop: StopRequest) -> None:
        self.size = size
        self.threads = threads
        self.stop = stop
        self._workers: list[_Worker] = []
        self._is_winding_down = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._workers:
            self._workers.pop().end()

    def wind_down(self) -> None:
        """Start nothing more, and have the running jobs save and stop."""
        if not self._is_winding_down:
            self._is_winding_down = True
            for worker in self._workers:
                worker.process.terminate()

    def run(self, orders: Iterable[Order]) -> Iterator[tuple[Job, Message]]:
        """Yield what workers say as they carry out `orders`, in that order of starting."""
        queue = deque((0.0, order) for order in orders)  # each with the earliest time to start it
        while (queue and not self._is_winding_down) or any(w.order for w in self._workers):
            if self.stop:
                self.wind_down()
            while queue and queue[0][0] <= time.monotonic() and (worker := self._free_worker()):
                worker.give(queue.popleft()[1])

            active = [worker for worker in self._workers if worker.order]
            wait([worker.connection for worker in active], _POLL_SECONDS)
            for worker in active:
                order, message = worker.order, worker.receive()
                if order is None or message is None:
                    continue
                if not isinstance(message, Progress | Note):
                    message = self._conclude(worker, message)
                if _ended_as(message, "busy"):
                    queue.append((time.monotonic() + _BUSY_SECONDS, order))
                else:
                    yield order.job, message

    def _free_worker(self) -> _Worker | None:
        if self._is_winding_down:
            return None
        for worker in [each for each in self._workers if each.order is None]:
            if worker.process.poll() is None:
                return worker
            self._retire(worker)
        if len(self._workers) < self.size:
            self._workers.append(_Worker(self.threads))
            return self._workers[-1]
        return None

    def _conclude(self, worker: _Worker, message: Message) -> Message:
        worker.order = None
        was_asked = self._is_winding_down or bool(self.stop)
        if was_asked and worker.process.poll() == -signal.SIGTERM:
            message = Trained("interrupted")
        elif not was_asked and _ended_as(message, "interrupted"):
            message = Failed("its process was sent SIGTERM")
        # A crash may have left the process in any state.
        if isinstance(message, Failed) and not message.is_refusal:
            self._retire(worker)
        return message

    def _retire(self, worker: _Worker) -> None:
        worker.end()
        self._workers.remove(worker)


def _ended_as(message: Message, ending: Ending) -> bool:
    return isinstance(message, Trained) and message.ending == ending
