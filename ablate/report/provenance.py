"""How complete the runs are, what they cost and what made them."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any

import pandas as pd

from ablate.analysis.study import Analysis
from ablate.console import count
from ablate.report import phrases
from ablate.report.devices import device_notices
from ablate.report.document import NO_VALUE, Column, Table, crosstab
from ablate.report.phrases import listed, sentences, when
from ablate.report.result_tables import variant_order
from ablate.spec.goal import EVALUATIONS_TO_SOLVE

ONLY_BACKEND = "torch"  # recorded by models that have no choice, so it mixes with nothing
LONGEST_ERROR = 240
SHORT = "short:"  # how `error` begins for a run that ended well before its siblings
ORIGINS = {
    "versions": "Trained with",
    "device": "Trained on",
    "tf32": "With TF32:",
    "git_commit": "At git commit",
}
REASONS = {"failed": "failed", "short": "ended short", "left out": "could not be used"}


def scope(analysis: Analysis) -> str:
    plan, runs = analysis.plan, analysis.results.runs
    finished = int((runs["outcome"] != "missing").sum())
    sizes = [count(len(plan.variants), "variant"), count(len(plan.seeds), "seed")]
    if any(phrases.task_label(plan, task) for task in plan.tasks):
        sizes.insert(1, count(len(plan.tasks), "task"))
    return f"{listed(sizes)}. {finished:,} of {count(len(runs), 'run')} finished."


def _is_open_ended(analysis: Analysis) -> bool:
    return all(goal.open_ended for goal in analysis.plan.tasks.values())


def _states(analysis: Analysis) -> "pd.Series[str]":
    """Return the outcomes, with the missing runs told apart by their reasons."""
    runs = analysis.results.runs
    has_reason = runs["error"].ne("") & runs["outcome"].eq("missing")
    # A log that cannot be used says nothing of how its training went.
    is_imported = _is_open_ended(analysis) and not analysis.plan.command
    states = runs["outcome"].mask(has_reason, "left out" if is_imported else "failed")
    return states.mask(has_reason & runs["error"].str.startswith(SHORT), "short")


def notices(analysis: Analysis) -> Iterator[str]:
    runs = analysis.results.runs
    missing = runs[runs["outcome"] == "missing"]
    if len(missing):
        states = _states(analysis).value_counts()
        reasons = [
            f"{states[state]:,} {wording}" for state, wording in REASONS.items() if state in states
        ]
        failures = f", of which {listed(reasons)}" if reasons else ""
        can_stop_early = any(
            goal.threshold is not None and goal.stop_when_solved
            for goal in analysis.plan.tasks.values()
        )
        yield sentences(
            f"Missing: {count(len(missing), 'run')}{failures}.",
            "A missing run is never scored, and comparisons use complete seeds only.",
            when(
                can_stop_early,
                "Runs that solve early also finish first, which can flatter a partial sweep.",
            ),
        )
    if diverged := int((runs["outcome"] == "diverged").sum()):
        value = "last loss or score was not" if _is_open_ended(analysis) else "loss was no longer"
        yield f"Diverged: {count(diverged, 'run')}, whose {value} finite."
    yield from _threshold_notices(analysis)
    if stale := int(runs["stale"].sum()):
        yield f"Stale: {count(stale, 'run')}, kept although the code has changed since training."
    if (shared := int(_has_caveat(runs).sum())) and _is_open_ended(analysis):
        yield f"With a note: {count(shared, 'run')}. Exceptions gives each note."
    elif shared:
        yield (
            f"Not taken at this study's stop: {count(shared, 'run')}, shared with a longer "
            "study. Exceptions names them."
        )
    for task, backends in runs.groupby("task", sort=False)["backend"]:
        used = {name for joined in backends for name in joined.split("+")} - {"", ONLY_BACKEND}
        if len(used) > 1:
            yield (
                f"Mixed backends on {task}: {listed(sorted(used))}. They round differently, and "
                "their times per step cannot be compared."
            )
    yield from device_notices(analysis)


def _threshold_notices(analysis: Analysis) -> Iterator[str]:
    for task, goal in analysis.plan.tasks.items():
        if not goal.open_ended or goal.threshold is None:
            continue
        if 0 < analysis.most_evaluations(task) < EVALUATIONS_TO_SOLVE:
            yield (
                f"The threshold on {goal.metric} must be met at {EVALUATIONS_TO_SOLVE} evaluations "
                "in a row, and no run has that many. Leave it out to compare the final values."
            )
        elif goal.unit == "epoch" and analysis.starts_at_zero(task):
            yield (
                f"The curves of {goal.metric} start at epoch 0, and ratios compare the epochs as "
                "logged. If epoch 0 is the first that trains, they overstate a difference."
            )


def exception_tables(analysis: Analysis) -> Iterator[Table]:
    plan, runs, states = analysis.plan, analysis.results.runs, _states(analysis)
    caveat = "noted" if _is_open_ended(analysis) else "shared"
    noted = runs.assign(state=states)[~states.isin(["solved", "unsolved"])]
    noted = pd.concat(
        [
            noted,
            runs[runs["stale"]].assign(state="stale"),
            runs[_has_caveat(runs)].assign(state=caveat),
        ]
    )
    noted["error"] = noted["error"].mask(
        noted["state"].isin(["stale", caveat]) & noted["note"].ne(""), noted["note"]
    )
    if noted.empty:
        return
    seeds = noted.groupby(["task", "state", "error", "variant"], sort=False)["seed"]
    alike: dict[tuple[str, ...], list[str]] = {}
    for (task, state, error, variant), group in seeds:
        reason = textwrap.shorten(str(error), LONGEST_ERROR, placeholder=" ...")
        key = str(task), str(state), phrases.seed_list(group), reason
        alike.setdefault(key, []).append(str(variant))
    are_errors = noted["note"].eq("").all() and not states.isin(["short", "left out"]).any()
    columns = [Column("Task"), Column("State")]
    columns += [
        Column(label, wraps=True)
        for label in ("Variants", "Seeds", "Error" if are_errors else "Reason")
    ]
    rows = [
        [task, state, ", ".join(variants), seed_list, reason]
        for (task, state, seed_list, reason), variants in alike.items()
    ]
    has_tasks = any(phrases.task_label(plan, task) for task in plan.tasks)
    shown = slice(0 if has_tasks else 1, None if noted["error"].ne("").any() else -1)
    present = set(noted["state"])
    note = sentences(
        when(
            plan.command and present & {"missing", "failed"},
            "Running the sweep again trains the missing and failed runs.",
        ),
        when("short" in present, "A short run ended well before its siblings, and is not scored."),
        when("diverged" in present, "A diverged run is a result."),
    )
    yield Table(
        "exceptions",
        f"Runs that are {listed(noted['state'].unique(), 'or')}",
        note,
        columns[shown],
        [row[shown] for row in rows],
        noted[["variant", "task", "seed", "state", "steps", "error"]],
    )


def _has_caveat(runs: pd.DataFrame) -> "pd.Series[bool]":
    return runs["note"].ne("") & ~runs["stale"]


def cost_tables(analysis: Analysis) -> Iterator[Table]:
    runs = analysis.results.runs
    known = runs[
        runs[["parameters", "trainable_parameters", "seconds_per_step"]].notna().any(axis=1)
    ]
    if known.empty:
        return
    costs = known.groupby(["variant", "task"], sort=False, as_index=False).agg(
        parameters=("parameters", "median"),
        seconds_per_step=("seconds_per_step", "median"),
        processor_seconds_per_step=("processor_seconds_per_step", "median"),
        backend=("backend", lambda names: ", ".join(sorted(set(names) - {""}))),
        trainable_parameters=("trainable_parameters", "median"),
    )
    if costs["trainable_parameters"].isna().all():
        costs = costs.drop(columns="trainable_parameters")
    has_frozen = (
        known["trainable_parameters"].notna()
        & known["trainable_parameters"].ne(known["parameters"])
    ).any()
    caption = when(costs["seconds_per_step"].notna().any(), "Times are medians over runs.")
    if costs["processor_seconds_per_step"].isna().all():
        costs = costs.drop(columns="processor_seconds_per_step")
    else:
        caption += " They are by the clock, with the processor's time in brackets."

    def cells(cost: dict[Any, Any]) -> dict[str, str]:
        unit = analysis.plan.tasks[cost["task"]].unit
        scale, label = (1000, "ms per step") if unit == "step" else (1, f"Seconds per {unit}")
        time = phrases.number(scale * cost["seconds_per_step"])
        if pd.notna(processor := cost.get("processor_seconds_per_step", math.nan)):
            time += f" ({phrases.number(scale * processor)})"
        return {
            "Parameters": phrases.number(cost["parameters"], 0),
            "Trainable": phrases.number(cost["trainable_parameters"], 0)
            if has_frozen
            else NO_VALUE,
            label: time,
            "Backend": cost["backend"] or NO_VALUE,
        }

    layout = crosstab(
        "Variant",
        costs.to_dict("records"),
        lambda cost: (cost["variant"], phrases.task_label(analysis.plan, cost["task"])),
        cells,
        variant_order(analysis),
    )
    yield Table("cost", "Size and speed", caption, *layout, costs)


def versions(analysis: Analysis) -> Iterator[str]:
    runs = analysis.results.runs
    for column, opening in ORIGINS.items():
        tally = runs.loc[runs[column] != "", column].value_counts()
        if len(tally):
            each = (f"{value} ({count(int(times), 'run')})" for value, times in tally.items())
            yield f"{opening} {'; '.join(each)}."
