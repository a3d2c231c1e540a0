"""A table's runs: one, or one for each group of rows, or side by side as W&B exports them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ablate.errors import InputError
from ablate.logs.axis import as_log
from ablate.logs.columns import read_columns, widened
from ablate.logs.log import FoundRun, Log, MetricNotFound, Wanted
from ablate.logs.names import COUNTERS, EPOCHS, STEPS, find_name, first_of, fold, listed
from ablate.logs.paths import FIELDS, Query, joined
from ablate.logs.table import Table

_USUAL_COLUMNS = {"variant": ["variant"], "task": ["task", "dataset"], "seed": ["seed"]}
_EXPORT = "a W&B export"


def holds_many(table: Table, known: Mapping[str, str], query: Query) -> bool:
    if _is_export(table) or _key_columns(table, known, query):
        return True
    has_steps = first_of([*COUNTERS], table.columns) or "step" in query.columns
    return "variant" not in known and not has_steps and len(table.rows) > 1


def log_of(table: Table, path: Path, wanted: Wanted, writer: str) -> Log | MetricNotFound:
    reading = read_columns(table, path, wanted, writer)
    if (name := find_name(wanted.metric, reading.series) if wanted.metric else None) is None:
        if any(map(wanted.is_scored, table.columns)):
            return MetricNotFound(f"It has no value of {wanted.metric}.")
        return MetricNotFound.among(wanted.metric, {str(path): reading.unread})
    return as_log(reading, name, wanted.metric, f"{path}, as {reading.writer}")


def runs_in(
    table: Table, path: Path, writer: str, known: Mapping[str, str], query: Query
) -> Iterator[FoundRun]:
    """`known` is what the file's path says of its runs."""
    if _is_export(table):
        yield from _side_by_side(table, path, known, query)
        return
    keys = _key_columns(table, known, query)
    table = widened(table)
    rest = {k: v for k, v in table.columns.items() if not any(k in of for of in keys.values())}
    step = query.columns.get("step")
    counter = table.column(step, "columns.step") if step else first_of([*STEPS, *EPOCHS], rest)
    are_scores = counter is None or len(set(table.columns[counter])) == 1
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
        if are_scores and len(given) > 1:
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
            log = log_of(replace(whole.take(part), notices=notices), path, wanted, writer)
            variant, task, seed = (fields.get(field, "") for field in FIELDS)
            yield FoundRun(variant, task, seed, f"{path}, row {table.rows[part[0]]}", log)


def _ask_for_variant(table: Table) -> InputError:
    texts = [name for name in table.columns if not table.may_be_numbers(name)]
    return InputError(
        "name the column of the variants with columns.variant=, or put {variant} in the path. "
        f"Choose from: {listed(texts or table.columns)}."
    )


def _key_columns(table: Table, known: Mapping[str, str], query: Query) -> dict[str, list[str]]:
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
    table: Table, keys: Mapping[str, Sequence[str]], known: Mapping[str, str]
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


def _differences(rows: Table) -> list[str]:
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


def _is_export(table: Table) -> bool:
    _, *names = table.columns or [""]
    return any(" - " in name and name.endswith("__MIN") for name in table.columns) or (
        bool(names) and all(" - " in name for name in names)
    )


def _side_by_side(
    table: Table, path: Path, known: Mapping[str, str], query: Query
) -> Iterator[FoundRun]:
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
        log = log_of(part, path, query.wanted(task), _EXPORT)
        yield FoundRun(variant, task, seed, f"{path}, {run}", log)
