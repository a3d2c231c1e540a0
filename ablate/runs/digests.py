"""Digests of files: Python by its syntax tree and the rest by content, cached by size and time."""

import ast
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from ablate.errors import InputError
from ablate.runs.files import Stored, digest, read_stored, write_atomically

WORTH_CACHING = 2**20  # bytes
_WORTH_CACHING_PYTHON = 2**12  # Parsing is slower than hashing by about this much.
# A file's times tick coarsely, so one that is younger than this could change again unseen.
_SETTLING_NS = 2 * 10**9
_QUOTES = ("'", '"', '"""', "'''")


class Stamp(NamedTuple):
    """What changes when a file does. Copying tools can set `modified`, but not `changed`."""

    size: int
    modified: int
    changed: int


class _Cached(Stored):
    stamp: str
    content: str


def stamp_of(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def remembered(
    key: str, stamps: Mapping[str, Stamp], read: Callable[[], str], *, is_dear: bool
) -> str:
    """Return what `read` makes of some files. If that `is_dear`, keep it until `stamps` change."""
    if not is_dear:
        return read()
    path = user_cache_path("ablate") / "digests" / f"{key}.json"
    with suppress(InputError, OSError):
        if (cached := read_stored(path, _Cached)).stamp == digest(stamps):
            return cached.content
    began, content = time.time_ns(), read()
    if all(began - changed > _SETTLING_NS for *_, changed in stamps.values()):
        with suppress(InputError):  # Without a cache, it is only slower.
            write_atomically(path, _Cached(stamp=digest(stamps), content=content).model_dump_json())
    return content


def digest_of_file(path: str, stamp: Stamp, name: str) -> str:
    """Return the `content_digest` of the file at `path`, which a run knows as `name`."""
    is_python = name.endswith(".py")

    def read() -> str:
        with Path(path).open("rb") as file:
            if is_python:
                return content_digest(name, file.read())
            return file_digest(file, "sha256").hexdigest()[:12]

    is_dear = stamp.size >= (_WORTH_CACHING_PYTHON if is_python else WORTH_CACHING)
    return remembered(digest([path, is_python]), {path: stamp}, read, is_dear=is_dear)


def content_digest(name: str, content: bytes) -> str:
    """Return a digest of the file `name`: of its syntax tree if it is Python, else of its bytes."""
    try:
        if name.endswith(".py"):
            return syntax_digest(content)
    except (SyntaxError, ValueError):
        return "not valid Python"
    return sha256(content).hexdigest()[:12]


@cache
def syntax_digest(source: bytes) -> str:
    """Return a digest of a module that ignores comments, docstrings and layout.

    Raises `SyntaxError`.
    """
    return digest(ast.unparse(_Normaliser().visit(ast.parse(source))))


class _Normaliser(ast.NodeTransformer):
    """Prepares a syntax tree for hashing: drops docstrings, and spells f-strings as 3.11 does."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        parts = [self._part(value) for value in node.values]
        quotes = [quote for quote in _QUOTES if not any(quote in text for text in parts)]
        for text in parts:
            quotes.sort(key=lambda quote: text.endswith(quote[0]))
        quote = quotes[0] if quotes else _QUOTES[-1]
        return ast.Name(f"f{quote}{''.join(parts)}{quote}")

    def _part(self, node: ast.expr) -> str:
        if isinstance(node, ast.Constant):
            text = "".join(c if c in "'\"" else repr(c)[1:-1] for c in str(node.value))
            return text.replace("{", "{{").replace("}", "}}")
        if isinstance(node, ast.JoinedStr):  # a format specification
            return "".join(map(self._part, node.values))
        assert isinstance(node, ast.FormattedValue)
        # A field needs the brackets that the first part of a conditional expression does.
        conditional = ast.IfExp(ast.Name("_"), self.visit(node.value), ast.Name("_"))
        field = ast.unparse(conditional).removesuffix(" if _ else _")
        space = " " if field.startswith("{") else ""
        conversion = f"!{chr(node.conversion)}" if node.conversion != -1 else ""
        specification = f":{self._part(node.format_spec)}" if node.format_spec else ""
        return f"{{{space}{field}{conversion}{specification}}}"
