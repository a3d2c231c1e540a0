"""Making a study of other tools' logs: its variants, tasks, goals and reference."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

from ablate.analysis.results.folder import PLAN_FILE
from ablate.analysis.results.tables import CURVE_COLUMNS, Results, RunKey
from ablate.config.goal import Goal, describe_guess, direction_of
from ablate.config.options import LOG_OPTIONS, Options
from ablate.config.plan import SWITCH_LEVELS, Plan, ProbeDisplay, Variant, check_claims
from ablate.config.run import LogScoring, flatten
from ablate.config.schema import MAX_RUNS, validated
from ablate.errors import InputError, naming, suggest
from ablate.logs.curves import (
    MAX_VALUES,
    Curve,
    FoundRun,
    MetricNotFound,
    find_name,
    fold,
    listed,
)
from ablate.logs.delimited import find_header
from ablate.logs.paths import Query, is_template
from ablate.study.design import Design
from ablate.study.file import StudyFile, load_study, margins_of
from ablate.study.grid import expand
from ablate.study.imported.runs import (
    describe_reading,
    in_natural_order,
    tidy_results,
    with_one_spelling,
    with_whole_seeds,
    without_summaries,
)
from ablate.study.request import Request

IMPORTED = "imported"
_USUAL_BASES = ("base", "baseline", "full", "default", "control", "vanilla", "original")
_RUNS_TO_LIST = 20  # whose metrics are listed when none is named
_PASSED_ON = (
    *("name", "description", "ladder", "looser_thresholds"),
    *("claims", "published", "notes", "labels", "also"),
)


class StudyOutline:
    """What a study file says of runs made elsewhere: their variants, scoring and claims.

    Without `study=`, it is empty, and the logs name everything.
    """

    def __init__(self, request: Request) -> None:
        options = request.options
        self.file = StudyFile(name="Imported logs")
        if "study" in options.model_fields_set:
            groups = request.context.groups
            self.file = load_study(options.study, request.study_overrides, groups).file
        file = self.file
        factors = {*file.switches, *file.factors}
        # `variants: {no_norm: {norm: false}}` gives the logs' name for a variant of the design.
        self._aliases = {
            name: levels
            for name, levels in file.variants.items()
            if levels and levels.keys() <= factors
        }
        designed = {
            "switches": {name: value or {name: True} for name, value in file.switches.items()},
            "variants": {k: v for k, v in file.variants.items() if k not in self._aliases},
        }
        with naming(options.study):
            self.design = Design(file.model_copy(update=designed))
            if self.design.size() > MAX_RUNS:
                raise InputError(f"it has over {MAX_RUNS:,} variants. Use fewer switches.")
            self.variants = [recipe.variant for recipe in self.design.recipes()]
            self.tasks = self._scorings(request)

    def _scorings(self, request: Request) -> dict[str, LogScoring]:
        """Return how each task is scored. The name is empty if the study gives none."""
        entries = {
            task: flatten(self.file.base) | flatten(entry) | request.run_overrides
            for task, entry in (self.file.tasks or {"": {}}).items()
        }
        known = request.context.groups.names("task")
        if any("task._target_" in each or each.get("task") in known for each in entries.values()):
            return {  # Our own loop's tasks bring their scoring with them.
                task: LogScoring(**goal.model_dump(include={*LogScoring.model_fields}))
                for task, goal in expand(request).plan.tasks.items()
            }
        return {
            task: validated(
                LogScoring, {k: of.get(f"task.{k}") for k in LogScoring.model_fields}, "task."
            )
            for task, of in entries.items()
        }

    def task_of(self, name: str) -> str | None:
        """Return the study's entry for the task that the logs call `name`."""
        if "" in self.tasks or (not name and len(self.tasks) == 1):
            return next(iter(self.tasks))
        return find_name(name, self.tasks)

    def respell(self, names: Collection[str], base: str | None) -> dict[str, Variant]:
        """Return the study's variant for each name that the logs use."""
        variants = {variant.name: variant for variant in self.variants}
        endings = {name.removeprefix(self.file.name).strip(" -+"): name for name in variants}
        spelled: dict[str, Variant] = {}
        for name in names:
            if alias := find_name(name, self._aliases):
                spelled[name] = self._with_levels(alias, self._aliases[alias])
            elif found := find_name(name, variants):
                spelled[name] = variants[found]
            elif not self.design.factors:
                spelled[name] = Variant(name=name, role="extra")
            elif found := find_name(name, endings):
                spelled[name] = variants[endings[found]]
            elif name == base:
                spelled[name] = variants[self.design.reference]
            else:
                raise InputError(
                    f"{name} is not a variant of the study. {suggest(name, variants)} To keep "
                    f"the name, give its switches: variants: {{{name}: "
                    f"{{{next(iter(self.design.factors))}: true}}}}."
                )
        owners: dict[str, str] = {}
        for name, variant in spelled.items():
            if (owner := owners.setdefault(variant.name, name)) != name:
                raise InputError(f"{owner} and {name} are both {variant.name}. Rename one.")
        return spelled

    def _with_levels(self, alias: str, given: Mapping[str, Any]) -> Variant:
        levels = self.design.reference_levels | {
            factor: SWITCH_LEVELS[level] if isinstance(level, bool) else str(level)
            for factor, level in given.items()
        }
        for variant in self.variants:
            if variant.levels == levels:
                return variant
        raise InputError(f"variants.{alias}: the design has no such variant. Correct its levels.")


def names_logs(options: Options) -> bool:
    """Return whether `source=` names logs, and not our own curves, reports or mirrored runs."""
    given = [name for name in LOG_OPTIONS if name in options.model_fields_set]
    paths = [Path(source).expanduser() for source in options.source]
    if given and (not paths or any((path / PLAN_FILE).is_file() for path in paths)):
        raise InputError(
            f"{given[0]}= is for other tools' logs. Name some with source=, or remove it."
        )
    if options.experiment is not None and options.source != ["mlflow"]:
        raise InputError("experiment= goes with source=mlflow. Set that, or remove it.")
    return bool(given) or any(map(_is_log, paths))


def _is_log(path: Path) -> bool:
    if not path.is_file() or path.suffix == ".gz":
        return not path.exists() and is_template(str(path))
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header = find_header(file.read(2**16).splitlines(), CURVE_COLUMNS)
    except (OSError, UnicodeDecodeError):
        return "tfevents" in path.name
    names = {fold(name) for name in header.names} if header else set()
    is_curves = "metric" in names or {"variant", "value"} <= names
    return path.suffix != ".csv" if not names else not is_curves


def import_logs(
    request: Request, read: Callable[[Query], Iterable[FoundRun]]
) -> tuple[Results, list[Path]]:
    """Return the results of the runs that `read` finds, and the files that they came from."""
    options, outline = request.options, StudyOutline(request)

    def metric_of(task: str) -> str:
        scoring = outline.tasks.get(outline.task_of(task) or "", next(iter(outline.tasks.values())))
        return options.metric or scoring.metric or ""

    others = [*outline.file.also, *(each.select for each in outline.tasks.values() if each.select)]
    query = Query(metric_of, options.columns.model_dump(exclude_none=True), options.pattern, others)
    found = read(query)
    if not all(map(metric_of, outline.tasks)):
        raise _ask_for_metric(islice(found, _RUNS_TO_LIST))
    remarks: list[str] = []
    runs = with_one_spelling(without_summaries(_within_limits(found), remarks), remarks)
    remarks[:0] = describe_reading(runs)
    runs = _without_strays(runs, remarks)

    spelled = outline.respell(dict.fromkeys(run.variant for run in runs), options.base)
    if renamed := [f"{old} is {new.name}" for old, new in spelled.items() if old != new.name]:
        remarks.append(f"In the study's names, {listed(renamed)}.")
    tasks = {task: _task_name(task, outline, metric_of(task)) for task in {r.task for r in runs}}
    runs = [run._replace(variant=spelled[run.variant].name, task=tasks[run.task]) for run in runs]
    by_key = with_whole_seeds(runs, remarks)
    plan = _plan(by_key, spelled, outline, options, remarks)
    check_claims(plan)
    files = {path: None for run in runs if isinstance(run.curve, Curve) for path in run.curve.files}
    return tidy_results(by_key, plan), list(files)


def _ask_for_metric(runs: Iterable[FoundRun]) -> InputError:
    faults = [run.curve for run in runs if isinstance(run.curve, InputError)]
    lists = [f.found.values() for f in faults if isinstance(f, MetricNotFound)]
    names = dict.fromkeys(name for places in lists for names in places for name in names)
    if names:
        return InputError(f"Name the score with metric=. These logs have: {listed(names, 60)}.")
    unreadable = [fault for fault in faults if not isinstance(fault, MetricNotFound)]
    return next(
        iter(unreadable), InputError("Name the score with metric=. None turned up unasked.")
    )


def _within_limits(found: Iterable[FoundRun]) -> list[FoundRun]:
    runs, values = [], 0
    for run in found:
        runs.append(run)
        if isinstance(run.curve, Curve):
            values += sum(len(trace.steps) for trace in run.curve.metrics.values())
        if len(runs) > MAX_RUNS or values > MAX_VALUES:
            limit = f"{MAX_RUNS:,} runs or {MAX_VALUES:,} values"
            raise InputError(f"The logs pass the limit of {limit}. Report fewer at a time.")
    return runs


def _without_strays(runs: Sequence[FoundRun], remarks: list[str]) -> list[FoundRun]:
    """Return the runs less what a pattern matched by accident, such as a folder of plots."""
    faults = [run.curve for run in runs if isinstance(run.curve, InputError)]
    if len(faults) == len(runs):
        telling = (f for f in faults if not isinstance(f, MetricNotFound) or f.found)
        raise next(telling, faults[0] if faults else InputError("There is no run. Check source=."))
    real = [run for run in runs if not isinstance(run.curve, MetricNotFound) or run.curve.found]
    variants, tasks = {run.variant for run in real} - {""}, {run.task for run in real}
    kept = [
        run.variant in variants
        and run.task in tasks
        and (isinstance(run.curve, Curve) or not run.seed or any(map(str.isdigit, run.seed)))
        for run in runs
    ]
    strays = [run for run, is_kept in zip(runs, kept, strict=True) if not is_kept]
    remarks += [f"{run.place} is left out. {run.curve}" for run in strays[:5]]
    if strays[5:]:
        remarks.append(f"Also left out: {listed([run.place for run in strays[5:]], 50)}.")
    return [run for run, is_kept in zip(runs, kept, strict=True) if is_kept]


def _task_name(name: str, outline: StudyOutline, metric: str) -> str:
    if (task := outline.task_of(name)) is not None:
        return task or name or metric
    if not name:
        raise InputError(
            "The study has several tasks. Add {task} to the pattern, or columns.task=."
        )
    raise InputError(f"{name} is not a task of the study. {suggest(name, outline.tasks)}")


def _plan(
    by_key: Mapping[RunKey, FoundRun],
    spelled: Mapping[str, Variant],
    outline: StudyOutline,
    options: Options,
    remarks: list[str],
) -> Plan:
    file, design = outline.file, outline.design
    found = sorted({task for _, task, _ in by_key}, key=in_natural_order)
    goals = {
        task: _goal(task, outline.tasks.get(task) or outline.tasks[""], by_key, options, remarks)
        for task in (found if "" in outline.tasks else outline.tasks)
    }
    variants = outline.variants
    reference = _reference(by_key, spelled, outline, options.base, remarks)
    if not design.factors:
        variants = sorted(
            spelled.values(), key=lambda v: (v.name != reference, in_natural_order(v.name))
        )
    names, seeds = [variant.name for variant in variants], sorted({seed for *_, seed in by_key})
    if (size := math.prod(map(len, (names, goals, seeds)))) > 10 * MAX_RUNS:
        raise InputError(f"Variants, tasks and seeds make {size:,} runs. Leave the seeds out.")
    present = {(variant, task) for variant, task, _ in by_key}
    excluded = (
        design.excluded(variants, list(goals)) if design.factors else {*product(names, goals)}
    )
    return Plan(
        study=IMPORTED,
        design=file.design if design.factors else "none",
        factors={name: list(levels) for name, levels in design.factors.items()},
        variants=variants,
        reference=reference,
        tasks=goals,
        seeds=seeds,
        excluded=sorted(excluded - present),
        probes=dict.fromkeys(file.probes, ProbeDisplay()),
        within=margins_of(file, goals),
        remarks=list(dict.fromkeys(remarks)),
        **{key: getattr(file, key) for key in _PASSED_ON},
    )


def _goal(
    task: str,
    scoring: LogScoring,
    by_key: Mapping[RunKey, FoundRun],
    options: Options,
    remarks: list[str],
) -> Goal:
    metric = options.metric or scoring.metric or ""
    if fold(scoring.metric or metric) != fold(metric):
        scoring = LogScoring()
    if (direction := options.direction or scoring.direction) is None:
        if (direction := direction_of(metric)) is None:
            raise InputError(
                f"Is more {metric} better, or less? Add direction=max or direction=min."
            )
        remarks.append(describe_guess(metric, direction, "direction"))
    units = {
        run.curve.unit: run.place
        for run in by_key.values()
        if run.task == task
        and isinstance(run.curve, Curve)
        and len(run.curve.metrics[metric].steps) > 1
    }
    if len(units) > 1:
        raise InputError(
            f"{units['step']} counts steps and {units['epoch']} counts epochs. Name a column "
            "that all have with columns.step=, or report them apart."
        )
    goal = scoring.goal(metric, direction)
    if goal.select and not scoring.select_direction:
        remarks.append(describe_guess(goal.select, goal.select_direction, "task.select_direction"))
    return goal.model_copy(update={"unit": next(iter(units), "step")})


def _reference(
    by_key: Mapping[RunKey, FoundRun],
    spelled: Mapping[str, Variant],
    outline: StudyOutline,
    base: str | None,
    remarks: list[str],
) -> str:
    names = {variant.name: variant.name for variant in spelled.values()}
    names |= {name: variant.name for name, variant in spelled.items()}
    reference = outline.design.reference
    if base is not None:
        if (name := find_name(base, names)) is None:
            raise InputError(f"base={base} is not a variant. {suggest(base, spelled)}")
        if outline.design.factors and names[name] != reference:
            raise InputError(f"The study's design compares with {reference}. Remove base={base}.")
        return names[name]
    if outline.design.factors or reference in names:
        return reference
    scored = {run.variant for run in by_key.values() if isinstance(run.curve, Curve)}
    reference = min(scored, key=lambda v: (fold(v) not in _USUAL_BASES, in_natural_order(v)))
    if len(spelled) > 1:
        remarks.append(f"The others are compared with {reference}. To change that, set base=.")
    return reference
