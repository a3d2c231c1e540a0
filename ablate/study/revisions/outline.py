"""Reading the command line of `compare` or `explain`, and making studies from what it says."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import Quote, QuotedString

from ablate.analysis.stats import FEWEST_SEEDS
from ablate.config.options import SWEEP_OPTIONS, Slurm
from ablate.config.overrides import CONFIG_DIR, assign, dotted, take_flag
from ablate.config.schema import read_yaml
from ablate.config.secrets import Names, hide
from ablate.errors import InputError
from ablate.runs.files import digest
from ablate.runs.owned import write_own
from ablate.runs.spec import RunSpec
from ablate.study.design import Design
from ablate.study.file import LoadedStudy, StudyFile, checked_file, load_study
from ablate.study.request import Request, read_request
from ablate.study.seeds import as_options
from ablate.training.runners import SETTINGS

MOST_SEEDS = 12
Settings = dict[str, Any]

_OPTIONS = [option for option in SWEEP_OPTIONS if option not in ("only", "fail_fast")]
# The keys of a study that hold whichever variants it has. The others are left out, or refused.
_KEPT = ("base", "tasks", "seeds", "within", "also", "tune", "probes", "parts", "looser_thresholds")
_TEXTS = {"script": "script", "metric": "task.metric", "direction": "task.direction"}
_OVERRIDE = re.compile(r"\+{0,2}[\w./-]+=|~")


class Outline:
    """All of a study but its variants, and the `revisions` that the command makes those from."""

    def __init__(self, arguments: Iterable[str], options: Collection[str]) -> None:
        folder, arguments = take_flag(arguments, *CONFIG_DIR)
        now, arguments = take_flag(arguments, "--now")
        for flag in (each for each in arguments if each.startswith("-")):
            raise InputError(f"{flag} is no revision. Write options as key=value, without dashes.")
        self.revisions = [each for each in arguments if not _OVERRIDE.match(each)]
        given = [_spelt_out(each) for each in arguments if _OVERRIDE.match(each)]
        flags = [f"--config-dir={folder}"] * bool(folder) + [f"--now={now}"] * bool(now)
        request = read_request([*given, *flags], [*_OPTIONS, *options])
        self.options = request.options
        if isinstance(self.options.launcher, Slurm) and not self.options.launcher.wait:
            raise InputError("An answer takes the runs' results. Remove launcher.wait=false.")

        if "commit" in request.run_overrides:
            raise InputError("The revisions say which code runs. Remove commit=.")
        if "study" in self.options.model_fields_set:
            self.folder, self._content = _from_file(request)
            # Typed settings stay on the command line, where they win over those of a task.
            passed_on = [*SETTINGS]
        else:
            self.folder, self._content = Path.cwd(), {"base": request.run_overrides}
            request, passed_on = request._replace(run_overrides={}), []
        kept = tuple(each for each in request.arguments if _section(each) in passed_on)
        self._request = request._replace(arguments=kept, study_overrides={})
        self._change(request.study_overrides)
        self._check()

    @property
    def file(self) -> StudyFile:
        return checked_file(self._content, {})

    @property
    def settings(self) -> Settings:
        """What all variants share, as dotted keys."""
        return dotted(self._content["base"]) | self._request.run_overrides

    @property
    def task_settings(self) -> list[Settings]:
        """The shared settings, as they stand on each task."""
        tasks = (self.file.tasks or {"": {}}).values()
        return [self.settings | dotted(own) | self._request.run_overrides for own in tasks]

    def require_verdicts(self, what: str) -> None:
        if len(self.file.every_seed) < FEWEST_SEEDS:
            raise InputError(f"{what} needs verdicts, which take at least {FEWEST_SEEDS} seeds.")

    def add(self, settings: Settings) -> None:
        """Give every variant these settings too."""
        self._content["base"] = dotted(self._content["base"]) | settings

    def digest(self, *more: object) -> str:
        """Return a digest of what is trained, apart from the code, and of `more`."""
        shared = [_without_secrets(each, each) for each in self.task_settings]
        return digest([[sorted(map(repr, each.items())) for each in shared], more])

    def study(self, title: str, sides: Mapping[str, Settings], seeds: Any = None) -> "Draft":
        """Return the study that compares each of `sides` with the first."""
        (name, first), *others = sides.items()
        title = re.sub(r"[^\w-]+", "_", title)
        title = title if len(title) <= 80 else f"{title[:67]}-{digest(title)}"
        path = self.options.results / title / f"{title}.yaml"
        content: Settings = {"name": name, "project": os.path.relpath(self.folder, path.parent)}
        content |= self._content | {"base": dotted(self._content["base"]) | first}
        content["variants"] = {other: dict.fromkeys(first) | own for other, own in others}
        content["seeds"] = seeds or content["seeds"]
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        # A name that has moved, such as `.`, stands for other code, and so needs other runs.
        stale = self.options.stale if "stale" in self.options.model_fields_set else "rerun"
        options = self.options.model_copy(update={"study": str(shown), "stale": stale})
        study = LoadedStudy(title, checked_file(content, {}), path, self.folder)
        stored = _without_secrets(content, *self.task_settings)
        return Draft(self._request._replace(options=options), study, stored)

    def seeds_from(self, first: int) -> Any:
        """Return the study's `seeds`, moved to start at `first`."""
        if isinstance(seeds := self._content["seeds"], dict):
            return seeds | {"first": first}
        return list(range(first, first + len(self.file.every_seed)))

    def _change(self, overrides: Mapping[str, Any]) -> None:
        """Apply the command line's study keys. Seeds are `auto` unless it says otherwise."""
        content = self._content
        seeds, is_loop = as_options(content.get("seeds")), self.options.require == "helps"
        if is_loop and isinstance(seeds, dict) and seeds.get("screen"):  # It has its own screen.
            seeds = None
        content["seeds"] = _as_cap({} if seeds is None else seeds)
        for key, value in overrides.items():
            if _section(key) not in _KEPT:
                raise InputError(f"The revisions are the variants here. Remove {key}=.")
            assign(content, key, as_options(value) if key == "seeds" else value)
        if is_loop:
            content["seeds"] = _as_cap(content.get("seeds", {}))
        if isinstance(seeds := content.setdefault("seeds", {}), dict) and not seeds.get("screen"):
            content["seeds"] = {"max": MOST_SEEDS} | content["seeds"]
            content["seeds"].pop("compare", None)  # It names the study's own comparisons.

    def _check(self) -> None:
        for settings in self.task_settings:
            is_bare = "study" not in self.options.model_fields_set
            if is_bare and {"script", "function", "model"}.isdisjoint(map(_section, settings)):
                raise InputError("Say what to run: script='python train.py', or study=FILE.")
            if settings.get("script") and not settings.get("task.metric"):
                raise InputError("Name the metric to score, as in metric=val_loss.")


class Draft:
    """A study that a command has made up, ready for `Rounds`."""

    def __init__(self, request: Request, study: LoadedStudy, content: Settings) -> None:
        self.request, self.study, self._content = request, study, content
        self.folder = request.options.results / study.name  # of its report
        self.path = self.folder / f"{study.name}.yaml"

    def save(self) -> None:
        """Write the study file, which `ablate sweep` and `ablate report` take as any other."""
        text = yaml.safe_dump(self._content, sort_keys=False, allow_unicode=True)
        write_if_changed(self.path, text.encode())


def runs_of(side: str, specs: Iterable[RunSpec]) -> list[RunSpec]:
    """Return those of a study's runs, or of its trials, that belong to one side."""
    return [
        s
        for s in specs
        if s.variant == side or (s.tuned_by and s.variant.startswith(f"{side} with "))
    ]


def write_if_changed(path: Path, content: bytes) -> None:
    """Write a file of a report's folder. An untouched folder spares writing the report again."""
    if not path.is_file() or path.read_bytes() != content:
        write_own(path, content)


def _as_cap(seeds: object) -> object:
    """Return a count of seeds, which says what the runs may cost, as the cap of `seeds: auto`."""
    return {"max": seeds} if type(seeds) is int and seeds >= FEWEST_SEEDS else seeds


def _from_file(request: Request) -> tuple[Path, Settings]:
    """Return a study file's code folder, and its keys with its reference variant as the base."""
    study = load_study(request.options.study, {}, request.context.groups)
    assert study.path
    content = {key: value for key, value in read_yaml(study.path).items() if key in _KEPT}
    design = Design(study.file)
    base = dotted(deepcopy(study.file.base))
    for factor, level in design.reference_levels.items():
        base |= design.factors[factor][level]
    return study.code_folder, content | {"base": base}


def _without_secrets(content: Settings, *settings: Settings) -> Any:
    """Return `content` with `***` for each secret, also those that `settings` name as such."""

    def listed(key: str) -> list[str]:
        values = (each.get(key) or [] for each in settings)
        return [str(n) for value in values for n in (value if isinstance(value, list) else [value])]

    return hide(content, Names(listed("secrets"), listed("not_secrets")))


def _section(argument: str) -> str:
    return re.split(r"[.=]", argument.lstrip("+~"), maxsplit=1)[0]


def _spelt_out(argument: str) -> str:
    """Return an override as `ablate sweep` takes it: `seeds=5` is `study.seeds=5`, and so on."""
    key, _, value = argument.partition("=")
    if key in _TEXTS:
        is_quoted = re.fullmatch("'[^']*'|\"[^\"]*\"", value)
        text = value if is_quoted else QuotedString(value, Quote.single).with_quotes()
        return f"{_TEXTS[key]}={text}"
    if _section(argument) in StudyFile.model_fields.keys() - {*SETTINGS}:
        return re.sub(r"^[+~]*", r"\g<0>study.", argument)
    return argument
