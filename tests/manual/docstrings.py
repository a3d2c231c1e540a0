"""Reads the docstrings that the reference is made from."""

import ast
import inspect
import re
from importlib import import_module
from itertools import pairwise

PUBLIC_PACKAGES = [
    "ablate",
    "ablate.analysis",
    "ablate.models.dnc",
    "ablate.panels",
    "ablate.probes",
    "ablate.training.schedules",
]


def public_names():
    """Return each public function and class by its shortest dotted name."""
    found = {}
    for package in map(import_module, PUBLIC_PACKAGES):
        own = (
            n for n, v in vars(package).items() if inspect.getmodule(v) is package and n[0] != "_"
        )
        for name in getattr(package, "__all__", own):
            value = getattr(package, name)
            if inspect.isfunction(value) or (inspect.isclass(value) and value.__name__ == name):
                found.setdefault(value, f"{package.__name__}.{name}")
    return {name: value for value, name in found.items()}


def is_called(value):
    """Whether users call it, which they do not with a protocol or an exception."""
    is_exception = inspect.isclass(value) and issubclass(value, Exception)
    return not (is_exception or getattr(value, "_is_protocol", False))


def on_one_line(text):
    return " ".join(text.split())


def of_fields(model):
    """Return the docstring under each field that has one, in a class and in its bases."""
    ours = [each for each in model.__mro__ if each.__module__.startswith("ablate.")]
    bodies = [ast.parse(inspect.getsource(each)).body[0].body for each in ours]
    return {
        field.target.id: on_one_line(under.value.value)
        for body in bodies
        for field, under in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(under, ast.Expr)
    }


def entries(section):
    """Return the `name: text` entries of an indented section of a docstring."""
    found = re.findall(r"^    (\S[^:\n]*):(.*(?:\n     .*)*)", section, re.MULTILINE)
    return {name: on_one_line(text) for name, text in found}


def of_arguments(function):
    return entries(inspect.getdoc(function).partition("\nArgs:\n")[2].partition("\n\n")[0])
