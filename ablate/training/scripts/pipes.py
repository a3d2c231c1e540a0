"""Reading from many pipes at once."""

import json
import os
import selectors
import time
from collections.abc import Callable
from itertools import count
from typing import Self

from ablate.logs.stream import Lines

Reader = Callable[[bytes], object]  # takes each chunk that comes, and an empty one at the end

_DRAIN_SECONDS = 1.0  # for what is left in the pipes, which a script's children may keep open
_CHUNK = 2**16


class Pipes:
    """Hands what comes through each pipe to its reader. Use it in a `with` block."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._ages = count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._selector:
            still_open = list(self._selector.get_map().values())
        for pipe in still_open:
            os.close(pipe.fd)
        for pipe in still_open:
            pipe.data[0](b"")

    def add(self, descriptor: int, reader: Reader, closed: Callable[[], object] = bool) -> None:
        """Take over the reading end of a pipe. `closed` is called once it has no writer left."""
        self._selector.register(
            descriptor, selectors.EVENT_READ, (reader, closed, next(self._ages))
        )

    def new(self, reader: Reader, closed: Callable[[], object] = bool) -> int:
        """Add a new pipe, and return its writing end."""
        ours, theirs = os.pipe()
        self.add(ours, reader, closed)
        return theirs

    def read(self, seconds: float) -> bool:
        """Read from the pipes that are ready in time, oldest first. Return whether any was."""
        ready = self._selector.select(seconds)
        for pipe, _ in sorted(ready, key=lambda each: each[0].data[2]):
            reader, closed, _ = pipe.data
            reader(chunk := os.read(pipe.fd, _CHUNK))
            if not chunk:
                self._selector.unregister(pipe.fd)
                os.close(pipe.fd)
                closed()
        return bool(ready)

    def drain(self) -> None:
        """Read what has been written so far."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self.read(0) and time.monotonic() < deadline:
            pass


def by_line(hear: Callable[[bytes], object]) -> Reader:
    """Return a reader that passes on whole lines, as a terminal would have shown them."""
    lines = Lines()
    return lambda chunk: (whole := lines.take(chunk)) and hear(whole)


def by_entry(hear: Callable[..., object]) -> Reader:
    """Return a reader of lines that each hold a list in JSON, which are the arguments of `hear`."""
    unfinished = bytearray()

    def read(chunk: bytes) -> None:
        unfinished.extend(chunk)
        if b"\n" in chunk:
            *lines, unfinished[:] = unfinished.split(b"\n")
            # A cluster's prologue, or a user's `sitecustomize`, may print before our program does.
            for line in (line for line in lines if line.startswith(b'["')):
                hear(*json.loads(line))

    return read
