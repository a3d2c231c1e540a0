"""The runs of `ablate train`, read as a study. Settings that tell them apart become names."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from ablate.config.goal import Goal
from ablate.config.plan import Plan, Variant
from ablate.config.run import Settings
from ablate.console import warn
from ablate.errors import InputError
from ablate.runs.files import Damaged
from ablate.runs.folder import RunFolder
from ablate.runs.manifest import ADHOC, Member, latest_members, read_manifests
from ablate.runs.spec import RunSpec
from ablate.study.grid import Grid
from ablate.study.request import Request
from ablate.training.runners import runner_class, runner_for, stored_spec


def adhoc_member(run_id: str, config: Settings) -> Member:
    """Return the manifest entry for a run of `ablate train`, which belongs to no study."""
    variant, task = runner_class(config).names(config)
    return Member(run_id=run_id, variant=variant, task=task, seed=config.seed, goal=config.goal())


def adhoc_goals(results_dir: Path) -> dict[str, Goal]:
    """Return the goal that each run of `ablate train` was last given, by run id."""
    members = latest_members(read_manifests(results_dir, ADHOC)).get(ADHOC, [])
    return {member.run_id: member.goal for member in members}


def adhoc_of(request: Request) -> Grid:
    if overrides := [*request.run_overrides, *request.study_overrides]:
        raise InputError(f"The study adhoc is whatever `ablate train` ran. Remove {overrides[0]}.")
    return adhoc_grid(request.options.results, adhoc_goals(request.options.results))


def adhoc_grid(results_dir: Path, goals: Mapping[str, Goal]) -> Grid:
    """Present `ablate train` runs, the keys of `goals`, as a study so that they can be reported."""
    found = [(spec, runner_for(spec).telling_settings()) for spec in _stored(results_dir, goals)]
    if not (runs := [(spec, *settings) for spec, settings in found if settings]):
        raise InputError(f"{results_dir} holds no runs of `ablate train`. Check results_dir=.")
    tasks = _names([(spec.task, of_task, "") for spec, _, of_task in runs])
    variants = _names(
        [(spec.variant, own, task) for (spec, own, _), task in zip(runs, tasks, strict=True)]
    )
    specs: dict[tuple[str, str, int], RunSpec] = {}
    for variant, task, (spec, *_) in zip(variants, tasks, runs, strict=True):
        if (variant, task, spec.seed) in specs:  # Only the content of their data files differs.
            task = f"{task} ({spec.run_id})"
        specs[variant, task, spec.seed] = replace(spec, variant=variant, task=task)

    names = sorted(set(variants), key=lambda name: (len(name), name))
    task_goals = {spec.task: spec.goal for spec in specs.values()}
    plan = Plan(
        study=ADHOC,
        name="Runs of ablate train",
        design="none",
        factors={},
        variants=[Variant(name=name, role="extra") for name in names],
        reference=names[0],
        tasks=task_goals,
        seeds=sorted({seed for _, _, seed in specs}),
        excluded=sorted(set(product(names, task_goals)) - {(v, t) for v, t, _ in specs}),
        command="ablate report study=adhoc",
    )
    return Grid(plan, list(specs.values()))


def _stored(results_dir: Path, goals: Mapping[str, Goal]) -> Iterator[RunSpec]:
    cache: dict[object, Any] = {}
    for run_id, goal in goals.items():
        if (folder := RunFolder(results_dir, run_id)).path.exists():
            try:
                yield replace(stored_spec(folder, cache), goal=goal)
            except Damaged as damage:
                warn(f"{damage}, so its run is left out. Train it again.")


def _names(items: list[tuple[str, dict[str, Any], str]]) -> list[str]:
    """Return a name for each (label, settings, scope), such as `lstm optimizer.lr=0.1`.

    A name shows only the settings that vary among the items of one label and one scope.
    """
    kin: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for label, settings, scope in items:
        kin[label, scope].append(settings)
    varying: dict[str, set[str]] = defaultdict(set)
    for (label, _), group in kin.items():
        keys = {key for settings in group for key in settings}
        varying[label] |= {k for k in keys if len({repr(s[k]) for s in group if k in s}) > 1}

    def name(label: str, settings: dict[str, Any]) -> str:
        shown = [f"{key}={value}" for key, value in settings.items() if key in varying[label]]
        return " ".join([label, *shown])

    return [name(label, settings) for label, settings, _ in items]
