"""Reading and writing a run's folder, its only record. See docs/reference/formats.md."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml
from filelock import Timeout
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from ablate.config.goal import Goal, Judgement, judge
from ablate.config.run import ParseSettings, Settings
from ablate.errors import InputError
from ablate.runs.files import (
    Damaged,
    Stored,
    digest,
    read_bytes,
    read_stored,
    signature,
    write_atomically,
    writing,
)
from ablate.runs.inputs import Input, from_format_1
from ablate.runs.locks import file_lock
from ablate.runs.stops import STOPPED, is_stopped

Row = dict[str, float]  # one evaluation
SET_ASIDE = "set-aside"  # in the results folder
WORK = "work"  # in a script's run: what it wrote
LAST, BEST = "checkpoint.pt", "best.pt"  # the files that hold weights
OUTPUT = "output.log"  # what a run printed
REPLACED = "replaced.json"  # in a run that `again=true` has set aside
LIVE = "live.json"  # in a script's run, until it has ended
# How the names of our own files and folders in a results folder start.
OWN_NAMES = (
    "runs",
    STOPPED,
    "studies",
    "set-aside",
    "locks",
    "slurm",
    "code.",
    "mlflow.",
    "mlartifacts",
    "compare.",
)
_NUMBERS, _LONG_BYTES, _BATCH = TypeAdapter(list[Row]), 2**18, 1_000
_GLANCE_SECONDS = 0.2  # Status holds a run's lock for a moment, to see whether it is free.


class Result(Stored):
    """A run's result.json: its state, and what it was trained with.

    It is written after each checkpoint, so it never claims more than a resume can deliver.
    """

    format_version: Literal[2] = 2  # type: ignore[assignment]
    state: Literal["running", "stopped", "diverged", "failed"]
    steps: int = 0
    seconds: float = 0.0  # by the clock, for `steps`
    processor_seconds: float | None = None
    started_at: float | None = None  # in seconds since 1970; None if an earlier release ran it
    ended_at: float | None = None  # when it last saved, ended or failed; probes do not count
    parameters: int | None = None
    trainable_parameters: int | None = None
    backend: str = ""
    optimizer: str = ""  # the implementation that took the steps
    device: str = ""  # its kind and model, such as "cuda: NVIDIA L4"; empty if unknown
    tf32: str = ""  # on an NVIDIA GPU: off, or what was allowed to use it
    processor: str = ""  # the machine's, whichever the device
    host: str = ""  # the name of the machine that last trained it
    versions: dict[str, str] = Field(default_factory=dict)
    libraries: dict[str, str] = Field(default_factory=dict)  # each that it imported -> its version
    git_commit: str = ""
    revision: dict[str, Any] = Field(default_factory=dict)  # of its code, if the study names one
    inputs: list[Input] = Field(default_factory=list)  # all that it depended on
    knows_imports: bool = True  # False if the first release trained it
    before_id: str = ""  # the run of the stage that it went on from, if any ...
    before_mark: str = ""  # ... and what tells that training of it from any other
    outdated: str = ""  # a fault of the release that trained it, which changed its curve
    kept_for: dict[str, str] | None = None  # the inputs' newer marks that `stale=keep` accepted
    error: str = ""
    warnings: list[str] = Field(default_factory=list)  # doubts about its score, for the report
    is_checked: bool = False  # False if an earlier release trained it, and no sweep has checked it
    evaluations: int = 0  # the rows of metrics.jsonl up to the checkpoint ...
    curve_digest: str = digest([])  # ... and their digest
    unit: str = "step"  # what `steps` and the curve count
    steps_per_epoch: int | None = None
    is_mid_epoch: bool = False  # whether the checkpoint lies past the whole epochs in `steps`
    keep: list[str] = Field(default_factory=list)  # each `train.keep` that it was trained under
    # The rest is for scripts and functions.
    has_ended: bool = False  # whether it exited with 0, though its curve may still be unread
    read_by: dict[str, str] = Field(default_factory=dict)  # scored metric -> a digest of `read`
    source: list[str] = Field(default_factory=list)  # where the curve was read, then any notices
    quote: str = ""  # the file, line number and text that its score was read from
    # The first and the last step that it was seen at, each with the seconds since its start.
    pace: list[tuple[int, float]] = Field(default_factory=list)
    seeds: list[int] | None = None  # what it seeded its generators with; None if that is unknown

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, stored: Any) -> Any:
        is_old = isinstance(stored, dict) and stored.get("format_version") == 1
        return from_format_1(stored) | {"format_version": 2} if is_old else stored

    def is_past(self, steps: int) -> bool:
        return self.steps + self.is_mid_epoch > steps

    def changed(self, **changes: object) -> "Result":
        return self.model_copy(update=changes)


class Reading(BaseModel):
    """The stored output of one probe, a measurement of the trained model, at one step."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    probe: str  # a digest of the probe's settings and code
    step: int
    values: list[tuple[str, float | None, float]]  # name, x, value
    inputs: list[Input] = Field(default_factory=list)  # beyond those of its run


class Readings(Stored):
    format_version: Literal[2] = 2  # type: ignore[assignment]
    readings: list[Reading] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, stored: Any) -> Any:
        is_old = isinstance(stored, dict) and stored.get("format_version") == 1
        return {"readings": [*map(from_format_1, stored["readings"])]} if is_old else stored


class Live(Stored):
    """A script's live.json: what it has logged so far. It is shown, and never scored."""

    step: int | None = None  # the latest that it printed, which may count other things than `unit`
    unit: str = "step"
    curves: dict[str, list[tuple[int, float]]] = Field(default_factory=dict)  # thinned, by metric


class Replaced(Stored):
    """Marks a run that its user has had trained again. No change of inputs brings it back."""


class _Curve(list[Row]):
    """Rows as they were read from a file. No one changes them, so each goal judges them once."""

    def __init__(self) -> None:
        super().__init__()
        self.judgements: list[tuple[Goal, Judgement]] = []


class Snapshot(NamedTuple):
    """A run's result and curve at one moment."""

    result: Result | None  # None before the run has begun
    rows: list[Row]
    damage: str = ""

    def judge(self, goal: Goal) -> Judgement:
        known = self.rows.judgements if isinstance(self.rows, _Curve) else []
        for other, judgement in known:
            if other is goal or other == goal:
                return judgement
        known.append((goal, judgement := judge(self.rows, goal)))
        return judgement

    def until(self, step: int) -> list[Row]:
        return [row for row in self.rows if row["step"] <= step]


@dataclass(frozen=True)
class RunFolder:
    """The folder `runs/<run id>` in a results folder. `folder / name` is a file in it."""

    results_dir: Path
    run_id: str
    aside: str = ""  # its name in `set-aside/`, where it is read until it has been brought back

    def __truediv__(self, name: str) -> Path:
        return Path(f"{self._place}/{name}")

    @property
    def path(self) -> Path:
        return Path(self._place)

    @property
    def _place(self) -> str:
        """The path as text. Making a `Path` takes as long as reading a small file."""
        if self.aside and (path := self.results_dir / SET_ASIDE / self.aside).exists():
            return str(path)
        return f"{self.results_dir}/runs/{self.run_id}"

    def signature(self) -> list[tuple[int, int] | None]:
        """Return the output files' sizes and times, to tell if a report or MLflow is outdated."""
        names = ("result.json", "metrics.jsonl", "measurements.json", "inspect.html")
        marks = signature(*(f"{self._place}/{name}" for name in (*names, BEST, LIVE)))
        return [*marks[: len(names)], *filter(None, marks[len(names) :])]

    @property
    def is_stopped(self) -> bool:
        """Whether `ablate stop` has named the run since a sweep last took it up."""
        return is_stopped(self.results_dir, self.run_id)

    def read(self) -> Snapshot:
        """Return the run's result and curve. Damage is noted in the snapshot, and never raised."""
        result = None
        try:
            result = self.read_result()
            return Snapshot(result, self.read_rows(result) if result else [])
        except Damaged as damage:
            return Snapshot(result, [], str(damage))

    def read_file(self, name: str) -> bytes:
        """Return the content of one of the run's files, which is empty if there is none."""
        return read_bytes(f"{self._place}/{name}") or b""

    def read_result(self) -> Result | None:
        place = self._place
        if (content := read_bytes(path := f"{place}/result.json")) is not None:
            return read_stored(path, Result, content)
        # The result is written first, so it is looked for again once the run is seen to have begun.
        has_begun = any(os.access(f"{place}/{name}", os.F_OK) for name in ("metrics.jsonl", LAST))
        return read_stored(path, Result) if has_begun else None

    def times(self, result: Result) -> tuple[float, float]:
        """Return when training began and ended, from the result or else the times of the files."""
        if result.started_at is not None:
            return result.started_at, max(result.started_at, result.ended_at or 0)
        marks = signature(self / "metrics.jsonl", self / "result.json")
        end = next((mark[1] / 1e9 for mark in marks if mark), 0.0)
        return end - result.seconds, end

    def read_config(self, parse: ParseSettings) -> Settings:
        """Return the run's settings from its config.yaml, as validated by `parse`."""
        path = self / "config.yaml"
        try:
            return parse(yaml.safe_load(path.read_bytes())).hidden()  # Earlier releases kept all.
        except (FileNotFoundError, yaml.YAMLError, ValidationError):
            raise Damaged(path) from None

    def read_readings(self) -> list[Reading]:
        path = self / "measurements.json"
        return read_stored(path, Readings).readings if path.exists() else []

    def read_live(self) -> Live:
        """Return what an unfinished script has logged so far, which may be nothing."""
        try:
            return read_stored(self / LIVE, Live)
        except Damaged:
            return Live()

    def write_config(self, config: Settings) -> None:
        text = yaml.safe_dump(config.model_dump(), sort_keys=False, allow_unicode=True)
        write_atomically(self / "config.yaml", text)

    def write_result(self, result: Result) -> None:
        write_atomically(self / "result.json", result.model_dump_json(indent=1) + "\n")

    def write_readings(self, readings: list[Reading]) -> None:
        write_atomically(self / "measurements.json", Readings(readings=readings).model_dump_json())

    def write_rows(self, rows: list[Row]) -> str:
        """Store a whole curve, and return its `curve_digest`."""
        write_atomically(self / "metrics.jsonl", "\n".join([*(lines := _lines(rows)), ""]))
        return digest(lines)

    def append_row(self, row: Row) -> None:
        path = self / "metrics.jsonl"
        with writing(path), path.open("a", encoding="utf-8") as file:
            file.write(f"{_line(row)}\n")

    @contextmanager
    def claim(self, patience: float = _GLANCE_SECONDS) -> Iterator[bool]:
        """Lock the run during the block. Yield False if it stays locked for `patience` seconds."""
        path = self.results_dir / "locks" / self.run_id
        lock = file_lock(path)
        with writing(path), suppress(Timeout):
            lock.acquire(timeout=patience)
        try:
            yield lock.is_locked
        finally:
            lock.release()

    def is_claimed(self) -> bool:
        with self.claim(patience=0) as ours:
            return not ours

    def remove_leftovers(self) -> None:
        """Delete files that a killed process left half written. The caller holds the lock."""
        for path in self.path.glob(".*.tmp"):
            with writing(path):
                path.unlink()

    def set_aside(self) -> Path:
        """Move the folder into `set-aside/` and return its path. The caller holds its lock."""
        moment = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%f")
        destination = self.results_dir / SET_ASIDE / f"{self.run_id}-{moment}"
        with writing(destination):
            destination.parent.mkdir(exist_ok=True)
            return self.path.rename(destination)

    def bring_back(self) -> None:
        """Swap a folder that was set aside for the one that took its place."""
        usual = RunFolder(self.results_dir, self.run_id)
        if self.path == usual.path:
            return
        with self.claim() as is_ours, writing(usual.path):
            if not is_ours:
                raise InputError(
                    f"Another process has {self.run_id}, with other code. Wait for it to end."
                )
            if self.path != usual.path:
                if usual.path.exists():
                    usual.set_aside()
                self.path.rename(usual.path)

    def read_rows(self, result: Result) -> list[Row]:
        """Return the stored curve, which must begin as `result` says. Raises `Damaged`."""
        content = self.read_file("metrics.jsonl")
        parse = _parse_long if len(content) > _LONG_BYTES else _parse
        try:
            rows, mark = parse(content, result.evaluations)
        except (ValueError, TypeError, AttributeError, KeyError, OverflowError):
            raise Damaged(self / "metrics.jsonl") from None
        if mark != result.curve_digest:
            raise Damaged(self / "metrics.jsonl")
        return rows


def _parse(content: bytes, evaluations: int) -> tuple[list[Row], str]:
    """Return the rows in a metrics.jsonl, and the digest of so many of the first."""
    lines = content.decode().replace("\r\n", "\n").split("\n")[:-1]  # The rest was cut short.
    rows = _Curve()
    for start in range(0, len(lines), _BATCH):
        text = f"[{','.join(lines[start : start + _BATCH])}]"
        try:
            rows += _NUMBERS.validate_json(text)
        except ValidationError:  # A null stands for NaN.
            for row in json.loads(text):
                rows.append({k: math.nan if v is None else float(v) for k, v in row.items()})
    for row in rows:
        row["step"] = int(row["step"])
    return rows, digest(lines[:evaluations])


_parse_long = lru_cache(maxsize=1)(_parse)  # A sweep reads a run that has ended several times.


def set_aside_names(results_dir: Path) -> list[str]:
    """Return the names of the runs in `set-aside/` that may yet take their place back."""
    folders = results_dir.glob(f"{SET_ASIDE}/*")
    return [path.name for path in folders if not (path / REPLACED).exists()]


def curve_digest(rows: list[Row]) -> str:
    return digest(_lines(rows))


def _lines(rows: list[Row]) -> list[str]:
    """Return `_line` of each row. To encode many at once is several times as quick."""
    lines: list[str] = []
    for start in range(0, len(rows), _BATCH):
        batch, quick = rows[start : start + _BATCH], []
        with suppress(ValueError):
            quick = json.dumps(batch, allow_nan=False)[1:-1].replace('}, {"', '}\n{"').split("\n")
        lines += quick if len(quick) == len(batch) else map(_line, batch)
    return lines


def _line(row: Row) -> str:
    """Return a row as JSON, with null for NaN and infinity, which JSON lacks."""
    return json.dumps({key: value if math.isfinite(value) else None for key, value in row.items()})
