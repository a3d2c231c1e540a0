"""Making the links in a run's copy of the project behave as the files that they stand for."""

from __future__ import annotations

import os
import sys
from importlib import import_module

from .places import is_library, is_within

TYPE_CHECKING = False  # `typing` would add to the start of every process.
if TYPE_CHECKING:
    from collections.abc import Sequence

_MOST_NEIGHBOURS = 10_000
_MOST_STEPS = 200  # along one path, whose links may lead in a circle


class Mirror:
    """A run's folder `tree`, which stands for the user's folder `origin`.

    The user's project, `root`, lies in `origin` or is `origin`. A run without a copy has no tree.
    """

    def __init__(self, tree: str, origin: str, root: str, results: str) -> None:
        self.tree, self.origin, self.root, self.results = tree, origin, root, results
        self.project = self.copy(root) if tree else ""
        self.filled: set[str] = set()  # the folders above the project that have their links

    def original(self, path: str) -> str:
        """Return the user's path that a path in the tree stands for."""
        return self.origin.rstrip("/") + path[len(self.tree) :] or "/"

    def copy(self, path: str) -> str:
        """Return the path in the tree that stands for one of the user's."""
        return (self.tree + path[len(self.origin.rstrip("/")) :]).rstrip("/")

    def is_link(self, path: str) -> bool:
        """Whether `path` is our link to a file of the user's, or of an earlier stage."""
        target = os.readlink(path) if os.path.islink(path) else ""
        if is_within(target, f"{self.results}/runs"):
            return not is_within(target, os.path.dirname(self.tree))
        return bool(target) and target == self.original(path)

    def reach(self, path: str) -> None:
        """Link the project's neighbours into each folder above it through which `path` leads."""
        if is_within(path, self.tree) and not is_within(path, self.project):
            level = os.path.dirname(self.project)
            while not is_within(path, level):
                level = os.path.dirname(level)
            self.fill(level)

    def fill(self, level: str) -> None:
        """Link what lies in one of the folders above the project, but for the results."""
        if level in self.filled:
            return
        self.filled.add(level)
        self.link_entries(level, _MOST_NEIGHBOURS)

    def link_entries(self, folder: str, most: int | None = None, original: str = "") -> None:
        """Link into a real folder whatever the user's has besides, but for the results."""
        original = original or self.original(folder)
        names = os.listdir(original) if os.access(f"{original}/.", os.R_OK) else []
        for name in names[:most]:
            if (target := os.path.join(original, name)) != self.results:
                try:  # noqa: SIM105 - `contextlib` would add to the start of every process.
                    os.symlink(target, f"{folder}/{name}")
                except FileExistsError:
                    pass

    def direct(self, path: str) -> str:
        """Return a path in the tree without the links that stay within it, such as the user's."""
        done, parts = self.tree, path[len(self.tree) + 1 :].split("/")
        for _ in range(_MOST_STEPS):
            if not parts:
                break
            done = f"{done}/{parts.pop(0)}"
            if os.path.islink(done):
                target = os.path.normpath(os.path.join(os.path.dirname(done), os.readlink(done)))
                if is_within(target, self.tree):
                    done, parts = self.tree, target[len(self.tree) + 1 :].split("/") + parts
        return "/".join([done, *parts]).rstrip("/")

    def own_file(self, path: str, *, keeps_content: bool) -> None:
        """Give the run a file of its own at `path`, so that a write does not pass a link."""
        folder = os.path.dirname(path := self.direct(path))
        self.own_folder(folder)
        if self.is_link(path) and os.path.isfile(path):
            if keeps_content:
                os.replace(import_module("shutil").copy2(path, f"{path}.{os.getpid()}.tmp"), path)
            else:
                os.unlink(path)
        elif not os.path.lexists(folder) and os.path.isdir(self.original(folder)):
            os.makedirs(folder, exist_ok=True)  # an output folder, which the run starts without

    def own_folder(self, folder: str) -> None:
        """Replace each linked folder down to `folder` by a real one that holds links."""
        if folder == self.tree or not is_within(folder, self.tree):
            return
        self.own_folder(os.path.dirname(folder := self.direct(folder)))
        if not self.is_link(folder) or not os.path.isdir(folder):
            return
        import fcntl

        lock = os.open(self.tree, os.O_RDONLY)  # against the run's other processes
        try:
            try:  # noqa: SIM105
                fcntl.flock(lock, fcntl.LOCK_EX)
            except OSError:  # Some clusters' disks have no locks.
                pass
            if self.is_link(folder):
                original, fresh = os.readlink(folder), f"{folder}.{os.getpid()}.tmp"
                os.mkdir(fresh)
                self.link_entries(fresh, original=original)
                os.unlink(folder)
                os.rename(fresh, folder)
        finally:
            os.close(lock)

    def unfold(self, top: str) -> None:
        """Make every folder below `top` real, for a walk that does not enter links."""
        if not is_within(top, self.tree) or os.path.realpath(top) != top or not os.path.isdir(top):
            return
        self.reach(top)
        for entry in list(os.scandir(top)):
            if entry.is_dir() and not os.path.islink(self.original(entry.path)):
                self.own_folder(entry.path)
                self.unfold(entry.path)

    def redirect_imports(self, checkouts: Sequence[str]) -> None:
        """Import from the copy what would come from one of the user's `checkouts` of the project.

        An editable install or PYTHONPATH leads there, to other code than this run's.
        """

        def in_copy(path: str) -> str:
            real = os.path.realpath(path)
            if is_library(real) or is_within(real, self.results) or is_within(real, self.tree):
                return path
            for checkout in sorted(checkouts, key=len, reverse=True):
                if is_within(real, checkout):
                    copy = os.path.normpath(self.project + "/" + real[len(checkout) :])
                    return copy if os.path.exists(copy) or os.path.exists(f"{copy}.py") else path
            return path

        hooks = list(sys.path_hooks)

        def find_in_copy(path: str) -> object:
            copy = in_copy(path)
            if copy == path or not os.path.isdir(copy):
                raise ImportError
            return hooks[-1](copy)  # the finder of plain folders

        sys.path_hooks.insert(0, find_in_copy)  # type: ignore[arg-type]
        sys.path_importer_cache.clear()
        for name, module in list(sys.modules.items()):
            mapping = getattr(module, "MAPPING", {}) if name.startswith("__editable__") else {}
            mapping.update({package: in_copy(path) for package, path in mapping.items()})
