"""`ablate init`."""

import re
import shlex
from importlib.resources import files
from pathlib import Path

from ablate.console import say
from ablate.errors import InputError
from ablate.store.files import write_atomically

_FILES = ("my_study.yaml", "my_model.py")


def init_study(folder: str | Path) -> Path:
    """Write a small working study into `folder`, and return the path of its YAML file."""
    folder = Path(folder).expanduser()
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder.")
    for name in _FILES:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists already. Name another folder.")
    for name in _FILES:
        write_atomically(
            folder / name, (files("ablate.commands") / "templates" / name).read_bytes()
        )
    study = folder / _FILES[0]
    say(f"Wrote {' and '.join(_FILES)} in {folder}. Next:")
    say(f"  ablate sweep {shlex.quote(f'study={study}')}")
    return study


def main(*arguments: str) -> None:
    if len(arguments) != 1 or re.match(r"-|\w+=|$", arguments[0]):
        raise InputError("Name one folder: ablate init my_study")
    init_study(arguments[0])
