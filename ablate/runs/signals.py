"""Turning signals into a request to stop at the next safe moment."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType

Handler = Callable[[int, FrameType | None], None]
PATIENCE_SECONDS = 30.0  # from a signal until `stop_on` breaks off whatever is still waiting


class StopRequest:
    """A flag that becomes true when a stop signal arrives. `signal` is the first one's number."""

    def __init__(self) -> None:
        self.signal: int | None = None

    def __bool__(self) -> bool:
        return self.signal is not None

    def receive(self, number: int, frame: FrameType | None) -> None:
        if self.signal and number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        self.signal = self.signal or number


class Stopped(KeyboardInterrupt):
    """Work was stopped by a signal, and can be taken up again."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = number


def describe_exit(code: int) -> str:
    """Say how a process ended. A negative code is the signal that killed it."""
    if code >= 0:
        return f"exited with code {code}"
    hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"was killed by {name}{hint}"


@contextmanager
def stop_on(*numbers: int, request: StopRequest | None = None) -> Iterator[StopRequest]:
    """Yield a `StopRequest` that is set when one of the signals `numbers` arrives.

    If the block is still running `PATIENCE_SECONDS` later, `Stopped` is raised in it.
    """
    request = StopRequest() if request is None else request
    main_thread = threading.get_ident()
    is_overdue = threading.Event()

    def insist() -> None:
        is_overdue.set()
        signal.pthread_kill(main_thread, numbers[0])  # wakes the block from a lock or a socket

    timer = threading.Timer(PATIENCE_SECONDS, insist)
    timer.daemon = True

    def receive(number: int, frame: FrameType | None) -> None:
        if request.signal and is_overdue.is_set():
            raise Stopped(request.signal)
        is_first = not request
        request.receive(number, frame)
        if is_first:
            timer.start()

    with _handling(dict.fromkeys(numbers, receive)):
        try:
            yield request
        finally:
            timer.cancel()


@contextmanager
def suspending(signal_children: Callable[[int], None]) -> Iterator[None]:
    """Let Ctrl-Z and `fg` reach children that have process groups of their own."""

    def suspend(number: int, frame: FrameType | None) -> None:
        signal_children(signal.SIGSTOP)
        signal.raise_signal(signal.SIGSTOP)
        signal_children(signal.SIGCONT)

    with _handling({signal.SIGTSTP: suspend}):
        yield


@contextmanager
def _handling(handlers: Mapping[int, Handler]) -> Iterator[None]:
    can_handle = threading.current_thread() is threading.main_thread()
    previous = {n: signal.signal(n, handler) for n, handler in handlers.items() if can_handle}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
