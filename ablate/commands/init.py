"""`ablate init`."""

import os
import re
import shlex
from importlib.resources import files
from pathlib import Path

from ablate.config.overrides import take_flag
from ablate.console import say
from ablate.errors import InputError
from ablate.scaffold.draft import SEEDS, Draft
from ablate.scaffold.yaml_text import one_line
from ablate.store.files import write_atomically
from ablate.study.file import require_usable_name

_FILES = ("my_study.yaml", "my_model.py")


def init_study(folder: str | Path, *, script: str | Path | None = None) -> Path:
    """Write a small working study into `folder`, and return the path of its YAML file.

    With `script`, the study is of that Python file, and `folder` may be the YAML file's own path.
    """
    folder = Path(folder).expanduser()
    if script is not None:
        return _init_from(Path(script).expanduser(), folder)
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
    say(f"  {_sweep_command(study)}")
    return study


def _init_from(script: Path, place: Path) -> Path:
    if not script.is_file():
        cause = "is a folder" if script.is_dir() else "does not exist"
        raise InputError(f"{script} {cause}. Name the Python file that trains.")
    if script.suffix != ".py":
        raise InputError(
            f"{script} is not a .py file, and only Python's options can be read. Name the Python "
            "file that it runs, or write a study with `script: COMMAND` in its base."
        )
    is_named = place.suffix.lower() in (".yaml", ".yml")
    if not is_named and (place.is_file() or (place.suffix and not place.is_dir())):
        raise InputError(f"{place} cannot be the study. Name a new .yaml file, or a folder.")
    study = place if is_named else place / f"{script.stem.lstrip('-.')}_study.yaml"
    require_usable_name(study)
    if os.path.lexists(study):
        raise InputError(
            f"{study} exists already. Name another file: "
            f"ablate init --from {shlex.quote(str(script))} OTHER.yaml"
        )
    try:
        draft = Draft(script.parent.resolve() / script.name, study.resolve())
    except RecursionError:
        raise InputError(f"{script} is nested too deeply to read. Write its study.") from None
    write_atomically(study, draft.text)

    say(f"Wrote {study}.")
    if draft.switches:
        names = ", ".join(one_line(switch.name) for switch in draft.switches)
        say(f"Switches: {names} ({draft.variants} variants x {SEEDS} seeds).")
    if draft.metric:
        say(f"Metric: {draft.metric}. Check that this is the one to score.")
    for note in draft.notes:
        say(note)
    if draft.blanks:
        say("Fill in the lines marked ???:")
    for line, wanted in draft.blanks:
        say(f"  line {line}: {wanted}")
    say("Next (add dry_run=true to see the commands first):")
    say(f"  {_sweep_command(study)}")
    return study


def _sweep_command(study: Path) -> str:
    return f"ablate sweep {shlex.quote(f'study={study}')}"


def main(*arguments: str) -> None:
    script, places = take_flag(arguments, "--from")
    is_place = len(places) == 1 and not re.match(r"-|\w+=|$", places[0])
    if script and (is_place or not places):
        init_study(places[0] if places else Path(script).parent, script=script)
    elif script:
        raise InputError("Name one script and at most one study: ablate init --from train.py")
    elif not is_place or places[0].endswith(".py"):
        raise InputError(
            "Name one folder, or your script: ablate init my_study, or ablate init --from train.py"
        )
    else:
        init_study(places[0])
