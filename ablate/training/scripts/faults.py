"""Finding out, once a script has ended, that its result cannot be trusted."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from ablate.runs.inputs import is_code
from ablate.training.project.uses import Ending, Uses
from ablate.training.scripts import resuming
from ablate.training.scripts.usage import Usage
from ablate.training.watch.places import is_cache_file, is_within

_SIGNALS = "Killed|Segmentation fault|Aborted|Bus error|Illegal instruction"
_DIED = re.compile(  # what a shell says of a program that a signal ended
    rf"^(?:.*: line \d+: +\d+ (?=\w)|(?=(?:{_SIGNALS})(?: \(core dumped\))?$))({_SIGNALS})\b",
    re.MULTILINE,
)
_FIND = re.compile(r"""(?:^|[\s(`;|])find +["']?([^\s"'-][^\s"']*)""")
_TIMED_OUT = (124, 130, 143)  # as under `timeout`, which is a budget
_SECONDS_TO_TRAIN = 1.0  # A process that took less processor time than this is no trainer for it.


def hidden_crash(journal: Uses, options: Collection[str], printed: str) -> str:
    """Describe any crash of the trainer that a wrapper passed over on its way to exiting with 0.

    `options` are the words that the study adds to the command.
    """
    if crashed := next(_crashed_trainers(journal.endings, options), None):
        crash = f"python {' '.join(crashed.words):.60} ended with {crashed.fault}"
    elif (died := _DIED.search(printed)) and (journal.running or died[1] != "Killed"):
        crash = f"one of its programs ended with {died[1]}"
    elif journal.exit_code not in (0, *_TIMED_OUT):
        crash = f"the program that got its arguments exited with {journal.exit_code}"
    else:
        return ""
    return f"{crash}, though the command went on to exit with 0"


def _crashed_trainers(endings: list[Ending], options: Collection[str]) -> Iterator[Ending]:
    """Yield the crashes that matter. A check, a plot or a program under test may well fail."""
    total = sum(each.seconds for each in endings)

    def trains(each: Ending) -> bool:
        is_longest = each.seconds > max(total / 2, _SECONDS_TO_TRAIN)
        return each.has_optimizer or is_longest or any(word in options for word in each.words)

    knows_trainer = any(map(trains, endings))
    optimizing = {each.process for each in endings if each.has_optimizer}
    for at, each in enumerate(endings):
        later = [other for other in endings[at + 1 :] if not other.fault] if each.fault else []
        is_retried = any(other.words[: len(each.words)] == each.words for other in later)
        if not each.fault or is_retried or each.parent in optimizing:
            continue
        is_handled = later and (each.parent or each.fault.startswith("exit("))
        if trains(each) if knows_trainer else not is_handled:
            yield each


def fault_of_all(usage: Usage) -> str:
    """Describe why this run's result is wrong, as the other runs' would be, if it is."""
    return _changed_originals(usage) or resuming.question(usage) or _missed_by_find(usage)


def _changed_originals(usage: Usage) -> str:
    """Name the user's files that changed while the run had them by a link or an absolute path."""
    changed = {name for name in _changed(usage) if not is_code(name) and not is_cache_file(name)}
    if not changed:
        return ""
    return (
        f"{resuming.listed(sorted(changed))} changed while it ran, and the run had no copy of its "
        "own. If the script wrote there, have it write under ${run_dir}, or list the path under "
        "`outputs`."
    )


def _changed(usage: Usage) -> Iterator[str]:
    project, since = usage.project, usage.since
    for name, then in usage.uses.read.items():
        if 0 < then <= since and not project.is_output(path := project.path_of(name)):
            with suppress(OSError):
                if (status := os.stat(path)).st_ctime_ns != then and status.st_mtime_ns > since:
                    yield name
    used = {*usage.uses.read, *(each.name for each in usage.named)}
    for link in map(usage.name_of, usage.links):
        path = project.path_of(link)
        # Others may write beside the project, and where the user's own links lead.
        is_shared = os.path.islink(path) or not is_within(path, str(project.root))
        if usage.keeps_times and (usage.shell_text or not is_shared):
            names = [link]
        else:
            names = [
                n for n in (usage.uses.read if usage.keeps_times else used) if is_within(n, link)
            ]
        for name in names:
            written = [file for file, _ in _written_since(name, usage)]
            yield from written or (_emptied(name, usage) if usage.shell_text else ())
    # Another program read it, and then wrote to it.
    for name in (each.name for each in usage.named if each.name[0] == "/" and not each.pattern):
        for file, status in _written_since(name, usage):
            was_there = file in usage.there_before and file not in usage.uses.wrote
            if was_there and since < status.st_atime_ns < status.st_mtime_ns:
                yield file


def _written_since(name: str, usage: Usage) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the user's files at or below `name` that have been written since the run began."""
    project, since = usage.project, usage.since
    listing = project.listing(name).items()
    recent = (f"{name}/{inner}" for inner, stamp in listing if stamp and stamp.changed > since)
    for file in recent if os.path.isdir(project.path_of(name)) else [name]:
        with suppress(OSError):
            status = os.stat(path := project.path_of(file))
            is_ours = status.st_uid == os.getuid() or not os.path.islink(project.path_of(name))
            if status.st_ctime_ns > since and is_ours and not project.is_output(path):
                yield file, status


def _emptied(name: str, usage: Usage) -> Iterator[str]:
    """Yield the user's folders at or below `name` that have lost an entry since the run began."""
    project = usage.project
    inner = (f"{name}/{each}" for each, stamp in project.listing(name).items() if not stamp)
    for folder in (name, *inner):
        with suppress(OSError):
            path = project.path_of(folder)
            if os.stat(path).st_mtime_ns > usage.since and not project.is_output(path):
                entries = (each.stat(follow_symlinks=False) for each in os.scandir(path))
                if not any(each.st_ctime_ns > usage.since for each in entries):
                    yield f"{folder}/"


def _missed_by_find(usage: Usage) -> str:
    """Say so if the run's shell looked for files with `find`, which does not enter our links."""
    folders = map(usage.project.name_of, usage.workspace.layout.large_folders)
    for folder in folders:
        for start in _FIND.findall(usage.shell_text):
            is_below = Path(folder).is_relative_to(start) and start != f"{folder}/"
            if is_below or "$" in start:
                return (
                    f"it ran `find {start}`, which does not enter {folder}: that is too large to "
                    "copy, so a run gets a link to it. Write `find -L`."
                )
    return ""
