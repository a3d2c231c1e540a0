"""Checking the settings `commit`, `changes` and `constants`, which say what code a run gets."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from ablate.errors import InputError

CODE_KEYS = ("commit", "changes", "constants")
Change = str | dict[str, Any]  # a branch, a range or a patch file, or `{revert: ...}` of one
_STUDY_KEYS = (rb"^base:", rb"^(seeds|switches|variants|factors|tasks|baselines):")


class CodeChange(BaseModel, extra="forbid", frozen=True):
    """What a level of a factor, or a variant outside the design, does to the code."""

    factor: str = ""
    level: str = ""
    variant: str = ""
    against: str  # the level or the variant that the diff starts from
    files: int
    diff: str
    more_lines: int = 0  # of the diff, beyond those that are kept
    commits: list[str] = []
    commits_removed: list[str] = []


def looks_like_study(text: bytes) -> bool:
    """Whether the text of a YAML file is that of a study, which no run reads."""
    return all(re.search(key, text, re.MULTILINE) for key in _STUDY_KEYS)


def checked_revision(key: str, name: object) -> str:
    """Return a revision or a file's name as text that git cannot take for an option."""
    if type(name) is int:  # A commit's id may have no letter.
        name = str(name)
    if not isinstance(name, str) or not name.strip() or not name.strip().isprintable():
        raise InputError(f"{key} cannot be {name!r:.60}. Give a name, in quotes.")
    if name.strip().startswith("-"):
        raise InputError(f"{key} cannot be {name:.60}, which looks like an option. Give a name.")
    return name.strip()


def _checked_commit(commit: object) -> str | None:
    return None if commit is None else checked_revision("it", commit)


def _checked_changes(changes: object) -> dict[str, Change]:
    """Check the setting `changes`, and return it without the entries that are set to null."""
    if not isinstance(changes, dict | None):
        raise InputError("it maps names of your choice to changes, as in `changes.mine: BRANCH`.")
    every = {str(name): _checked(f"changes.{name}", each) for name, each in (changes or {}).items()}
    return {name: change for name, change in every.items() if change}


def _checked(key: str, change: object) -> Change | None:
    if not isinstance(change, dict):
        return None if change is None else checked_revision(key, change)
    paths = change.get("paths", [])
    are_paths = isinstance(paths, list) and all(isinstance(path, str) for path in paths)
    if change.keys() - {"paths"} != {"revert"} or not are_paths:
        raise InputError(
            f"{key} cannot be {change!r:.60}. Give a branch, a range A..B, a patch file, "
            "or {revert: ...} of one."
        )
    name = change["revert"]
    return None if name is None else change | {"revert": checked_revision(key, name)}


def _checked_constants(constants: object) -> dict[str, Any]:
    if not isinstance(constants, dict | None):
        raise InputError("it maps names to values, as in `constants.DEPTH: 12`.")
    if "${run_dir}" in repr(constants):
        raise InputError("they are set before a run has its folder. Give a relative path.")
    return {str(name): value for name, value in (constants or {}).items()}


Commit = Annotated[str | None, BeforeValidator(_checked_commit)]
Changes = Annotated[dict[str, Change], BeforeValidator(_checked_changes)]
Constants = Annotated[dict[str, Any], BeforeValidator(_checked_constants)]
