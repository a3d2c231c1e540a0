"""Telling the files in a project that are not simply the user's code or data."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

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
_STUDY_KEYS = (rb"^base:", rb"^(seeds|switches|variants|factors|tasks|baselines):")
_LARGEST_STUDY = 2**16


def is_credential(name: str) -> bool:
    """Whether a file or folder is named as those that hold passwords and keys are."""
    return bool(_CREDENTIAL.fullmatch(name.rpartition("/")[2]))


def is_study(path: str) -> bool:
    """Whether a file is one of ablate's study files."""
    if path.endswith((".yaml", ".yml")):
        with suppress(OSError), open(path, "rb") as file:
            text = file.read(_LARGEST_STUDY)
            return all(re.search(key, text, re.MULTILINE) for key in _STUDY_KEYS)
    return False


def is_ours(entry: os.DirEntry[str], beside: Collection[str], results_dir: Path) -> bool:
    """Whether ablate keeps `entry` in a results folder. `beside` are the names in its folder."""
    is_in_results = "runs" in beside and ("studies" in beside or "locks" in beside)
    if not is_in_results and entry.path[: -len(entry.name) - 1] != str(results_dir):
        return False
    return entry.name.startswith(OWN_NAMES) or os.path.exists(f"{entry.path}/study.yaml")


def is_cache(name: str) -> bool:
    """Whether a folder with this name holds only what a tool would make again."""
    return bool(_CACHE.fullmatch(name))


def is_foreign(entry: os.DirEntry[str]) -> bool:
    """Whether `entry` is a tool's and not the user's: a cache, a lock or installed packages."""
    if not entry.is_dir():
        return entry.name.endswith(".lock")
    if is_cache(entry.name) or entry.name in ("site-packages", "dist-packages", "node_modules"):
        return True
    return any(os.path.exists(f"{entry.path}/{sign}") for sign in ("pyvenv.cfg", "conda-meta"))
