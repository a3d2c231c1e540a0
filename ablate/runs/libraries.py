"""Installed packages: which one a module belongs to, and its version."""

import json
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from ablate.runs.digests import Stamp, remembered, stamp_of
from ablate.runs.files import digest

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


class Package(NamedTuple):
    name: str
    version: str
    is_own: bool  # whether pip built it from a folder or from git, which makes it the user's code


def is_installed(path: Path) -> bool:
    """Whether a path lies in a folder of installed packages."""
    return any(part in _PACKAGE_FOLDERS for part in path.parts)


def package_of(path: Path) -> Package | None:
    """Return the installed package that holds a file or folder, unless several share that."""
    for depth, part in enumerate(path.parts[:-1], 1):
        if part in _PACKAGE_FOLDERS and (folder := Path(*path.parts[:depth])).is_dir():
            return _packages(folder, stamp_of(folder.stat())).get(path.parts[depth])
    return None


@cache
def _packages(folder: Path, stamp: Stamp) -> dict[str, Package]:
    """Map the files and folders in a folder of packages to the package that installed each."""

    def read() -> str:
        owners: dict[str, set[Package]] = {}
        for each in distributions(path=[str(folder)]):
            name, origin = each.name, json.loads(each.read_text("direct_url.json") or "{}")
            is_own = bool(origin.keys() & {"dir_info", "vcs_info"}) and name not in (
                "ablate",
                "torch",
            )
            package = Package(name, each.version, is_own)
            lines = (each.read_text("RECORD") or each.read_text("top_level.txt") or "").splitlines()
            for top in {line.partition(",")[0].partition("/")[0] for line in lines}:
                if name and not top.startswith(("__", ".")):
                    owners.setdefault(top, set()).add(package)
        named = {top: _first_owner(top, packages) for top, packages in owners.items()}
        return json.dumps({top: package for top, package in named.items() if package})

    text = remembered(digest(["packages", str(folder)]), {"": stamp}, read, is_dear=True)
    return {top: Package(*package) for top, package in json.loads(text).items()}


def _first_owner(top: str, packages: set[Package]) -> Package | None:
    """Return the only package that installed `top`, or else the one that is called so."""
    namesakes = [each for each in packages if each.name.lower().replace("-", "_") == top.lower()]
    return packages.pop() if len(packages) == 1 else next(iter(namesakes), None)
