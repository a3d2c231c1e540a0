"""Keeps a script's writes out of its user's folder, and notes in a journal what the script used.

Large files reach a run as links. An audit hook sees each file operation before it happens, and
gives the run its own copy of a link that it is about to write through.
"""

from __future__ import annotations

import functools
import json
import os
import sys
from importlib.util import find_spec, source_from_cache

TYPE_CHECKING = False  # `typing` would add to the start of every process.
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

SETTINGS = "ABLATE_RUN"  # JSON: tree, origin, project, results, journal and mlflow
_WRITES = os.O_WRONLY | os.O_RDWR
_MOST_LINKED_READS = 100  # a sample of a folder of examples tells if it has been replaced
_FEW_ENTRIES = 500
# These write from compiled code, which raises no audit event: module, function, path's position.
_NATIVE_WRITERS = (
    ("torch", "save", 1),
    ("torch.jit", "save", 1),
    ("safetensors.torch", "save_file", 1),
    ("pyarrow.parquet", "write_table", 1),
)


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
            "sqlite3.connect": lambda path: self.before_writing(path, keeps_content=True, may=True),
        }

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in self._events:
            self._events[event](*arguments)

    def note(self, *entry: object) -> None:
        with open(self._journal, "a", encoding="utf-8") as journal:
            journal.write(json.dumps(entry) + "\n")

    def before_writing(self, file: object, *, keeps_content: bool, may: bool = False) -> None:
        """`may` is for an opening that more often only reads."""
        path = _absolute(file)
        if path is None or not _is_within(path, self.tree):
            return None if path is None or may else self._protect(path)
        self._own_folder(os.path.dirname(path))
        if self._is_link(path) and os.path.isfile(path):
            if not keeps_content:
                return os.unlink(path)
            import shutil

            os.replace(shutil.copy(path, f"{path}.{os.getpid()}.tmp"), path)
        return None

    def in_copy(self, path: str) -> str:
        """Return the run's own version of a folder that Python imports from, if it has one."""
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
        """Scripts make the folders that they are about to write to, even if these exist."""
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
        """Refuse to change a file of the user's that is reached by its absolute path."""
        if not _is_within(path, self.project) or _is_within(path, self.results):
            return
        is_ours = path in self._seen_as_new or "/__pycache__/" in path or path.endswith(".lock")
        if is_ours or path.startswith(self._libraries):
            return
        if not os.path.exists(path):
            self._seen_as_new.add(path)
        elif not any(_is_within(path, new) for new in self._seen_as_new):
            raise PermissionError(
                f"ablate keeps runs from overwriting {path}. Give the script a relative path, or "
                "one under ${run_dir}."
            )

    @functools.cached_property
    def _seen_as_new(self) -> set[str]:
        return set()

    def _is_link(self, path: str) -> bool:
        """Whether it is one of our links, as opposed to one that the script made."""
        original = os.path.join(self.origin, os.path.relpath(path, self.tree))
        return os.path.islink(path) and os.readlink(path) == original

    def _own_folder(self, folder: str) -> None:
        """Turn each link on the way to `folder` into a real folder that holds links."""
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


class _Imports:
    """Calls back when certain modules have been imported."""

    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[Any], object]]] = {}
        self._is_finding = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.callbacks or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.loader and not isinstance(spec.loader, type):
            execute = spec.loader.exec_module

            def execute_and_tell(module: Any) -> None:
                execute(module)
                for callback in self.callbacks.pop(module.__name__, ()):
                    callback(module)

            spec.loader.exec_module = execute_and_tell  # type: ignore[method-assign]
        return spec


_imports = _Imports()


def when_imported(name: str, callback: Callable[[Any], object]) -> None:
    if name in sys.modules:
        callback(sys.modules[name])
        return
    if _imports not in sys.meta_path:
        sys.meta_path.insert(0, _imports)
    _imports.callbacks.setdefault(name, []).append(callback)


def _before(owner: Any, name: str, action: Callable[..., object]) -> None:
    """Have `action` see the arguments of each call of a function, if the library has it."""
    function = getattr(owner, name, None)
    if function is None:
        return

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        action(*args, **kwargs)
        return function(*args, **kwargs)

    setattr(owner, name, watched)


def _watch_native_writers(watch: Watch) -> None:
    def guard(name: str, position: int, module: Any) -> None:
        def writing(*args: Any, **kwargs: Any) -> None:
            named = (kwargs.get(key) for key in ("f", "filename", "where"))
            path = args[position] if len(args) > position else next(filter(None, named), None)
            watch.before_writing(path, keeps_content=False)

        _before(module, name, writing)

    def opening_hdf5(file: Any, name: object = None, mode: str = "r", *_: Any, **__: Any) -> None:
        if mode != "r":
            watch.before_writing(name, keeps_content=mode != "w")

    for module, name, position in _NATIVE_WRITERS:
        when_imported(module, functools.partial(guard, name, position))
    when_imported("h5py", lambda h5py: _before(getattr(h5py, "File", 0), "__init__", opening_hdf5))


def _count_parameters(watch: Watch, torch: Any) -> None:
    """Count what optimisers are given to train, since a script does not say."""
    if not hasattr(torch, "optim"):  # the user's own torch.py
        return
    watch.note("version", "torch", str(torch.__version__))
    sizes: dict[int, int] = {}
    add_group = torch.optim.Optimizer.add_param_group

    @functools.wraps(add_group)
    def add_and_count(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        add_group(optimizer, *args, **kwargs)
        for each in optimizer.param_groups[-1]["params"] if optimizer.param_groups else ():
            if each.requires_grad and not torch.nn.parameter.is_lazy(each):
                sizes[id(each)] = each.numel()
        watch.note("parameters", sum(sizes.values()))

    torch.optim.Optimizer.add_param_group = add_and_count


def _redirect_mlflow(uri: str, mlflow: Any) -> None:
    """The cell has one run in MLflow already, so the script's go to a database of its own."""
    if not hasattr(mlflow, "MlflowClient"):
        return
    set_uri, make_client = mlflow.set_tracking_uri, mlflow.MlflowClient.__init__
    set_uri(uri)
    mlflow.set_tracking_uri = mlflow.tracking.set_tracking_uri = lambda *_, **__: set_uri(uri)

    @functools.wraps(make_client)
    def make_own_client(client: Any, tracking_uri: object = None, *args: Any, **kw: Any) -> None:
        make_client(client, uri, *args, **kw)

    mlflow.MlflowClient.__init__ = make_own_client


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
    _watch_native_writers(watch)
    when_imported("torch", functools.partial(_count_parameters, watch))
    if settings["mlflow"]:
        when_imported("mlflow", functools.partial(_redirect_mlflow, settings["mlflow"]))
