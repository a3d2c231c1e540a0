"""Keeping a run's Python from changing what is the user's."""

from __future__ import annotations

import json
import os

from .journal import MOST_READS
from .places import PACKAGE_FOLDERS, is_cache_file, is_users, is_within

TYPE_CHECKING = False  # `typing` would add to the start of every process.
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .journal import Journal
    from .mirror import Mirror

_INSTALLING = (".dist-info", ".egg-info", ".egg-link", ".pth")


class Guard:
    """Decides what happens just before a run writes, replaces or removes a path."""

    def __init__(self, mirror: Mirror, journal: Journal, named: Sequence[str] = ()) -> None:
        """`named` are the paths that the study tells the run to use, or lists as `outputs`."""
        self._mirror, self._journal, self._named = mirror, journal, named
        self.since = 0  # when the run began. What has changed since is not the user's own.
        self.is_strict = True  # If not, as for our own loop, it may add files to the project.
        self.outputs: Sequence[str] = ()
        self.read_only: Sequence[str] = ()  # the folders of earlier stages
        self._made: set[str] = set()

    def writing(self, path: str, *, keeps_content: bool) -> None:
        """Give the run its own file at `path`, or raise `PermissionError` if it may not write."""
        if is_within(path, self._mirror.tree):
            self._mirror.own_file(path, keeps_content=keeps_content)
            path = os.path.realpath(path)  # A link that the run made or renamed may lead out.
        if not is_within(path, self._mirror.tree):
            self.changing(path)

    def changing(self, path: str) -> None:
        """Prepare for `path` to be made, replaced or removed, or raise `PermissionError`."""
        mirror = self._mirror
        if is_within(path, mirror.tree):
            mirror.own_folder(os.path.dirname(path))
        elif any(is_within(path, each) for each in self.read_only):
            raise PermissionError(f"ablate keeps runs from writing to {path}, which they share.")
        elif path and not is_within(path, mirror.results) and (fault := self._fault(path)):
            raise PermissionError(f"ablate keeps runs from {fault}")

    def _fault(self, path: str) -> str:
        mirror = self._mirror
        for folder in PACKAGE_FOLDERS:
            if path.partition(folder)[2].partition("/")[0].endswith(_INSTALLING):
                return "changing your environment. Install packages before the sweep."
        if not is_users(path, mirror.root) or any(is_within(path, o) for o in self.outputs):
            return ""
        is_cache = is_cache_file(path) and not path.endswith(".py")
        if is_cache or any(is_within(path, each) for each in self._made):
            return ""
        is_in_project = self.is_strict and is_within(path, mirror.root)
        is_new = not os.path.lexists(path)
        if is_in_project and not (is_new and any(is_within(path, n) for n in self._named)):
            return (
                f"writing to {path}, in your project. Give the script a relative path, or one "
                "under ${run_dir}. `resolve()` on a large file's path leads there too."
            )
        if is_new:
            self._made.add(path)
        elif self._was_read(path):
            return (
                f"overwriting {path}, which this run read. The next run would start from what "
                "this one left. Save to another path, such as one under ${run_dir}."
            )
        return ""

    def _was_read(self, path: str) -> bool:
        """Whether the run has read `path`, or a file below it, which was there before the run."""
        status = os.lstat(path)
        if status.st_ctime_ns > self.since:
            return False
        if os.path.isfile(path) and status.st_atime_ns > self.since:  # as by compiled code
            return True
        start, text = json.dumps(["read", path])[:-2], self._journal.text()
        beside = json.dumps(["read", os.path.dirname(path)])[:-2] + "/"
        return f'{start}"' in text or f"{start}/" in text or text.count(beside) > MOST_READS
