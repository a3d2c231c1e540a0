"""Reading a study's run folders into DataFrames of runs, curves and measurements."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ablate.analysis.results.curves import fit_goals
from ablate.analysis.results.tables import (
    CURVE_COLUMNS,
    MEASUREMENT_COLUMNS,
    RUN_COLUMNS,
    RUN_KEY,
    Results,
    with_shared_names,
    with_types,
)
from ablate.code.kept import checkout_command
from ablate.config.plan import Plan
from ablate.console import count
from ablate.errors import suggest
from ablate.runs.folder import Result, Row
from ablate.study.grid import Grid
from ablate.training.status import Status, status
from ablate.training.weights import keeps_best

_MOST_SOURCES = 3


def collect(grid: Grid) -> Results:
    """Read the folders of a grid's runs into the study's results."""
    specs = {spec.key: spec for spec in grid.runs}
    runs: list[dict[str, Any]] = []
    curves = _Curves()
    measurements: list[tuple[Any, ...]] = []
    logged: dict[tuple[str, str], list[Result]] = defaultdict(list)  # by metric and task
    epochs: dict[str, set[int]] = defaultdict(set)  # their lengths in steps, by task
    for key in grid.plan.run_keys():
        record: dict[str, Any] = dict(zip(RUN_KEY, key, strict=True), outcome="missing", steps=0)
        if spec := specs.get(key):
            run = spec.folder.read()
            record |= _record(state := status(spec, run))
            if record["outcome"] != "missing" or not spec.goal.open_ended:
                curves.add(len(runs), run.until(record["steps"]))
                if run.result and run.result.source:
                    logged[spec.goal.metric, key[1]].append(run.result)
            if run.result and run.result.steps_per_epoch:
                epochs[key[1]].add(run.result.steps_per_epoch)
            measurements += [
                (*key, reading.step, probe, *value)
                for probe, reading in state.readings.items()
                for value in reading.values
            ]
        runs.append(record)

    run_table = with_types(pd.DataFrame(runs), RUN_COLUMNS)
    measured = with_types(
        pd.DataFrame(measurements, columns=MEASUREMENT_COLUMNS), MEASUREMENT_COLUMNS
    )
    points = curves.table(grid.plan, run_table)
    plan = _as_read(fit_goals(grid.plan, points), logged)
    remarks = [*plan.remarks, *_epoch_lengths(epochs), *_selections(grid, run_table)]
    remarks += [*_absent_metrics(plan, run_table, points), *_doubtful_scores(plan, run_table)]
    plan = plan.model_copy(update={"remarks": remarks})
    return Results(plan, run_table, points, measured)


def _selections(grid: Grid, runs: pd.DataFrame) -> Iterator[str]:
    """Yield the report's remarks on each task's early stopping and choice of best checkpoint."""
    for task, goal in grid.plan.tasks.items():
        if goal.patience:
            waited = count(goal.patience, "evaluation")
            yield f"On {task}, a run stops after {waited} without a better {goal.watched}."
        if not goal.select:
            continue
        yield f"On {task}, a run's final {goal.metric} is the one where its {goal.select} was best."
        if any(spec.task == task and spec.probes and not keeps_best(spec) for spec in grid.runs):
            yield f"On {task}, probes measure the last weights. train.keep=best gives the scored."
        ended = runs[runs["task"].eq(task) & runs["outcome"].eq("unsolved")]
        if unscored := int(ended["final"].isna().sum()):
            yield (
                f"On {task}, the score is missing in {count(unscored, 'run')}: {goal.select} was "
                f"never a number, or {goal.metric} was none there."
            )


def _absent_metrics(plan: Plan, runs: pd.DataFrame, points: pd.DataFrame) -> Iterator[str]:
    if plan.also and runs["outcome"].isin(["solved", "unsolved"]).any():
        logged = points["metric"].unique().tolist()
        for name in (name for name in plan.also if name not in logged):
            yield f"`also` names {name}, which no run has beside its score. {suggest(name, logged)}"


def _doubtful_scores(plan: Plan, runs: pd.DataFrame) -> Iterator[str]:
    for task, goal in plan.tasks.items():
        ended = runs[runs["task"].eq(task) & runs["outcome"].isin(["solved", "unsolved"])]
        if goal.scored_by == "area" and goal.open_ended and ended["steps"].nunique() > 1:
            yield (
                f"On {task}, runs end between {goal.unit}s {ended['steps'].min():,} and "
                f"{ended['steps'].max():,}. Each area is over the run's own length, which favours "
                "the longer."
            )
        is_share = len(ended) and ended["final"].dropna().between(0, 1).all()
        if goal.scored_by in ("last", "best") and is_share and plan.within.get(task, 0) >= 1:
            yield (
                f"On {task}, `within` is {plan.within[task]:g} and every {goal.metric} lies "
                "between 0 and 1, so any effect would pass for negligible. For a point, give 0.01."
            )


def _epoch_lengths(epochs: dict[str, set[int]]) -> Iterator[str]:
    for task, lengths in epochs.items():
        steps = " to ".join(f"{each:,}" for each in sorted({min(lengths), max(lengths)}))
        varying = ", depending on the variant" * (len(lengths) > 1)
        yield f"On {task}, an epoch is {steps} steps{varying}."


def _as_read(plan: Plan, logged: dict[tuple[str, str], list[Result]]) -> Plan:
    """Add to `plan` what parsing the runs' logs showed: step or epoch units, and the files read."""
    goals, remarks = dict(plan.tasks), list(plan.remarks)
    for (metric, task), results in logged.items():
        if len(units := {result.unit for result in results}) == 1:
            goals[task] = goals[task].model_copy(update={"unit": units.pop()})
        else:
            remarks.append(f"On {task}, some curves count epochs and others steps.")
        # Paths and notices differ by dates and seeds, which would make a remark of each run.
        alike: dict[str, list[list[str]]] = defaultdict(list)
        for result in results:
            alike[re.sub(r"\d+", "", repr(result.source))].append(result.source)
        for (origin, *notices), *_ in list(alike.values())[:_MOST_SOURCES]:
            remarks += [f"{metric} was read from {origin}.", *notices]
    return plan.model_copy(update={"tasks": goals, "remarks": list(dict.fromkeys(remarks))})


def _record(run: Status) -> dict[str, Any]:
    record = {"run_id": run.spec.run_id, "error": run.reason, **run.judgement._asdict()}
    if result := run.result:
        has_failed = result.state == "failed" and not run.is_done
        record |= {
            "error": result.error if has_failed else run.reason,
            "stale": run.is_stale,
            "backend": result.backend,
            "device": result.device,
            "tf32": result.tf32,
            "processor": result.processor,
            "parameters": result.parameters,
            "trainable_parameters": result.trainable_parameters,
            "seconds_per_step": _per_step(result.seconds, result),
            "processor_seconds_per_step": _per_step(result.processor_seconds, result),
            "note": "; ".join(filter(None, [run.fault, run.caveat])),
            "versions": ", ".join(f"{name} {number}" for name, number in result.versions.items()),
            "git_commit": result.git_commit,
        }
        if tree := result.revision.get("tree"):
            record["checkout"] = checkout_command(run.spec.results_dir, tree)
    return record


def _per_step(seconds: float | None, result: Result) -> float:
    steps = result.steps or result.has_ended  # A function's one score counts as a step.
    return seconds / steps if steps and seconds is not None else math.nan


class _Curves:
    """Gathers the runs' curves in arrays, so that ten million points fit in memory."""

    def __init__(self) -> None:
        self._names: dict[str, int] = {}
        self._points: dict[str, array[Any]] = {
            "step": array("q"),
            "metric": array("i"),
            "value": array("d"),
        }
        self._spans: dict[int, slice] = {}  # of each run's points

    def add(self, run: int, rows: list[Row]) -> None:
        steps, metrics, values = self._points.values()
        start = len(steps)
        for row in rows:
            for metric in sorted(row.keys() - {"step"}):
                steps.append(int(row["step"]))
                metrics.append(self._names.setdefault(metric, len(self._names)))
                values.append(row[metric])
        self._spans[run] = slice(start, len(steps))

    def table(self, plan: Plan, runs: pd.DataFrame) -> pd.DataFrame:
        """Return all runs' curves as one long DataFrame, sorted by task, variant and seed."""
        orders = {"task": [*plan.tasks], "variant": [each.name for each in plan.variants]}
        types = {name: pd.CategoricalDtype(order) for name, order in orders.items()}
        keys = runs[RUN_KEY].astype(types).iloc[[*self._spans]].sort_values([*orders, "seed"])
        spans = [self._spans[run] for run in keys.index]
        lengths = [span.stop - span.start for span in spans]
        columns: dict[str, Any] = {name: keys[name].array.repeat(lengths) for name in RUN_KEY}
        for name in [*self._points]:
            points = np.asarray(self._points.pop(name))
            columns[name] = np.concatenate([points[:0], *(points[span] for span in spans)])
        columns["metric"] = pd.Categorical.from_codes(columns["metric"], pd.Index([*self._names]))
        return with_shared_names(with_types(pd.DataFrame(columns, copy=False), CURVE_COLUMNS))
