"""The command that installs a missing extra.

ablate is on no package index, so the command names the folder, file or URL that it came from.
"""

import json
import shlex
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ablate.errors import InputError

# What each of pyproject.toml's extras for users installs.
PACKAGES = {
    "launchers": ["hydra-joblib-launcher", "hydra-submitit-launcher"],
    "tensorboard": ["tensorboard"],
    "transformers": ["transformers"],
}


def install_command(extra: str) -> str:
    return shlex.join(["pip", "install", *(_from_origin(extra, _origin()) or PACKAGES[extra])])


def require_extra(module: str) -> None:
    """Refuse to go on without a module that is the extra of the same name."""
    if module in PACKAGES and find_spec(module) is None:
        raise InputError(f"{module} is not installed. Run `{install_command(module)}`.")


def _origin() -> dict[str, Any]:
    """Return what the installer noted, in the format of PEP 610."""
    try:
        return dict(json.loads(distribution("ablate").read_text("direct_url.json") or "{}"))
    except (PackageNotFoundError, ValueError):
        return {}


def _from_origin(extra: str, origin: dict[str, Any]) -> list[str]:
    """Return pip's arguments, or none if the origin is unknown or gone."""
    url: str = origin.get("url", "")
    path = Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None
    if not url or (path and not path.exists()):
        return []
    if vcs := origin.get("vcs_info"):  # The same commit, so that the command upgrades nothing.
        url = url.replace("file:///", "file://localhost/", 1)  # pip 23 wants a host after `git+`
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif path and "subdirectory" not in origin:
        is_editable = origin.get("dir_info", {}).get("editable")
        return ["-e", f"{path}[{extra}]"] if is_editable else [f"{path}[{extra}]"]
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return [f"ablate[{extra}] @ {url}"]
