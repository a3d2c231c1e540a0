"""Sorting a command line into options, changes to the study, and settings of its runs."""

from collections.abc import Collection, Iterable
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from ablate.config.compose import Composition, Context, Layer
from ablate.config.groups import Groups
from ablate.config.interpolation import Clock, Interpolator
from ablate.config.options import Dask, Only, Options, Slurm
from ablate.config.overrides import CONFIG_DIR, assign, dotted, parse_overrides, take_flag
from ablate.config.schema import refuse_unknown, validated
from ablate.errors import InputError
from ablate.training.runners import SETTINGS

# Keys of a study file that people type as if they were options.
STUDY_KEYS = (
    *("switches", "factors", "design", "variants", "baselines", "tasks", "exclude", "seeds"),
    *("within", "also", "tune", "probes", "claims", "labels"),
)


class Request(NamedTuple):
    """A command line, sorted into options, changes to the study and settings of its runs."""

    options: Options
    study_overrides: dict[str, Any]  # such as {"seeds": 10}, from `study.seeds=10`
    run_overrides: dict[str, Any]
    arguments: tuple[str, ...]  # as they were typed, without the flags
    context: Context

    def flags(self) -> list[str]:
        """Return the `--config-dir` and `--now` flags that reproduce this command's settings."""
        folder, clock = self.context.groups.given, self.context.clock
        flags = [f"--config-dir={folder}"] if folder else []
        return flags + [f"--now={clock.now.isoformat()}"] * clock.was_read


def read_request(
    arguments: Iterable[str], accepted: Collection[str], *, takes_settings: bool = True
) -> Request:
    """Sort overrides into the `accepted` options, changes to the study, and run settings."""
    folder = now = None
    if takes_settings:
        folder, arguments = take_flag(arguments, *CONFIG_DIR)
        now, arguments = take_flag(arguments, "--now")
    arguments, groups, instant = tuple(arguments), Groups(folder), _instant(now)
    overrides = parse_overrides(arguments)
    known = [*accepted, *(SETTINGS if takes_settings else ())]

    options: dict[str, Any] = {}
    if "launcher" in overrides and "launcher" in known:
        options["launcher"] = groups.option("launcher", overrides.pop("launcher"))
    schema: type[Dask | Slurm] = Dask if "hosts" in options.get("launcher", ()) else Slurm
    study_overrides, run_overrides = {}, {}
    for key, value in overrides.items():
        section, _, rest = key.removeprefix("~").partition(".")
        if section not in known and groups.has(section):
            raise InputError(f"Only `ablate train` takes the group {section}. Give its settings.")
        if section in STUDY_KEYS and section not in known and "study" in accepted:
            part = f", or only.{key}=[...] to take a part" if section in Only.model_fields else ""
            raise InputError(f"{section} is a key of the study. Write study.{key}=...{part}.")
        refuse_unknown([section], known)
        if section == "study" and rest:
            study_overrides[key.replace("study.", "", 1)] = value
        elif section in SETTINGS:
            run_overrides[key] = value
        elif section == "launcher" and not options.get("launcher"):
            name = "dask" if rest in Dask.model_fields.keys() - Slurm.model_fields else "slurm"
            raise InputError(f"{key} is an option of {name.title()}. Add launcher={name}.")
        else:
            assign(options, key, value)
    run_overrides = dotted(run_overrides)

    # Variants' names and a job script's shell lines may hold a `${...}` that is not ours.
    ours = {key: value for key, value in options.items() if key not in ("only", "launcher")}
    if "${" in repr(ours):
        interpolator = Interpolator(ours, Clock(instant), {})
        if takes_settings and "study" not in accepted:  # one run, whose settings they may name
            layer = Layer(run_overrides, Path.cwd())
            interpolator = Composition([layer], Context(groups, Clock(instant))).interpolator(ours)
        options |= interpolator.resolve(ours)
    context = Context(groups, Clock(instant), dict(options))
    if launcher := options.pop("launcher", None):
        options["launcher"] = validated(schema, launcher, "launcher.")
    return Request(validated(Options, options), study_overrides, run_overrides, arguments, context)


def _instant(text: str | None) -> datetime:
    try:
        return datetime.fromisoformat(text) if text else datetime.now()
    except ValueError:
        raise InputError(f"--now cannot be {text}. Give a time such as 2027-01-31T09:30.") from None
