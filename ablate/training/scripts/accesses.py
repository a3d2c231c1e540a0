"""Which of the files in its working folder a run read, whatever program it used.

The disk keeps the time of each file's last access. A run's files start with one that is long past,
and the system moves it when anything reads them. Where a disk keeps none, only Python's reads show.
"""

import os
import resource
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Self

from ablate.training.scripts.workspace import NEVER_READ, Workspace

OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)  # as the user has it
_SPARE_FILES = 256
_MOST_NAMED = 1_000  # files below one path


class Accesses:
    """Watches a working folder from when it is set up to the end of the `with` block."""

    def __init__(self, workspace: Workspace, probe: str, since: int, named: list[str]) -> None:
        """Begin to watch.

        Args:
            workspace: The folder, which has just been set up.
            probe: Any file on the same disk that has content, with which to try the disk.
            since: When the run began, in nanoseconds by the disk's clock.
            named: The absolute paths in the run's arguments.
        """
        self.since = since
        below = (str(path) for top in named for path in islice(Path(top).rglob("*"), _MOST_NAMED))
        self.there_before = {*filter(os.path.exists, named), *below}
        mirror, layout = workspace.mirror, workspace.layout
        above = [each.path for level in mirror.filled for each in os.scandir(level)]
        links = [*map(mirror.copy, (*layout.links, *layout.shortcuts)), *above]
        self._links = [each for each in links if os.path.islink(each)]
        self._folders = [mirror.copy(each) for each in layout.folders]
        self.are_kept = _keeps_times(probe) and _make_room(len(workspace.sources))
        # A file that is held open still shows its times once the run has replaced or removed it.
        held = workspace.sources if self.are_kept else ()
        self._held = {}
        for path in held:
            with suppress(PermissionError):
                self._held[path] = os.open(path, os.O_RDONLY)
        self.given = {path: os.stat(path) for path in workspace.sources}
        for path in (*self._links, *self._folders) if self.are_kept else ():
            os.utime(path, ns=(NEVER_READ, os.lstat(path).st_mtime_ns), follow_symlinks=False)
        self.read: dict[str, os.stat_result] = {}  # the copies that were, as they are now
        self.followed: set[str] = set()  # the links that were, or may have been
        self.listed: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for path, descriptor in self._held.items():
            if (status := os.fstat(descriptor)).st_atime_ns != NEVER_READ:
                self.read[path] = status
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, OPEN_FILES)
        self.followed = set(filter(_was_used, self._links))
        self.listed = set(filter(_was_used, self._folders if self.are_kept else ()))


def _was_used(path: str) -> bool:
    with suppress(OSError):
        return os.lstat(path).st_atime_ns != NEVER_READ
    return False


def _keeps_times(probe: str) -> bool:
    os.utime(probe, ns=(NEVER_READ, os.stat(probe).st_mtime_ns))
    with open(probe, "rb") as file:
        file.read(1)
    return _was_used(probe)


def _make_room(files: int) -> bool:
    """Let this process hold `files` more files open. Return whether the system allows it."""
    with suppress(ValueError, OSError):
        if files + _SPARE_FILES > OPEN_FILES[0]:
            resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES[0] + files, OPEN_FILES[1]))
        return True
    return False
