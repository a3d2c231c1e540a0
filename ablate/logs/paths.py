"""Telling each run's variant, task and seed: by a path like `{variant}/{seed}`, or by columns."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ablate.config.goal import LOSSES
from ablate.config.schema import MAX_RUNS
from ablate.errors import InputError, suggest
from ablate.logs.curves import Wanted

FIELDS = ("variant", "task", "seed")
MAX_FILES = 1_000_000  # that a pattern matches, or one run has
_TOKEN = re.compile(r"(\{[^{}/]*\}|\*+|\?)")
_ENDS_IN_SEED = re.compile(r"(?P<variant>.+?)[-_ /,]+seed[-_= ]?(?P<seed>[0-9]+)", re.IGNORECASE)


class PathMatch(NamedTuple):
    """The files or folders of one run, and the variant, task and seed that their path gives."""

    fields: dict[str, str]
    paths: list[Path]
    lacks: str = ""  # the rest of the pattern, if a run's folder is there and its log is not


def find_matches(source: str) -> list[PathMatch]:
    """Return the files or folders of each run that the pattern `source` matches."""
    pattern = Path(source).expanduser()
    if pattern.exists():
        return [PathMatch({}, [pattern])]
    if not is_template(source):
        raise InputError(f"{source} does not exist. Name a file, or a pattern with {{variant}}.")
    fields = fields_of(source)
    found = list(islice(_walk(Path(), pattern.parts, {}, fields), MAX_FILES + 1))
    if all(each.lacks for each in found):
        hint = f"{found[0].paths[0]} has no {found[0].lacks}" if found else _last_seen(pattern)
        raise InputError(f"Nothing matches {source}: {hint}. Correct the pattern.")
    runs: dict[object, list[PathMatch]] = defaultdict(list)
    for place, each in enumerate(found):
        runs[tuple(map(each.fields.get, FIELDS)) if "seed" in fields else place].append(each)
    if len(runs) > MAX_RUNS or len(found) > MAX_FILES:
        raise InputError(f"{source} passes the limit of {MAX_RUNS:,} runs. Narrow the pattern.")
    return [_as_one(group) for group in runs.values()]


def _as_one(group: list[PathMatch]) -> PathMatch:
    paths = [path for each in group if not each.lacks for path in each.paths]
    return PathMatch(group[0].fields, paths) if paths else group[0]


def _walk(
    path: Path, parts: Sequence[str], known: dict[str, str], fields: set[str]
) -> Iterator[PathMatch]:
    if not parts:
        if path.exists():
            yield PathMatch(known, [path])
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
                    yield PathMatch(more, [path / name], "/".join(parts[1:]))


def _names(folder: Path) -> list[str]:
    try:
        return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None


def _last_seen(pattern: Path) -> str:
    """Return a hint that lists the folder at which the pattern stops matching."""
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


def is_template(text: str) -> bool:
    return _TOKEN.search(text) is not None


def fields_of(template: str) -> set[str]:
    fields = {token[1:-1] for token in _TOKEN.findall(template) if token[0] == "{"}
    if unknown := sorted(fields - {*FIELDS}):
        hint = suggest(f"{{{unknown[0]}}}", [f"{{{field}}}" for field in FIELDS])
        raise InputError(f"{template}: {{{unknown[0]}}} is unknown, and * matches anything. {hint}")
    return fields


def match(template: str, name: str, known: Mapping[str, str]) -> dict[str, str] | None:
    """Return `known` plus the fields of `name` by a template like `{variant}_{seed}`, or None."""
    for seed in (r"(?<![0-9])[0-9]+", "[^_ -]+" if template != "{seed}" else ".+"):
        greedy, lazy = (
            re.fullmatch(_regex(template, known, seed, repeat), name) for repeat in ("+", "+?")
        )
        if greedy and lazy:
            if greedy.groupdict() != lazy.groupdict() and seed.startswith("(?"):
                raise InputError(
                    f"{name} fits {template} in two ways: {_shown(greedy)}, or {_shown(lazy)}. "
                    "Write one of the names out, or rename it."
                )
            return {**known, **greedy.groupdict()}
        if "{seed}" not in template:
            break
    return None


def _regex(template: str, known: Mapping[str, str], seed: str, repeat: str) -> str:
    parts, seen = [], set()
    for place, token in enumerate(_TOKEN.split(template)):
        field = token[1:-1]
        if place % 2 == 0:
            parts.append(re.escape(token))
        elif token[0] != "{":
            parts.append("." if token == "?" else ".*?" if repeat == "+" else ".*")
        elif field in known:
            parts.append(re.escape(known[field]))
        elif field in seen:
            parts.append(f"(?P={field})")
        else:
            parts.append(f"(?P<{field}>{seed if field == 'seed' else f'.{repeat}'})")
            seen.add(field)
    return "".join(parts)


def _shown(found: re.Match[str]) -> str:
    return " and ".join(f"{field} {value}" for field, value in found.groupdict().items())


def files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    files = list(islice(found, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"it has over {MAX_FILES:,} files. End the pattern with the log's name.")
    return files


@dataclass(frozen=True)
class Query:
    """The user's options for reading external logs: metrics, column names, and a line regex."""

    metric_of: Callable[[str], str]  # by task; it gives "" where the names are only to be listed
    columns: Mapping[str, str]  # the user's choice for variant, task, seed and step
    pattern: str | None = None
    others: Collection[str] = ()  # the metrics to keep, besides the score and the losses
    take: Sequence[str] = ()  # `read.take`
    folds: bool = False  # whether `task.folds` is `mean`
    needs_curve: bool = False  # whether the score depends on more than the last value
    needed: Collection[str] = ()  # those of `others` that the score depends on

    def wanted(self, task: str, *, is_named: bool = True) -> Wanted:
        step, others = self.columns.get("step"), (*LOSSES, *self.others)
        answers = self.take, self.folds, self.needed, self.needs_curve
        return Wanted(
            self.metric_of(task), others, step, self.pattern, is_named, is_named, *answers
        )

    def split_name(self, run: str) -> dict[str, str]:
        """Split a run's name such as `full_seed3` into its variant and seed."""
        template = self.columns.get("variant", "")
        if not fields_of(template):
            found = _ENDS_IN_SEED.fullmatch(run)
            return found.groupdict() if found else {"variant": run}
        if (fields := match(template, run, {})) is None or "variant" not in fields:
            raise InputError(
                f"columns.variant={template} finds no variant in the run {run}. Correct it."
            )
        return fields


def joined(cells: Mapping[str, str]) -> str:
    """Name a variant after its table cells: the value of one, or as in `norm=true depth=4`."""
    if len(cells) == 1 or not all(cells.values()):
        return min(cells.values())
    return " ".join(f"{name}={cell}" for name, cell in cells.items())
