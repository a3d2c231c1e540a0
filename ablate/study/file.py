"""Reading and checking a study file. docs/reference/study-keys.md lists its keys."""

import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from ablate.config.goal import Goal
from ablate.config.groups import Groups, group_options
from ablate.config.overrides import assign, dotted
from ablate.config.plan import Claim, Labels, Ladder, Parts, ProbeDisplay, Published, SwitchDesign
from ablate.config.run import GROUPS, Component, flatten, targets_in
from ablate.config.schema import read_yaml, validated
from ablate.errors import InputError, naming, suggest
from ablate.runs.files import digest
from ablate.runs.fingerprint import Fingerprinter
from ablate.runs.spec import ProbeCall
from ablate.study.seeds import AutoSeeds, Margins, Names, as_options, read_seeds
from ablate.study.tune import Tune, read_tune
from ablate.training.runner import Runner
from ablate.training.runners import runner_named_in

TRIALS_SUFFIX = ".tuning"  # after a study's name, for its trials' manifest and experiment
RESERVED_NAMES = (
    "adhoc",
    "code.copies",
    "code.git",
    "compare.history",
    "locks",
    "mlartifacts",
    "mlflow.db",
    "mlflow.receipts",
    "multirun",
    "published",
    "runs",
    "set-aside",
    "slurm",
    "studies",
)


def _as_name(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("YAML reads a bare on, off, yes or no as true or false. Put it in quotes")
    return str(value).strip() if isinstance(value, str | int | float) else value


def _as_entries(tasks: object) -> object:
    names = [tasks] if isinstance(tasks, str) else tasks
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return tasks
    if len(set(names)) < len(names):
        raise ValueError("a task is listed twice. Remove one")
    return {name: {"task": name} for name in names}


Name = Annotated[
    str,
    BeforeValidator(_as_name, json_schema_input_type=str | float),
    Field(min_length=1, max_length=200),
]
Overrides = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Seeds = Annotated[
    list[int] | AutoSeeds,
    PlainValidator(
        read_seeds, json_schema_input_type=int | list[int] | Literal["auto", "screen"] | AutoSeeds
    ),
]


class StudyFile(BaseModel):
    """The keys of a study file. A new key is declared here."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: Literal[1] = 1
    """The version of the study file's format."""
    name: Name = "Base"
    """The name of the base variant. The other variants' names start with it."""
    description: str = ""
    """The opening paragraph of the report."""
    project: str = "."
    """The folder where the study's modules are found and its relative paths start. It is relative
    to the study file."""
    base: Overrides = {}
    """The settings of every run, with all switches off."""
    switches: dict[Name, Any] = {}
    """For each switch, the settings that turn it on. For imported logs, the name is enough."""
    factors: dict[Name, Any] = {}
    """Settings with several levels, such as `width: [64, 128]`. The base has the first level."""
    design: SwitchDesign = "factorial"
    """Which combinations to train: `factorial`, `fractional`, `cumulative`, `add_one` or
    `leave_one_out`."""
    variants: dict[Name, Overrides] = {}
    """Further variants, each with its settings, to compare with the base outside the design. For
    imported logs, it says which switches each of the logs' variants has on."""
    baselines: dict[Name, Overrides] = {}
    """Other models to compare with, written like `variants`."""
    tasks: Annotated[dict[Name, Overrides] | None, BeforeValidator(_as_entries)] = None
    """Each task's settings, or a list of built-in tasks such as `[copy, key_value]`. By default,
    the base's task is the only one."""
    exclude: list[Any] = []
    """Runs to leave out: variants' names, or conditions on `variant`, `task` and the switches, such
    as `{N: on, task: long}`."""
    seeds: Seeds = list(range(10))
    """A number of seeds, counted from 0, or a list of seeds. The default is 10 seeds. `auto` adds
    seeds until each comparison has a verdict, and `screen` tries every variant once and gives more
    seeds to those that stand out."""
    within: Margins = {}
    """The margin: the largest difference that counts as `negligible`. Give one number, or one for
    each task. For steps to solve it is a ratio, by default 1.25. Other scores have no default."""
    also: Names = []
    """Further metrics to show in the tables, such as `[loss, f1]`. They get no verdicts."""
    independent_runs: bool = False
    """Set it to true if the script's runs are independent draws although no seed reaches it."""
    libraries_may_differ: Names = []
    """Libraries whose versions the study compares on purpose."""
    secrets: Names = []
    """Further settings or environment variables whose values must never be stored or shown."""
    not_secrets: Names = []
    """Settings whose names look like those of secrets, but which are ordinary."""
    tune: Annotated[Tune | None, PlainValidator(read_tune, json_schema_input_type=dict)] = None
    """Settings that are tuned separately for each variant, with the values to try."""
    probes: dict[Name, Component] = {}
    """Measurements to take on each trained run, by name."""
    ladder: Ladder | None = None
    """Marks the tasks as sizes of one problem. The report then gives each effect's trend over those
    sizes, and the largest size that each variant solves."""
    parts: dict[Name, Parts] = {}
    """For each task, how to show the parts of its metric, such as `error/1` and `error/2`. Imported
    logs keep no parts."""
    looser_thresholds: dict[Name, float] = {}
    """For each task, an easier threshold at which the report checks the effects again."""
    claims: list[Claim] = []
    """Statements that the report tests. Each is about a `switch` or a `variant`."""
    published: list[Published] = []
    """Other people's results, which are shown beside yours and never tested against."""
    notes: dict[Name, str] = {}
    """Paragraphs of your own for the report, by heading."""
    labels: Labels = Labels()
    """The names that the report shows in place of the study's own."""

    @property
    def every_seed(self) -> list[int]:
        """The study's seeds. Under `seeds: auto`, all that it may come to use."""
        return self.seeds.every if isinstance(self.seeds, AutoSeeds) else self.seeds

    @property
    def runner(self) -> type[Runner]:
        """The `Runner` class that trains this study, as its `base` or `tasks` settings choose."""
        return runner_named_in([self.base, *(self.tasks or {}).values()])


class ProbeUse(BaseModel):
    """The keys of a probe's entry that say on which tasks it runs and how reports show it."""

    tasks: list[Name] | None = None
    """The tasks whose runs it measures. By default it measures all."""
    display: ProbeDisplay = ProbeDisplay()
    """How the report shows it."""


class LoadedStudy(NamedTuple):
    """A study file that has been read, and where it came from."""

    name: str  # of its report's folder and its MLflow experiment
    file: StudyFile
    path: Path | None  # None if it was built in Python
    code_folder: Path  # where its modules lie and its relative paths start
    generated: Mapping[str, str] = {}  # modules that hold a notebook's functions, by file name
    keys: Mapping[str, Any] = {}  # as they were given, if it was built in Python


def load_study(
    reference: str, overrides: Mapping[str, Any], groups: Groups | None = None
) -> LoadedStudy:
    """Read the study that `reference` names among the config groups, or the file at that path."""
    groups = groups or Groups()
    names = groups.names("study")
    path = groups.path("study", reference) if reference in names else Path(reference).expanduser()
    code_folder = Path() if reference in group_options("study") else path.parent
    if not path.is_file():
        is_path = path.suffix or len(path.parts) > 1 or path.exists()
        hint = "Give the path of a YAML file." if is_path else suggest(reference, names)
        raise InputError(f"There is no study {reference}. {hint}")
    require_usable_name(path)
    with naming(reference):
        file = checked_file(_read(path), overrides)
        code_folder = (code_folder / Path(file.project).expanduser()).resolve()
        if not code_folder.is_dir():
            raise InputError(f"there is no folder {code_folder}. Correct `project`.")
    return LoadedStudy(path.stem, file, path.resolve(), code_folder)


def checked_file(content: dict[str, Any], overrides: Mapping[str, Any]) -> StudyFile:
    """Apply the command line's `study.*` overrides to a study file's content, and validate it."""
    for key, value in overrides.items():
        content = _changed(content, key, value)
    # A heading with nothing under it is the same as no heading, but an empty grid is an error.
    given = {key: value for key, value in content.items() if value is not None or key == "seeds"}
    return validated(StudyFile, given)


def is_taken(name: str) -> bool:
    """Whether `name` is reserved in the results folder or MLflow, so no study may have it."""
    return name.lower() in RESERVED_NAMES or name.endswith((TRIALS_SUFFIX, ".report"))


def require_usable_name(path: Path) -> None:
    if is_taken(path.stem) or not re.match(r"\w", path.stem):
        raise InputError(f"A study's results cannot be called {path.stem}. Rename {path}.")


def _read(path: Path) -> dict[str, Any]:
    content = read_yaml(path)
    if not isinstance(content, dict) or not content:
        raise InputError("it should map keys such as base and switches to values.")
    if isinstance(version := content.get("format_version"), int) and version > 1:
        raise InputError(f"format {version} is from a newer ablate. Upgrade ablate.")
    return content


def _changed(content: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """Apply `study.<key>=<value>` to the file's content."""
    changed = deepcopy(content)
    if key.startswith("seeds.") and "seeds" in changed:
        changed["seeds"] = as_options(changed["seeds"])
    section, _, setting = key.removeprefix("~").partition(".")
    if section == "tune" and setting and isinstance(changed.get("tune"), dict):
        # Its settings have dots in their names.
        tune = changed["tune"] = dotted(changed["tune"])
        tune.pop(setting, None)
        return changed if key.startswith("~") else changed | {"tune": tune | {setting: value}}
    if value == {} and not key.startswith("~"):  # Merging would do nothing, so it means "none".
        assign(changed, key, None)
    assign(changed, key, value)
    # The options that `{model: {width: 8}}` gives must not take the place of `model: lstm`.
    after = flatten(changed)
    for name, choice in flatten(content).items():
        is_choice = isinstance(choice, str) and name.rpartition(".")[2] in GROUPS
        added = [each for each in after if is_choice and each.startswith(f"{name}.")]
        if added and name not in after and f"{name}._target_" not in after:
            group = name.rpartition(".")[2]
            raise InputError(
                f"study.{key} would drop `{group}: {choice}`. "
                f"Set the option for all runs, as {group}{added[-1].removeprefix(name)}=..."
            )
    return changed


def margins_of(file: StudyFile, goals: Mapping[str, Goal]) -> dict[str, float]:
    """Return, by task, the largest effect that counts as negligible (the study's `within`)."""
    given = file.seeds.within if isinstance(file.seeds, AutoSeeds) else {}
    if given and file.within and given != file.within:
        raise InputError("`within` and `seeds.within` differ. Remove one.")
    margins = dict(given or file.within)
    if "" in margins:
        if len({goal.by_steps for goal in goals.values()}) > 1:
            raise InputError(
                "`within` is a factor on a task that is scored by steps, and a difference on "
                f"another. Give it by task, as in within: {{{next(iter(goals))}: ...}}."
            )
        margins = dict.fromkeys(goals, margins[""])
    for task, margin in margins.items():
        if task not in goals:
            raise InputError(f"within: {task} is not a task of this study. {suggest(task, goals)}")
        if goals[task].by_steps and margin <= 1:
            raise InputError(
                f"within: {task} is scored by steps, so give a factor above 1, such as 1.25."
            )
    return margins


def probe_use(name: str, entry: dict[str, Any]) -> ProbeUse:
    own = {key: value for key, value in entry.items() if key in ProbeUse.model_fields}
    return validated(ProbeUse, own, f"probes.{name}.")


def probe_calls(study: LoadedStudy, tasks: list[str]) -> dict[str, dict[str, ProbeCall]]:
    """Return the probes to run, by task and then by name."""
    calls: dict[str, dict[str, ProbeCall]] = {task: {} for task in tasks}
    code = Fingerprinter(study.code_folder)
    for name, entry in study.file.probes.items():
        settings = {key: value for key, value in entry.items() if key not in ProbeUse.model_fields}
        key = digest([settings, code.of(targets_in(settings))])
        call, wanted = (
            ProbeCall(key, settings.pop("_target_"), settings),
            probe_use(name, entry).tasks,
        )
        for task in tasks if wanted is None else wanted:
            if task not in tasks:
                raise InputError(f"probes.{name}: there is no task {task}. {suggest(task, tasks)}")
            calls[task][name] = call
    return calls
