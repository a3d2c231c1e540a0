"""Telling the files in a project that are not simply the user's code or data."""

import os
import re
import stat
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ablate.config.code import looks_like_study
from ablate.runs.folder import OWN_NAMES

_CREDENTIAL = re.compile(
    r"\.env(\..*)?|.*\.env|\.envrc|[._]netrc|\.(pgpass|pypirc|npmrc|git-credentials|s3cfg|boto)"
    r"|\.(aws|ssh|kaggle|databrickscfg|comet\.config)|kaggle\.json|id_(rsa|dsa|ecdsa|ed25519)"
    r"|.*\.(pem|key|p12|pfx|jks|keytab)"
    r"|(.*[-_.])?(credentials?|creds|secrets?|passwords?|service[-_]?account|api[-_]?keys?"
    r"|(hf|wandb|access|auth|api)[-_](token|key))([-_][\w-]+)?(\.(json|ya?ml|toml|ini|cfg|txt))?"
    r"|\.?token(\.(json|txt))?",
    re.IGNORECASE,
)
_CACHE = re.compile(r"__pycache__|\.ipynb_checkpoints|\.(mypy|ruff|pytest)_cache")
_LARGEST_STUDY = 2**16
_SEVERAL_OWNERS = 3


def is_credential(name: str) -> bool:
    """Whether a file or folder is named as those that hold passwords and keys are."""
    return bool(_CREDENTIAL.fullmatch(name.rpartition("/")[2]))


def is_study(path: str) -> bool:
    """Whether a file is one of ablate's study files."""
    if path.endswith((".yaml", ".yml")):
        with suppress(OSError), open(path, "rb") as file:
            return looks_like_study(file.read(_LARGEST_STUDY))
    return False


def is_results(folder: str, names: Collection[str], results_dir: Path) -> bool:
    """Whether a folder that holds `names` is `results_dir`, or another sweep's results folder."""
    has_runs = "runs" in names and "studies" in names
    return folder == str(results_dir) or (has_runs and any(Path(folder).glob("runs/*/result.json")))


def is_ours(entry: os.DirEntry[str]) -> bool:
    """Whether something in a results folder is ablate's own, such as a report."""
    return is_own_name(entry.name) or os.path.exists(f"{entry.path}/study.yaml")


def is_own_name(name: str) -> bool:
    """Whether ablate gives this name to something in a results folder."""
    return name.startswith(tuple(each for each in OWN_NAMES if "." in each)) or name in OWN_NAMES


def is_installed_program(path: str) -> bool:
    """Whether a path is an environment's `python`, or lies beside it."""
    folder = os.path.dirname(path)
    return folder.endswith("/bin") and is_environment(os.path.dirname(folder))


def is_shared_disk(path: str) -> bool:
    """Whether a folder is one that many use, such as /tmp or /scratch, and so no data set."""
    with suppress(OSError):
        if os.stat(path).st_mode & stat.S_ISVTX:
            return True
        owners = (each.stat().st_uid for each in islice(os.scandir(path), 100) if each.is_dir())
        return len(set(owners)) >= _SEVERAL_OWNERS
    return False


def is_cache(name: str) -> bool:
    """Whether a folder with this name holds only what a tool would make again."""
    return bool(_CACHE.fullmatch(name))


def is_foreign(entry: os.DirEntry[str]) -> bool:
    """Whether `entry` is a tool's and not the user's: a cache, a lock or installed packages."""
    if not entry.is_dir():
        return entry.name.endswith((".lock", ".cache"))
    if is_cache(entry.name) or entry.name in ("site-packages", "dist-packages", "node_modules"):
        return True
    return is_environment(entry.path)


def is_environment(folder: str) -> bool:
    """Whether a folder is a virtual environment, or conda's."""
    return any(os.path.exists(f"{folder}/{sign}") for sign in ("pyvenv.cfg", "conda-meta"))
