"""Finding the source of a notebook's functions and classes, so that runs can rebuild them.

`CopyChecker` verifies that objects rebuilt from that source equal the notebook's live ones.
"""

import __future__

import ast
import copyreg
import dis
import inspect
import linecache
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from types import (
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any, NamedTuple

LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SETTERS = re.compile(
    r"set_default_\w+|set_config|set_float32_matmul_precision|use_deterministic_algorithms"
)
_MUTATORS = ("update", "append", "extend", "insert", "setdefault", "add", "pop", "remove", "clear")
# Runs inherit the first two, and the others change only how things are shown.
_HARMLESS = re.compile(r"\b(environ|sys\.path|rcParams|options\.display)\b")
SCALARS = (type(None), bool, int, float, complex, str, bytes, range)
# Python's own records, which vary with a definition's place or fill as it is used.
_BOOKKEEPING = {
    *("__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"),
    *("__annotations__", "__annotations_cache__", "__annotate_func__", "__annotate__"),
}


class Definition(NamedTuple):
    node: ast.stmt
    codes: set[CodeType]  # what it compiles to


class Cells:
    """The parsed code of a notebook's cells, or of the main script."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        history = namespace.get("_ih", [])  # IPython's inputs, with their magics translated
        texts = [_text_of(namespace.get("__file__", "")), *history]
        self._trees = [tree for text in reversed(texts) if (tree := _parsed(text))]

    def definition(self, name: str, value: object) -> Definition | None:
        """Return the `def` or `class` statement that made `value`, the latest if several fit."""
        own = {code for code in _codes_in(value) if code.co_qualname.partition(".")[0] == name}
        if not own and not isinstance(value, type):
            return None
        files = sorted({code.co_filename for code in own})
        trees = [*filter(None, (_parsed(_text_of(file)) for file in files)), *self._trees]
        flags = LAZY_ANNOTATIONS if any(c.co_flags & LAZY_ANNOTATIONS for c in own) else 0
        for tree in trees:
            for statement in reversed(tree.body):
                for node in _top_level(statement):
                    if isinstance(node, _DEFINITIONS) and node.name == name:
                        # IPython compiles a statement alone, and Python a file whole.
                        codes = _compiled([statement], flags) | _compiled(tree.body, flags)
                        first = min(each.lineno for each in (node, *node.decorator_list))
                        lines = range(first, (node.end_lineno or first) + 1)
                        codes = {code for code in codes if code.co_firstlineno in lines}
                        if not own or own & codes:
                            return Definition(node, codes)
        return None

    def import_of(self, name: str, value: object) -> str | None:
        """Return the `from ... import` line that gave `name` this value."""
        for node in self._statements():
            if isinstance(node, ast.ImportFrom) and node.module not in (None, "__main__"):
                members = getattr(sys.modules.get(node.module or ""), "__dict__", {})
                for alias in node.names:
                    source = name if alias.name == "*" else alias.name
                    if (alias.asname or source) == name and members.get(source, self) is value:
                        renaming = "" if source == name else f" as {name}"
                        return f"from {node.module} import {source}{renaming}"
        return None

    def changes(self) -> Iterator[tuple[str, str]]:
        """Yield (variable, code) for each statement that mutates a global, like `name.x = 1`."""
        for node in self._statements():
            targets: list[ast.expr] = []
            match node:
                case ast.Assign():
                    targets = node.targets
                case ast.AugAssign() | ast.AnnAssign():
                    targets = [node.target]
                case ast.Expr(ast.Call(ast.Attribute(owner, method) as called)):
                    # `np.append` changes nothing in NumPy.
                    is_module = inspect.ismodule(self.namespace.get(ast.unparse(owner)))
                    if _SETTERS.fullmatch(method) or (method in _MUTATORS and not is_module):
                        targets = [called]
            for target in targets:
                root = target
                while isinstance(root, ast.Attribute | ast.Subscript):
                    root = root.value
                is_part = root is not target and not _HARMLESS.search(ast.unparse(target))
                if is_part and isinstance(root, ast.Name):
                    yield root.id, ast.unparse(node)

    def _statements(self) -> Iterator[ast.AST]:
        for tree in self._trees:
            yield from _top_level(tree)


def globals_read(node: ast.stmt) -> dict[str, bool]:
    """Map each global that a `def` or `class` reads to whether it is read at definition time."""
    found: dict[str, bool] = {}

    def visit(code: CodeType, at_once: bool) -> None:
        stored = set() if code.co_flags & inspect.CO_NEWLOCALS else {"__name__", "__annotations__"}
        for step in dis.get_instructions(code):
            if step.opname == "STORE_NAME":
                stored.add(step.argval)
            elif step.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"):
                if step.argval not in stored:
                    found[step.argval] = at_once or found.get(step.argval, False)
            elif isinstance(step.argval, CodeType):
                visit(step.argval, at_once and not step.argval.co_flags & inspect.CO_NEWLOCALS)

    visit(_compile([node], 0), at_once=True)
    return found


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements in `node`, also under `if` or `try`, but not inside definitions."""
    yield node
    if not isinstance(node, _DEFINITIONS):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                yield from _top_level(child)


def _codes_in(value: object, depth: int = 0) -> Iterator[CodeType]:
    """Yield the code of a function or of a class's methods, and of whatever those wrap."""
    inner = [
        inspect.getattr_static(value, "__wrapped__", None),
        value.__func__ if isinstance(value, staticmethod | classmethod) else None,
        value.fget if isinstance(value, property) else None,
    ]
    if isinstance(value, FunctionType):
        yield value.__code__
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                inner.append(cell.cell_contents)
    elif isinstance(value, type) and depth == 0:
        inner += vars(value).values()
    for each in inner:
        if each is not None and depth < 8:
            yield from _codes_in(each, depth + 1)


def _text_of(file: str) -> str:
    return "".join(linecache.getlines(file))


def _parsed(text: str) -> ast.Module | None:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return ast.parse(text)
    return None


def _compile(body: list[ast.stmt], flags: int) -> CodeType:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with warnings.catch_warnings(action="ignore"):
        code: CodeType = compile(ast.Module(body, []), "<cell>", "exec", flags, dont_inherit=True)
    return code


def _compiled(body: list[ast.stmt], flags: int) -> set[CodeType]:
    try:
        codes = [_compile(body, flags)]
    except SyntaxError:
        return set()
    for code in codes:
        codes += (each for each in code.co_consts if isinstance(each, CodeType))
    return set(codes)


class Differs(Exception):
    """Raised when an object rebuilt from source differs from the notebook's, as at `Net.scale`."""


class CopyChecker:
    """Compares a notebook's live objects with copies that were built again from their source.

    `codes` holds what the copied definitions compile to, in their own cells.
    """

    def __init__(self, namespace: dict[str, Any], codes: set[CodeType]) -> None:
        self._namespace, self._codes = namespace, codes
        self._copies: dict[int, object] = {}
        self._originals: dict[int, object] = {}

    def check(self, live: Any, copy: Any, path: str) -> None:
        if live is copy:
            return
        if not isinstance(live, type):
            self.check(type(live), type(copy), path)
        if type(live) in SCALARS:
            _require(repr(live) == repr(copy), path)
        elif not self._is_paired(live, copy, path):
            theirs, ours = self._parts(live, path), self._parts(copy, path)
            for key in [*theirs, *ours]:
                where = path if key.startswith(("_", "<")) else f"{path}.{key}"
                _require(key in theirs and key in ours, where)
                self.check(theirs[key], ours[key], where)
            if isinstance(live, FunctionType) and live.__code__ is not copy.__code__:
                is_copied = live.__code__ in self._codes and live.__globals__ is self._namespace
                is_generated = live.__code__.co_filename.startswith("<string")  # by dataclasses
                _require(is_copied or (is_generated and live.__code__ == copy.__code__), path)

    def _is_paired(self, live: object, copy: object, path: str) -> bool:
        """Note that `copy` is `live` rebuilt; return True if already noted, to end cycles.

        Raise if a mutable object is shared on one side but not on the other.
        """
        if id(live) in self._copies and self._copies[id(live)] is copy:
            return True
        if isinstance(live, type | list | dict | set):
            _require(id(live) not in self._copies and id(copy) not in self._originals, path)
        self._copies[id(live)], self._originals[id(copy)] = copy, live
        return False

    def _parts(self, value: Any, path: str) -> dict[str, Any]:
        match value:
            case type():
                _require(value.__module__ == self._namespace["__name__"], path)
                parts = {"<kind>": (type(value), value.__qualname__, value.__bases__)}
                return parts | _attributes(value)
            case FunctionType():
                code = value.__code__
                return _attributes(value) | {
                    "<code>": (value.__name__, code.co_qualname, code.co_varnames, code.co_names),
                    "<defaults>": (value.__defaults__, value.__kwdefaults__),
                    "<closure>": value.__closure__,
                }
            case CellType():
                return _numbered([] if value == CellType() else [value.cell_contents])
            case staticmethod() | classmethod():
                return _numbered([value.__func__])
            case property():
                return _numbered([value.fget, value.fset, value.fdel])
            case cached_property():
                return _numbered([value.func])
            case GetSetDescriptorType() | MemberDescriptorType():
                return _numbered([value.__name__])
            case ModuleType():
                raise Differs(path)
        if type(value) in (dict, MappingProxyType):
            return _numbered(part for item in value.items() for part in item)
        if type(value) in (list, tuple):
            return _numbered(value)
        if type(value) in (set, frozenset):
            return _numbered(sorted(value, key=repr))
        reducer = copyreg.dispatch_table.get(type(value))
        try:  # Compare all that pickle would keep of it.
            recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            raise Differs(path) from None
        if isinstance(recipe, str):
            return {"<name>": recipe} | _attributes(value)
        return _numbered([*recipe[:3], *(tuple(items or ()) for items in recipe[3:5])])


def _attributes(value: object) -> dict[str, Any]:
    members = getattr(value, "__dict__", {})
    return {str(key): each for key, each in members.items() if key not in _BOOKKEEPING}


def _numbered(parts: Iterable[object]) -> dict[str, Any]:
    return {f"<{index}>": part for index, part in enumerate(parts)}


def _require(is_same: bool, path: str) -> None:
    if not is_same:
        raise Differs(path)
