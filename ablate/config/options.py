"""The options that belong to a command and not to a run."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from ablate.config.compose import assign, dotted, group_option
from ablate.config.overrides import parse_overrides
from ablate.config.run import RunConfig, Seed
from ablate.config.schema import Schema, refuse_unknown, validated
from ablate.errors import InputError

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
    tasks: list[str | int] | None = None
    variants: list[str | int] | None = None
    seeds: list[Seed] | None = None


class Slurm(Schema):
    """See conf/launcher/slurm.yaml."""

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
    study: Annotated[str, Field(min_length=1)] = "quick"
    results_dir: Annotated[str, Field(min_length=1)] = "results"
    only: Only = Only()
    workers: PositiveInt | None = None
    launcher: Slurm | None = None
    dry_run: bool = False
    fail_fast: bool = False
    stale: Stale = "ask"
    timeout: Annotated[PositiveFloat | None, BeforeValidator(_as_seconds)] = None
    source: list[str] = Field(default_factory=list)
    out: str | None = None
    run: list[str] = Field(default_factory=list)
    example: NonNegativeInt = 0
    port: Annotated[int, Field(gt=0, lt=65536)] = 5000

    @property
    def results(self) -> Path:
        return Path(self.results_dir).expanduser().resolve()

    def worker_count(self, threads: int) -> int:
        """By default, as many as the cores that this process may use can serve."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.workers or max(1, (cores or 1) // threads)


# Every command on a study takes these, so that a sweep's arguments can be repeated as they are.
SWEEP_OPTIONS = (
    "study",
    "results_dir",
    "only",
    "workers",
    "launcher",
    "fail_fast",
    "stale",
    "timeout",
)


class Request(NamedTuple):
    """A command line, taken apart."""

    options: Options
    study_overrides: dict[str, Any]  # such as {"seeds": 10}, from `study.seeds=10`
    run_overrides: dict[str, Any]
    arguments: tuple[str, ...]


def read_request(
    arguments: Iterable[str], accepted: Collection[str], *, takes_settings: bool = True
) -> Request:
    """Sort overrides into the `accepted` options, changes to the study, and run settings."""
    arguments = tuple(arguments)
    overrides = parse_overrides(arguments)
    known = [*accepted, *(RunConfig.model_fields if takes_settings else ())]
    refuse_unknown((key.partition(".")[0] for key in overrides), known)

    options: dict[str, Any] = {}
    if "launcher" in overrides:
        options["launcher"] = group_option("launcher", overrides.pop("launcher"))
    study_overrides, run_overrides = {}, {}
    for key, value in overrides.items():
        section, _, rest = key.partition(".")
        if section == "study" and rest:
            study_overrides[rest] = value
        elif section in RunConfig.model_fields:
            run_overrides[key] = value
        elif section == "launcher" and not options.get("launcher"):
            raise InputError(f"{key} is an option of Slurm. Add launcher=slurm.")
        else:
            assign(options, key, value)
    if launcher := options.pop("launcher", None):
        options["launcher"] = validated(Slurm, launcher, "launcher.")
    return Request(validated(Options, options), study_overrides, dotted(run_overrides), arguments)
