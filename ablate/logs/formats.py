"""The table of log formats, and reading all that a run wrote."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ablate.errors import InputError
from ablate.logs.candidates import LINES_PER_FILE
from ablate.logs.choice import curve_of
from ablate.logs.curves import EVENTS, HEAD_BYTES, MIB, Curve, CurveSource, Log, Points, Wanted
from ablate.logs.doubts import doubt_training_folder
from ablate.logs.events import ATTEMPT, EventsSource
from ablate.logs.libraries import cleanrl, hugging_face, lightning, trackers, ultralytics
from ablate.logs.mlflow import MlflowSource
from ablate.logs.names import in_natural_order
from ablate.logs.tables import CsvSource, JsonLinesSource, JsonSource
from ablate.logs.text import TextSource

# Where a file's content has to tell its format, the first that fits is taken.
FORMATS: tuple[type[CurveSource], ...] = (
    EventsSource,
    MlflowSource,
    JsonSource,
    JsonLinesSource,
    CsvSource,
    TextSource,
)
Sources = dict[tuple[Path, ...], CurveSource]  # of a run that is still writing, by their files
_SETTINGS = re.compile(r"(config|args|params|settings|options|tokenizer|vocab|metadata)$")


def format_of(path: Path, wanted: Wanted) -> type[CurveSource] | None:
    """Return the source that reads this file, or None if it is no log."""
    if by_name := next((each for each in FORMATS if each.owns_name(path)), None):
        return by_name
    by_suffix = next((each for each in FORMATS if path.suffix.lower() in each.suffixes), None)
    if not wanted.is_named and (by_suffix is None or _SETTINGS.search(path.stem.lower())):
        return None
    if not wanted.is_named and trackers.is_internal(path):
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


def read_run(files: Iterable[Path], wanted: Wanted, root: Path) -> Curve:
    """Return the curve in a run's files, whose names are shown from `root`."""
    logs, faults = read_logs(files, wanted, root)
    return curve_of(logs, wanted, faults)


def read_logs(
    files: Iterable[Path],
    wanted: Wanted,
    root: Path,
    *printed: Log,
    sources: Sources | None = None,
) -> tuple[list[Log], list[str]]:
    """Return the logs in a run's files and `printed` lines, and why others could not be read.

    A fault in a file that the user named is raised. For a run that is still writing, pass the same
    `sources` each time: they are kept there, and polled for what is new.
    """
    paths = sorted(set(files), key=in_natural_order)
    wanted = replace(wanted, is_only_file=wanted.is_named and len(paths) == 1)
    faults: list[str] = []

    def place_of(group: Sequence[Path]) -> str:
        path = group[0] if len(group) == 1 else Path(os.path.commonpath(group))
        return str(path.relative_to(root) if path.is_relative_to(root) else path)

    @contextmanager
    def guard(group: Sequence[Path]) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
            faults.append(f"{place_of(group)}: {cause}")
            if wanted.is_named:
                raise InputError(faults[-1]) from None

    groups: dict[tuple[type[CurveSource], Path | None], list[Path]] = defaultdict(list)
    for path in paths:
        with guard([path]):
            kind = format_of(path, wanted)
            if (
                kind
                and path.is_file()
                and path.stat().st_size
                and (kind is TextSource or not wanted.pattern)
            ):
                groups[kind, None if kind.joins_files else path].append(path)
    logs: list[Log] = []
    for (kind, _), group in groups.items():
        with guard(group):
            # Large files of predictions or data are ruled out by their beginning.
            is_read = wanted.is_named or group[0].stat().st_size <= MIB
            if not (is_read or kind.may_be_log(_head(group[0]), wanted)):
                continue
            if sources is None:
                logs += kind(group, wanted).read()
                continue
            if type(source := sources.get(key := tuple(group))) is not kind:
                source = sources[key] = kind(group, wanted)  # Its first lines may have misled.
            source.poll()
            logs += source.logs()
    logs = _with_attempts_joined(logs)
    for log in logs:
        log.place = place_of(log.files)
        doubt_training_folder(log, wanted.metric)
    logs = amended([*logs, *printed])
    if wanted.pattern and not any(log.names() for log in logs):
        faults.insert(0, "The pattern matches no line.")
    return logs, faults


def amended(logs: list[Log]) -> list[Log]:
    """Return a run's logs, corrected by what is known of the libraries that wrote them."""
    for library in (cleanrl, lightning, ultralytics, trackers):
        library.amend(logs)
    return hugging_face.amend(logs)


def _with_attempts_joined(logs: Sequence[Log]) -> list[Log]:
    """Join logs such as `version_0/metrics.csv` and `version_1/metrics.csv`, as if in one file."""
    groups: dict[object, list[Log]] = defaultdict(list)
    for log in logs:
        folder, name = log.files[0].parent, log.files[0].name
        is_attempt = log.writer != EVENTS and log.series and ATTEMPT.fullmatch(folder.name)
        groups[(folder.parent, name) if is_attempt else log].append(log)
    for first, *later in groups.values():
        for log in later:
            known = {(each.full_name, each.kind): each for each in first.series}
            for series in log.series:
                lines = series.points.lines + len(first.files) * LINES_PER_FILE
                series.points = series.points._replace(lines=lines)
                if earlier := known.get((series.full_name, series.kind)):
                    series.points = Points.joined([earlier.points, series.points])
                    first.series.remove(earlier)
                first.series.append(series)
            first.files, first.ending = first.files + log.files, log.ending
            first.notices += [*log.notices, "Logs that continue one another are joined."]
    return [first for first, *_ in groups.values()]
