"""What a run's code was: users' modules by their syntax tree, built-ins by their revision.

Modules are read and never imported, so that status and reports run nothing.
"""

import ast
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

from ablate.config.builtins import BUILTINS, TRAINING_REVISION
from ablate.config.run import GROUPS, RunConfig
from ablate.errors import InputError
from ablate.store.files import digest

Fingerprint = dict[str, str]  # module or built-in -> its digest or revision
NOT_FOUND = "not found"
_LIBRARIES = {"ablate", "torch", *sys.stdlib_module_names}


class _Module(NamedTuple):
    digest: str
    imports: set[str]  # may hold names of functions and classes too
    words: set[str]


class Fingerprinter:
    """Reads each module once, so its answers describe the code as it was when first asked."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._modules: dict[Path, _Module] = {}
        self._targets: dict[str, Fingerprint] = {}

    def of_run(self, config: RunConfig) -> Fingerprint:
        return {"training": f"revision {TRAINING_REVISION}"} | self.of(config.targets(*GROUPS))

    def of(self, targets: Iterable[str]) -> Fingerprint:
        fingerprint: Fingerprint = {}
        for target in targets:
            if target not in self._targets:
                self._targets[target] = self._of_target(target)
            fingerprint |= self._targets[target]
        return fingerprint

    def _of_target(self, target: str) -> Fingerprint:
        package = target.partition(".")[0]
        if package == "ablate" or target in BUILTINS:
            return _revisions({target.rpartition(".")[2]})
        root = self._root(package)
        if root is None:
            return {} if package in _LIBRARIES else {package: NOT_FOUND}
        # Beside a user's module lie their helpers; beside an installed one, other people's.
        is_installed = root.name in ("site-packages", "dist-packages")

        fingerprint: Fingerprint = {}
        pending = [(root, target)]
        while pending:
            for name, path in _files_along(*pending.pop()):
                if name in fingerprint:
                    continue
                module = self._read(name, path)
                fingerprint[name] = module.digest
                packages = {imported.partition(".")[0] for imported in module.imports}
                if "ablate" in packages:
                    fingerprint |= _revisions(module.words)
                for imported in module.imports:
                    if not is_installed or imported.partition(".")[0] == package:
                        pending.append((root, imported))
                    if root != self.folder:
                        pending.append((self.folder, imported))
        return fingerprint

    def _root(self, package: str) -> Path | None:
        """The folder that holds `package`, if it is the user's."""
        spec = PathFinder.find_spec(package, [str(self.folder)])
        if spec is not None and package not in _LIBRARIES:
            return self.folder
        spec = None if package in _LIBRARIES or package == "__main__" else find_spec(package)
        if spec is None:
            return None
        return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))).parent

    def _read(self, name: str, path: Path) -> _Module:
        if path not in self._modules:
            try:
                tree = ast.parse(path.read_bytes(), path)
            except SyntaxError as error:
                raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from None
            package = name if path.name == "__init__.py" else name.rpartition(".")[0]
            code = ast.unparse(_WithoutDocstrings().visit(tree))
            self._modules[path] = _Module(digest(code), set(_imports(tree, package)), _words(tree))
        return self._modules[path]


def differences(old: Fingerprint, new: Fingerprint) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def _revisions(words: set[str]) -> Fingerprint:
    return {
        builtin.name: f"revision {builtin.revision}"
        for target, builtin in BUILTINS.items()
        if target.startswith("ablate.") and target.rpartition(".")[2] in words
    }


def _files_along(root: Path, dotted_name: str) -> Iterator[tuple[str, Path]]:
    """Yield the source files under `root` that importing `dotted_name` would run."""
    parts = dotted_name.split(".")
    if parts[0] in _LIBRARIES:
        return
    for depth in range(1, len(parts) + 1):
        stem = root.joinpath(*parts[:depth])
        for path in (stem / "__init__.py", stem.with_suffix(".py")):
            if path.is_file():
                yield ".".join(parts[:depth]), path
                break


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                module = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:  # It fails on import too, and is reported then.
                continue
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _words(tree: ast.AST) -> set[str]:
    nodes = list(ast.walk(tree))
    imported = {node.name for node in nodes if isinstance(node, ast.alias)}
    named = {node.id for node in nodes if isinstance(node, ast.Name)}
    return imported | named | {node.attr for node in nodes if isinstance(node, ast.Attribute)}


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node
