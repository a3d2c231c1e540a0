"""What a script used, from the journal that its Python kept."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ablate.runs.files import signature
from ablate.runs.fingerprint import Fingerprint
from ablate.runs.hardware import joined
from ablate.runs.imports import is_the_users
from ablate.training.scripts.job import ScriptJob
from ablate.training.scripts.launch import JOURNAL
from ablate.training.scripts.layout import PROGRAMS, is_code
from ablate.training.scripts.project import EDITED
from ablate.training.scripts.workspace import Workspace

_MOST_DATA_FILES = 200
_CACHES = (".cache", "torchinductor")


class Usage(NamedTuple):
    fingerprint: Fingerprint
    versions: dict[str, str]
    trainable_parameters: int | None
    device: str
    tf32: str


def all_code(workspace: Workspace) -> Fingerprint:
    """Return the fingerprint of all the project's code, for a run that has not yet ended."""
    return workspace.project.fingerprint(filter(is_code, workspace.layout.copies))


def usage(job: ScriptJob, workspace: Workspace, words: list[str]) -> Usage:
    """Return the files, libraries and device that a run used. Its workspace must still stand."""
    reads: dict[Path, int] = {}
    versions, parameters = {}, None
    device = tf32 = ""
    for kind, *entry in _entries(job.folder / JOURNAL):
        if kind == "read":
            reads.setdefault(Path(entry[0]), entry[1])
        elif kind == "version":
            versions[entry[0]] = entry[1]
        elif kind == "device":
            device, tf32 = joined(device, entry[0]), joined(tf32, entry[1])
        else:
            parameters = max(parameters or 0, entry[0])

    copies = set(workspace.layout.copies)
    # No journal shows what a shell, a compiler or another language reads.
    names = {name for name in copies if Path(name).suffix.lower() in PROGRAMS - {".py"}}
    names |= copies.intersection(workspace.name_of(workspace.work / word) for word in words)
    is_watched = "python" in versions
    is_python = Path(words[0]).name.startswith(("python", "torchrun", "accelerate"))
    if not (is_watched and is_python):
        names |= {name for name in copies if is_code(name) and not name.endswith(".py")}
        names |= set() if is_watched else set(filter(_is_input, copies))
    edited, data = {}, 0
    for path, modified in reads.items():
        name = workspace.name_of(path)
        if name in copies:
            names.add(name)
        elif workspace.is_given(path) and _is_the_users(path):
            data += not is_code(name)
            if is_code(name) or data <= _MOST_DATA_FILES:
                names.add(name)
                if [each[1] for each in signature(path) if each] != [modified]:
                    edited[name] = EDITED
    fingerprint = workspace.project.fingerprint(names) | edited
    return Usage(fingerprint, versions, parameters or None, device, tf32)


def _is_input(name: str) -> bool:
    return Path(name).suffix.lower() not in (".md", ".rst", ".ipynb", ".tex", ".pdf")


def _is_the_users(path: Path) -> bool:
    is_cached = any(part.startswith(_CACHES) for part in path.parts)
    return path.is_file() and not is_cached and is_the_users(path)


def _entries(journal: Path) -> list[list[Any]]:
    entries = []
    for line in journal.read_bytes().splitlines() if journal.exists() else ():
        with suppress(ValueError):  # A kill may have cut it short.
            entries.append(json.loads(line))
    return entries
