"""Choosing, fingerprinting and snapshotting the files in the folder of a user's script.

Files are chosen by name and size alone, and a large folder is not listed to its end.
"""

import os
import re
import shutil
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from hashlib import sha256
from itertools import islice
from pathlib import Path, PurePosixPath
from uuid import uuid4

from pydantic import Field

from ablate.errors import InputError
from ablate.runs.files import Stored, digest, read_stored, writing
from ablate.runs.fingerprint import Fingerprint
from ablate.runs.imports import NOT_FOUND, content_digest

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
COPIES = "code.copies"  # in the results folder
EDITED = "size and time changed in mid-run"  # a mark that no file matches
_STAMPED = "size "  # starts the mark of a file that is never read
_MOST_LEVELS = 3
_UPWARDS = re.compile(r"(?:(?<![.\w])\.\.(?:/|['\"][,/ ]*['\"]?))+")
_FROM_OWN_FILE = re.compile(r"\.parent\b|dirname\(|\.parents\[(\d)\]")


class Layout(Stored):
    """Which of a script's files are copied, linked or left out of a run's working folder."""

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
    """Return an output folder and its generic subfolders, to recreate empty for each run.

    A script may expect `out/plots` to exist, whereas `out/seed3` belongs to an earlier run.
    """
    if not path.is_dir():
        return []
    inner = (entry.name for entry in _first_entries(path) if entry.is_dir())
    return [name, *(f"{name}/{each}" for each in sorted(inner) if re.fullmatch(r"[a-z]+", each))]


def _is_copied(entry: os.DirEntry[str], *, has_room: bool) -> bool:
    """Whether a file is copied into each run's working folder, rather than symlinked.

    Hidden files are linked, to keep `.env` out of shared results. So are notebooks, whose every
    autosave would make another copy.
    """
    if entry.name.startswith(".") or entry.name.endswith(".ipynb"):
        return False
    if not entry.is_file() or not os.access(entry, os.R_OK):
        return False
    size = entry.stat().st_size
    return size <= 16 * _LARGEST_COPY if is_code(entry.name) else has_room and size <= _LARGEST_COPY


def _is_worth_copying(folder: os.DirEntry[str]) -> bool:
    """Whether a folder holds code, or is small enough to be configuration rather than data."""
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
    """Whether a folder may hold user code: it is no link, hidden folder, virtualenv or data set."""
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


class FrozenLayout(Layout):
    """The `Layout` of a saved snapshot of the user's code, as stored in its layout.json."""

    levels_up: int  # how far above its folder the code may reach
    origin: str  # the script's folder, as its links led when it was copied
    marks: Fingerprint  # of the copies, so that no run parses them


@dataclass
class Project:
    """The folder of a user's script: fingerprints its files and saves snapshots of its code.

    Each file is read once. After `freeze`, the methods describe the snapshot, not later edits.
    """

    folder: Path
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    generated: Mapping[str, str] = field(default_factory=dict)  # modules from a notebook, by file
    study_file: Path | None = None
    copy: Path | None = None
    _marks: dict[tuple[str, bool], str | None] = field(default_factory=dict, repr=False)

    def freeze(self, results_dir: Path) -> FrozenLayout:
        """Copy the code as it is now into `results_dir`, unless such a copy is there already."""
        if self.folder.is_relative_to(results_dir):
            raise InputError(
                f"The results would lie among the files of {self.folder}. Give results_dir= a "
                "folder of its own."
            )
        layout = lay_out(self.folder, results_dir, self.inputs, self.outputs)
        originals = {name: self.folder / name for name in layout.copies}
        contents = {
            name: path.read_bytes() for name, path in originals.items() if path != self.study_file
        }
        contents |= {name: source.encode() for name, source in self.generated.items()}
        modes = {name: path.stat().st_mode & 0o777 | 0o600 for name, path in originals.items()}
        levels_up = max((_levels_up(*each) for each in contents.items()), default=0)
        marks = {name: content_digest(Path(name), each) for name, each in contents.items()}
        more = {"copies": list(contents), "levels_up": levels_up, "marks": marks}
        frozen = FrozenLayout.model_validate(dict(layout, origin=str(self.folder)) | more)
        hashes = [sha256(content).hexdigest() for content in contents.values()]
        copy = results_dir / COPIES / digest([frozen.model_dump(), hashes, modes])
        if not copy.exists():
            _write_copy(copy, frozen, contents, modes)
        self.use_copy(copy)
        return frozen

    def use_copy(self, copy: Path) -> None:
        """Read the project's files from a copy that `freeze` made, here or in another process."""
        self.copy = copy
        layout = self.layout()
        self.folder = Path(layout.origin)
        self._marks = {(name, False): mark for name, mark in layout.marks.items()}

    def layout(self) -> FrozenLayout:
        assert self.copy, "Only a frozen project can be run."
        return read_stored(self.copy / "layout.json", FrozenLayout)

    def copy_of(self, name: str) -> Path:
        assert self.copy
        return self.copy / "files" / name

    def has(self, name: str) -> bool:
        return name in self.generated or (self.folder / name).exists()

    def fingerprint(self, names: Iterable[str]) -> Fingerprint:
        """Fingerprint the named files: code and copies by content, data by size and time."""
        marks = {
            name: self._mark(name, is_stamped=not is_code(name) and not self._is_copied(name))
            for name in sorted(names)
        }
        return {name: mark for name, mark in marks.items() if mark}

    def present(self, stored: Fingerprint) -> Fingerprint:
        """Return the current fingerprint of the files named in the earlier fingerprint `stored`.

        Missing data, and missing code from outside the folder, count as unchanged.
        """
        present = {}
        for name, mark in stored.items():
            is_stamped = mark.startswith(_STAMPED)
            absent = mark if is_stamped or name.startswith("../") else NOT_FOUND
            present[name] = self._mark(name, is_stamped=is_stamped) or absent
        return present

    def _is_copied(self, name: str) -> bool:
        return bool(self.copy) and not name.startswith("../") and self.copy_of(name).is_file()

    def _mark(self, name: str, *, is_stamped: bool) -> str | None:
        if (name, is_stamped) not in self._marks:
            self._marks[name, is_stamped] = self._read_mark(name, is_stamped=is_stamped)
        return self._marks[name, is_stamped]

    def _read_mark(self, name: str, *, is_stamped: bool) -> str | None:
        path = self.folder / name
        if name in self.generated:
            return content_digest(path, self.generated[name].encode())
        if not path.is_file() and not self._is_copied(name):
            return None
        with suppress(OSError):
            if is_stamped:
                status = path.stat()
                return f"{_STAMPED}{status.st_size}, time {int(status.st_mtime)}"
            source = self.copy_of(name) if self._is_copied(name) else path
            return content_digest(path, source.read_bytes())
        return None


def levels_named(text: str) -> int:
    """Return how many parent folders the `../` paths in `text` climb at most, up to a cap."""
    return min(_MOST_LEVELS, max((each.count("..") for each in _UPWARDS.findall(text)), default=0))


def _levels_up(name: str, content: bytes) -> int:
    if not is_code(name):
        return 0
    text, levels = content.decode(errors="replace"), 0
    for line in (line for line in text.splitlines() if "__file__" in line):
        climbed = sum(int(each or 0) + 1 for each in _FROM_OWN_FILE.findall(line))
        levels = max(levels, climbed - 1 - name.count("/"))
    return min(_MOST_LEVELS, max(levels, levels_named(text)))


def _write_copy(
    copy: Path, layout: FrozenLayout, contents: Mapping[str, bytes], modes: Mapping[str, int]
) -> None:
    temporary = copy.with_name(f".{uuid4().hex}.tmp")
    with writing(copy):
        try:
            (temporary / "files").mkdir(parents=True)
            for name, content in contents.items():
                (path := temporary / "files" / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                path.chmod(modes.get(name, 0o644))
            (temporary / "layout.json").write_text(layout.model_dump_json(), encoding="utf-8")
            try:
                temporary.rename(copy)
            except OSError:
                if not copy.exists():  # If it does, another sweep has just made the same.
                    raise
        finally:
            shutil.rmtree(temporary, ignore_errors=True)
