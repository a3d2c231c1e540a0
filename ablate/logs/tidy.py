"""Many runs' logs as tidy tables, which hold no curve of a run that is left out."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ablate.logs.log import FoundRun, Log
from ablate.results.curves import fit_goals, judge_cells
from ablate.results.lengths import describe_lengths, short_runs
from ablate.results.tables import CURVE_COLUMNS, CellKey, Results, Trace, cells_of
from ablate.spec.plan import Plan

Traces = dict[CellKey, dict[str, Trace]]


def tidy_results(found: Mapping[CellKey, FoundRun], plan: Plan) -> Results:
    traces = {cell: run.log.metrics for cell, run in found.items() if isinstance(run.log, Log)}
    errors = {cell: str(run.log) for cell, run in found.items() if cell not in traces}
    traces = _with_scores_at_zero(traces, plan)
    ends = {
        cell: int(run[plan.tasks[cell[1]].metric].steps[-1])
        for cell, run in traces.items()
        if all(np.isfinite(trace.values[-1]) for trace in run.values())  # or it has diverged
    }
    for cell, usual in short_runs(ends).items():
        del traces[cell]
        errors[cell] = (
            f"{found[cell].place} is short: it ends at {plan.tasks[cell[1]].unit} {ends[cell]:,}, "
            f"and others reach {usual:,}."
        )

    curves = _curves(traces)
    plan = fit_goals(plan, curves)
    plan = plan.model_copy(update={"remarks": [*plan.remarks, *describe_lengths(curves, plan)]})
    runs = judge_cells(plan.cells(), traces, plan.tasks)
    cells = cells_of(runs)
    runs["run_id"] = [found[cell].place if cell in found else "" for cell in cells]
    runs["error"] = ["" if c in traces else errors.get(c, "No log was found.") for c in cells]
    runs["steps"] = runs["steps"].where(runs["error"] == "", [ends.get(c, 0) for c in cells])
    return Results(plan, runs, curves, pd.DataFrame()).canonical()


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
