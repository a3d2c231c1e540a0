"""The options that belong to a command and not to a run."""

import os
import re
from collections.abc import Collection, Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from ablate.config.compose import Composition, Context, Layer
from ablate.config.devices import DEVICE_OPTIONS, Devices
from ablate.config.groups import Groups
from ablate.config.interpolation import Clock, Interpolator
from ablate.config.merging import assign, dotted
from ablate.config.overrides import CONFIG_DIR, parse_overrides, take_flag
from ablate.config.run import Seed
from ablate.config.schema import Schema, refuse_unknown, validated
from ablate.errors import InputError
from ablate.training.scripts.settings import SETTINGS

Stale = Literal["ask", "rerun", "keep"]
# What goes into a job script stays on one line and cannot start another option.
SlurmWord = Annotated[str, Field(pattern=r"^[\w.,:@&|*+=/\[\]-]+$")]
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400}


def _as_seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+\.?\d*) ?([a-z]+)", value.lower())
    if not match or match[2] not in _SECONDS:
        raise ValueError(f"give seconds, or a time such as 30m or 2h, not {value!r}")
    return float(match[1]) * _SECONDS[match[2]]


class Only(Schema):
    """The `only.*` options, which narrow a command to part of the grid."""

    tasks: list[str | int] | None = None
    variants: list[str | int] | None = None
    seeds: list[Seed] | None = None


class Columns(Schema):
    """Where a table of many runs, or an MLflow experiment, keeps what tells them apart."""

    variant: str | None = None
    task: str | None = None
    seed: str | None = None
    step: str | None = None


class Slurm(Schema):
    """The `launcher.*` options, which conf/launcher/slurm.yaml explains."""

    partition: SlurmWord | None
    account: SlurmWord | None
    minutes: Annotated[int, Field(ge=2)]
    memory_gb: PositiveFloat | None
    cpus: PositiveInt
    gpus: NonNegativeInt
    cells_per_job: PositiveInt
    array_width: PositiveInt
    wait: bool
    setup: list[str]
    sbatch: dict[Annotated[str, Field(pattern=r"^[a-z][a-z_-]*$")], SlurmWord | int | bool]


class Options(Schema):
    """The options of all commands. Each command accepts some of them."""

    study: Annotated[str, Field(min_length=1)] = "quick"
    results_dir: Annotated[str, Field(min_length=1)] = "results"
    only: Only = Only()
    workers: PositiveInt | None = None
    devices: Devices = None
    runs_per_device: Annotated[int, Field(gt=0, le=1024)] = 1
    launcher: Slurm | None = None
    dry_run: bool = False
    fail_fast: bool = False
    stale: Stale = "ask"
    timeout: Annotated[PositiveFloat | None, BeforeValidator(_as_seconds)] = None
    source: list[str] = Field(default_factory=list)
    out: str | None = None
    metric: str | None = None
    direction: Literal["min", "max"] | None = None
    base: str | None = None
    columns: Columns = Columns()
    experiment: str | None = None
    pattern: str | None = None
    run: list[str] = Field(default_factory=list)
    example: NonNegativeInt = 0
    port: Annotated[int, Field(gt=0, lt=65536)] = 5000

    @property
    def results(self) -> Path:
        return Path(self.results_dir).expanduser().resolve()

    def worker_count(self, threads: int) -> int:
        """Return `workers`, or by default as many as the usable cores can serve."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.workers or max(1, (cores or 1) // threads)


# Every command on a study takes these, so that a sweep's arguments can be repeated as they are.
SWEEP_OPTIONS = (
    "study",
    "results_dir",
    "only",
    "workers",
    *DEVICE_OPTIONS,
    "launcher",
    "fail_fast",
    "stale",
    "timeout",
)

# Keys of a study file that people type as if they were options.
STUDY_KEYS = (
    *("switches", "factors", "design", "variants", "baselines", "tasks", "exclude", "seeds"),
    *("within", "also", "tune", "probes", "claims", "labels"),
)

# How `ablate report` reads the logs of other tools.
LOG_OPTIONS = ("metric", "direction", "base", "columns", "experiment", "pattern")


class Request(NamedTuple):
    """A command line, sorted into options, changes to the study and settings of its runs."""

    options: Options
    study_overrides: dict[str, Any]  # such as {"seeds": 10}, from `study.seeds=10`
    run_overrides: dict[str, Any]
    arguments: tuple[str, ...]  # as they were typed, without the flags
    context: Context

    def flags(self) -> list[str]:
        """Return the flags under which another command would compose what this one has."""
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
            raise InputError(f"{key} is an option of Slurm. Add launcher=slurm.")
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
        options["launcher"] = validated(Slurm, launcher, "launcher.")
    return Request(validated(Options, options), study_overrides, run_overrides, arguments, context)


def _instant(text: str | None) -> datetime:
    try:
        return datetime.fromisoformat(text) if text else datetime.now()
    except ValueError:
        raise InputError(f"--now cannot be {text}. Give a time such as 2027-01-31T09:30.") from None
