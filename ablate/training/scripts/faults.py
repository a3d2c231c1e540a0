"""Finding out, once a script has ended, that its result cannot be trusted."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from ablate.runs.inputs import is_code, suffix
from ablate.training.project import named
from ablate.training.project.uses import Uses
from ablate.training.scripts.usage import Usage
from ablate.training.watch.places import is_within

_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".safetensors", ".tar", ".bin")
_DIED = re.compile(  # what a shell says of a program that a signal ended
    r"^(?:.*: line \d+: +\d+ )?(Killed|Segmentation fault|Aborted|Bus error|Illegal instruction)\b",
    re.MULTILINE,
)
_FIND = re.compile(r"""(?:^|[\s(`;|])find +["']?([^\s"'-][^\s"']*)""")
_MOST_SHOWN = 3


def hidden_crash(journal: Uses, printed: str) -> str:
    """Describe any crash that a wrapper passed over on its way to exiting with 0."""
    if journal.crashes:
        words, error = next(iter(journal.crashes.items()))
        crash = f"python {words:.60} ended with {error}"
    elif (died := _DIED.search(printed)) and (journal.running or died[1] != "Killed"):
        crash = f"one of its programs ended with {died[1]}"
    else:
        return ""
    return f"{crash}, though the command went on to exit with 0"


def fault_of_all(usage: Usage) -> str:
    """Describe why this run's result is wrong, as the other runs' would be, if it is."""
    return _changed_originals(usage) or resumed(usage) or _missed_by_find(usage)


def resumed(usage: Usage) -> str:
    """Ask about any file from which the run seems to have carried on an earlier one."""
    config, project = usage.workspace.job.config, usage.project
    meant = project.patterns(config.inputs)
    read = [
        name
        for name in usage.uses.read
        if not is_code(name)
        and not project.is_output(path := project.path_of(name))
        and not any(fnmatchcase(path, each) for each in meant)
        and usage.uses.read[name] <= usage.since
        and usage.path_of(name) not in usage.added_to
    ]
    written = {_series(name) for name in usage.uses.wrote if name not in usage.uses.read}
    is_idle = usage.journal.trainable_parameters and not usage.journal.device
    signs = {
        "then overwrote it": lambda name: name[0] != "/" and usage.is_changed(usage.path_of(name)),
        "then wrote the next of its kind": lambda name: written and _series(name) in written,
        "its optimiser never took a step": lambda name: (
            is_idle and suffix(name) in _CHECKPOINTS[:4]
        ),
    }
    for sign, shows in signs.items():
        if names := sorted(filter(shows, read)):
            places = sorted({_place(name, names, usage) for name in names})
            return (
                f"it read {_listed(names)}, which was there before the run, and {sign}, as a "
                "script that resumes does. If that is an earlier run's output, add to the base "
                f"`outputs: {_yaml([*config.outputs, *places])}`"
                + ", and move it away"
                * any(name[0] == "/" for name in names)
                + f". If every run should start from it, add "
                f"`inputs: {_yaml([*config.inputs, *places])}`."
            )
    return ""


def _series(name: str) -> str:
    """Return a path with `*` for its numbers, which `step_100.pt` and `step_200.pt` share."""
    folder, file = os.path.split(name)
    above, last = os.path.split(folder)
    is_numbered = re.search(r"(checkpoint|ckpt|step|epoch|iter|version)\D?\d", last, re.IGNORECASE)
    kept, rest = (above, f"{last}/{file}") if is_numbered else (folder, file)
    return os.path.join(kept, re.sub(r"\d+(\.\d+)?", "*", rest))


def _place(name: str, suspects: list[str], usage: Usage) -> str:
    """Return the widest folder around a file in which the run wrote and read only such files."""
    series = {os.path.dirname(_series(each)) for each in suspects}
    others = [each for each in usage.uses.read if os.path.dirname(_series(each)) not in series]
    others += [each for each in usage.uses.read if is_code(each) and "*" not in _series(each)]
    for folder in map(str, reversed(Path(name).parents) if name[0] != "/" else ()):
        is_own = set(folder) - set("./") and any(is_within(w, folder) for w in usage.uses.wrote)
        if is_own and not any(is_within(each, folder) for each in others):
            data = (each for each in usage.uses.read if is_within(each, folder))
            if all(each in suspects or "*" in os.path.dirname(_series(each)) for each in data):
                return folder
    return name if usage.path_of(name) in usage.journal.wrote else _series(name)


def _changed_originals(usage: Usage) -> str:
    """Name the user's files that changed while the run had them by a link or an absolute path."""
    if changed := sorted(set(_changed(usage))):
        return (
            f"{_listed(changed)} changed while it ran, and the run had no copy of its own. If the "
            "script wrote there, have it write under ${run_dir}, or list the path under `outputs`."
        )
    return ""


def _changed(usage: Usage) -> Iterator[str]:
    project, since = usage.project, usage.since
    wrote = {name for name in usage.uses.wrote if name[0] == "/"}
    for name, then in usage.uses.read.items():
        is_users = (
            0 < then <= since and not is_code(name) and "cache" not in Path(name).name.lower()
        )
        if is_users and not project.is_output(path := project.path_of(name)):
            with suppress(OSError):
                if (status := os.stat(path)).st_ctime_ns != then and status.st_mtime_ns > since:
                    yield name
    used = {*usage.uses.read, *(each.name for each in usage.named)}
    for link in map(usage.name_of, usage.links):
        is_neighbour = not is_within(project.path_of(link), str(project.root))
        if is_neighbour or not usage.keeps_times:  # Then it is unknown, or may be a whole disk.
            names = [name for name in used if is_within(name, link)]
        else:
            names = [link]
        for name in names:
            yield from (file for file, _ in _written_since(name, usage) if not is_code(file))
    # Another program read it, and then wrote to it.
    for name in (each.name for each in usage.named if each.name[0] == "/" and not each.pattern):
        for file, status in _written_since(name, usage):
            was_there = file in usage.there_before and file not in wrote
            if was_there and since < status.st_atime_ns < status.st_mtime_ns:
                yield file


def _written_since(name: str, usage: Usage) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the user's files at or below `name` that have been written since the run began."""
    project = usage.project
    listing = project.listing(name) if os.path.isdir(project.path_of(name)) else None
    recent = (
        f"{name}/{k}" for k, stamp in (listing or {}).items() if stamp and stamp[2] > usage.since
    )
    for file in [name] if listing is None else recent:
        with suppress(OSError):
            status = os.stat(path := project.path_of(file))
            if status.st_ctime_ns > usage.since and not project.is_output(path):
                yield file, status


def _missed_by_find(usage: Usage) -> str:
    """Say so if the run's shell looked for files with `find`, which does not enter our links."""
    project = usage.project
    folders = [project.name_of(each) for each in usage.workspace.layout.large_folders]
    shells = (name for name in usage.uses.read if suffix(name) in (".sh", ".bash"))
    texts = [*usage.words, *usage.uses.commands, *(named.text_of(n, project) for n in shells)]
    for start in _FIND.findall("\n".join(texts)) if folders else ():
        for folder in folders:
            is_below = Path(folder).is_relative_to(start) and start != f"{folder}/"
            if is_below or "$" in start:
                return (
                    f"it ran `find {start}`, which does not enter {folder}: that is too large to "
                    "copy, so a run gets a link to it. Write `find -L`."
                )
    return ""


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_SHOWN
    return ", ".join(names[:_MOST_SHOWN]) + f" and {more:,} more" * (more > 0)


def _yaml(names: list[str]) -> str:
    quoted = (name if re.fullmatch(r"[\w./-]+", name) else json.dumps(name) for name in names)
    return f"[{', '.join(quoted)}]"
