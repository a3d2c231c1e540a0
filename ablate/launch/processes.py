"""Forked children, and ending everything that they started."""

import ctypes
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait

import psutil

from ablate.launch.launcher import Reply
from ablate.launch.orders import Message, receive

_POLL_SECONDS = 0.2
_TIDY_SECONDS = 2.0  # for a child that has replied to close its files and its data loaders
_PR_SET_CHILD_SUBREAPER = 36


class Child:
    """A fork of this process, which runs `serve` on its end of a connection."""

    def __init__(self, serve: Callable[[Connection], None], ours: Iterable[Connection]) -> None:
        """Fork. The child closes the parent's connections, `ours`, so as not to keep them open."""
        self.connection: Connection
        self.connection, theirs = Pipe()

        start_method = multiprocessing.get_start_method(allow_none=True)
        on_sigterm = signal.getsignal(signal.SIGTERM)

        def main() -> None:
            # Undo what forking did to the settings that the user's code may look at or change.
            multiprocessing.set_start_method(start_method, force=True)
            signal.signal(signal.SIGTERM, on_sigterm)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
            for connection in (self.connection, *ours):
                connection.close()
            sys.stdin = open(0, closefd=False)  # noqa: SIM115 - given back, for a debugger
            with suppress(EOFError, ConnectionError):  # The parent is gone.
                serve(theirs)

        self.process = multiprocessing.get_context("fork").Process(target=main)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        self.process.start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        theirs.close()

    def messages(self, parent: Connection) -> Iterator[Message]:
        """Yield the child's messages up to its reply. Raises `EOFError` if `parent` hangs up."""
        while True:
            if parent in wait([parent, self.connection], _POLL_SECONDS):
                raise EOFError  # It says nothing else until it has the reply.
            if (message := receive(self.connection, self._exit_code)) is not None:
                yield message
                if isinstance(message, Reply):
                    return

    def end(self) -> None:
        self.connection.close()
        self.process.join(_TIDY_SECONDS)
        self.process.kill()
        self.process.join()
        self.process.close()

    def _exit_code(self, waits: bool) -> int | None:
        if waits:
            self.process.kill()  # in case it has only closed the connection
            self.process.join()
        return self.process.exitcode


def adopt_orphans() -> None:
    """On Linux, make this process a subreaper, so that it can kill orphaned descendants."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_children(sparing: Iterable[int | None] = ()) -> None:
    """Kill this process's children, then the orphans that this leaves, until none is left."""
    spared = set(sparing)
    while children := [each for each in psutil.Process().children() if each.pid not in spared]:
        for child in children:
            try:
                child.kill()
                os.waitpid(child.pid, 0)
            except (psutil.Error, ChildProcessError):
                spared.add(child.pid)


def kill_family(process: psutil.Process) -> None:
    """Kill a process and all its descendants, for when no live ancestor will."""
    family = [process]
    with suppress(psutil.Error):
        family += process.children(recursive=True)
    for member in reversed(family):
        with suppress(psutil.Error):
            member.kill()
