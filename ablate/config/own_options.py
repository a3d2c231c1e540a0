"""Options of a user's task that share their name with one of the runner's keys.

The first release passed `select` and `score` to the task, so a task that takes them keeps them.
Planning imports nothing, so this reads the task's source.
"""

import ast
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from ablate.config.components import declarations
from ablate.config.goal import Score

_SHARED = frozenset({"select", "select_direction", "score"})


def own_options(task: Mapping[str, Any]) -> set[str]:
    """Return those that the task declares, and those whose values are unlike the runner's."""
    if task["_target_"].startswith("ablate."):
        return set()
    own = set(declarations(task).own)
    if "select" in own or not str(task.get("select")).startswith("val_"):
        own |= {"select", "select_direction"}
    if task.get("score") not in get_args(Score):
        own.add("score")
    return own & _SHARED


def declare_own_options(task: dict[str, Any], folders: Iterable[Path]) -> None:
    """Add to `_own_` the shared keys that the task takes, if its module lies in `folders`."""
    doubtful = _SHARED.intersection(task) - own_options(task)
    if not doubtful or "_own_" in task:
        return
    *module, name = task["_target_"].split(".")
    for stem in (folder.joinpath(*module) for folder in folders):
        for path in (stem.with_suffix(".py"), stem / "__init__.py"):
            with suppress(OSError, SyntaxError):  # Whatever loads the module says so.
                if taken := doubtful.intersection(_parameters(ast.parse(path.read_bytes()), name)):
                    task["_own_"] = sorted(taken)
                    return


def _parameters(scope: ast.Module | ast.ClassDef, name: str) -> Iterator[str]:
    for node in scope.body:
        if isinstance(node, ast.FunctionDef) and node.name == name:
            yield from (each.arg for each in (*node.args.args, *node.args.kwonlyargs))
        elif isinstance(node, ast.ClassDef) and node.name == name:
            yield from _parameters(node, "__init__")
            fields = (each.target for each in node.body if isinstance(each, ast.AnnAssign))
            yield from (each.id for each in fields if isinstance(each, ast.Name))
