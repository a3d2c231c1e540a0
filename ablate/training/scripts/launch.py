"""The command line and the environment with which a script's process is started."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

from ablate.errors import InputError
from ablate.runs.mlflow.location import NO_TELEMETRY, sqlite_uri
from ablate.training.scripts.command import arguments, command, variables
from ablate.training.scripts.job import ScriptJob
from ablate.training.scripts.project import COPIES
from ablate.training.scripts.startup._ablate_watch import SETTINGS
from ablate.training.scripts.workspace import Workspace

JOURNAL, RETURNED = ".journal", "function.jsonl"  # in the run's folder
_STARTUP = Path(__file__).with_name("startup")
_PYTHONS = ("python", "python3")
_OUR_MLFLOW_RUN = re.compile(r"_?MLFLOW_(RUN_ID|EXPERIMENT_ID|TRACKING_URI|REGISTRY_URI)")


def words(job: ScriptJob, work: Path, *, is_resuming: bool) -> list[str]:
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


def environment(job: ScriptJob, workspace: Workspace) -> dict[str, str]:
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


def require_program(job: ScriptJob, *, is_here: bool) -> None:
    """Refuse a run that could not start. Another machine may have programs that this one lacks."""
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
