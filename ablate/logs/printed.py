"""Reading metrics from the lines that a script prints, as they come or from a text file."""

import math
import re
from array import array
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse

import numpy as np

from ablate.logs import doubts
from ablate.logs.boxes import Boxes
from ablate.logs.curves import (
    PRINTED,
    Ending,
    Log,
    Points,
    Series,
)
from ablate.logs.headings import Heading
from ablate.logs.libraries import lightning, meters, speedrun
from ablate.logs.lines import (
    COMMA,
    HAS_NUMBER,
    RATIO,
    UNCLEAR,
    Label,
    ParsedLine,
    Value,
    form_of,
    read_line,
)
from ablate.logs.names import HELD_OUT, fold, may_be_folds, splits_of
from ablate.logs.pattern import LinePattern
from ablate.logs.stream import without_colours

MAX_PRINTED_VALUES = 2_000_000  # 64 MB
MAX_PRINTED_NAMES = 10_000
_KEPT_TEXTS = 5_000  # of each series' latest lines, where they are in no file
_STREAK = 5  # lines with the same names, after which the next are tried all at once
_STOPPED = re.compile(
    r"\b(?:early stop(?:ping|ped)?|stop(?:ping|ped) early)(?:\W*$|\W+(?:at|after|on|triggered)\b)",
    re.IGNORECASE,
)
_CRASHED = re.compile(r"Traceback \(most recent|CANCELLED AT|\bKilled\b|Segmentation fault")
_TOO_MANY = (
    f"over {MAX_PRINTED_VALUES:,} values are printed, and this metric is among the most frequent. "
    "Print it less often, or log it to a file."
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# These count only where they rise, since they also name settings and lengths.
_SPARE_COUNTERS = {
    **dict.fromkeys(("ep", "epochs"), "epochs"),
    **dict.fromkeys(("it", "itr", "iters", "iterations", "steps", "trainstep"), "steps"),
}
_MEANS = frozenset(("avg", "average", "mean", "running"))
_FIX = "Give a pattern for the lines to read."


@dataclass
class _Printed:
    """The values that were printed under one label."""

    numbers: "array[float]" = field(default_factory=lambda: array("d"))  # as `Points`, in turn
    unfinished: tuple[float, ...] = ()  # its latest point in a bar or an evaluation on its way
    totals: Mapping[str, float] = field(default_factory=dict)  # of the counters in its own lines
    commas: list[int] = field(default_factory=list)  # the lines with a value such as 1,234
    doubt: str = ""
    is_vague: bool = False
    units: set[str] = field(default_factory=set)
    decimals: int = 99
    last_cell: str = ""
    is_bar: bool = False
    has_final: bool = False
    is_batch: bool = False  # whether it stands by an evaluation's count of batches, with no mean
    marks: set[str] = field(default_factory=set)  # the `best` of its lines
    fault: str = ""
    texts: dict[int, str] = field(default_factory=dict)

    def note(self, value: Value, line: int, text: str) -> None:
        """Keep how a value was written: its unit, its digits, and its line's `text` if given."""
        self.units.add("" if value.unit == COMMA else value.unit)
        self.last_cell = value.text
        if value.unit == UNCLEAR:
            self.fault = (
                self.fault or f"{value.label.name} is not a plain number in line {line}. {_FIX}"
            )
        elif value.unit == COMMA and _GROUPED.fullmatch(value.text):
            self.commas.append(line)
        elif value.unit == COMMA:
            self.doubt = f"{value.label.name} is not a plain number in line {line}: it has a comma."
        elif value.text and "e" not in value.text:
            self.decimals = min(self.decimals, len(value.text.partition(".")[2]))
        if text:
            self.texts[line] = text[-2000:]
            if len(self.texts) > 2 * _KEPT_TEXTS:
                self.texts = dict(list(self.texts.items())[-_KEPT_TEXTS:])

    def points(self) -> Points:
        columns = np.array(self.numbers or self.unfinished).reshape(-1, 4).T
        return Points(*map(np.copy, columns))  # A view would keep all four in memory.

    def series(self, label: Label) -> Series:
        points = self.points()
        series = Series(label.name, self._placed(points), label.heading, label.kind)
        series.short_name, series.texts = label.short_name, self.texts
        series.decimals, series.unit, series.fault = self.decimals, max(self.units), self.fault
        series.commas, series.doubt = () if self.doubt else self.commas, self.doubt
        if len(self.units) > 1 and not self.fault:
            units = " and in ".join(sorted(unit or "no unit" for unit in self.units))
            series.fault = f"{label.name} is printed in {units}. {_FIX}"
        if "bar" in label.kind.split("-"):
            series.role = "bar"
        is_left_early = self.is_bar and label.heading not in HELD_OUT  # as at an early stop
        is_first_batch = label.heading in HELD_OUT and self.totals.get("step", 0) > 2
        is_first_batch &= bool(np.isfinite(points.epochs).all() and (points.steps <= 1).all())
        if (is_first_batch or not (self.has_final or is_left_early)) and not series.fault:
            series.fault = f"{series.full_name} is printed only before the end of an evaluation."
            series.role = "aside"
        if series.role == "bar":
            series.notices.append(f"{label.name} is read from a progress bar, as it last stood.")
            series.role = "bar" if self.numbers else "summary"
        if series.unit == RATIO:
            series.notices.append(f"{label.name} is a count over a total, read as a fraction.")
        return series

    def _placed(self, points: Points) -> Points:
        """Keep, of the counters that were printed before these values, those that count them."""
        has_epochs = np.isfinite(points.epochs[-1:]).any()
        if self.is_vague and may_be_folds(points.steps) and (points.epochs != points.steps).any():
            return points._replace(steps=points.steps * 0, epochs=points.epochs * np.nan)
        if "step" in self.totals or not len(points.values):
            return points
        counts = points.epochs if has_epochs else points.steps
        moved = int((counts != counts[0]).argmax())
        if not self.totals and counts[moved] < counts[0]:  # A setting, as `epoch=100`, began it.
            points = points.where(slice(moved, None))
        within = np.diff(points.steps)[np.diff(points.epochs) == 0]
        if has_epochs and not ((within > 0).any() and (within >= 0).all()):
            return points._replace(steps=points.steps * np.nan)
        return points


class PrintedLines:
    """Collects the metrics, such as `loss: 0.3`, in the lines that a script prints.

    Past `MAX_PRINTED_VALUES`, it gives up the metric that has the most. Past `MAX_PRINTED_NAMES`,
    it forgets the earlier names that came just once.
    """

    def __init__(self, pattern: str | None = None, *, keeps_texts: bool = True) -> None:
        self.pattern, self.line = pattern, 0
        self._read = read_line if pattern is None else LinePattern(pattern).read
        self._keeps_texts, self._boxes, self._listing = keeps_texts, Boxes(), speedrun.Listing()
        self._forget()

    def _forget(self) -> None:
        self._printed: dict[tuple[Label, float], _Printed] = {}  # by label and fold
        self._counts = {"epoch": math.nan, "step": math.nan, "fold": -1.0}  # as last printed
        self._movers: set[str] = {""}  # the words of lines that have moved a count on
        self._batches, self._size = meters.Batches(), 0
        self._heading = Heading()
        self._interrupted = 0  # the last line that drew a bar within another
        self._ending: Ending = ""
        self._is_at_end = self._is_vague = False
        self._labels: list[Label] = []  # of the last line
        self._streak = 0  # how many lines in a row had those

    @property
    def step(self) -> int | None:
        """The latest epoch, or the latest step if there are none."""
        counts = (self._counts["epoch"], self._counts["step"])
        return next((int(count) for count in counts if math.isfinite(count)), None)

    def feed(self, text: str) -> None:
        """Read the numbers in one or more whole lines."""
        rows, before = without_colours(text).removesuffix("\n").split("\n") * bool(text), self.line
        while self.line - before < len(rows):
            row = rows[self.line - before]
            self.line += 1
            if self._listing.ends_at(row):
                self._forget()
            for state in row.split("\r"):
                self._take(state)
            if self._streak >= _STREAK and not (self._keeps_texts or self.pattern or "\r" in row):
                self._streak = 0
                self._take_alike(row, rows[self.line - before :])

    def _take_alike(self, row: str, rest: Sequence[str]) -> None:
        """Take in at once the next lines that have the form of `row`, which has just been read.

        This only saves time. The last of them, which must move a count on, is left to `_take`.
        """
        line, *others = read_line(row)
        line = self._heading.over(line, self._counts["epoch"])
        printed = [self._printed.get((each.label, self._counts["fold"])) for each in line.values]
        known = [each for each in printed if each and not (each.fault or each.doubt)]
        is_plain = all(each.unit not in (RATIO, COMMA, UNCLEAR) for each in line.values)
        is_plain &= not (others or line.progress or "fold" in line.counts)
        may_count_batches = any(map(math.isfinite, line.totals.values())) and any(
            each.label.heading in HELD_OUT for each in line.values
        )
        is_counted = line.words in self._movers and line.counts.items() <= self._counts.items()
        if not is_plain or may_count_batches or not is_counted or not line.counts:
            return
        if len({*map(id, known)}) < len(line.values) or (form := form_of(row)) is None:
            return
        found = form.regex.findall("\n".join(rest) + "\n")
        size = len(found) - (not found[-1][0]) - 1
        if size < 1 or self._size + size * len(known) > MAX_PRINTED_VALUES:
            return
        cells = list(zip(*found[: size + 1], strict=True))
        columns = [np.array(cells[at], dtype=float) for at in form.order]
        counts = dict(zip(line.counts, columns, strict=False))
        if not any(each[-1] > each[-2] for each in counts.values()):
            self._streak = -size
            return
        points = np.empty((size, 4))
        for place, counter in ((1, "step"), (2, "epoch")):
            points[:, place] = counts[counter][:-1] if counter in counts else self._counts[counter]
            self._counts[counter] = float(points[-1, place])
        points[:, 3] = np.arange(size) + self.line + 1
        for place, each in enumerate(known, start=len(counts)):
            points[:, 0] = columns[place][:-1]
            each.numbers.frombytes(points.tobytes())
            shortest = min(cells[form.order[place]], key=len)
            each.note(line.values[place - len(counts)]._replace(text=shortest), 0, "")
        self.line, self._size = self.line + size, self._size + size * len(known)

    def end(self) -> None:
        """Say that no more is printed, so that a table without a closing line is read too."""
        self._take("")

    def _take(self, text: str) -> None:
        rows = None if self.pattern else self._boxes.take(text, self.line)
        for row in self._boxes.close() if rows is None else rows:
            self._keep(*row)
        lines = list(self._read(text)) if rows is None and HAS_NUMBER.search(text) else []
        labels = [each.label for each in lines[-1].values] if lines else []
        self._streak = self._streak + 1 if labels and labels == self._labels else 0
        self._labels = labels
        if not (labels or self.pattern or (lines and lines[0].values)) and rows is None:
            self._heading.follow(text, lines)
        if lightning.VALIDATION_BAR in text:
            self._interrupted = self.line
        for line in lines:
            self._keep(line, self.line, text)
        if "arly" in text and _STOPPED.search(text):
            self._ending = "finished"
        elif not self._is_at_end and not self._ending and _CRASHED.search(text):
            self._ending = "crashed"

    def _keep(self, parsed: ParsedLine, number: int, text: str) -> None:
        line = self._in_context(parsed)
        self._count(line)
        is_final = self._is_final(line)
        for value in line.values:
            key = value.label, self._counts["fold"]
            printed = self._printed.get(key) or self._start(key, line)
            printed.note(value, number, text if self._keeps_texts else "")
            printed.marks.add(line.best)
            self._add(printed, value.number, line, number, is_final)

    def _in_context(self, line: ParsedLine) -> ParsedLine:
        """Return a line with what those before it add to its meaning."""
        line = self._heading.over(line, self._counts["epoch"])
        is_held_out = any(each.label.heading in HELD_OUT for each in line.values)
        if is_held_out and line.totals.get("step", math.inf) < self._counts["step"]:
            counts = dict(line.counts)  # Training is past that total, so these count batches.
            return line._replace(progress=(counts.pop("step"), line.totals["step"]), counts=counts)
        return line

    def _is_final(self, line: ParsedLine) -> bool:
        """Return whether a line is other than of a bar or an evaluation on its way."""
        if line.progress is None:
            return True
        return bool(line.progress[0]) if line.is_bar else self._batches.is_last(*line.progress)

    def _count(self, line: ParsedLine) -> None:
        """Move the counts on. Only the lines that have done so may also set them back."""
        if not line.counts or line.words.startswith("from") or "best" in line.words:
            return
        self._is_vague = line.is_vague if "step" in line.counts else self._is_vague
        for counter, count in line.counts.items():
            if not count <= self._counts[counter]:
                self._movers.add(line.words if len(self._movers) < 100 else "")
                self._ending, self._is_at_end = "", count == line.totals.get(counter)
            if count <= 1 or line.words in self._movers:
                self._counts[counter] = count

    def _start(self, key: tuple[Label, float], line: ParsedLine) -> _Printed:
        if len(self._printed) >= MAX_PRINTED_NAMES:
            by_size = sorted(self._printed.items(), key=lambda entry: len(entry[1].numbers))
            self._printed = dict(by_size[MAX_PRINTED_NAMES // 2 :])
        totals = {counter: line.totals.get(counter, math.nan) for counter in line.counts}
        self._printed[key] = _Printed(totals=totals, is_vague=self._is_vague, is_bar=line.is_bar)
        if line.progress and not (line.is_bar or line.is_meter or line.progress[1] <= 1):
            self._printed[key].is_batch = _MEANS.isdisjoint(key[0].name.split("_"))
        return self._printed[key]

    def _add(
        self, printed: _Printed, value: float, line: ParsedLine, at: int, is_final: bool
    ) -> None:
        step, epoch = (line.counts.get(each, self._counts[each]) for each in ("step", "epoch"))
        numbers = printed.numbers
        printed.has_final |= is_final
        if printed.fault or (not is_final and (line.is_bar or line.is_meter)):
            printed.unfinished = value, step, epoch, at
            return
        if line.is_bar and numbers and not numbers[-2] < epoch and not numbers[-3] < step:
            is_redrawn = numbers[-1] == at or (
                numbers[-2] == epoch and numbers[-1] <= self._interrupted
            )
            del numbers[len(numbers) - 4 * is_redrawn :]
        numbers.extend((value, step, epoch, at))
        self._size += 1
        if self._size > MAX_PRINTED_VALUES:
            longest = max(self._printed.values(), key=lambda each: len(each.numbers))
            longest.numbers, longest.fault = array("d"), _TOO_MANY
            self._size = sum(len(each.numbers) for each in self._printed.values()) // 4

    def log(self, metric: str, last_line: str = "") -> Log:
        """Return what was printed so far. `metric` names a pattern's unnamed group.

        `last_line` is one that the text ends in, without a line break.
        """
        found, folds = [], {number for _, number in self._printed} - {-1}
        trained = {
            printed.totals.get("step")
            for (label, _), printed in self._printed.items()
            if HELD_OUT.isdisjoint((label.heading, *splits_of(label.name)))
        }
        for (label, number), printed in self._printed.items():
            kind = f"fold{number:.0f}-" * (len(folds) > 1 and number >= 0) + label.kind
            series = printed.series(Label(label.name or metric, label.heading, kind.strip("-")))
            if last_line.endswith(printed.last_cell or "\n") and self.line in printed.numbers[-1:]:
                series.last_cell = printed.last_cell
            series.doubt = series.doubt or self._doubt(label, printed, trained).format(label.name)
            found.append(series)
        _count_by_spare_counters(found)
        found.sort(key=lambda each: (bool(each.fault), not _is_counted(each)))
        names = [each.full_name for each in found]
        if any(_is_counted(each) and len(each.points.values) > 1 for each in found):
            # What comes before the count begins is a setting, or of the untrained model.
            found = [each for each in found if _is_counted(each) or each.is_called(metric)]
            for series in filterfalse(_is_counted, found):
                series.role, series.doubt = "aside", f"{metric} is printed only before training."
        return Log(PRINTED, [], found, [], names, self._ending, PRINTED)

    def _doubt(self, label: Label, printed: _Printed, trained: Collection[float | None]) -> str:
        """Return why values may not be the score, or "". `trained` has training's step totals."""
        if printed.fault or not printed.numbers:
            return ""
        is_marked = "" not in printed.marks and "best" not in label.short_name
        if printed.marks == {"remark"} and not printed.totals:  # Other lines count for it.
            last = [self._counts["step"], self._counts["epoch"]]
            is_marked &= not np.array_equal(printed.numbers[-3:-1], last, equal_nan=True)
        if is_marked and doubts.is_only_best(printed.points(), printed.marks, self._counts):
            return doubts.ONLY_BEST
        total, is_batch = printed.totals.get("step", 0), printed.is_batch
        if total > 2 and splits_of(label.name) & HELD_OUT and self._ending != "crashed":
            has_own_total = printed.is_vague and total not in trained
            is_batch |= doubts.counts_batches(printed.points(), has_own_total)
        return doubts.ONE_BATCH if is_batch and doubts.is_once_per_count(printed.points()) else ""


def _count_by_spare_counters(found: Sequence[Series]) -> None:
    """Place the values that have no count by a rising number in their lines, such as `it 100`."""
    for counter in found:
        counts, field = counter.points.values, _SPARE_COUNTERS.get(fold(counter.name))
        if field and len(counts) > 1 and (np.diff(counts) > 0).all():
            for series in filterfalse(_is_counted, found):
                if np.isin(series.points.lines, counter.points.lines).all():
                    at = counter.points.lines.searchsorted(series.points.lines)
                    series.points = series.points._replace(**{field: counts[at]})


def _is_counted(series: Series) -> bool:
    return bool(np.isfinite(series.points.steps).any() or np.isfinite(series.points.epochs).any())
