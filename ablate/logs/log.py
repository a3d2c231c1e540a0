"""A run's log: as a writer left it, and as curves."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ablate.errors import InputError
from ablate.logs.names import fold, listed, nearest

Floats = NDArray[np.float64]
MIB = 2**20
MAX_TABLE_BYTES = 256 * MIB  # CSV and JSON, which are held in memory
MAX_TEXT_BYTES = 1024 * MIB
MAX_EVENT_BYTES = 16 * 1024 * MIB  # Images make up most of such a file, and are stepped over.
MAX_PRINTED_VALUES = 2_000_000  # 64 MB
MAX_PRINTED_NAMES = 10_000
MAX_LINE = 10_000  # characters
MAX_RUNS = 100_000
MAX_FILES = 1_000_000  # that a pattern matches, or one run has
MAX_VALUES = 50_000_000  # of all the runs of a report


class Trace(NamedTuple):
    """One metric of one run, in order of step."""

    steps: NDArray[np.int64]
    values: Floats


class Points(NamedTuple):
    """One metric's values in the order of writing. A counter is NaN where none was written."""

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


@dataclass
class Reading:
    """What one writer recorded of one run."""

    writer: str  # such as "Lightning's CSV"
    files: list[Path]
    series: dict[str, Points]
    notices: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # metrics that it has, and nobody asked for


class Log(NamedTuple):
    metrics: dict[str, Trace]
    unit: str  # "step" or "epoch"
    origin: str  # such as "out/metrics.csv, as Lightning's CSV"
    notices: list[str]
    files: list[Path]

    def rows(self) -> list[dict[str, float]]:
        """Return one row for each step, in order."""
        rows: dict[int, dict[str, float]] = defaultdict(dict)
        for name, (steps, values) in self.metrics.items():
            for step, value in zip(steps.tolist(), values.tolist(), strict=True):
                rows[step][name] = value
        return [{"step": step, **rows[step]} for step in sorted(rows)]


class FoundRun(NamedTuple):
    """One run of many. Its names are as the source spells them, and empty where it gives none."""

    variant: str
    task: str
    seed: str
    place: str  # such as "logs/full/seed0"
    log: Log | InputError  # the error says why it is left out


class MetricNotFound(InputError):
    """No log has the metric. `found` gives the names that did turn up, by place."""

    def __init__(self, message: str, found: Mapping[str, Sequence[str]] | None = None) -> None:
        super().__init__(message)
        self.found = dict(found or {})

    @classmethod
    def among(
        cls, metric: str, found: Mapping[str, Sequence[str]], faults: Iterable[str] = ()
    ) -> "MetricNotFound":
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


def check_size(path: Path, limit: int) -> None:
    if (size := path.stat().st_size) > limit:
        raise InputError(
            f"it is {size / MIB:,.0f} MiB, and the limit for such a log is {limit // MIB:,} MiB. "
            "Keep fewer rows or columns."
        )
