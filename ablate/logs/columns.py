"""Which columns of one run's table count its steps, and which hold its metrics."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ablate.errors import InputError
from ablate.logs.log import Points, Reading, Wanted
from ablate.logs.names import COUNTERS, EPOCHS, SPLITS, STEPS, first_of, fold
from ablate.logs.table import BLANKS, Table

RUN_COLUMNS = ("variant", "seed", "fold", "run", "runid", "trial")
NAME_COLUMNS = ("metric", "tag", "key", "name")  # beside `value`, in a long table
SPLIT_COLUMNS = ("split", "phase", "mode", "stage", "subset", "set")


def writer_of(names: Collection[str]) -> str:
    if {*names} == {"Wall time", "Step", "Value"}:
        return "TensorBoard's CSV download"
    if "time/total_timesteps" in names:
        return "Stable-Baselines' CSV"
    if "epoch" in names and any(name.startswith("metrics/") for name in names):
        return "Ultralytics' CSV"
    if {"epoch", "step"} <= {*names} and list(names) == sorted(names):
        return "Lightning's CSV"
    others = list(names)[1:]
    if "epoch" in list(names)[:1] and "loss" in others and others == sorted(others):
        return "Keras's CSV"
    return "a table"


def read_columns(table: Table, path: Path, wanted: Wanted, writer: str = "") -> Reading:
    writer = writer or writer_of(table.columns)
    _refuse_many_runs(table)
    notices = list(table.notices)
    if writer == "TensorBoard's CSV download":
        _, has_tag, tag = path.stem.rpartition("tag-")
        if not has_tag and wanted.metric and wanted.is_only_file and not wanted.is_scored(tag):
            tag = wanted.metric
            notices.append(f"The file's name gives no tag, so its values are taken as {tag}.")
        table = replace(table, columns={"Step": table.columns["Step"], tag: table.columns["Value"]})

    step, epoch = first_of(STEPS, table.columns), first_of(EPOCHS, table.columns)
    if wanted.step:
        step = table.column(wanted.step, "columns.step")
        step, epoch = (None, step) if "epoch" in fold(step) else (step, None)
    table = widened(table)
    counters = [name for name in (step, epoch) if name]
    names = [name for name in table.columns if name not in counters and fold(name) not in COUNTERS]
    scored = [name for name in names if wanted.is_scored(name)]
    if not scored:
        return Reading(writer, [path], {}, notices, list(filter(table.may_be_numbers, names)))

    steps, epochs = (table.numbers(name, scored).values if name else None for name in (step, epoch))
    series = {}
    for name in names:
        if name in scored or (wanted.keeps(name) and table.may_be_numbers(name)):
            with suppress(*([] if name in scored else [InputError])):
                values, is_given = table.numbers(name, [*scored, *counters])
                if np.any(is_given):
                    series[name] = Points.of(values, steps, epochs).where(is_given)
    return Reading(writer, [path], series, notices)


def _refuse_many_runs(table: Table) -> None:
    for name, cells in table.columns.items():
        if fold(name) in RUN_COLUMNS and len({cell.strip() for cell in cells} - BLANKS) > 1:
            raise InputError(
                f"it holds several runs, which its column {name} tells apart. "
                "Keep one run in each file."
            )


def widened(table: Table) -> Table:
    """Give each metric a column, where a cell of the row says which metric or split it holds."""
    columns = dict(table.columns)
    label, value = first_of(NAME_COLUMNS, columns), first_of(["value"], columns)
    if label and value:
        labels, cells = [cell.strip() for cell in columns.pop(label)], columns.pop(value)
        for name in dict.fromkeys(labels):
            columns[name] = [c if at == name else "" for at, c in zip(labels, cells, strict=True)]
    if split := first_of(SPLIT_COLUMNS, columns):
        labels = [cell.strip() for cell in columns[split]]
        splits = [name for name in dict.fromkeys(labels) if name]
        if len(splits) > 1 and all(fold(name) in SPLITS for name in splits):
            for name in [name for name in columns if fold(name) not in COUNTERS]:
                pairs = list(zip(labels, columns[name], strict=True))
                holders = [*dict.fromkeys(at for at, cell in pairs if cell.strip())]
                for each in holders if len(holders) > 1 else ():
                    columns.pop(name, None)
                    columns[f"{each}/{name}"] = [cell if at == each else "" for at, cell in pairs]
    return replace(table, columns=columns)
