"""The options that belong to a command and not to a run."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from ablate.config.run import Seed, Settings
from ablate.config.schema import Schema
from ablate.errors import InputError

DEVICE_OPTIONS = ("devices", "runs_per_device")
VISIBLE = "CUDA_VISIBLE_DEVICES"
_READS_DEVICE = re.compile(r"\$\{(oc\.select:)?\.*device\s*[,}]")
Stale = Literal["ask", "rerun", "keep"]
# What goes into a job script stays on one line and cannot start another option.
SlurmWord = Annotated[str, Field(pattern=r"^[\w.,:@&|*+=/\[\]-]+$")]
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400}


def _as_devices(value: object) -> object:
    if value is None or value == "auto":
        return value
    # A bare number is a count to Lightning and an index to torch, so we guess at neither.
    if not (isinstance(value, list) and value and all(type(n) is int and n >= 0 for n in value)):
        raise ValueError(f"give auto, or a list of GPUs' numbers such as [0,1], not {value!r:.60}")
    if len(set(value)) < len(value):
        raise ValueError("it names a GPU twice. To share one, set runs_per_device")
    return value


Devices = Annotated[list[int] | Literal["auto"] | None, BeforeValidator(_as_devices)]


def on_gpus(
    configs: list[Settings], settings: Mapping[str, Any], given: Collection[str]
) -> list[Settings]:
    """Return `configs` with `device=cuda`, unless the user set it (`device` is in `given`).

    Raise if the unresolved `settings` read `${device}`, since that would change the run ids.
    """
    if "device" in given:
        return configs
    if _READS_DEVICE.search(repr(settings)):
        raise InputError(
            "a setting reads ${device}, and placing a run on GPUs must not change it unasked. "
            "Add device=cuda, or put it in the study's base."
        )
    return [config.model_copy(update={"device": "cuda"}) for config in configs]


def refuse_outside_sweep(keys: Iterable[str]) -> None:
    for key in keys:
        if (name := key.lstrip("+").partition("=")[0]) in (*DEVICE_OPTIONS, "gpus_per_run"):
            raise InputError(
                f"{name} places the workers of `ablate sweep`. For one run at a time, give "
                "device=cuda or device=cuda:1."
            )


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
    """The `columns.*` options: which columns of imported logs hold variant, task, seed and step."""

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
    nodes: PositiveInt = 1
    cells_per_job: PositiveInt
    array_width: PositiveInt
    wait: bool
    setup: list[str]
    sbatch: dict[Annotated[str, Field(pattern=r"^[a-z][a-z_-]*$")], SlurmWord | int | bool]


class Dask(Schema):
    """The `launcher.*` options, which conf/launcher/dask.yaml explains."""

    hosts: list[str]
    address: str | None
    python: str | None
    setup: list[str]
    ssh_config: str | None
    folder: Annotated[str, Field(min_length=1)]
    may_differ: list[str]


class Options(Schema):
    """The options of all commands. Each command accepts some of them."""

    study: Annotated[str, Field(min_length=1)] = "quick"
    results_dir: Annotated[str, Field(min_length=1)] = "results"
    only: Only = Only()
    workers: PositiveInt | None = None
    devices: Devices = None
    runs_per_device: Annotated[int, Field(gt=0, le=1024)] = 1
    launcher: Slurm | Dask | None = None
    dry_run: bool = False
    fail_fast: bool = False
    again: bool = False
    follow: bool = False
    yes: bool = False
    what: list[Literal["checkpoints", "runs", "set-aside", "code"]] | None = None
    stale: Stale = "ask"
    timeout: Annotated[PositiveFloat | None, BeforeValidator(_as_seconds)] = None
    source: list[str] = Field(default_factory=list)
    out: str | None = None
    metric: str | None = None
    direction: Literal["min", "max"] | None = None
    short_runs: Literal["lost", "scored"] | None = None
    base: str | None = None
    columns: Columns = Columns()
    experiment: str | None = None
    pattern: str | None = None
    run: list[str] = Field(default_factory=list)
    example: NonNegativeInt = 0
    format: Literal["text", "json"] = "text"
    require: Literal["helps", "no_worse"] | None = None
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

# How `ablate report` reads the logs of other tools.
LOG_OPTIONS = ("metric", "direction", "short_runs", "base", "columns", "experiment", "pattern")
