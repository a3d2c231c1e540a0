"""Keeps a script's writes out of its user's folder, and notes in a journal what the script used.

Large files reach a run as links. An audit hook sees each file operation before it happens, and
gives the run its own copy of a link that it is about to write through.
"""

from __future__ import annotations

import functools
import json
import os
import sys
from importlib import import_module
from importlib.util import source_from_cache

TYPE_CHECKING = False  # `typing` would add to the start of every process.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SETTINGS = "ABLATE_RUN"  # JSON: tree, origin, project, results, copies, journal and mlflow
_WRITES = os.O_WRONLY | os.O_RDWR
_MOST_LINKED_READS = 100  # a sample of a folder of examples tells if it has been replaced
_FEW_ENTRIES = 500


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _absolute(path: object) -> str | None:
    try:
        return os.path.abspath(os.fsdecode(path))  # type: ignore[arg-type]
    except (TypeError, OSError):  # a file descriptor, a buffer, or a deleted working folder
        return None


class Watch:
    def __init__(self, settings: dict[str, str]) -> None:
        self.tree, self.origin = settings["tree"], settings["origin"]  # one mirrors the other
        self.project, self.results = settings["project"], settings["results"]
        self._journal = settings["journal"]
        self._libraries = tuple(f"{each}/" for each in (sys.prefix, sys.base_prefix))
        self._seen: set[str] = set()
        self._made: set[str] = set()  # by this process, in the user's folder
        self._linked_reads = 0
        self._events: dict[str, Callable[..., None]] = {
            "open": self._opening,
            "os.mkdir": lambda path, *_: self._making(path),
            "os.chdir": self._making,
            "shutil.rmtree": lambda path, *_: self._emptying(path),
            "os.remove": self._removing,
            "os.rmdir": self._removing,
            "os.rename": self._renaming,
            "os.link": lambda _, new, *rest: self._removing(new, *rest[-1:]),
            "os.symlink": lambda _, new, *rest: self._removing(new, *rest[-1:]),
            "os.truncate": lambda path, _: self.before_writing(path, keeps_content=True),
            "sqlite3.connect": lambda path: self.before_writing(
                path, keeps_content=True, may_only_read=True
            ),
        }

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in self._events:
            self._events[event](*arguments)

    def note(self, *entry: object) -> None:
        with open(self._journal, "a", encoding="utf-8") as journal:
            journal.write(json.dumps(entry) + "\n")

    def before_writing(
        self, file: object, *, keeps_content: bool, may_only_read: bool = False
    ) -> None:
        path = _absolute(file)
        if path is None or not _is_within(path, self.tree):
            if path is not None and not may_only_read:
                self._protect(path)
            return
        self._own_folder(os.path.dirname(path))
        if self._is_link(path) and os.path.isfile(path):
            if keeps_content:
                os.replace(import_module("shutil").copy(path, f"{path}.{os.getpid()}.tmp"), path)
            else:
                os.unlink(path)

    def in_copy(self, path: str) -> str:
        """Map an import path in the user's project to the run's copy of it, if there is one."""
        real = os.path.realpath(path)
        if not _is_within(real, self.project) or _is_within(real, self.results):
            return path
        copy = os.path.normpath(os.path.join(self.tree, os.path.relpath(real, self.origin)))
        is_copied = os.path.realpath(copy) == copy and any(
            os.path.exists(copy + suffix) for suffix in ("", ".py")
        )
        return copy if is_copied else path

    def _opening(self, file: object, mode: object, flags: int) -> None:
        if flags & _WRITES:
            self.before_writing(file, keeps_content=not flags & os.O_TRUNC)
            if flags & os.O_WRONLY or flags & os.O_TRUNC:
                return
        path = _absolute(file)
        if path is None or path in self._seen or path.startswith(self._libraries):
            return
        if "/__pycache__/" in path:
            try:
                path = source_from_cache(path)
            except ValueError:
                return
        is_inside = _is_within(path, self.tree) or _is_within(path, self.project)
        if path in self._seen or not (is_inside or path.endswith(".py")):
            return
        if not path.endswith(".py") and self._is_behind_link(path):
            if self._linked_reads == _MOST_LINKED_READS:
                return
            self._linked_reads += 1
        if os.path.isfile(path):
            self._seen.add(path)
            self.note("read", path, os.stat(path).st_mtime_ns)

    def _is_behind_link(self, path: str) -> bool:
        folder = os.path.dirname(path)
        return _is_data_folder(folder) or not _is_within(folder, self.tree)

    def _making(self, folder: object) -> None:
        """Handle a `mkdir`: replace symlinks on its path, so that writes stay in the run."""
        path = _absolute(folder)
        if path is None or not _is_within(path, self.tree):
            return
        if not os.path.isdir(path):
            self._own_folder(os.path.dirname(path))
        elif os.path.realpath(path) != path and len(os.listdir(path)) <= _FEW_ENTRIES:
            self._own_folder(path)

    def _emptying(self, folder: object) -> None:
        path = _absolute(folder)
        if path is not None and _is_within(path, self.tree):
            self._own_folder(path)
        elif path is not None:
            self._protect(path)

    def _removing(self, file: object, folder_fd: int | None = None) -> None:
        path = _absolute(file) if folder_fd in (None, -1) else None
        if path is not None and _is_within(path, self.tree):
            self._own_folder(os.path.dirname(path))
        elif path is not None:
            self._protect(path)

    def _renaming(self, old: object, new: object, old_fd: int, new_fd: int) -> None:
        # What is renamed is nearly always a temporary file of the script's own.
        if _is_within(_absolute(old) or "", self.tree):
            self._removing(old, old_fd)
        self._removing(new, new_fd)

    def _protect(self, path: str) -> None:
        """Raise `PermissionError` if the script would overwrite a file in the user's project."""
        if not _is_within(path, self.project) or _is_within(path, self.results):
            return
        is_ours = path in self._made or "/__pycache__/" in path or path.endswith(".lock")
        if is_ours or path.startswith(self._libraries):
            return
        if not os.path.exists(path):
            self._made.add(path)
        elif not any(_is_within(path, new) for new in self._made):
            raise PermissionError(
                f"ablate keeps runs from overwriting {path}. Give the script a relative path, or "
                "one under ${run_dir}."
            )

    def _is_link(self, path: str) -> bool:
        """Whether `path` is ablate's symlink to a user's file, and not one the script made."""
        original = os.path.join(self.origin, os.path.relpath(path, self.tree))
        return os.path.islink(path) and os.readlink(path) == original

    def _own_folder(self, folder: str) -> None:
        """Replace symlinked folders down to `folder` by real ones, so new files stay in the run."""
        if folder == self.tree or not _is_within(folder, self.tree):
            return
        self._own_folder(os.path.dirname(folder))
        if not self._is_link(folder) or not os.path.isdir(folder):
            return
        import fcntl

        with open(self._journal, "a", encoding="utf-8") as lock:  # against its other processes
            try:  # noqa: SIM105
                fcntl.flock(lock, fcntl.LOCK_EX)
            except OSError:  # Some clusters' disks have no locks.
                pass
            if self._is_link(folder):
                original, fresh = os.readlink(folder), f"{folder}.{os.getpid()}.tmp"
                os.mkdir(fresh)
                for name in os.listdir(original):
                    os.symlink(os.path.join(original, name), os.path.join(fresh, name))
                os.unlink(folder)
                os.rename(fresh, folder)
                _is_data_folder.cache_clear()


@functools.lru_cache(maxsize=4096)
def _is_data_folder(folder: str) -> bool:
    return os.path.realpath(folder) != folder


def start() -> None:
    if SETTINGS not in os.environ:
        return
    settings = json.loads(os.environ[SETTINGS])
    watch = Watch(settings)
    # An editable install, or PYTHONPATH, would lead past the copy to code that is being edited.
    sys.path[:] = [watch.in_copy(each) if os.path.isabs(each) else each for each in sys.path]
    for name, module in list(sys.modules.items()):
        mapping = getattr(module, "MAPPING", {}) if name.startswith("__editable__") else {}
        mapping.update({package: watch.in_copy(path) for package, path in mapping.items()})

    watch.note("version", "python", sys.version.split()[0])
    sys.addaudithook(watch.hear)
    import_module("_ablate_libraries").watch(
        watch.before_writing, watch.note, settings["mlflow"], settings["copies"]
    )
