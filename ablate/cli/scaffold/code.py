"""What a script offers besides its options: its constants, and its repository's branches."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import EllipsisType
from typing import Any, NamedTuple

from ablate.cli.scaffold.options import Switch, opposite
from ablate.cli.scaffold.source import ScriptSource
from ablate.code.build import Builder, is_prose
from ablate.code.changes import Conflict
from ablate.code.constants import Constant, bindings, key_for, value_of
from ablate.code.git import Repository
from ablate.errors import InputError

_MOST_CONSTANTS, _MOST_BRANCHES, _MOST_ACTIVE_BRANCHES = 60, 12, 4
_TRUNKS = ("main", "master")


class Literal(NamedTuple):
    """A constant that a study can set."""

    name: str
    key: str  # such as `constants.model.DEPTH`
    value: Any
    comment: str

    def switch(self) -> Switch:
        section, _, key = self.key.partition(".")
        name = opposite(self.name.lower()) if self.value else self.name.lower()
        return Switch(name, key, not self.value, self.comment, section=section)


class ScriptCode:
    """The constants and the unmerged branches that a first study can offer.

    There are none where git is missing or fails.
    """

    def __init__(self, source: ScriptSource, folder: Path, options: set[str]) -> None:
        """`options` are the names that the command line sets, which are no constants."""
        self.constants: list[Literal] = []
        self.branches: list[Switch] = []
        with suppress(InputError):
            self._builder = Builder(Repository(folder))
            self.constants = list(self._constants(source, options))[:_MOST_CONSTANTS]
            self.branches = list(self._branches())

    def can_combine(self, switches: list[Switch]) -> bool:
        """Whether the branches among `switches` merge with one another."""
        changes = {each.key: each.value for each in switches if each.section == "changes"}
        try:
            return not changes or bool(self._builder.build(changes=changes))
        except InputError:
            return False

    def _constants(self, source: ScriptSource, options: set[str]) -> Iterator[Literal]:
        root, seen = self._builder.repository.root, set(options)
        # nanoGPT's configurator makes an option of each constant above the line that runs it.
        texts = source.all(ast.Constant)
        configurator = next((n.lineno for n in texts if n.value == "configurator.py"), 0)
        for file in (each for each in source.files if each.is_relative_to(root)):
            content, path = file.read_bytes(), file.relative_to(root).as_posix()
            lines = content.decode(errors="replace").replace("\r\n", "\n").split("\n")
            for classes, name, line, literal in bindings(content):
                if not literal or name in seen or name.startswith("_"):
                    continue
                if isinstance(
                    value := value_of(literal), dict | set | bytes | complex | EllipsisType
                ):
                    continue
                if line < configurator and file == source.script and not classes:
                    key = f"args.{name}"
                else:
                    key = key_for(self._builder.sources(), Constant(path, classes, name))
                if key:
                    seen.add(name)
                    comment = "".join(lines[line - 1 : line]).partition(" # ")[2].strip()
                    yield Literal(name, key, value, comment)

    def _branches(self) -> Iterator[Switch]:
        repository, active = self._builder.repository, 0
        if not repository.find("HEAD"):
            return
        wanted = ("--no-merged=HEAD", "--sort=-committerdate", f"--count={_MOST_BRANCHES}")
        listing = ("--format=%(refname:short) %(subject)", "refs/heads")
        for line in filter(None, repository.line("for-each-ref", *wanted, *listing).split("\n")):
            branch, _, subject = line.partition(" ")
            try:
                files = self._builder.build(changes={"it": branch}).files
                doubt = "it changes nothing that runs" if all(map(is_prose, files)) else ""
            except Conflict as conflict:
                doubt = f"it conflicts with your code, in {conflict.where}"
            except InputError as error:
                doubt = str(error)
            if not doubt and (branch in _TRUNKS or (active := active + 1) > _MOST_ACTIVE_BRANCHES):
                doubt = subject or "an older branch"
            key = "".join(c if c.isalnum() or c in "-_" else "_" for c in branch)
            yield Switch(branch, key, branch, subject, doubt, section="changes")
