"""How complete the runs are, what they cost and what made them."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any

import pandas as pd

from ablate.analysis.study import Analysis
from ablate.console import count
from ablate.report import phrases
from ablate.report.document import NO_VALUE, Column, Table, crosstab
from ablate.report.phrases import listed, sentences, when
from ablate.report.result_tables import variant_order

ONLY_BACKEND = "torch"  # recorded by models that have no choice, so it mixes with nothing
LONGEST_ERROR = 240


def scope(analysis: Analysis) -> str:
    plan, runs = analysis.plan, analysis.results.runs
    finished = int((runs["outcome"] != "missing").sum())
    return (
        f"{count(len(plan.variants), 'variant')}, {count(len(plan.tasks), 'task')} and "
        f"{count(len(plan.seeds), 'seed')}. {finished:,} of {count(len(runs), 'run')} finished."
    )


def notices(analysis: Analysis) -> Iterator[str]:
    runs = analysis.results.runs
    missing = runs[runs["outcome"] == "missing"]
    if len(missing):
        failed = int((missing["error"] != "").sum())
        failures = when(failed, f", of which {failed:,} failed")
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
        yield f"Diverged: {count(diverged, 'run')}, whose loss was no longer finite."
    if stale := int(runs["stale"].sum()):
        yield f"Stale: {count(stale, 'run')}, kept although the code has changed since training."
    if shared := int(_has_caveat(runs).sum()):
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


def exception_tables(analysis: Analysis) -> Iterator[Table]:
    runs = analysis.results.runs
    states = runs["outcome"].mask(runs["error"].ne("") & runs["outcome"].eq("missing"), "failed")
    noted = runs.assign(state=states)[states.isin(["missing", "failed", "diverged"])]
    noted = pd.concat(
        [
            noted,
            runs[runs["stale"]].assign(state="stale"),
            runs[_has_caveat(runs)].assign(state="shared"),
        ]
    )
    noted["error"] = noted["error"].mask(
        noted["state"].isin(["stale", "shared"]) & noted["note"].ne(""), noted["note"]
    )
    if noted.empty:
        return
    seeds = noted.groupby(["task", "state", "error", "variant"], sort=False)["seed"]
    alike: dict[tuple[str, ...], list[str]] = {}
    for (task, state, error, variant), group in seeds:
        reason = textwrap.shorten(str(error), LONGEST_ERROR, placeholder=" ...")
        key = str(task), str(state), phrases.seed_list(group), reason
        alike.setdefault(key, []).append(str(variant))
    columns = [Column("Task"), Column("State")]
    columns += [
        Column(label, wraps=True)
        for label in ("Variants", "Seeds", "Reason" if noted["note"].ne("").any() else "Error")
    ]
    rows = [
        [task, state, ", ".join(variants), seed_list, reason]
        for (task, state, seed_list, reason), variants in alike.items()
    ]
    shown = len(columns) if noted["error"].ne("").any() else -1
    yield Table(
        "exceptions",
        "Runs that are missing, failed, diverged"
        + (", stale or shared" if _has_caveat(runs).any() else " or stale"),
        "Running the sweep again trains the missing and failed runs. A diverged run is a result.",
        columns[:shown],
        [row[:shown] for row in rows],
        noted[["variant", "task", "seed", "state", "steps", "error"]],
    )


def _has_caveat(runs: pd.DataFrame) -> "pd.Series[bool]":
    return runs["note"].ne("") & ~runs["stale"]


def cost_tables(analysis: Analysis) -> Iterator[Table]:
    runs = analysis.results.runs
    known = runs[runs["parameters"].notna() | runs["seconds_per_step"].notna()]
    if known.empty:
        return
    costs = known.groupby(["variant", "task"], sort=False, as_index=False).agg(
        parameters=("parameters", "median"),
        seconds_per_step=("seconds_per_step", "median"),
        processor_seconds_per_step=("processor_seconds_per_step", "median"),
        backend=("backend", lambda names: ", ".join(sorted(set(names) - {""}))),
    )
    caption = "Times are medians over runs."
    if costs["processor_seconds_per_step"].isna().all():
        costs = costs.drop(columns="processor_seconds_per_step")
    else:
        caption += " They are by the clock, with the processor's time in brackets."

    def cells(cost: dict[Any, Any]) -> dict[str, str]:
        time = phrases.number(1000 * cost["seconds_per_step"])
        if pd.notna(processor := cost.get("processor_seconds_per_step", math.nan)):
            time += f" ({phrases.number(1000 * processor)})"
        return {
            "Parameters": phrases.number(cost["parameters"], 0),
            "ms per step": time,
            "Backend": cost["backend"] or NO_VALUE,
        }

    layout = crosstab(
        "Variant",
        costs.to_dict("records"),
        lambda cost: (cost["variant"], cost["task"]),
        cells,
        variant_order(analysis),
    )
    yield Table("cost", "Size and speed", caption, *layout, costs)


def versions(analysis: Analysis) -> Iterator[str]:
    runs = analysis.results.runs
    for column, opening in (("versions", "Trained with"), ("git_commit", "At git commit")):
        tally = runs.loc[runs[column] != "", column].value_counts()
        if len(tally):
            each = (f"{value} ({count(int(times), 'run')})" for value, times in tally.items())
            yield f"{opening} {'; '.join(each)}."
