"""Which paths are the user's, and which belong to a library, the system or a cache."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # `typing` would add to the start of every process.
if TYPE_CHECKING:
    from types import FrameType

PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
_ABLATE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_STANDARD = (os.path.dirname(os.__file__) + "/", "<frozen ", os.path.dirname(__file__) + "/")
_LIBRARIES = tuple(
    f"{spelling(folder)}/"
    for folder in (os.path.dirname(os.__file__), _ABLATE, f"{_ABLATE}/tasks", f"{_ABLATE}/conf")
    for spelling in (str, os.path.realpath)
)
_INSTALLED = "bin conda-meta etc include lib lib32 lib64 libexec pyvenv.cfg sbin share ssl"
_SYSTEM = (
    *(f"/{name}/" for name in ("proc", "sys", "run", "System", "Library", "nix/store")),
    *(f"/var/{name}/" for name in ("cache", "lib", "log", "run")),
    "/usr/local/cuda",
    *(
        os.path.join(prefix, name, "")
        for prefix in ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix)
        for name in _INSTALLED.split()
    ),
    os.path.expanduser("~/."),  # programs' settings and caches
    os.path.expanduser("~/Library/"),
)
_CACHE_NAMES = ("/.cache/", "/__pycache__/", "/torchinductor_", ".lock/")
# Variables that name a cache, or a folder whose subfolders with these names are caches.
_CACHES = {
    "XDG_CACHE_HOME": "ablate fontconfig huggingface matplotlib pip torch torch_extensions uv",
    "HF_HOME": "hub modules xet token",
    "TORCH_HOME": "hub",
    **dict.fromkeys(("HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_EXTENSIONS_DIR"), "."),
    **dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "NUMBA_CACHE_DIR"), "."),
    **dict.fromkeys(("MPLCONFIGDIR", "PYTHONPYCACHEPREFIX"), "."),
}


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it. Nothing lies in the folder ""."""
    return bool(folder) and (path == folder or path.startswith(folder.rstrip("/") + "/"))


def absolute(path: object) -> str:
    """Return an absolute path, or "" for a file descriptor, a buffer or a deleted folder."""
    try:
        return os.path.abspath(os.fsdecode(path))  # type: ignore[arg-type]
    except (TypeError, OSError):
        return ""


def is_library(path: str) -> bool:
    """Whether a path is part of Python, of ablate or of an installed package."""
    folder = f"{path}/"
    return folder.startswith(_LIBRARIES) or any(name in folder for name in PACKAGE_FOLDERS)


def is_users(path: str, *projects: str) -> bool:
    """Whether a run's result may depend on a path: it is no library's, system's or cache's.

    A project may itself lie among such things, so below one of `projects` only the rest counts.
    """
    if not path or is_library(path):
        return False
    project = next((each for each in projects if is_within(path, each)), "")
    rest = f"{path[len(project) :]}/"
    if any(name in rest for name in _CACHE_NAMES):
        return False
    if any(is_within(path, cache) and not is_within(project, cache) for cache in _caches()):
        return False
    is_device = is_within(path, "/dev") and not path.startswith("/dev/shm/")
    is_system = rest.startswith(_SYSTEM) and not path.startswith("/run/media/")
    return bool(project) or not (is_device or is_system)


def _caches() -> list[str]:
    """Return the caches that variables name. A library may set one as it runs."""
    named = ((os.environ.get(name), inner.split()) for name, inner in _CACHES.items())
    return [os.path.abspath(f"{top}/{each}") for top, inner in named if top for each in inner]


def is_cache_file(path: str) -> bool:
    """Whether a file's name says that it is a cache, which a run may make and make again."""
    return "cache" in os.path.basename(path).lower()


def caller(frame: FrameType | None, through: tuple[str, ...] = _STANDARD) -> FrameType | None:
    """Return the first frame from `frame` outwards whose file starts with none of `through`."""
    while frame and frame.f_code.co_filename.startswith(through):
        is_installed = any(name in frame.f_code.co_filename for name in PACKAGE_FOLDERS)
        if is_installed and not frame.f_code.co_filename.startswith(_STANDARD[2]):
            break  # Some Pythons keep their packages inside the standard library's folder.
        frame = frame.f_back
    return frame


def is_users_frame(frame: FrameType | None) -> bool:
    """Whether a frame runs the user's own code."""
    file = frame.f_code.co_filename if frame else "<frozen "
    return not file.startswith("<frozen ") and not is_library(file)
