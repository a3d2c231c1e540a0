"""Splitting what a script prints into lines, as it comes."""

import re

_LONGEST_LINE = 2**18  # bytes. A longer one is broken in two, and nothing is lost.
_BAR = re.compile(rb"%\||\d\[[=>.]+\]| \[[=>.]+\]|\xe2\x94\x81|it/s|s/it")
_FULL = re.compile(rb"(?<![\d.])(\d+)/\1(?![\d.])")
_VALUE = re.compile(rb"[a-zA-Z]\w*['\"]?(?:[:=] ?| )['\"]?-?(?:\d*\.\d|\d+e|nan|inf)")
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")


class Lines:
    """Splits a stream of bytes into lines.

    A line that is redrawn keeps its last state, and each earlier one that holds a value, unless
    that is of a progress bar on its way. Carriage returns stay between those states.
    """

    def __init__(self) -> None:
        self._kept, self._drawing = bytearray(), b""  # the line's earlier states, and its latest

    def take(self, chunk: bytes) -> bytes:
        """Return the lines that `chunk` completes. An empty chunk marks the end of the stream."""
        text = self._drawing + (chunk or b"\n" * bool(self._kept or self._drawing))
        lines = text.split(b"\n")
        if self._kept or b"\r" in text:
            for place, line in enumerate(lines):
                drawn = line.rstrip(b"\r")
                *earlier, latest = drawn.split(b"\r")
                self._kept += b"".join(state + b"\r" for state in earlier if _is_kept(state))
                if place == len(lines) - 1:
                    lines[place] = latest + b"\r" * (drawn != line)
                else:
                    lines[place], self._kept = bytes(self._kept) + latest, bytearray()
        self._drawing = lines.pop()
        if len(self._drawing) > _LONGEST_LINE:
            cut = self._drawing.rfind(b",", _LONGEST_LINE // 2) + 1 or _LONGEST_LINE // 2
            self._kept += self._drawing[:cut] + b"\r"
            self._drawing = self._drawing[cut:]
        if len(self._kept) > _LONGEST_LINE:
            lines.append(bytes(self._kept[:-1]))
            self._kept.clear()
        return b"\n".join([*lines, b""])


def _is_kept(state: bytes) -> bool:
    return bool(_FULL.search(state) if _BAR.search(state) else _VALUE.search(state))


def without_colours(text: str) -> str:
    return _ESCAPES.sub("", text) if "\x1b" in text or "\x08" in text else text
