"""Preparing a script's launch, and reading the log of the files and libraries that it used."""

import json
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ablate.errors import InputError
from ablate.runs.files import signature
from ablate.runs.fingerprint import Fingerprint
from ablate.runs.hardware import joined
from ablate.runs.imports import is_the_users
from ablate.runs.mlflow.location import NO_TELEMETRY, sqlite_uri
from ablate.training.scripts.project import COPIES, EDITED, PROGRAMS, is_code
from ablate.training.scripts.settings import arguments, command, variables
from ablate.training.scripts.startup._ablate_watch import SETTINGS
from ablate.training.scripts.workspace import ScriptRun, Workspace

JOURNAL, RETURNED = ".journal", "function.jsonl"  # in the run's folder
_STARTUP = Path(__file__).with_name("startup")
_PYTHONS = ("python", "python3")
_OUR_MLFLOW_RUN = re.compile(r"_?MLFLOW_(RUN_ID|EXPERIMENT_ID|TRACKING_URI|REGISTRY_URI)")
_MOST_DATA_FILES = 200
_CACHES = (".cache", "torchinductor")


def words(job: ScriptRun, work: Path, *, is_resuming: bool) -> list[str]:
    config = job.config
    if config.function:
        call = {
            "function": config.function,
            "args": arguments(config, str(work), is_resuming=is_resuming),
            "seed": config.seed,
            "device": config.device,
            "record": str(job.folder / RETURNED),
        }
        return [sys.executable, "-P", "-m", "ablate.training.scripts.call", json.dumps(call)]
    program, *rest = command(config, str(work), is_resuming=is_resuming)
    # A script that is named by its whole path is run from the copy too.
    own = {f"{job.project.folder}/{name}": name for name in job.project.layout().copies}
    program, *rest = (str(work / own[word]) if word in own else word for word in (program, *rest))
    return [sys.executable if program in _PYTHONS else program, *rest]


def environment(job: ScriptRun, workspace: Workspace) -> dict[str, str]:
    given = variables(job.config, str(workspace.work))
    database = sqlite_uri(workspace.work / "mlflow.db")
    inherited = {k: v for k, v in os.environ.items() if not _OUR_MLFLOW_RUN.fullmatch(k)}
    ours = {
        "PWD": str(workspace.work),
        "PATH": _path(),
        "PYTHONUNBUFFERED": "1",
        "GIT_OPTIONAL_LOCKS": "0",  # or `git status` would write to the user's .git
        "MLFLOW_TRACKING_URI": database,
    }
    watched = {
        "tree": workspace.tree,
        "origin": workspace.origin,
        "project": job.project.folder,
        "results": job.folder.results_dir,
        "copies": job.folder.results_dir / COPIES,
        "journal": job.folder / JOURNAL,
        "mlflow": "" if "MLFLOW_TRACKING_URI" in given else database,
    }
    env = inherited | NO_TELEMETRY | ours | given | {SETTINGS: json.dumps(watched, default=str)}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_STARTUP), env.get("PYTHONPATH")]))
    return {name: value for name, value in env.items() if job.config.env.get(name, "") is not None}


def require_program(job: ScriptRun, *, is_here: bool) -> None:
    """Raise if the run's folder, script or function is missing.

    The program is looked up on PATH only if `is_here`: the run will train on this machine.
    """
    project, config = job.project, job.config
    if not project.folder.is_dir():
        raise InputError(f"There is no folder {project.folder}. Correct `folder`.")
    if config.function:
        package = config.function.partition(".")[0]
        is_beside = project.has(package) or project.has(f"{package}.py")
        if (
            not is_beside
            and "PYTHONPATH" not in config.env
            and not job.spec.code.can_import(package)
        ):
            raise InputError(f"Cannot find {package}.py in {project.folder}. Put it there.")
        return
    program, *rest = command(config.model_copy(update={"args": {}}))
    search_path = variables(config).get("PATH", _path())
    if "/" in program:
        if not os.access(project.folder / program, os.X_OK):
            raise InputError(f"{program} is missing, or may not be run. Try `bash {program}`.")
    elif is_here and program not in _PYTHONS and not shutil.which(program, path=search_path):
        raise InputError(f"There is no program {program} on the PATH. Correct `script`.")
    name = next((word for word in rest if re.fullmatch(r"[^-\s][^=\n]*\.(py|sh|R|jl)", word)), None)
    if name and not project.has(name):
        raise InputError(f"Cannot find {name} in {project.folder}. Correct `script` or `folder`.")
    if name and name.startswith("../"):
        raise InputError(
            f"{name} lies outside the folder that is copied for each run. Set `folder` to where "
            "you run it from by hand, such as `folder: ..`, and name the script from there."
        )


def _path() -> str:
    """Return PATH with our own Python first, as if its environment had been activated."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])


class Usage(NamedTuple):
    fingerprint: Fingerprint
    versions: dict[str, str]
    trainable_parameters: int | None
    device: str
    tf32: str


def all_code(workspace: Workspace) -> Fingerprint:
    """Fingerprint all the project's code, while it is not yet known which files a run uses."""
    return workspace.project.fingerprint(filter(is_code, workspace.layout.copies))


def usage(job: ScriptRun, workspace: Workspace, words: list[str]) -> Usage:
    """Return the files, libraries and device used by the run of the command line `words`.

    Call it before the workspace is cleared.
    """
    reads: dict[Path, int] = {}
    versions, parameters = {}, None
    device = tf32 = ""
    for kind, *entry in _entries(job.folder / JOURNAL):
        if kind == "read":
            reads.setdefault(Path(entry[0]), entry[1])
        elif kind == "version":
            versions[entry[0]] = entry[1]
        elif kind == "device":
            device, tf32 = joined(device, entry[0]), joined(tf32, entry[1])
        else:
            parameters = max(parameters or 0, entry[0])

    copies = set(workspace.layout.copies)
    # No journal shows what a shell, a compiler or another language reads.
    names = {name for name in copies if Path(name).suffix.lower() in PROGRAMS - {".py"}}
    names |= copies.intersection(workspace.name_of(workspace.work / word) for word in words)
    is_watched = "python" in versions
    is_python = Path(words[0]).name.startswith(("python", "torchrun", "accelerate"))
    if not (is_watched and is_python):
        names |= {name for name in copies if is_code(name) and not name.endswith(".py")}
        names |= set() if is_watched else set(filter(_is_input, copies))
    edited, data = {}, 0
    for path, modified in reads.items():
        name = workspace.name_of(path)
        if name in copies:
            names.add(name)
        elif workspace.is_given(path) and _is_the_users(path):
            data += not is_code(name)
            if is_code(name) or data <= _MOST_DATA_FILES:
                names.add(name)
                if [each[1] for each in signature(path) if each] != [modified]:
                    edited[name] = EDITED
    fingerprint = workspace.project.fingerprint(names) | edited
    return Usage(fingerprint, versions, parameters or None, device, tf32)


def _is_input(name: str) -> bool:
    return Path(name).suffix.lower() not in (".md", ".rst", ".ipynb", ".tex", ".pdf")


def _is_the_users(path: Path) -> bool:
    is_cached = any(part.startswith(_CACHES) for part in path.parts)
    return path.is_file() and not is_cached and is_the_users(path)


def _entries(journal: Path) -> list[list[Any]]:
    entries = []
    for line in journal.read_bytes().splitlines() if journal.exists() else ():
        with suppress(ValueError):  # A kill may have cut it short.
            entries.append(json.loads(line))
    return entries
