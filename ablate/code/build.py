"""Building a variant's code, and the files in which it differs from the user's working tree."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ablate.code.changes import Merger, State
from ablate.code.constants import rewritten
from ablate.code.git import NOT_THE_USERS, WORKING_TREE, Commit, Entry, Repository
from ablate.code.patches import SUFFIXES
from ablate.config.code import Change, looks_like_study
from ablate.errors import InputError, naming
from ablate.runs.digests import content_digest
from ablate.runs.files import digest

_SUBMODULE, _LINK = "160000", "120000"
_LARGE_FILE = re.compile(rb"version https://git-lfs\S+\s.*?oid sha256:([0-9a-f]{64})", re.DOTALL)
_PROSE = re.compile(
    r"(.*/)?(docs?/.*|\.git\w+(/.*)?|(LICEN[CS]E|README|CHANGE(LOG|S)|NOTES|TODO|AUTHORS)(\.txt)?)"
    r"|.*\.(md|rst|tex|bib|pdf|ipynb|html|svg)",
    re.IGNORECASE,
)


class Code(NamedTuple):
    """The code of one variant."""

    tree: str  # git's id of it, with the user's untracked Python files
    files: dict[str, Entry | None]  # where it differs from the working tree, by path from the root
    overlay: dict[str, str | None]  # the same, as `RunSpec.overlay`


class Builder:
    """Builds the code that `commit`, `changes` and `constants` describe, each step only once.

    Args:
        repository: The user's repository.
        folders: Where patch files are looked for, before the current folder.
    """

    def __init__(self, repository: Repository, folders: Sequence[Path] = ()) -> None:
        self.repository = repository
        self._merger = Merger(repository, [*(folders or [repository.folder]), Path.cwd()])
        self._commits: dict[str, str] = {}
        self._starts: dict[tuple[str, ...], str] = {}
        self._built: dict[str, Code] = {}
        self._sources: dict[str, bytes] = {}  # of Python files, by their ids
        self._modules = lru_cache(maxsize=4)(self._modules_of)

    def build(
        self,
        commit: str | None = None,
        changes: Mapping[str, Change] = {},
        constants: Mapping[str, Any] = {},
    ) -> Code:
        """Return the code that these settings give. Raises `Conflict`, or another `InputError`."""
        if (key := repr([commit, changes, constants])) not in self._built:
            self._built[key] = self._build(self._resolve(commit), changes, constants)
        return self._built[key]

    def commits(self, commit: str | None, changes: Mapping[str, Change]) -> dict[str, list[Commit]]:
        """Return the commits that each change brings or takes out, by the change's name."""
        steps = self._merger.steps(changes, self._resolve(commit))
        return {name: self._merger.commits(step) for name, step in steps.items()}

    def is_reworded(self, old: str, new: str) -> bool:
        """Whether two trees differ only in prose, and in the comments and layout of Python."""
        changed = [path for path in self.repository.changed(old, new) if not is_prose(path)]
        before, after = self.sources(old), self.sources(new)
        return all(
            path in before.keys() & after.keys()
            and content_digest(path, before[path]) == content_digest(path, after[path])
            for path in changed
        )

    def opaque(self, files: Mapping[str, Entry | None], but: str) -> str:
        """Return a digest of the files that a run may read unseen, as through a compiler.

        They are those of the working tree with `files` laid over it, outside the folder `but`.
        """
        every = {p: each for p, each in self._opaque_now.items() if p not in files}
        every |= self._opaque_among(files)
        return digest(sorted(item for item in every.items() if not item[0].startswith(but)))

    @cached_property
    def _opaque_now(self) -> dict[str, Entry]:
        return self._opaque_among(self.repository.entries(self.repository.working_tree))

    def _opaque_among(self, files: Mapping[str, Entry | None]) -> dict[str, Entry]:
        """Return the files that are not Python, prose, patches or studies."""
        found = {
            path: entry
            for path, entry in files.items()
            if entry and not path.endswith((".py", *SUFFIXES)) and not is_prose(path)
        }
        texts = self.repository.read(
            {e.id for p, e in found.items() if p.endswith((".yaml", ".yml")) and e.mode[:2] == "10"}
        )
        return {
            p: each for p, each in found.items() if not looks_like_study(texts.get(each.id, b""))
        }

    def _resolve(self, commit: str | None) -> str:
        if (name := commit or WORKING_TREE) not in self._commits:
            with naming("commit"):
                self._commits[name] = self.repository.resolve(name)
        return self._commits[name]

    def _build(
        self, start: str, changes: Mapping[str, Change], constants: Mapping[str, Any]
    ) -> Code:
        repository, steps = self.repository, self._merger.steps(changes, start)
        patched = sorted({p for step in steps.values() if step.patch for p in step.patch.paths})
        tree = self._merger.applied(State(self._start(start, patched), (start,)), steps)
        if constants:
            tree = self._with_constants(tree, constants)
        differences = repository.differences(self._start(self._resolve(None), patched), tree)
        for path, entries in differences.items():
            if any(entry and entry.mode == _SUBMODULE for entry in entries):
                raise InputError(
                    f"the submodule {path} differs from the one that you have checked out, and "
                    "all variants share that. Leave it alike, or track its files."
                )
        files = {path: new for path, (_, new) in differences.items()}
        return Code(tree, files, self._checked_out(files))

    def _start(self, commit: str, patched: list[str]) -> str:
        """Return a commit's tree with the untracked files that are Python, or among `patched`."""
        if (key := (commit, *patched)) not in self._starts:
            repository = self.repository
            tree, added = repository.line("rev-parse", f"{commit}^{{tree}}"), repository.untracked
            if patched:
                known = repository.entries(repository.working_tree)
                others = (p for p in patched if p not in known and _is_file_in(repository.root, p))
                added = added | repository.as_on_disk(others)
            taken = repository.entries(tree) if added else {}
            absent = {path: entry for path, entry in added.items() if path not in taken}
            self._starts[key] = repository.edited(tree, absent)
        return self._starts[key]

    def sources(self, tree: str = "") -> dict[str, bytes]:
        """Return the Python files of a tree, or of the working tree, by their paths."""
        modules = self._modules(tree or self.repository.working_tree)
        unread = {entry.id for entry in modules.values()} - self._sources.keys()
        self._sources |= self.repository.read(unread)
        return {path: self._sources[entry.id] for path, entry in modules.items()}

    def _modules_of(self, tree: str) -> dict[str, Entry]:
        return {
            path: entry
            for path, entry in self.repository.entries(tree).items()
            if path.endswith(".py")
            and entry.mode not in (_SUBMODULE, _LINK)
            and not NOT_THE_USERS.search(path)
        }

    def _with_constants(self, tree: str, constants: Mapping[str, Any]) -> str:
        new, modules = rewritten(self.sources(tree), constants), self._modules(tree)
        entries = {
            path: Entry(modules[path].mode, self.repository.write(new[path])) for path in new
        }
        return self.repository.edited(tree, entries)

    def _checked_out(self, files: Mapping[str, Entry | None]) -> dict[str, str | None]:
        """Write each file to the cache as a checkout would, unless it is there already."""
        repository = self.repository
        places = {
            path: repository.cache / "files" / digest([path, *entry]) / Path(path).name
            for path, entry in files.items()
            if entry
        }
        if due := [path for path, place in places.items() if not os.path.lexists(place)]:
            with repository.index() as index:
                fresh = Path(index).with_name("fresh")
                repository.put(index, {path: files[path] for path in due})
                repository.git("checkout-index", "--all", f"--prefix={fresh}/", index=index)
                for path in due:
                    if {"..", ".git"}.intersection(path.lower().split("/")):
                        raise InputError(f"git cannot check out the path {path}. Remove that file.")
                    self._fill_pointer(path, fresh / path)
                    places[path].parent.mkdir(parents=True, exist_ok=True)
                    (fresh / path).replace(places[path])
        return {path: str(places[path]) if entry else None for path, entry in files.items()}

    def _fill_pointer(self, path: str, file: Path) -> None:
        """If `file` is a pointer of Git LFS, replace it by what it stands for."""
        is_small = not file.is_symlink() and file.stat().st_size < 1024
        if pointer := is_small and _LARGE_FILE.match(file.read_bytes()):
            name = pointer[1].decode()
            stored = self.repository.shared / "lfs" / "objects" / name[:2] / name[2:4] / name
            if not stored.is_file():
                raise InputError(
                    f"{path} is a pointer to a large file that is not on this machine. "
                    "Get it with `git lfs fetch --all`."
                )
            shutil.copyfile(stored, file)


def is_prose(path: str) -> bool:
    """Whether a file is, by its name, for people to read."""
    return bool(_PROSE.fullmatch(path)) and not path.endswith(".py")


def _is_file_in(root: Path, path: str) -> bool:
    return (root / path).is_file() and (root / path).parent.resolve() == (root / path).parent
