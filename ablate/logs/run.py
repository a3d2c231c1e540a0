"""From all that one run wrote and printed to the log that has its metric."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ablate.errors import InputError, naming
from ablate.logs.axis import as_log, has_counter
from ablate.logs.choice import Candidate, choose, without_copies
from ablate.logs.events import read_events
from ablate.logs.formats import Kind, kind_of, read_file
from ablate.logs.log import Log, MetricNotFound, Reading, Wanted
from ablate.logs.names import COUNTERS, find_name, fold
from ablate.logs.printed import WRITER as PRINTED
from ablate.logs.printed import PrintedLines


def read_run(
    files: Iterable[Path],
    metric: str,
    root: Path,
    *,
    printed: PrintedLines | None = None,
    is_named: bool = False,
) -> Log:
    """Return the log that has `metric`: a logger's file, or else printed lines, or a text file.

    Where `printed` has a pattern, only lines of text are read. `is_named` says that the user named
    the files, so that they come first and a fault in one is an error.
    """
    wanted = Wanted(metric, pattern=printed.pattern if printed else None, is_named=is_named)
    return Search(wanted, root, "Name one with `read: {file: ...}`.").log_of(files, printed)


class Search:
    """The search for one run's log. `fix` tells the user how to choose between two."""

    def __init__(self, wanted: Wanted, root: Path, fix: str) -> None:
        self._wanted, self._root, self._fix = wanted, root, fix
        self._found: dict[str, list[str]] = defaultdict(list)
        self._faults: list[str] = []

    def log_of(self, files: Iterable[Path], printed: PrintedLines | None = None) -> Log:
        paths = sorted(set(files))
        self._wanted = replace(self._wanted, is_only_file=self._wanted.is_named and len(paths) == 1)
        kinds: dict[Path, Kind] = {}
        for path in paths:
            with self._guard(self._shown(path)):
                if (kind := kind_of(path, self._wanted)) and path.is_file():
                    kinds[path] = kind
        texts = {path: kind for path, kind in kinds.items() if kind == "text"}
        loggers = {path: kind for path, kind in kinds.items() if kind != "text"}
        sources: list[Callable[[], Log | None]] = [
            lambda: None if self._wanted.pattern else self._from_files(loggers),
            lambda: self._from_printed(printed),
        ]
        sources.insert(1 if self._wanted.is_named else 2, lambda: self._from_files(texts))
        for source in sources:
            if (log := source()) is not None:
                log.notices.extend(f for f in self._faults if self._wanted.metric in f)
                return log
        if self._wanted.pattern and not any(self._found.values()):
            self._faults.insert(0, "The pattern matches no line.")
        raise MetricNotFound.among(self._wanted.metric, self._found, self._faults)

    def _from_printed(self, printed: PrintedLines | None) -> Log | None:
        if printed is None:
            return None
        metric = self._wanted.metric
        with naming(PRINTED):
            reading = printed.reading(metric)
            if metric in reading.series:
                return as_log(reading, metric, metric, PRINTED)
        self._found[PRINTED] += reading.unread
        return None

    def _from_files(self, kinds: Mapping[Path, Kind]) -> Log | None:
        readings: list[Reading] = []
        if events := [path for path, kind in kinds.items() if kind == "events"]:
            with self._guard(self._place(events)):
                readings += read_events(events)
        for path, kind in kinds.items():
            if kind != "events":
                with self._guard(self._shown(path)):
                    readings += read_file(path, kind, self._wanted)
        candidates = [each for reading in readings for each in self._candidates(reading)]
        logs = []
        for reading, name in without_copies(candidates):
            place = self._place(reading.files)
            with self._guard(place):
                origin = f"{place}, as {reading.writer}"
                logs.append(as_log(reading, name, self._wanted.metric, origin, self._wanted.keeps))
        return choose(logs, self._wanted.metric, self._fix) if logs else None

    def _candidates(self, reading: Reading) -> Iterator[Candidate]:
        place, metric = self._place(reading.files), self._wanted.metric
        with naming(place):
            name = find_name(metric, reading.series) if metric else None
        if name is None:
            names = [*reading.series, *reading.unread]
            self._found[place] += [each for each in names if fold(each) not in COUNTERS]
            return
        points = reading.series[name]
        is_curve = has_counter(points) or len(points.values) == 1 or reading.writer == PRINTED
        if is_curve or self._wanted.is_named:
            yield Candidate(reading, name)
        else:  # It may as well hold a value for each example.
            self._faults.append(f"{place} has {metric} but no step, so it is read only if named.")

    @contextmanager
    def _guard(self, place: str) -> Iterator[None]:
        """A fault in a file that the user named is an error. Any other is only remembered."""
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
