"""Turn a table of curves from any source into results, with each run's outcome and score."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import repeat

import numpy as np
import pandas as pd

from ablate.analysis.results.axis import end_of, require_scored
from ablate.analysis.results.tables import (
    CURVE_COLUMNS,
    RUN_KEY,
    Results,
    RunKey,
    Trace,
    run_keys,
    split_curves,
    with_types,
)
from ablate.config.goal import LOSSES, NO_BUDGET, Goal, Judgement, judge
from ablate.config.plan import Plan
from ablate.errors import InputError, suggest
from ablate.logs.curves import as_rows


def results_from_curves(curves: pd.DataFrame, plan: Plan) -> Results:
    """Return the results of a frame of variant, task, seed, step, metric and value.

    Seeds that the plan lacks are added to it. Runs with no curve are missing.
    """
    if missing := [name for name in CURVE_COLUMNS if name not in curves]:
        raise InputError(f"missing columns {', '.join(missing)}. Add them to the curves.")
    curves = with_known_names(with_types(curves, CURVE_COLUMNS), plan)
    new_seeds = sorted(set(curves["seed"].unique().tolist()) - set(plan.seeds))
    plan = fit_to_table(plan.model_copy(update={"seeds": [*plan.seeds, *new_seeds]}), curves)
    plan = _with_seeds_used(plan, curves)
    runs, goes_on = _judged(curves, plan)
    if goes_on:
        by_run = curves.groupby(RUN_KEY, sort=False, observed=True)
        ends = runs.set_index(RUN_KEY)["steps"].loc[list(by_run.size().index)].to_numpy()
        curves = curves[curves["step"].to_numpy() <= ends[by_run.ngroup().to_numpy()]]
    return Results(plan, runs, curves, pd.DataFrame()).canonical()


def _judged(curves: pd.DataFrame, plan: Plan) -> tuple[pd.DataFrame, bool]:
    """Return the table of run outcomes, and whether any curve has points past its run's end."""
    traces = split_curves(curves)
    if any((steps[1:] == steps[:-1]).any() for run in traces.values() for steps, _ in run.values()):
        _refuse_duplicates(curves)
    if unplanned := traces.keys() - set(plan.run_keys()):
        variant, task, _ = min(unplanned)
        raise InputError(f"the study excludes {variant} from {task}. Remove those rows.")
    runs = judge_runs(plan.run_keys(), traces, plan.tasks)
    _require_metrics(runs, traces, plan)
    require_scored(runs, traces, plan.tasks)
    ends = dict(zip(run_keys(runs), runs["steps"], strict=True))
    return runs, any(s[-1] > ends[key] for key, run in traces.items() for s, _ in run.values())


def _with_seeds_used(plan: Plan, curves: pd.DataFrame) -> Plan:
    """Under `seeds: auto`, return the plan with its seed counts updated to cover `curves`."""
    if plan.looks is None:
        return plan
    places = {seed: place for place, seed in enumerate(plan.seeds, start=1)}
    allotted = {
        task: dict.fromkeys(plan.variants_of(task), 0) | plan.looks.allotted.get(task, {})
        for task in plan.tasks
    }
    for variant, task, seed in run_keys(curves[RUN_KEY].drop_duplicates()):
        allotted[task][variant] = max(allotted[task].get(variant, 0), places[seed])
    most = max(count for counts in allotted.values() for count in counts.values())
    looks = plan.looks.model_copy(update={"allotted": allotted})
    return plan.model_copy(update={"looks": looks, "seeds": plan.seeds[:most]})


def fit_goals(plan: Plan, traces: Mapping[RunKey, Mapping[str, Trace]]) -> Plan:
    """Return the plan with what only the curves can tell: a goal's budget, or its axis' length."""
    goals = dict(plan.tasks)
    for task, goal in plan.tasks.items():
        own = [run for key, run in traces.items() if key[1] == task]
        if goal.x:
            reach = max((end_of(run, goal) for run in own), default=0) or None
            goal = goals[task] = goal.model_copy(update={"reach": reach})
        if goal.open_ended:
            scored = [run[goal.metric].steps for run in own if goal.metric in run]
            gaps = np.concatenate([np.empty(0, np.int64), *map(np.diff, scored)])
            longest = max([1, *(int(each.steps[-1]) for run in own for each in run.values())])
            if goal.counts_own_epochs and goal.by_steps and any(at[0] == 0 for at in scored):
                longest += 1  # Epoch 0 is the first that is done.
            usual_gap = int(np.median(gaps, overwrite_input=True)) if len(gaps) else 1
            fitted = {"budget": longest, "eval_every": max(1, usual_gap)}
            goals[task] = goal.model_copy(update=fitted)
    return plan.model_copy(update={"tasks": goals})


def fit_to_table(plan: Plan, curves: pd.DataFrame) -> Plan:
    """Do as `fit_goals` with a table of curves, which is split only if a goal needs that."""
    has_budgets = not any(goal.open_ended or goal.x for goal in plan.tasks.values())
    return plan if has_budgets else fit_goals(plan, split_curves(curves))


def unfitted(goal: Goal) -> Goal:
    """Reset what `fit_goals` has inferred from curves, for comparing goals."""
    budget = {"budget": NO_BUDGET, "eval_every": 1} if goal.open_ended else {}
    return goal.model_copy(update={"reach": None, **budget})


def judge_runs(
    keys: Iterable[RunKey],
    traces: Mapping[RunKey, Mapping[str, Trace]],
    goals: Mapping[str, Goal],
) -> pd.DataFrame:
    """Return each run's outcome, steps, solved_step and final under its task's goal."""
    rows = [(*key, *_judge_traces(traces.get(key, {}), goals[key[1]])) for key in keys]
    columns = [*RUN_KEY, *Judgement._fields]
    return with_types(pd.DataFrame(rows, columns=columns), columns)


def _judge_traces(traces: Mapping[str, Trace], goal: Goal) -> Judgement:
    read = {metric: traces[metric] for metric in traces.keys() & {*goal.metrics, *LOSSES}}
    is_plain = goal.scored_by == "last" and goal.threshold is None and not goal.watched
    is_plain &= not goal.is_by_cost
    if goal.open_ended and is_plain and all(at[-1] <= goal.budget for at, _ in read.values()):
        # Only the last values decide.
        read = {name: Trace(at[-1:], values[-1:]) for name, (at, values) in read.items()}
    if len({steps.tobytes() for steps, _ in read.values()}) == 1:
        # Rows are made only as far as they are read.
        columns = [steps.tolist() for steps, _ in read.values()][:1]
        columns += [values.tolist() for _, values in read.values()]
        rows = map(zip, repeat(["step", *read]), zip(*columns, strict=True))
        return judge(map(dict, rows), goal)
    return judge(as_rows(read), goal)


def with_known_names(table: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """Return the table with its variants, tasks and scored metrics spelled as in the plan."""
    known = {"variant": [variant.name for variant in plan.variants], "task": list(plan.tasks)}
    for kind, names in known.items():
        spelled = _respell(table[kind], names)
        if (unknown := ~spelled.isin(names)).any():
            row, name = unknown.idxmax(), table[kind][unknown].iloc[0]
            raise InputError(
                f"row {row}: {name!r} is not a {kind} of the study {plan.study}. "
                + suggest(name, names)
            )
        table = table.assign(**{kind: spelled})
    if "metric" not in table:
        return table
    goals = [metric for goal in plan.tasks.values() for metric in goal.metrics]
    return table.assign(metric=_respell(table["metric"], {*goals, *LOSSES}))


def _respell(column: "pd.Series[str]", known: Collection[str]) -> "pd.Series[str]":
    """Return the column with each name replaced by the known one that it nearly spells, if any."""
    alike = defaultdict(list)
    for name in known:
        alike[_fold(name)].append(name)

    def spell(cell: str) -> str:
        if cell in known:
            return cell
        head, slash, part = cell.strip().partition("/")
        for candidates, tail in ((alike[_fold(cell)], ""), (alike[_fold(head)], slash + part)):
            if len(candidates) == 1:
                return candidates[0] + tail
        return cell.strip()

    spellings = {cell: spell(cell) for cell in column.unique()}
    if all(cell == spelled for cell, spelled in spellings.items()):
        return column
    return column.map(spellings).astype(str)


def _fold(name: str) -> str:
    words = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()
    return " ".join(words).removesuffix(".")


def _refuse_duplicates(curves: pd.DataFrame) -> None:
    key = [*RUN_KEY, "step", "metric"]
    repeats = curves.duplicated(key)
    row = curves.loc[repeats, key].iloc[0]
    first, second = curves.index[(curves[key] == row).all(axis="columns")][:2]
    variant, task, seed, step, metric = row
    raise InputError(
        f"rows {first} and {second} are duplicates: both give {metric} of {variant} on {task}, "
        f"seed {seed}, at step {step}. Keep one row for each ({repeats.sum():,} too many)."
    )


def _require_metrics(
    runs: pd.DataFrame, traces: Mapping[RunKey, Mapping[str, Trace]], plan: Plan
) -> None:
    """Refuse a curve without its task's metric, which would pass for one that never solved."""
    scored_tasks = {task for (_, task, _), run in traces.items() if plan.tasks[task].metric in run}
    for key, outcome in zip(run_keys(runs), runs["outcome"], strict=True):
        variant, task, seed = key
        goal, run = plan.tasks[task], traces.get(key, {})
        lacks = [m for m in goal.metrics if m not in run or run[m].steps[0] > goal.budget]
        if not run or not lacks:
            continue
        if outcome == "unsolved" or (outcome == "missing" and task not in scored_tasks):
            raise InputError(
                f"{variant} on {task}, seed {seed}, has no {lacks[0]} within {goal.budget:,} "
                f"{goal.unit}s, and the study scores that. Its metrics are: {', '.join(run)}."
            )


def are_cut_off(runs: pd.DataFrame) -> "pd.Series[bool]":
    """Return a mask of the runs that crashed in training, or whose curves were cut short."""
    return runs["outcome"].eq("missing") & (runs["ending"].eq("crashed") | are_short(runs["error"]))


def are_short(errors: pd.Series) -> pd.Series:
    """Return a mask of the runs whose `error` text says that their curve ended early."""
    return errors.str.contains("(?:^| is )short: ")


def describe_lengths(traces: Mapping[RunKey, Mapping[str, Trace]], plan: Plan) -> list[str]:
    """Return a remark for each task with no set budget whose runs end at different steps."""
    sentences = []
    for task, goal in plan.tasks.items():
        if goal.open_ended and not (goal.x or goal.at):
            scored = (run.get(goal.metric) for key, run in traces.items() if key[1] == task)
            ends = {each.steps[-1] for each in scored if each and not np.isnan(each.values).any()}
            is_last = goal.scored_by == "last" and not (goal.select or goal.window)
            if len(ends) > 1:
                sentences.append(
                    f"The runs of {task} end between {goal.unit}s {min(ends):,} and "
                    f"{max(ends):,}." + " Each is scored by its last value." * is_last
                )
    return sentences


def counted_from_one(curves: pd.DataFrame, plan: Plan) -> tuple[pd.DataFrame, list[str]]:
    """Return the curves with 1 added to steps that count from 0, and remarks that say so.

    Keras and Lightning count from 0. An evaluation before training also gives a step 0, so curves
    are shifted only if the longest of them ends one step short of the budget.
    """
    ends = {goal.budget - 1 for goal in plan.tasks.values() if not goal.open_ended}
    if not curves["step"].isin(ends).any():
        return curves, []
    firsts = curves.groupby(RUN_KEY, observed=True)["step"].transform("min")
    steps, remarks = curves["step"].copy(), []
    for task, goal in plan.tasks.items():
        starts_early = (firsts == 0) | (firsts == goal.eval_every - 1)
        early = (curves["task"] == task) & starts_early
        if not goal.open_ended and steps[early].max() == goal.budget - 1:
            steps += early
            remarks.append(
                f"On {task}, curves count from 0 and end at {goal.unit} {goal.budget - 1:,}, so "
                f"1 is added to each {goal.unit}. That makes the budget of {goal.budget:,}."
            )
    return curves.assign(step=steps), remarks


def with_reasons(results: Results) -> Results:
    """Return imported results with a note on each missing run: no curve, no metric or too short."""
    runs = results.runs.copy()
    missing = runs[runs["outcome"] == "missing"]
    with_curve = set(results.traces) if len(missing) else set()
    for row, key, steps in zip(missing.index, run_keys(missing), missing["steps"], strict=True):
        goal = results.plan.tasks[key[1]]
        if key not in with_curve:
            runs.loc[row, "note"] = "the file has no curve of it"
        elif goal.open_ended:
            runs.loc[row, "note"] = f"the file has no {goal.metric} of it"
            runs.loc[row, "ending"] = "crashed"  # before its first evaluation
        else:
            ending = f"it ends at {goal.unit} {steps:,}, and the budget is {goal.budget:,}."
            runs.loc[row, "error"] = f"short: {ending}"
    return replace(results, runs=runs)
