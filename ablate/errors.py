"""The errors that the command line prints without a traceback, and hints on how to fix them.

ablate is on no package index, so the command names the folder, file or URL that it came from.
"""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

# What each of pyproject.toml's extras for users installs.
PACKAGES = {
    "launchers": ["hydra-joblib-launcher", "hydra-submitit-launcher"],
    "tensorboard": ["tensorboard"],
    "transformers": ["transformers"],
}


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause and the fix."""


class RunsFailed(RuntimeError):
    """A sweep did all that it could, and some runs failed. The message lists them."""


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Put `place`, such as a file or a variant, before the message of the block's `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def suggest(word: object, choices: Iterable[object]) -> str:
    """Return a sentence that offers the choice nearest to `word`, or else all of them."""
    names = [str(choice) for choice in choices]
    nearest = get_close_matches(str(word), names, n=1, cutoff=0.7)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def summarise(error: BaseException) -> str:
    """Return one line that says what went wrong."""
    if isinstance(error, SystemExit):
        return f"its code called exit({error.code!r})"
    if wanted := re.search(r"can't allocate memory: you tried to allocate (\d+) bytes", str(error)):
        return (
            f"it asks for {int(wanted[1]) / 2**30:,.0f} GiB at once, which this machine lacks. "
            "Lower the model's sizes or train.batch_size."
        )
    message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    message = re.sub(
        r"(?<=://)[^\s/:]*:\S*@", "", message
    )  # It is stored, so it keeps no password.
    return message.strip().partition("\n")[0][:500]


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
