"""Reading a user's git repository, while all that git writes goes to a folder of ours."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

from platformdirs import user_cache_path

from ablate.config.code import checked_revision
from ablate.errors import InputError, suggest
from ablate.runs import git
from ablate.runs.files import digest, write_atomically, writing

WORKING_TREE = "."  # as a revision
_OPTIONS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.splitIndex=false",  # Its shared part would be written beside the user's index.
    "core.safecrlf=false",
    "protocol.allow=never",  # A partial clone would fetch.
)
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_LFS_SKIP_SMUDGE": "1",
    # So a commit of ours has one id, whoever makes it and when.
    **{
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in {"NAME": "ablate", "EMAIL": "", "DATE": "@2000000000 +0000"}.items()
    },
}
# Python files in these are libraries, or copies that runs have made.
NOT_THE_USERS = re.compile(
    r"(^|/)(\.[^/]+|site-packages|node_modules|code\.(copies|git)|set-aside|runs/[^/]+-s\d+-\w{12})/"
)


class Commit(NamedTuple):
    id: str
    subject: str


class Entry(NamedTuple):
    """A file, link or submodule in a tree."""

    mode: str
    id: str


class GitError(InputError):
    """A git command failed. `said` is its last line of errors."""

    def __init__(self, command: str, said: str) -> None:
        super().__init__(f"git {command} failed: {said}")
        self.said = said


def run_git(
    folder: Path,
    *words: str,
    feed: bytes = b"",
    env: Mapping[str, str] = {},
    may_fail: bool = False,
    settings: Iterable[str] = (),
) -> bytes:
    """Run git in `folder`, and return its output. With `may_fail`, exit status 1 is no error."""
    options = [word for option in (*_OPTIONS, *settings) for word in ("-c", option)]
    try:
        done = git.run(folder, *options, *words, feed=feed, env={**_ENVIRONMENT, **env})
    except FileNotFoundError:
        raise InputError("`commit`, `changes` and `constants` need git. Install it.") from None
    if done.returncode not in (0, may_fail):
        errors = done.stderr.decode(errors="replace")
        said = re.findall(r"^(?:fatal|error): (.*)", errors, re.MULTILINE) or [errors.strip()]
        raise GitError(words[0], said[-1])
    return done.stdout


def fields(output: bytes) -> list[str]:
    """Split what git printed under `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


class Repository:
    """The git repository that holds a folder, or that folder alone if there is none.

    Git runs with the user's refs, settings and attributes, so it merges as it would by hand. But
    it has an index and a store of objects of ours, in the user's cache, which borrows theirs.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        if not self.folder.is_dir():
            raise InputError(f"There is no folder {folder}. Correct `folder`.")
        root = git.repository_root(self.folder)
        self.exists, self.root = bool(root), root or self.folder
        self.cache = _cache_of(self.root)
        if root:
            places = run_git(root, "rev-parse", "--absolute-git-dir", "--git-common-dir")
            self._own, self.shared = (root / each for each in os.fsdecode(places).splitlines())
        else:
            self._own = self.shared = self.cache / "empty.git"
            if not (self._own / "objects").exists():
                run_git(self.cache, "init", "--bare", "--template=", str(self._own))
        alternates = self.cache / "objects" / "info" / "alternates"
        borrowed = os.fsencode(self.shared / "objects") + b"\n"
        if not alternates.exists() or alternates.read_bytes() != borrowed:
            write_atomically(alternates, borrowed)
        self._env = {
            "GIT_DIR": str(self._own),
            "GIT_WORK_TREE": str(self.root),
            "GIT_OBJECT_DIRECTORY": str(self.cache / "objects"),
        }
        self._commits: dict[tuple[str, ...], str] = {}

    def git(self, *words: str, feed: bytes = b"", index: str = "", may_fail: bool = False) -> bytes:
        """Run git at the repository's root. `index` is a file from `Repository.index`."""
        env = self._env | {"GIT_INDEX_FILE": index or str(self.cache / "no-index")}
        lfs = f"lfs.storage={self.cache / 'lfs'}"  # Its filter stores each edited large file.
        return run_git(self.root, *words, feed=feed, env=env, may_fail=may_fail, settings=[lfs])

    def line(self, *words: str, index: str = "", may_fail: bool = False) -> str:
        return os.fsdecode(self.git(*words, index=index, may_fail=may_fail)).strip()

    @contextmanager
    def index(self, tree: str = "") -> Iterator[str]:
        """Give the path of a temporary index that holds `tree`, or nothing."""
        with writing(self.cache), TemporaryDirectory(dir=self.cache) as folder:
            index = f"{folder}/index"
            if tree:
                self.git("read-tree", tree, index=index)
            yield index

    def require(self, what: str) -> None:
        if not self.exists:
            raise InputError(
                f"{what} needs a git repository, and {self.folder} is in none. "
                "Run `git init` there, and commit your code."
            )

    # Revisions

    def find(self, revision: str) -> str:
        """Return the id of the commit that `revision` names, or nothing."""
        if revision == WORKING_TREE:
            return self.commit(self.working_tree, *filter(None, [self.find("HEAD")]))
        name = checked_revision("A revision", revision)
        with suppress(GitError):
            # In two steps, since a name such as `:/fix` would take the suffix for its own.
            found = self.line("rev-parse", "--verify", name)
            if found.isalnum():
                return self.line("rev-parse", "--verify", f"{found}^{{commit}}")
        return ""

    def resolve(self, revision: str) -> str:
        """Return the id of the commit that `revision` names. `.` is the working tree."""
        if commit := self.find(revision):
            return commit
        self.require(f"The revision {revision}")
        names = self.line("for-each-ref", "--format=%(refname:short)").splitlines()
        remote = [name for name in names if name.endswith(f"/{revision}")]
        hint = f"Did you mean {remote[0]}?" if remote else suggest(revision, names)
        if len(hint) > 200:
            hint = "Check its spelling."
        if revision.isdigit():
            hint = "YAML may have read it as a number. Put it in quotes."
        if self._is_shallow:
            hint += " This clone is shallow: `git fetch --unshallow` gets the rest."
        raise InputError(f"There is no revision {revision} in {self.root}. {hint}")

    def ends(self, span: str) -> tuple[str, str]:
        """Return the commits before and at the end of a range `A..B`, or of one commit `A^!`."""
        if span.endswith("^!"):
            last = self.resolve(span.removesuffix("^!"))
            if parent := self.find(f"{last}^"):
                return parent, last
            if self._is_shallow:
                raise InputError(
                    f"This clone lacks what precedes {span}. Run `git fetch --unshallow`."
                )
            return self.commit(self.line("mktree")), last
        if not (match := re.fullmatch(r"(.*?)\.\.\.?(.*)", span)):
            raise InputError(
                f"{span} is no range of commits. Write one as A..B, such as v1.0..HEAD."
            )
        first, last = (self.resolve(end or "HEAD") for end in match.groups())
        return self.fork(last, first, name=span), last

    def fork(self, commit: str, other: str, *, name: str) -> str:
        """Return the commit at which `commit` left `other`. `name` is what the user calls it."""
        if fork := self.line("merge-base", commit, other, may_fail=True):
            return fork
        fix = "Run `git fetch --unshallow`." if self._is_shallow else "Give it as `commit`."
        raise InputError(f"{name} shares no history with the code that it would change. {fix}")

    def commits(self, old: str, new: str) -> list[Commit]:
        """Return the commits from `old` to `new`, oldest first. A merge counts as one."""
        wanted = ("--first-parent", "--reverse", "--format=%H %s", "--encoding=UTF-8")
        text = self.git("rev-list", *wanted, new, f"^{old}", "--").decode(errors="replace")
        lines = (line for line in text.split("\n") if line and not line.startswith("commit "))
        return [Commit(*line.partition(" ")[::2]) for line in lines]

    @cached_property
    def _is_shallow(self) -> bool:
        return (self.shared / "shallow").exists()

    # Trees

    def commit(self, tree: str, *parents: str) -> str:
        """Make a commit of ours, and return its id."""
        if (key := (tree, *parents)) not in self._commits:
            options = [word for parent in parents for word in ("-p", parent)]
            message = ("-m", "Built by ablate", "--no-gpg-sign")
            self._commits[key] = self.line("commit-tree", *message, *options, tree)
        return self._commits[key]

    def entries(self, tree: str) -> dict[str, Entry]:
        """Return all of a tree's files, by their paths."""
        listed = (line.partition("\t") for line in fields(self.git("ls-tree", "-rz", tree)))
        return {path: Entry(*about.split()[::2]) for about, _, path in listed}

    def differences(self, old: str, new: str) -> dict[str, tuple[Entry | None, Entry | None]]:
        """Return the old and the new entry of each path in which two trees differ."""
        options = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
        listed, found = fields(self.git("diff-tree", *options, old, new, "--")), {}
        for about, path in zip(listed[::2], listed[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, kind = about.removeprefix(":").split()
            found[path] = (
                None if kind == "A" else Entry(old_mode, old_id),
                None if kind == "D" else Entry(new_mode, new_id),
            )
        return found

    def changed(self, old: str, new: str) -> list[str]:
        return list(self.differences(old, new))

    def diff(self, old: str, new: str) -> bytes:
        """Return the patch from one tree to another, as `git apply` takes it."""
        return self.git("diff-tree", "-p", "-M", "--binary", old, new, "--")

    def edited(self, tree: str, entries: Mapping[str, Entry | None]) -> str:
        """Return `tree` with some paths replaced, or removed where their entry is None."""
        if not entries:
            return tree
        with self.index(tree) as index:
            self.put(index, entries)
            return self.line("write-tree", index=index)

    def put(self, index: str, entries: Mapping[str, Entry | None]) -> None:
        lines = (f"{' '.join(entry or self._absent)}\t{path}\0" for path, entry in entries.items())
        self.git(
            "update-index", "-z", "--index-info", feed=os.fsencode("".join(lines)), index=index
        )

    @cached_property
    def _absent(self) -> Entry:
        return Entry("0", "0" * len(self.write(b"")))

    def read(self, blobs: Iterable[str]) -> dict[str, bytes]:
        """Return the content of each blob, by its id."""
        ids, contents, start = list(blobs), {}, 0
        output = self.git("cat-file", "--batch", feed="\n".join(ids).encode()) if ids else b""
        for blob in ids:
            end = output.index(b"\n", start)
            size = output[start:end].split()[-1]
            if not size.isdigit():
                raise InputError(f"{self.root} lacks the object {blob}. Use a full clone.")
            start = end + int(size) + 2
            contents[blob] = output[end + 1 : start - 1]
        return contents

    def write(self, content: bytes) -> str:
        """Store a file's content, and return its id."""
        return self.git("hash-object", "-w", "--stdin", feed=content).decode().strip()

    # The working tree

    @property
    def working_tree(self) -> str:
        """The tree of the tracked files as they are now, and of the untracked Python files."""
        return self._snapshot[0]

    @property
    def untracked(self) -> dict[str, Entry]:
        """The Python files that git neither tracks nor ignores."""
        return self._snapshot[1]

    def as_on_disk(self, paths: Iterable[str]) -> dict[str, Entry]:
        """Store files of the working tree, and return their entries."""
        if not (feed := os.fsencode("".join(f"{path}\0" for path in paths))):
            return {}
        with self.index() as index:
            self.git("update-index", "--add", "-z", "--stdin", feed=feed, index=index)
            return self.entries(self.line("write-tree", index=index))

    @cached_property
    def _snapshot(self) -> tuple[str, dict[str, Entry]]:
        with self.index() as index:
            with suppress(FileNotFoundError):  # With its times, so that only edits are read.
                shutil.copy2(self._own / "index", index)
            self.git("add", "--update", index=index)
            # An index hides the edits to files that are marked as unchanged.
            marked = fields(self.git("ls-files", "-vz", index=index))
            hidden = [line[2:] for line in marked if line[0] in "hsS"]
            others = self.as_on_disk(self._untracked_paths(index))
            self.put(
                index, others | self.as_on_disk(p for p in hidden if (self.root / p).is_file())
            )
            return self.line("write-tree", index=index), others

    def _untracked_paths(self, index: str) -> list[str]:
        listing = ("ls-files", "-oz", "--exclude=site-packages/", "--exclude=.*/")
        paths = fields(self.git(*listing, "--exclude-standard", "--", "*.py", index=index))
        inside = self.folder.relative_to(self.root).as_posix()
        if inside != "." and self.git(
            "check-ignore", "--", f"./{inside}", index=index, may_fail=True
        ):
            paths += fields(self.git(*listing, "--", f":(literal){inside}", index=index))
        return [path for path in paths if path.endswith(".py") and not NOT_THE_USERS.search(path)]


def _cache_of(root: Path) -> Path:
    folder = user_cache_path("ablate") / "code" / digest(str(root))
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A container's user may have no home.
    return folder if os.access(folder, os.W_OK) else Path(mkdtemp(prefix="ablate-code-"))
