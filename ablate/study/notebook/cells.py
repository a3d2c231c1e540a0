"""What the text of a notebook's cells, or of the main script, says about its live objects."""

import __future__

import ast
import dis
import inspect
import linecache
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, NamedTuple

LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SETTERS = re.compile(
    r"set_default_\w+|set_config|set_float32_matmul_precision|use_deterministic_algorithms"
)
_MUTATORS = ("update", "append", "extend", "insert", "setdefault", "add", "pop", "remove", "clear")
# Runs inherit the first two, and the others change only how things are shown.
_HARMLESS = re.compile(r"\b(environ|sys\.path|rcParams|options\.display)\b")


class Definition(NamedTuple):
    node: ast.stmt
    codes: set[CodeType]  # what it compiles to


class Cells:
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
        """Yield the name and the text of each line like `name.x = 1`, outside any function."""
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
    """Return each global that a definition reads, and whether merely defining it does so."""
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
    """Walk into `if`, `try` and the like, but not into definitions."""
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
