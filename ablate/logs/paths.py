"""The files and folders that a pattern names, run by run."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ablate.errors import InputError
from ablate.logs.limits import MAX_FILES, MAX_RUNS
from ablate.logs.template import FIELDS, fields_of, is_template, match


class Match(NamedTuple):
    fields: dict[str, str]
    paths: list[Path]
    lacks: str = ""  # the rest of the pattern, if a run's folder is there and its log is not


def find_matches(source: str) -> list[Match]:
    pattern = Path(source).expanduser()
    if pattern.exists():
        return [Match({}, [pattern])]
    if not is_template(source):
        raise InputError(f"{source} does not exist. Name a file, or a pattern with {{variant}}.")
    fields = fields_of(source)
    found = list(islice(_walk(Path(), pattern.parts, {}, fields), MAX_FILES + 1))
    if all(each.lacks for each in found):
        hint = f"{found[0].paths[0]} has no {found[0].lacks}" if found else _last_seen(pattern)
        raise InputError(f"Nothing matches {source}: {hint}. Correct the pattern.")
    runs: dict[object, list[Match]] = defaultdict(list)
    for place, each in enumerate(found):
        runs[tuple(map(each.fields.get, FIELDS)) if "seed" in fields else place].append(each)
    if len(runs) > MAX_RUNS or len(found) > MAX_FILES:
        raise InputError(f"{source} passes the limit of {MAX_RUNS:,} runs. Narrow the pattern.")
    return [_as_one(group) for group in runs.values()]


def _as_one(group: list[Match]) -> Match:
    paths = [path for each in group if not each.lacks for path in each.paths]
    return Match(group[0].fields, paths) if paths else group[0]


def _walk(
    path: Path, parts: Sequence[str], known: dict[str, str], fields: set[str]
) -> Iterator[Match]:
    if not parts:
        if path.exists():
            yield Match(known, [path])
    elif not is_template(parts[0]):
        yield from _walk(path / parts[0], parts[1:], known, fields)
    elif parts[0] == "**":
        yield from _walk(path, parts[1:], known, fields)
        for child in (path / name for name in _names(path)):
            if child.is_dir() and not child.is_symlink():
                yield from _walk(child, parts, known, fields)
    else:
        # A folder that matches the last variable part of the pattern is a run, log or no log.
        names_run = not any(map(is_template, parts[1:])) or (
            "seed" in fields and not fields_of("/".join(parts[1:]))
        )
        for name in _names(path):
            if (more := match(parts[0], name, known)) is not None:
                is_empty = True
                for each in _walk(path / name, parts[1:], more, fields):
                    is_empty = False
                    yield each
                if is_empty and names_run and (path / name).is_dir():
                    yield Match(more, [path / name], "/".join(parts[1:]))


def _names(folder: Path) -> list[str]:
    try:
        return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None


def _last_seen(pattern: Path) -> str:
    """Say what lies where the pattern stops matching."""
    path = Path()
    for part in pattern.parts:
        names = _names(path)
        if is_template(part):
            part = next((name for name in names if match(part, name, {}) is not None), "")
        if not part or not (path / part).exists():
            break
        path /= part
    shown = "this folder" if path == Path() else path
    return f"{shown} holds {', '.join(_names(path)[:5]) or 'nothing'}"


def files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    files = list(islice(found, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"it has over {MAX_FILES:,} files. End the pattern with the log's name.")
    return files
