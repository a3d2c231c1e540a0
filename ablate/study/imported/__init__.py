"""Making a study of other tools' logs: its variants, tasks, goals and reference."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import islice, product
from pathlib import Path
from typing import Any

from ablate.analysis.results.folder import PLAN_FILE
from ablate.analysis.results.tables import CURVE_COLUMNS, Results, RunKey
from ablate.config.goal import CLOCKS, Goal
from ablate.config.metrics import describe_guess, required_direction
from ablate.config.options import LOG_OPTIONS, Options
from ablate.config.plan import SWITCH_LEVELS, Plan, ProbeDisplay, Variant, check_claims
from ablate.config.run import LogScoring, flatten
from ablate.config.schema import MAX_RUNS, validated
from ablate.errors import InputError, naming, suggest
from ablate.logs.curves import Curve, FoundRun, MetricNotFound
from ablate.logs.delimited import find_header
from ablate.logs.names import find_name, fold, in_natural_order, listed
from ablate.logs.paths import Query, is_template
from ablate.study.design import Design
from ablate.study.file import StudyFile, load_study, margins_of
from ablate.study.grid import expand
from ablate.study.imported.runs import cleaned, tidy_results, with_whole_seeds
from ablate.study.request import Request

IMPORTED = "imported"
_USUAL_BASES = ("base", "baseline", "full", "default", "control", "vanilla", "original")
_OWN = (None, "step")
_RUNS_TO_LIST = 20  # whose metrics are listed when none is named
_PASSED_ON = (
    *("name", "description", "ladder", "looser_thresholds"),
    *("claims", "published", "notes", "labels", "also"),
)


def names_logs(options: Options) -> bool:
    """Return whether `source=` points to other tools' logs rather than ablate's own output."""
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
    metric_of, remarks = outline.metric_of, outline.remarks
    scorings = outline.tasks.values()
    needed = [name for each in scorings for name in (each.select, each.x) if name not in _OWN]
    query = Query(
        metric_of,
        options.columns.model_dump(exclude_none=True),
        options.pattern,
        others=[*outline.file.also, *needed, *CLOCKS],
        needed=needed,
        take=outline.take,
        folds=any(each.folds == "mean" for each in scorings),
        needs_curve=any(
            any([each.select, each.at, each.window, each.threshold is not None])
            or each.score not in (None, "last")
            for each in scorings
        ),
    )
    found = read(query)
    if not all(map(metric_of, outline.tasks)):
        raise _ask_for_metric(islice(found, _RUNS_TO_LIST))
    runs = cleaned(found, remarks)

    spelled = outline.respell(dict.fromkeys(run.variant for run in runs))
    if renamed := [f"{old} is {new.name}" for old, new in spelled.items() if old != new.name]:
        remarks.append(f"In the study's names, {listed(renamed)}.")
    tasks = {task: outline.task_name(task) for task in {run.task for run in runs}}
    runs = [run._replace(variant=spelled[run.variant].name, task=tasks[run.task]) for run in runs]
    by_key, are_paired = with_whole_seeds(runs, remarks)
    plan = outline.plan(by_key, spelled)
    if not are_paired:
        counts = Counter(key[:2] for key in by_key)
        unpaired = {t: {v: counts[v, t] for v in plan.variants_of(t)} for t in plan.tasks}
        plan = plan.model_copy(update={"unpaired": unpaired})
    check_claims(plan)
    files = {path: None for run in runs if isinstance(run.curve, Curve) for path in run.curve.files}
    return tidy_results(by_key, plan, options.short_runs), list(files)


def _ask_for_metric(runs: Iterable[FoundRun]) -> InputError:
    """Return the error that asks for `metric=`, with the names that these runs logged."""
    faults = [run.curve for run in runs if isinstance(run.curve, InputError)]
    lists = [f.found.values() for f in faults if isinstance(f, MetricNotFound)]
    names = dict.fromkeys(name for places in lists for names in places for name in names)
    if names:
        return InputError(f"Name the score with metric=. These logs have: {listed(names, 60)}.")
    unreadable = [fault for fault in faults if not isinstance(fault, MetricNotFound)]
    return next(
        iter(unreadable), InputError("Name the score with metric=. None turned up unasked.")
    )


class StudyOutline:
    """Makes the plan of runs that were trained elsewhere, from their logs and a study file.

    The file gives their variants, scoring and claims. Without `study=`, the logs name everything.
    """

    def __init__(self, request: Request) -> None:
        options = self.options = request.options
        self.remarks: list[str] = []  # for the report, on what was assumed or left out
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
        take = (flatten(file.base) | request.run_overrides).get("read.take") or []
        self.take = [str(each) for each in (take if isinstance(take, list) else [take])]

    def _scorings(self, request: Request) -> dict[str, LogScoring]:
        """Return the scoring settings by task name, or under "" if the study lists no tasks."""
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

    def _task_of(self, name: str) -> str | None:
        """Return the study file's name for the task that the logs call `name`, or None."""
        if "" in self.tasks or (not name and len(self.tasks) == 1):
            return next(iter(self.tasks))
        return find_name(name, self.tasks)

    def metric_of(self, task: str) -> str:
        """Return the scored metric of the task that the logs call `task`, or "" if none is set."""
        scoring = self.tasks.get(self._task_of(task) or "", next(iter(self.tasks.values())))
        return self.options.metric or scoring.metric or ""

    def task_name(self, name: str) -> str:
        """Return the report's name for the task that the logs call `name`."""
        if (task := self._task_of(name)) is not None:
            return task or name or self.metric_of(name)
        if not name:
            raise InputError(
                "The study has several tasks. Add {task} to the pattern, or columns.task=."
            )
        raise InputError(f"{name} is not a task of the study. {suggest(name, self.tasks)}")

    def respell(self, names: Collection[str]) -> dict[str, Variant]:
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
            elif name == self.options.base:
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

    def plan(self, runs: Mapping[RunKey, FoundRun], spelled: Mapping[str, Variant]) -> Plan:
        """Build a study plan for imported `runs`. `spelled` maps their logged names to variants."""
        file, design, variants = self.file, self.design, self.variants
        found = sorted({task for _, task, _ in runs}, key=in_natural_order)
        tasks = found if "" in self.tasks else self.tasks
        goals = {task: self._goal(task, runs.values()) for task in tasks}
        reference = self._reference(runs.values(), spelled)
        if not design.factors:
            variants = sorted(
                spelled.values(), key=lambda v: (v.name != reference, in_natural_order(v.name))
            )
        names, seeds = [variant.name for variant in variants], sorted({seed for *_, seed in runs})
        if (size := len(names) * len(goals) * len(seeds)) > 10 * MAX_RUNS:
            raise InputError(f"Variants, tasks and seeds make {size:,} runs. Leave the seeds out.")
        present = {(variant, task) for variant, task, _ in runs}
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
            remarks=list(dict.fromkeys(self.remarks)),
            **{key: getattr(file, key) for key in _PASSED_ON},
        )

    def _goal(self, task: str, runs: Iterable[FoundRun]) -> Goal:
        scoring, metric = self.tasks.get(task) or self.tasks[""], self.metric_of(task)
        if fold(scoring.metric or metric) != fold(metric):
            scoring = LogScoring()
        if (direction := self.options.direction or scoring.direction) is None:
            direction = required_direction(metric, "direction")
            self.remarks.append(describe_guess(metric, direction, "direction"))
        units = {
            run.curve.unit: run.place
            for run in runs
            if run.task == task
            and isinstance(run.curve, Curve)
            and metric in run.curve.metrics
            and len(run.curve.metrics[metric].steps) > 1
        }
        if len(units) > 1 and not scoring.x:
            raise InputError(
                f"{units['step']} counts steps and {units['epoch']} counts epochs. Name a column "
                "that all have with columns.step=, or report them apart."
            )
        goal = scoring.goal(metric, direction)
        if goal.select and not scoring.select_direction:
            key = "task.select_direction"
            self.remarks.append(describe_guess(goal.select, goal.select_direction, key))
        return goal.model_copy(update={"unit": next(iter(units), "step")}).checked()

    def _reference(self, runs: Iterable[FoundRun], spelled: Mapping[str, Variant]) -> str:
        """Return the variant that the others are compared with."""
        names = {variant.name: variant.name for variant in spelled.values()}
        names |= {name: variant.name for name, variant in spelled.items()}
        base, reference = self.options.base, self.design.reference
        if base is not None:
            if (name := find_name(base, names)) is None:
                raise InputError(f"base={base} is not a variant. {suggest(base, spelled)}")
            if self.design.factors and names[name] != reference:
                raise InputError(
                    f"The study's design compares with {reference}. Remove base={base}."
                )
            return names[name]
        if self.design.factors or reference in names:
            return reference
        scored = {run.variant for run in runs if isinstance(run.curve, Curve)}
        reference = min(scored, key=lambda v: (fold(v) not in _USUAL_BASES, in_natural_order(v)))
        if len(spelled) > 1:
            self.remarks.append(
                f"The others are compared with {reference}. To change that, set base=."
            )
        return reference
