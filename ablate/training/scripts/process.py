"""Following a script's process to its end, and keeping what it prints."""

import ctypes
import gzip
import logging
import os
import re
import resource
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from ablate.console import duration
from ablate.errors import InputError
from ablate.logs.stream import Lines
from ablate.runs.files import read_tail
from ablate.training.scripts.accesses import OPEN_FILES

log = logging.getLogger(__name__)

IDLE_SECONDS = 60.0  # without output or work, after which a script seems to hang
_POLL_SECONDS = 0.05
_DRAIN_SECONDS = 1.0  # for what is left in the pipe, which its children may keep open
_CHUNK = 2**16
_PR_SET_PDEATHSIG = 1  # With it, Linux ends the script when we are killed.
MAX_BYTES = 10 * 2**20
_HEAD_BYTES, _TAIL_BYTES = 4 * 2**20, 2**20  # what stays each time the log reaches its cap
_GAP = b"[ablate left out output here, to keep this log under 10 MiB]\n"
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f]")
_SHOWN_LINES, _SHOWN_BYTES = 30, 2**14


def follow(
    words: list[str],
    folder: Path,
    env: dict[str, str],
    *,
    label: str,
    hear: Callable[[bytes], None],
    should_stop: Callable[[], bool],
) -> int:
    """Run the command `words` in `folder`, passing its output lines to the callback `hear`.

    Return its exit code, or minus the number of the signal that killed it.
    """
    process = _start(words, folder, env)
    idleness, is_asked, deadline = _Idleness(process.pid, label), False, None
    lines, pipe = Lines(), process.stdout
    assert pipe
    with process, selectors.DefaultSelector() as stream:
        stream.register(pipe, selectors.EVENT_READ)
        try:
            while True:
                if deadline is None and process.poll() is not None:
                    deadline = time.monotonic() + _DRAIN_SECONDS
                if not stream.get_map():
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
                is_ready = stream.select(_POLL_SECONDS if stream.get_map() and not deadline else 0)
                if deadline and (not is_ready or time.monotonic() > deadline):
                    break
                if is_ready and (chunk := os.read(pipe.fileno(), _CHUNK)):
                    hear(lines.take(chunk))
                elif is_ready:
                    stream.unregister(pipe)
                idleness.check(has_printed=bool(is_ready))
                if should_stop() and not is_asked:
                    is_asked = True
                    _ask_to_stop(process.pid)
            hear(lines.take(b""))
        finally:
            process.kill()
    return process.returncode


def _start(words: list[str], folder: Path, env: dict[str, str]) -> "subprocess.Popen[bytes]":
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
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=as_from_a_shell,
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot start {words[0]}: {cause}. Correct `script`.") from None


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
