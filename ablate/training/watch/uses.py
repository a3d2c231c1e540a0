"""Noting in a run's journal which files, folders, variables and libraries its Python uses.

An audit hook hears of each file operation just before it happens. Python raises no event for a
variable that is read, a path that is tested or a module that is loaded, so those are patched.
"""

from __future__ import annotations

import functools
import os
import stat
import sys
import time
from importlib import import_module
from importlib.machinery import SourceFileLoader

from . import libraries
from .guard import Guard
from .journal import MOST_READS
from .places import PACKAGE_FOLDERS, absolute, caller, is_users, is_users_frame, is_within

TYPE_CHECKING = False  # `typing` would add to the start of every process.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from .journal import Journal
    from .mirror import Mirror

_MOST_PROBES = 200
_FEW_ENTRIES = 500
_WRITES = os.O_WRONLY | os.O_RDWR
_HEARS_WALKS = sys.version_info >= (3, 9)  # Before, any listing may be part of a walk or an rglob.
_HERE = os.path.dirname(__file__)
_BOOKKEEPING = (
    f"{os.path.dirname(_HERE)}/project/",
    f"{os.path.dirname(os.path.dirname(_HERE))}/runs/",
)
# The code that only passes on its caller's question about a path, a variable or a module.
_GO_BETWEENS = (
    _HERE,
    *(
        start
        for name in ("os.", "os>", "_collections_abc", "posixpath", "pathlib", "importlib")
        for start in (f"<frozen {name}", f"{os.path.dirname(os.__file__)}/{name}")
    ),
)

_active: list[Watch] = []  # at most one


class Watch:
    """Hears what a process does while it is used as a context manager."""

    def __init__(self, mirror: Mirror, journal: Journal, named: Sequence[str] = ()) -> None:
        self.mirror, self.journal = mirror, journal
        self.guard = Guard(mirror, journal, named)
        self.sources: dict[str, bytes] = {}  # of the user's modules as they were imported, by path
        self.modules: set[str] = set()  # their names
        self._seen: set[tuple[str, str]] = set()
        self._reads: dict[str, int] = {}  # by folder
        self._probes = 0
        self._iterating: object = None  # where the user's code last went through all variables
        self._busy: set[int] = set()  # the threads that are inside `tell`
        self.handlers: dict[str, Callable[..., object]] = {
            "open": self._opening,
            "os.listdir": self._listing,
            "os.scandir": self._listing,
            "glob.glob": self._globbing,
            "glob.glob/2": self._globbing,
            "pathlib.Path.glob": self._globbing_below,
            "pathlib.Path.rglob": lambda top, pattern: self._globbing_below(top, f"**/{pattern}"),
            "os.walk": self._walking,
            "os.fwalk": lambda top, *_: mirror.unfold(absolute(top)),
            "pathlib.Path.walk": lambda top, *_: mirror.unfold(absolute(top)),
            "os.chdir": lambda path: mirror.own_folder(self._reached(path)),
            "os.mkdir": self._making,
            "shutil.rmtree": self._emptying,
            "os.remove": self._changing,
            "os.rmdir": self._changing,
            "os.rename": self._renaming,
            "os.link": lambda _, new, *rest: self._changing(new, *rest[-1:]),
            "os.symlink": lambda _, new, *rest: self._changing(new, *rest[-1:]),
            "os.truncate": lambda path, _: self._writing(path, True),
            "os.chmod": lambda path, *_: self._touching(path),
            "os.utime": lambda path, *_: self._touching(path),
            "sqlite3.connect": self._connecting,
            "ablate.update": self._connecting,
            "subprocess.Popen": self._starting,
            "os.system": lambda command: self._starting(None, command),
            "ctypes.dlopen": self._reading,
            "import": lambda name, file, *_: self._importing(name, file or ""),  # if it is compiled
            "ablate.write": self._writing,
            "ablate.probe": self._probing,
            "ablate.variable": self._reading_variable,
            "ablate.module": self._importing,
        }

    def __enter__(self) -> Watch:
        _install()
        _active[:] = [self]
        return self

    def __exit__(self, *_: object) -> None:
        _active.clear()

    def tell(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Handle an event, unless handling another has raised it."""
        thread = _thread_id()
        if thread not in self._busy:
            self._busy.add(thread)
            try:
                self.handlers[event](*arguments)
            finally:
                self._busy.discard(thread)

    def counts(self, path: str) -> bool:
        """Whether a path may be one of the run's inputs."""
        return is_users(path, self.mirror.tree, self.mirror.root)

    def _reached(self, file: object) -> str:
        self.mirror.reach(path := absolute(file))
        return path

    def _is_new(self, kind: str, path: str) -> bool:
        """Whether `path` counts, and has not been noted as this `kind` of entry yet."""
        if (kind, path) in self._seen:
            return False
        counts = self.counts(path)
        if counts and _is_bookkeeping(sys._getframe()):
            return False
        self._seen.add((kind, path))
        return counts

    def _opening(self, file: object, mode: object, flags: int) -> None:
        if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self._reading(file)
        is_update = flags & os.O_RDWR and not flags & (os.O_CREAT | os.O_TRUNC | os.O_APPEND)
        if is_update and _may_map(caller(sys._getframe())):
            self._touching(file)
        elif flags & _WRITES:
            self._writing(file, not flags & os.O_TRUNC)

    def _reading(self, file: object) -> None:
        path = absolute(file)
        folder = os.path.dirname(path)
        if self._reads.get(folder, 0) > MOST_READS or not self._is_new("read", path):
            return
        self.mirror.reach(path)
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            self._probing(path)
            return
        if stat.S_ISREG(status.st_mode):
            self.journal.note("read", path, status.st_ctime_ns)
            if not self._holds_project(folder) and not path.endswith(".py"):
                self._reads[folder] = self._reads.get(folder, 0) + 1

    def _holds_project(self, folder: str) -> bool:
        return is_within(absolute("."), folder) or is_within(self.mirror.root, folder)

    def _writing(self, file: object, keeps_content: bool) -> None:
        if path := self._reached(file):
            self.guard.writing(path, keeps_content=keeps_content)
            if self._is_new("wrote", path):
                self.journal.note("wrote", path, keeps_content)

    def _changing(self, file: object, folder_descriptor: int | None = None) -> None:
        if folder_descriptor in (None, -1) and (path := self._reached(file)):
            self.guard.changing(path)
            if self._is_new("wrote", path):
                self.journal.note("wrote", path, False)

    def _renaming(self, old: object, new: object, old_folder: int, new_folder: int) -> None:
        self._changing(old, old_folder)
        self._changing(new, new_folder)

    def _touching(self, file: object) -> None:
        if is_within(path := self._reached(file), self.mirror.tree):
            self.mirror.own_file(path, keeps_content=True)

    def _connecting(self, file: object) -> None:
        if os.path.isfile(path := self._reached(file)):
            self._reading(path)
        self._touching(path)

    def _making(self, folder: object, _: int, parent_descriptor: int | None = None) -> None:
        if not os.path.isdir(path := self._reached(folder)):
            self._changing(path, parent_descriptor)
        elif os.path.realpath(path) != path and len(os.listdir(path)) <= _FEW_ENTRIES:
            self.mirror.own_folder(path)  # Compiled code may be about to write there.

    def _emptying(self, folder: object, *_: object) -> None:
        self._changing(folder)
        self.mirror.own_folder(absolute(folder))

    def _listing(self, folder: object) -> None:
        path = self._reached("." if folder is None else folder)
        frame = caller(sys._getframe(), (_HERE,))
        file = frame.f_code.co_filename if frame else ""
        is_glob = bool(frame) and (file.endswith("/glob.py") or _is_selector(frame))
        is_search = "importlib" in file or (
            path in map(absolute, sys.path) and not is_users_frame(caller(frame))
        )
        if not (_HEARS_WALKS or is_search):
            self.mirror.unfold(path)
            is_glob = file.endswith("/glob.py")
        kind = "globbed" if is_glob else "searched" if is_search else "listed"
        if self._is_new(kind, path):
            self.journal.note(kind, path, "**", time.time_ns())

    def _walking(self, top: object, _: bool, __: object, follows_links: bool) -> None:
        if not follows_links:
            self.mirror.unfold(absolute(top))

    def _globbing(self, pattern: Any, is_recursive: bool, *more: Any) -> None:
        top = more[0] if more and more[0] is not None else "."
        if more or sys.version_info < (3, 10):
            text = os.fsdecode(pattern)
            self._note_pattern(top, text if is_recursive else text.replace("**", "*"))

    def _globbing_below(self, top: object, pattern: object) -> None:
        if "**" in str(pattern):
            fixed = str(pattern).partition("*")[0].rpartition("/")[0]
            self.mirror.unfold(os.path.normpath(os.path.join(self._reached(top), fixed)))
        self._note_pattern(top, str(pattern))

    def _note_pattern(self, top: object, pattern: str) -> None:
        parts = pattern.split("/")
        fixed = next((at for at, part in enumerate(parts) if set(part) & set("*?[")), len(parts))
        start = "/".join(parts[:fixed]) or ("/" if pattern.startswith("/") else ".")
        path = self._reached(os.path.join(absolute(top), start))
        if fixed == len(parts):
            self._probing(path)
        elif self._is_new(pattern, path):
            self.journal.note("listed", path, "/".join(filter(None, parts[fixed:])), time.time_ns())

    def _probing(self, file: object) -> None:
        path = self._reached(file)
        is_users_own = self._probes < _MOST_PROBES and is_users_frame(
            caller(sys._getframe(), _GO_BETWEENS)
        )
        if is_users_own and self._is_new("tested", path):
            self._probes += 1
            self.journal.note("tested", path)

    def _starting(self, _: object, words: Any, *__: object) -> None:
        if is_users_frame(caller(sys._getframe())):
            listed = words if isinstance(words, (list, tuple)) else [words]
            self.journal.note("started", " ".join(map(os.fsdecode, listed)))

    def _reading_variable(self, name: str | None) -> None:
        """Note the variable `name`. None says that the caller is going through all of them."""
        frame = caller(sys._getframe(), _GO_BETWEENS)
        if frame and is_users_frame(frame):
            if name is None:
                self._iterating = frame.f_code, frame.f_lasti
            elif self._iterating != (frame.f_code, frame.f_lasti):
                self.journal.note("variable", name)

    def _importing(self, name: str, path: str) -> None:
        if not path:  # Its file is not known yet, and a namespace package has none.
            self.modules.add(name)
            return
        for folder in PACKAGE_FOLDERS:
            before, found, inside = path.partition(folder)
            if found:
                self.journal.note("library", before + found[:-1], inside.partition("/")[0])
                return
        if self.counts(path := self._reached(path)):
            self.journal.note("imported", path, name)
            self.modules.add(name)
            self._reading(path)
            if path.endswith(".py"):
                with open(path, "rb") as file:
                    self.sources[path] = file.read()


def _may_map(frame: Any) -> bool:
    """Whether code may open a file for writing only to map it, as NumPy does by default."""
    return not is_users_frame(frame) or "mmap" in frame.f_globals


def _is_bookkeeping(frame: Any) -> bool:
    """Whether ablate is looking at an input, or Python at the source for a traceback."""
    asker: Any = caller(frame)
    while frame is not asker:
        if frame.f_code.co_filename.endswith("/linecache.py"):
            return True
        frame = frame.f_back
    return bool(frame) and frame.f_code.co_filename.startswith(_BOOKKEEPING)


def _is_selector(frame: Any) -> bool:
    """Whether a frame is pathlib's, in the midst of a glob."""
    while frame and "/pathlib" in frame.f_code.co_filename:
        if frame.f_code.co_name in ("glob", "rglob"):
            return True
        frame = frame.f_back
    return False


def active() -> Watch | None:
    """Return the watch that is hearing this process, if there is one."""
    return _active[0] if _active else None


_thread_id = import_module("_thread").get_ident


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if _active and event in _active[0].handlers:
        _active[0].tell(event, arguments)


def _teller(event: str) -> Callable[..., None]:
    return lambda *arguments: _hear(event, arguments)


class _Unfound:
    """The last finder of modules. It notes the file that an optional import looked for."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        folder = next(iter(path or sys.path), "")
        _hear("ablate.probe", (os.path.join(folder, f"{name.rpartition('.')[2]}.py"),))


@functools.lru_cache(maxsize=None)  # noqa: UP033 - Python 3.8 has no `cache`.
def _install() -> None:
    """Add the hook and the patches. They stay, and do nothing while no watch is active."""
    sys.addaudithook(_hear)
    sys.meta_path.append(_Unfound())
    libraries.watch_native_writers(_teller("ablate.write"), _teller("ablate.update"))

    def probing(path: object = None, *_: object, **__: object) -> None:
        _hear("ablate.probe", (path,))

    def watch_paths(pathlib: Any) -> None:
        for name in ("exists", "is_file", "is_dir"):
            libraries.before(pathlib.Path, name, probing)

    for name in ("exists", "isfile", "isdir"):
        libraries.before(os.path, name, probing)
    libraries.when_imported("pathlib", watch_paths)

    def reading(environment: object, name: str | None = None) -> None:
        if environment is os.environ and not libraries.is_compiling():
            _hear("ablate.variable", (name,))

    for name in ("__getitem__", "__iter__"):
        libraries.before(type(os.environ), name, reading)

    get_code = SourceFileLoader.get_code

    def from_source(loader: SourceFileLoader, name: str) -> Any:
        _hear("ablate.module", (name, loader.path))
        source = _active[0].sources.get(absolute(loader.path)) if _active else None
        # Not from cached bytecode, which misses an edit of equal length within one second.
        return (
            get_code(loader, name) if source is None else loader.source_to_code(source, loader.path)
        )

    SourceFileLoader.get_code = from_source  # type: ignore[method-assign, assignment]
