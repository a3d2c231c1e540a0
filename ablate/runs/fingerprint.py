"""The code that a run of our loop is planned with: modules by their syntax, built-ins by revision.

Modules are read and never imported, so that status and reports run nothing. These become a run's
first inputs. What it loads by other routes than `import` statements is noted as it runs.
"""

import ast
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

from ablate.config.components import BUILTINS, TRAINING_REVISION
from ablate.config.run import GROUPS, RunConfig
from ablate.errors import InputError
from ablate.runs.digests import syntax_digest
from ablate.runs.inputs import NOT_FOUND
from ablate.runs.libraries import is_installed

Fingerprint = dict[str, str]  # module or built-in -> its digest or revision
_LIBRARIES = {"ablate", "torch", *sys.stdlib_module_names}


class _Module(NamedTuple):
    source: bytes
    imports: set[str]  # may hold names of functions and classes too
    words: set[str]


class Fingerprinter:
    """Hashes the source of the modules that `_target_`s import, reading each file only once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder  # where the user's modules lie
        self._modules: dict[Path, _Module] = {}
        self._targets: dict[str, Fingerprint] = {}
        self._root = cache(self._find_root)

    def of_run(self, config: RunConfig) -> Fingerprint:
        """Return digests of the training loop's revision and of every `_target_` in `config`."""
        return {"training": f"revision {TRAINING_REVISION}"} | self.of(config.targets(*GROUPS))

    def of(self, targets: Iterable[str]) -> Fingerprint:
        fingerprint: Fingerprint = {}
        for target in targets:
            if target not in self._targets:
                self._targets[target] = self._of_target(target)
            fingerprint |= self._targets[target]
        return fingerprint

    def can_import(self, package: str) -> bool:
        return package in _LIBRARIES or self._root(package) is not None

    def require_unchanged(self, planned: Fingerprint, config: RunConfig) -> None:
        """Raise if the code of `config`'s components no longer has the `planned` fingerprint."""
        if changed := differences(planned, self.of_run(config)):
            raise InputError(f"{', '.join(changed)} changed after this began. Start it again.")

    def _of_target(self, target: str) -> Fingerprint:
        package = target.partition(".")[0]
        if package == "ablate" or target in BUILTINS:
            return _revisions({target.rpartition(".")[2]})
        root = self._root(package)
        if root is None:
            return {} if package in _LIBRARIES else {package: NOT_FOUND}
        is_library = root != self.folder and is_installed(root)

        fingerprint: Fingerprint = {}
        pending = [(root, target)]
        while pending:
            for name, path in _files_along(*pending.pop()):
                if name in fingerprint:
                    continue
                module = self._read(name, path)
                if any(imported.partition(".")[0] == "ablate" for imported in module.imports):
                    fingerprint |= _revisions(module.words)
                if is_library:
                    continue
                fingerprint[name] = syntax_digest(module.source)
                for imported in module.imports:
                    pending.append((root, imported))
                    if root != self.folder:
                        pending.append((self.folder, imported))
        return fingerprint

    def _find_root(self, package: str) -> Path | None:
        """Return the folder that holds `package`, unless it is Python's, torch's or ours."""
        spec = PathFinder.find_spec(package, [str(self.folder)])
        if spec is not None and package not in _LIBRARIES:
            return self.folder
        spec = None if package in _LIBRARIES or package == "__main__" else find_spec(package)
        if spec is None:
            return None
        return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))).parent

    def _read(self, name: str, path: Path) -> _Module:
        if path not in self._modules:
            source = path.read_bytes()
            try:
                tree = ast.parse(source, path)
            except SyntaxError as error:
                raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from None
            package = name if path.name == "__init__.py" else name.rpartition(".")[0]
            self._modules[path] = _Module(source, set(_imports(tree, package)), _words(tree))
        return self._modules[path]


def differences(stored: Fingerprint, present: Fingerprint) -> list[str]:
    """Return the names of the code whose digests differ between two fingerprints of a run."""
    return sorted({name for name, _ in stored.items() ^ present.items()})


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
