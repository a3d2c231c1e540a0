"""The paths and variables that a run's arguments and code name.

No journal shows what compiled code or another program reads, so what is named is taken as read.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ablate.runs.inputs import is_code, suffix
from ablate.training.project.kinds import is_installed_program
from ablate.training.project.view import Project
from ablate.training.watch.places import is_users, is_within

SHELLS = (".sh", ".bash")
_LARGEST_TEXT = 2**20
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
# A plain word before a colon, or just inside brackets, is the key of a mapping.
_STRING = re.compile(r"""\w\[['"]\w+['"]\]|['"]\w+['"] *:|(['"])([^'"\n]{1,300})\1""")
_WORD = re.compile(r"""(?<![^\s'"=,\[(<>;|&`])(?!\w+:)((?:\$\{[^}]*\}|[^\s'"=,:\[\]()<>;|&`])+)""")
_SHELL_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)(?![\w.])(?:[^}\s]*\})?")
_VARIABLE = re.compile(
    r"""oc\.env: *(\w+)|\$\(([A-Z]\w*)\)"""
    r"""|(?i:(?:getenv|(?:environ|\benv)(?:\.get)?)[(\[]|envvar *=) *['"](\w+)['"]"""
)
_PREFIX = re.compile(r"""(?:startswith\(|env_?(?:var_)?prefix *= *)['"]([A-Z][A-Z\d_]*_)['"]""")
_DEFAULT = re.compile(r"""add_argument\(\s*['"](-[\w-]+)['"][^()]*?default *= *['"][^'"]*['"]""")
_BLANK = re.compile(r"\$?\{[^}]*\}|%\d*[ds]|\$\d")


class Named(NamedTuple):
    """A file or folder by its input's name, or with a `pattern`, some of what is in a folder."""

    name: str
    pattern: str = ""


def is_text(name: str, project: Project) -> bool:
    """Whether a file is of a kind that names others: a program, or settings."""
    if suffix(name):
        return is_code(name) or suffix(name) == ".json"
    return name.endswith("Makefile") or (
        os.access(project.source_of(name) or "", os.X_OK) and project.read(name, 2) == b"#!"
    )


def strings_in(value: Any) -> Iterator[str]:
    """Yield the strings in nested settings."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from strings_in(item)
    elif isinstance(value, str):
        yield value


def text_of(name: str, project: Project) -> str:
    """Return the start of a program or of its settings, without its comments."""
    return _COMMENT.sub("", project.read(name, _LARGEST_TEXT).decode(errors="replace"))


def without_unused_defaults(text: str, arguments: Iterable[str]) -> str:
    """Return a program's text without the defaults of the options that `arguments` give."""
    given = {word.partition("=")[0] for word in arguments}
    return _DEFAULT.sub(lambda match: "" if match[1] in given else match[0], text)


def series(name: str) -> str:
    """Return a path with `*` for its numbers, which `step_100.pt` and `step_200.pt` share."""
    folder, file = os.path.split(name)
    above, last = os.path.split(folder)
    is_numbered = re.search(r"(checkpoint|ckpt|step|epoch|iter|version)\D?\d", last, re.IGNORECASE)
    kept, rest = (above, f"{last}/{file}") if is_numbered else (folder, file)
    return os.path.join(kept, re.sub(r"\d+(\.\d+)?", "*", rest))


def words_in(text: str, environment: Mapping[str, str], *, is_python: bool = False) -> set[str]:
    """Return what may be paths in a text, with `*` for each part that is filled in later."""
    if is_python:
        words = {match[2] for match in _STRING.finditer(text) if match[2]}
    else:
        filled = _SHELL_VARIABLE.sub(lambda match: environment.get(match[1], "*"), text)
        words = set(_WORD.findall(filled.replace('"/', "/").replace('/"', "/")))
    return {re.sub(r"\*{3,}", "*", _BLANK.sub("*", word)) for word in words}


def variables_in(text: str, *, is_shell: bool) -> set[str]:
    """Return the environment variables that a text reads by name."""
    names = {"".join(groups) for groups in _VARIABLE.findall(text)}
    names |= {f"{prefix}*" for prefix in _PREFIX.findall(text) if "env" in text}
    if is_shell:  # One that it sets without reading it is its own.
        own = re.findall(r"(?:^|[\s;])(?:for +)?(\w+)(?:=(?![^\n;]*\$\{?\1\b)| +in )", text)
        names |= set(_SHELL_VARIABLE.findall(text)) - set(own)
    return names


def locate(word: str, project: Project, start: str) -> Named | None:
    """Return the file or folder that a word names from the folder `start`, if it is the user's."""
    parts = os.path.expanduser(word).split("/") if "\0" not in word else [""]
    fixed = next((at for at, part in enumerate(parts) if "*" in part), len(parts))
    pattern = "/".join(filter(None, parts[fixed:]))
    top = "/".join(parts[:fixed])
    path = os.path.normpath(os.path.join(start, top))
    homes = (start, str(project.folder), os.path.expanduser("~"))
    # Of a folder that holds all else, only a kind of file can be meant, as by "*.txt".
    is_kind = parts[0] != "" and path == start and re.search(r"\.\w", pattern)
    holds_all = not top or any(is_within(home, path) for home in homes)
    if (holds_all and not is_kind) or word.endswith(".log"):
        return None
    name = path if parts[0] == "" else project.name_of(path)
    is_input = project.has(name) and is_users(path, str(project.root))
    return Named(name, pattern) if is_input and not is_installed_program(path) else None
