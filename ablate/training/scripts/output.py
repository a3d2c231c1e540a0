"""What a script prints: split into lines as a terminal would show them, and capped on disk."""

import os
import re
from pathlib import Path

from ablate.runs.files import read_tail

MAX_BYTES = 10 * 2**20
_HEAD_BYTES, _TAIL_BYTES = 4 * 2**20, 2**20  # what stays each time the log reaches its cap
_LONGEST_LINE = 2**16
_GAP = b"[ablate left out output here, to keep this log under 10 MiB]\n"
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f]")
_SHOWN_LINES, _SHOWN_BYTES = 30, 2**14


class Lines:
    """Splits one stream into lines. Of a line that is redrawn, the last state counts."""

    def __init__(self) -> None:
        self._unfinished = b""

    def take(self, chunk: bytes) -> bytes:
        """Return the lines that `chunk` completes. An empty one ends the stream."""
        text = self._unfinished + (chunk or b"\n" * bool(self._unfinished))
        if b"\r" in text:
            text = b"\n".join(map(_as_shown, text.replace(b"\r\n", b"\n").split(b"\n")))
        whole, newline, self._unfinished = text.rpartition(b"\n")
        self._unfinished = self._unfinished[:_LONGEST_LINE]
        return (whole + newline).replace(b"\r", b"")


def _as_shown(line: bytes) -> bytes:
    drawn = line.rstrip(b"\r")
    return drawn.rpartition(b"\r")[2] + b"\r" * (drawn != line)


def append(log: Path, lines: bytes) -> None:
    with log.open("ab+") as file:
        if file.tell() + len(lines) <= MAX_BYTES:
            file.write(lines)
            return
        file.seek(-_TAIL_BYTES, os.SEEK_END)
        tail = file.read().partition(b"\n")[2]
        file.seek(0)
        file.truncate(file.read(_HEAD_BYTES).rfind(b"\n") + 1)
        file.write(_GAP + tail + lines)


def whole_output(log: Path) -> str | None:
    """Return all that was printed, or None if the log has a gap."""
    content = log.read_bytes() if log.exists() else b""
    return None if _GAP in content else content.decode(errors="replace")


def last_lines(log: Path) -> list[str]:
    """Return the end of the log, without colours and empty lines."""
    text = read_tail(log, _SHOWN_BYTES)
    lines = (_COLOUR.sub("", line).rstrip()[:300] for line in text.split("\n"))
    return [line for line in lines if line][-_SHOWN_LINES:]
