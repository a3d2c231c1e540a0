"""Which log speaks for a run, when several have its metric."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ablate.errors import InputError
from ablate.logs import events
from ablate.logs.json_files import TRAINER_STATE
from ablate.logs.log import Floats, Log, Points, Reading


class Candidate(NamedTuple):
    reading: Reading
    name: str  # of the metric, as this reading spells it

    def span(self) -> tuple[float, float]:
        _, steps, epochs = self.reading.series[self.name]
        counts = np.nan_to_num(steps if np.isfinite(steps).any() else epochs)
        return float(counts.min()), float(counts.max())


def without_copies(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Keep the latest trainer state, and join the logs that a resumed run left side by side."""
    groups: dict[tuple[object, ...], list[Candidate]] = defaultdict(list)
    for place, candidate in enumerate(candidates):
        writer, path = candidate.reading.writer, candidate.reading.files[0]
        folder = path.parent
        if writer == TRAINER_STATE:
            is_checkpoint = re.fullmatch(r"checkpoint-\d+", folder.name)
            groups[writer, folder.parent if is_checkpoint else folder].append(candidate)
        elif re.fullmatch(r"version_\d+|[A-Z][a-z]{2}\d\d_\d\d-.*|\d{8}-\d{6}", folder.name):
            name = "" if writer == events.WRITER else path.name
            groups[name, folder.parent, candidate.name].append(candidate)
        else:
            groups[place,].append(candidate)
    kept = []
    for group in groups.values():
        if group[0].reading.writer == TRAINER_STATE:
            kept.append(max(group, key=_progress))
        else:
            kept += _joined(sorted(group, key=Candidate.span))
    return kept


def _progress(state: Candidate) -> tuple[float, int]:
    series = state.reading.series.values()
    last = max(float(np.nan_to_num(points.steps).max()) for points in series)
    return last, sum(len(points.values) for points in series)


def _joined(parts: list[Candidate]) -> list[Candidate]:
    if len(parts) == 1 or len({part.span()[0] for part in parts}) < len(parts):
        return parts  # Logs that begin at the same step are different runs.
    pieces: dict[str, list[Points]] = defaultdict(list)
    for part in parts:
        for name, points in part.reading.series.items():
            pieces[name].append(points)
    series = {
        name: Points(*map(np.concatenate, zip(*each, strict=True))) for name, each in pieces.items()
    }
    files = [path for part in parts for path in part.reading.files]
    notices = [notice for part in parts for notice in part.reading.notices]
    notices.append("Logs that continue one another are joined.")
    return [Candidate(Reading(parts[0].reading.writer, files, series, notices), parts[0].name)]


def choose(logs: Sequence[Log], metric: str, fix: str) -> Log:
    """A curve beats a final score. Logs of one kind must agree, and the fullest is taken."""
    curves = [log for log in logs if log.metrics[metric].steps[-1] > 0]
    rivals = curves or logs
    # Events hold fewer digits than text does.
    best = max(
        rivals,
        key=lambda log: (len(log.metrics[metric].steps), not log.origin.endswith(events.WRITER)),
    )
    last = best.metrics[metric].values[-1:]
    for log in logs:
        if log is best or _agree(best, log, metric):
            continue
        if any(log is rival for rival in rivals):
            raise InputError(f"{best.origin}, and {log.origin}, disagree on {metric}. {fix}")
        if not _are_close(last, log.metrics[metric].values):
            best.notices.append(f"{log.origin}, gives another {metric}. The curve's is used.")
    return best


def _agree(fullest: Log, other: Log, metric: str) -> bool:
    """Two loggers of one run may count differently, and one may log less often."""
    ours, theirs = fullest.metrics[metric], other.metrics[metric]
    if len(ours.values) == len(theirs.values) and _are_close(ours.values, theirs.values):
        return True
    if len(theirs.values) == 1 and _are_close(ours.values[-1:], theirs.values):
        return True
    _, here, there = np.intersect1d(ours.steps, theirs.steps, return_indices=True)
    is_part = len(there) == len(theirs.steps) and theirs.steps[-1] > 0
    return is_part and _are_close(ours.values[here], theirs.values[there])


def _are_close(one: Floats, other: Floats) -> bool:
    return bool(np.allclose(one, other, rtol=1e-5, atol=1e-12, equal_nan=True))
