"""Applying the setting `changes` to a commit: branches, ranges and patches, or their reverts."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ablate.code.git import Commit, GitError, Repository, fields
from ablate.code.patches import SUFFIXES, Patch
from ablate.config.code import Change
from ablate.errors import InputError, naming


class Conflict(InputError):
    """Changes that cannot be applied together, or one that the code does not take.

    `names` are their keys under `changes`. The last is the one that failed.
    """

    def __init__(self, names: Sequence[str], files: Sequence[str], is_patch: bool = False) -> None:
        self.names, self.files = list(names), list(files)
        self.where = ", ".join(files[:5]) + (", ..." if len(files) > 5 else "")
        keys = " and ".join(f"changes.{name}" for name in names)
        if len(names) > 1:
            message = f"{keys} conflict in {self.where}. Merge them in a branch, and use that."
        elif is_patch:
            message = f"{keys}: the patch does not apply to {self.where}. Make it from this code."
        else:
            message = (
                f"{keys} conflicts with the code that it would change, in {self.where}. "
                "Rebase it, or choose another `commit`."
            )
        super().__init__(message)


class Step(NamedTuple):
    """One change, with its names resolved: a patch, or what leads from one commit to another."""

    old: str = ""
    new: str = ""
    patch: Patch | None = None
    is_branch: bool = False
    is_revert: bool = False
    paths: tuple[str, ...] | None = None  # if only these files are to change
    order: tuple[int, int] = (0, 0)


class State(NamedTuple):
    """A tree, and the commits whose history it holds."""

    tree: str
    parents: tuple[str, ...]


class _Clash(Exception):
    """A step cannot be applied. The arguments are the files."""


class Merger:
    """Applies changes with git's three-way merge, and remembers each result."""

    def __init__(self, repository: Repository, folders: Sequence[Path]) -> None:
        """`folders` are where patch files are looked for, in order."""
        self._repository, self._folders = repository, folders
        self._steps: dict[tuple[str, str], Step] = {}
        self._states: dict[tuple[State, State, Step], State] = {}

    def steps(self, changes: Mapping[str, Change], start: str) -> dict[str, Step]:
        """Resolve changes to the commit `start`, and put them in the order of their application.

        Commits go on oldest first, then patches as they are listed. Reverts come off in reverse.
        """
        steps = {}
        for name, change in changes.items():
            if (key := (repr(change), start)) not in self._steps:
                with naming(f"changes.{name}"):
                    self._steps[key] = self._resolve(change, start)
            steps[name] = self._steps[key]
        return dict(sorted(steps.items(), key=lambda item: item[1].order))

    def commits(self, step: Step) -> list[Commit]:
        return [] if step.patch else self._repository.commits(step.old, step.new)

    def applied(self, start: State, steps: Mapping[str, Step]) -> str:
        """Return the tree that results from all the steps, or raise `Conflict`."""
        state, done = start, list[str]()
        for name, step in steps.items():
            try:
                state = self._after(start, state, step)
            except _Clash as clash:
                others = self._culprits(start, {each: steps[each] for each in done}, step)
                raise Conflict([*others, name], clash.args, is_patch=bool(step.patch)) from None
            done.append(name)
        return state.tree

    def _culprits(self, start: State, done: dict[str, Step], step: Step) -> list[str]:
        """Return the fewest of the earlier steps with which `step` still clashes."""

        def clashes(others: list[str]) -> bool:
            state = start
            try:
                for other in others:
                    state = self._after(start, state, done[other])
            except _Clash:  # One of the others needs what was left out.
                return False
            with suppress(_Clash):
                self._after(start, state, step)
                return False
            return True

        culprits = list(done)
        for other in done:
            if clashes(fewer := [each for each in culprits if each != other]):
                culprits = fewer
        return culprits

    def _resolve(self, change: Change, start: str) -> Step:
        repository, is_revert = self._repository, not isinstance(change, str)
        name = change if isinstance(change, str) else change["revert"]
        paths = None if isinstance(change, str) or "paths" not in change else (*change["paths"],)
        files = [folder / os.path.expanduser(name) for folder in self._folders]  # noqa: PTH111
        file = next(filter(os.path.isfile, files), None)
        if file and (name.endswith(SUFFIXES) or not repository.find(name)):
            order = (2, 0) if is_revert else (1, 0)
            return Step(
                patch=Patch(repository, file), is_revert=is_revert, paths=paths, order=order
            )
        if name.endswith(SUFFIXES) and not repository.find(name):
            raise InputError(f"there is no patch file {files[0]}. Correct its path.")
        is_range = name.endswith("^!") or ".." in name
        if is_range:
            old, new = repository.ends(name)
        elif is_revert:
            old, new = self._to_revert(name, start)
        else:
            new = repository.resolve(name)
            old = repository.fork(new, start, name=name)
        depth = int(repository.line("rev-list", "--count", new, "--"))
        order = (3, -depth) if is_revert else (0, depth)
        return Step(old, new, None, not is_range and not is_revert, is_revert, paths, order)

    def _to_revert(self, name: str, start: str) -> tuple[str, str]:
        """Return the ends of what `{revert: name}` takes out: a whole branch, or one commit."""
        repository, tip = self._repository, self._repository.resolve(name)
        ref = repository.line("rev-parse", "--symbolic-full-name", name)
        if name in ("HEAD", "@") or not ref.startswith(("refs/heads/", "refs/remotes/")):
            return repository.ends(f"{tip}^!")
        if (fork := repository.fork(tip, start, name=name)) != tip:
            return fork, tip
        for line in repository.line("rev-list", "--parents", f"{tip}..{start}", "--").splitlines():
            _, first, *merged = line.split()
            if tip in merged:
                return repository.fork(tip, first, name=name), tip
        raise InputError(
            f"git does not record where the branch {name} began. Revert a range, as in "
            f"{name}~2..{name}, or its last commit, {name}^!."
        )

    def _after(self, start: State, state: State, step: Step) -> State:
        if (key := (start, state, step)) not in self._states:
            self._states[key] = self._apply(start, state, step)
        return self._states[key]

    def _apply(self, start: State, state: State, step: Step) -> State:
        repository = self._repository
        if step.is_branch:  # With its history, so that a branch of a branch merges as by hand.
            tree = self._merge(repository.commit(state.tree, *state.parents), step.new)
            return State(tree, tuple(dict.fromkeys([*state.parents, step.new])))
        if step.patch:
            old, new = self._patched(start.tree, state.tree, step.patch, step.is_revert)
        else:
            ends = (f"{end}^{{tree}}" for end in (step.old, step.new))
            old, new = reversed([*ends]) if step.is_revert else ends
        if step.paths is not None:
            changed = repository.differences(old, new).items()
            new = repository.edited(old, {p: now for p, (_, now) in changed if p in step.paths})
        base = repository.commit(old)  # `merge-tree` finds the base itself, before git 2.40.
        ours, theirs = (repository.commit(tree, base) for tree in (state.tree, new))
        return state._replace(tree=self._merge(ours, theirs))

    def _patched(self, start: str, tree: str, patch: Patch, backwards: bool) -> tuple[str, str]:
        """Return a tree that takes the patch, and the result. It may build on earlier changes."""
        for old in dict.fromkeys([start, tree]):
            try:
                return old, patch.applied(old, backwards=backwards)
            except GitError as error:
                file = error.said.rpartition(": ")[0] or f"this code ({error.said})"
        raise _Clash(file)

    def _merge(self, ours: str, theirs: str) -> str:
        options = ("--write-tree", "-z", "--name-only")
        try:
            output = self._repository.git("merge-tree", *options, ours, theirs, may_fail=True)
        except GitError as error:
            if "usage:" in error.said or "--write-tree" in error.said:
                raise InputError("`changes` needs git 2.38 or later. Upgrade git.") from None
            raise
        tree, *about_conflicts = fields(output)  # the files, an empty field, and messages
        if about_conflicts:
            raise _Clash(*(list(takewhile(bool, about_conflicts)) or about_conflicts[2:3]))
        return tree
