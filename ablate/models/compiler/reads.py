"""Learn from the code that a step ran which names it can have read, and whose code that is."""

import dataclasses
import dis
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import resolve_name
from itertools import pairwise
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

from ablate.models.compiler.trees import flatten

_TORCH, _NUMPY, _COMPILER = (f"{Path(f).parent}/" for f in (torch.__file__, np.__file__, __file__))
_STANDARD = sysconfig.get_path("stdlib")
# This code runs a step's operations, and reads no setting from the step's objects.
_MACHINERY = _COMPILER, *(_TORCH + each for each in ("_", "overrides", "utils/_", "autograd/"))
# What torch reads without naming it in Python.
_IMPLIED = ("_parameters", "_buffers", "_modules", "forward", "backward", "setup_context")
# The globals of these packages hold nothing that a user sets.
_SELF_CONTAINED = {
    "abc",
    "collections",
    "_collections_abc",
    "contextlib",
    "copy",
    "copyreg",
    "enum",
}
_SELF_CONTAINED |= {
    "dataclasses",
    "functools",
    "importlib",
    "inspect",
    "numpy",
    "os",
    "re",
    "typing",
}
_SELF_CONTAINED |= {"warnings"}
_TAKE_A_NAME = {"getattr", "hasattr"}
_READ_ANY_NAME = {"vars", "dir", "__dict__", "__getattribute__", "attrgetter", "methodcaller"}
_READ_ANY_NAME |= {"__globals__", "f_globals", "getmembers", "MATCH_CLASS"}
# The instructions that follow `getattr` in `getattr(a.b, "name", default)`.
_WITH_A_WRITTEN_NAME = re.compile(
    r"(PUSH_NULL )?LOAD_(FAST\w*|DEREF|GLOBAL) (LOAD_ATTR )*LOAD_CONST (LOAD_\w+ )?(PRE)?CALL"
)


def is_users(code: CodeType) -> bool:
    """Whether code is neither Python's, torch's, NumPy's nor the compiler's."""
    return not (_is_standard(code) or code.co_filename.startswith((_TORCH, _COMPILER)))


def _is_standard(code: CodeType) -> bool:
    file = code.co_filename
    is_pythons = file.startswith(_STANDARD) and "-packages" not in file
    return is_pythons or file.startswith((_NUMPY, "<frozen "))


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None and frame.f_code.co_name != "_traced_step":
        yield frame
        frame = frame.f_back


def users_line() -> str:
    """Return the file and line of the innermost user code in the traced step's stack, or ''."""
    frames = (each for each in _outwards(sys._getframe(1)) if is_users(each.f_code))
    return next((f"{each.f_code.co_filename}, line {each.f_lineno}" for each in frames), "")


def is_asked_by_user() -> bool:
    """Whether the innermost code outside the compiler is the user's, and not torch's."""
    codes = (each.f_code for each in _outwards(sys._getframe(1)))
    return next((is_users(c) for c in codes if not c.co_filename.startswith(_COMPILER)), False)


def runs_for_user(frame: FrameType) -> bool:
    """Whether a frame is the user's, or of a standard function that the user's code called."""
    codes = (each.f_code for each in _outwards(frame))
    return next((is_users(code) for code in codes if not _is_standard(code)), False)


def package_of(module: str) -> str | None:
    """Return the installed or standard package that a module is part of, or None if it is not."""
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_pythons = package in sys.stdlib_module_names and (not file or file.startswith(_STANDARD))
    return package if is_pythons or "-packages" in file else None


@dataclass
class Reads:
    """The code that ran while a step was traced, and the attribute and global names that it uses.

    The names narrow down which Python objects the trace can depend on.
    """

    codes: set[CodeType] = field(default_factory=set)
    names: set[str] = field(default_factory=lambda: set(_IMPLIED))
    users_names: set[str] = field(default_factory=set)
    dotted: set[str] = field(default_factory=set)  # each a.b that the user's code spells out
    early_names: set[str] = field(default_factory=set)  # used outside a Function's `backward`
    globals: list[tuple[dict[str, Any], str]] = field(default_factory=list)
    # The packages whose code works out names as it runs. None stands for the user's project.
    computing: set[str | None] = field(default_factory=set)
    _seen: dict[tuple[int, int], CodeType] = field(default_factory=dict)

    def add(self, frame: FrameType) -> bool:
        """Record the names that a frame's code uses. Return whether it may reach new objects."""
        code = frame.f_code
        if (key := (id(code), id(frame.f_globals))) in self._seen:
            return False
        self._seen[key] = code
        self.codes.add(code)
        if code.co_filename.startswith(_MACHINERY):
            return bool(code.co_freevars)
        texts = [each for each in flatten(code.co_consts)[0] if isinstance(each, str)]
        names = {*code.co_names, *texts, *re.findall(r"\.(\w+)[^{}\s]*\}", " ".join(texts))}
        self.names |= names
        if torch._C._current_autograd_node() is None:
            self.early_names |= {*names, *code.co_freevars}
        if code is os.getenv.__code__:
            self.globals.append((vars(os), "environ"))
        instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
        package = package_of(frame.f_globals.get("__name__", ""))
        if is_users(code):
            self.users_names |= {*names, *code.co_freevars}
            self.dotted |= {f"{a.argval}.{b.argval}" for a, b in pairwise(instructions)}
            self.globals += _outside_variables(instructions, frame)
            if _computes_names(instructions, code):
                self.computing.add(package)
        elif package not in _SELF_CONTAINED and runs_for_user(frame):
            self.globals += _outside_variables(instructions, frame)
        elif frame.f_globals is vars(dataclasses) and _computes_names(instructions, code):
            self.computing.add("dataclasses")
        return True

    def may_read_all_of(self, kind: type) -> bool:
        """Whether the step can have read any attribute of an instance, and not only named ones.

        The user's code may compute names for any object, and a library's for its own objects.
        """
        packages = {package_of(each.__module__) for each in kind.__mro__}
        if dataclasses.is_dataclass(kind):
            packages.add("dataclasses")
        is_computed = None in self.computing or not self.computing.isdisjoint(packages)
        return is_computed and "logging" not in packages  # a logger leads to every stream


def _computes_names(instructions: list[dis.Instruction], code: CodeType) -> bool:
    operations = [each.opname for each in instructions]
    return not _READ_ANY_NAME.isdisjoint([*code.co_names, *operations]) or any(
        not _WITH_A_WRITTEN_NAME.match(" ".join(operations[place + 1 :]))
        for place, each in enumerate(instructions)
        if isinstance(each.argval, str) and each.argval in _TAKE_A_NAME
    )


def _outside_variables(
    instructions: list[dis.Instruction], frame: FrameType
) -> list[tuple[dict[str, Any], str]]:
    """Return the globals that the frame's code uses, and the modules that it imports."""
    found: list[tuple[dict[str, Any], str]] = []
    for place, each in enumerate(instructions):
        if each.opname.endswith("_GLOBAL") or each.opname == "LOAD_NAME":
            found.append((frame.f_globals, each.argval))
            added = frame.f_builtins.get(each.argval)
            if added is not None and not callable(added):  # a setting that was put among them
                found.append((frame.f_builtins, each.argval))
        elif each.opname == "IMPORT_NAME":
            written = "." * (instructions[place - 2].argval or 0) + each.argval
            module = resolve_name(written, frame.f_globals.get("__package__"))
            found += [(sys.modules, module), (sys.modules, module.partition(".")[0])]
    return found
