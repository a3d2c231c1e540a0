"""Following a script's process to its end, and keeping what it prints."""

import ctypes
import gzip
import logging
import os
import re
import resource
import signal
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event

import psutil

from ablate.console import duration
from ablate.errors import InputError
from ablate.runs.files import read_tail
from ablate.training.scripts.accesses import OPEN_FILES
from ablate.training.scripts.pipes import Pipes, Reader
from ablate.training.watch.ranks import PIPE, name_of

log = logging.getLogger(__name__)

IDLE_SECONDS = 60.0  # without output or work, after which a script seems to hang
_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1  # With it, Linux ends the script when we are killed.
MAX_BYTES = 10 * 2**20
_HEAD_BYTES, _TAIL_BYTES = 4 * 2**20, 2**20  # what stays each time the log reaches its cap
_GAP = b"[ablate left out output here, to keep this log under 10 MiB]\n"
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f]")
_SHOWN_LINES, _SHOWN_BYTES = 30, 2**14


class Party(ABC):
    """Processes that belong to a run beside its command, such as ranks or another node's."""

    @abstractmethod
    def is_at_work(self) -> bool:
        """Whether to wait for them, now that the command has ended."""

    @abstractmethod
    def has_failed(self) -> bool:
        """Whether the command would wait for them in vain."""

    @abstractmethod
    def ask_to_stop(self) -> None:
        """Have them save and end."""


def run(
    words: list[str],
    folder: Path,
    env: dict[str, str],
    pipes: Pipes,
    *,
    label: str,
    hear: Reader,
    should_stop: Callable[[], bool],
    others: Sequence[Party] = (),
) -> int | None:
    """Run the command `words` in `folder`, passing its output to `hear`, and read all the `pipes`.

    Return its exit code, or minus the number of the signal that killed it, or None if it was
    ended because one of the `others` has failed.
    """
    is_silent = Event()
    output = pipes.new(hear, closed=is_silent.set)
    process = start(
        words, folder, env | {PIPE: name_of(output)}, subprocess.DEVNULL, output, output
    )
    idleness, is_asked, has_printed = _Idleness(process.pid, label), False, False
    with process:
        try:
            while True:
                if (code := process.poll()) is not None:
                    is_over = code and not is_asked
                    if is_over or not any(each.is_at_work() for each in others):
                        break
                elif is_silent.is_set() and not has_printed:  # It is likely to be on its way out.
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
                has_printed = pipes.read(
                    0 if is_silent.is_set() and code is None else _POLL_SECONDS
                )
                idleness.check(has_printed=has_printed)
                if should_stop() and not is_asked:
                    is_asked = True
                    _ask_to_stop(process.pid)
                    for each in others:
                        each.ask_to_stop()
                if not is_asked and any(each.has_failed() for each in others):
                    break
            pipes.drain()
        finally:
            process.kill()
    return code


def start(
    words: list[str], folder: Path, env: dict[str, str], stdin: int, stdout: int, stderr: int
) -> "subprocess.Popen[bytes]":
    """Start a program that ends when we do. It takes over the descriptors of its output."""
    control = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

    def as_from_a_shell() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # Slurm warns every process of a job with this. The pool hears it, and says when to stop.
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_NOFILE, OPEN_FILES)
        if control:
            control(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)

    try:
        return subprocess.Popen(
            words,
            cwd=folder,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            preexec_fn=as_from_a_shell,
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot start {words[0]}: {cause}. Correct `script`.") from None
    finally:
        for descriptor in {stdout, stderr}:
            os.close(descriptor)


def end_strays(variable: str, value: str) -> list[int]:
    """Kill the processes whose environment has this `value`, and return their ids."""
    ended = []
    for each in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if each.environ().get(variable) == value and each.pid != os.getpid():
                each.kill()
                ended.append(each.pid)
    return ended


def _ask_to_stop(pid: int) -> None:
    """Send SIGTERM to a process, and to a shell's children, since a shell passes none on."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        is_shell = Path(process.exe()).name in ("sh", "bash", "dash", "zsh")
        children = process.children() if is_shell else []
        process.terminate()
        for child in children:
            _ask_to_stop(child.pid)


class _Idleness:
    """Warns once of a script that neither prints nor computes."""

    def __init__(self, pid: int, label: str) -> None:
        self._pid, self._label = pid, label
        self._since, self._work = time.monotonic(), -1.0
        self._has_warned = False

    def check(self, *, has_printed: bool) -> None:
        now = time.monotonic()
        if has_printed:
            self._since, self._work = now, -1.0
        elif self._work < 0 and now - self._since > 1:
            self._work = self._processor_seconds()
        elif now - self._since > IDLE_SECONDS and not self._has_warned:
            before, self._work, self._since = self._work, self._processor_seconds(), now
            if abs(self._work - before) < 0.01 * IDLE_SECONDS:
                self._has_warned = True
                log.warning(
                    "Warning: %s seems to hang: it has neither printed nor computed for %s. "
                    "With timeout=, such a run fails and the sweep goes on.",
                    self._label,
                    duration(IDLE_SECONDS),
                )

    def _processor_seconds(self) -> float:
        seconds = 0.0
        with suppress(psutil.Error):
            process = psutil.Process(self._pid)
            for each in (process, *process.children(recursive=True)):
                seconds += sum(each.cpu_times()[:4])
        return seconds


def append(log: Path, lines: bytes) -> None:
    """Add lines to a log. Past its cap, its middle waits in `cut_out(log)` to be read."""
    with log.open("ab+") as file:
        if file.tell() + len(lines) <= MAX_BYTES:
            file.write(lines)
            return
        file.seek(0)
        content = file.read()
        head = content.rfind(b"\n", 0, _HEAD_BYTES) + 1
        head = head if _GAP not in content else content.index(_GAP)
        tail = content.find(b"\n", len(content) - _TAIL_BYTES) + 1
        with gzip.open(cut_out(log), "ab", compresslevel=1) as middle:
            middle.write(content[head:tail].removeprefix(_GAP))
        file.truncate(head)
        file.write(_GAP + content[tail:] + lines)


def cut_out(log: Path) -> Path:
    """Return the file that holds the middle of a long log, until the run's score has been read."""
    return log.with_suffix(".middle.gz")


def whole_output(log: Path) -> str | None:
    """Return all that a run printed, or None if part of it is gone."""
    content = log.read_bytes() if log.exists() else b""
    with suppress(OSError, EOFError):
        content = content.replace(_GAP, gzip.decompress(cut_out(log).read_bytes()), 1)
    return None if _GAP in content else content.decode(errors="replace")


def last_lines(log: Path) -> list[str]:
    """Return the end of the log, without colours and empty lines."""
    text = read_tail(log, _SHOWN_BYTES)
    lines = (_COLOUR.sub("", line.rpartition("\r")[2]).rstrip()[:300] for line in text.split("\n"))
    return [line for line in lines if line][-_SHOWN_LINES:]
