"""The errors that the command line prints without a traceback, and hints on how to fix them."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

# What each of pyproject.toml's extras for users installs.
PACKAGES = {
    "cuda": ["cuda-bindings"],
    "dask": ["distributed", "cryptography"],
    "launchers": ["hydra-joblib-launcher", "hydra-submitit-launcher"],
    "tensorboard": ["tensorboard"],
    "transformers": ["transformers"],
}


class InputError(ValueError):
    """Something that the user gave is wrong. The command line prints it and exits with 2.

    Args:
        *args: The message, which names the cause and the fix.

    Example:
        >>> import ablate
        >>> ablate.load_results("study=tuor")
        Traceback (most recent call last):
        ablate.errors.InputError: There is no study tuor. Did you mean tour?
    """


class RunsFailed(RuntimeError):
    """A sweep did all that it could, and some runs failed. The command line exits with 1.

    Args:
        *args: The message, which lists the runs and their errors.

    Example:
        >>> import ablate
        >>> base = {"script": "false", "task": {"metric": "accuracy"}}
        >>> ablate.Study(base=base, seeds=1).run()
        Traceback (most recent call last):
        ablate.errors.RunsFailed: 1 run failed; the same command retries:
          Base on accuracy, seed 0: it exited with code 1
    """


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


def summarise(error: BaseException, hide: Callable[[str], str] = str) -> str:
    """Return one line that says what went wrong. `hide` takes the secrets out of a text."""
    if isinstance(error, SystemExit):
        return hide(f"its code called exit({error.code!r})")
    if wanted := re.search(r"can't allocate memory: you tried to allocate (\d+) bytes", str(error)):
        return (
            f"it asks for {int(wanted[1]) / 2**30:,.0f} GiB at once, which this machine lacks. "
            "Lower the model's sizes or train.batch_size."
        )
    message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    # The summary is stored, so it must keep no password.
    message = re.sub(r"(?<=://)[^\s/:]*:\S*@", "", hide(message))
    return message.strip().partition("\n")[0][:500]


def install_command(extra: str) -> str:
    """Return the pip command for an extra, from the folder, file or URL that ablate came from."""
    return shlex.join(["pip", "install", *(_from_origin(extra, _origin()) or PACKAGES[extra])])


def require_extra(module: str) -> None:
    """Refuse to go on without a module that is the extra of the same name."""
    if module in PACKAGES and find_spec(module) is None:
        raise InputError(f"{module} is not installed. Run `{install_command(module)}`.")


def _origin() -> dict[str, Any]:
    """Return where ablate was installed from, as the installer noted it under PEP 610."""
    try:
        return dict(json.loads(distribution("ablate").read_text("direct_url.json") or "{}"))
    except (PackageNotFoundError, ValueError):
        return {}


def _from_origin(extra: str, origin: dict[str, Any]) -> list[str]:
    """Return pip's arguments to install an extra from `origin`, or none if that is gone."""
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
