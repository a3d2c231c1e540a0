"""A `Candidate` for a run's score: whether two agree, where one stands, and how to ask for one."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

import numpy as np

from ablate.logs.axis import Axis, Reading
from ablate.logs.curves import EVENTS, PRINTED, Floats, Log, Question, Series, Wanted
from ablate.logs.stream import without_colours

LINES_PER_FILE = 2**32  # The lines of a log's second file are counted from here, and so on.
_QUOTED = 160  # characters of a line
_MOST_SHOWN = 8
_FIGURE = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class Candidate:
    """One reading of one series of one log."""

    log: Log
    series: Series
    axis: Axis
    reading: Reading
    members: Sequence[Series] = ()  # if it is made of several series, of which it names the last

    def repeats(self, fuller: "Candidate") -> bool:
        """Return whether this holds nothing but values of `fuller`, perhaps rounded."""
        ours, theirs = self.reading.points, fuller.reading.points
        # Percent and fraction are the same score, but a curve is never rescaled.
        may_scale = self.log.writer == PRINTED or len(ours.values) == 1
        may_scale &= max(abs(ours.values[-1]), abs(theirs.values[-1])) > 1
        for scale in (1, 100, 0.01) if may_scale and self.series is not fuller.series else (1,):
            values = theirs.values * scale
            slack = np.maximum(rounding(ours.values, self.series.decimals), fuller._slack() * scale)
            if self.series.role == "checkpoint":
                return bool(are_close(ours.values, values[: len(slack)], slack).all())
            if are_close(ours.values[-1], values[-1], slack[-1]):
                if self.series.role == "bar" and self.series is not fuller.series:
                    return True
                rest = iter(values.tolist())
                pairs = zip(ours.values.tolist(), slack.tolist(), strict=True)
                if all(any(abs(v - x) <= s or v != v or v == x for x in rest) for v, s in pairs):
                    return True
            if self.series is not fuller.series and self.axis.unit == fuller.axis.unit:
                _, here, there = np.intersect1d(ours.steps, theirs.steps, return_indices=True)
                is_part = len(here) == len(slack) and ours.steps[-1] > 0
                if is_part and are_close(ours.values, values[there], slack).all():
                    return True
        return False

    def take_digits_of(self, copy: "Candidate") -> None:
        """Replace a last value that was rounded in print by the exact one of an agreeing `copy`."""
        ours, exact = self.reading.points.values, copy.reading.points.values[-1]
        is_exact = copy.log.writer not in (PRINTED, EVENTS) and copy.series.role != "checkpoint"
        if (
            is_exact
            and len(copy.reading.points.values) == 1
            and abs(ours[-1] - exact) < self._slack()
        ):
            ours[-1] = exact

    def _slack(self) -> float:
        """Return how far all of this candidate's values may have been rounded in print."""
        if self.series.decimals is None:
            return 0.0
        return float(rounding(self.reading.points.values, self.series.decimals).min())

    def fullness(self) -> tuple[float, bool, bool, bool]:
        """Return a sort key: the most values first, then the most digits, then no doubt."""
        size, writer = float(len(self.reading.points.values)), self.log.writer
        size = min(size, 1.5) if self.series.role == "bar" else size  # fuller only than a summary
        return -size, writer == PRINTED, writer == EVENTS, bool(self.series.doubt)

    def citation(self) -> "Citation":
        files = [] if self.log.writer == EVENTS else self.log.files
        names = [self.log.place] if len(files) < 2 else list(map(str, files))
        values, steps, _, lines = self.reading.points
        lines = lines if self.log.has_lines else lines - lines % LINES_PER_FILE
        what = f"{self.series.full_name} at {self.axis.unit}"
        is_mean = self.reading.answer == "mean"
        return Citation(names, files, self.series.texts, what, is_mean, values, steps, lines)


def rounding(values: Floats, decimals: int | None) -> Floats:
    """Return how far each value may lie from the number that it was rounded from."""
    is_small = np.abs(values) < 10
    fewest = np.where(is_small, 3, 1) if decimals is None else np.maximum(decimals, 2 * is_small)
    slack = np.zeros(len(values))
    for digits in range(9, -1, -1):
        slack[(values.round(digits) == values) & (digits >= fewest)] = 0.5 * 10.0**-digits
    # Loggers also keep just five digits, or single precision.
    return np.asarray(slack + 5e-5 * np.nan_to_num(np.abs(values), posinf=0))


def are_close(one: Floats, other: Floats, slack: Floats) -> Floats:
    return np.asarray(np.isclose(one, other, rtol=0, atol=slack, equal_nan=True))


@dataclass(frozen=True)
class Citation:
    """Gives the source of a curve's nth value. It keeps no text that is still in a file."""

    names: list[str]
    files: list[Path]
    texts: Mapping[int, str]
    what: str
    is_mean: bool
    values: Floats
    steps: Floats
    lines: Floats

    def __call__(self, at: int) -> str:
        value = float(self.values[at])
        part, line = divmod(int(np.nan_to_num(self.lines[at])), LINES_PER_FILE)
        text = self.texts.get(line, "")
        if self.files and not text and not np.isnan(self.lines[at]):
            with suppress(OSError):
                line, text = _line_with(self.files[part], line, value)
        told = f"{self.what} {self.steps[at]:.0f} is {value:.7g}"
        source = _around(text, value) or told
        place = f"{self.names[part]}:{line}" if line else self.names[part]
        return f"{place} and before: the mean {told}" if self.is_mean else f"{place}: {source}"


def _line_with(path: Path, line: int, value: float) -> tuple[int, str]:
    """Return a file's `line` and its text. For line 0, that is the last one that holds `value`."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
        if line:
            return line, next(islice(file, line - 1, None), "")
        digits = repr(value)[:6].removesuffix(".0")
        lines = (each for each in enumerate(file, start=1) if digits in each[1])
        return max((each for each in lines if _end_of(value, each[1])), default=(0, ""))


def _end_of(value: float, text: str) -> int:
    return max((m.end() for m in _FIGURE.finditer(text) if float(m[0]) == value), default=0)


def _around(text: str, value: float) -> str:
    """Return a line as it was shown, cut down to the part that holds `value`."""
    states = without_colours(text).strip().split("\r")
    text = " ".join(max(reversed(states), key=lambda each: _end_of(value, each) > 0).split())
    start = max(0, min((_end_of(value, text) or len(text)) + 20, len(text)) - _QUOTED)
    end = start + _QUOTED
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))


def labels(log: Log, series: Series) -> list[str]:
    """Return what `read.take` may call a series: its file, each of its folders, and its lines."""
    *folders, name = log.place.split("/")
    words = "-".join(filter(None, (series.kind, series.heading, series.name)))
    parts = [
        name,
        *(f"{folder}/" for folder in reversed(folders)),
        re.sub(r"\d+-", "-", words),
        words,
    ]
    return [re.sub(r"[^\w.@+/-]+", "-", part) for part in parts]


def is_picked(log: Log, series: Series, answers: Sequence[str]) -> bool:
    own = labels(log, series)
    return all(any(fnmatchcase(label, answer) for label in own) for answer in answers)


def family(log: Log, series: Series) -> str:
    """Return what the series of folds or ranks have in common: their labels, less the numbers."""
    return re.sub(r"\d+", "", repr(labels(log, series)))


def _answers(one: Candidate, pool: Sequence[tuple[Log, Series]]) -> list[str]:
    """Return the fewest answers that pick a candidate, worded to fit other runs too."""
    own = labels(one.log, one.series)
    # A file's name may begin with the run's, and numbers in a path may be seeds or times.
    general = [
        re.sub(r"\d+", "*", label) for label in (re.sub(r"^.*(?=_\D)", "*", own[0]), *own[:-2])
    ]
    options = [[], *([label] for label in (*general, own[-1], *own))]
    options += [[label, last] for last in own[-2:] for label in general]
    meant = {*one.members} or {one.series}
    fitting = (
        each for each in options if {s for log, s in pool if is_picked(log, s, each)} == meant
    )
    ways = {one.reading.answer, "anyway" if one.series.doubt else ""} - {"", "mean"}
    return [*next(fitting, [] if one.members else own), *sorted(ways)]


def question(
    metric: str,
    candidates: Sequence[Candidate],
    pool: Sequence[tuple[Log, Series]],
    wanted: Wanted,
    reason: str = "",
) -> Question:
    """Return the error that shows each candidate for `metric`, and the setting that picks it."""
    if len(candidates) > _MOST_SHOWN:
        candidates = [*candidates[: _MOST_SHOWN - 4], *candidates[-4:]]
    scope = "" if metric == wanted.metric else re.sub(r"\W+", "_", metric) + ":"
    rows = [f"{reason or f'{metric} could be any of these.'} Add the setting of the one you mean:"]
    for each in candidates:
        values, answer = each.reading.points.values, each.reading.answer
        answers = [scope + one for one in _answers(each, pool)]
        taken = [one if one.isascii() else f'"{one}"' for one in (*wanted.take, *answers)]
        listing = taken[0] if len(taken) == 1 else f"[{','.join(taken)}]"
        settings = [f"read.take={listing}"] * bool(answers)
        settings += ["task.folds=mean"] * (answer == "mean")
        count = f", the last of {len(values):,} values" * (len(values) > 1)
        rows += [f"  {values[-1]:.6g}{count}: {each.citation()(-1)}"]
        rows += [f"      {shlex.join(settings)}"]
    return Question("\n".join(rows))
