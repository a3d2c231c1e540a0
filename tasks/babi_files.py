"""Find and read bAbI's files, in a folder or an archive. Nothing here downloads or needs torch."""

import gzip
import hashlib
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from ablate.errors import InputError, suggest

ALL_TASKS = range(1, 21)
ARCHIVE_STEM = "babi_tasks_1-20_v1-2"
MAX_FILE_BYTES = 64 * 2**20
MAX_ARCHIVE_BYTES = 2**30  # unpacked
MAX_ARCHIVE_ENTRIES = 10_000

_FILE_NAME = re.compile(r"qa(\d+)_(?:.*_)?(train|valid|test)\.txt", re.IGNORECASE)
_SUBSET_NAME = re.compile(r"(en|hn|shuffled)(-valid)?(-10k)?(-nosf)?")
_FOLDER_DEPTH = 4  # reaches <path>/<unpacked archive>/tasks_1-20_v1-2/<subset>/<file>
_WHAT_TO_GIVE = f"Set task.path to {ARCHIVE_STEM}.tar.gz or to the folder unpacked from it."


class TaskSplit(NamedTuple):
    task: int
    split: str  # train, valid or test


class TextFile(NamedTuple):
    name: str  # as messages show it
    text: str


class _DataFile(NamedTuple):
    path: PurePath  # for a file in an archive, below the archive's own path
    size: int
    read: Callable[[], bytes]


def digest(path: str | Path | None, subset: str, tasks: Sequence[int] | None) -> str:
    """Return a digest of the selected files that ignores where they lie, their line endings,
    letter case and blank lines. With no path, return the name of the official archive."""
    if path is None:
        return ARCHIVE_STEM
    files = read_files(path, subset, tasks)
    listing = "\n".join(
        f"{task} {split} {_text_digest(f.text)}" for (task, split), f in files.items()
    )
    return hashlib.sha256(listing.encode()).hexdigest()


def data_selection(options: Mapping[str, Any]) -> tuple[str, list[int] | None]:
    """Check and return the options `subset` and `tasks`, which choose the files to read."""
    subset, tasks = options["subset"], options["tasks"]
    is_list = isinstance(tasks, list) and all(isinstance(task, int) for task in tasks)
    if not isinstance(subset, str) or not (tasks is None or is_list):
        raise InputError("Give bAbI a subset and a list: task.subset=en task.tasks=[1,2].")
    return subset, tasks


def data_files(path: str) -> list[Path]:
    """Return the files under `path` that the task may read."""
    return list(_find_sources(Path(path).expanduser().resolve()))


def task_numbers(tasks: Sequence[int] | None) -> tuple[int, ...]:
    """Check the option `tasks` and put it in order. None stands for all of them."""
    if tasks is None:
        return tuple(ALL_TASKS)
    if not tasks or len(set(tasks)) < len(tasks) or not set(tasks) <= set(ALL_TASKS):
        raise InputError(
            f"task.tasks must list numbers from 1 to 20, each once, not {list(tasks)}. "
            "Write task.tasks=[1,2], for example, or task.tasks=null for all."
        )
    return tuple(sorted(tasks))


def read_files(
    path: str | Path, subset: str, tasks: Sequence[int] | None
) -> Mapping[TaskSplit, TextFile]:
    """Read every split of the given tasks. A repeated call reads again only after a change."""
    numbers = task_numbers(tasks)
    try:
        sources = _find_sources(Path(path).expanduser().resolve())
        stamps = tuple((stat.st_size, stat.st_ctime_ns) for stat in map(Path.stat, sources))
        return _read_sources(sources, stamps, subset.lower(), numbers)
    except OSError as error:
        raise InputError(f"Cannot read bAbI from {path}: {error}. {_WHAT_TO_GIVE}") from error


@lru_cache(maxsize=128)
def _text_digest(text: str) -> str:
    lines = filter(None, map(str.strip, text.lower().splitlines()))
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _find_sources(root: Path) -> tuple[Path, ...]:
    """Return the task files at or below `root`, or else one archive."""
    if not root.exists():
        raise InputError(f"task.path names {root}, which does not exist. {_WHAT_TO_GIVE}")
    if _FILE_NAME.fullmatch(root.name):
        raise InputError(f"task.path names a single task file. Give its folder, {root.parent}.")
    if root.is_file():
        return (root,)
    below = (file for depth in range(_FOLDER_DEPTH) for file in root.glob("*/" * depth + "[qQ]*"))
    files = sorted(file for file in below if _FILE_NAME.fullmatch(file.name))
    if sources := files or sorted(root.glob("babi*.tar.gz"))[:1]:
        return tuple(sources)
    raise InputError(f"{root} holds no bAbI files, such as qa1_*_train.txt. {_WHAT_TO_GIVE}")


@lru_cache(maxsize=2)
def _read_sources(
    sources: tuple[Path, ...], stamps: object, subset: str, tasks: tuple[int, ...]
) -> dict[TaskSplit, TextFile]:
    """Read the selected files from a folder's files or an archive. `stamps` only keys the cache."""
    if _FILE_NAME.fullmatch(sources[0].name):
        entries = [_DataFile(file, file.stat().st_size, file.read_bytes) for file in sources]
        return _read_selection(entries, subset, tasks)
    (archive,) = sources
    try:
        read = _read_zip if archive.suffix.lower() == ".zip" else _read_tar
        return read(archive, subset, tasks)
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{archive} is damaged, or is not a tar or zip archive. {_WHAT_TO_GIVE}"
        ) from error


def _read_tar(path: Path, subset: str, tasks: tuple[int, ...]) -> dict[TaskSplit, TextFile]:
    with tarfile.open(path) as archive:

        def entry(member: tarfile.TarInfo) -> _DataFile:
            def read() -> bytes:
                file = archive.extractfile(member) if member.isfile() else None
                return file.read() if file else b""

            return _DataFile(path / member.name, member.size, read)

        entries = _task_entries(path, map(entry, archive))
        # gzip verifies its checksum only at the end of the stream, which tarfile stops short of.
        archive.fileobj.read(2**20)
        return _read_selection(entries, subset, tasks)


def _read_zip(path: Path, subset: str, tasks: tuple[int, ...]) -> dict[TaskSplit, TextFile]:
    with zipfile.ZipFile(path) as archive:

        def entry(member: zipfile.ZipInfo) -> _DataFile:
            return _DataFile(path / member.filename, member.file_size, lambda: archive.read(member))

        return _read_selection(_task_entries(path, map(entry, archive.infolist())), subset, tasks)


def _task_entries(archive: Path, entries: Iterable[_DataFile]) -> list[_DataFile]:
    """Keep an archive's task files, and stop as soon as it proves too large to be bAbI."""
    kept, unpacked = [], 0
    for count, entry in enumerate(entries, 1):
        unpacked += entry.size
        if count > MAX_ARCHIVE_ENTRIES or unpacked > MAX_ARCHIVE_BYTES:
            raise InputError(
                f"{archive} is over the limit of {MAX_ARCHIVE_ENTRIES:,} entries or "
                f"{MAX_ARCHIVE_BYTES >> 20:,} MiB unpacked. Unpack it and give the folder."
            )
        if _FILE_NAME.fullmatch(entry.path.name):
            kept.append(entry)
    if not kept:
        raise InputError(f"{archive} holds no bAbI files. {_WHAT_TO_GIVE}")
    return kept


def _read_selection(
    entries: list[_DataFile], subset: str, tasks: tuple[int, ...]
) -> dict[TaskSplit, TextFile]:
    folder = _subset_folder({entry.path.parent for entry in entries}, subset)
    selected: dict[TaskSplit, _DataFile] = {}
    for entry in entries:
        name = _FILE_NAME.fullmatch(entry.path.name)
        if name and entry.path.parent == folder and int(name[1]) in tasks:
            first = selected.setdefault(TaskSplit(int(name[1]), name[2].lower()), entry)
            if first is not entry:
                raise InputError(
                    f"{folder} holds both {first.path.name} and {entry.path.name}. Remove one."
                )
    _require_complete(folder, set(selected), tasks)
    # Read in the archive's own order: a compressed stream can go back only by starting again.
    files = {part: _read_text(entry) for part, entry in selected.items()}
    return dict(sorted(files.items()))


def _subset_folder(folders: set[PurePath], subset: str) -> PurePath:
    matches = sorted(folder for folder in folders if folder.name.lower() == subset)
    if len(matches) > 1:
        raise InputError(
            f"Both {matches[0]} and {matches[1]} are the subset {subset}. Set task.path to one."
        )
    if matches:
        return matches[0]
    names = sorted({folder.name for folder in folders})
    if len(folders) == 1 and not _SUBSET_NAME.fullmatch(names[0].lower()):
        return min(folders)  # a folder of the user's own naming cannot contradict `subset`
    advice = f"Set task.subset={names[0]}." if len(names) == 1 else suggest(subset, names)
    raise InputError(f"task.subset is {subset}, but task.path has no such folder. {advice}")


def _require_complete(folder: PurePath, parts: set[TaskSplit], tasks: tuple[int, ...]) -> None:
    splits = sorted({"train", "test"} | {part.split for part in parts})
    missing = [
        TaskSplit(task, split) for task in tasks for split in splits if (task, split) not in parts
    ]
    if not missing:
        return
    names = ", ".join(f"qa{task}_*{split}.txt" for task, split in missing[:4])
    more = f" and {len(missing) - 4} more files" if len(missing) > 4 else ""
    whole = ",".join(str(task) for task in tasks if all(part.task != task for part in missing))
    advice = f", or train on the rest with 'task.tasks=[{whole}]'" if whole else ""
    raise InputError(f"{folder} lacks {names}{more}. Use a complete copy{advice}.")


def _read_text(entry: _DataFile) -> TextFile:
    if entry.size > MAX_FILE_BYTES:
        raise InputError(f"{entry.path} is over the limit of {MAX_FILE_BYTES >> 20} MiB a file.")
    try:
        return TextFile(str(entry.path), entry.read().decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{entry.path}, line {line}: not UTF-8. Save the file as UTF-8."
        ) from error
