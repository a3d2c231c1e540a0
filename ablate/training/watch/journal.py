"""The journal of a run: a line of JSON for each thing that one of its processes used or did."""

from __future__ import annotations

import json
import os

MOST_READS = 50  # of data files in one folder. Past that, the whole folder counts.


class Journal:
    """Appends entries to the file `path`, or keeps them in memory until there is one."""

    def __init__(self, path: str = "") -> None:
        self.path = path
        self._lines: dict[str, None] = {}

    def note(self, *entry: object) -> None:
        """Add an entry, unless this process has added the same before."""
        line = json.dumps(entry) + "\n"
        if line not in self._lines:
            self._lines[line] = None
            self._write(line)

    def has(self, kind: str) -> bool:
        """Whether this process has added an entry of some kind."""
        return any(line.startswith(f'["{kind}"') for line in self._lines)

    def keep_in(self, path: str) -> None:
        """Write the entries so far, and all later ones, to a file that forks can add to."""
        self.path = path
        self._write("".join(self._lines))

    def text(self) -> str:
        """Return the entries of all the run's processes."""
        if not self.path:
            return "".join(self._lines)
        with open(self.path, encoding="utf-8") as file:
            return file.read()

    def _write(self, text: str) -> None:
        if self.path:  # It is opened each time, since a script may close any descriptor.
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            try:
                os.write(descriptor, text.encode())
            finally:
                os.close(descriptor)
