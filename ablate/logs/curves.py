"""`Curve`, a run's metrics by step, and `CurveSource`, the base class of every log format.

A source gives a `Log`: the values as they were written. `ablate.logs.axis` makes a `Curve` of it.
"""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property, lru_cache
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ablate.config.goal import Goal
from ablate.errors import InputError, naming

Floats = NDArray[np.float64]
MIB = 2**20
HEAD_BYTES = 2**16  # of a file, which tell its format
MAX_VALUES = 50_000_000  # of all the runs of a report
LAST_LINE_CUT = "The last line is cut off, and is left out."
# Folded, and the most telling first.
STEPS = (
    *("globalstep", "trainerglobalstep", "trainglobalstep", "timetotaltimesteps", "step"),
    *("totaltimesteps", "timestep", "timesteps", "iteration", "iter", "update", "batch"),
    *("batchidx", "episode", "round"),
)
EPOCHS = ("epoch", "trainepoch")
COUNTERS = frozenset((*STEPS, *EPOCHS))
SPLITS = frozenset(
    ("train", "training", "val", "valid", "validation", "dev", "eval", "evaluation", "test")
)


class Trace(NamedTuple):
    """The steps and values of one metric of one run, in order of step."""

    steps: NDArray[np.int64]
    values: Floats


class Points(NamedTuple):
    """One metric's values as logged, each with its step and epoch (NaN if not logged)."""

    values: Floats
    steps: Floats
    epochs: Floats

    @classmethod
    def of(
        cls, values: ArrayLike, steps: ArrayLike | None = None, epochs: ArrayLike | None = None
    ) -> "Points":
        numbers = np.array(values, dtype=np.float64)
        counters = (
            np.full(len(numbers), np.nan) if each is None else np.array(each, dtype=np.float64)
            for each in (steps, epochs)
        )
        return cls(numbers, *counters)

    def where(self, kept: ArrayLike) -> "Points":
        return Points(*(column[np.asarray(kept)] for column in self))


def repeats(values: Floats) -> NDArray[np.bool_]:
    """Return whether each value after the first equals the one before it. NaN equals NaN."""
    return np.asarray((values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1])))


@dataclass
class Log:
    """The points that one logger wrote for one run, by metric, in the order of writing."""

    writer: str  # such as "Lightning's CSV"
    files: list[Path]
    series: dict[str, Points]
    notices: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # metrics that it has, and nobody asked for


@dataclass(frozen=True)
class Curve:
    """A run's metrics on one axis, each with at most one value for a step."""

    metrics: dict[str, Trace]
    unit: str  # "step" or "epoch"
    origin: str  # such as "out/metrics.csv, as Lightning's CSV"
    notices: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    ending: Literal["", "finished", "crashed", "running"] = ""  # by the log's own word
    warnings: list[str] = field(default_factory=list)  # doubts that open the report
    units: dict[str, str] = field(default_factory=dict)  # by metric, such as "%" or "ms"

    def quote(self, goal: Goal | None = None) -> str:
        """Return where the score stands: its last value, or the one that `goal` picks."""
        return self.origin

    @property
    def source(self) -> list[str]:
        """Lines for the report: the log that the curve came from, then any warnings about it."""
        return [self.origin, *self.notices]

    @cached_property
    def rows(self) -> list[dict[str, float]]:
        """One row for each step, in order."""
        return as_rows(self.metrics)


def as_rows(traces: Mapping[str, Trace]) -> list[dict[str, float]]:
    """Return one row for each step, in order, with the metrics that have a value there."""
    rows: dict[int, dict[str, float]] = defaultdict(dict)
    for name, (steps, values) in traces.items():
        for step, value in zip(steps.tolist(), values.tolist(), strict=True):
            rows[step][name] = value
    return [{"step": step, **rows[step]} for step in sorted(rows)]


class FoundRun(NamedTuple):
    """One run found in external logs: its variant, task and seed ("" if unknown) and its curve."""

    variant: str
    task: str
    seed: str
    place: str  # such as "logs/full/seed0"
    curve: Curve | InputError  # the error says why it is left out


class MetricNotFound(InputError):
    """Raised when no log has the requested metric. `found` lists each log's metric names."""

    def __init__(self, message: str, found: Mapping[str, Sequence[str]] | None = None) -> None:
        super().__init__(message)
        self.found = dict(found or {})

    @classmethod
    def among(
        cls, metric: str, found: Mapping[str, Sequence[str]], faults: Iterable[str] = ()
    ) -> "MetricNotFound":
        """Return the error for `metric`, with the nearest name that was `found` as a hint."""
        found = {place: names for place, names in found.items() if names}
        guess = nearest(metric, [name for names in found.values() for name in names])
        likeliest = sorted(found, key=lambda place: guess not in found[place])[:3]
        places = "; ".join(f"{listed(found[place])} in {place}" for place in likeliest)
        faults = list(faults)[:2]
        sentences = [
            f"{metric} was not {'found' if faults else 'logged'}.",
            f"Did you mean {guess}?" if guess else "",
            f"Found {places}." if places else "No metric turned up.",
            *faults,
        ]
        return cls(" ".join(" ".join(sentences).split()), found)


@dataclass(frozen=True)
class Wanted:
    """What to read from a log: which metrics, and any step column or regex that the user gave."""

    metric: str  # empty: only list the names
    others: Collection[str] | None = None  # the other metrics to keep; by default all
    step: str | None = None  # the column that counts steps, if the user named it
    pattern: str | None = None  # for lines of text
    is_named: bool = False  # The user named the files, so a fault in one is no reason to skip it.
    is_only_file: bool = False

    def is_scored(self, name: str) -> bool:
        return bool(self.metric) and fold(name) == fold(self.metric)

    def keeps(self, name: str) -> bool:
        return self.others is None or fold(name) in map(fold, self.others) or self.is_scored(name)


class CurveSource(ABC):
    """A reader of one log format, which follows a log while its run is still writing it.

    To add a format, subclass this and list the class in `ablate.logs.formats.FORMATS`.
    tests/logs/test_curve_source.py holds every subclass to this contract:

    - A source never changes or creates a file.
    - `poll` takes in whole records only. One that is half written waits for a later poll.
    - Polling as the log grows ends in the same `logs` as reading it once it is finished.
    - A fault in a file is an `InputError` that gives the cause and the fix, or an `OSError`. The
      caller adds the file's name.
    """

    suffixes: ClassVar[tuple[str, ...]] = ()  # of the files that are in this format
    max_bytes: ClassVar[int] = 256 * MIB  # of one file
    is_binary: ClassVar[bool] = False
    joins_files: ClassVar[bool] = False  # whether one source reads all such files of a run

    def __init__(self, files: Sequence[Path], wanted: Wanted) -> None:
        self.files, self.wanted = list(files), wanted

    def poll(self, *, is_finished: bool = False) -> bool:
        """Take in the records written since the last poll, and return whether there were any.

        A file that does not exist yet has none. `is_finished` says that no more will be written:
        the files must then exist, and a last record that lacks its end is used if it can be
        trusted, and otherwise left out with a notice.
        """
        has_new = False
        for path in self.files:
            if is_finished or path.exists():
                with naming(path.name) if len(self.files) > 1 else nullcontext():
                    self.check_size(path)
                    has_new |= self._read_new(path, is_finished)
        return has_new

    @abstractmethod
    def _read_new(self, path: Path, is_finished: bool) -> bool:
        """Take in one file's new records for `poll`, and return whether there were any."""

    @abstractmethod
    def logs(self) -> list[Log]:
        """Return all points polled so far, as one `Log` for each run that the files hold.

        These include the earlier polls' points, since a new record can change what those mean, as
        by showing which mark is the decimal one. The wanted metric's points are there if it was
        written. Other metrics may be named only, under `unread`.
        """

    def read(self) -> list[Log]:
        """Poll a finished log to its end, and return its `logs`."""
        self.poll(is_finished=True)
        return self.logs()

    @classmethod
    def owns_name(cls, path: Path) -> bool:
        """Return whether the file has a name that only this format uses, whatever its suffix."""
        return False

    @classmethod
    def fits(cls, head: str, wanted: Wanted) -> bool:
        """Return whether `head`, the start of a file, looks like this format."""
        return False

    @classmethod
    def may_be_log(cls, head: str, wanted: Wanted) -> bool:
        """Return whether a large file found by searching is worth reading, given its `head`."""
        return True

    @classmethod
    def check_size(cls, path: Path) -> None:
        """Refuse a file that is too large to read."""
        if (size := path.stat().st_size) > cls.max_bytes:
            raise InputError(
                f"it is {size / MIB:,.0f} MiB, and the limit for such a log is "
                f"{cls.max_bytes // MIB:,} MiB. Keep fewer rows or columns."
            )


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Return a name without case, spaces and separators: `Val Acc` and `val/acc` give `valacc`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """Return the one of `names` that is `wanted`, but for case and separators, or None."""
    if wanted in names:
        return wanted
    alike = [name for name in names if fold(name) == fold(wanted)]
    if len(alike) > 1:
        raise InputError(f"{wanted} may mean {' or '.join(alike)}. Name one exactly.")
    return alike[0] if alike else None


def first_of(kinds: Sequence[str], names: Collection[str]) -> str | None:
    """Return the one of `names` that matches the earliest of `kinds`, after `fold`; or None."""
    folded = {fold(name): name for name in names}
    return next((folded[kind] for kind in kinds if kind in folded), None)


def nearest(wanted: str, names: Sequence[str]) -> str | None:
    """Return the one of `names` that the user most likely meant by `wanted`, or None."""
    folded, key = {fold(name): name for name in names}, fold(wanted)
    close = [each for each, name in folded.items() if _gist(name) == _gist(wanted)]
    close = get_close_matches(key, close or folded, n=1, cutoff=0 if close else 0.6)
    close = close or [name for name in folded if key in name]
    return folded[close[0]] if close else None


def _gist(name: str) -> set[str]:
    """Split a metric's name into words for fuzzy matching, treating `val` and such as `test`."""
    words = re.findall(r"[^\W_]+", name.casefold())
    return {"test" if word in SPLITS - {"train", "training"} else word for word in words}


def listed(names: Collection[object], most: int = 12) -> str:
    shown = ", ".join(f"{name!s:.200}" for name in list(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
