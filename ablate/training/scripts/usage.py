"""What a script's run did with the files that it was given: its inputs, and what it added to."""

import filecmp
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from ablate.runs.inputs import PROGRAMS, SETTINGS, Input, suffix
from ablate.training.project.kinds import is_study
from ablate.training.project.named import SHELLS, Named, strings_in, text_of
from ablate.training.project.record import Recording
from ablate.training.project.uses import Uses
from ablate.training.project.view import folders_above, is_above
from ablate.training.scripts.accesses import Accesses
from ablate.training.scripts.settings import command, variables
from ablate.training.scripts.workspace import Workspace
from ablate.training.watch.places import is_users, is_within

_SHELL_TEST = re.compile(r"""(?:\[|\btest) +(?:! +)?-[defs] +["']?(?:\./)?([\w./-]+)(?![\w./$-])""")
_DOCUMENTS = (".md", ".rst", ".ipynb", ".tex")


class Usage:
    """Joins a run's journal with the access times of its files. Make it before they are cleared."""

    def __init__(self, workspace: Workspace, journal: Uses, accesses: Accesses) -> None:
        self.workspace, self.journal, self.since = workspace, journal, accesses.since
        self.keeps_times, self.there_before = accesses.are_kept, accesses.there_before
        self._accesses, self._mirror = accesses, workspace.mirror
        self.project = workspace.job.as_submitted()
        config = workspace.job.config
        self.words = [*strings_in(config.args), *(command(config, ".") if config.script else ())]
        self.shell_text = self._shell_text()
        self.added_to = dict(self._logs())  # the given files that grew, with their sizes before
        self.links = {each for each in accesses.followed if self._is_ours(each)}
        self.uses = self._by_name(dict(self._given_reads()))
        passed_by = self._passed_by() | set(filter(self._is_merged, self.uses.read))
        self.uses.read = {k: at for k, at in self.uses.read.items() if k not in passed_by}
        self._recording = Recording(self.project, self.uses, self.since, str(self.project.folder))
        environment = {**self.project.environment, **variables(config, ".")}
        self.named = self._recording.named(self.words, environment)
        self.uses.read |= {
            name: 0 for name in passed_by if Named(name) in self.named and not self._is_study(name)
        }

    def inputs(self) -> list[Input]:
        """Return the record of all that the run depended on."""
        if self.keeps_times:  # A shell's `*.txt` lists the folder as an import does.
            globs = (each for each in self._recording.shell_globs if each.name == ".")
            self.uses.listed |= dict.fromkeys(globs, 0)
        is_given = self.workspace.job.config.env.__contains__
        return self._recording.inputs(set(self._unseen()), is_given)

    def name_of(self, path: str) -> str:
        """Return the name of the user's file that a path of the run's stands for."""
        is_in_tree = is_within(path, self._mirror.tree)
        return self.project.name_of(self._mirror.original(path)) if is_in_tree else path

    def path_of(self, name: str) -> str:
        """Return the run's own path for the name of one of the user's files."""
        return name if name.startswith("/") else self._mirror.copy(self.project.path_of(name))

    def source_of(self, path: str) -> str:
        """Return the file whose content a path in the tree was given."""
        return self.workspace.sources.get(path) or self._mirror.original(path)

    def is_changed(self, path: str) -> bool:
        """Whether a file in the tree now has other content than it was given."""
        if self.workspace.is_as_given(path) or os.path.islink(path) or not os.path.isfile(path):
            return False
        return os.path.isfile(source := self.source_of(path)) and not filecmp.cmp(source, path)

    def _shell_text(self) -> str:
        """Return the commands that the run gave to a shell or another program, if it gave any."""
        scripts = self._accesses.read if self.keeps_times else self.workspace.sources
        names = (self.name_of(p) for p in scripts if p.endswith((*SHELLS, "Makefile")))
        script = self.workspace.job.config.script or "python"
        own = [] if re.match(r"\S*(python|\.py\b)", script) else [script]
        return "\n".join([*own, *self.journal.commands, *(text_of(n, self.project) for n in names)])

    def _logs(self) -> Iterator[tuple[str, int]]:
        """Yield the files that the run added to. One that it wrote anew may start alike, too."""
        wrote, tree = self.journal.wrote, self._mirror.tree
        shell_adds = bool(re.search(r">>|\btee +-\w*a", self.shell_text)) or not self.shell_text
        for path in {*self.workspace.sources, *(each for each in wrote if is_within(each, tree))}:
            may_have_grown = wrote.get(path, shell_adds) and not self.workspace.is_as_given(path)
            if may_have_grown and (size := _common_start(self.source_of(path), path)):
                yield path, size

    def _passed_by(self) -> set[str]:
        """Return the sources and documents that only git read, or a backup of the code."""
        journal, uses = self.journal, self.uses
        backed_up = {os.path.basename(name) for name in uses.wrote}
        by_python = set(map(self.name_of, journal.read))
        kinds = {*SETTINGS, *_DOCUMENTS, *[".py"] * ("python" in journal.versions)}
        return {
            name
            for name in uses.read
            if journal.has_git_scanned or os.path.basename(name) in backed_up
            if self._is_study(name)
            or (name not in by_python and (suffix(name) in kinds or "/.git" in f"/{name}"))
        }

    def _is_merged(self, name: str) -> bool:
        """Whether a file is just the one into which Hugging Face's Trainer merges its results.

        The earlier ones stay in it, so the scored metric must not be one of those.
        """
        folder, file = os.path.split(name)
        if file != "all_results.json" or name not in self.uses.wrote:
            return False
        metric = f'"{self.workspace.job.goal.metric}"'.encode()
        parts = (
            each for each in self.uses.wrote if each != name and each.endswith("_results.json")
        )
        saved = (Path(self.path_of(each)) for each in parts if os.path.dirname(each) == folder)
        return metric not in self.project.read(name) or any(
            path.is_file() and metric in path.read_bytes() for path in saved
        )

    def _is_study(self, name: str) -> bool:
        return is_study(self.project.path_of(name))

    def _given_reads(self) -> Iterator[tuple[str, int]]:
        """Yield each file that was read while it still had the user's content, with any ctime."""
        given, tree = self._accesses.given, self._mirror.tree
        real_folder = cache(os.path.realpath)

        def resolved(path: str) -> str:
            folder, name = os.path.split(path)
            return (
                os.path.realpath(path) if os.path.islink(path) else f"{real_folder(folder)}/{name}"
            )

        for path, status in self._accesses.read.items():
            is_intact = status.st_mtime_ns == given[path].st_mtime_ns or path in self.added_to
            # If Python began by writing it, the journal tells better what came before that.
            is_read_first = status.st_atime_ns < status.st_mtime_ns and self.journal.wrote.get(
                path, True
            )
            if (is_intact or is_read_first) and is_users(path, tree):
                yield path, 0
        for path, changed in self.journal.read.items():
            if not is_within(path, tree):
                if not is_within(path, os.path.dirname(tree)):
                    yield path, changed
            elif (real := resolved(path)) in given:
                if changed == given[real].st_ctime_ns or self.workspace.is_as_given(real):
                    yield path, 0
            elif self._mirror.original(path) in self.project.held:
                yield path, 0
            elif os.path.exists(original := self._mirror.original(path)):  # It came by a link.
                is_linked = real == resolved(original)
                if is_linked or changed == os.stat(original).st_ctime_ns:
                    yield path, changed

    def _is_ours(self, link: str) -> bool:
        """Whether a link led to the user's files, as opposed to being a copy of one of theirs."""
        return self._mirror.original(link) not in self.workspace.layout.shortcuts

    def _by_name(self, reads: dict[str, int]) -> Uses:
        """Return the journal with the inputs' names for its paths, and with what the times add."""
        journal, accesses, name = self.journal, self._accesses, self.name_of
        uses = replace(journal, read=reads).renamed(name)
        if self.keeps_times:
            uses.tested |= set(map(name, accesses.followed - self.links))
        else:  # Nothing shows what a shell or another language read.
            kinds = PROGRAMS - {".py"} if "python" in journal.versions else PROGRAMS | SETTINGS
            uses.read |= {name(each): 0 for each in self.workspace.sources if suffix(each) in kinds}
        if not journal.has_git_scanned:
            by_python = journal.searched | journal.globbed | {path for path, _ in journal.listed}
            by_python |= {os.path.dirname(path) for path in reads if path.endswith(".py")}
            others = map(name, accesses.listed - by_python)
            uses.listed |= {(each, "**"): 0 for each in others if not is_above(each)}
        uses.wrote = dict.fromkeys(map(name, self._written()), False) | uses.wrote
        uses.tested |= set(_SHELL_TEST.findall(self.shell_text))
        return uses

    def _written(self) -> list[str]:
        """Return the files in the tree that the run made or wrote to, by whatever program."""
        found, standins = [], set(map(self._mirror.copy, self.workspace.layout.environments))
        for folder, folders, files in os.walk(self._mirror.tree):
            folders[:] = [n for n in folders if n != ".git" and f"{folder}/{n}" not in standins]
            paths = (f"{folder}/{name}" for name in files)
            found += [p for p in paths if not (self.workspace.is_as_given(p) or os.path.islink(p))]
        return found

    def _unseen(self) -> Iterator[Named]:
        """Yield what the run may have read, though neither its journal nor a time shows it."""
        if not self.keeps_times:
            yield from self.named
            return
        links = {self.name_of(each) for each in self.links}
        for each in self.named:
            above = map(str, (Path(each.name), *Path(each.name).parents))
            if each.name.startswith("/") or not links.isdisjoint(above):
                yield each
            elif each.name != "." or each.pattern:
                below = (link for link in links if Path(link).is_relative_to(each.name))
                yield from (Named(link) for link in below if each.name != "." or "/" not in link)
        heard = (*self.uses.read, *self.uses.tested, *self.uses.wrote)
        names = {*heard, *(name for name, _ in self.uses.listed)}
        explained = names | folders_above(names)
        yield from (Named(link) for link in links - explained if not link.startswith("../"))


def _common_start(earlier: str, later: str) -> int:
    """Return the size of the file `earlier` if `later` is the same with more added, or else 0."""
    with suppress(OSError):
        if (size := os.path.getsize(earlier)) < os.lstat(later).st_size:
            with open(earlier, "rb") as old, open(later, "rb") as new:
                return size * all(line == new.read(len(line)) for line in old)
    return 0
