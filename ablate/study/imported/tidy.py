"""Many runs' logs as tidy tables, which hold no curve of a run that is left out."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ablate.analysis.results.curves import describe_lengths, fit_goals, judge_cells, short_runs
from ablate.analysis.results.tables import CURVE_COLUMNS, CellKey, Results, Trace, cells_of
from ablate.config.goal import LOSSES, Goal
from ablate.config.plan import Plan
from ablate.errors import InputError
from ablate.logs.log import FoundRun, Log
from ablate.logs.names import find_name

Traces = dict[CellKey, dict[str, Trace]]


def tidy_results(found: Mapping[CellKey, FoundRun], plan: Plan) -> Results:
    traces = {cell: run.log.metrics for cell, run in found.items() if isinstance(run.log, Log)}
    errors = {cell: str(run.log) for cell, run in found.items() if cell not in traces}
    traces = {cell: _respelled(run, plan.tasks[cell[1]], plan.also) for cell, run in traces.items()}
    traces = _with_scores_at_zero(traces, plan)
    for cell, lack in _unselectable(traces, plan).items():
        del traces[cell]
        errors[cell] = f"{found[cell].place} {lack}"
    ends = {
        cell: int(run[plan.tasks[cell[1]].metric].steps[-1])
        for cell, run in traces.items()
        if not _has_diverged(run, plan.tasks[cell[1]])
    }
    for cell, usual in short_runs(ends).items():
        del traces[cell]
        errors[cell] = (
            f"{found[cell].place} is short: it ends at {plan.tasks[cell[1]].unit} {ends[cell]:,}, "
            f"and others reach {usual:,}."
        )

    curves = _curves(traces)
    plan = fit_goals(plan, curves)
    absent = [name for name in plan.also if not any(name in run for run in traces.values())]
    remarks = [*plan.remarks, *describe_lengths(curves, plan)]
    remarks += [f"`also` names {name}, which no log has beside its score." for name in absent]
    plan = plan.model_copy(update={"remarks": remarks})
    runs = judge_cells(plan.cells(), traces, plan.tasks)
    cells = cells_of(runs)
    runs["run_id"] = [found[cell].place if cell in found else "" for cell in cells]
    runs["error"] = ["" if c in traces else errors.get(c, "No log was found.") for c in cells]
    runs["steps"] = runs["steps"].where(runs["error"] == "", [ends.get(c, 0) for c in cells])
    return Results(plan, runs, curves, pd.DataFrame()).canonical()


def _respelled(run: dict[str, Trace], goal: Goal, also: list[str]) -> dict[str, Trace]:
    """Give the other metrics that the study names the study's spelling."""
    spelled = {find_name(name, run): name for name in [*also, *goal.metrics]}
    kept = {name: trace for name, trace in run.items() if name not in spelled or name in LOSSES}
    return kept | {name: run[logged] for logged, name in spelled.items() if logged}


def _has_diverged(run: Mapping[str, Trace], goal: Goal) -> bool:
    judged = run.keys() & {goal.metric, *LOSSES}
    return not all(np.isfinite(run[name].values[-1]) for name in judged)


def _unselectable(traces: Traces, plan: Plan) -> dict[CellKey, str]:
    """Return what each run lacks that `task.select` needs. Refuse a task where all lack it."""
    lacks: dict[CellKey, str] = {}
    for task, goal in plan.tasks.items():
        sound = {c: r for c, r in traces.items() if c[1] == task and not _has_diverged(r, goal)}
        lacking = {cell: lack for cell, run in sound.items() if (lack := _lack(run, goal))}
        if lacking and len(lacking) == len(sound):
            (variant, _, seed), lack = min(lacking.items())
            raise InputError(
                f"{variant}, seed {seed}, {lack} Nor can any other run of {task} be scored. Name a "
                f"metric that is logged with each {goal.metric}, or remove task.select."
            )
        lacks |= lacking
    return lacks


def _lack(run: Mapping[str, Trace], goal: Goal) -> str:
    if goal.select is None:
        return ""
    choices = run.get(goal.select)
    if choices is None or not np.isfinite(choices.values).any():
        return f"has no {goal.select}, which task.select names, in the log of its {goal.metric}."
    # A score that is given once would pass for the one that was chosen.
    steps = choices.steps[np.isfinite(choices.values)]
    if np.isin(steps, run[goal.metric].steps).sum() < min(2, len(steps)):
        return f"does not log {goal.metric} and {goal.select} together, as task.select needs."
    return ""


def _with_scores_at_zero(traces: Traces, plan: Plan) -> Traces:
    """Where every run has one value, its step is only a detail, such as the best epoch."""
    has_curves: dict[str, bool] = defaultdict(bool)
    for (_, task, _), run in traces.items():
        has_curves[task] |= any(len(trace.steps) > 1 for trace in run.values())
    zero = np.zeros(1, dtype=np.int64)
    return {
        cell: run if has_curves[cell[1]] else {k: Trace(zero, t.values) for k, t in run.items()}
        for cell, run in traces.items()
    }


def _curves(traces: Traces) -> pd.DataFrame:
    keys = [(*cell, metric) for cell, run in traces.items() for metric in run]
    each = [trace for run in traces.values() for trace in run.values()]
    names = pd.DataFrame(keys, columns=["variant", "task", "seed", "metric"])
    rows = np.repeat(np.arange(len(keys)), [len(trace.steps) for trace in each])
    curves = names.take(rows).reset_index(drop=True)
    curves["step"] = np.concatenate([trace.steps for trace in each])
    curves["value"] = np.concatenate([trace.values for trace in each])
    return curves[CURVE_COLUMNS]
