"""Reading results from curves files and earlier report folders, and merging them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from ablate.analysis.results.curves import (
    counted_from_one,
    describe_lengths,
    fit_goals,
    results_from_curves,
    unfitted,
    with_known_names,
    with_reasons,
)
from ablate.analysis.results.folder import curves_file, read_curves, read_folder
from ablate.analysis.results.tables import RUN_KEY, Results, RunKey, Trace, run_keys, split_curves
from ablate.config.adaptive import Looks, TunedTask, Tuning
from ablate.config.goal import Judgement
from ablate.config.plan import Ladder, Plan
from ablate.errors import InputError, naming

T = TypeVar("T")


def read_sources(paths: Sequence[Path], plan: Plan | None) -> Results:
    """Merge curves files and report folders, scoring the runs by `plan` or the folders' plans."""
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
    runs = judged.runs[RUN_KEY + verdicts].merge(details, "left", RUN_KEY, suffixes=("", "_stored"))
    goals = {task: unfitted(goal) for task, goal in stored.plan.tasks.items()}
    same_goal = [task for task, goal in plan.tasks.items() if goals.get(task) == unfitted(goal)]
    was_finished = runs["outcome_stored"].notna() & (runs["outcome_stored"] != "missing")
    lost = runs[was_finished & (runs["outcome"] == "missing") & runs["task"].isin(same_goal)]
    if len(lost):
        variant, task, seed = lost[RUN_KEY].iloc[0]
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
    """Drop measurements taken after a run's last counted step, and note that on the run."""
    results = results.canonical()
    runs, measurements = results.runs.copy(), results.measurements
    stops = measurements.merge(runs, "left", RUN_KEY)
    is_late = (stops["step"] > stops["steps"]) & (stops["outcome"] != "missing")
    if not (late := set(run_keys(stops[is_late]))):
        return results
    runs.loc[[key in late for key in run_keys(runs)], "note"] = (
        "measured after this study's stop, so left out of the measurements"
    )
    return Results(results.plan, runs, results.curves, measurements[~is_late]).canonical()


def merge_plans(plans: Mapping[str, Plan]) -> Plan:
    """Merge the plans of several report folders, raising on a conflict. The first sets the name."""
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
            "unpaired": _united_counts(plan.unpaired for plan in every),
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
            "code": _distinct(change for plan in every for change in plan.code),
            "claims": _distinct(claim for plan in every for claim in plan.claims),
            "published": _distinct(entry for plan in every for entry in plan.published),
            "command": "\n".join(_distinct(line for p in every for line in p.command.splitlines())),
        }
    )


def as_swept(plan: Plan, stored: Mapping[str, Plan]) -> Plan:
    """Return `plan` with the tuning results from the `stored` plans of earlier reports.

    Raise if they were tuned differently, or if they used `seeds: auto` and `plan` does not.
    """
    fix = "Give the overrides that its sweep had, or leave out study=."
    for source, swept in stored.items():
        if swept.looks and not plan.looks:
            raise InputError(
                f"{source} added seeds until it knew, so it cannot be tested as if their number "
                f"were fixed. {fix}"
            )
        if plan.looks and plan.looks.is_screen != bool(swept.looks and swept.looks.is_screen):
            raise InputError(f"{source} and the study are not both `seeds: screen`. {fix}")
        if _rule(swept.tuning) != _rule(plan.tuning):
            raise InputError(f"{source} was not tuned as the study is. {fix}")
    plan = plan.model_copy(update={"unpaired": _united_counts(p.unpaired for p in stored.values())})
    if not plan.tuning or not (tuning := _united_tuning(stored)):
        return plan
    # A study file says what is tried, and only a report what came of it.
    tasks = {task: tuning.tasks.get(task, tuned) for task, tuned in plan.tuning.tasks.items()}
    return plan.model_copy(update={"tuning": tuning.model_copy(update={"tasks": tasks})})


def _rule(rule: Looks | Tuning | None) -> str:
    if isinstance(rule, Looks):
        return f"screen, at {rule.at}" if rule.is_screen else f"auto, up to {rule.at[-1]}"
    return f"{rule.trials} on seeds {rule.seeds}" if rule else "fixed"


def _united_counts(every: Iterable[Mapping[str, Mapping[str, int]]]) -> dict[str, dict[str, int]]:
    """Return the largest of several counts of seeds, by task and variant."""
    united: dict[str, dict[str, int]] = {}
    for task, counts in (entry for each in every for entry in each.items()):
        known = united.setdefault(task, {})
        known |= {variant: max(count, known.get(variant, 0)) for variant, count in counts.items()}
    return united


def united_looks(every: list[Looks]) -> Looks:
    allotted = _united_counts(looks.allotted for looks in every)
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
            outcomes, safer = tuned.outcomes | known.outcomes, tuned.safer | known.safer
            tasks[task] = tuned.model_copy(update={"outcomes": outcomes, "safer": safer})
    first = next(iter(tunings.values()), None)
    return first and first.model_copy(update={"tasks": tasks})


def _distinct(items: Iterable[T]) -> list[T]:
    kept: list[T] = []
    for item in items:
        if item not in kept:
            kept.append(item)
    return kept


def merge_results(parts: Mapping[str, Results], plan: Plan) -> Results:
    """Merge results from several sources, keeping each run's fullest copy. Copies must agree."""
    chosen: dict[RunKey, tuple[str, str, tuple[bool, int, bool]]] = {}
    for source, part in parts.items():
        measured = set(run_keys(part.measurements[RUN_KEY].drop_duplicates()))
        for key, run_id, outcome, steps in zip(
            run_keys(part.runs),
            *(part.runs[c] for c in ("run_id", "outcome", "steps")),
            strict=True,
        ):
            extent = (outcome != "missing", steps, key in measured)
            rival, rival_id, rival_extent = chosen.setdefault(key, (source, run_id, extent))
            if rival != source and extent[0] and rival_extent[0]:
                same_settings = run_id == rival_id or "" in (run_id, rival_id)
                if not (same_settings and _agree(parts[rival].traces[key], part.traces[key])):
                    variant, task, seed = key
                    raise InputError(
                        f"{rival} and {source} hold different runs of {variant} on {task}, "
                        f"seed {seed}. Leave one source out."
                    )
            if extent > rival_extent:
                chosen[key] = (source, run_id, extent)

    owners = pd.DataFrame([(*key, owner[0]) for key, owner in chosen.items()])
    owners.columns = pd.Index([*RUN_KEY, "source"])

    def gather(table: Callable[[Results], pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(
            table(part).merge(owners.loc[owners["source"] == source, RUN_KEY])
            for source, part in parts.items()
        )

    # A seed of one source and a task of another make runs that neither has.
    absent = pd.DataFrame([key for key in plan.run_keys() if key not in chosen], columns=RUN_KEY)
    runs = pd.concat(
        [gather(lambda part: part.runs), absent.assign(outcome="missing", steps=0)],
        ignore_index=True,
    )
    curves, measurements = gather(lambda part: part.curves), gather(lambda part: part.measurements)
    plan = fit_goals(plan, traces := split_curves(curves))
    remarks = _distinct([*plan.remarks, *describe_lengths(traces, plan)])
    plan = plan.model_copy(update={"remarks": remarks})
    return Results(plan, runs, curves, measurements).canonical()


def _agree(one: Mapping[str, Trace], other: Mapping[str, Trace]) -> bool:
    """Return whether two curves agree where both have values, to a spreadsheet's precision."""
    for metric in one.keys() & other.keys():
        _, here, there = np.intersect1d(one[metric].steps, other[metric].steps, return_indices=True)
        ours, theirs = one[metric].values[here], other[metric].values[there]
        if not np.allclose(ours, theirs, rtol=1e-6, atol=1e-9, equal_nan=True):
            return False
    return True
