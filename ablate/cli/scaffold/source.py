"""Reading a script without running it: its statements, and the metrics that it seems to log."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ablate.config.metrics import Direction, direction_of
from ablate.errors import InputError
from ablate.logs.lines import names_in

MAX_FILE_BYTES = 2 * 2**20
MAX_MODULES = 200
UNKNOWN: Any = object()  # a value that only running the script would give

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
Node = TypeVar("Node", bound=ast.AST)
_LOGGERS = ("add_scalar", "scalar", "log_metric", "log_metrics", "log", "log_dict", "record")
_PRINTERS = ("print", "info", "write", "echo", "log", "set_description", "set_postfix_str")
_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[-+ #0]*\d*(?:\.\d+)?[sdifegr]")
_SCORES = {"return", "returns", "score", "prec", "top", "dice"}  # too vague for a report to assume
_SENTENCE_WORDS = 4  # more than this before a number are a sentence, and no name
_SPLITS = (
    {"val", "valid", "validation", "dev"},
    {"eval", "evaluation"},
    {"test"},
)


class ScriptSource:
    """The syntax of a script, and of what it uses from the modules beside it."""

    def __init__(
        self, script: Path, run_from: Path, overlay: Mapping[Path, str | None] = {}
    ) -> None:
        """`overlay` has the files that stand in for some of the user's. None is absent."""
        self.script, self._overlay = script, overlay
        self._roots = (script.parent, run_from)
        self._trees = {script: _parse(self._file(script))}
        self._taken: dict[ast.stmt, None] = {}
        self._take(script, None)
        self._nodes = [node for statement in self._taken for node in _in_order(statement)]
        self.constants: dict[str, list[ast.expr]] = {}
        for statement in self._taken:
            match statement:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    self.constants.setdefault(name, []).extend(filter(None, [value]))
        self.words = {name_of(node) for node in self._nodes} - {""}

    @property
    def files(self) -> list[Path]:
        """The script, and the modules beside it that it imports."""
        return list(self._trees)

    def all(self, kind: type[Node]) -> list[Node]:
        return [node for node in self._nodes if isinstance(node, kind)]

    def calls(self, *names: str) -> list[ast.Call]:
        return [call for call in self.all(ast.Call) if name_of(call.func) in names]

    def value(self, node: ast.expr | None, missing: Any = None) -> Any:
        """Return the value of a literal, or of a module's constant, or else `UNKNOWN`."""
        if node is None:
            return missing
        if isinstance(node, ast.Name) and len(given := self.constants.get(node.id, [])) == 1:
            node = given[0]
        with suppress(ValueError, TypeError):
            return ast.literal_eval(node)
        return UNKNOWN

    def keyword_values(self, call: ast.Call) -> dict[str, Any]:
        return {name: self.value(node) for name, node in keywords(call).items()}

    def _take(self, path: Path, wanted: set[str] | None) -> None:
        """Add a file's top-level code and `wanted` definitions (None: all) to the code to scan."""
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
        """Return the `module.x` attributes that a file uses; for None, its unqualified names."""
        nodes = ast.walk(self._trees[path])
        if module is None:
            own = {each.name for each in self._trees[path].body if isinstance(each, _DEFINITIONS)}
            return {node.id for node in nodes if isinstance(node, ast.Name)} - own
        return {
            n.attr for n in nodes if isinstance(n, ast.Attribute) and name_of(n.value) == module
        }

    def _file(self, path: Path) -> Path:
        if (file := self._overlay.get(path, path)) is None:
            raise InputError(f"{path} does not exist.")
        return Path(file)

    def _load(self, dotted: str, roots: list[Path]) -> Path | None:
        for root in roots:
            stem = root.joinpath(*dotted.split("."))
            for path in (stem / "__init__.py", stem.parent / f"{stem.name}.py"):
                if path not in self._trees and len(self._trees) < MAX_MODULES:
                    with suppress(InputError):  # It is absent, or the first run says what is wrong.
                        self._trees[path] = _parse(self._file(path))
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


def metrics_of(source: ScriptSource) -> list[str]:
    """Return the names of the metrics that a script logs or prints, the best to score first."""
    names = dict.fromkeys([*_logged(source), *_printed(source)])
    return sorted((name for name in names if not _words(name) & {"best", "max", "min"}), key=_rank)


def likely_direction(metric: str) -> Direction | None:
    is_score = _words(metric) & _SCORES and not _words(metric) & {"loss", "error", "std", "k", "p"}
    return direction_of(metric) or ("max" if is_score else None)


def _rank(name: str) -> tuple[bool, int, bool]:
    """Return a metric's sort key: held-out data before training data, and scores before losses."""
    words, direction = _words(name), likely_direction(name)
    last = len(_SPLITS) + bool(words & {"train", "training"})
    split = next((rank for rank, known in enumerate(_SPLITS) if words & known), last)
    return direction is None, split, direction != "max"


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name.lower()))


def _logged(source: ScriptSource) -> Iterator[str]:
    for call in source.calls(*_LOGGERS):
        if call.args and "wandb" not in ast.unparse(call.func):  # Runs are not read from W&B.
            first = call.args[0]
            has_value = len(call.args) > 1 or "value" in keywords(call)
            for node in first.keys if isinstance(first, ast.Dict) else [first] * has_value:
                name = source.value(node)
                if isinstance(name, str) and re.fullmatch(r"[^%{:=\n]+", name):
                    yield name
    for call in source.all(ast.Call):
        given = keywords(call).keys()
        if name_of(call.func).endswith("Trainer") and "eval_dataset" in given:
            yield "eval_loss"
        if name_of(call.func) == "fit" and given & {"validation_data", "validation_split"}:
            yield "val_loss"


def _printed(source: ScriptSource) -> Iterator[str]:
    """Yield the names of the metrics that the script's `print` and logging calls would show."""
    for call in source.calls(*_PRINTERS):
        if name_of(call.func) == "write" and "tqdm" not in source.words:
            continue
        if name_of(call.func) in ("info", "log") and call.args:  # which format their own text
            text = _PLACEHOLDER.sub("1", _sample(call.args[0]))
        else:
            text = " ".join(map(_sample, call.args))
        for row in text.splitlines():
            is_one_batch = "[1/1]" in row and "epoch" not in row.lower()
            names = [] if is_one_batch else names_in(row[:1000])
            yield from (name for name in names if name.count("_") < _SENTENCE_WORDS)


def _sample(node: ast.expr) -> str:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(map(_sample, parts))
        case ast.BinOp(left, ast.Add(), right):
            return _sample(left) + _sample(right)
        case ast.BinOp(left, ast.Mod()):
            return _PLACEHOLDER.sub("1", _sample(left)).replace("%%", "%")
        case ast.Call(ast.Attribute(template, "format")):
            return re.sub(r"\{[^{}]*\}", "1", _sample(template))
        case ast.Call(ast.Attribute(attr="dumps"), [ast.Dict() as row]) | (ast.Dict() as row):
            return ", ".join(f"{_sample(key)}: 1" for key in row.keys if key)
    return "1"
