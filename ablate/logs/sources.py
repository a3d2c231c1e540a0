"""The runs that the patterns and files of `source=` hold."""

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from ablate.errors import InputError, naming
from ablate.logs.formats import LIMITS, kind_of
from ablate.logs.json_files import read_json
from ablate.logs.log import FoundRun, Log, MetricNotFound, check_size
from ablate.logs.many import holds_many, log_of, runs_in
from ablate.logs.paths import FIELDS, Match, Query, files_under, find_matches
from ablate.logs.printed import LinePattern
from ablate.logs.run import Search
from ablate.logs.table import Table, read_table

_FIX = "Name one run's log in the pattern, as in logs/{variant}/seed{seed}/metrics.csv."


def read_runs(sources: Sequence[str], query: Query) -> Iterator[FoundRun]:
    if query.pattern is not None:
        LinePattern(query.pattern)
    matches = [(source, each) for source in dict.fromkeys(sources) for each in find_matches(source)]
    for path in (path for _, each in matches for path in each.paths if path.is_file()):
        kind = None
        with suppress(InputError, OSError):  # Any other fault costs only its own run.
            kind = kind_of(path, query.wanted(""))
        if kind in LIMITS:
            with naming(path):
                check_size(path, LIMITS[kind])
    for source, each in matches:
        yield from _runs_of(each, query, is_literal=each.paths == [Path(source).expanduser()])


def _runs_of(match: Match, query: Query, *, is_literal: bool) -> Iterator[FoundRun]:
    """A fault in one run's log leaves that run out. One in a table of many runs is an error."""
    fields, paths, _ = match
    variant, task, seed = (fields.get(field, "") for field in FIELDS)
    path = paths[0] if len(paths) == 1 else Path(os.path.commonpath(paths))
    log: Log | InputError
    try:
        with naming(path):
            table, writer = _as_table(path, query)
    except InputError as error:
        if not variant:
            raise
        yield FoundRun(variant, task, seed, str(path), InputError(str(error)))
        return
    with naming(path):
        if table is not None and holds_many(table, fields, query):
            yield from runs_in(table, path, writer, fields, query)
            return
    if not variant and not is_literal:
        raise InputError(f"Nothing says which variant {path} is. Put {{variant}} in the pattern.")
    try:
        with naming(path) if table else nullcontext():
            log = (
                log_of(table, path, query.wanted(task), writer) if table else _search(match, query)
            )
    except MetricNotFound as error:
        log = MetricNotFound(str(error), error.found)
    except InputError as error:
        log = InputError(str(error))  # A copy, since its traceback holds the whole file.
    yield FoundRun(variant or str(path).removesuffix(path.suffix), task, seed, str(path), log)


def _search(match: Match, query: Query) -> Log:
    fields, paths, lacks = match
    if lacks:
        raise MetricNotFound(f"{paths[0]} has no {lacks}.")
    wanted = query.wanted(fields.get("task", ""), is_named=not any(p.is_dir() for p in paths))
    with naming(paths[0]):
        files = [file for path in paths for file in files_under(path)]
    return Search(wanted, Path(), _FIX).log_of(files)


def _as_table(path: Path, query: Query) -> tuple[Table | None, str]:
    wanted = query.wanted("")
    try:
        kind = kind_of(path, wanted) if path.is_file() else None
        if kind == "table":
            return read_table(path, [wanted.metric, *query.columns.values(), *FIELDS]), ""
        return read_json(path) if kind == "json" else (None, "")
    except OSError as error:
        raise InputError(f"{error.strerror}.") from None
