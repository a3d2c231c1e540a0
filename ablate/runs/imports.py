"""The user's modules that a run really imported, by whatever route, and whether they changed."""

import ast
import json
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from importlib.machinery import ExtensionFileLoader, PathFinder, SourceFileLoader
from importlib.metadata import distributions
from pathlib import Path
from types import CodeType, ModuleType

from pydantic import BaseModel

from ablate.runs.files import digest

NOT_FOUND = "not found"
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_QUOTES = ("'", '"', '"""', "'''")


class Imported(BaseModel):
    module: str
    digest: str
    path: str
    relative: str  # the path from the code's folder, which holds after both have moved
    is_on_path: bool  # whether its name alone finds it, before any code has changed `sys.path`
    version: str = ""  # of its package, if pip installed that from the user's own source


class Imports:
    """Notes the user's modules as they are imported, and tells which have changed since.

    It reads each file once, so its answers describe the code as it was when first asked.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.seen: dict[str, Imported] = {}  # by path: what this process has imported
        self._search_path = [str(folder), *sys.path]
        self._marks: dict[tuple[str, str], str | None] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note what the block imports. `sys.modules` would miss a module loaded from a path."""
        get_code, exec_module = SourceFileLoader.get_code, ExtensionFileLoader.exec_module

        def from_source(loader: SourceFileLoader, name: str) -> CodeType | None:
            path = Path(loader.path)
            if not is_the_users(path):
                return get_code(loader, name)
            # Not from cached bytecode, which misses an edit of equal length within one second.
            source = path.read_bytes()
            code = loader.source_to_code(source, loader.path)
            self._note(name, path, source)
            return code

        def from_binary(loader: ExtensionFileLoader, module: ModuleType) -> None:
            if is_the_users(path := Path(loader.path)):
                self._note(loader.name, path, path.read_bytes())
            exec_module(loader, module)

        SourceFileLoader.get_code = from_source  # type: ignore[method-assign, assignment]
        ExtensionFileLoader.exec_module = from_binary  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            SourceFileLoader.get_code = get_code  # type: ignore[method-assign]
            ExtensionFileLoader.exec_module = exec_module  # type: ignore[method-assign]

    def changes(self, imported: Iterable[Imported]) -> dict[str, str]:
        """Return the present digest of each module that is no longer as it was imported."""
        changed = {}
        for each in imported:
            key = each.path, each.version
            if key not in self._marks:
                self._marks[key] = self._present_digest(each)
            if (mark := self._marks[key]) not in (None, each.digest):
                changed[each.module] = f"now {mark}"
        return changed

    def _note(self, name: str, path: Path, content: bytes) -> None:
        path = path.resolve()
        self.seen[str(path)] = Imported(
            module=name,
            digest=content_digest(path, content),
            path=str(path),
            relative=os.path.relpath(path, self.folder),
            is_on_path=self._find(name) == path,
            version=_own_version(path) or "",
        )

    def _present_digest(self, imported: Imported) -> str | None:
        """Hash the module as it is now; None if it is a library's, or external and missing."""
        places = [self._find(imported.module) if imported.is_on_path else None]
        places.append(self.folder / imported.relative)
        is_outside = imported.relative.startswith("..")
        if is_outside:
            places.append(Path(imported.path))
        path = next((place.resolve() for place in places if place and place.is_file()), None)
        if path is None:
            return None if is_outside else NOT_FOUND
        if not is_the_users(path) or _own_version(path) not in (None, imported.version):
            return None
        seen = self.seen.get(str(path))
        return seen.digest if seen else content_digest(path, path.read_bytes())

    def _find(self, name: str) -> Path | None:
        """Return the file that importing `name` would run, without running any."""
        package, *inner = name.split(".")
        spec = PathFinder.find_spec(package, self._search_path)
        # An editable install may bring a finder of its own.
        for finder in (each for each in sys.meta_path if "editable" in repr(each).lower()):
            if spec is None or spec.origin is None:
                spec = finder.find_spec(package, None) or spec
        if spec is None:
            return None
        if not inner:
            return Path(spec.origin).resolve() if spec.origin else None
        stems = (Path(folder, *inner) for folder in spec.submodule_search_locations or ())
        files = (file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")))
        return next((file.resolve() for file in files if file.is_file()), None)


def is_installed(path: Path) -> bool:
    return any(part in _PACKAGE_FOLDERS for part in path.parts)


def is_the_users(path: Path) -> bool:
    """Whether a file is code that its user may edit, as opposed to a library's."""
    if is_installed(path):
        return _own_version(path) is not None
    compiled = os.environ.get("TORCHINDUCTOR_CACHE_DIR")  # torch sets it before it compiles
    generated = [f"{Path(compiled).resolve()}/"] if compiled else []
    return not str(path.resolve()).startswith((*_library_folders(), *generated))


@cache
def _library_folders() -> tuple[str, ...]:
    """Return the folders of the standard library and of ablate, with symlinks resolved."""
    ablate = Path(__file__).parents[1]
    folders = [Path(sysconfig.get_path("stdlib")), Path(os.__file__).parent, ablate]
    return tuple(f"{each.resolve()}/" for each in (*folders, ablate / "tasks", ablate / "conf"))


def _own_version(path: Path) -> str | None:
    """Return the version of the package holding `path`, if pip built it from a folder or git."""
    for depth, part in enumerate(path.parts[:-1], 1):
        if part in _PACKAGE_FOLDERS:
            folder = Path(*path.parts[:depth])
            modified = folder.stat().st_mtime_ns
            return _built_from_source(folder, modified).get(path.parts[depth])
    return None


@cache
def _built_from_source(packages: Path, modified: int) -> dict[str, str]:
    """Map the top-level names in `packages` that pip built from a folder or git to versions.

    `modified`, the folder's modification time, only invalidates the cache.
    """
    versions: dict[str, str] = {}
    for package in distributions(path=[str(packages)]):
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if origin.keys() & {"dir_info", "vcs_info"} and package.name not in ("ablate", "torch"):
            versions |= {file.parts[0]: package.version for file in package.files or ()}
    return {top: version for top, version in versions.items() if "__editable__" not in top}


def content_digest(path: Path, content: bytes) -> str:
    try:
        if path.suffix == ".py":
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
