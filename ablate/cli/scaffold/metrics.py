"""The metrics that a script seems to log or print, and the likeliest one to score."""

import ast
import re
from collections.abc import Iterator

from ablate.cli.scaffold.source import Source, keywords, name_of
from ablate.config.goal import Direction, direction_of
from ablate.logs.lines import read_line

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


def metrics_of(source: Source) -> list[str]:
    """Return their names as a run would give them, the best to score first."""
    names = dict.fromkeys([*_logged(source), *_printed(source)])
    return sorted((name for name in names if not _words(name) & {"best", "max", "min"}), key=_rank)


def likely_direction(metric: str) -> Direction | None:
    is_score = _words(metric) & _SCORES and not _words(metric) & {"loss", "error", "std", "k", "p"}
    return direction_of(metric) or ("max" if is_score else None)


def _rank(name: str) -> tuple[bool, int, bool]:
    """Prefer held-out data to training data, and a score to a loss."""
    words, direction = _words(name), likely_direction(name)
    last = len(_SPLITS) + bool(words & {"train", "training"})
    split = next((rank for rank, known in enumerate(_SPLITS) if words & known), last)
    return direction is None, split, direction != "max"


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name.lower()))


def _logged(source: Source) -> Iterator[str]:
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


def _printed(source: Source) -> Iterator[str]:
    """Print each line with made-up numbers, and ask the reader of runs what it sees."""
    for call in source.calls(*_PRINTERS):
        if name_of(call.func) == "write" and "tqdm" not in source.words:
            continue
        if name_of(call.func) in ("info", "log") and call.args:  # which format their own text
            text = _PLACEHOLDER.sub("1", _sample(call.args[0]))
        else:
            text = " ".join(map(_sample, call.args))
        for row in text.splitlines():
            is_one_batch = "[1/1]" in row and "epoch" not in row.lower()
            for line in () if is_one_batch else read_line(row[:1000]):
                names = (name for name, _, form in line.values if form != "unclear")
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
