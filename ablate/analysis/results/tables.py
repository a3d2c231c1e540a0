"""A study's results in memory: its plan and three tidy tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ablate.config.plan import Plan
from ablate.logs.curves import Floats as Floats
from ablate.logs.curves import Trace as Trace

RunKey = tuple[str, str, int]

RUN_KEY = ["variant", "task", "seed"]
CURVE_COLUMNS = [*RUN_KEY, "step", "metric", "value"]
MEASUREMENT_COLUMNS = [*RUN_KEY, "step", "probe", "name", "x", "value"]
# Stored only if a run has one.
OPTIONAL_RUN_COLUMNS = [
    "processor_seconds_per_step",
    "note",  # why it is stale, or how it falls short of what the study asks
    "trainable_parameters",
    "device",  # such as "cuda: NVIDIA L4"; joined by " + " if it changed at a resume
    "tf32",  # on an NVIDIA GPU: off, or what was allowed to use it
    "score",  # under `task.score: best` or `area`
    "processor",  # such as "AMD EPYC 7B13"; joined like `device`
    "checkout",  # the command that checks out its code, if the study varies code
    "ending",  # of a missing run: crashed, if it failed in training; running; or stopped by hand
    "source",  # the file, line number and text that its score was read from
    "warnings",  # doubts about its score, one on each line
    "libraries",  # each that it imported, written like `versions`
    "outdated",  # what has changed since a stale run was trained, unless `stale=keep` accepted it
    "unseeded",  # why the seed does not set its script's runs apart
    "startup_seconds",  # a script's time outside its steps, if `seconds_per_step` leaves it out
    "solved_at",  # the place of `solved_step` on the axis that `task.x` names
    "log",  # of a failed run: the path of its output, from the results folder
    "last_lines",  # of that log
]
RUN_COLUMNS = [
    "run_id",
    *RUN_KEY,
    "outcome",  # solved, unsolved, diverged or missing
    "steps",
    "solved_step",
    "final",
    "error",  # why the run failed; empty otherwise
    "stale",  # true if the code has changed since the run was trained
    "backend",  # fused, compiled, reference or torch; joined by + if more than one trained it
    "parameters",
    "seconds_per_step",  # by the clock
    "versions",  # such as "ablate 0.1.0, python 3.11.7, torch 2.13.0"
    "git_commit",
    *OPTIONAL_RUN_COLUMNS,
]
WHOLE_COLUMNS = {"seed", "step", "steps"}
REAL_COLUMNS = {
    "value",
    "x",
    "solved_step",
    "final",
    "score",
    "parameters",
    "seconds_per_step",
    "processor_seconds_per_step",
    "trainable_parameters",
    "startup_seconds",
    "solved_at",
}


@dataclass(frozen=True, eq=False)
class Results:
    """A study's plan, and its tidy tables of runs, curves and measurements.

    `runs` has one row for every run of the plan. Each run's `curves` end at its `steps`.
    """

    plan: Plan
    runs: pd.DataFrame
    curves: pd.DataFrame
    measurements: pd.DataFrame
    results_dir: str = ""  # where the runs lie, as a command would name it; "" if it is unknown
    # The curves so far of scripts that have not finished. They are drawn, and never scored.
    live: Mapping[RunKey, Mapping[str, Trace]] = field(default_factory=dict)

    @cached_property
    def traces(self) -> dict[RunKey, dict[str, Trace]]:
        """The curves as arrays, by run and metric."""
        return split_curves(self.curves)

    def canonical(self) -> "Results":
        """Return the same results with fixed types and order, wherever they were read from."""
        return Results(
            self.plan,
            self._in_order(self.runs, RUN_COLUMNS, []),
            with_shared_names(self._in_order(self.curves, CURVE_COLUMNS, ["step", "metric"])),
            self._in_order(self.measurements, MEASUREMENT_COLUMNS, []),
            self.results_dir,
            self.live,
        )

    def _in_order(self, table: pd.DataFrame, columns: list[str], within: list[str]) -> pd.DataFrame:
        """Cast a table's dtypes and sort it by task, variant, seed and `within`, copying little."""
        table = with_types(table, columns)
        orders = {"task": [*self.plan.tasks], "variant": [each.name for each in self.plan.variants]}
        names = ["task", "variant", "seed", *within]
        keys = [_ranks(table[name], orders.get(name)) for name in names]
        if not _is_sorted(keys):
            table = table.take(np.lexsort(keys[::-1]))
        table.index = pd.RangeIndex(len(table))
        return table


def with_types(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return `columns` of `table`, cast to the dtypes that results use. Missing ones are empty.

    Categorical text stays categorical.
    """
    typed: dict[str, pd.Series[Any]] = {}
    for name in columns:
        column = table[name] if name in table else pd.Series(np.nan, table.index)
        if name in WHOLE_COLUMNS:
            typed[name] = column.astype("int64")
        elif name in REAL_COLUMNS:
            is_plain = column.dtype == "float64"
            typed[name] = column if is_plain else column.astype("Float64").astype("float64")
        elif name == "stale":
            typed[name] = column.isin([True])
        elif column.dtype in ("str", "category") and not column.hasnans:
            typed[name] = column
        else:
            typed[name] = column.astype(str).where(column.notna(), "")
    return pd.DataFrame(typed, copy=False)


def with_shared_names(curves: pd.DataFrame) -> pd.DataFrame:
    """Return the curves with variant, task and metric names interned, to halve their memory."""
    columns = dict(curves.items())
    for name in ("variant", "task", "metric"):
        if getattr(curves[name].dtype, "storage", None) != "python":
            codes, distinct = _codes(curves[name])
            with pd.option_context("mode.string_storage", "python"):
                names = pd.Series(distinct, dtype=object).astype(str)
            columns[name] = pd.Series(names.array.take(codes), curves.index, copy=False)
    return pd.DataFrame(columns, copy=False)


def _codes(column: "pd.Series[Any]") -> tuple[NDArray[Any], list[Any]]:
    """Return an integer code for each row, and the distinct values, as `pd.factorize` does."""
    is_shared = getattr(column.dtype, "storage", None) == "python"
    values: Any = np.asarray(column) if is_shared else column  # which spares a copy
    codes, distinct = pd.factorize(values)
    return codes.astype(np.min_scalar_type(-len(distinct) - 1)), distinct.tolist()


def _ranks(column: "pd.Series[Any]", order: list[str] | None = None) -> NDArray[Any]:
    """Return a numeric sort key for each row: by position in `order`, or else by value."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy()
    codes, names = _codes(column)
    places = {name: place for place, name in enumerate(order or sorted(names))}
    ranks = [places.get(name, len(places)) for name in names]
    return np.asarray(np.array(ranks, dtype=np.min_scalar_type(len(places)))[codes])


def _is_sorted(keys: list[NDArray[Any]]) -> bool:
    is_tied = np.ones_like(keys[0][1:], dtype=bool)
    for key in keys:
        if (is_tied & (key[1:] < key[:-1])).any():
            return False
        is_tied &= key[1:] == key[:-1]
    return True


def split_curves(curves: pd.DataFrame) -> dict[RunKey, dict[str, Trace]]:
    """Return a table of curves as arrays by run and metric, in order of first appearance."""
    columns = [*RUN_KEY, "metric"]
    keys = [_codes(curves[name])[0] for name in columns]
    steps = curves["step"].to_numpy(dtype=np.int64)
    order = np.lexsort([steps, *keys[::-1]])
    is_first = np.zeros(len(order), dtype=bool)
    is_first[:1] = True
    for key in keys:
        is_first[1:] |= (in_order := key[order])[1:] != in_order[:-1]
    starts = np.flatnonzero(is_first)
    names = (curves[name].iloc[order[starts]].tolist() for name in columns)
    steps, values = steps[order], curves["value"].to_numpy(dtype=np.float64)[order]
    traces: dict[RunKey, dict[str, Trace]] = {}
    spans = pairwise([*starts.tolist(), len(order)])
    for (start, end), variant, task, seed, metric in zip(spans, *names, strict=True):
        trace = Trace(steps[start:end], values[start:end])
        traces.setdefault((variant, task, int(seed)), {})[metric] = trace
    return traces


def run_keys(table: pd.DataFrame) -> list[RunKey]:
    """Return the variant, task and seed of each row."""
    return list(zip(*(table[column].tolist() for column in RUN_KEY), strict=True))
