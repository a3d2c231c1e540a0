"""What a script's source says of its options: which are on by default, and which take text.

While a script runs, its parser is asked. This serves where none can be: for a script that reads
its arguments itself, and for a run that an earlier release trained.
"""

import ast
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from ablate.config.typed import SECTIONS
from ablate.errors import InputError
from ablate.training.scripts.settings import ScriptConfig, option_named

Kind = Literal["flag", "bool", "number", "text"]
_MOST_FILES, _MOST_BYTES = 300, 2**20
_UNKNOWN = object()
_FILE = re.compile(r"[\w./-]+\.(?:py|sh)\b")
_NEGATIVE = re.compile(r"(no|not|disable|without|skip)_")
# These, and what builds on them, are told of a `false` as the script runs.
_PARSERS = re.compile(
    r"^\s*(import|from) .*(arg_?parse|click|typer|tyro|absl|fire|simple_parsing|pyrallis|draccus"
    r"|\btap\b|HfArgumentParser|LightningCLI)|\bexec\(",
    re.MULTILINE | re.IGNORECASE,
)
_OUT_OF_REACH = re.compile(r"python\S* +(-\w+ +)*-[a-z]*[IES]|^(docker|podman|ssh) ")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("int", "float", "integer"), "number"),
    **dict.fromkeys(("str", "string", "path", "enum"), "text"),
    **dict.fromkeys(("bool", "boolean"), "flag"),
}


class Source:
    """The files that a command names, then those of the project that they run or import."""

    def __init__(self, script: str, folder: Path) -> None:
        self._script, self._folder = script, folder
        words = [part for word in shlex.split(script) for part in (word, *_FILE.findall(word))]
        self._named = [path for word in words for path in self._files_called(word, folder)]

    @cached_property
    def _texts(self) -> dict[Path, str]:
        texts: dict[Path, str] = {}
        queue = list(self._named)
        for path in queue:
            if path not in texts and len(texts) < _MOST_FILES:
                text = texts[path] = path.read_text("utf-8", "replace")
                names = [*_FILE.findall(text), *re.findall(r" -m +([\w.]+)", text), *_imports(text)]
                queue += (file for name in names for file in self._files_called(name, path.parent))
        if any("HfArgumentParser" in text for text in texts.values()):
            found = find_spec("transformers")
            path = Path((found and found.origin) or "?").with_name("training_args.py")
            texts |= {path: path.read_text("utf-8")} if path.is_file() else {}
        return texts

    @cached_property
    def _trees(self) -> dict[Path, ast.Module]:
        trees: dict[Path, ast.Module] = {}
        for path, text in self._texts.items():
            with suppress(SyntaxError, ValueError):
                trees |= {path: ast.parse(text)} if path.suffix == ".py" else {}
        return trees

    def _files_called(self, name: str, near: Path) -> Iterator[Path]:
        module = name.lstrip(".").replace(".", "/")
        for folder in dict.fromkeys([near, self._folder, self._folder / "src"]):
            for each in (name, f"{module}.py", f"{module}/__init__.py", f"{module}/__main__.py"):
                with suppress(OSError, ValueError):  # Not every word can name a file.
                    if (path := folder / each).is_file() and path.stat().st_size < _MOST_BYTES:
                        yield path.resolve()

    @property
    def has_parser(self) -> bool:
        """Whether the script uses a parser that can be told of a `false` as it runs."""
        is_used = any(_PARSERS.search(text) for text in self._texts.values())
        return is_used and not _OUT_OF_REACH.search(self._script)

    def mentions(self, name: str) -> bool:
        """Whether the option `name` is spelt out anywhere."""
        option = re.compile(
            rf"(?<![\w-])--?{re.escape(_plain(name))}(?![\w-])".replace("_", "[-_]")
        )
        return any(option.search(text) for text in self._texts.values())

    def is_on(self, name: str) -> bool | None:
        """Return whether an option that is left out is true, or None if the source does not say."""
        plain = _plain(name)
        calls = list(self._calls(plain, f"no_{plain}", f"no{plain}"))
        stated = [call["default"] for call in calls if "default" in call]
        stated = [call[plain] for call in self._calls_to("set_defaults") if plain in call] or stated
        if stated:
            return _truth(stated[0])
        if calls:
            return calls[0].get("action") == "store_false" and not _NEGATIVE.match(plain)
        if assigned := [_truth(value) for value, _ in self._assignments(plain)]:
            return any(assigned)
        shell = re.compile(rf"^(export )?{re.escape(plain)}=['\"]?(true|1)\b", re.MULTILINE | re.I)
        if self.mentions(f"no_{plain}") or any(map(shell.search, self._texts.values())):
            return True
        return False if self.mentions(name) else None

    def kind(self, name: str) -> Kind | None:
        """Return what an option takes, or None if the source does not say."""
        for call in self._calls(_plain(name)):
            if call.get("is_flag") or call.get("action", "store") not in ("store", "append"):
                return "flag"
            if "type" in call:
                kind = _KINDS.get(str(call["type"]).rpartition(".")[2].lower())
                return "bool" if kind == "flag" and call[""] == "add_argument" else kind
            if call[""].startswith("DEFINE_"):
                return _KINDS.get(call[""].removeprefix("DEFINE_"))
            return _KINDS.get(type(call.get("default") or "").__name__)
        for value, annotation in self._assignments(_plain(name)):
            return _KINDS.get(annotation or type(value).__name__)
        return None

    def _calls(self, *names: str) -> Iterator[dict[Any, Any]]:
        """Yield the arguments of each call that declares one of the options `names`."""
        for call in self._calls_to(r"add_\w*(argument|option|arg)|[oO]ption|DEFINE_\w+"):
            given = [text for key, text in call.items() if isinstance(key, int)]
            if call[""].startswith("DEFINE_"):
                call, given = {"default": call.get(1)} | call, given[:1]
            if any(_plain(each) in names for text in given for each in str(text).split("/")):
                yield call

    def _calls_to(self, function: str) -> Iterator[dict[Any, Any]]:
        """Yield arguments by position or keyword, and the function's name under the empty key."""
        for node in (node for tree in self._trees.values() for node in ast.walk(tree)):
            if isinstance(node, ast.Call) and re.fullmatch(function, name := _name(node.func)):
                given = [*enumerate(node.args), *((each.arg, each.value) for each in node.keywords)]
                yield {"": name} | {
                    key: _name(value) if key == "type" else _literal(value) for key, value in given
                }

    def _assignments(self, name: str) -> list[tuple[Any, str]]:
        """Return the values and annotations that globals, fields or parameters `name` are given.

        The files that the command names come before the others, and parameters come last.
        """
        last = name.rpartition(".")[2]
        named = [tree for path, tree in self._trees.items() if path in self._named]
        for find in (_fields, _parameters):
            for trees in (named, self._trees.values()):
                found = [
                    (value, ast.unparse(annotation) if annotation else "")
                    for tree in trees
                    for target, annotation, given in find(tree)
                    if target == last and (value := _default_in(given)) is not _UNKNOWN
                ]
                if found:
                    return found
            if self.mentions(name):  # The script looks for it itself.
                break
        return []


def require_clear_switches(config: ScriptConfig, source: Source) -> None:
    """Raise for a `false` or a `no` that the script would not be told of, or may misread."""
    for name, value in config.args.items():
        if not isinstance(value, bool):
            continue
        word, option = config.as_typed.get(f"args.{name}"), option_named(name)
        if word and (
            config.args_style == "hydra" or (not source.has_parser and source.mentions(name))
        ):
            raise InputError(
                f"args.{name} is {word}, which may be a word or {str(value).lower()}. "
                f"Write '{word}' in quotes, or {str(value).lower()}."
            )
        is_left_out = not value and not word and config.args_style == "argparse"
        if is_left_out and not source.has_parser and source.is_on(name):
            raise InputError(
                f"args.{name} is false, but leaving out {option} seems to leave it on. Pass what "
                f"the script takes, such as args.no-{name}: true or args.{name}: 'False'. If it is "
                f"off by default, write args.{name}: null."
            )


def turned_off(config: ScriptConfig, source: Source) -> list[str]:
    """Return the options that a `false` may change, though the command does not show them."""
    names = (name for name, value in config.args.items() if value is False)
    return sorted(name for name in names if source.is_on(name) is not False)


def may_be_misread(config: ScriptConfig) -> bool:
    """Whether any value is of a kind that runs with one id can have got in different ways."""
    values = [*config.args.values(), *config.env.values()]
    return bool(config.as_typed) or any(value is False or type(value) is float for value in values)


def misread(stored: ScriptConfig, config: ScriptConfig, source: Source) -> str:
    """Say how the run that was `stored` got other arguments than `config` gives, or return ''.

    Equal numbers give equal ids, however they are spelt, and 454cf8e left out every `false`.
    """
    is_old = "as_typed" not in stored.model_fields_set
    for section in (each for each in SECTIONS if each != "resume_args"):
        for name, value in getattr(config, section).items():
            key = f"{section}.{name}"
            was, now = stored.as_typed.get(key), config.as_typed.get(key)
            if section == "args" and config.args_style == "hydra":
                continue
            if was != now:
                kind = source.kind(name) if section == "args" else None
                is_in_doubt = not is_old or (section == "env" and isinstance(value, bool))
                if kind == "text" or (kind is None and is_in_doubt):
                    return f"{key} reached it as {was or value}, and not as {now or value}"
            if is_old and section == "args" and value is False:
                is_left_out = config.args_style == "argparse"
                is_on = source.is_on(name) if is_left_out else source.kind(name) == "bool"
                if is_on is not False:
                    return f"{key} is false, and {'was' if is_on else 'may have been'} left on"
    return ""


def _plain(option: str) -> str:
    return option.strip(" -").replace("-", "_")


def _imports(text: str) -> Iterator[str]:
    for module, names in re.findall(r"^\s*(?:from +([\w.]+) +)?import +\(?([\w., ]+)", text, re.M):
        yield from (f"{module}.{name.split()[0]}" for name in names.split(",") if name.strip())
        yield from [module] if module else []


def _name(node: ast.expr) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return _UNKNOWN


def _default_in(node: ast.expr) -> Any:
    """Return a literal, or the default inside `field(default=...)` or `Option(...)`."""
    if isinstance(node, ast.Call) and _name(node.func).lower() in ("field", "option"):
        inner = [each.value for each in node.keywords if each.arg == "default"] + node.args
        return _literal(inner[0]) if inner else _UNKNOWN
    return _literal(node)


def _truth(value: Any) -> bool | None:
    if value is _UNKNOWN:
        return None
    return bool(value) and str(value).lower() not in ("false", "no", "off", "0")


Declaration = tuple[str, ast.expr | None, ast.expr]  # name, annotation, value


def _fields(tree: ast.Module) -> Iterator[Declaration]:
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    for node in (node for scope in (tree.body, *(each.body for each in classes)) for node in scope):
        if isinstance(node, ast.AnnAssign) and node.value:
            yield _name(node.target), node.annotation, node.value
        elif isinstance(node, ast.Assign):
            yield _name(node.targets[0]), None, node.value


def _parameters(tree: ast.Module) -> Iterator[Declaration]:
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.arguments)):
        ordered = zip(reversed(node.args), reversed(node.defaults), strict=False)
        for each, default in (*ordered, *zip(node.kwonlyargs, node.kw_defaults, strict=True)):
            if default:
                yield each.arg, each.annotation, default
