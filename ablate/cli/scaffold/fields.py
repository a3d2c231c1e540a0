"""Reading the fields of a dataclass, or a function's parameters, that a library makes options."""

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from ablate.cli.scaffold.source import UNKNOWN, ScriptSource, keywords, name_of

_MOST_LEVELS = 5


class Field(NamedTuple):
    path: tuple[str, ...]  # the names of the fields that it lies in, and its own
    default: Any
    is_required: bool
    types: set[str]  # the names in its annotation
    choices: tuple[Any, ...]
    help: str


def fields_of(source: ScriptSource, name: str, above: tuple[str, ...] = ()) -> list[Field]:
    """Return the fields of the class or function `name`, with inherited and nested ones."""
    found: dict[tuple[str, ...], Field] = {}
    for key, annotation, value, help in _declared(source, name, set()):
        path = (*above, key)
        if _class(source, name_of(annotation)) and len(path) < _MOST_LEVELS:
            inner = fields_of(source, name_of(annotation), path)
            if not isinstance(value, ast.Call) or not keywords(value).keys() - {"default_factory"}:
                found |= {each.path: each for each in inner}  # Else these are not its defaults.
            continue
        if isinstance(value, ast.Call) and name_of(value.func) in ("field", "Field"):
            given = keywords(value)
            metadata = source.value(given.get("metadata"))
            help = str(metadata.get("help", help)) if isinstance(metadata, dict) else help
            value = given.get("default", given.get("default_factory", next(iter(value.args), None)))
        nodes = list(ast.walk(annotation)) if annotation else []
        types = {"Optional" if getattr(n, "value", 0) is None else name_of(n) for n in nodes}
        listed = (
            n.slice for n in nodes if isinstance(n, ast.Subscript) and name_of(n.value) == "Literal"
        )
        choices = next((c for c in map(source.value, listed) if isinstance(c, tuple)), ())
        if "ClassVar" not in types and not key.startswith("_"):
            default = source.value(value, UNKNOWN)
            found[path] = Field(path, default, value is None, types, choices, help)
    return list(found.values())


def lineage(source: ScriptSource, name: str) -> set[str]:
    """Return the names of a class and of those that it derives from."""
    names, due = set[str](), [name]
    while due:
        names.add(latest := due.pop())
        bases = definition.bases if (definition := _class(source, latest)) else []
        due += (name_of(base) for base in bases if name_of(base) not in names)
    return names


def _class(source: ScriptSource, name: str) -> ast.ClassDef | None:
    classes = (each for each in source.all(ast.ClassDef) if each.name == name)
    return next((each for each in classes if "Enum" not in map(name_of, each.bases)), None)


def _declared(
    source: ScriptSource, name: str, seen: set[str]
) -> Iterator[tuple[str, ast.expr | None, ast.expr | None, str]]:
    """Yield each field's name, annotation, default and the text below it."""
    if definition := _class(source, name):
        for base in map(name_of, definition.bases):
            yield from _declared(source, base, {*seen, name}) if base not in seen else ()
        for line, below in zip(definition.body, [*definition.body[1:], None], strict=True):
            if isinstance(line, ast.AnnAssign):
                text = source.value(below.value) if isinstance(below, ast.Expr) else ""
                help = text if isinstance(text, str) else ""
                yield name_of(line.target), line.annotation, line.value, help
    elif function := next((f for f in source.all(ast.FunctionDef) if f.name == name), None):
        taken = function.args
        defaults = [None] * (len(taken.args) - len(taken.defaults)) + taken.defaults
        pairs = zip(taken.args + taken.kwonlyargs, defaults + taken.kw_defaults, strict=False)
        yield from ((each.arg, each.annotation, default, "") for each, default in pairs)
