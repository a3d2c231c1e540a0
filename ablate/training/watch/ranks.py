"""Gives each rank of a run its own stream of output, and tells the run how the rank ends.

A process is a rank from its start if its variables say so, or else once it joins torch's group.
It then makes two named pipes in the run's meeting place, and announces them at the door there.
"""

from __future__ import annotations

import atexit
import builtins
import json
import os
import sys
from importlib import import_module

from .libraries import before

TYPE_CHECKING = False  # `typing` would add to the start of every process.
if TYPE_CHECKING:
    from typing import Any

MEETING = "ABLATE_MEETING"  # a variable with JSON: the place, the run's port, the node, the nodes
PIPE = "ABLATE_PIPE"  # a variable with the `name_of` the pipe that the run reads this process by
DOOR, NEWS, LINES = "door", ".news", ".lines"  # in the meeting place
_INHERITED = "ABLATE_RANK"  # the rank that the variables gave a process above this one
_COMMAND_CHARACTERS = 200  # A pipe takes only a short announcement in one piece.
_POLITE = (2, 15)  # SIGINT and SIGTERM
_thread_id = import_module("_thread").get_ident


def name_of(descriptor: int) -> str:
    """Return what tells an open file from any other, or "" for a closed descriptor."""
    try:
        status = os.fstat(descriptor)
    except OSError:
        return ""
    return f"{status.st_dev}:{status.st_ino}"


class Rank:
    """This process, in case it is or becomes a rank."""

    def __init__(self, meeting: dict[str, Any]) -> None:
        self._meeting = meeting
        self._number: int | None = None
        self._news: int | None = None  # a pipe whose closing shows that this process is gone
        self._copies: int | None = None
        self._thread = 0
        os.register_at_fork(after_in_child=self._forget)
        number, size = self._by_variables()
        if 0 <= number < size > 1 and os.environ.get(_INHERITED) != str(number):
            self._become(number)

    def watch_groups(self, c10d: Any) -> None:
        """Patch torch, so that this process becomes a rank just before it joins a group."""
        before(c10d, "init_process_group", self._joining)

    def fail(self, error: BaseException | str) -> None:
        """Say why this process is about to end, if it is a rank."""
        text = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        self._tell("failed", text.splitlines()[0].rstrip(": ")[:300])

    def sending(self, process: int, number: int) -> None:
        """Say that this process is about to signal another, which may be a rank that it ends."""
        if number in _POLITE and process != os.getpid():
            self._knock("dismissed", process)

    def _knock(self, *news: object) -> bool:
        """Announce something at the run's door, and return whether the run is there to hear it."""
        try:
            door = os.open(f"{self._meeting['place']}/{DOOR}", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        os.set_blocking(door, True)
        os.write(door, f"{json.dumps(news)}\n".encode())
        os.close(door)
        return True

    def _by_variables(self) -> tuple[int, int]:
        """Return the rank and the number of ranks, each -1 if the variables do not give it."""
        size = _variable("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE")
        number, local = _variable("RANK", "OMPI_COMM_WORLD_RANK"), _variable("LOCAL_RANK")
        if number < 0 <= local:  # Lightning counts on each node.
            number = self._meeting["node"] * size // self._meeting["nodes"] + local
        return number, size

    def _joining(self, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(("world_size", "rank"), args[3:]), **kwargs)  # noqa: B905 - Python 3.8
        number, size = (
            usual if given.get(name) in (None, -1) else int(given[name])
            for name, usual in zip(("rank", "world_size"), self._by_variables())  # noqa: B905
        )
        if number >= 0 and (size != 1 or self._meeting["nodes"] > 1):
            if number != self._number:
                self._become(number)
            self._tell("joined", size)

    def _become(self, number: int) -> None:
        start = f"{self._meeting['place']}/{os.urandom(8).hex()}"
        with open(os.devnull) as nothing:
            unheard = ("", name_of(nothing.fileno()))
        heard = [each for each in (1, 2) if name_of(each) == os.environ.get(PIPE)]
        # What goes to a file or to another program, such as `tee`, must still get there.
        copied = [each for each in (1, 2) if each not in heard and name_of(each) not in unheard]
        command = " ".join(sys.argv)[:_COMMAND_CHARACTERS]
        try:
            for ending in (NEWS, LINES):
                os.mkfifo(start + ending)
        except OSError:  # The run is over, or this process is on a machine that it chose itself.
            return
        if not self._knock("came", start, number, os.getpid(), command, bool(copied)):
            return
        self._tell("ended")  # as the rank that it was before
        self._forget()
        self._news, lines = (os.open(start + ending, os.O_WRONLY) for ending in (NEWS, LINES))
        self._number, self._thread = number, _thread_id()
        os.environ[_INHERITED] = str(self._by_variables()[0])
        if number or self._meeting["node"]:
            self._divert(heard, copied, lines)
        else:  # Rank 0 goes on in the run's own log. A copy is of use only if it is whole.
            self._divert([], copied and [*heard, *copied], lines)
        self._watch_ending()

    def _divert(self, moved: list[int], copied: list[int], lines: int) -> None:
        """Send what is written to the descriptors `moved` to `lines`, and a copy of `copied`."""
        for descriptor in moved:
            os.dup2(lines, descriptor)
            os.environ[PIPE] = name_of(lines)
        for descriptor in copied:
            stream: Any = (sys.__stdout__, sys.__stderr__)[descriptor - 1]
            try:  # Ranks that share a file cannot break into lines that are each one write.
                stream.reconfigure(line_buffering=True, write_through=False)
            except ValueError:  # The script has closed it, and uses another.
                continue
            if "write" not in vars(stream):
                before(stream, "write", self._copy)
        self._copies = lines

    def _copy(self, text: str) -> None:
        if self._copies is not None:
            os.write(self._copies, text.encode(errors="replace"))

    def _watch_ending(self) -> None:
        def exiting(code: object = None) -> None:
            if code and _thread_id() == self._thread:
                error = sys.exc_info()[1]  # `torch.multiprocessing` turns an error into an exit.
                self.fail(error if isinstance(error, Exception) else f"Error: exit({code!r})")

        def leaving(status: int = 0) -> None:
            exiting(status)
            self._tell("ended")

        for owner, name in ((sys, "exit"), (builtins, "exit"), (builtins, "quit")):
            before(owner, name, exiting)
        before(os, "_exit", leaving)
        for name in ("execv", "execve"):
            before(os, name, lambda *_, **__: leaving())
        atexit.register(leaving)

    def _tell(self, *news: object) -> None:
        if self._news is not None:
            try:
                os.write(self._news, f"{json.dumps(news)}\n".encode())
            except OSError:
                self._news = None

    def _forget(self) -> None:
        if self._news is not None:
            os.close(self._news)
        self._number = self._news = None


def _variable(*names: str) -> int:
    """Return the first of some variables that holds a whole number, or else -1."""
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), -1)
