"""Turning signals into a request to stop at the next safe moment."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None

    def __bool__(self) -> bool:
        return self.signal is not None

    def receive(self, number: int, frame: FrameType | None) -> None:
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        self.signal = self.signal or number


class Stopped(KeyboardInterrupt):
    """Work was stopped by a signal, and can be taken up again."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = number


@contextmanager
def stop_on(*numbers: int, request: StopRequest | None = None) -> Iterator[StopRequest]:
    request = StopRequest() if request is None else request
    can_handle = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, request.receive) for number in numbers if can_handle}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
