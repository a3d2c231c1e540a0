"""Finding the metrics in the columns of one run's table."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ablate.errors import InputError
from ablate.logs.curves import Log, Points, Series, Wanted
from ablate.logs.libraries import lightning, trackers, ultralytics
from ablate.logs.names import (
    COUNTERS,
    EPOCHS,
    SPLITS,
    STEPS,
    first_of,
    fold,
    is_other_metric,
    may_be_folds,
)
from ablate.logs.text_table import BLANKS, TextTable

PART_COLUMNS = ("fold", "rank", "variant", "seed", "run", "runid", "trial")
NAME_COLUMNS = ("metric", "tag", "key", "name")  # beside `value`, in a long table
SPLIT_COLUMNS = ("split", "phase", "mode", "stage", "subset", "set", "type")
_DOWNLOAD = "TensorBoard's CSV download"


def writer_of(names: Collection[str]) -> str:
    """Return the name of the logger that writes a CSV file with these columns."""
    if {*names} == {"Wall time", "Step", "Value"}:
        return _DOWNLOAD
    return next((each.CSV for each in (ultralytics, lightning) if each.wrote(names)), "a table")


def read_columns(table: TextTable, path: Path, wanted: Wanted, writer: str = "") -> Log:
    """Return the log in one run's table: each numeric column, by the step and epoch columns."""
    writer = writer or writer_of(table.columns)
    log = Log(writer, [path], [], list(table.notices), has_lines=table.has_lines)
    if (state := first_of(trackers.STATE_COLUMNS, table.columns)) and table.rows:
        log.ending = trackers.ending_of(table.columns[state][-1])
    if writer == _DOWNLOAD:
        _, has_tag, tag = path.stem.rpartition("tag-")
        if not has_tag and wanted.metric and wanted.is_only_file and not wanted.is_scored(tag):
            tag = wanted.metric
            log.notices.append(f"The file's name gives no tag, so its values are taken as {tag}.")
        table = replace(table, columns={"Step": table.columns["Step"], tag: table.columns["Value"]})
    elif path.suffix == ".tsv":
        columns = {trackers.column_name(path, name): cells for name, cells in table.columns.items()}
        table = replace(table, columns=columns)

    step, epoch = first_of(STEPS, table.columns), first_of(EPOCHS, table.columns)
    if wanted.step:
        step = table.column(wanted.step, "columns.step")
        step, epoch = (None, step) if "epoch" in fold(step) else (step, None)
    table = widened(table)
    counters = [name for name in (step, epoch) if name]
    names = [name for name in table.columns if name not in counters and fold(name) not in COUNTERS]
    log.unread = list(filter(table.may_be_numbers, names))
    if not any(map(wanted.is_scored, names)):
        return log
    names += [n for n in table.columns if n not in names and wanted.is_scored(n)]  # as `task.x`
    scored = list(filter(wanted.is_scored, names))

    steps, epochs = (table.numbers(name, scored).values if name else None for name in (step, epoch))
    if steps is not None and not wanted.step and fold(str(step)) == "round" and may_be_folds(steps):
        steps = None
    places = Points.of(np.zeros(len(table.rows)), steps, epochs, table.rows)
    parts = list(_parts(table, places, scored))
    for name in names:
        if name in scored or name == "train_runtime" or (wanted.keeps(name) and name in log.unread):
            with suppress(*([] if name in scored else [InputError])):
                values, is_given = table.numbers(name, [*scored, *counters])
                for kind, rows in ((kind, rows & is_given) for kind, rows in parts):
                    if rows.any():
                        series = Series(name, places._replace(values=values).where(rows), kind=kind)
                        if name == table.open_column and rows[-1]:
                            series.last_cell = table.columns[name][-1].strip()
                        if not counters and rows.sum() > 1:
                            series.role = "aside"  # It may as well hold a value for each example.
                        log.series.append(series)
    return log


def _parts(
    table: TextTable, places: Points, scored: Collection[str]
) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Yield the name and the rows of each part of a table: by fold or run, and by their counter."""
    has_step, has_epoch = ~np.isnan(places.steps), ~np.isnan(places.epochs)
    counted = {"": has_step, "epoch": has_epoch & ~has_step, "final": ~has_epoch & ~has_step}
    counted = {kind: rows for kind, rows in counted.items() if rows.any()}
    groups: dict[str, NDArray[np.bool_]] = defaultdict(lambda: np.zeros(len(has_step), dtype=bool))
    for name, cells in table.columns.items():
        is_key = fold(name) in PART_COLUMNS and name not in scored and not groups
        if is_key and 1 < len({cell.strip() for cell in cells} - BLANKS) <= 100:
            for place, cell in enumerate(cells):
                groups[f"{name}{cell.strip()}"][place] = True
    for group, members in (groups or {"": np.ones_like(has_step)}).items():
        for kind, rows in counted.items():
            yield f"{group}-{kind if len(counted) > 1 else ''}".strip("-"), rows & members


def widened(table: TextTable) -> TextTable:
    """Pivot a long table, whose rows name a metric or data split, to one column per metric."""
    columns = dict(table.columns)
    label, value = first_of(NAME_COLUMNS, columns), first_of(["value"], columns)
    if label and value:
        labels, cells = [cell.strip() for cell in columns.pop(label)], columns.pop(value)
        for name in dict.fromkeys(labels):
            columns[name] = [c if at == name else "" for at, c in zip(labels, cells, strict=True)]
    if split := first_of(SPLIT_COLUMNS, columns):
        labels = [cell.strip() for cell in columns[split]]
        splits = [name for name in dict.fromkeys(labels) if name]
        if splits and all(fold(name) in SPLITS for name in splits):
            for name in [n for n in columns if fold(n) not in {*COUNTERS, *PART_COLUMNS}]:
                pairs = list(zip(labels, columns[name], strict=True))
                holders = [*dict.fromkeys(at for at, cell in pairs if cell.strip())]
                for each in holders:
                    if len(holders) > 1 or is_other_metric(name, fold(each)):
                        columns.pop(name, None)
                        columns[f"{each}/{name}"] = [c if at == each else "" for at, c in pairs]
    return replace(table, columns=columns)
