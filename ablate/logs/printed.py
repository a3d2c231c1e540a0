"""Reading metrics from the lines that a script prints, as they come or from a text file."""

import codecs
import io
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from ablate.errors import InputError
from ablate.logs.curves import (
    HEAD_BYTES,
    LAST_LINE_CUT,
    MIB,
    CurveSource,
    Log,
    Points,
    Wanted,
    find_name,
    fold,
    listed,
    repeats,
)
from ablate.logs.lines import (
    HAS_NUMBER,
    Form,
    ParsedLine,
    read_captured,
    read_line,
    without_colours,
)

PRINTED = "printed lines"
MAX_PRINTED_VALUES = 2_000_000  # 64 MB
MAX_PRINTED_NAMES = 10_000
MAX_LINE = 10_000  # characters
_HALF_A_NUMBER = re.compile(r"(?<![\d.])\d+\.$|\de[-+]?$")
_FIX = "Give a pattern for the lines to read."

# Where a value stood: in a line with a step, in another line, or in a progress bar.
Place = Literal["step", "line", "bar"]
UNNAMED = ""  # the name of an unnamed group's values, which are the scored metric's
_EXAMPLE = r"epoch (?P<epoch>\d+).*acc (?P<accuracy>\S+)"


@dataclass
class _Printed:
    """One metric's values from one kind of line: plain, with a step, or a progress bar."""

    numbers: "array[float]" = field(default_factory=lambda: array("d"))  # value, step, epoch ...
    forms: set[Form] = field(default_factory=set)
    unclear: str = ""  # the first line in which it could not be read
    is_counted: bool = False  # whether a line gave it a counter of its own

    def points(self) -> Points:
        return Points(*np.array(self.numbers).reshape(-1, 3).T)


class PrintedLines:
    """Collects the metrics, such as `loss: 0.3`, in the lines that a script prints.

    It keeps at most `MAX_PRINTED_VALUES`. Past that, it gives up the metric that has the most.
    """

    def __init__(self, pattern: str | None = None) -> None:
        self.pattern = pattern
        self.step: int | None = None  # the latest epoch, or the latest step if there are none
        self._read = read_line if pattern is None else LinePattern(pattern).read
        self._series: dict[str, dict[Place, _Printed]] = defaultdict(dict)
        self._open: dict[tuple[str, Place], _Printed] = {}  # the same, in one lookup
        self._given_up: set[tuple[str, Place]] = set()
        self._epoch = self._step = math.nan
        self._follows_heading = self._has_too_many_names = False
        self._count = 0

    def feed(self, text: str) -> None:
        """Read the numbers in one or more whole lines."""
        if not HAS_NUMBER.search(text):
            return
        for row in without_colours(text).splitlines():
            if len(row) <= MAX_LINE and HAS_NUMBER.search(row):
                for line in self._read(row):
                    self._add(line, row)

    def _add(self, line: ParsedLine, text: str) -> None:
        if line.epoch is not None:
            self._epoch = line.epoch
        if line.step is not None and not line.is_batch:
            self._step = line.step
        if has_counter := line.epoch is not None or line.step is not None:
            latest = self._step if math.isnan(self._epoch) else self._epoch
            self.step = int(latest) if math.isfinite(latest) else self.step
        place: Place = "bar" if line.is_bar else "line" if line.step is None else "step"
        step = self._step if line.step is None else line.step
        is_counted = has_counter or self._follows_heading
        for name, number, form in line.values:
            if (series := self._open.get((name, place)) or self._start(name, place)) is not None:
                series.numbers.extend((number, step, self._epoch))
                series.forms.add(form)
                series.is_counted |= is_counted
                if form == "unclear":
                    series.unclear = series.unclear or text.strip()[:100]
                self._count += 1
        if has_counter or line.values:
            self._follows_heading = not line.values
        if self._count > MAX_PRINTED_VALUES:
            self._give_up_longest()

    def _start(self, name: str, place: Place) -> _Printed | None:
        if name not in self._series and len(self._series) >= MAX_PRINTED_NAMES:
            self._has_too_many_names = True
        elif (name, place) not in self._given_up:
            self._series[name][place] = self._open[name, place] = _Printed()
        return self._open.get((name, place))

    def _give_up_longest(self) -> None:
        name, place = max(self._open, key=lambda key: len(self._open[key].numbers))
        del self._open[name, place]
        self._count -= len(self._series[name].pop(place).numbers) // 3
        self._given_up.add((name, place))

    def log(self, metric: str) -> Log:
        """Return the metrics read so far as a `Log`; only their names if `metric` is absent."""
        names = sorted(filter(None, self._series), key=self._likelihood, reverse=True)
        notices: list[str] = []
        if not metric or (name := self._name_of(metric, notices)) is None:
            return Log(PRINTED, [], {}, unread=names)
        series = {metric: self._points(name, metric, notices)}
        for other in names:
            if other not in (name, metric) and (self._is_in_training(other) or self.step is None):
                with suppress(InputError):
                    series[other] = self._points(other, other, [])
        return Log(PRINTED, [], series, notices)

    def _likelihood(self, name: str) -> tuple[bool, bool]:
        """Return a sort key that ranks likely metrics above settings and timings."""
        is_clear = not any(series.unclear for series in self._series[name].values())
        return is_clear, self._is_in_training(name)

    def _is_in_training(self, name: str) -> bool:
        counters = (each.numbers[-2:] for each in self._series[name].values())
        return any(math.isfinite(count) for pair in counters for count in pair)

    def _name_of(self, metric: str, notices: list[str]) -> str | None:
        if UNNAMED in self._series and metric not in self._series:
            return UNNAMED
        if (name := find_name(metric, self._series)) is not None:
            return name
        if self._has_too_many_names:
            raise InputError(f"numbers have over {MAX_PRINTED_NAMES:,} different names. {_FIX}")
        # Where a name begins in a sentence is anyone's guess.
        longer = [
            name
            for name in self._series
            if any(fold(name.split("_", cut)[-1]) == fold(metric) for cut in range(1, 7))
        ]
        if len(longer) > 1:
            raise InputError(f"{metric} may mean any of {listed(longer)}. Name one of them.")
        notices += [f"{name} is taken as {metric}." for name in longer]
        return longer[0] if longer else None

    def _points(self, name: str, metric: str, notices: list[str]) -> Points:
        places = self._series[name]
        line = places.get("line")
        has_summaries = line is not None and len(np.unique(line.points().epochs)) > 1
        if not has_summaries and any(name == lost for lost, _ in self._given_up):
            raise InputError(
                f"they hold over {MAX_PRINTED_VALUES:,} values, and {metric} is among the most "
                "frequent. Print it less often, or log it to a file."
            )
        place = self._place_of(places, metric, notices)
        series = places[place]
        if series.unclear:
            raise InputError(f"{metric} is not a plain number in {series.unclear!r}. {_FIX}")
        if len(series.forms) > 1:
            raise InputError(
                f"{metric} is printed as {' and as '.join(sorted(series.forms))}. {_FIX}"
            )
        if "ratio" in series.forms:
            notices.append(f"{metric} is printed as a count over a total, and read as a fraction.")
        points = _since_the_count_began(series.points(), metric, notices)
        if place == "step":
            return points
        if place == "bar":
            notices.append(f"{metric} is read from a progress bar, as it stood when full.")
            epochs = np.nan_to_num(points.epochs, nan=-1)
            points = points.where(np.append(np.diff(epochs) != 0, True))
        if len(points.values) == 1 and not series.is_counted:
            return Points.of(points.values)
        return _under_headings(points, metric)

    @staticmethod
    def _place_of(places: dict[Place, _Printed], metric: str, notices: list[str]) -> Place:
        """Return which kind of line to read a metric from, if it is printed in several."""
        if "step" not in places or "line" not in places:
            return next(place for place in ("line", "step", "bar") if place in places)
        stepped, plain = places["step"].points(), places["line"].points()
        is_echo = np.isin(plain.values, stepped.values).all()  # as in "loss 0.3 is the best so far"
        if is_echo and len(plain.values) == 1:
            return "step"
        epochs = [len(np.unique(each.epochs[each.epochs >= 0])) for each in (plain, stepped)]
        if epochs[0] > 1 or epochs == [1, 1]:
            notices.append(f"{metric} is printed for batches and for epochs. The epochs' is used.")
            return "line"
        if is_echo:
            return "step"
        raise InputError(f"{metric} is printed both with a step and without one. {_FIX}")


def _since_the_count_began(points: Points, metric: str, notices: list[str]) -> Points:
    """Drop a metric's early values if a printed setting like `epoch=100` gave their epoch."""
    counts = points.epochs if np.isfinite(points.epochs).any() else points.steps
    first = int(np.isfinite(counts).argmax())
    moved = first + int((counts[first:] != counts[first]).argmax())
    if not counts[moved] < counts[first]:
        return points
    notices.append(f"Values of {metric} from before the count began are left out.")
    return points.where(np.arange(moved, len(counts)))


def _under_headings(points: Points, metric: str) -> Points:
    """Index values by the epoch or step last printed before them. Raise if two values clash."""
    values, steps, epochs = points
    is_second = repeats(epochs) & ~repeats(values)  # another value in the same epoch
    if np.isfinite(epochs).any() and not is_second.any():
        return Points.of(values, None, epochs)
    is_counted = np.isfinite(epochs[1:]) | np.isfinite(steps[1:])
    if (clash := is_second & repeats(steps) & is_counted).any():
        at = int(clash.argmax())
        where = f"step {steps[at]:g}" if math.isnan(epochs[at]) else f"epoch {epochs[at]:g}"
        raise InputError(
            f"{metric} is printed more than once at {where}, as {values[at]:g} and "
            f"{values[at + 1]:g}. {_FIX}"
        )
    return points


class LinePattern:
    """The user's regular expression for printed lines, whose groups name counters and metrics."""

    def __init__(self, pattern: str) -> None:
        try:
            self._regex = re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise InputError(
                f"The pattern is not a regular expression: {error}. Write one such as {_EXAMPLE}"
            ) from None
        groups = dict(self._regex.groupindex)
        unnamed = sorted({*range(1, self._regex.groups + 1)} - {*groups.values()})
        self._counters = {name: groups.pop(name) for name in ("epoch", "step") if name in groups}
        if len(unnamed) == 1:
            groups[UNNAMED] = unnamed[0]
        if not groups:
            count = f"{len(unnamed)} unnamed groups" if unnamed else "no group for a metric"
            raise InputError(f"The pattern has {count}. Name each, as in {_EXAMPLE}")
        self._metrics = groups

    def read(self, text: str) -> Iterator[ParsedLine]:
        for found in self._regex.finditer(text):
            values = [
                (name, *read_captured(found[group]))
                for name, group in self._metrics.items()
                if found[group]
            ]
            counts = {
                name: read_captured(found[group].replace(",", ""))[0]
                for name, group in self._counters.items()
                if found[group]
            }
            yield ParsedLine(values, counts.get("epoch"), counts.get("step"))


class TextSource(CurveSource):
    """Printed lines that were saved to a file."""

    suffixes = (".log", ".txt", ".out", ".err")
    max_bytes = 1024 * MIB

    def __init__(self, files: Sequence[Path], wanted: Wanted) -> None:
        super().__init__(files, wanted)
        self._lines = PrintedLines(wanted.pattern)
        utf8 = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        self._offset, self._unfinished, self._is_cut_off = 0, "", False

    @classmethod
    def fits(cls, head: str, wanted: Wanted) -> bool:
        return True

    def _read_new(self, path: Path, is_finished: bool) -> bool:
        has_new = False
        with path.open("rb") as file:
            file.seek(self._offset)
            while block := file.read(HEAD_BYTES):
                has_new |= self._take(self._decoder.decode(block))
            self._offset = file.tell()
        if is_finished:
            has_new |= self._take(self._decoder.decode(b"", final=True))
            self._is_cut_off = bool(_HALF_A_NUMBER.search(self._unfinished))
            if self._unfinished and not self._is_cut_off:
                has_new |= self._take("\n")
        return has_new

    def _take(self, text: str) -> bool:
        """Parse a new chunk of the file, buffering a partial line. Return whether a line ended."""
        whole, newline, rest = (self._unfinished + text).rpartition("\n")
        self._unfinished = rest[: MAX_LINE + 1]  # still too long to be read
        self._lines.feed(whole)
        return bool(newline)

    def logs(self) -> list[Log]:
        log = self._lines.log(self.wanted.metric)
        log.notices += [LAST_LINE_CUT] * self._is_cut_off
        log.files = self.files
        return [log]
