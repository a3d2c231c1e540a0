"""The launcher for this machine. A run that raises, exits, hangs or is killed stops no other."""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe, wait

import psutil

from ablate.config.options import VISIBLE, Options
from ablate.console import count, duration, say
from ablate.errors import InputError
from ablate.launch.failures import is_held_back, wind_up
from ablate.launch.launcher import (
    HELD_BACK,
    INTERRUPTED,
    Event,
    Failed,
    Launcher,
    Reply,
    Trained,
)
from ablate.launch.orders import Action, Began, Compiling, Order, Spent, receive
from ablate.launch.placement import (
    choose_gpus,
    devices_of,
    gpus_needed,
    gpus_of_workers,
    require_room,
)
from ablate.launch.processes import kill_family
from ablate.models.simd.progress import Notice
from ablate.runs.hardware import SHORT_SPIN
from ablate.runs.signals import StopRequest, suspending
from ablate.runs.spec import RunSpec
from ablate.training.runner import CheckMode

GRACE_SECONDS = 10.0  # for a run that is asked to stop to finish its step and save
_POLL_SECONDS = 0.2
_BUSY_SECONDS = 1.0  # between tries at a run that another sweep holds
_EXIT_SECONDS = 2.0
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_FIXED_HASHES = {"PYTHONHASHSEED": "0"}  # or a set of words has another order in each worker


class _WorkerProcess:
    """A worker's process, as the launcher sees it."""

    def __init__(self, threads: int, gpu: str | None, *, has_terminal: bool) -> None:
        self.gpu = gpu  # its CUDA_VISIBLE_DEVICES
        self.spec: RunSpec | None = None  # the run that it is busy with
        self._action: Action = "train"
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

    def give(self, spec: RunSpec | None, action: Action) -> None:
        self.spec, self._action, self.is_late, self.compiling = spec, action, False, None
        self._at_work, self._can_save, self._limit, self._grace = None, False, None, None
        with suppress(ConnectionError):  # `next_event` reports its death.
            self.connection.send(spec and Order(spec.to_json(), action))

    def next_event(self, elapsed: float) -> Event | None:
        """Return the worker's next event, if any, and take `elapsed` seconds off its timeout."""
        assert self.spec
        message = receive(
            self.connection, lambda waits: self.process.wait() if waits else self.process.poll()
        )
        assert not isinstance(message, Spent)
        if isinstance(message, Reply):
            return message
        if isinstance(message, Began):
            self._began(message, self.spec.timeout)
            return None
        if isinstance(message, Compiling):
            self.compiling = message.what
            return None
        if self._grace is not None:
            self._grace -= elapsed
            if self._grace <= 0 or not self._can_save:
                self.end()
                return INTERRUPTED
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
        """Close the worker's connection so that it exits, then kill what is left of it."""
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

    def _began(self, began: Began, timeout: float | None) -> None:
        with suppress(psutil.Error):
            self._at_work = psutil.Process(began.pid)
        self._can_save = began.stage == "working" and self._action == "train"
        self._limit = None if began.stage == "compiling" else timeout
        if self._grace is not None:
            self.ask_to_stop()


class LocalLauncher(Launcher):
    """Trains on a pool of this machine's processes."""

    def __init__(
        self,
        size: int,
        threads: int,
        stop: StopRequest,
        *,
        has_terminal: bool = False,
        gpus: Sequence[str] = (),
    ) -> None:
        """Have up to `size` workers with `threads` threads each.

        With `has_terminal`, runs can read the terminal, as a debugger does. `gpus` is empty, or
        holds each GPU once for each run that it may have at a time.
        """
        super().__init__(stop)
        self.size, self._threads, self.gpus = size, threads, gpus
        self._has_terminal = has_terminal
        self.poll_seconds = _POLL_SECONDS
        self._workers: list[_WorkerProcess] = []
        self._queue: deque[tuple[float, RunSpec]] = deque()  # each with its earliest start
        self._action: Action = "train"
        self._stopped: set[str] = set()  # the ids that `stop_runs` has named
        self._is_cancelled = self._has_finished = False
        self._polled_at = 0.0
        self._notice: Notice | None = None
        self._while_busy = ExitStack()

    def submit(self, specs: Sequence[RunSpec], *, study: str, fail_fast: bool = False) -> None:
        self._begin(specs, "train")

    def add(self, spec: RunSpec) -> None:
        """Queue one more run to be trained, beside those that are under way."""
        self._stopped.discard(spec.run_id)
        self._queue.append((0.0, spec))

    def poll(self) -> list[tuple[RunSpec, Event]]:
        events = self._start_runs()
        active = [(worker, worker.spec) for worker in self._workers if worker.spec]
        wait([worker.connection for worker, _ in active], 0 if events else self.poll_seconds)
        # A longer gap means that we were suspended, and the workers with us.
        elapsed = min(time.monotonic() - self._polled_at, 1.0)
        self._polled_at = time.monotonic()
        for worker, spec in active:
            event = worker.next_event(elapsed)
            if isinstance(event, Reply):
                event = self._conclude(worker, spec, event)
            self._show_compiling(has_failed=isinstance(event, Failed))
            if event == Trained("busy"):
                self._queue.append((time.monotonic() + _BUSY_SECONDS, spec))
            elif event is not None and self._is_news(event):
                events.append((spec, event))
        if not self._is_busy():
            self._while_busy.close()
        return events

    def cancel(self) -> None:
        if not self._is_cancelled:
            self._is_cancelled = True
            for worker in self._workers:
                if worker.spec:
                    worker.ask_to_stop()

    def stop_runs(self, run_ids: Collection[str]) -> None:
        self._stopped.update(run_ids)
        # Those that wait go to the front, where they end without a worker.
        self._queue = deque(sorted(self._queue, key=lambda each: not self._is_ended(each[1])))
        for worker in self._workers:
            if worker.spec and self._is_ended(worker.spec):
                worker.ask_to_stop()

    def check(self, specs: Sequence[RunSpec], mode: CheckMode) -> Iterator[tuple[RunSpec, Event]]:
        self._begin(specs, mode)
        while self._is_busy():
            if self.stop:
                self.cancel()
            yield from self.poll()

    def workers_for(self, specs: Sequence[RunSpec]) -> int:
        return min(self.size, len(specs))

    def describe(self, specs: Sequence[RunSpec]) -> str:
        return count(self.workers_for(specs), "worker")

    def close(self) -> None:
        self._while_busy.close()
        self._end_notice(is_complete=False)
        while self._workers:
            self._workers.pop().end()

    def start_afresh(self) -> None:
        """Reset idle workers for a new command, so that they import the user's modules again."""
        self._notes.clear()
        for worker in self._workers:
            worker.give(None, "train")

    def _begin(self, specs: Sequence[RunSpec], action: Action) -> None:
        self._queue = deque((0.0, spec) for spec in specs)
        self._action, self._polled_at = action, time.monotonic()
        self._is_cancelled = self._has_finished = False
        self._stopped.clear()
        self._while_busy.enter_context(suspending(self._signal_workers))

    def _is_ended(self, spec: RunSpec) -> bool:
        """Whether `cancel` or `stop_runs` has asked for this run's end."""
        return self._is_cancelled or spec.run_id in self._stopped

    def _is_busy(self) -> bool:
        return bool(self._queue) or any(worker.spec for worker in self._workers)

    def _start_runs(self) -> list[tuple[RunSpec, Event]]:
        """Give queued runs to free workers. Return final events for cancelled or skipped runs."""
        ended: list[tuple[RunSpec, Event]] = []
        while self._queue and (self._is_cancelled or self._queue[0][0] <= time.monotonic()):
            _, spec = self._queue[0]
            if self._is_ended(spec):
                ended.append((spec, INTERRUPTED))
            elif not (worker := self._free_worker(spec)):
                break
            elif self._action == "train" and is_held_back(spec):
                ended.append((spec, HELD_BACK))
            else:
                worker.give(spec, self._action)
            self._queue.popleft()
        return ended

    def _show_compiling(self, *, has_failed: bool) -> None:
        """Show or end the terminal's notice that a worker is compiling; one at a time at most."""
        under_way = [each.compiling for each in self._workers if each.spec and each.compiling]
        if self._notice and self._notice.what not in under_way:
            self._end_notice(is_complete=not (has_failed or self._is_cancelled))
        if under_way and not self._notice:
            self._notice = Notice(under_way[0])

    def _end_notice(self, *, is_complete: bool) -> None:
        if self._notice:
            self._notice.end(is_complete=is_complete)
            self._notice = None

    def _free_worker(self, spec: RunSpec) -> _WorkerProcess | None:
        """Return an idle worker that sees the GPUs for this run, or None if the run must wait."""
        for worker in [each for each in self._workers if each.spec is None]:
            if worker.process.poll() is not None:
                self._retire(worker)
        taken = [each.gpu for each in self._workers if each.spec and each.gpu]
        gpu = choose_gpus(self.gpus, taken, gpus_needed(spec))
        idle = [each for each in self._workers if each.spec is None]
        if (self.gpus and not gpu) or len(self._workers) - len(idle) >= self.size:
            return None
        for worker in idle:
            if worker.gpu == gpu:
                return worker
        if len(self._workers) >= self.size:  # A process cannot change the GPUs that it sees.
            self._retire(idle[0])
        self._workers.append(_WorkerProcess(self._threads, gpu, has_terminal=self._has_terminal))
        return self._workers[-1]

    def _conclude(self, worker: _WorkerProcess, spec: RunSpec, reply: Reply) -> Reply:
        worker.spec = None
        if worker.process.poll() is not None:
            self._retire(worker)
        if reply == INTERRUPTED and worker.is_late:
            reply = Failed(f"it ran past the timeout of {duration(spec.timeout or 0)}")
        elif reply == INTERRUPTED and not (self._is_ended(spec) or self.stop):
            reply = Failed("its process was sent SIGTERM")
        if self._action == "train":
            wind_up(spec, reply, is_first=not self._has_finished)
            self._has_finished |= reply in (Trained("finished"), Trained("already done"))
        return reply

    def _retire(self, worker: _WorkerProcess) -> None:
        worker.end()
        self._workers.remove(worker)

    def _signal_workers(self, number: int) -> None:
        for worker in self._workers:
            worker.signal_group(number)


def local_launcher(options: Options, specs: Sequence[RunSpec], stop: StopRequest) -> LocalLauncher:
    """Return a launcher with as many workers as the options and this machine allow."""
    threads = max(spec.config.threads for spec in specs)
    if not (devices := devices_of(options, specs)):
        shares_a_gpu = any(spec.config.device != "cpu" for spec in specs)
        is_alone = shares_a_gpu and options.workers is None
        return LocalLauncher(1 if is_alone else options.worker_count(threads), threads, stop)

    slots = gpus_of_workers(devices, options.runs_per_device)
    require_room(slots, specs)
    needs, gpus = sorted(set(map(gpus_needed, specs))), list(dict.fromkeys(slots))
    size = len(slots) // needs[0]
    if options.workers not in (None, size):
        raise InputError(
            f"The GPUs and runs_per_device={options.runs_per_device} make "
            f"{count(size, 'worker')}, not {options.workers}. Remove workers=."
        )
    if needs == [1]:
        where = f"each of {len(gpus)} GPUs" if len(gpus) > 1 else "1 GPU"
        sharing = count(options.runs_per_device, "worker")
        say(f"{sharing} on {where}, with {VISIBLE}={' or '.join(gpus)}.")
    else:
        say(f"Each run gets {' or '.join(map(str, needs))} of the GPUs {', '.join(gpus)}.")
    return LocalLauncher(size, threads, stop, gpus=slots)
