"""Keeping the code of runs in the results folder, where it outlives the user's branches."""

import os
import shlex
from collections.abc import Callable, Iterable
from itertools import accumulate
from pathlib import Path

from ablate.code.git import Repository, fields, run_git
from ablate.runs.files import writing
from ablate.runs.inputs import is_code

KEPT = "code.git"  # in the results folder
LARGEST_KEPT, MOST_KEPT = 16 * 2**20, 256 * 2**20  # bytes of one file, and of all
IsPrivate = Callable[[str, bytes], bool]  # of a file's path and content


def keep(
    repository: Repository, trees: Iterable[str], results_dir: Path, is_private: IsPrivate
) -> None:
    """Give each tree a branch in the results' own repository, without private or large files."""
    store = results_dir.resolve() / KEPT

    def git(*words: str, feed: str | bytes = b"") -> list[str]:
        feed = feed.encode() if isinstance(feed, str) else feed
        return run_git(store, *words, feed=feed, env={"GIT_DIR": "."}).decode().splitlines()

    def lacking(ids: Iterable[str]) -> set[str]:
        answers = git("cat-file", "--batch-check", feed="\n".join(ids))
        return {line.split()[0] for line in answers if line.endswith(" missing")}

    if not (store / "objects").exists():
        with writing(store):
            store.mkdir(parents=True, exist_ok=True)
        kind = repository.line("rev-parse", "--show-object-format")
        git("init", "--bare", "--template=", f"--object-format={kind}")
    branches = set(git("for-each-ref", "--format=%(refname:short)"))
    if not (files := {t: _files(repository, t) for t in set(trees) if t[:10] not in branches}):
        return
    every = set().union(*files.values())
    ranked = sorted(every, key=lambda file: (not is_code(file[0]), file[2], file))
    totals = zip(ranked, accumulate(size for *_, size in ranked), strict=True)
    left_out = {file for file, total in totals if file[2] > LARGEST_KEPT or total > MOST_KEPT}
    contents = repository.read(lacking({blob for _, blob, _ in every - left_out}))
    left_out |= {f for f in every if f[1] in contents and is_private(f[0], contents[f[1]])}
    commits = {}
    for tree, own in files.items():
        paths = sorted(path for path, *_ in own & left_out)
        note = "\n".join(["\n\nLeft out, since they are large or hold secrets:", *paths])
        message = os.fsencode("The code of a run" + note * bool(paths))
        rest = repository.edited(tree, dict.fromkeys(paths))
        made = repository.git("commit-tree", "--no-gpg-sign", rest, feed=message)
        commits[tree[:10]] = made.decode().strip()
    listing = ("rev-list", "--objects", "--no-object-names", "--stdin")
    needed = repository.git(*listing, feed="\n".join(commits.values()).encode()).decode().split()
    wanted = "".join(f"{each}\n" for each in lacking(needed)).encode()
    git("index-pack", "--stdin", feed=repository.git("pack-objects", "-q", "--stdout", feed=wanted))
    updates = (f"update refs/heads/{name} {commit}\n" for name, commit in commits.items())
    git("update-ref", "--stdin", feed="".join(updates))


def _files(repository: Repository, tree: str) -> set[tuple[str, str, int]]:
    """Return the path, id and size of each file in a tree."""
    lines = (line.partition("\t") for line in fields(repository.git("ls-tree", "-rlz", tree)))
    split = ((path, *about.split()[2:]) for about, _, path in lines)
    return {(path, blob, int(size)) for path, blob, size in split if size.isdigit()}


def checkout_command(results_dir: Path, tree: str) -> str:
    """Return the command that checks out kept code into a new folder."""
    store, here = results_dir.resolve() / KEPT, Path.cwd()
    shown = f"./{store.relative_to(here)}" if store.is_relative_to(here) else str(store)
    return shlex.join(["git", "clone", "--branch", tree[:10], shown, f"code-{tree[:10]}"])
