"""Packing a project for another machine: its code and small files, each by its digest.

Every path here is absolute, and as the sweep's machine has it.
"""

import os
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import NamedTuple

from ablate.runs.inputs import is_code
from ablate.training.project.credentials import is_private, secrets_of
from ablate.training.project.kinds import is_credential, is_study
from ablate.training.project.layout import lay_out
from ablate.training.project.snapshot import Snapshot
from ablate.training.project.view import Project, folders_above
from ablate.training.shipping.repository import small_repository
from ablate.training.watch.places import is_library, is_within

LARGEST_SENT, MOST_SENT = 64 * 2**20, 256 * 2**20  # bytes of one file, and of a project's
_LARGEST_PRIVATE = 2**20  # A larger file is data, and is not searched for secrets.


class File(NamedTuple):
    """A file that is sent. Its content travels apart, and only to a machine that lacks it."""

    digest: str
    mode: int
    modified: int


@dataclass
class Parcel:
    """What another machine needs to stand in for some of the user's files."""

    roots: set[str] = field(default_factory=set)  # of the projects
    folders: set[str] = field(default_factory=set)
    files: dict[str, File] = field(default_factory=dict)
    private: dict[str, bytes] = field(default_factory=dict)  # these must never reach its disk
    links: dict[str, str] = field(default_factory=dict)  # the user's own, each with its target
    unsent: set[str] = field(default_factory=set)  # too large: the machine must have its own
    environments: set[str] = field(default_factory=set)  # virtual ones
    import_path: list[str] = field(default_factory=list)  # the folders that Python searches
    snapshots: dict[str, Snapshot] = field(default_factory=dict)


class Packer:
    """Packs what one command's runs need. Each file is read once, so all machines get the same."""

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}  # by digest
        self._parcel = Parcel()
        self._seen: set[str] = set()
        self._roots: set[str] = set()
        self._unsent: set[str] = set()  # with the links that lead out of a project

    def take(self) -> Parcel:
        """Return what has been packed since the last call."""
        parcel, self._parcel = self._parcel, Parcel()
        return parcel

    def has_sent(self, path: str) -> bool:
        """Whether a path, and all that lies below it, is as the parcels have it."""
        above = {path, *folders_above([path])}
        if above.isdisjoint(self._roots) or not above.isdisjoint(self._unsent):
            return False
        return not any(is_within(each, path) for each in self._unsent)

    def add_project(
        self,
        project: Project,
        neighbours: Collection[str],
        secrets: Collection[str],
        snapshot: Snapshot | None,
    ) -> None:
        """Pack a project and its `neighbours`. Its code is as the `snapshot` has it, if any."""
        project, root, parcel = replace(project, overlay={}), str(project.root), self._parcel
        layout = lay_out(project, neighbours)
        frozen = snapshot.originals(project) if snapshot else {}
        credentials = [each for path in layout.links for each in _credentials(path)]
        secrets = {*secrets, *secrets_of(credentials, (), project.secret_names)}
        # In a home folder, what is hidden belongs to other programs.
        hidden = f"{root}/." if root == os.path.expanduser("~") else "\0"
        self._roots |= {root, *neighbours}
        parcel.roots.add(root)
        parcel.folders |= {each for each in layout.folders if not each.startswith(hidden)}
        parcel.environments |= set(layout.environments)
        parcel.import_path += [each for each in _import_path() if is_within(each, root)]

        for path, file in frozen.items():
            with open(file.copy, "rb") as copy:
                self._add_content(path, copy.read(), file.mode, file.stamp.modified)
        paths = {*layout.copies, *layout.links, *layout.shortcuts, *credentials} - self._seen
        room = MOST_SENT
        for _, size, path in sorted(_ranked(p for p in paths if not p.startswith(hidden))):
            if os.path.islink(path) and not (is_credential(path) and os.path.isfile(path)):
                self._add_link(path, leads_out=path not in layout.shortcuts)
            elif size <= min(room, LARGEST_SENT) and self.add_file(path, root, secrets):
                room -= size
            elif not any(is_within(each, path) for each in credentials):
                self._unsent.add(path)
                parcel.unsent.add(path)
        self._seen |= paths
        for folder in (each for each in layout.repositories if f"{each}/.git" not in self._seen):
            self._seen.add(f"{folder}/.git")
            for name, content in small_repository(folder, secrets).items():
                self._add_content(f"{folder}/.git/{name}", content, 0o644, 0)

    def add_overlay(self, overlay: dict[str, str | None], secrets: Collection[str]) -> None:
        """Pack the files in which a variant's code differs."""
        for name, path in overlay.items():
            if path and path not in self._seen:
                if os.path.islink(path):
                    self._add_link(path, leads_out=False)
                else:
                    self.add_file(path, "", secrets, name)

    def add_snapshot(self, path: str, snapshot: Snapshot) -> None:
        self._parcel.snapshots[path] = snapshot

    def add_file(self, path: str, root: str, secrets: Collection[str], name: str = "") -> bool:
        """Pack one file of the project at `root`. Return False if it is none that can be read."""
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            return False
        with open(path, "rb") as file:
            status, content = os.fstat(file.fileno()), file.read()
        name, is_small = name or os.path.relpath(path, root), len(content) <= _LARGEST_PRIVATE
        if (is_small or is_code(name)) and (is_private(name, content, secrets) or is_study(path)):
            self._seen.add(path)
            self._parcel.private[path] = content
        else:
            self._add_content(path, content, status.st_mode & 0o777, status.st_mtime_ns)
        return True

    def _add_content(self, path: str, content: bytes, mode: int, modified: int) -> None:
        self._seen.add(path)
        self.contents[digest := sha256(content).hexdigest()] = content
        self._parcel.files[path] = File(digest, mode, modified)

    def _add_link(self, path: str, *, leads_out: bool) -> None:
        self._seen.add(path)
        if leads_out:
            self._unsent.add(path)
        self._parcel.links[path] = os.readlink(path)


def _ranked(paths: Iterable[str]) -> Iterable[tuple[bool, int, str]]:
    """Yield each path so that code sorts first, and then the smallest files."""
    for path in paths:
        with suppress(OSError):
            yield not is_code(path), os.lstat(path).st_size, path


def _credentials(path: str) -> list[str]:
    """Return the files of credentials at a path. A tool's own folder, such as `.ssh`, has none."""
    if not is_credential(path) or (os.path.isdir(path) and os.path.basename(path)[0] == "."):
        return []
    inner = [f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names]
    return inner or [path]


def _import_path() -> list[str]:
    """Return the folders from which PYTHONPATH and editable installs import the user's code."""
    finders = (module for name, module in sys.modules.items() if name.startswith("__editable__"))
    packages = (path for finder in finders for path in getattr(finder, "MAPPING", {}).values())
    folders = [*sys.path[1:], *(os.path.dirname(p) for p in packages if not is_library(p))]
    real = (os.path.realpath(each) for each in folders if each)
    return [each for each in real if not (is_library(each) or is_library(f"{each}/ablate"))]
