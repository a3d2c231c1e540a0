"""The rule that makes a run's curve of its logs: a whole name, and one candidate or a question."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache

import numpy as np

from ablate.config.goal import LOSSES
from ablate.errors import InputError
from ablate.logs import axis as axes
from ablate.logs.axis import READINGS, Axis, Reading, axis_of, mean_of, readings
from ablate.logs.candidates import Candidate, family, is_picked, labels, question
from ablate.logs.curves import (
    PRINTED,
    Curve,
    Ending,
    Log,
    MetricNotFound,
    Points,
    Question,
    Series,
    Trace,
    Wanted,
)
from ablate.logs.names import COUNTERS, EPOCHS, fold, is_other_metric

Pool = list[tuple[Log, Series]]


def curve_of(logs: Sequence[Log], wanted: Wanted, faults: Sequence[str] = ()) -> Curve:
    """Return the curve of the wanted metric in a run's logs, with the other metrics beside it.

    Raise a `Question` if several numbers could be the score, and `MetricNotFound` if none is.
    `faults` say why other logs of the run could not be read.
    """
    metric = wanted.metric
    ending = "finished" if wanted.has_ended else _ending(logs)
    try:
        score = _choose(logs, metric, wanted, faults)
    except MetricNotFound as error:
        if isinstance(error, Question) or not metric or ending in ("", "finished"):
            raise
        return Curve({}, "step", f"{logs[0].place}, as {logs[0].writer}", [str(error)], [], ending)
    log, series, axis = score.log, score.series, score.axis
    if series.role == "summary" and wanted.needs_curve:
        raise InputError(
            f"{log.place} holds only the last {metric}, and the scoring needs its curve. Log it "
            "at each evaluation, or score the last value."
        )
    beside = [
        each
        for each in logs
        if each.files == log.files and (each.writer == PRINTED) == (log.writer == PRINTED)
    ]
    if score.reading.answer == "curve":
        axis = axes.IN_ORDER
    elif axis is axes.UNCOUNTED:  # A final score fits any axis, so the curves beside it choose.
        every = (each for one in beside for each in one.series)
        axis = axis_of(max(every, key=lambda each: len(each.points.values), default=series))
    chosen = {metric: score, **dict(_others(beside, score, axis, wanted))}
    for name in (name for name in wanted.needed if name not in chosen):
        if _pool(logs, name):
            chosen[name] = other = _choose(logs, name, wanted)
            sizes = [len(each.reading.points.values) for each in (score, other)]
            if other.axis.unit != axis.unit and min(sizes) > 1:
                raise InputError(
                    f"{name} is logged by {other.axis.unit}, and {metric} by {axis.unit}. "
                    "Log them together."
                )
    traces = {name: _trace(each.reading.points) for name, each in chosen.items()}
    own = score.reading.points
    for name in (name for name in wanted.needed if name not in traces and fold(name) in EPOCHS):
        if np.isfinite(own.epochs).all():  # `task.x` names what a printed line only counts by.
            traces[name] = _trace(own._replace(values=own.epochs))
    notices = [score.axis.notice.format(metric), score.reading.notice.format(axis.unit)]
    cite = score.citation()
    return Curve(
        traces,
        axis.unit,
        f"{log.place}, as {log.writer}" if log.files else log.writer,
        [*log.notices, *series.notices, *filter(None, notices)],
        log.files,
        ending,
        [fault for fault in faults if metric in fault],
        {name: each.series.unit for name, each in chosen.items() if each.series.unit},
        replace(cite, steps=_shared(cite.steps), lines=_shared(cite.lines)),
    )


def _ending(logs: Sequence[Log]) -> Ending:
    """Return what the logs say of the run's end. Bad news counts before good."""
    endings = (log.ending for log in logs)
    return min(endings, key=("crashed", "running", "finished", "").index, default="")


def _trace(points: Points) -> Trace:
    return Trace(_shared(points.steps.astype(np.int64)), np.ascontiguousarray(points.values))


def _shared(counts: np.ndarray) -> np.ndarray:
    """Return one array for equal counts, since thousands of runs may have the same steps."""
    return np.frombuffer(_first_copy(counts.tobytes()), counts.dtype)


@lru_cache(maxsize=16)
def _first_copy(content: bytes) -> bytes:
    return content


def _answers_on(metric: str, wanted: Wanted) -> tuple[list[str], Wanted]:
    """Return the answers that name a series of `metric`, and `wanted` with those on its readings.

    An answer is about the scored metric, unless it begins with another's name, as `val_loss:last`.
    How to read repeated steps holds for all metrics.
    """
    named, general = [], []
    for scope, _, answer in (each.rpartition(":") for each in wanted.take):
        is_own = fold(scope or wanted.metric) == fold(metric)
        if any(fnmatchcase(answer, each) for each in (*READINGS, "all")):
            general += [answer] * (is_own or not scope)
        elif is_own:
            named.append(answer)
    return named, replace(wanted, take=general) if wanted.take else wanted


def _pool(logs: Sequence[Log], metric: str) -> Pool:
    """Return the series that are called `metric`."""
    pool = []
    for log in logs:
        called = [each for each in log.series if each.is_called(metric)]
        exact = [each for each in called if each.name == metric and log.writer != PRINTED]
        pool += [(log, each) for each in exact or called]
    return pool


def _choose(
    logs: Sequence[Log], metric: str, wanted: Wanted, faults: Sequence[str] = ()
) -> Candidate:
    """Return the one candidate for `metric`, or raise."""
    named, answered = _answers_on(metric, wanted)
    pool = _pool(logs, metric) if metric else []
    if pool and named and not (pool := [each for each in pool if is_picked(*each, named)]):
        faults = [f"No {metric} here fits read.take: {', '.join(named)}.", *faults]
    rivals = _rivals(pool, metric, named)
    every = _readings([each for each in rivals if not each[1].fault], answered)
    candidates = _distinct(every, answered)
    unclear = [f"{log.place}: {series.fault}" for log, series in rivals if series.fault]
    if not candidates:
        found: dict[str, list[str]] = defaultdict(list)
        for log in logs:
            found[log.place] += [name for name in log.names() if fold(name) not in COUNTERS]
        error = MetricNotFound.among(metric, found, [*unclear, *faults])
        if pool and not rivals and metric == wanted.metric:
            log, series = pool[-1]
            take = labels(log, series)[-1]
            hint = f"To score {series.full_name} as {metric}, add read.take={take}"
            error = MetricNotFound(f"{error} {hint}", error.found)
        raise InputError(str(error)) if unclear else error
    [first, *rest] = candidates
    if rest or unclear:
        reason = f"{unclear[0]} There is also another {metric}." if unclear else ""
        raise question(metric, [*candidates, *_unions(every)], pool, wanted, reason)
    if first.series.doubt and "anyway" not in answered.take:
        raise question(metric, [first], pool, wanted, first.series.doubt)
    return first


def _rivals(pool: Pool, metric: str, named: Sequence[str]) -> Pool:
    """Return the series that could be `metric`, of those that the answers `named` pick."""
    pool = _without_asides(pool)
    return pool if named or not all(is_other_metric(metric, s.heading) for _, s in pool) else []


def _without_asides(pool: Pool) -> Pool:
    """Leave out settings, which come before a curve, and each aside that another outdoes."""
    if len(pool) < 2:
        return pool
    curves = [each for each in pool if len(np.unique(axis_of(each[1]).place(each[1].points))) > 1]
    begins = {log: min(s.points.lines[0] for at, s in curves if at is log) for log, _ in curves}
    pool = [
        (log, series)
        for log, series in pool
        if (log, series) in curves
        or not max(series.points.lines[-1:], default=np.inf) < begins.get(log, 0)
    ]
    headings = {series.heading for _, series in pool if series.role != "aside"}
    outdone = {"", *headings} if headings else ()
    return [each for each in pool if each[1].role != "aside" or each[1].heading not in outdone]


def _readings(pool: Pool, wanted: Wanted, axis: Axis | None = None) -> list[Candidate]:
    found = []
    for log, series in pool:
        own = axis or axis_of(series)
        found += [Candidate(log, series, own, each) for each in readings(series, own, wanted)]
    return found


def _distinct(found: list[Candidate], wanted: Wanted) -> list[Candidate]:
    """Return the candidates, joined as the user said, less those that only repeat a fuller one."""
    if len(found) < 2:
        return found
    for union in _unions(found):
        if union.reading.answer in ("mean" if wanted.folds else None, *wanted.take):
            found = [*(each for each in found if each.series not in union.members), union]
    kept: list[Candidate] = []
    for each in sorted(found, key=Candidate.fullness):
        # A mean or a numbered curve is no copy of the values that it is made of, nor they of it.
        is_made = each.reading.answer in ("mean", "curve")
        twins = (
            other
            for other in kept
            if other.series is not each.series
            or not (is_made or other.reading.answer in ("mean", "curve"))
        )
        if (fuller := next(filter(each.repeats, twins), None)) is None:
            kept.append(each)
        else:
            fuller.take_digits_of(each)
    plain = [each for each in kept if each.reading.answer not in ("mean", "curve")]
    if len(plain) == 1 and all(each.series is plain[0].series for each in kept):
        return plain
    return [each for each in found if any(each is other for other in kept)]


def _unions(candidates: Sequence[Candidate]) -> Iterator[Candidate]:
    """Yield what several series make together: the mean of folds, or one curve in several words."""
    if len({id(each.series) for each in candidates}) < len(candidates):
        return
    families = defaultdict(list)
    for each in candidates:
        families[family(each.log, each.series)].append(each)
    for kin in (each for each in families.values() if len(each) > 1):
        mean = Reading(mean_of([each.reading.points for each in kin]), "mean")
        yield replace(kin[-1], reading=mean, members=[each.series for each in kin])
    points = Points.joined(each.reading.points for each in candidates)
    kinds = {(each.log, each.series.heading, each.axis.unit) for each in candidates}
    steps, order = np.unique(points.steps, return_index=True)
    if len(kinds) == 1 < len(families) and len(steps) == len(points.steps):
        merged, members = Reading(points.where(order), "all"), [c.series for c in candidates]
        yield replace(candidates[-1], reading=merged, members=members)


def _others(
    logs: Sequence[Log], score: Candidate, axis: Axis, wanted: Wanted
) -> Iterator[tuple[str, Candidate]]:
    """Yield the other metrics of the score's log that have just one reading on its axis."""
    pools: dict[str, Pool] = defaultdict(list)
    for log, series in [(each, series) for each in logs for series in each.series]:
        names = [name for name in wanted.needed if series.is_called(name)]
        if series is not score.series and not series.fault and fold(series.name) not in COUNTERS:
            is_kept = wanted.others is None and not names and not series.is_called(wanted.metric)
            full = next((n for n in LOSSES if fold(n) == fold(series.full_name)), series.full_name)
            names += [full] if is_kept else filter(series.is_called, wanted.others or ())
        for name in {*names} - {wanted.metric}:
            pools[name].append((log, series))
    for name, pool in pools.items():
        named, answered = _answers_on(name, wanted)
        pool = _rivals([each for each in pool if not named or is_picked(*each, named)], name, named)
        if wanted.folds and name in wanted.needed:
            continue  # Its folds may be in other logs.
        alike = [(log, series) for log, series in pool if series.kind == score.series.kind]
        is_final = axis is not axes.IN_ORDER and all(_is_final(series) for _, series in pool)
        with suppress(InputError):  # Only the scored metric has to make sense.
            found = _readings(alike or pool, answered, axes.UNCOUNTED if is_final else axis)
            found = _distinct(found, answered)
            sure = [each for each in found if "anyway" in answered.take or not each.series.doubt]
            if sure and (len(found) == 1 or (name in LOSSES and name not in wanted.needed)):
                # Divergence is judged by the loss that was written last.
                found = [each for each in sure if each.reading.answer != "mean"] or sure
                yield name, max(reversed(found), key=lambda each: each.reading.points.lines[-1])


def _is_final(series: Series) -> bool:
    return len(series.points.values) == 1 and axis_of(series) is axes.UNCOUNTED
