"""Which parts of a script's folder a run gets as copies, as links, or not at all.

Only names and sizes are looked at, and a large folder is not listed to its end.
"""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path, PurePosixPath

from pydantic import Field

from ablate.errors import InputError
from ablate.runs.files import Stored

PROGRAMS = {
    *(".py", ".pyx", ".sh", ".bash", ".r", ".jl", ".lua", ".pl", ".js"),
    *(".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh"),
}
SETTINGS = {".yaml", ".yml", ".toml", ".gin", ".cfg", ".ini", ".jsonnet"}
MAX_ENTRIES = 20_000
MAX_COPIED_BYTES = 256 * 2**20
_LARGEST_COPY = 2**20
_DATA_BYTES = 16 * 2**20  # of small files that are not code, and may yet be settings
_DATA_FILES = 1_000
_CROWDED = 500  # entries, past which a folder is data
_LIGHT_FILES, _LIGHT_BYTES = 200, 4 * 2**20
_SEARCHED_FOR_CODE = 5_000

_WORD = "out|outputs?|logs?|runs|results?|checkpoints?|ckpts?|multirun|tensorboard|tb"
_OUTPUT_FOLDER = re.compile(rf"({_WORD})([-_.].*|\d+)?|.*[-_]({_WORD})|saved?([-_].*)?", re.I)
_OUTPUT_FILE = re.compile(
    r"(.*[-_])?(logs?|metrics|results|history)\.(csv|tsv|jsonl?|txt)|.*\.log"
    r"|(checkpoint|ckpt|last|latest|best)([-_.].*)?\.(pt|pth|ckpt|tar)",
    re.I,
)
_OUTPUT_ANYWHERE = re.compile(
    r"lightning_logs|mlruns|mlartifacts|mlflow\.db|wandb|events\.out\.tfevents\..*"
)
_SIGN_OF_OUTPUT = re.compile(r"(checkpoint-|version_)\d+|events\.out\.tfevents\..*")
_CLUTTER = re.compile(r"__pycache__|\.ipynb_checkpoints|\.(mypy|ruff|pytest)_cache")


class Layout(Stored):
    """What a run's working folder is made of, as paths from the script's folder."""

    folders: list[str] = Field(default_factory=list)
    copies: list[str] = Field(default_factory=list)
    links: list[str] = Field(default_factory=list)
    left_out: list[str] = Field(default_factory=list)  # taken for the output of earlier runs


def lay_out(root: Path, results_dir: Path, inputs: Sequence[str], outputs: Sequence[str]) -> Layout:
    layout, queue = Layout(), deque([root])
    copied_bytes = data_bytes = data_files = 0
    while queue:  # level by level, so that what lies nearest the script is copied first
        for entry in sorted(os.scandir(queue.popleft()), key=lambda entry: entry.name):
            path = Path(entry)
            name = path.relative_to(root).as_posix()
            if _CLUTTER.fullmatch(entry.name) or path == results_dir:
                continue
            is_named = _matches(name, outputs)
            if is_named or (not _concerns(name, inputs) and looks_like_output(path, name)):
                layout.left_out += [] if is_named else [name]
                layout.folders += _skeleton(path, name)
            elif entry.is_dir():
                must_open = results_dir.is_relative_to(path) or _leads_to(name, outputs)
                if must_open or _is_worth_copying(entry):
                    layout.folders.append(name)
                    queue.append(path)
                else:
                    layout.links.append(name)
            elif _is_copied(entry, has_room=data_bytes < _DATA_BYTES and data_files < _DATA_FILES):
                layout.copies.append(name)
                copied_bytes += (size := entry.stat().st_size)
                if not is_code(name):
                    data_bytes, data_files = data_bytes + size, data_files + 1
            else:
                layout.links.append(name)
        entries = len(layout.folders) + len(layout.copies) + len(layout.links)
        if entries > MAX_ENTRIES or copied_bytes > MAX_COPIED_BYTES:
            raise InputError(
                f"{root} passes the limit of {MAX_ENTRIES:,} entries or "
                f"{MAX_COPIED_BYTES // 2**20} MiB of code, which every run would have to set up. "
                "Move loose data into a folder, or list what no run needs under `outputs`."
            )
    return layout


def is_code(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in PROGRAMS | SETTINGS


def looks_like_output(path: Path, name: str) -> bool:
    """Whether a file or folder seems to be the output of earlier runs, by its name.

    `name` is the path from the script's folder. Deeper down, `log/` may be a config group.
    """
    if _OUTPUT_ANYWHERE.fullmatch(path.name):
        return not (path / "__init__.py").exists() and (path.name != "wandb" or "/" not in name)
    if "/" in name:
        return False
    if not path.is_dir():
        return bool(_OUTPUT_FILE.fullmatch(name))
    inside = [entry.name for entry in _first_entries(path)]
    is_telling = _OUTPUT_FOLDER.fullmatch(name) or any(map(_SIGN_OF_OUTPUT.fullmatch, inside))
    return bool(is_telling) and not any(each.endswith(".py") for each in inside)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, os.path.normpath(pattern)) for pattern in patterns)


def _leads_to(name: str, patterns: Sequence[str]) -> bool:
    return any(os.path.normpath(pattern).startswith(f"{name}/") for pattern in patterns)


def _concerns(name: str, patterns: Sequence[str]) -> bool:
    return _matches(name, patterns) or _leads_to(name, patterns)


def _skeleton(path: Path, name: str) -> list[str]:
    """Return the empty folders to make for an output folder: `out/plots`, but not `out/seed3`."""
    if not path.is_dir():
        return []
    inner = (entry.name for entry in _first_entries(path) if entry.is_dir())
    return [name, *(f"{name}/{each}" for each in sorted(inner) if re.fullmatch(r"[a-z]+", each))]


def _is_copied(entry: os.DirEntry[str], *, has_room: bool) -> bool:
    """Whether a file is copied for each run, and not linked.

    Hidden files are linked, since `.env` must not end up in results that are passed on. So are
    notebooks, whose every autosave would make another copy.
    """
    if entry.name.startswith(".") or entry.name.endswith(".ipynb"):
        return False
    if not entry.is_file() or not os.access(entry, os.R_OK):
        return False
    size = entry.stat().st_size
    return size <= 16 * _LARGEST_COPY if is_code(entry.name) else has_room and size <= _LARGEST_COPY


def _is_worth_copying(folder: os.DirEntry[str]) -> bool:
    """Whether a folder holds code, or so little that it may be settings."""
    if not _is_plain_folder(folder):
        return False
    files = size = 0
    for entry in islice(_walk(folder), _SEARCHED_FOR_CODE):
        if is_code(entry.name):
            return True
        files += 1
        if size <= _LIGHT_BYTES:
            size += entry.stat().st_size if entry.is_file() else 0
    return files <= _LIGHT_FILES and size <= _LIGHT_BYTES


def _walk(folder: os.DirEntry[str]) -> Iterator[os.DirEntry[str]]:
    queue = deque([folder])
    while queue:
        for entry in _first_entries(Path(queue.popleft())):
            yield entry
            if entry.is_dir() and _is_plain_folder(entry):
                queue.append(entry)


def _is_plain_folder(folder: os.DirEntry[str]) -> bool:
    """Whether a folder is no link, hidden folder, installed environment or heap of data."""
    if folder.is_symlink() or folder.name.startswith(".") or not os.access(folder, os.R_OK):
        return False
    names = {entry.name for entry in _first_entries(Path(folder))}
    is_environment = names & {"pyvenv.cfg", "conda-meta"} or folder.name == "node_modules"
    is_heap = len(names) > _CROWDED and sum(map(is_code, names)) < _CROWDED / 2
    return not is_environment and not is_heap


def _first_entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, _CROWDED + 1))
    except PermissionError:
        return []
