"""A script's statements, and those that it uses from the modules beside it."""

import ast
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ablate.errors import InputError

MAX_FILE_BYTES = 2 * 2**20
MAX_MODULES = 200
UNKNOWN: Any = object()  # a value that only running the script would give

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
Node = TypeVar("Node", bound=ast.AST)


class Source:
    def __init__(self, script: Path, run_from: Path) -> None:
        self.script = script
        self._roots = (script.parent, run_from)
        self._trees = {script: _parse(script)}
        self._taken: dict[ast.stmt, None] = {}
        self._take(script, None)
        self._nodes = [node for statement in self._taken for node in _in_order(statement)]
        self._constants: dict[str, list[ast.expr]] = {}
        for statement in self._taken:
            match statement:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    self._constants.setdefault(name, []).extend(filter(None, [value]))
        self.words = {name_of(node) for node in self._nodes} - {""}

    def all(self, kind: type[Node]) -> list[Node]:
        return [node for node in self._nodes if isinstance(node, kind)]

    def calls(self, *names: str) -> list[ast.Call]:
        return [call for call in self.all(ast.Call) if name_of(call.func) in names]

    def value(self, node: ast.expr | None, missing: Any = None) -> Any:
        """Return a literal, or the one that a module's constant holds, or else `UNKNOWN`."""
        if node is None:
            return missing
        if isinstance(node, ast.Name) and len(given := self._constants.get(node.id, [])) == 1:
            node = given[0]
        with suppress(ValueError, TypeError):
            return ast.literal_eval(node)
        return UNKNOWN

    def _take(self, path: Path, wanted: set[str] | None) -> None:
        """Take what importing a module runs, and its `wanted` definitions. None takes all."""
        fresh = [
            statement
            for statement in self._trees[path].body
            if statement not in self._taken and (wanted is None or _is_used(statement, wanted))
        ]
        self._taken |= dict.fromkeys(fresh)
        nodes = [node for statement in fresh for node in ast.walk(statement)]
        if nodes:
            self._take(path, {node.id for node in nodes if isinstance(node, ast.Name)})
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._follow(node, path)

    def _follow(self, node: ast.Import | ast.ImportFrom, path: Path) -> None:
        package, roots = "", list(self._roots)
        if isinstance(node, ast.ImportFrom):
            package = node.module or ""
            roots = list(path.parents[node.level - 1 : node.level]) if node.level else roots
            if module := self._load(package, roots):
                names = {alias.name for alias in node.names}
                self._take(module, self._used_in(path, None) if "*" in names else names)
        for alias in node.names:
            if module := self._load(f"{package}.{alias.name}", roots):
                local = (alias.asname or alias.name).rpartition(".")[2]
                self._take(module, self._used_in(path, local))

    def _used_in(self, path: Path, module: str | None) -> set[str]:
        """Return the attributes of `module` that a file uses, or else its bare names."""
        nodes = ast.walk(self._trees[path])
        if module is None:
            own = {each.name for each in self._trees[path].body if isinstance(each, _DEFINITIONS)}
            return {node.id for node in nodes if isinstance(node, ast.Name)} - own
        return {
            n.attr for n in nodes if isinstance(n, ast.Attribute) and name_of(n.value) == module
        }

    def _load(self, dotted: str, roots: list[Path]) -> Path | None:
        for root in roots:
            stem = root.joinpath(*dotted.split("."))
            for path in (stem / "__init__.py", stem.parent / f"{stem.name}.py"):
                if path not in self._trees and len(self._trees) < MAX_MODULES and path.is_file():
                    with suppress(InputError):  # The first run will say what is wrong with it.
                        self._trees[path] = _parse(path)
                if path in self._trees:
                    return path
        return None


def name_of(node: ast.AST | None) -> str:
    """Return the last name in `a.b.c`, and "" for anything that is no name."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name):
            return name
    return ""


def keywords(call: ast.Call) -> dict[str, ast.expr]:
    return {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def _is_used(statement: ast.stmt, wanted: set[str]) -> bool:
    if isinstance(statement, _DEFINITIONS):
        return statement.name in wanted
    return not (isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test))


def _in_order(root: ast.AST) -> Iterator[ast.AST]:
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(list(ast.iter_child_nodes(node)))


def _parse(path: Path) -> ast.Module:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES // 2**20} MiB. Is it the script?")
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except SyntaxError as error:
        where = f"line {error.lineno}: " if error.lineno else ""
        raise InputError(f"{path} is not valid Python: {where}{error.msg}. Correct it.") from None
    except (ValueError, RecursionError, MemoryError):
        raise InputError(f"{path} cannot be read as Python. Save it as UTF-8 text.") from None
