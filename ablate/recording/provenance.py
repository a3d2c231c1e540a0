"""What a run was trained with, beyond its settings."""

import platform
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path
from shutil import which

from ablate.config.run import GROUPS, RunConfig
from ablate.store.imports import is_installed


def versions(config: RunConfig) -> dict[str, str]:
    """Return the versions of ablate, Python, their main libraries and any that `config` names."""
    named = {target.partition(".")[0] for target in config.targets(*GROUPS)}
    found = {"ablate": _version("ablate"), "python": platform.python_version()}
    for name in ("torch", "numba", "numpy", *sorted(named)):
        found.setdefault(name, _version(name))
    return {name: number for name, number in found.items() if number}


@cache
def _version(package: str) -> str:
    if package in ("ablate", "torch", "numba", "numpy"):
        return version(package)
    module = sys.modules.get(package)
    is_library = is_installed(Path(getattr(module, "__file__", None) or ""))
    return str(getattr(module, "__version__", "")) if is_library else ""


@cache
def git_commit(folder: Path) -> str:
    """The commit that `folder` is on, marked if files differ from it. Empty outside git."""
    if which("git") is None:
        return ""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip()
