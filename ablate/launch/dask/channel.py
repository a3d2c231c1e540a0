"""Messages both ways over a stream of bytes, with a thread for each way, so that no one waits."""

import io
import pickle
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol

_BATCH_BYTES = 2**22


class Stream(Protocol):
    """A connection between a sweep and its agent on another machine."""

    def read(self) -> bytes:
        """Wait for some bytes. Raise once there will be no more."""

    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class Closed(NamedTuple):
    """The last message that a channel delivers."""

    error: Exception


class Channel:
    """Sends messages in their order. Another thread calls `deliver` with each that comes."""

    def __init__(self, stream: Stream, deliver: Callable[[Any], None]) -> None:
        self._stream, self._deliver = stream, deliver
        self._outbox: SimpleQueue[Iterable[object] | None] = SimpleQueue()
        self._writer = threading.Thread(target=self._guarded, args=[self._write], daemon=True)
        self._writer.start()
        threading.Thread(target=self._guarded, args=[self._read], daemon=True).start()

    def send(self, message: object) -> None:
        self._outbox.put([message])

    def send_each(self, messages: Iterable[object]) -> None:
        """Send messages that are made only as the stream takes them, such as a large file's."""
        self._outbox.put(messages)

    def close(self, patience: float = 0.0) -> None:
        """Close the stream, once all has been sent or `patience` seconds have passed."""
        self._outbox.put(None)
        self._writer.join(patience)
        self._stream.close()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._deliver(Closed(error))

    def _write(self) -> None:
        batch = bytearray()
        while (messages := self._outbox.get()) is not None:
            for message in messages:
                batch += pickle.dumps(message, protocol=5)
                if len(batch) >= _BATCH_BYTES:
                    self._flush(batch)
            if self._outbox.empty():
                self._flush(batch)
        self._flush(batch)

    def _flush(self, batch: bytearray) -> None:
        if batch:
            self._stream.write(bytes(batch))
            batch.clear()

    def _read(self) -> None:
        file = io.BufferedReader(_Reader(self._stream))
        while True:
            self._deliver(pickle.load(file))


class _Reader(io.RawIOBase):
    def __init__(self, stream: Stream) -> None:
        self._stream, self._left = stream, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(self._stream.read())
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size
