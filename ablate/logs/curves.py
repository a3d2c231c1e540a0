"""`Curve`, a run's metrics by step, and `CurveSource`, the base class of every log format.

A source gives a `Log`: the values as they were written. `ablate.logs.choice` makes a `Curve` of it.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ablate.config.goal import Goal
from ablate.errors import InputError, naming
from ablate.logs.names import fold, listed, nearest

Floats = NDArray[np.float64]
Ending = Literal["", "finished", "crashed", "running"]  # by a log's own word
MIB = 2**20
HEAD_BYTES = 2**16  # of a file, which tell its format
MAX_VALUES = 50_000_000  # of all the runs of a report
LAST_LINE_CUT = "The last line is cut off, and is left out."
PRINTED, EVENTS = "printed lines", "TensorBoard events"


class Trace(NamedTuple):
    """The steps and values of one metric of one run, in order of step."""

    steps: NDArray[Any]  # whole numbers, unless a report has put places on `task.x` for them
    values: Floats


class Points(NamedTuple):
    """One metric's values as logged, each with its step, epoch and line (NaN if it has none)."""

    values: Floats
    steps: Floats
    epochs: Floats
    lines: Floats

    @classmethod
    def of(
        cls,
        values: ArrayLike,
        steps: ArrayLike | None = None,
        epochs: ArrayLike | None = None,
        lines: ArrayLike | None = None,
    ) -> "Points":
        numbers = np.asarray(values, dtype=np.float64)
        places = (
            np.full(len(numbers), np.nan) if each is None else np.asarray(each, dtype=np.float64)
            for each in (steps, epochs, lines)
        )
        return cls(numbers, *places)

    @classmethod
    def joined(cls, parts: Iterable["Points"]) -> "Points":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, kept: ArrayLike | slice) -> "Points":
        index = kept if isinstance(kept, slice) else np.asarray(kept)
        return Points(*(column[index] for column in self))


@dataclass(eq=False)
class Series:
    """The values that one log holds under one name, in one kind of line or row."""

    name: str
    points: Points
    heading: str = ""  # the split or group that it stands under, such as `val`
    kind: str = ""  # what else tells it from its namesakes: its line's words, or its fold
    short_name: str = ""  # its name without the words of a sentence, if it has any
    unit: str = ""  # such as "%" or "ms"
    decimals: int | None = None  # to which it is rounded, where the text shows that
    # An `aside` counts only where nothing else gives the metric, and a `bar` need only end as
    # another does. A `summary` ends a curve that is elsewhere, and a `checkpoint` begins one.
    role: Literal["", "aside", "bar", "summary", "checkpoint"] = ""
    last_cell: str = ""  # the text of its last value, if the file ends in that
    commas: Sequence[int] = ()  # the lines of values such as 1,234, which it holds as 1.234
    fault: str = ""  # why it cannot be scored
    doubt: str = ""  # why it is scored only if the user says so
    notices: list[str] = field(default_factory=list)
    texts: Mapping[int, str] = field(default_factory=dict)  # of lines that are in no file

    @property
    def full_name(self) -> str:
        return f"{self.heading}_{self.name}" if self.heading else self.name

    def is_called(self, metric: str) -> bool:
        """Return whether `metric` is this series' whole name, with or without its heading."""
        key, names = fold(metric), (self.name, self.short_name or self.name)
        return any(key in (fold(name), fold(self.heading + name)) for name in names)


@dataclass(eq=False)
class Log:
    """What one logger wrote for one run."""

    writer: str  # such as "Lightning's CSV"
    files: list[Path]
    series: list[Series]
    notices: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # metrics that it has, and nobody asked for
    ending: Ending = ""
    place: str = ""  # such as "out/metrics.csv"
    has_lines: bool = True  # whether its points' `lines` are the file's, and not just their order

    def names(self) -> list[str]:
        return list(dict.fromkeys([*(each.full_name for each in self.series), *self.unread]))


@dataclass(frozen=True)
class Curve:
    """A run's metrics on one axis, each with at most one value for a step."""

    metrics: dict[str, Trace]  # the scored one first; none if the run ended before it
    unit: str  # "step" or "epoch"
    origin: str  # such as "out/metrics.csv, as Lightning's CSV"
    notices: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    ending: Ending = ""
    warnings: list[str] = field(default_factory=list)  # doubts that open the report
    units: dict[str, str] = field(default_factory=dict)  # by metric, such as "%" or "ms"
    cite: Callable[[int], str] | None = None  # gives the source of the nth scored value

    def quote(self, goal: Goal | None = None) -> str:
        """Return the file, line and text of the score: the last value, or the one `goal` picks."""
        if self.cite is None:
            return self.origin
        steps, values = next(iter(self.metrics.values()))
        places, direction = np.arange(len(steps)), None
        if goal and goal.select in self.metrics:
            others, direction = self.metrics[goal.select], goal.select_direction
            _, places, there = np.intersect1d(steps, others.steps, return_indices=True)
            values = others.values[there]
        elif goal and goal.scored_by == "best":
            direction = goal.direction
        if direction is None or not np.isfinite(values).any():
            return self.cite(len(steps) - 1)
        return self.cite(int(places[np.nanargmin(values if direction == "min" else -values)]))

    @property
    def source(self) -> list[str]:
        """Lines for the report: the log that the curve came from, then any warnings about it."""
        return [self.origin, *dict.fromkeys(self.notices)]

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


class Question(MetricNotFound):
    """Raised when several numbers could be the score. It shows each, with a setting to paste."""


@dataclass(frozen=True)
class Wanted:
    """What to read from a run's logs, and what the user has said about how."""

    metric: str  # empty: only list the names
    others: Collection[str] | None = None  # the other metrics to keep; by default all
    step: str | None = None  # the column that counts steps, if the user named it
    pattern: str | None = None  # for lines of text
    is_named: bool = False  # The user named the files, so a fault in one is no reason to skip it.
    is_only_file: bool = False
    take: Sequence[str] = ()  # `read.take`: the answers to questions
    folds: bool = False  # whether to average folds
    needed: Collection[str] = ()  # the other metrics that the score depends on
    needs_curve: bool = False  # whether the score depends on more than the last value
    has_ended: bool = False  # The run is known to have ended well, so no file is cut off.
    earlier_bytes: Callable[[Path], int] = lambda _: 0  # of a file, which another run wrote

    def is_scored(self, name: str) -> bool:
        """Return whether the score depends on the metric `name`."""
        return bool(self.metric) and fold(name) in map(fold, (self.metric, *self.needed))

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
