"""Choosing which of a project's files a run gets as copies, and which as links.

Everything is copied, up to a budget. Beyond it the largest folders and files are links.
"""

import os
import re
import shutil
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from ablate.errors import InputError
from ablate.runs.inputs import PROGRAMS, is_code, suffix
from ablate.training.project.kinds import (
    is_cache,
    is_credential,
    is_foreign,
    is_ours,
    is_results,
    is_study,
)
from ablate.training.project.view import Project, folders_above
from ablate.training.watch.places import is_within

MOST_COPIES, MOST_BYTES, LARGEST_COPY = 10_000, 2**30, 2**28  # the budget
MOST_ENTRIES = 200_000  # copies and links together
_CROWDED = 1_000  # entries, past which a folder that is over the budget is data, whatever it holds


@dataclass
class Layout:
    """What a run's folder is made of. Each list holds the absolute paths of the user's files."""

    folders: list[str] = field(default_factory=list)  # outermost first
    copies: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    large_folders: list[str] = field(default_factory=list)  # those links that the budget forces
    shortcuts: list[str] = field(default_factory=list)  # the user's own links within the project
    repositories: list[str] = field(default_factory=list)  # the folders that have a `.git`
    environments: list[str] = field(default_factory=list)  # virtual ones


def lay_out(project: Project, neighbours: Iterable[str] = ()) -> Layout:
    """Return the layout of a project, and of the `neighbours` outside it that a run names."""
    planner = _Planner(project)
    planner.open(str(project.root))
    wanted = set(neighbours)
    for level in sorted({os.path.dirname(each) for each in wanted}):
        if found := [entry for entry in _entries(level) if entry.path in wanted]:
            planner.place(found)
            if is_within(level, str(project.results_dir)):
                planner.layout.folders.append(level)
    return planner.finish()


class _Planner:
    def __init__(self, project: Project) -> None:
        self._project, self.layout = project, Layout()
        self._files: list[os.DirEntry[str]] = []
        self._room = MOST_COPIES
        withheld = [project.path_of(each) for each in project.outputs]
        inside = [f"{project.folder}/", f"{project.results_dir}/", *project.overlay, *withheld]
        self._needed = folders_above(inside)

    def open(self, folder: str) -> None:
        """Make a folder real, and place what it holds."""
        entries, results_dir = _entries(folder), self._project.results_dir
        if is_results(folder, {entry.name for entry in entries}, results_dir):
            entries = [each for each in entries if not is_ours(each)]
        if entries or folder != str(results_dir):
            self.layout.folders.append(folder)
        self._room -= len(entries)
        if MOST_COPIES - self._room > MOST_ENTRIES:
            raise InputError(
                f"{self._project.root} passes the limit of {MOST_ENTRIES:,} files that a run would "
                "have to set up one by one. Move loose data into a folder without code."
            )
        self.place(entries)

    def place(self, entries: list[os.DirEntry[str]]) -> None:
        """Place a folder's entries. Its smaller folders come first, so that most of them fit."""
        layout, project, folders = self.layout, self._project, []
        for entry in entries:
            path = entry.path
            if is_cache(entry.name) or path in project.overlay:
                continue
            if project.outputs and project.is_output(path):
                layout.folders += _skeleton(entry)
            elif entry.name == ".git":
                layout.repositories.append(os.path.dirname(path))
            elif path in self._needed and entry.is_dir():
                folders.append(entry)
            elif entry.is_dir(follow_symlinks=False) and os.path.exists(f"{path}/pyvenv.cfg"):
                layout.environments.append(path)
            elif is_credential(entry.name) or not os.access(path, os.R_OK):
                layout.links.append(path)
            elif entry.is_symlink():
                is_inside = is_within(os.path.realpath(path), str(project.root))
                (layout.shortcuts if is_inside else layout.links).append(path)
            elif entry.is_file():
                self._files.append(entry)
            elif entry.is_dir() and not is_foreign(entry):
                folders.append(entry)
            else:
                layout.links.append(path)
        surveys = [(*_survey(each.path, self._room), each.path) for each in folders]
        for size, has_code, path in sorted(surveys):
            if size <= self._room or has_code or path in self._needed:
                self.open(path)
            else:
                layout.links.append(path)
                layout.large_folders.append(path)

    def finish(self) -> Layout:
        """Copy code and then the smallest files while the budget lasts, and add the overlay's."""
        layout, room = self.layout, MOST_BYTES
        sized = []
        for entry in self._files:
            with suppress(FileNotFoundError):
                sized.append((not is_code(entry.name), entry.stat().st_size, entry.path))
        for number, (is_data, size, path) in enumerate(sorted(sized)):
            fits = size <= min(room, LARGEST_COPY) and (number < MOST_COPIES or not is_data)
            is_copied = fits and not is_study(path)  # It may hold a secret.
            (layout.copies if is_copied else layout.links).append(path)
            room -= size * is_copied
        own = [path for path, file in self._project.overlay.items() if file]
        layout.copies += own
        levels = folders_above(own) - set(layout.folders)
        layout.folders += sorted(
            each for each in levels if is_within(each, str(self._project.root))
        )
        return layout


def copy_file(source: str, destination: str) -> None:
    """Copy a file's content. Disks that can do so share its blocks, or copy it on their server."""
    with open(source, "rb", buffering=0) as old, open(destination, "wb", buffering=0) as new:
        with suppress(AttributeError, OSError):  # not Linux, or not one disk
            while os.copy_file_range(old.fileno(), new.fileno(), LARGEST_COPY):
                pass
        shutil.copyfileobj(old, new)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _survey(folder: str, most: int) -> tuple[int, bool]:
    """Count what lies below a folder, to just past `most`. Say too whether it is one of code."""
    size, has_code, is_crowded, queue = 0, False, False, deque([folder])
    while queue and size <= max(most, _CROWDED):
        with suppress(OSError), os.scandir(level := queue.popleft()) as entries:
            for entry in entries:
                size += 1
                is_crowded |= level == folder and size > _CROWDED
                if size > max(most, _CROWDED):
                    break
                if not entry.is_dir(follow_symlinks=False):
                    has_code = has_code or suffix(entry.name) in PROGRAMS
                elif entry.name != ".git" and not is_foreign(entry):
                    queue.append(entry.path)
    return size, has_code and not is_crowded


def _skeleton(output: os.DirEntry[str]) -> list[str]:
    """Return an output folder and its generic subfolders, which a run gets empty.

    A script may expect `out/plots` to exist, whereas `out/seed3` belongs to an earlier run.
    """
    if not output.is_dir():
        return []
    inner = (each for each in _entries(output.path) if re.fullmatch(r"[a-z]+", each.name))
    return [output.path, *(each.path for each in inner if each.is_dir())]
