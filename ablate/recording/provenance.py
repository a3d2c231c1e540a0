"""What a run was trained with, beyond its settings."""

import platform
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path
from shutil import which


@cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "numba", "numpy")}
    return {"ablate": version("ablate"), "python": platform.python_version(), **libraries}


@cache
def git_commit(folder: Path) -> str:
    """The commit that `folder` is on, marked if files differ from it. Empty outside git."""
    if which("git") is None:
        return ""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip()
