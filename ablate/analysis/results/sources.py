"""Results read from curves files and from earlier report folders."""

from collections.abc import Sequence
from pathlib import Path

from ablate.analysis.results.curves import (
    counted_from_one,
    results_from_curves,
    unfitted,
    with_known_names,
    with_reasons,
)
from ablate.analysis.results.folder import curves_file, read_curves, read_folder
from ablate.analysis.results.merge import as_swept, merge_plans, merge_results, united_looks
from ablate.analysis.results.tables import CELL, Results, cells_of
from ablate.config.goal import Judgement
from ablate.config.plan import Plan
from ablate.errors import InputError, naming


def read_sources(paths: Sequence[Path], plan: Plan | None) -> Results:
    """Read and merge the sources, judging every curve by `plan`, or else by the folders' own."""
    if not paths:
        raise InputError("`source` is empty. Name a curves file or report folders.")
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Name a curves file or a report folder.")
    folders = {path: read_folder(path) for path in paths if path.is_dir()}
    if plan is None:
        if not folders:
            raise InputError(
                f"{paths[0]} does not say which study it belongs to. "
                "Add `study=`, or `metric=` to report it without one."
            )
        plan = merge_plans({str(path): stored.plan for path, stored in folders.items()})
    elif folders:
        plan = as_swept(plan, {str(path): stored.plan for path, stored in folders.items()})

    parts = {
        str(path): _from_folder(path, folders.pop(path), plan)
        if path.is_dir()
        else _from_file(path, plan)
        for path in dict.fromkeys(paths)
    }
    if len(parts) == 1:
        return next(iter(parts.values()))
    seeds = dict.fromkeys(seed for part in parts.values() for seed in part.plan.seeds)
    remarks = [remark for part in parts.values() for remark in part.plan.remarks]
    looks = plan.looks and united_looks([p.plan.looks for p in parts.values() if p.plan.looks])
    update = {"seeds": list(seeds), "remarks": remarks, "looks": looks}
    return merge_results(parts, plan.model_copy(update=update))


def _from_file(path: Path, plan: Plan) -> Results:
    curves = read_curves(path)
    if curves.empty:
        raise InputError(f"{path} has a header and no values. Add a row for each evaluation.")
    with naming(path):
        curves, remarks = counted_from_one(with_known_names(curves, plan), plan)
        plan = plan.model_copy(update={"remarks": [*plan.remarks, *remarks]})
        return with_reasons(results_from_curves(curves, plan))


def _from_folder(folder: Path, stored: Results, plan: Plan) -> Results:
    with naming(curves_file(folder)):
        judged = results_from_curves(stored.curves, plan)
    with naming(folder / "runs.csv"):
        details = with_known_names(stored.runs, plan)
    with naming(folder / "measurements.csv"):
        measurements = with_known_names(stored.measurements, plan)

    verdicts = list(Judgement._fields)
    runs = judged.runs[CELL + verdicts].merge(details, "left", CELL, suffixes=("", "_stored"))
    goals = {task: unfitted(goal) for task, goal in stored.plan.tasks.items()}
    same_goal = [task for task, goal in plan.tasks.items() if goals.get(task) == unfitted(goal)]
    was_finished = runs["outcome_stored"].notna() & (runs["outcome_stored"] != "missing")
    lost = runs[was_finished & (runs["outcome"] == "missing") & runs["task"].isin(same_goal)]
    if len(lost):
        variant, task, seed = lost[CELL].iloc[0]
        raise InputError(
            f"{curves_file(folder)} lacks the end of {variant} on {task}, seed {seed}, which "
            "runs.csv calls finished. Restore the file, or name it alone as the source."
        )
    # An unfinished run has a record of its progress, and perhaps no curve to show for it.
    unfinished = (runs["outcome"] == "missing") & (runs["outcome_stored"] == "missing")
    for name in ("steps", "final"):
        runs[name] = runs[name].mask(unfinished, runs[f"{name}_stored"])
    return _without_late_measurements(Results(judged.plan, runs, judged.curves, measurements))


def _without_late_measurements(results: Results) -> Results:
    """Leave out, and name, the finished runs that were measured after this study's stop."""
    results = results.canonical()
    runs, measurements = results.runs.copy(), results.measurements
    stops = measurements.merge(runs, "left", CELL)
    is_late = (stops["step"] > stops["steps"]) & (stops["outcome"] != "missing")
    if not (late := set(cells_of(stops[is_late]))):
        return results
    runs.loc[[cell in late for cell in cells_of(runs)], "note"] = (
        "measured after this study's stop, so left out of the measurements"
    )
    return Results(results.plan, runs, results.curves, measurements[~is_late]).canonical()
