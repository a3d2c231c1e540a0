"""`ablate init`: write a first study, from a template, a script or a model."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from ablate.cli.scaffold.draft import (
    SCHEMA,
    SCHEMA_LINE,
    SEEDS,
    ScriptDraft,
    StudyDraft,
    one_line,
    sweep_command,
)
from ablate.config.overrides import assign, parse_overrides, take_flag
from ablate.console import say, warn
from ablate.errors import InputError
from ablate.runs.files import write_atomically
from ablate.study.file import require_usable_name

MARK = "Written by ablate init."  # in the schema, which tells our copy from a user's own file
_FILES = ("my_study.yaml", "my_model.py")


def init_study(
    folder: str | Path,
    *,
    script: str | Path | None = None,
    model: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Path:
    """Write a first study, and return the path of its YAML file.

    Without `script` or `model`, it is a small example that runs as it is.

    Args:
        folder: Where to write it. With `script` or `model`, this may be the YAML file's path.
        script: A Python training script. Its true/false options and constants, and its
            repository's unmerged branches, become the study's switches.
        model: A `_target_` that builds a model. The study removes each kind of layer in turn.
        options: The keyword arguments with which `model` is built.

    Example:
        >>> from ablate import init_study
        >>> init_study("spirals").as_posix()
        Wrote my_study.yaml and my_model.py in spirals.
        ...
        'spirals/my_study.yaml'
    """
    folder = Path(folder).expanduser()
    if model is not None and script is not None:
        raise InputError("A study is of a script or of a model, and not both. Give one.")
    if model is not None:
        return _init_model(model, options or {}, folder)
    if options:
        raise InputError("`options` are a model's. Add `model`, or leave them out.")
    if script is not None:
        return _init_from(Path(script).expanduser(), folder)
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder.")
    for name in _FILES:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists already. Name another folder.")
    for name in _FILES:
        write_atomically(folder / name, (files("ablate.cli") / "templates" / name).read_bytes())
    study = folder / _FILES[0]
    say(f"Wrote {' and '.join(_FILES)} in {folder}.")
    _offer_schema(folder)
    say("Next:")
    say(f"  {sweep_command(study)}")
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
    study = _new_study(place, script.stem.lstrip("-."), f"--from {shlex.quote(str(script))}")
    try:
        draft = ScriptDraft(script.parent.resolve() / script.name, study.resolve())
    except RecursionError:
        raise InputError(f"{script} is nested too deeply to read. Write its study.") from None
    _write(study, draft)
    if draft.switches:
        names = ", ".join(one_line(switch.name) for switch in draft.switches)
        say(f"Switches: {names} ({draft.variants} variants x {SEEDS} seeds).")
    if draft.metric:
        say(f"Metric: {draft.metric}. Check that this is the one to score.")
    for note in draft.notes:
        say(note)
    _say_what_is_next(draft, study, "commands")
    return study


def _init_model(target: str, options: Mapping[str, Any], place: Path) -> Path:
    from ablate.cli.scaffold.model_draft import ModelDraft, name_of  # imports torch

    study = _new_study(place, name_of(target).lower(), f"--model {shlex.quote(target)}")
    draft = ModelDraft(target, options, study.resolve())
    _write(study, draft)
    if names := [kind.name for kind in draft.kinds]:
        say(
            f"It takes out in turn: {', '.join(names)} ({len(names) + 1} variants x {SEEDS} seeds)."
        )
    _say_what_is_next(draft, study, "matching modules")
    return study


def _new_study(place: Path, stem: str, flag: str) -> Path:
    is_named = place.suffix.lower() in (".yaml", ".yml")
    if not is_named and (place.is_file() or (place.suffix and not place.is_dir())):
        raise InputError(f"{place} cannot be the study. Name a new .yaml file, or a folder.")
    study = place if is_named else place / f"{stem}_study.yaml"
    require_usable_name(study)
    if os.path.lexists(study):
        raise InputError(
            f"{study} exists already. Name another file: ablate init {flag} OTHER.yaml"
        )
    return study


def _write(study: Path, draft: StudyDraft) -> None:
    write_atomically(study, draft.text)
    say(f"Wrote {study}.")
    _offer_schema(study.parent)


def _say_what_is_next(draft: StudyDraft, study: Path, previewed: str) -> None:
    if draft.blanks:
        say("Fill in the lines marked ???:")
    for line, wanted in draft.blanks:
        say(f"  line {line}: {wanted}")
    say(f"Next (add dry_run=true to see the {previewed} first):")
    say(f"  {sweep_command(study)}")


def _offer_schema(folder: Path) -> None:
    if _is_someone_elses(folder / SCHEMA):
        warn(f"{folder / SCHEMA} is not ablate's and stays. Remove the study's first line.")
    else:
        say(f"Wrote {_write_schema(folder)}, with which editors complete and check it.")


def _init_schema(places: list[str]) -> None:
    folder = Path(*places).expanduser()
    if len(places) > 1 or "" in places or not folder.is_dir():
        raise InputError(
            "Name at most one folder, which holds your studies: ablate init --schema ."
        )
    if _is_someone_elses(folder / SCHEMA):
        raise InputError(f"{folder / SCHEMA} exists already, and is not ablate's. Move it.")
    say(f"Wrote {_write_schema(folder)}. Begin each study beside it with this line:")
    say(f"  {SCHEMA_LINE}")


def _write_schema(folder: Path) -> Path:
    """Copy the studies' JSON Schema into `folder`, where editors find it on any machine."""
    write_atomically(folder / SCHEMA, (files("ablate.conf") / SCHEMA).read_bytes())
    return folder / SCHEMA


def _is_someone_elses(path: Path) -> bool:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return os.path.lexists(path)
    return not isinstance(content, dict) or content.get("$comment") != MARK


def main(*arguments: str) -> None:
    if "--schema" in arguments:
        _init_schema([each for each in arguments if each != "--schema"])
        return
    script, places = take_flag(arguments, "--from")
    model, places = take_flag(places, "--model")
    if model:
        _main_for_model(model, script, places)
        return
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


def _main_for_model(model: str, script: str | None, arguments: list[str]) -> None:
    given = [each for each in arguments if re.match(r"[\w.]+=", each)]
    places = [each for each in arguments if each not in given]
    if len(places) > 1 or any(re.match(r"-|$", place) for place in places):
        raise InputError(
            "Name one model, its options and at most one study: ablate init --model net.Net width=8"
        )
    settings: dict[str, Any] = {}
    for key, value in parse_overrides(f"model.{o.removeprefix('model.')}" for o in given).items():
        assign(settings, key, value)
    init_study(
        places[0] if places else ".", script=script, model=model, options=settings.get("model")
    )
