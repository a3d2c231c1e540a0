"""The table of log formats, and the search among all that a run wrote for its metric's curve."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ablate.errors import InputError, naming
from ablate.logs.axis import Candidate, as_curve, choose, has_counter, without_copies
from ablate.logs.curves import (
    COUNTERS,
    HEAD_BYTES,
    MIB,
    Curve,
    CurveSource,
    Log,
    MetricNotFound,
    Wanted,
    find_name,
    fold,
)
from ablate.logs.events import EventsSource
from ablate.logs.mlflow import MlflowSource
from ablate.logs.printed import PRINTED, PrintedLines, TextSource
from ablate.logs.tables import CsvSource, JsonLinesSource, JsonSource

# Where a file's content has to tell its format, the first that fits is taken.
FORMATS: tuple[type[CurveSource], ...] = (
    EventsSource,
    MlflowSource,
    JsonSource,
    JsonLinesSource,
    CsvSource,
    TextSource,
)
_SETTINGS = re.compile(r"(config|args|params|settings|options|tokenizer|vocab|metadata)$")


def format_of(path: Path, wanted: Wanted) -> type[CurveSource] | None:
    """Return the source that reads this file, or None if it is no log."""
    if by_name := next((each for each in FORMATS if each.owns_name(path)), None):
        return by_name
    by_suffix = next((each for each in FORMATS if path.suffix.lower() in each.suffixes), None)
    if not wanted.is_named and (by_suffix is None or _SETTINGS.search(path.stem.lower())):
        return None
    if wanted.pattern is not None and (wanted.is_named or by_suffix is TextSource):
        return TextSource
    if by_suffix not in (None, TextSource):
        return by_suffix
    head = _head(path)  # Keras's CSV is often called training.log, and JSON lines log.txt.
    for each in FORMATS:
        if each.is_binary == ("\0" in head[:1000]) and each.fits(head, wanted):
            return each
    if wanted.is_only_file:
        raise InputError("it is not UTF-8 text, nor a known kind of log. Name another file.")
    return None


def _head(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES).decode("utf-8-sig", "replace")


def read_run(
    files: Iterable[Path],
    metric: str,
    root: Path,
    *,
    printed: PrintedLines | None = None,
    is_named: bool = False,
) -> Curve:
    """Return a run's curve of `metric`, from a logger's file, or printed lines, or a text file.

    Where `printed` has a pattern, only lines of text are read. `is_named` says that the user named
    the files, so that they come first and a fault in one is an error.
    """
    wanted = Wanted(metric, pattern=printed.pattern if printed else None, is_named=is_named)
    return CurveSearch(wanted, root, "Name one with `read: {file: ...}`.").curve_of(files, printed)


class CurveSearch:
    """The search for one run's curve. `fix` tells the user how to choose between two logs."""

    def __init__(self, wanted: Wanted, root: Path, fix: str) -> None:
        self._wanted, self._root, self._fix = wanted, root, fix
        self._found: dict[str, list[str]] = defaultdict(list)
        self._faults: list[str] = []

    def curve_of(self, files: Iterable[Path], printed: PrintedLines | None = None) -> Curve:
        paths = sorted(set(files))
        self._wanted = replace(self._wanted, is_only_file=self._wanted.is_named and len(paths) == 1)
        kinds: dict[Path, type[CurveSource]] = {}
        for path in paths:
            with self._guard(self._shown(path)):
                if (kind := format_of(path, self._wanted)) and path.is_file():
                    kinds[path] = kind
        texts = {path: kind for path, kind in kinds.items() if kind is TextSource}
        loggers = {path: kind for path, kind in kinds.items() if kind is not TextSource}
        curve = None if self._wanted.pattern else self._from_files(loggers)
        if self._wanted.is_named:
            curve = curve or self._from_files(texts) or self._from_printed(printed)
        else:
            curve = curve or self._from_printed(printed) or self._from_files(texts)
        if curve:
            curve.notices.extend(f for f in self._faults if self._wanted.metric in f)
            return curve
        if self._wanted.pattern and not any(self._found.values()):
            self._faults.insert(0, "The pattern matches no line.")
        raise MetricNotFound.among(self._wanted.metric, self._found, self._faults)

    def _from_printed(self, printed: PrintedLines | None) -> Curve | None:
        if printed is None:
            return None
        metric = self._wanted.metric
        with naming(PRINTED):
            log = printed.log(metric)
            if metric in log.series:
                return as_curve(log, metric, metric, PRINTED)
        self._found[PRINTED] += log.unread
        return None

    def _from_files(self, kinds: Mapping[Path, type[CurveSource]]) -> Curve | None:
        groups: dict[tuple[type[CurveSource], Path | None], list[Path]] = defaultdict(list)
        for path in sorted(kinds, key=lambda path: not kinds[path].joins_files):
            groups[kinds[path], None if kinds[path].joins_files else path].append(path)
        logs: list[Log] = []
        for (kind, _), files in groups.items():
            with self._guard(self._place(files)):
                # Large files of predictions or data are ruled out by their beginning.
                is_read = self._wanted.is_named or files[0].stat().st_size <= MIB
                if is_read or kind.may_be_log(_head(files[0]), self._wanted):
                    logs += kind(files, self._wanted).read()
        candidates = [each for log in logs for each in self._candidates(log)]
        curves = []
        for log, name in without_copies(candidates):
            place = self._place(log.files)
            with self._guard(place):
                origin = f"{place}, as {log.writer}"
                curves.append(as_curve(log, name, self._wanted.metric, origin, self._wanted.keeps))
        return choose(curves, self._wanted.metric, self._fix) if curves else None

    def _candidates(self, log: Log) -> Iterator[Candidate]:
        place, metric = self._place(log.files), self._wanted.metric
        with naming(place):
            name = find_name(metric, log.series) if metric else None
        if name is None:
            names = [*log.series, *log.unread]
            self._found[place] += [each for each in names if fold(each) not in COUNTERS]
            return
        points = log.series[name]
        is_curve = has_counter(points) or len(points.values) == 1 or log.writer == PRINTED
        if is_curve or self._wanted.is_named:
            yield Candidate(log, name)
        else:  # It may as well hold a value for each example.
            self._faults.append(f"{place} has {metric} but no step, so it is read only if named.")

    @contextmanager
    def _guard(self, place: str) -> Iterator[None]:
        """Catch a read error at `place`: raise it if the user named the file, else record it."""
        try:
            yield
        except (InputError, OSError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
            if self._wanted.is_named:
                raise InputError(f"{place}: {cause}") from None
            self._faults.append(f"{place}: {cause}")

    def _place(self, files: Sequence[Path]) -> str:
        return self._shown(files[0] if len(files) == 1 else Path(os.path.commonpath(files)))

    def _shown(self, path: Path) -> str:
        return str(path.relative_to(self._root) if path.is_relative_to(self._root) else path)
