"""Telling what a run wrote in its folder from what its user has put there since."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ablate.runs.files import Damaged, read_stored
from ablate.runs.folder import BEST, LAST, Result, RunFolder

_OURS = re.compile(
    r"config\.yaml|(result|measurements|live|replaced|\.contents)\.json|metrics\.jsonl"
    rf"|output[\w-]*\.(log|middle\.gz)|(inspect|beside-[\w-]+)\.html|{LAST}|{BEST}|\..*\.tmp"
)
_WEIGHTS = re.compile(
    r".*\.(pt|pth|pth\.tar|ckpt|safetensors|keras|weights\.h5|msgpack|distcp)"
    r"|(pytorch|adapter)_model[\w-]*\.bin|.*\.data-\d{5}-of-\d{5}"
)
_CLOCK_SECONDS = 2.0  # by which a disk's times may lag behind the machine's


def checkpoints_of(folder: RunFolder) -> list[Path]:
    """Return the files in which a run has saved its weights. A script's are told by their names."""
    if folder.path.is_symlink():  # The user has moved it to a place of their own.
        return []
    own = [path for name in (LAST, BEST) if (path := folder / name).is_file()]
    written = (path for path, is_its_own in _files(folder.path) if is_its_own)
    scripts = [p for p in written if p.parent != folder.path and _WEIGHTS.fullmatch(p.name)]
    return [path for path in (*own, *scripts) if not path.is_symlink()]


def is_all_ours(path: Path) -> bool:
    """Return whether `path` is a run's folder, and holds only what the run and ablate wrote."""
    is_a_run = not path.is_symlink() and (path / "result.json").is_file()
    return is_a_run and all(is_its_own for _, is_its_own in _files(path))


def _files(run: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each file in a run's folder, and whether it is ablate's or dates from the training."""
    try:
        result = read_stored(run / "result.json", Result)
        ended = (run / "result.json").stat().st_mtime
        began = RunFolder(run.parent.parent, run.name).times(result)[0] - _CLOCK_SECONDS
    except Damaged:
        began, ended = 1.0, 0.0
    for folder, _, names in os.walk(run):
        for path in (Path(folder, name) for name in sorted(names)):
            is_ours = path.parent == run and bool(_OURS.fullmatch(path.name))
            yield path, is_ours or began <= path.lstat().st_mtime <= ended
