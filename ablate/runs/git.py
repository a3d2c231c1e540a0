"""Asking git about the user's repository, without ever writing to it."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

# A git hook that calls ablate leaves these, which would lead every git to its repository.
LOCATING = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY",
)


def run(
    folder: Path | str, *words: str, feed: bytes = b"", env: Mapping[str, str] = {}
) -> subprocess.CompletedProcess[bytes]:
    """Run git in `folder`, with `env` added to the environment. Raises `OSError` without git."""
    inherited = {name: value for name, value in os.environ.items() if name not in LOCATING}
    return subprocess.run(
        ["git", "--no-optional-locks", *words],
        cwd=folder,
        env=inherited | {"GIT_TRACE2_EVENT": "0", **env},
        input=feed,
        capture_output=True,
    )


def git(folder: Path | str, *words: str, feeding: str = "") -> str | None:
    """Return what a git command prints in `folder`, or None if it fails or there is no git.

    An exit with 1 is no failure: it is how git says that it found nothing.
    """
    try:
        done = run(folder, *words, feed=os.fsencode(feeding))
    except OSError:
        return None
    return os.fsdecode(done.stdout) if done.returncode in (0, 1) else None


def repository_root(folder: Path) -> Path | None:
    """Return the top of the repository that holds `folder`. One of a whole home does not count."""
    tops = (each for each in (folder, *folder.parents) if not Path.home().is_relative_to(each))
    return next((top for top in tops if (top / ".git").exists()), None)


def refs(folder: Path | str) -> dict[str, str]:
    """Return the object of each ref of a repository, and of HEAD, by its full name."""
    lines = (git(folder, "show-ref", "--head") or "").splitlines()
    return {name: commit for commit, _, name in (line.partition(" ") for line in lines)}


def resolve(name: str, known: dict[str, str]) -> str | None:
    """Return the object that a ref's short name stands for, given a repository's `refs`."""
    places = ("", "refs/", "refs/tags/", "refs/heads/", "refs/remotes/", "refs/remotes/origin/")
    return next((known[place + name] for place in places if place + name in known), None)


def ignored(root: Path, names: Iterable[str]) -> set[str] | None:
    """Return those of `names` that the repository's rules ignore, or None if git cannot say."""
    found = git(root, "check-ignore", "--no-index", "-z", "--stdin", feeding="\0".join(names))
    return None if found is None else set(found.split("\0"))


@cache
def git_commit(folder: Path) -> str:
    """Return the git commit of `folder`, with "-dirty" if it has changes, or "" if unknown."""
    commit = (git(folder, "rev-parse", "--verify", "--quiet", "--short=12", "HEAD") or "").strip()
    is_dirty = commit and git(folder, "status", "--porcelain", "--untracked-files=no")
    return commit + "-dirty" * bool(is_dirty)
