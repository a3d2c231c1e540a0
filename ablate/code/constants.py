"""Applying the setting `constants`: finding a literal's one assignment, and rewriting it."""

import ast
import math
import re
import tokenize
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import cache, lru_cache
from io import BytesIO
from typing import Any, NamedTuple

from ablate.config.overrides import merged
from ablate.errors import InputError

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LITERAL = (
    *(ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict),
    *(ast.UnaryOp, ast.BinOp, ast.unaryop, ast.operator, ast.Load),
)
_MOST_LISTED = 4
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Numbers and operators alone, with at most one small power, so that it is quick to work out.
_ARITHMETIC = re.compile(r"(?!.*\*\*.*\*\*)(?!.*\*\* (\d{3}|\D))[\d.e ()+*/-]{,60}")


class Binding(NamedTuple):
    """One place that gives a value to a name of a module or a class."""

    classes: tuple[str, ...]  # that it stands in, outermost first
    name: str
    line: int
    literal: ast.expr | None  # if the value is a literal, and goes to this name alone


class Constant(NamedTuple):
    """A name that a module or a class assigns."""

    path: str
    classes: tuple[str, ...]
    name: str

    @property
    def module(self) -> list[str]:
        return self.path.removesuffix(".py").removesuffix("/__init__").split("/")

    @property
    def owner(self) -> str:
        return (self.classes or self.module)[-1]

    @property
    def parts(self) -> list[str]:
        return [*self.module, *self.classes, self.name]


def rewritten(sources: Mapping[str, bytes], constants: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the new content of the Python files that `constants` changes, by their paths."""
    edits: dict[str, dict[ast.expr, str]] = {}
    keys: dict[Constant, str] = {}
    for key, constant, value in _located(sources, constants, []):
        if keys.setdefault(constant, key) != key:
            raise InputError(f"{keys[constant]} and {key} are one constant. Use one name for it.")
        literal = _only_literal(sources, key, constant)
        old = value_of(literal)
        new = merged(old, _like(old, value, key))
        if repr(new) != repr(old):
            edits.setdefault(constant.path, {})[literal] = _as_source(new)
    return {path: _replaced(sources[path], of) for path, of in edits.items()}


def _like(old: Any, value: Any, key: str) -> Any:
    """Return `value` as the type of `old`, where YAML cannot tell the two apart."""
    if isinstance(old, bool) and isinstance(value, str):
        return _TRUTHS.get(value.lower(), value)
    if isinstance(old, str) and isinstance(value, bool):
        raise InputError(
            f"{key} is text, and YAML reads a bare no or off as false. Put it in quotes."
        )
    return tuple(value) if isinstance(old, tuple) and isinstance(value, list) else value


def key_for(sources: Mapping[str, bytes], constant: Constant) -> str:
    """Return the shortest key that sets a constant, or nothing if none can."""
    found = _matching(sources, [constant.name])
    with suppress(InputError):
        if constant in found and _only_literal(sources, "", constant):
            return f"constants.{_shortest_name(constant, found) if found[1:] else constant.name}"
    return ""


def _located(
    sources: Mapping[str, bytes], constants: Mapping[str, Any], above: list[str]
) -> Iterator[tuple[str, Constant, Any]]:
    """Yield each constant with its key and value. A mapping is a value only for a dictionary."""
    for name, value in constants.items():
        parts = [*above, *str(name).split(".")]
        key, found = ".".join(["constants", *parts]), _matching(sources, parts)
        if isinstance(value, dict):
            found = [each for each in found if _is_dictionary(sources, each)]
            if value and not found:
                yield from _located(sources, value, parts)
                continue
        if not found:
            raise InputError(f"{key}: {_why_missing(sources, parts)}")
        if len(found) > 1:
            names = [f"constants.{_shortest_name(each, found)}" for each in found[:_MOST_LISTED]]
            more = ", or the like" if len(found) > _MOST_LISTED else ""
            raise InputError(
                f"{key} stands in {len(found)} places. Write {' or '.join(names)}{more}."
            )
        yield key, found[0], value


def _matching(sources: Mapping[str, bytes], parts: list[str]) -> list[Constant]:
    word, places = parts[-1].encode(), parts[:-1]
    named = {
        Constant(path, binding.classes, binding.name): None
        for path, source in sources.items()
        if word in source and all(each in path or each.encode() in source for each in places)
        for binding in bindings(source)
        if binding.name == parts[-1]
    }
    return _closest(parts, list(named))


def _closest(parts: list[str], named: list[Constant]) -> list[Constant]:
    """Return those that a dotted name spells out in full, or else ends, or else skips through."""

    def is_among(whole: Iterator[str]) -> bool:
        return all(part in whole for part in parts)

    return (
        [each for each in named if each.parts == parts]
        or [each for each in named if each.parts[-len(parts) :] == parts]
        or [each for each in named if is_among(iter(each.parts))]
    )


def _shortest_name(constant: Constant, named: list[Constant]) -> str:
    endings = (constant.parts[-length:] for length in range(2, len(constant.parts)))
    unique = (parts for parts in endings if _closest(parts, named) == [constant])
    return ".".join(next(unique, constant.parts))


def _is_dictionary(sources: Mapping[str, bytes], constant: Constant) -> bool:
    return any(isinstance(each.literal, ast.Dict) for each in _own(sources, constant))


def _own(sources: Mapping[str, bytes], constant: Constant) -> list[Binding]:
    return [each for each in bindings(sources[constant.path]) if each[:2] == constant[1:]]


def _why_missing(sources: Mapping[str, bytes], parts: list[str]) -> str:
    name = parts[-1]
    if found := _matching(sources, [name]):
        return f"there is no such place. Did you mean constants.{_shortest_name(found[0], found)}?"
    for path, source in sources.items():
        if name.encode() in source and parse(source) is None:
            return f"{path} mentions it, and is not valid Python. Correct that file."
    nearest = sorted(sources, key=lambda path: path.count("/"))[:200]  # Parsing all is slow.
    known = {each.name for path in nearest for each in bindings(sources[path]) if each.literal}
    spelt = {each.lower(): each for each in sorted(known)}
    close = get_close_matches(name.lower(), spelt, n=1, cutoff=0.7)
    hint = f"Did you mean {spelt[close[0]]}?" if close else "Move it there, or use `changes`."
    return f"no module or class body assigns {name}, in the files that git does not ignore. {hint}"


def _only_literal(sources: Mapping[str, bytes], key: str, constant: Constant) -> ast.expr:
    first, *others = _own(sources, constant)
    where, fix = f"{constant.path}, line {first.line}", "Change it with a patch, under `changes`."
    again = [(constant.path, each.line) for each in others]
    for path, source in sources.items():
        is_named = f".{constant.name}".encode() in source and constant.owner.encode() in source
        if is_named or path == constant.path:
            again += [(path, line) for line in _lines_assigning(source, path, constant)]
    if again:
        path, line = again[0]
        raise InputError(
            f"{key} is set in {where}, and assigned again in {path}, line {line}. {fix}"
        )
    if first.literal is None:
        raise InputError(f"{key} is not given a literal of its own in {where}. {fix}")
    if constant.classes and (passed := _always_passed(sources, constant)):
        raise InputError(f"{key} is only a default, which {passed} replaces. Set it there.")
    return first.literal


def _always_passed(sources: Mapping[str, bytes], constant: Constant) -> str:
    """Return a place that passes a class's constant by name, if all that use the class do."""
    uses = [
        (path, line)
        for path, source in sources.items()
        if constant.owner.encode() in source
        for line in _uses(source, constant)
    ]
    return "{}, line {},".format(*uses[0]) if uses and all(line for _, line in uses) else ""


@cache
def _uses(source: bytes, constant: Constant) -> list[int]:
    """Return the line of each call of a constant's class that passes it, and 0 for other uses."""
    lines = []
    for node in ast.walk(module) if (module := parse(source)) else ():
        if isinstance(node, ast.Call) and _last_name(node.func) == constant.owner:
            lines.append(node.lineno * any(each.arg == constant.name for each in node.keywords))
        elif isinstance(node, ast.Call | ast.Attribute):  # A parser that gets it may make one.
            given = node.args if isinstance(node, ast.Call) else [node.value]
            lines += [0] * (constant.owner in map(_last_name, given))
    return lines


# Reading a module


@lru_cache(maxsize=256)
def parse(source: bytes) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):
            return None


@cache
def bindings(source: bytes) -> list[Binding]:
    """Return the assignments in a module's body and in its classes' bodies, in order."""
    return list(_bindings(module, ())) if (module := parse(source)) else []


def _bindings(node: ast.AST, classes: tuple[str, ...]) -> Iterator[Binding]:
    for child in ast.iter_child_nodes(node):
        match child:
            case ast.ClassDef():
                yield from _bindings(child, (*classes, child.name))
            case (
                ast.Assign(targets=[target], value=value)
                | ast.AnnAssign(target=target, value=value)
            ):
                yield from _assigned(target, value, classes) if value else ()
            case ast.Name(ctx=ast.Store()):
                yield Binding(classes, child.id, child.lineno, None)
            case _ if not isinstance(child, _FUNCTIONS + _COMPREHENSIONS):
                yield from _bindings(child, classes)


def _assigned(target: ast.expr, value: ast.expr, classes: tuple[str, ...]) -> Iterator[Binding]:
    match target, value:
        case ast.Name(), _:
            yield Binding(classes, target.id, target.lineno, literal_in(value))
        case ast.Tuple(elts=names), ast.Tuple(elts=values) if len(names) == len(values):
            for name, item in zip(names, values, strict=True):
                yield from _assigned(name, item, classes)
        case _:
            yield from _bindings(target, classes)


def literal_in(value: ast.expr) -> ast.expr | None:
    """Return `value` if it is made of literals, such as `2**19`, or a field's literal default."""
    if isinstance(value, ast.Call) and _last_name(value.func) in ("field", "Field"):
        defaults = [each.value for each in value.keywords if each.arg == "default"] + value.args
        return literal_in(defaults[0]) if defaults else None
    return value if all(isinstance(node, _LITERAL) for node in ast.walk(value)) else None


def value_of(literal: ast.expr) -> Any:
    """Return a literal's value, or `...` if it is more than a little arithmetic."""
    with suppress(ValueError, TypeError):
        return ast.literal_eval(literal)
    text = ast.unparse(literal)
    if _ARITHMETIC.fullmatch(text):
        with suppress(ArithmeticError, TypeError):
            return eval(text, {"__builtins__": {}})
    return ...


@cache
def _lines_assigning(source: bytes, path: str, constant: Constant) -> list[int]:
    return list(_assigned_elsewhere(source, path, constant))


def _assigned_elsewhere(source: bytes, path: str, constant: Constant) -> Iterator[int]:
    """Yield the lines of a module that replace a constant from outside the body that sets it."""
    if not (module := parse(source)):
        return
    owner = constant.owner
    owners, is_home = {owner}, path == constant.path
    for node in ast.walk(module):
        match node:
            case ast.alias(asname=str(alias)) if node.name.rpartition(".")[2] == owner:
                owners.add(alias)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call):
                if constant.classes and owner in map(_last_name, [call.func, *call.args]):
                    owners.add(name)  # an instance, as in `args = tyro.cli(Args)`
            case ast.ClassDef() if is_home and constant.classes and node.name == owner:
                yield from _attributes_set(node, {"self", "cls"}, constant.name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() if is_home and not constant.classes:
                inside = list(ast.walk(node))
                if any(isinstance(n, ast.Global) and constant.name in n.names for n in inside):
                    yield from (n.lineno for n in _stored(node) if _last_name(n) == constant.name)
            case ast.ImportFrom() if is_home and not constant.classes:
                if any((each.asname or each.name) == constant.name for each in node.names):
                    yield node.lineno
    yield from _attributes_set(module, owners, constant.name)


def _attributes_set(scope: ast.AST, owners: set[str], name: str) -> Iterator[int]:
    for node in _stored(scope):
        if (
            isinstance(node, ast.Attribute)
            and node.attr == name
            and _last_name(node.value) in owners
        ):
            yield node.lineno


def _stored(scope: ast.AST) -> Iterator[ast.Name | ast.Attribute]:
    for node in ast.walk(scope):
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


# Writing it


def _as_source(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_source(k)}: {_as_source(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_as_source, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return ascii(value)


def _replaced(source: bytes, edits: Mapping[ast.expr, str]) -> bytes:
    """Return `source` with some expressions replaced, and every other byte as it was."""
    encoding, _ = tokenize.detect_encoding(BytesIO(source).readline)
    lines = source.decode(encoding).encode().splitlines(keepends=True)  # Columns count UTF-8.
    for node in sorted(edits, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
        lines[first : last + 1] = [before + edits[node].encode() + after]
    return b"".join(lines).decode().encode(encoding)
