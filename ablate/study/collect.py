"""Reading a study's run folders into DataFrames of runs, curves and measurements."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ablate.analysis.results.axis import require_scored
from ablate.analysis.results.curves import fit_to_table
from ablate.analysis.results.tables import (
    CURVE_COLUMNS,
    MEASUREMENT_COLUMNS,
    RUN_COLUMNS,
    RUN_KEY,
    Results,
    RunKey,
    Trace,
    with_shared_names,
    with_types,
)
from ablate.code.kept import checkout_command
from ablate.config.goal import Judgement
from ablate.config.plan import Plan
from ablate.console import count
from ablate.errors import InputError, suggest
from ablate.runs.folder import OUTPUT, Result, Row, Snapshot
from ablate.runs.spec import RunSpec
from ablate.study.grid import Grid
from ablate.training.doubts import warnings_of
from ablate.training.runners import runner_for
from ablate.training.status import Status, status
from ablate.training.weights import keeps_best

_MOST_SOURCES = 3
_LAST_LINES = 20  # of a failed run's log
_SHORTEST_PACE = 0.2  # seconds; output that comes in one burst says nothing of the steps' time


def collect(grid: Grid) -> Results:
    """Read the folders of a grid's runs into the study's results."""
    specs = {spec.key: spec for spec in grid.runs}
    runs: list[dict[str, Any]] = []
    curves = _Curves()
    measurements: list[tuple[Any, ...]] = []
    logged: dict[tuple[str, str], list[Result]] = defaultdict(list)  # by metric and task
    epochs: dict[str, set[int]] = defaultdict(set)  # their lengths in steps, by task
    finished: dict[tuple[str, str], list[tuple[RunSpec, Result]]] = defaultdict(list)
    live: dict[RunKey, dict[str, Trace]] = {}
    for key in grid.plan.run_keys():
        record: dict[str, Any] = dict(zip(RUN_KEY, key, strict=True), outcome="missing", steps=0)
        if spec := specs.get(key):
            run = spec.folder.read()
            record |= _record(state := status(spec, run), run)
            if spec.training is not spec:  # An `after` gives the score, and nothing else.
                state = status(spec.training, trained := spec.training.folder.read())
                record = _with_training(record, _record(state, trained))
            if record["outcome"] == "missing":
                record |= _why_unfinished(spec)
                if spec.goal.open_ended and (traces := _so_far(spec.training)):
                    live[key] = traces
            if run.result and record["outcome"] != "missing":
                finished[key[:2]].append((spec, run.result))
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

    unseeded = {pair: _why_no_stage_is_seeded(each) for pair, each in finished.items()}
    for record in runs:
        pair = record["variant"], record["task"]
        record["unseeded"] = unseeded.get(pair, "")
        if record.pop("has_failed", False) and pair in finished:  # So it is no fault of the set-up.
            record["ending"] = "crashed"
    run_table = with_types(pd.DataFrame(runs), RUN_COLUMNS)
    measured = with_types(
        pd.DataFrame(measurements, columns=MEASUREMENT_COLUMNS), MEASUREMENT_COLUMNS
    )
    points = curves.table(grid.plan, run_table)
    plan = fit_to_table(_as_read(grid.plan, logged), points)
    remarks = [*plan.remarks, *_epoch_lengths(epochs), *_selections(grid, run_table)]
    remarks += [*_absent_metrics(plan, run_table, points), *_doubtful_scores(plan, run_table)]
    plan = plan.model_copy(update={"remarks": remarks})
    folder = _as_typed(grid.runs[0].results_dir) if grid.runs else ""
    results = Results(plan, run_table, points, measured, results_dir=folder, live=live)
    if any(goal.is_by_cost for goal in plan.tasks.values()):
        require_scored(run_table, results.traces, plan.tasks)
    return results


def _why_unfinished(spec: RunSpec) -> dict[str, Any]:
    """Return the fields which say that a run, or a stage of it, is running, stopped or failed."""
    has_begun = False
    for stage in reversed(spec.chain):
        folder, result = stage.folder, stage.folder.read().result
        if result and result.state == "failed":
            if not (folder / OUTPUT).exists():
                return {}
            lines = "\n".join(runner_for(stage).last_lines()[-_LAST_LINES:])
            log = (folder / OUTPUT).relative_to(stage.results_dir)
            return {"log": str(log), "last_lines": lines}
        if result and result.state == "running" and folder.is_claimed():
            return {"ending": "running"}
        # Whoever stopped it may have seen its curve, unless all that it had was shared with others.
        has_begun |= bool(result) and (folder.is_stopped or stage is spec.training)
    if not any(stage.folder.is_stopped for stage in spec.chain):
        return {}
    return {"ending": "stopped"} if has_begun else {"note": "stopped before it began"}


def _so_far(spec: RunSpec) -> dict[str, Trace]:
    """Return the curves that an unfinished script has logged."""
    curves = {name: np.array(each).T for name, each in spec.folder.read_live().curves.items()}
    return {name: Trace(steps.astype(np.int64), values) for name, (steps, values) in curves.items()}


def _as_typed(folder: Path) -> str:
    return str(folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder)


def _selections(grid: Grid, runs: pd.DataFrame) -> Iterator[str]:
    """Yield the report's remarks on each task's early stopping and choice of best checkpoint."""
    for task, goal in grid.plan.tasks.items():
        if goal.patience:
            waited = count(goal.patience, "evaluation")
            yield f"On {task}, a run stops after {waited} without a better {goal.watched}."
        if goal.at and any(spec.task == task and spec.probes for spec in grid.runs):
            yield f"On {task}, probes measure the trained weights, and not those at task.at."
        if not goal.select:
            continue
        yield f"On {task}, a run's final {goal.metric} is the one where its {goal.select} was best."
        if any(spec.task == task and spec.probes and not keeps_best(spec) for spec in grid.runs):
            yield f"On {task}, probes measure the last weights, and not the scored ones."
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
        is_by_own_steps = goal.open_ended and not (goal.x or goal.at)
        if goal.scored_by == "area" and is_by_own_steps and ended["steps"].nunique() > 1:
            yield (
                f"On {task}, runs end between {goal.unit}s {ended['steps'].min():,} and "
                f"{ended['steps'].max():,}. Each area is over the run's own length, which favours "
                "the longer."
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
        elif goals[task].x:
            pass  # Their steps only join each evaluation to its cost.
        elif goals[task].by_steps or goals[task].at:
            raise InputError(
                f"On {task}, some runs count epochs and others steps, so their curves cannot be "
                "compared. Log them alike, name a shared axis in task.x, or score them by their "
                "ends, with task.score=last and no task.at."
            )
        else:
            remarks.append(f"On {task}, some curves count epochs and others steps.")
        # Paths and notices differ by dates and seeds, which would make a remark of each run.
        alike: dict[str, list[list[str]]] = defaultdict(list)
        for result in results:
            alike[re.sub(r"\d+", "", repr(result.source))].append(result.source)
        for (origin, *notices), *_ in list(alike.values())[:_MOST_SOURCES]:
            remarks += [f"{metric} was read from {origin}.", *notices]
    return plan.model_copy(update={"tasks": goals, "remarks": list(dict.fromkeys(remarks))})


def _with_training(scored: dict[str, Any], trained: dict[str, Any]) -> dict[str, Any]:
    """Return the record of an `after`, with the cost, set-up and any crash of what it evaluates."""
    own = {"run_id", "stale", "outdated", "source", *Judgement._fields}
    own |= set() if trained.get("has_failed") else {"has_failed", "ending", "error"}
    warnings = "\n".join(filter(None, (each.get("warnings") for each in (trained, scored))))
    return scored | {k: v for k, v in trained.items() if k not in own} | {"warnings": warnings}


def _why_no_stage_is_seeded(runs: list[tuple[RunSpec, Result]]) -> str:
    """Return `_why_unseeded` of the runs' training, unless the seed acts on a stage before it."""
    if not runs[0][0].before:
        return _why_unseeded(runs)
    reasons = []
    for stage in zip(*(spec.training.chain for spec, _ in runs), strict=True):
        stored = [(spec, result) for spec in stage if (result := spec.folder.read().result)]
        reasons.append(_why_unseeded(stored) if stored else "")
    return reasons[-1] if all(reasons) else ""


def _why_unseeded(runs: list[tuple[RunSpec, Result]]) -> str:
    """Return why the seed does not set a script's finished runs apart, or "" if it may."""
    first, last = (spec.config.model_dump(exclude={"seed"}) for spec, _ in (runs[0], runs[-1]))
    seen = {frozenset(result.seeds) for _, result in runs if result.seeds is not None}
    if len(runs) < 2 or not first.get("script") or first["reseed"] or len(seen) > 1:
        return ""
    if first == last:
        return "is never given its seed"
    if all(result.seeds for _, result in runs):
        return f"seeds every run with {', '.join(map(str, sorted(seen.pop())[:3]))}"
    return ""


def _record(run: Status, snapshot: Snapshot) -> dict[str, Any]:
    judgement, goal = run.judgement, run.spec.goal
    if run.result and goal.open_ended and judgement.outcome == "solved":
        judgement = snapshot.judge(goal.model_copy(update={"unit": run.result.unit}))
    record = {"run_id": run.spec.run_id, "error": run.reason, **judgement._asdict()}
    if result := run.result:
        has_failed = result.state == "failed" and not run.is_done
        has_trained = bool(snapshot.rows or len(result.pace) > 1) and not result.has_ended
        is_cut_off = has_failed and judgement.outcome == "missing"
        record |= {
            "has_failed": is_cut_off,
            "ending": "crashed" if is_cut_off and has_trained else "",
            "error": result.error if has_failed else run.reason,
            "stale": run.is_stale,
            "outdated": ", ".join(run.changes) if run.is_outdated else "",
            "backend": result.backend,
            "device": result.device,
            "tf32": result.tf32,
            "processor": result.processor,
            "parameters": result.parameters,
            "trainable_parameters": result.trainable_parameters,
            **_times(result),
            "processor_seconds_per_step": _per_step(result.processor_seconds, result),
            "note": "; ".join(filter(None, [run.fault, run.caveat])),
            "versions": _as_text(result.versions),
            "libraries": _as_text(result.libraries and result.libraries | result.versions),
            "source": result.quote,
            "warnings": "\n".join(warnings_of(run.spec, result)),
            "git_commit": result.git_commit,
        }
        if tree := result.revision.get("tree"):
            record["checkout"] = checkout_command(run.spec.results_dir, tree)
    return record


def _as_text(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {number}" for name, number in versions.items())


def _times(result: Result) -> dict[str, float]:
    """Return a run's time per step: without a script's start-up, if it was seen to take them."""
    if len(result.pace) > 1:
        (first, began), (last, ended) = result.pace[0], result.pace[-1]
        # What it printed may count other things than its curve does, such as an epoch's batches.
        if first < last and abs(last - result.steps) <= 1 and ended - began >= _SHORTEST_PACE:
            pace = (ended - began) / (last - first)
            start_up = max(0.0, result.seconds - pace * result.steps)
            return {"seconds_per_step": pace, "startup_seconds": start_up}
    return {"seconds_per_step": _per_step(result.seconds, result)}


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
        for keys, group in groupby(rows, dict.keys):  # Most rows have the metrics of the last.
            alike, names = list(group), sorted(keys - {"step"})
            steps.extend([int(row["step"]) for row in alike for _ in names])
            codes = [self._names.setdefault(name, len(self._names)) for name in names]
            metrics.extend(codes * len(alike))
            values.extend([row[name] for row in alike for name in names])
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
