"""Which files in a report's folder ablate wrote, so that it overwrites none of the user's."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock

from ablate.errors import InputError
from ablate.runs.files import FORMAT_VERSION, refuse_newer, write_atomically
from ablate.runs.locks import file_lock

MANIFEST = ".generated"  # a line with its version, then the files' names
SUBFOLDERS = ("tables", "figures")
_VERSION = "format_version: "
# Every report has these. A manifest without a version does not list them.
_ALWAYS = (
    *("report.html", "report.md", "study.yaml"),
    *("runs.csv", "curves.csv", "measurements.csv", "effects.csv", ".summary", ".findings.json"),
)
# What a report may come to write. Which of them it does is known only once its runs are trained.
_POSSIBLE = re.compile(
    r"tables/(results|effects|conditional_effects|overall|robustness|solve_rates|ladder|setup"
    r"|switches|cost|method|claims|exceptions|tuning|sizes)\.(csv|md|txt|tex)"
    r"|figures/(effects|curves|solved|final|steps|tuning|sizes)\.(pdf|png)"
)
_NAMED_AFTER_A_TASK = re.compile(
    r"tables/(parts|measurements|published)_[\w-]+\.(csv|md|tex)"
    r"|figures/(curves|measurements|probe)_[\w-]+\.(pdf|png)"
)
_INSPECTION = re.compile(rb'\s*<!DOCTYPE html>.*<body style="--runs: \d; --steps: ', re.DOTALL)


def folder_lock(folder: Path) -> BaseFileLock:
    """Return the lock that whoever changes a report's folder holds."""
    return file_lock(folder / ".ablate-lock")


def own_files(folder: Path) -> set[str]:
    """Return the names of the files that ablate has written in `folder`."""
    path = folder / MANIFEST
    if not path.is_file():
        return set()
    lines = path.read_text("utf-8", "replace").splitlines()
    if not (lines and lines[0].startswith(_VERSION)):
        return {*lines, *_ALWAYS}
    version = lines[0].removeprefix(_VERSION)
    refuse_newer(path, int(version) if version.isdecimal() else None)
    return set(lines[1:])


def list_own_files(folder: Path, names: Iterable[str]) -> None:
    """Write the manifest. Call it before writing the files, so that a kill orphans none."""
    lines = [f"{_VERSION}{FORMAT_VERSION}", *sorted(names)]
    write_atomically(folder / MANIFEST, "".join(f"{line}\n" for line in lines))


def require_free(folder: Path, names: Iterable[str]) -> None:
    """Raise if one of `names` is taken, in `folder`, by something that ablate did not write."""
    own = own_files(folder)
    taken = [
        path
        for name in sorted(names)
        if (path := folder / name).is_dir() or (name not in own and os.path.lexists(path))
    ]
    places = [folder, *(folder / name for name in SUBFOLDERS)]
    taken += [path for path in places if os.path.lexists(path) and not path.is_dir()]
    if taken:
        others = "".join(f", {path.relative_to(folder)}" for path in taken[1:6])
        more = f" and {len(taken) - 6:,} more" * (len(taken) > 6)
        raise InputError(
            f"The report would overwrite {taken[0]}{others}{more}, which ablate did not write. "
            "Move what is yours away, or choose another place: results_dir= for a sweep, out= for "
            "a report."
        )


def require_room(folder: Path) -> None:
    """Raise, before anything trains, if a report in `folder` may overwrite a file of the user's."""
    names = [f"{name}/{path.name}" for name in SUBFOLDERS for path in (folder / name).glob("*")]
    is_first = not (folder / MANIFEST).exists()  # Later, curves_old.png is the user's own copy.
    possible = [
        name
        for name in names
        if _POSSIBLE.fullmatch(name) or (is_first and _NAMED_AFTER_A_TASK.fullmatch(name))
    ]
    require_free(folder, [*_ALWAYS, *possible])


def require_free_page(path: Path) -> None:
    """Raise if `path` is taken by anything but a page of `ablate inspect`."""
    if not os.path.lexists(path):
        return
    with suppress(OSError), path.open("rb") as file:
        if _INSPECTION.match(file.read(2**16)):
            return
    raise InputError(f"{path} exists, and is no page of ablate's. Name another file with out=.")


def write_own(path: Path, content: bytes | str) -> None:
    """Write one file of a report's folder, unless the user has one of that name."""
    folder = path.parent
    require_free(folder, [path.name])
    with folder_lock(folder):
        if path.name not in (own := own_files(folder)):
            list_own_files(folder, {*own, path.name})
        write_atomically(path, content)
