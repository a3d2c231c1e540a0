"""The commands that a report prints. Each is given in the folder where the study ran."""

import re
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from ablate.analysis.study import Analysis, once_for_each
from ablate.config.options import Options

USUAL_FOLDER = Options().results_dir
REPEAT_FOLDER = "repeat"  # In its own folder, a sweep would find a finished run done.
_NOT_TEXT = ("null", "true", "false", "inf", "nan")  # to Hydra


@once_for_each
def _sweeps(analysis: Analysis) -> list[list[str]]:
    """Return the arguments of each sweep that the report is of. A merged one may have several."""
    try:
        lines = map(shlex.split, re.split("\n(?=ablate )", analysis.plan.command))
        return [words[2:] for words in lines if words[:2] == ["ablate", "sweep"]]
    except ValueError:  # Someone has edited study.yaml, and left a quote open.
        return []


def _command(analysis: Analysis, name: str, arguments: list[str], *overrides: str) -> str:
    """Return a command line, on which `overrides` take the place of what set their keys."""
    keys = tuple(each.partition("=")[0] + end for each in overrides for end in "=.")
    words = [*(each for each in arguments if not each.lstrip("+").startswith(keys)), *overrides]
    folder = analysis.results.results_dir
    if folder not in ("", USUAL_FOLDER) and "results_dir=" not in keys:
        words.append(f"results_dir={_quoted(folder)}")
    return shlex.join(["ablate", name, *words])


def on_study(analysis: Analysis, name: str, *overrides: str) -> str:
    """Return a command such as `status` on the study, or "" if no one sweep made the report."""
    sweeps = _sweeps(analysis)
    return _command(analysis, name, sweeps[0], *overrides) if len(sweeps) == 1 else ""


def sweep(analysis: Analysis, *overrides: str) -> str:
    """Return the command that goes on with the study, or "" if there is none.

    It also trains any stale run again, since a sweep would otherwise stop to ask.
    """
    is_stale = analysis.results.runs["outdated"].ne("").any()
    return on_study(analysis, "sweep", *overrides, *["stale=rerun"] * bool(is_stale))


def log(analysis: Analysis, run_id: str, path: str = "") -> str:
    """Return the command that prints a run's log, or "" if the run was not swept.

    The `path` of a failed run's log may lead to one of its earlier stages.
    """
    run_id = PurePosixPath(path).parent.name or run_id
    return _command(analysis, "log", [run_id]) if run_id and analysis.plan.setup.tasks else ""


def log_path(analysis: Analysis, row: dict[Any, Any]) -> str:
    """Return the path of a failed run's log, or "" if it has none."""
    return str(row["log"] and f"{analysis.results.results_dir or USUAL_FOLDER}/{row['log']}")


def of_run(analysis: Analysis, row: dict[Any, Any]) -> Iterator[tuple[str, str]]:
    """Yield the purpose and text of each command on a run, which is a row of the table of runs.

    A merged report cannot tell which of its sweeps had the run, so each sweep gets a command.
    """
    if row["log"] and (command := log(analysis, row["run_id"], row["log"])):
        yield "Read its log", command
    only = [f"only.{kind}s=[{_quoted(row[kind])}]" for kind in ("variant", "task")]
    only.append(f"only.seeds=[{row['seed']}]")
    is_done, sweeps = row["outcome"] != "missing", _sweeps(analysis)
    only += [f"results_dir={REPEAT_FOLDER}"] * is_done
    for place, study in enumerate(sweeps):
        purpose = "Or, from another sweep" if place else "Repeat" if is_done else "Run"
        yield purpose, _command(analysis, "sweep", study, *only)
    if row["checkout"]:
        yield "Check out its code", row["checkout"]
    # Only our own loop keeps weights that can be inspected.
    has_weights = row["steps"] and not analysis.plan.tasks[row["task"]].open_ended
    if row["run_id"] and has_weights and analysis.plan.command:
        for place, study in enumerate(sweeps or [[]]):
            purpose = "Or, from another sweep" if place else "Inspect"
            yield purpose, _command(analysis, "inspect", study, f"run={row['run_id']}")


def _quoted(name: str) -> str:
    """Quote a name or a path for Hydra's override grammar, if it needs that."""
    if re.fullmatch(r"[A-Za-z_/][\w./+-]*", name, re.ASCII) and name.lower() not in _NOT_TEXT:
        return name
    return QuotedString(name, Quote.double).with_quotes()
