"""Joining the reports of different studies, on the tasks that they score alike.

Their designs differ, so the joined study has none: each variant is compared with the first study's
reference, seed by seed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ablate.analysis.results.curves import unfitted
from ablate.analysis.results.sources import merge_results, read_sources
from ablate.analysis.results.tables import Results, with_types
from ablate.config.goal import Goal
from ablate.config.plan import Plan, Setup, Variant
from ablate.errors import InputError

Names = dict[str, str]  # a variant's name in the joined study, by its name in its own


def merged_or_joined(paths: Sequence[Path]) -> Results:
    """Merge the parts of one study. Report folders that are of different studies are joined."""
    try:
        return read_sources(paths, None)
    except InputError:
        if len(paths) < 2 or not all(path.is_dir() for path in paths):
            raise
        studies = {each.plan.study: each for each in (read_sources([p], None) for p in paths)}
        if len(studies) < len(paths):
            raise
    return join_studies(list(studies.values()))


def join_studies(studies: Sequence[Results]) -> Results:
    """Return one study with the variants of all, on the tasks and the seeds that all have."""
    plans = [each.plan for each in studies]
    tasks, seeds = _shared_tasks(plans), _shared_seeds(plans)
    parts = [_narrowed(each, list(tasks), seeds) for each in studies]
    names = _joined_names(parts)
    first, variants, settings = plans[0], dict[str, Variant](), dict[str, dict[str, str]]()
    planned = set()
    for part, own in zip(parts, names, strict=True):
        planned |= {
            (own[v], t) for v, t in zip(part.runs["variant"], part.runs["task"], strict=True)
        }
        for variant in (each for each in part.plan.variants if each.name in own):
            role, name = "baseline" if variant.role == "baseline" else "extra", own[variant.name]
            variants.setdefault(name, Variant.model_validate({"name": name, "role": role}))
            settings.setdefault(name, _settings(variant, part.plan, first, next(iter(tasks))))
    reference = names[0].get(first.reference, next(iter(variants)))
    plan = Plan(
        study="+".join(each.study for each in plans),
        name=" and ".join(each.study for each in plans),
        design="none",
        factors={},
        variants=list(variants.values()),
        reference=reference,
        tasks=tasks,
        seeds=seeds,
        excluded=[(v, task) for v in variants for task in tasks if (v, task) not in planned],
        independent_runs=all(each.independent_runs for each in plans),
        probes={name: probe for each in plans[::-1] for name, probe in each.probes.items()},
        within={task: margin for task, margin in first.within.items() if task in tasks},
        setup=Setup(
            tasks={task: shown for task, shown in first.setup.tasks.items() if task in tasks},
            variants={name: own for name, own in settings.items() if own and name != reference},
        ),
        remarks=_remarks(plans, tasks, seeds),
    )
    renamed = {p.plan.study: _renamed(p, own) for p, own in zip(parts, names, strict=True)}
    return merge_results(renamed, plan)


def _shared_tasks(plans: Sequence[Plan]) -> dict[str, Goal]:
    first, *others = plans
    tasks = {t: unfitted(g) for t, g in first.tasks.items() if all(t in p.tasks for p in others)}
    if not tasks:
        had = "; ".join(f"{each.study} has {', '.join(each.tasks)}" for each in plans)
        raise InputError(f"The studies share no task, so they cannot be joined: {had}.")
    for task, goal in tasks.items():
        for other in others:
            theirs = unfitted(other.tasks[task])
            for key in (key for key, value in goal if getattr(theirs, key) != value):
                raise InputError(
                    f"{first.study} and {other.study} score {task} differently: its {key} is "
                    f"{getattr(goal, key)} and {getattr(theirs, key)}. Report them with the same "
                    "settings first, or separately."
                )
    return tasks


def _shared_seeds(plans: Sequence[Plan]) -> list[int]:
    """Return the seeds that every study has trained whatever its results were."""
    fixed = []
    for plan in plans:
        if plan.looks and plan.looks.is_screen:
            raise InputError(
                f"{plan.study} chose its runs by a screen, so they cannot be compared with those "
                "of another study. Sweep it with a number of seeds."
            )
        fixed.append(plan.seeds[: plan.looks.at[0]] if plan.looks else plan.seeds)
    if not (seeds := [seed for seed in fixed[0] if all(seed in each for each in fixed)]):
        raise InputError("The studies share no seed, and variants are compared seed by seed.")
    return seeds


def _narrowed(study: Results, tasks: list[str], seeds: list[int]) -> Results:
    def kept(table: pd.DataFrame) -> pd.DataFrame:
        return table[table["task"].isin(tasks) & table["seed"].isin(seeds)]

    return Results(study.plan, kept(study.runs), kept(study.curves), kept(study.measurements))


def _joined_names(parts: Sequence[Results]) -> list[Names]:
    """Name each study's variants. The same runs are one variant, and other runs never are."""
    known: dict[str, pd.DataFrame] = {}
    names: list[Names] = []
    for part in parts:
        own: Names = {}
        earlier = dict(known)
        for variant, runs in part.runs.groupby("variant", sort=False, observed=True):
            name = str(variant)
            twin = next((each for each in earlier if _are_the_same(earlier[each], runs)), None)
            own[name] = twin or (f"{name} ({part.plan.study})" if name in known else name)
            known.setdefault(own[name], runs)
        names.append(own)
    return names


def _are_the_same(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    """Whether two variants have runs with the same ids, and where both are done the same scores."""
    both = one.merge(other, on=["task", "seed"], suffixes=("", "_other"))
    done = both[both["outcome"].ne("missing") & both["outcome_other"].ne("missing")]
    has_same_ids = both["run_id"].eq(both["run_id_other"]) & both["run_id"].ne("")
    return bool(len(both) and has_same_ids.all() and done["final"].equals(done["final_other"]))


def _renamed(part: Results, names: Names) -> Results:
    def renamed(table: pd.DataFrame) -> pd.DataFrame:
        return with_types(table.assign(variant=table["variant"].map(names)), [*table.columns])

    tables = {name: renamed(getattr(part, name)) for name in ("runs", "curves", "measurements")}
    return replace(part, **tables)  # type: ignore[arg-type]


def _settings(variant: Variant, plan: Plan, first: Plan, task: str) -> dict[str, str]:
    """Return what a variant sets, and how its study's base differs from the first study's."""
    base, theirs = plan.setup.tasks.get(task, {}), first.setup.tasks.get(task, {})
    settings = {key: text for key, text in base.items() if theirs.get(key) != text}
    for factor, level in variant.levels.items():
        settings |= plan.setup.levels.get(factor, {}).get(level, {})
    return settings | plan.setup.variants.get(variant.name, {})


def _remarks(plans: Sequence[Plan], tasks: Mapping[str, Goal], seeds: list[int]) -> list[str]:
    remarks = [
        f"This joins the studies {' and '.join(each.study for each in plans)}. Tasks with one name "
        "and one scoring are taken to be the same. The studies may differ in more than is shown."
    ]
    for plan in plans:
        if left := [task for task in plan.tasks if task not in tasks]:
            remarks.append(f"Of {plan.study}, these tasks are left out: {', '.join(left)}.")
        if len(plan.seeds) > len(seeds):
            why = "no result decided on" if plan.looks else "every study has"
            remarks.append(f"Of the seeds of {plan.study}, only the {len(seeds)} that {why} count.")
        if plan.tuning:
            remarks.append(f"The variants of {plan.study} were tuned, which may favour them.")
    return remarks
