"""What a run used, as its journal tells."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ablate.runs.hardware import joined

JOURNAL = ".journal"  # in the run's folder
# The git commands that take files from HEAD. Others name it only to say what code is running.
_TAKING_HEAD = {"archive", "clone", "merge", "cherry-pick", "rebase", "reset", "stash", "worktree"}
_TAKING_FILES = {*_TAKING_HEAD, "checkout", "switch", "restore"}
_SCANNING = {*_TAKING_FILES, "status", "add", "ls-files", "clean", "commit", "diff", "describe"}


class Ending(NamedTuple):
    """How one of a run's Python processes ended."""

    process: int
    parent: int  # the nearest Python above it, or 0
    words: list[str]
    fault: str  # its error, or its call of `exit`, if it failed
    has_optimizer: bool
    seconds: float  # of processor time


@dataclass
class Uses:
    """The entries of a journal, by kind. Its paths are absolute until it is `renamed`."""

    read: dict[str, int] = field(default_factory=dict)  # each with its ctime at the time, or 0
    imported: dict[str, str] = field(default_factory=dict)  # each with its module's name
    wrote: dict[str, bool] = field(default_factory=dict)  # whether it first kept the content
    listed: dict[tuple[str, str], int] = field(default_factory=dict)  # folder and glob: the time
    searched: set[str] = field(default_factory=set)  # the folders that an import opened
    globbed: set[str] = field(default_factory=set)  # those that a glob in `listed` did
    tested: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    libraries: set[str] = field(default_factory=set)  # the paths of top-level packages
    commands: list[str] = field(default_factory=list)  # that the user's code started
    refs: set[tuple[str, str]] = field(default_factory=set)  # a repository, and a word for git
    has_git_scanned: bool = False  # whether git may have listed every folder
    # The rest is a script's.
    versions: dict[str, str] = field(default_factory=dict)
    trainable_parameters: int | None = None
    device: str = ""
    tf32: str = ""
    seeds: list[int] = field(default_factory=list)
    running: set[int] = field(default_factory=set)  # the Pythons that were never seen to end
    endings: list[Ending] = field(default_factory=list)
    has_compiled: bool = False
    exit_code: int = 0  # of a command that failed in Bash, and had been given its arguments

    def renamed(self, name: Callable[[str], str]) -> "Uses":
        """Return these uses with each path replaced by the `name` of its input."""
        return replace(
            self,
            read={name(path): changed for path, changed in self.read.items()},
            imported={name(path): module for path, module in self.imported.items()},
            wrote={name(path): keeps for path, keeps in self.wrote.items()},
            listed={(name(path), pattern): when for (path, pattern), when in self.listed.items()},
            searched=set(map(name, self.searched)),
            tested=set(map(name, self.tested)),
            refs={(name(repository), ref) for repository, ref in self.refs},
        )


def read_journal(text: str) -> Uses:
    """Gather a journal's entries: the watch's are lists, and git's own trace are mappings."""
    uses, gits = Uses(), dict[str, dict[str, Any]]()
    for line in text.splitlines():
        with suppress(ValueError):  # A kill may have cut it short.
            if isinstance(entry := json.loads(line), dict):
                gits.setdefault(entry["sid"], {}).update({entry["event"]: entry})
            else:
                _add(uses, entry)
    for name, events in gits.items():
        if "/" not in name and {"start", "cmd_name", "def_repo"} <= events.keys():
            _add_git(uses, events["cmd_name"]["name"], events["start"]["argv"], events["def_repo"])
    return uses


def _add(uses: Uses, entry: list[Any]) -> None:
    match entry:
        case ["read", path, changed]:
            uses.read.setdefault(path, changed)
        case ["imported", path, module]:
            uses.imported[path] = module
        case ["wrote", path, keeps_content]:
            uses.wrote.setdefault(path, keeps_content)
        case ["listed", path, pattern, moment]:
            uses.listed.setdefault((path, pattern), moment)
        case ["searched", path, *_]:
            uses.searched.add(path)
        case ["globbed", path, *_]:
            uses.globbed.add(path)
        case ["tested", path]:
            uses.tested.add(path)
        case ["variable", name]:
            uses.variables.add(name)
        case ["library", folder, name]:
            uses.libraries.add(f"{folder}/{name}")
        case ["started", command]:
            uses.commands.append(command)
        case ["version", name, number]:
            uses.versions[name] = number
        case ["parameters", number]:
            uses.trainable_parameters = max(uses.trainable_parameters or 0, number) or None
        case ["device", device, tf32]:
            uses.device, uses.tf32 = joined(uses.device, device), joined(uses.tf32, tf32)
        case ["seed", seed] if seed not in uses.seeds:
            uses.seeds.append(seed)
        case ["began", process]:
            uses.running.add(process)
        case ["failed", code]:
            uses.exit_code = code
        case ["compiled", True]:
            uses.has_compiled = True
        case ["ended", *fields]:
            uses.endings.append(ending := Ending(*fields))
            uses.running.discard(ending.process)


def _add_git(uses: Uses, command: str, words: list[str], repository: dict[str, Any]) -> None:
    """Add each word of a git command that may name a ref."""
    uses.has_git_scanned |= command in _SCANNING
    names = {"HEAD"} if command in _TAKING_HEAD else set()
    for word in words[words.index(command) + 1 :] if command in words else words[1:]:
        for revision in word.removeprefix("--source=").partition(":")[0].split(".."):
            name = re.split(r"[~^]|@\{", revision.lstrip(".^"))[0]
            if name != "HEAD" or ":" in word or command in _TAKING_FILES:
                names.add(name)
    uses.refs |= {(repository["worktree"], name) for name in names if name}
