"""Writing a module for a function from a notebook or the main script, so that runs can import it.

The module is built from source, and then compared with the live objects, because a later cell may
have changed what an earlier one defined.
"""

import ast
import builtins
import dataclasses
import inspect
import math
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from enum import Enum
from functools import partial
from io import StringIO
from pathlib import PurePath
from types import CodeType, FunctionType, GenericAlias, ModuleType, SimpleNamespace, UnionType
from typing import Any

from ablate.errors import InputError, summarise
from ablate.study.notebook.cells import (
    LAZY_ANNOTATIONS,
    SCALARS,
    Cells,
    CopyChecker,
    Differs,
    globals_read,
)

MODULE = "ablate_notebook"
MAX_VALUES = 10_000  # in one variable; more than this is data
_MAIN = ("__main__", "__mp_main__")
_USE_A_FILE = "put the code in a file (%%writefile train.py) and give `function: train.main`"


def portable(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """Return the name by which a fresh process imports `function`, and the files that it needs."""
    if place := _importable(function):
        return ".".join(place), {}
    inner = inspect.unwrap(function)
    namespace = getattr(inner, "__globals__", {})
    if namespace.get("__name__") not in _MAIN:
        namespace = vars(sys.modules["__main__"])
    own_name = getattr(function, "__name__", "")
    names = [name for name, value in namespace.items() if value is function]
    if not names:
        raise InputError(
            f"Runs start in a fresh process, which cannot import {_describe(function)}. Define it "
            f"with `def` at the top of a cell and pass its settings in `args`, or {_USE_A_FILE}."
        )
    name = own_name if own_name in names else min(names, key=lambda n: (n.startswith("_"), n))
    return f"{MODULE}.{name}", {f"{MODULE}.py": _ModuleSource(namespace, name).checked_source()}


class _ModuleSource:
    """The source of a module that defines a notebook's `function` and every global that it uses."""

    def __init__(self, namespace: dict[str, Any], function: str) -> None:
        self.namespace, self.function = namespace, function
        self.cells = Cells(namespace)
        self.imports: set[str] = set()
        self.statements: dict[str, str] = {}  # each after what it uses, where there is no cycle
        self.needs: dict[str, list[str]] = {}  # for each global, those that defining it reads
        self.codes: set[CodeType] = set()
        self.values_left = MAX_VALUES
        try:
            self._add(function)
        except RecursionError:
            raise self._refusal(
                "a value that contains itself", "Build it inside the function"
            ) from None

    def checked_source(self) -> str:
        source = self._source()
        copy: dict[str, Any] = {"__name__": self.namespace["__name__"]}
        try:
            with redirect_stdout(StringIO()):
                exec(compile(source, MODULE, "exec", dont_inherit=True), copy)
        except Exception as error:
            raise self._refusal(
                f"definitions that fail outside the notebook ({summarise(error)})",
                "Run their cells again",
            ) from None
        checker = CopyChecker(self.namespace, self.codes)
        try:
            for name in [*self._ordered(), *self.needs]:
                checker.check(self.namespace[name], copy.get(name), name)
        except Differs as place:
            raise self._refusal(
                f"{place}, which is not as its definition alone would make it now",
                "Move any later change into the definition and run that cell again",
            ) from None
        self._refuse_changed_imports(source)
        return source

    def _source(self) -> str:
        is_lazy = any(code.co_flags & LAZY_ANNOTATIONS for code in self.codes)
        head = ["from __future__ import annotations"] * is_lazy + sorted(self.imports)
        blocks = ["\n".join(head), *(self.statements[name] for name in self._ordered())]
        return "\n\n\n".join(filter(None, blocks)) + "\n"

    def _ordered(self) -> list[str]:
        order: list[str] = []
        seen: set[str] = set()

        def place(name: str) -> None:
            if name in self.statements and name not in seen:
                seen.add(name)
                for needed in self.needs[name]:
                    place(needed)
                order.append(name)

        for name in self.statements:
            place(name)
        return order

    def _add(self, name: str) -> None:
        if name in self.needs or self._is_pythons(name):
            return
        self.needs[name] = []
        value = self.namespace[name]
        if isinstance(value, ModuleType) and _is_on_disk(value):
            renaming = "" if value.__name__ == name else f" as {name}"
            self.imports.add(f"import {value.__name__}{renaming}")
        elif type(value) not in SCALARS and (line := self.cells.import_of(name, value)):
            self.imports.add(line)
        elif not _importable(value) and (definition := self.cells.definition(name, value)):
            self.codes |= definition.codes
            for used, at_once in sorted(globals_read(definition.node).items()):
                self._add(used)
                self.needs[name] += [used] * at_once
            self._import_submodules(definition.node)
            self.statements[name] = ast.unparse(definition.node)
        else:
            self.values_left = MAX_VALUES
            self.statements[name] = f"{name} = {self._expression(value, name)}"

    def _is_pythons(self, name: str) -> bool:
        """Return whether `name` is a builtin. Raise for one like `eval` that a run cannot use."""
        is_lookup = name in ("globals", "eval", "exec") and name not in self.namespace
        if is_lookup or name in ("__name__", "__file__", "get_ipython"):
            shown = "a magic or a shell line" if name == "get_ipython" else name
            raise self._refusal(f"{shown}, which means something else in a run", "Do without it")
        if name not in self.namespace:
            if name == "display" and hasattr(builtins, name):
                self.imports.add("from IPython.display import display")
            return True
        # IPython puts its own versions of these among the user's variables.
        hidden = self.namespace[name]
        return name in ("exit", "quit") or (name == "open" and inspect.unwrap(hidden) is open)

    def _import_submodules(self, definition: ast.stmt) -> None:
        """Import the submodules that a definition uses: `import sklearn` may lack `sklearn.svm`."""
        for node in ast.walk(definition):
            if isinstance(node, ast.Attribute):
                root, *path = ast.unparse(node).split(".")
                module = self.namespace.get(root) if root in self.needs else None
                if isinstance(module, ModuleType):
                    name = ".".join([module.__name__, *path])
                    if _is_on_disk(sys.modules.get(name)):
                        self.imports.add(f"import {name}")

    def _expression(self, value: Any, variable: str) -> str:
        def each(values: Iterable[object]) -> list[str]:
            return [self._expression(item, variable) for item in values]

        def call(maker: object, keywords: dict[str, Any]) -> str:
            pairs = zip(keywords, each(keywords.values()), strict=True)
            return f"{each([maker])[0]}({', '.join(f'{key}={text}' for key, text in pairs)})"

        self.values_left -= 1
        if self.values_left < 0:
            raise self._refusal(
                f"{variable}, which holds over {MAX_VALUES:,} values", "Load it inside the function"
            )
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if kind in SCALARS or value is ...:
            return repr(value)
        if kind is list:
            return f"[{', '.join(each(value))}]"
        if kind is tuple:
            return f"({', '.join(each(value))}{',' * (len(value) == 1)})"
        if kind in (set, frozenset):
            return f"{kind.__name__}([{', '.join(sorted(each(value)))}])"
        if kind is dict:
            pairs = zip(each(value), each(value.values()), strict=True)
            return f"{{{', '.join(f'{key}: {item}' for key, item in pairs)}}}"
        if isinstance(value, PurePath):
            return f"{each([kind])[0]}({str(value)!r})"
        if isinstance(value, Enum):
            return f"{each([kind])[0]}({each([value.value])[0]})"
        if kind in (SimpleNamespace, Namespace):
            return call(kind, vars(value))
        if dataclasses.is_dataclass(kind):
            given = [field.name for field in dataclasses.fields(value) if field.init]
            return call(kind, {name: getattr(value, name) for name in given})
        if kind is GenericAlias:
            return f"{each([value.__origin__])[0]}[{', '.join(each(value.__args__))}]"
        if kind is UnionType:
            return " | ".join(each(None if arg is type(None) else arg for arg in value.__args__))
        if kind.__module__ == "torch" and kind.__name__ in ("device", "dtype"):
            self.imports.add("import torch")
            return f"torch.device('{value}')" if kind.__name__ == "device" else str(value)
        return self._reference(value, variable)

    def _reference(self, value: object, variable: str) -> str:
        """Make a function or class available in the generated module. Return its name there."""
        name = getattr(value, "__name__", "") if callable(value) else ""
        # A compiled function may name a private module, and not the one that offers it.
        offered = (
            (module.__name__, name)
            for module in self.namespace.values()
            if isinstance(module, ModuleType) and _is_on_disk(module)
            if vars(module).get(name) is value
        )
        if place := _importable(value) or min(offered, default=None):
            self.imports.add(f"import {place[0]}")
            return ".".join(place)
        if name and name != variable and self.namespace.get(name) is value:
            self._add(name)
            self.needs[variable].append(name)
            return str(name)
        is_code = isinstance(value, type | FunctionType | partial)
        raise self._refusal(
            f"{variable}, which {'is' if value is self.namespace[variable] else 'holds'} "
            + _describe(value),
            "Define it with `def` or `class` at the top of a plain cell"
            if is_code
            else "Load or build it inside the function, or pass a plain value in `args`",
        )

    def _refuse_changed_imports(self, source: str) -> None:
        """Refuse a notebook that has changed an imported module, since a run imports it afresh."""
        imported = {name for name in self.needs if name not in self.statements}
        packages = {_package(self.namespace[name]) for name in imported} - {None}
        for name, line in self.cells.changes():
            value = self.namespace.get(name)
            is_shared = name in imported or (
                isinstance(value, ModuleType) and _package(value) in packages
            )
            if is_shared and line not in source:
                raise self._refusal(
                    f"{name}, and a run would miss the line `{line:.100}`",
                    "Put that line inside the function",
                )

    def _refusal(self, what: str, way_out: str) -> InputError:
        return InputError(
            f"{self.function} cannot be copied for a run's fresh process: it relies on {what}. "
            f"{way_out}, or {_USE_A_FILE}."
        )


def _importable(value: object) -> tuple[str, str] | None:
    """Return the (module, name) by which another process can import `value`, or None."""
    module = sys.modules.get(str(getattr(value, "__module__", None)))
    if module is None or not callable(value) or not _is_on_disk(module):
        return None
    for name in (getattr(value, "__qualname__", ""), getattr(value, "__name__", "")):
        found: object = module
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is value or (inspect.ismethod(found) and found == value):
            return module.__name__, name
    return None


def _is_on_disk(module: object) -> bool:
    name = getattr(module, "__name__", "")
    has_origin = getattr(module, "__spec__", None) or getattr(module, "__file__", None)
    return bool(has_origin) and name not in _MAIN and sys.modules.get(name) is module


def _package(value: object) -> str | None:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else None


def _describe(value: object) -> str:
    if isinstance(value, partial):
        return "a partial"
    if not isinstance(value, type | FunctionType):
        return f"an object of type {type(value).__name__}"
    if value.__name__ == "<lambda>":
        return "a lambda"
    if "<locals>" in value.__qualname__:
        return f"a closure, made inside {value.__qualname__.partition('.<locals>')[0]}"
    return f"a version of {value.__name__} that has been replaced or has no source"
