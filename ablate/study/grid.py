"""A study expanded into its cells, each with the job that would train it."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ablate.config.components import short_name
from ablate.config.compose import Composition, Layer, dotted, group_options
from ablate.config.options import Only, Request
from ablate.config.schema import validated
from ablate.errors import InputError, suggest
from ablate.spec.checks import check_claims
from ablate.spec.goal import Goal
from ablate.spec.plan import Plan
from ablate.store.fingerprint import Fingerprinter
from ablate.store.folder import RunFolder
from ablate.store.identity import RunNamer
from ablate.store.job import Job, ProbeCall, probe_call
from ablate.store.manifest import Member
from ablate.study.design import Design, Recipe
from ablate.study.file import MAX_CELLS, ProbeUse, Study, load_study

# Options that change how a sweep runs, and nothing about what it finds.
_HOW_IT_RUNS = (
    "only",
    "workers",
    "launcher",
    "dry_run",
    "fail_fast",
    "stale",
    "timeout",
    "results_dir",
)
_WHAT_IS_READ = ("source", "out")


class Cell(NamedTuple):
    variant: str
    task: str
    seed: int
    job: Job

    @property
    def pair(self) -> str:
        return f"{self.variant} on {self.task}"


@dataclass(frozen=True)
class Grid:
    plan: Plan
    cells: list[Cell]  # seed by seed
    path: Path | None = None  # of the study file

    def select(self, only: Only) -> list[Cell]:
        plan = self.plan
        variants = _selected("variants", only.variants, [each.name for each in plan.variants])
        tasks = _selected("tasks", only.tasks, plan.tasks)
        seeds = _selected("seeds", only.seeds, map(str, plan.seeds))
        cells = [
            cell
            for cell in self.cells
            if cell.variant in variants and cell.task in tasks and str(cell.seed) in seeds
        ]
        if not cells:
            raise InputError("The `only` options leave no cell. Widen them.")
        return cells

    def members(self) -> list[Member]:
        levels = {variant.name: variant.levels for variant in self.plan.variants}
        return [
            Member(
                run_id=job.folder.run_id,
                variant=variant,
                task=task,
                seed=seed,
                levels=levels[variant],
                goal=job.goal,
            )
            for variant, task, seed, job in self.cells
        ]


def expand(request: Request) -> Grid:
    study = load_study(request.options.study, request.study_overrides)
    file, design = study.file, Design(study.file)
    tasks = _task_entries(study)
    if (size := design.size() * len(tasks) * len(file.seeds)) > MAX_CELLS:
        raise InputError(
            f"The grid has {size:,} cells, and the limit is {MAX_CELLS:,}. "
            "Use fewer switches or seeds, or `design: leave_one_out`."
        )
    recipes = design.recipes()
    excluded = design.excluded([recipe.variant for recipe in recipes], list(tasks))
    _check_overrides(request, study, design, [*tasks.values(), *(r.overrides for r in recipes)])
    jobs = _jobs(request, study, tasks, recipes, excluded)

    present = {variant for variant, _, _ in jobs}
    if design.reference not in present:
        raise InputError(f"`exclude` removes {design.reference}, which the rest are compared with.")
    goals = _goals(jobs)
    plan = Plan(
        study=study.name,
        design=file.design if design.factors else "none",
        factors={name: list(levels) for name, levels in design.factors.items()},
        variants=[recipe.variant for recipe in recipes if recipe.variant.name in present],
        reference=design.reference,
        tasks=goals,
        excluded=sorted(pair for pair in excluded if pair[0] in present and pair[1] in goals),
        probes={name: _probe_use(name, entry).display for name, entry in file.probes.items()},
        command=_command(request),
        **{key: getattr(file, key) for key in _PASSED_ON},
    )
    check_claims(plan)
    for task in plan.ladder.rungs if plan.ladder else ():
        if task not in tasks:
            raise InputError(f"ladder: {task} is not a task of this study. {suggest(task, tasks)}")
    return Grid(plan, [Cell(*cell, jobs[cell]) for cell in plan.cells()], study.path)


_PASSED_ON = (
    *("name", "description", "seeds", "ladder"),
    *("parts", "looser_thresholds", "claims", "published", "notes"),
)


def _task_entries(study: Study) -> dict[str, dict[str, Any]]:
    base_task = dotted(study.file.base).get("task")
    if study.file.tasks is None and base_task is not None:
        is_inline = isinstance(base_task, dict)
        return {short_name(base_task) if is_inline else str(base_task): {}}
    if not study.file.tasks:
        raise InputError("The grid is empty: the study has no task. Add `tasks: [copy]`, say.")
    entries = {name: dotted(overrides) for name, overrides in study.file.tasks.items()}
    for name, overrides in entries.items():
        if "task" not in overrides and base_task is None:
            if name not in group_options("task"):
                hint = suggest(name, group_options("task"))
                raise InputError(f"The entry {name} under `tasks` sets no `task`. {hint}")
            overrides["task"] = name
    return entries


def _check_overrides(
    request: Request, study: Study, design: Design, entries: list[dict[str, Any]]
) -> None:
    if any("seed" in each for each in (request.run_overrides, study.file.base, *entries)):
        raise InputError("A study sets the seed. Use study.seeds=[0,1] or only.seeds=[0,1].")
    for factor in design.factors:
        if switched := design.keys_of(factor) & request.run_overrides.keys():
            raise InputError(
                f"{min(switched)} belongs to the switch {factor}, so the command line cannot set "
                "it. Choose variants with only.variants=[...]."
            )


def _jobs(
    request: Request,
    study: Study,
    tasks: dict[str, dict[str, Any]],
    recipes: list[Recipe],
    excluded: set[tuple[str, str]],
) -> dict[tuple[str, str, int], Job]:
    options, folder = request.options, study.code_folder
    results_dir = options.results
    namer, fingerprinter = RunNamer(), Fingerprinter(folder)
    base, command_line = dotted(study.file.base), Layer(request.run_overrides, Path.cwd())
    unused = {*base, *request.run_overrides, *(key for entry in tasks.values() for key in entry)}
    jobs: dict[tuple[str, str, int], Job] = {}
    owners: dict[str, str] = {}
    for task, entry in tasks.items():
        probes = _probe_calls(study, task, list(tasks), fingerprinter)
        for variant, overrides in recipes:
            if (variant.name, task) in excluded:
                continue
            where = f"{variant.name} on {task}"
            layers = [Layer(base, folder), Layer(entry, folder), command_line]
            try:
                composition = Composition([*layers, Layer(overrides, folder)])
                configs = list(composition.configs(study.file.seeds))
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
            unused -= composition.origins.keys()
            goal, fingerprint = configs[0].goal(), fingerprinter.of_run(configs[0])
            for config in configs:
                run_id = namer.run_id(config)
                if owners.setdefault(run_id, where) != where:
                    raise same_run(owners[run_id], where)
                label = f"{where}, seed {config.seed}"
                run = RunFolder(results_dir, run_id)
                job = Job(
                    label,
                    run,
                    config,
                    goal,
                    fingerprinter,
                    fingerprint,
                    probes,
                    options.stale,
                    options.timeout,
                )
                jobs[variant.name, task, config.seed] = job
    if not jobs:
        raise InputError("The grid is empty: `exclude` removes every cell.")
    if unused:
        raise InputError(
            f"No cell has the setting {min(unused)}. Check its spelling, or remove it."
        )
    return jobs


def same_run(first: str, second: str) -> InputError:
    return InputError(
        f"{first} and {second} have the same settings, so they would be one run. "
        "Remove one, or check that the base leaves off what a switch turns on."
    )


def _goals(jobs: dict[tuple[str, str, int], Job]) -> dict[str, Goal]:
    goals: dict[str, Goal] = {}
    for (variant, task, _), job in jobs.items():
        if goals.setdefault(task, job.goal) != job.goal:
            changed = next(key for key, value in job.goal if getattr(goals[task], key) != value)
            raise InputError(
                f"{variant} changes the {changed} on {task}, but all variants must be judged "
                "alike. Set it in the base or in the task's entry."
            )
    return goals


def _probe_use(name: str, entry: dict[str, Any]) -> ProbeUse:
    own = {key: value for key, value in entry.items() if key in ProbeUse.model_fields}
    return validated(ProbeUse, own, f"probes.{name}.")


def _probe_calls(
    study: Study, task: str, tasks: list[str], fingerprinter: Fingerprinter
) -> dict[str, ProbeCall]:
    calls = {}
    for name, entry in study.file.probes.items():
        wanted = _probe_use(name, entry).tasks
        for each in wanted or ():
            if each not in tasks:
                raise InputError(f"probes.{name}: there is no task {each}. {suggest(each, tasks)}")
        if wanted is None or task in wanted:
            settings = {k: v for k, v in entry.items() if k not in ProbeUse.model_fields}
            calls[name] = probe_call(settings, fingerprinter)
    return calls


def _selected(kind: str, wanted: Iterable[object] | None, names: Iterable[str]) -> set[str]:
    known = list(names)
    chosen = known if wanted is None else [str(name) for name in wanted]
    for name in chosen:
        if name not in known:
            hint = "Add it with study.seeds=." if kind == "seeds" else suggest(name, known)
            raise InputError(f"only.{kind}: the study has no {name}. {hint}")
    return set(chosen)


def _command(request: Request) -> str:
    def section(argument: str) -> str:
        return argument.lstrip("+").partition("=")[0].partition(".")[0]

    left_out = (*_HOW_IT_RUNS, *_WHAT_IS_READ)
    kept = [each for each in request.arguments if section(each) not in left_out]
    rest = [each for each in kept if not each.startswith("study=")]
    return shlex.join(["ablate", "sweep", f"study={request.options.study}", *rest])
