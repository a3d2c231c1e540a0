"""Preparing a script's launch: its command line and its environment."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

from ablate.errors import InputError
from ablate.runs import git
from ablate.runs.inputs import is_code
from ablate.runs.mlflow.location import NO_TELEMETRY, sqlite_uri
from ablate.training.project.named import SHELLS, strings_in, text_of, words_in
from ablate.training.project.snapshot import COPIES
from ablate.training.project.uses import JOURNAL
from ablate.training.scripts import shells
from ablate.training.scripts.call import CALL
from ablate.training.scripts.settings import arguments, command, variables
from ablate.training.scripts.workspace import DATABASE, ScriptRun, Workspace
from ablate.training.watch.places import is_within
from ablate.training.watch.script import SETTINGS

RETURNED = "function.jsonl"  # in the run's folder
_PYTHONS = ("python", "python3")
_OWN_NODES = re.compile(r"^[ \t]*srun\b|--standalone\b|--nnodes[= ]1(?![\d:])", re.MULTILINE)
# Our own MLflow run's, and those of the task that `srun` started, which Lightning takes for a rank.
_NOT_INHERITED = re.compile(
    r"_?MLFLOW_(RUN_ID|EXPERIMENT_ID|TRACKING_URI|REGISTRY_URI)|PMIX?_.*"
    r"|ABLATE_(CALL|PARENT|RANK|RESEEDED|SWITCHES)"
    r"|SLURM_(NTASKS.*|NPROCS|PROCID|LOCALID|NODEID|GTIDS|TASK_PID|TASKS_PER_NODE|STEP.*"
    r"|SRUN_COMM_.*|LAUNCH_NODE_IPADDR|CPU_BIND.*)|" + "|".join(git.LOCATING)
)


def words(job: ScriptRun, workspace: Workspace, *, is_resuming: bool) -> list[str]:
    """Return the command line of a run. It may hold secrets."""
    if job.config.function:
        return [sys.executable, "-P", "-m", "ablate.training.scripts.call"]
    # A script that is named by its whole path is run from the copy too.
    copies = {workspace.mirror.original(each): each for each in workspace.sources if is_code(each)}
    given = command(job.config, str(workspace.work), is_resuming=is_resuming)
    program, *rest = (copies.get(word, word) for word in given)
    return [sys.executable if program in _PYTHONS else program, *rest]


def absolute_paths(job: ScriptRun) -> list[str]:
    """Return the absolute paths in a run's settings, but for any that lead to the project."""
    given = [*strings_in([job.config.script, job.config.args, job.config.env])]
    words = {*given, *words_in("\n".join(given), os.environ)}
    paths = {os.path.normpath(os.path.expanduser(word)) for word in words if word[:1] in "/~"}
    return sorted(
        path for path in paths if path[0] == "/" and Path(path) not in job.project.root.parents
    )


def environment(
    job: ScriptRun, workspace: Workspace, since: int, *, is_resuming: bool
) -> dict[str, str]:
    """Return the environment of a run that began at the time `since`. It may hold secrets."""
    config, project, mirror, work = job.config, job.project, workspace.mirror, workspace.work
    given, database = variables(config, str(work)), sqlite_uri(work / DATABASE)
    inherited = {k: v for k, v in os.environ.items() if not _NOT_INHERITED.fullmatch(k)}
    ours = {
        "PWD": str(work),
        "PATH": _path(),
        "PYTHONUNBUFFERED": "1",
        "GIT_CEILING_DIRECTORIES": str(workspace.tree.parent),  # The user's may lie above.
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_TRACE2_EVENT": str(workspace.tree.parent / JOURNAL),
        "MLFLOW_TRACKING_URI": database,
    }
    has_environment = workspace.layout.environments or "UV_PROJECT_ENVIRONMENT" in inherited
    if has_environment and not any(Path(each).name == "uv.lock" for each in project.varied):
        ours["UV_NO_SYNC"] = "1"  # It would install every package again, for each run.
    if config.function:
        args = arguments(config, str(work), is_resuming=is_resuming)
        call = {"function": config.function, "args": args, "record": str(job.folder / RETURNED)}
        ours[CALL] = json.dumps(call | {"seed": config.seed, "device": config.device})
    watched = {
        **{key: getattr(mirror, key) for key in ("tree", "origin", "root", "results")},
        "checkouts": _checkouts(job),
        "named": [*absolute_paths(job), *_places_to_write(inherited, mirror.root)],
        "outputs": [project.path_of(each) for each in config.outputs if each[:1] in "/~"],
        "since": since,
        "reseed": config.seed if config.reseed else None,
        "copies": str(project.results_dir / COPIES),
        "journal": ours["GIT_TRACE2_EVENT"],
        "mlflow": "" if "MLFLOW_TRACKING_URI" in given else database,
    }
    env = inherited | NO_TELEMETRY | ours | given | {SETTINGS: json.dumps(watched)}
    for name in {"PATH", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"} & env.keys():
        paths = env[name].split(os.pathsep)
        copies = (mirror.copy(p) if is_within(p, mirror.root) else p for p in paths)
        env[name] = os.pathsep.join(
            c if os.path.exists(c) else p for c, p in zip(copies, paths, strict=True)
        )
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(shells.SITE), env.get("PYTHONPATH")]))
    sets_pythonpath = job.snapshot.sets_pythonpath or "PYTHONPATH" in (config.script or "")
    env |= shells.prepare(workspace, env, sets_pythonpath=sets_pythonpath)
    return {name: value for name, value in env.items() if config.env.get(name, "") is not None}


def _places_to_write(inherited: dict[str, str], root: str) -> list[str]:
    """Return the paths in the project that variables such as WANDB_DIR and TMPDIR give."""
    settings = (value for name, value in inherited.items() if not name.endswith(("PWD", "PATH")))
    return [value for value in settings if is_within(value, root)]


def _checkouts(job: ScriptRun) -> list[str]:
    """Return the user's folders that hold a version of the run's project."""
    root, study = job.project.root, job.spec.code_dir.resolve()
    found = {root}
    if (root / ".git").exists():
        lines = (git.git(root, "worktree", "list", "--porcelain") or "").splitlines()
        found |= {Path(line.partition(" ")[2]) for line in lines if line.startswith("worktree ")}
    # The study's own project is one, if a variant's `folder` is another with the same program.
    other = git.repository_root(study) or study
    programs = [word for word in (job.config.script or "").split() if is_code(word)]
    programs += [f"{job.config.function.partition('.')[0]}.py"] if job.config.function else []
    beside = other / job.project.folder.relative_to(root)
    if any((beside / each).exists() and job.project.has(each) for each in programs):
        found.add(other)
    return sorted(map(str, found))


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
    if config.nodes > 1:
        _require_spreadable(job, [program, *rest])
    name = next((word for word in rest if re.fullmatch(r"[^-\s][^=\n]*\.(py|sh|R|jl)", word)), None)
    if name and not project.has(name):
        raise InputError(f"Cannot find {name} in {project.folder}. Correct `script` or `folder`.")
    if name and name.startswith("../") and project.root == project.folder:
        raise InputError(
            f"{name} lies outside the project that is copied for each run. Set `folder` to where "
            "you run it from by hand, such as `folder: ..`, and name the script from there."
        )


def _require_spreadable(job: ScriptRun, words: list[str]) -> None:
    """Raise if a command, or a shell's script that it names, decides on its nodes itself."""
    scripts = (text_of(word, job.project) for word in words if word.endswith(SHELLS))
    if found := _OWN_NODES.search("\n".join([" ".join(words), *scripts])):
        raise InputError(
            f"ablate starts the command on each of its {job.config.nodes} nodes, and tells "
            f"torchrun of the others. Take `{found[0].strip()}` out of it."
        )


def _path() -> str:
    """Return PATH with our own Python first, as if its environment had been activated."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
