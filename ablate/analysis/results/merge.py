"""Parts of one study, joined into one."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np
import pandas as pd

from ablate.analysis.results.curves import describe_lengths, fit_goals, unfitted
from ablate.analysis.results.tables import CELL, CellKey, Results, Trace, cells_of
from ablate.config.looks import Looks
from ablate.config.plan import Ladder, Plan
from ablate.config.tuning import TunedTask, Tuning
from ablate.errors import InputError

T = TypeVar("T")


def merge_plans(plans: Mapping[str, Plan]) -> Plan:
    """Unite the plans, given by source. What they share must agree; the first names the study."""
    first = next(iter(plans.values()))

    def united(kind: str, entries: Iterable[Mapping[str, T]]) -> dict[str, T]:
        found: dict[str, tuple[str, T]] = {}
        for source, named in zip(plans, entries, strict=True):
            for name, entry in named.items():
                earlier_source, earlier = found.setdefault(name, (source, entry))
                if earlier != entry:
                    raise InputError(
                        f"{earlier_source} and {source} disagree on the {kind} {name}: "
                        f"({earlier}) against ({entry}). Report them separately, or name the "
                        "study to judge both by."
                    )
        return {name: entry for name, (_, entry) in found.items()}

    every = list(plans.values())
    # Imported logs without a design each took a reference from among their own variants.
    is_imported = not any(plan.factors or plan.command for plan in every) and all(
        goal.open_ended for plan in every for goal in plan.tasks.values()
    )
    shared = {"design", "factors"} if is_imported else {"design", "factors", "reference"}
    united("study's", (plan.model_dump(include=shared) for plan in every))
    variants = united("variant", ({v.name: v for v in plan.variants} for plan in every))
    tasks = united(
        "task", ({task: unfitted(goal) for task, goal in p.tasks.items()} for p in every)
    )
    planned = {(name, task) for p in every for task in p.tasks for name in p.variants_of(task)}
    # Seeds that were added by one rule, or tuned by one, cannot be pooled with others.
    united("study's", ({"seeds": _rule(p.looks), "tune": _rule(p.tuning)} for p in every))
    ladders = [plan.ladder for plan in every if plan.ladder]
    rungs = united("rung", (plan.ladder.rungs if plan.ladder else {} for plan in every))
    return first.model_copy(
        update={
            "variants": list(variants.values()),
            "tasks": tasks,
            "seeds": sorted({seed for plan in every for seed in plan.seeds}),
            "excluded": [(v, task) for v in variants for task in tasks if (v, task) not in planned],
            "ladder": Ladder(label=ladders[0].label, rungs=rungs) if ladders else None,
            "notes": {heading: text for plan in every for heading, text in plan.notes.items()},
            "remarks": _distinct(remark for plan in every for remark in plan.remarks),
            "probes": united("probe", (plan.probes for plan in every)),
            "parts": united("parts of", (plan.parts for plan in every)),
            "looser_thresholds": united(
                "looser threshold of", (p.looser_thresholds for p in every)
            ),
            "within": united("margin of", (plan.within for plan in every)),
            "also": _distinct(metric for plan in every for metric in plan.also),
            "setup": first.setup.model_copy(
                update={"tasks": {t: s for p in every[::-1] for t, s in p.setup.tasks.items()}}
            ),
            "looks": first.looks and united_looks([p.looks for p in every if p.looks]),
            "tuning": _united_tuning(plans),
            "claims": _distinct(claim for plan in every for claim in plan.claims),
            "published": _distinct(entry for plan in every for entry in plan.published),
            "command": "\n".join(_distinct(line for p in every for line in p.command.splitlines())),
        }
    )


def as_swept(plan: Plan, stored: Mapping[str, Plan]) -> Plan:
    """A study may judge stored runs anew, but not forget how they were chosen."""
    fix = "Give the overrides that its sweep had, or leave out study=."
    for source, swept in stored.items():
        if swept.looks and not plan.looks:
            raise InputError(
                f"{source} added seeds until it knew, so it cannot be tested as if their number "
                f"were fixed. {fix}"
            )
        if _rule(swept.tuning) != _rule(plan.tuning):
            raise InputError(f"{source} was not tuned as the study is. {fix}")
    if not plan.tuning or not (tuning := _united_tuning(stored)):
        return plan
    # A study file says what is tried, and only a report what came of it.
    tasks = {task: tuning.tasks.get(task, tuned) for task, tuned in plan.tuning.tasks.items()}
    return plan.model_copy(update={"tuning": tuning.model_copy(update={"tasks": tasks})})


def _rule(rule: Looks | Tuning | None) -> str:
    if isinstance(rule, Looks):
        return f"auto, up to {rule.at[-1]}"
    return f"{rule.trials} on seeds {rule.seeds}" if rule else "fixed"


def united_looks(every: list[Looks]) -> Looks:
    allotted: dict[str, dict[str, int]] = {}
    for task, counts in (each for looks in every for each in looks.allotted.items()):
        known = allotted.setdefault(task, {})
        known |= {variant: max(count, known.get(variant, 0)) for variant, count in counts.items()}
    # The one that went furthest knows the cap, and whether it ended the study.
    furthest = max(every, key=lambda looks: sum(sum(c.values()) for c in looks.allotted.values()))
    return furthest.model_copy(update={"allotted": allotted})


def _united_tuning(plans: Mapping[str, Plan]) -> Tuning | None:
    tunings = {source: plan.tuning for source, plan in plans.items() if plan.tuning}
    tasks: dict[str, TunedTask] = {}
    for source, tuning in tunings.items():
        for task, tuned in tuning.tasks.items():
            known = tasks.get(task, tuned)
            shared = tuned.outcomes.keys() & known.outcomes.keys()
            if known.by != tuned.by or any(known.choice(v) != tuned.choice(v) for v in shared):
                raise InputError(
                    f"Tuning chose otherwise on {task} in {source} than in an earlier source, so "
                    "their runs are no repeats. Report them separately."
                )
            tasks[task] = tuned.model_copy(update={"outcomes": tuned.outcomes | known.outcomes})
    first = next(iter(tunings.values()), None)
    return first and first.model_copy(update={"tasks": tasks})


def _distinct(items: Iterable[T]) -> list[T]:
    kept: list[T] = []
    for item in items:
        if item not in kept:
            kept.append(item)
    return kept


def merge_results(parts: Mapping[str, Results], plan: Plan) -> Results:
    """Take each run from the source that has most of it. Two accounts of one run must agree."""
    chosen: dict[CellKey, tuple[str, str, tuple[bool, int, bool]]] = {}
    for source, part in parts.items():
        measured = set(cells_of(part.measurements[CELL].drop_duplicates()))
        for cell, run_id, outcome, steps in zip(
            cells_of(part.runs),
            *(part.runs[c] for c in ("run_id", "outcome", "steps")),
            strict=True,
        ):
            extent = (outcome != "missing", steps, cell in measured)
            rival, rival_id, rival_extent = chosen.setdefault(cell, (source, run_id, extent))
            if rival != source and extent[0] and rival_extent[0]:
                same_settings = run_id == rival_id or "" in (run_id, rival_id)
                if not (same_settings and _agree(parts[rival].traces[cell], part.traces[cell])):
                    variant, task, seed = cell
                    raise InputError(
                        f"{rival} and {source} hold different runs of {variant} on {task}, "
                        f"seed {seed}. Leave one source out."
                    )
            if extent > rival_extent:
                chosen[cell] = (source, run_id, extent)

    owners = pd.DataFrame([(*cell, owner[0]) for cell, owner in chosen.items()])
    owners.columns = pd.Index([*CELL, "source"])

    def gather(table: Callable[[Results], pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(
            table(part).merge(owners.loc[owners["source"] == source, CELL])
            for source, part in parts.items()
        )

    # A seed of one source and a task of another make cells that neither has.
    absent = pd.DataFrame([cell for cell in plan.cells() if cell not in chosen], columns=CELL)
    runs = pd.concat(
        [gather(lambda part: part.runs), absent.assign(outcome="missing", steps=0)],
        ignore_index=True,
    )
    curves, measurements = gather(lambda part: part.curves), gather(lambda part: part.measurements)
    plan = fit_goals(plan, curves)
    remarks = _distinct([*plan.remarks, *describe_lengths(curves, plan)])
    plan = plan.model_copy(update={"remarks": remarks})
    return Results(plan, runs, curves, measurements).canonical()


def _agree(one: Mapping[str, Trace], other: Mapping[str, Trace]) -> bool:
    """Allow for the digits that a spreadsheet drops, and for one curve going on longer."""
    for metric in one.keys() & other.keys():
        _, here, there = np.intersect1d(one[metric].steps, other[metric].steps, return_indices=True)
        ours, theirs = one[metric].values[here], other[metric].values[there]
        if not np.allclose(ours, theirs, rtol=1e-6, atol=1e-9, equal_nan=True):
            return False
    return True
