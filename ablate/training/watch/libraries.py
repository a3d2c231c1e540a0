"""Patches libraries such as torch and MLflow when a run imports them."""

from __future__ import annotations

import functools
import os
import sys
from importlib import import_module
from importlib.util import find_spec

TYPE_CHECKING = False  # `typing` would add to the start of every process.
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

# These write from compiled code, which raises no audit event: module, function, path's position.
_NATIVE_WRITERS = (
    ("torch", "save", 1),
    ("torch.jit", "save", 1),
    ("torch.jit", "ScriptModule.save", 1),
    ("torch.jit", "RecursiveScriptModule.save", 1),
    ("safetensors.torch", "save_file", 1),
    ("safetensors.numpy", "save_file", 1),
    ("pyarrow.parquet", "write_table", 1),
)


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


def before(owner: Any, name: str, action: Callable[..., object]) -> None:
    """Patch `owner.name`, if it exists, to call `action` first with the same arguments."""
    function = getattr(owner, name, None)
    if function is None:
        return

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        action(*args, **kwargs)
        return function(*args, **kwargs)

    setattr(owner, name, watched)
    home = sys.modules.get(getattr(function, "__module__", ""))  # where pickle looks for it
    if getattr(home, name, None) is function:
        setattr(home, name, watched)


def is_compiling() -> bool:
    """Whether `torch.compile` is tracing the caller, which must then do nothing of ours."""
    compiler = sys.modules.get("torch.compiler")
    return bool(getattr(compiler, "is_compiling", bool)())


def has_compiled() -> bool:
    """Whether `torch.compile` has made a graph, in which an optimiser's steps are not seen."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    return bool(dynamo and dynamo.counters["stats"]["unique_graphs"])


def watch_native_writers(writing: Callable[..., None], opening: Callable[..., None]) -> None:
    """Have compiled writers call `writing` first, or `opening` if they may only read the path."""

    def guard(dotted: str, position: int, module: Any) -> None:
        def saving(*args: Any, **kwargs: Any) -> None:
            named = (kwargs.get(key) for key in ("f", "filename", "where"))
            path = args[position] if len(args) > position else next(filter(None, named), None)
            writing(path, False)

        owner, _, name = dotted.rpartition(".")
        before(getattr(module, owner, None) if owner else module, name, saving)

    def opening_hdf5(file: Any, name: object = None, mode: str = "r", *_: Any, **__: Any) -> None:
        if mode in ("r+", "a"):
            opening(name)
        if mode not in ("r", "r+") and (mode != "a" or not os.path.exists(str(name))):
            writing(name, False)

    for module, name, position in _NATIVE_WRITERS:
        when_imported(module, functools.partial(guard, name, position))
    when_imported("h5py", lambda h5py: before(getattr(h5py, "File", 0), "__init__", opening_hdf5))


def count_parameters(note: Callable[..., None], torch: Any) -> None:
    """Patch torch's optimisers to report to `note` how many parameters the user's script trains."""
    if not hasattr(torch, "optim"):  # the user's own torch.py
        return
    note("version", "torch", str(torch.__version__))
    sizes: dict[int, int] = {}
    add_group = torch.optim.Optimizer.add_param_group

    @functools.wraps(add_group)
    def add_and_count(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        add_group(optimizer, *args, **kwargs)
        for each in optimizer.param_groups[-1]["params"] if optimizer.param_groups else ():
            if each.requires_grad and not torch.nn.parameter.is_lazy(each):
                sizes[id(each)] = each.numel()
        note("parameters", sum(sizes.values()))

    torch.optim.Optimizer.add_param_group = add_and_count


def redirect_mlflow(uri: str, mlflow: Any) -> None:
    """Send the script's own MLflow calls to a database in its working folder."""
    if not hasattr(mlflow, "MlflowClient"):
        return
    set_uri, make_client = mlflow.set_tracking_uri, mlflow.MlflowClient.__init__
    set_uri(uri)
    mlflow.set_tracking_uri = mlflow.tracking.set_tracking_uri = lambda *_, **__: set_uri(uri)

    @functools.wraps(make_client)
    def make_own_client(client: Any, tracking_uri: object = None, *args: Any, **kw: Any) -> None:
        make_client(client, uri, *args, **kw)

    mlflow.MlflowClient.__init__ = make_own_client


def share_tables(uri: str, copies: str, utils: Any) -> None:
    """Patch MLflow to copy an empty database cached in `copies`, as creating one is slow."""
    make_tables = getattr(utils, "_initialize_tables", None)
    if make_tables is None:
        return
    empty = os.path.join(copies, f"mlflow-{sys.modules['mlflow'].__version__}.db")

    def make_or_copy(engine: Any) -> None:
        database = engine.url.database
        if str(engine.url) != uri or os.path.getsize(database):
            make_tables(engine)
        elif os.path.exists(empty):
            import_module("shutil").copyfile(empty, database)
        else:
            make_tables(engine)
            fresh = f"{empty}.{os.urandom(8).hex()}.tmp"
            os.replace(import_module("shutil").copyfile(database, fresh), empty)

    utils._initialize_tables = make_or_copy
