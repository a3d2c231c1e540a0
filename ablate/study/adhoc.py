"""The runs of `ablate train`, read as a study. Settings that tell them apart become names."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

from ablate.config import edits
from ablate.config.components import declarations, file_options, model_label, short_name
from ablate.config.goal import Goal
from ablate.config.options import Request
from ablate.config.plan import Plan, Variant
from ablate.config.run import GROUPS, RunConfig, flatten
from ablate.console import warn
from ablate.errors import InputError
from ablate.runs.files import Damaged
from ablate.runs.fingerprint import Fingerprinter
from ablate.runs.folder import RunFolder
from ablate.runs.manifest import ADHOC, Member, latest_members, read_manifests
from ablate.runs.spec import RunSpec
from ablate.study.grid import Cell, Grid
from ablate.training.runners import parse_settings
from ablate.training.scripts.settings import Config

Settings = dict[str, Any]


def run_label(config: RunConfig) -> str:
    return f"{model_label(config.model)} on {short_name(config.task)}, seed {config.seed}"


def adhoc_member(run_id: str, config: Config) -> Member:
    goal = config.goal()
    if isinstance(config, RunConfig):
        variant, task = model_label(config.model), short_name(config.task)
    else:
        variant, task = config.name, goal.metric
    return Member(run_id=run_id, variant=variant, task=task, seed=config.seed, goal=goal)


def adhoc_goals(results_dir: Path) -> dict[str, Goal]:
    """Return the goal that each run of `ablate train` was last given, by run id."""
    members = latest_members(read_manifests(results_dir, ADHOC)).get(ADHOC, [])
    return {member.run_id: member.goal for member in members}


def adhoc_of(request: Request) -> Grid:
    if overrides := [*request.run_overrides, *request.study_overrides]:
        raise InputError(f"The study adhoc is whatever `ablate train` ran. Remove {overrides[0]}.")
    return adhoc_grid(request.options.results, adhoc_goals(request.options.results))


def adhoc_grid(results_dir: Path, goals: Mapping[str, Goal]) -> Grid:
    jobs = _jobs(results_dir, goals)
    if not jobs:
        raise InputError(f"{results_dir} holds no runs of `ablate train`. Check results_dir=.")
    tasks = _names([(short_name(job.loop.task), _task_settings(job), "") for job in jobs])
    variants = _names(
        [
            (model_label(job.loop.model), _variant_settings(job.loop), task)
            for job, task in zip(jobs, tasks, strict=True)
        ]
    )
    cells: dict[tuple[str, str, int], Cell] = {}
    for variant, task, job in zip(variants, tasks, jobs, strict=True):
        seed = job.loop.seed
        if (variant, task, seed) in cells:  # Only the content of their data files differs.
            task = f"{task} ({job.folder.run_id})"
        cells[variant, task, seed] = Cell(variant, task, seed, job)

    names = sorted(set(variants), key=lambda name: (len(name), name))
    task_goals = {cell.task: cell.job.goal for cell in cells.values()}
    plan = Plan(
        study=ADHOC,
        name="Runs of ablate train",
        design="none",
        factors={},
        variants=[Variant(name=name, role="extra") for name in names],
        reference=names[0],
        tasks=task_goals,
        seeds=sorted({seed for _, _, seed in cells}),
        excluded=sorted(set(product(names, task_goals)) - {(v, t) for v, t, _ in cells}),
        command="ablate report study=adhoc",
    )
    return Grid(plan, list(cells.values()))


def _jobs(results_dir: Path, goals: Mapping[str, Goal]) -> list[RunSpec]:
    fingerprinter = Fingerprinter(Path.cwd())
    jobs = []
    for run_id, goal in goals.items():
        folder = RunFolder(results_dir, run_id)
        if not folder.path.exists():
            continue
        try:
            config = folder.read_config(parse_settings)
        except Damaged as damage:
            warn(f"{damage}, so its run is left out. Train it again.")
            continue
        if not isinstance(config, RunConfig):  # Only its own study can judge a script's run.
            continue
        label, fingerprint = run_label(config), fingerprinter.of_run(config)
        jobs.append(RunSpec(label, folder, config, goal, fingerprinter, fingerprint))
    return jobs


def _task_settings(job: RunSpec) -> Settings:
    options = job.loop.options("task")
    for name in file_options(job.loop.task):
        options[name] = options[name] and Path(options[name]).name
    return flatten(options) | job.goal.model_dump()


def _variant_settings(config: RunConfig) -> Settings:
    settings = {name: getattr(config.train, name) for name in config.train.shaping_curve()}
    del settings["eval_every"]  # part of the goal, and so of the task's name
    for group in (group for group in GROUPS if group != "task"):
        settings[group] = short_name(getattr(config, group))
        settings |= flatten(config.options(group), "" if group == "model" else f"{group}.")
    settings["edits"] = edits.label(config.edits)
    # A letter says that a switch is on, but not how far, as for a rate of dropout.
    letters = declarations(config.model).letters
    in_label = [key for key in letters if not isinstance(settings.get(key), float)]
    return {key: value for key, value in settings.items() if key not in in_label}


def _names(items: list[tuple[str, Settings, str]]) -> list[str]:
    """Name each (label, settings, scope) by its label and the settings in which its kind differ.

    Sizes that merely follow the task differ between scopes only, and so stay out of the name.
    """
    kin: dict[tuple[str, str], list[Settings]] = defaultdict(list)
    for label, settings, scope in items:
        kin[label, scope].append(settings)
    varying: dict[str, set[str]] = defaultdict(set)
    for (label, _), group in kin.items():
        keys = {key for settings in group for key in settings}
        varying[label] |= {k for k in keys if len({repr(s[k]) for s in group if k in s}) > 1}

    def name(label: str, settings: Settings) -> str:
        shown = [f"{key}={value}" for key, value in settings.items() if key in varying[label]]
        return " ".join([label, *shown])

    return [name(label, settings) for label, settings, _ in items]
