"""Reading the runs that `source=` names: a log for each, or many in one table or W&B export."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ablate.errors import InputError, naming
from ablate.logs.choice import curve_of
from ablate.logs.columns import read_columns, widened
from ablate.logs.curves import Curve, Ending, FoundRun, MetricNotFound, Question, Wanted
from ablate.logs.formats import FORMATS, amended, format_of, read_run
from ablate.logs.names import COUNTERS, EPOCHS, STEPS, first_of, fold, listed
from ablate.logs.paths import FIELDS, PathMatch, Query, files_under, find_matches, joined
from ablate.logs.pattern import LinePattern
from ablate.logs.tables import TableSource
from ablate.logs.text_table import TextTable

_USUAL_COLUMNS = {"variant": ["variant"], "task": ["task", "dataset"], "seed": ["seed"]}
_EXPORT = "a W&B export"
_FIX = "If they are different runs, tell them apart in source=, as in logs/{variant}/seed{seed}."


def read_runs(sources: Sequence[str], query: Query) -> Iterator[FoundRun]:
    """Yield every run in the files, folders and patterns of `sources`."""
    if query.pattern is not None:
        LinePattern(query.pattern)
    matches = [(source, each) for source in dict.fromkeys(sources) for each in find_matches(source)]
    for path in (path for _, each in matches for path in each.paths if path.is_file()):
        kind = None
        with suppress(InputError, OSError):  # Any other fault costs only its own run.
            if path.stat().st_size > min(each.max_bytes for each in FORMATS):
                kind = format_of(path, query.wanted(""))
        if kind:
            with naming(path):
                kind.check_size(path)
    for source, each in matches:
        yield from _runs_of(each, query, is_literal=each.paths == [Path(source).expanduser()])


def _runs_of(match: PathMatch, query: Query, *, is_literal: bool) -> Iterator[FoundRun]:
    """Yield the runs in one matched path. `is_literal` says that the path was not a pattern.

    An unreadable log gives a run that holds the error; an unreadable multi-run table raises.
    """
    fields, paths, _ = match
    variant, task, seed = (fields.get(field, "") for field in FIELDS)
    path = paths[0] if len(paths) == 1 else Path(os.path.commonpath(paths))
    curve: Curve | InputError
    try:
        with naming(path):
            table, writer, ending = _as_table(path, query)
    except InputError as error:
        if not variant:
            raise
        yield FoundRun(variant, task, seed, str(path), InputError(str(error)))
        return
    with naming(path):
        if table and _is_export(table):
            yield from _runs_in_export(table, path, fields, query)
            return
        if table and _holds_many(table, fields, query):
            yield from _runs_in(table, path, writer, fields, query)
            return
    if not variant and not is_literal:
        raise InputError(f"Nothing says which variant {path} is. Put {{variant}} in the pattern.")
    try:
        if table:
            curve = _curve_of(table, path, query.wanted(task), writer, ending)
        else:
            curve = _search(match, query)
    except Question as error:
        raise Question(f"{error}\n{_FIX}" if is_literal and path.is_dir() else str(error)) from None
    except MetricNotFound as error:
        curve = MetricNotFound(str(error), error.found)
    except InputError as error:
        curve = InputError(f"{path}: {error}" if table else str(error))  # without its traceback
    yield FoundRun(variant or str(path).removesuffix(path.suffix), task, seed, str(path), curve)


def _search(match: PathMatch, query: Query) -> Curve:
    fields, paths, lacks = match
    if lacks:
        raise MetricNotFound(f"{paths[0]} has no {lacks}.")
    wanted = query.wanted(fields.get("task", ""), is_named=not any(p.is_dir() for p in paths))
    with naming(paths[0]):
        files = [file for path in paths for file in files_under(path)]
    return read_run(files, wanted, Path())


def _as_table(path: Path, query: Query) -> tuple[TextTable | None, str, Ending]:
    """Return the file's table (None if it is none), its format's name and its run's end."""
    wanted = query.wanted("")
    try:
        kind = format_of(path, wanted) if path.is_file() and path.stat().st_size else None
        if kind is None or not issubclass(kind, TableSource):
            return None, "", ""
        source = kind([path], wanted)
        source.poll(is_finished=True)
        return *source.table([wanted.metric, *query.columns.values(), *FIELDS]), source.ending
    except OSError as error:
        raise InputError(f"{error.strerror}.") from None


def _holds_many(table: TextTable, known: Mapping[str, str], query: Query) -> bool:
    if _key_columns(table, known, query):
        return True
    has_steps = first_of([*COUNTERS], table.columns) or "step" in query.columns
    return "variant" not in known and not has_steps and len(table.rows) > 1


def _curve_of(
    table: TextTable, path: Path, wanted: Wanted, writer: str, ending: Ending = ""
) -> Curve | MetricNotFound:
    log = read_columns(table, path, wanted, writer)
    log.place, log.ending = str(path), ending or log.ending
    try:
        return curve_of(amended([log]), wanted)
    except Question:
        raise
    except MetricNotFound as error:
        is_empty = any(map(wanted.is_scored, table.columns)) and not wanted.take
        return MetricNotFound(
            f"It has no value of {wanted.metric}." if is_empty else str(error), error.found
        )


def _runs_in(
    table: TextTable, path: Path, writer: str, known: Mapping[str, str], query: Query
) -> Iterator[FoundRun]:
    """Yield each run of a multi-run table. `known` is any variant, task or seed from its path."""
    keys = _key_columns(table, known, query)
    table = widened(table)
    rest = {k: v for k, v in table.columns.items() if not any(k in of for of in keys.values())}
    step = query.columns.get("step")
    counter = table.column(step, "columns.step") if step else first_of([*STEPS, *EPOCHS], rest)
    are_scores = counter is None or len(set(table.columns[counter])) == 1
    has_folds = first_of(["fold"], rest) is not None
    if "variant" not in {*keys, *known}:
        wanted = query.wanted(known.get("task", ""))
        if not wanted.metric:
            numbers = list(filter(table.may_be_numbers, rest))
            yield FoundRun("", "", "", str(path), MetricNotFound("", {str(path): numbers}))
            return
        raise _ask_for_variant(table)
    writer = "a table of final scores" if are_scores else writer or "a table of many runs"
    whole = replace(table, columns=rest).in_plain_numbers()
    for fields, places in _groups(table, keys, known):
        wanted = query.wanted(fields.get("task", ""))
        scored = [name for name in rest if wanted.is_scored(name)]
        given = [at for at in places if any(rest[name][at].strip() for name in scored)]
        parts, notices = [places], list(table.notices)
        if are_scores and len(given) > 1 and not (has_folds and "seed" in fields):
            if "seed" in fields:
                raise InputError(
                    f"rows {table.rows[given[0]]} and {table.rows[given[1]]} are both "
                    f"{fields['variant']}, seed {fields['seed']}. Remove one, or name the column "
                    "that tells them apart with columns.task= or columns.step=."
                )
            parts, notices = [[at] for at in given], notices + _differences(whole.take(given))
        elif counter and "seed" not in fields:
            _refuse_repeats([table.columns[counter][at] for at in given], counter, fields)
        for part in parts:
            curve = _curve_of(replace(whole.take(part), notices=notices), path, wanted, writer)
            variant, task, seed = (fields.get(field, "") for field in FIELDS)
            yield FoundRun(variant, task, seed, f"{path}, row {table.rows[part[0]]}", curve)


def _ask_for_variant(table: TextTable) -> InputError:
    texts = [name for name in table.columns if not table.may_be_numbers(name)]
    return InputError(
        "name the column of the variants with columns.variant=, or put {variant} in the path. "
        f"Choose from: {listed(texts or table.columns)}."
    )


def _key_columns(table: TextTable, known: Mapping[str, str], query: Query) -> dict[str, list[str]]:
    """Return the columns that give each row's variant, task and seed."""
    keys = {}
    for field in FIELDS:
        if given := query.columns.get(field):
            if field in known:
                raise InputError(f"{{{field}}} and columns.{field}= are both given. Remove one.")
            names = [given] if given in table.columns else given.split(",")
            keys[field] = [table.column(name.strip(), f"columns.{field}") for name in names]
        elif field not in known and (usual := first_of(_USUAL_COLUMNS[field], table.columns)):
            keys[field] = [usual]
    return keys


def _groups(
    table: TextTable, keys: Mapping[str, Sequence[str]], known: Mapping[str, str]
) -> Iterator[tuple[dict[str, str], list[int]]]:
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for place, row in enumerate(table.rows):
        names = [
            joined({name: table.columns[name][place].strip() for name in of})
            for of in keys.values()
        ]
        if not all(names):
            field = list(keys)[names.index("")]
            raise InputError(f"row {row} has no {field}. Fill it in, or remove the row.")
        groups[tuple(names)].append(place)
    for key, places in groups.items():
        yield {**known, **dict(zip(keys, key, strict=True))}, places


def _differences(rows: TextTable) -> list[str]:
    differing = [
        name
        for name, cells in rows.columns.items()
        if len(set(cells)) > 1 and not rows.may_be_numbers(name)
    ]
    advice = "If that is their task, set columns.task=."
    return [f"Rows of one variant differ in {listed(differing, 3)}. {advice}"] if differing else []


def _refuse_repeats(steps: Sequence[str], counter: str, fields: Mapping[str, str]) -> None:
    if len(set(steps)) < len(steps):
        raise InputError(
            f"{fields['variant']} has several rows for one {counter}. Name the column that tells "
            "its runs apart with columns.seed=."
        )


def _is_export(table: TextTable) -> bool:
    _, *names = table.columns or [""]
    return any(" - " in name and name.endswith("__MIN") for name in table.columns) or (
        bool(names) and all(" - " in name for name in names)
    )


def _runs_in_export(
    table: TextTable, path: Path, known: Mapping[str, str], query: Query
) -> Iterator[FoundRun]:
    """Yield the runs in a W&B export, which has a column `RUN - METRIC` for each."""
    others = [name for name in table.columns if " - " not in name]
    axis = first_of([*STEPS, *EPOCHS], others) or [*others, *table.columns][0]
    if step := query.columns.get("step"):
        axis = table.column(step, "columns.step")
    names = [name for name in table.columns if " - " in name and name != axis]
    if fold(axis) not in COUNTERS and not step:
        raise InputError(f"its x axis is {axis}. Export it by step, or set columns.step={axis}.")
    runs: dict[str, dict[str, Sequence[str]]] = defaultdict(lambda: {axis: table.columns[axis]})
    notices = list(table.notices)
    for name in names:
        if not name.endswith(("__MIN", "__MAX")):
            run, _, metric = name.rpartition(" - ")
            if fold(metric) not in COUNTERS:
                runs[run][metric] = table.columns[name]
            if table.columns.get(f"{name}__MIN") != table.columns.get(f"{name}__MAX"):
                notices.append("W&B averaged some values, over a group of runs or over steps.")
    for run, columns in runs.items():
        fields = {**query.split_name(run), **known}
        variant, task, seed = (fields.get(field, "") for field in FIELDS)
        own = [*dict.fromkeys(notices)]
        if not seed and "variant" not in {*known, *query.columns}:
            own.append(
                "Each run is taken as a variant. To group them, give their names' form, as in "
                "columns.variant={variant}_{seed}."
            )
        part = replace(table, columns=columns, notices=own)
        curve = _curve_of(part, path, query.wanted(task), _EXPORT)
        yield FoundRun(variant, task, seed, f"{path}, {run}", curve)
