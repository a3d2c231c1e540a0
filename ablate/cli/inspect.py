"""`ablate inspect`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ablate.config.components import file_options, model_label, short_name
from ablate.config.options import Request, read_request
from ablate.config.run import GROUPS, RunConfig, flatten
from ablate.console import say, warn
from ablate.errors import InputError
from ablate.runs.files import Damaged
from ablate.runs.fingerprint import Fingerprinter
from ablate.runs.folder import BEST, LAST, RunFolder
from ablate.runs.identity import RunNamer
from ablate.runs.manifest import ADHOC, latest_members, read_manifests
from ablate.runs.mlflow.mirror import Mirror
from ablate.runs.spec import RunSpec
from ablate.study.adhoc import run_label
from ablate.study.stages import Course
from ablate.study.status import listing
from ablate.training.runners import parse_settings
from ablate.training.scripts.job import WORK

if TYPE_CHECKING:
    from ablate.interfaces import TrainedRun

_OPTIONS = ("study", "results_dir", "run", "example", "out")
_SELECTORS = ("model", "task", "seed")


class _Candidate(NamedTuple):
    job: RunSpec
    names: dict[str, str]  # what its study calls its `model` and its `task`

    def is_called(self, key: str, value: Any) -> bool:
        return key in self.names and _plain(self.names[key]) == _plain(value)


def inspect_runs(*overrides: str) -> Path:
    """Write the page of one run, or of two side by side, and return its path."""
    request = read_request(overrides, _OPTIONS)
    options = request.options
    out = Path(options.out).expanduser().resolve() if options.out else None
    if out and out.is_dir():
        raise InputError(f"{out} is a folder. Name a file, such as out=page.html.")
    is_of_study = "study" in options.model_fields_set and options.study != ADHOC
    jobs = _find(request, is_of_study)

    from ablate.report.inspection import write_page

    subjects = {}
    for job in jobs:
        is_ambiguous = sum(each.label == job.label for each in jobs) > 1
        subjects[job.folder.run_id if is_ambiguous else job.label] = _open(job, is_of_study)
    first, last = jobs[0].folder, jobs[-1].folder
    own_page = first / "inspect.html"
    page = out or (own_page if len(subjects) == 1 else first / f"beside-{last.run_id}.html")
    runs = first.path.parent.resolve()
    is_a_runs_own = page.name == own_page.name and page.parent.parent.resolve() == runs
    if is_a_runs_own and (len(subjects) > 1 or page.parent.name != first.run_id):
        raise InputError(f"{page} is one run's own page. Name another file, such as out=page.html.")
    write_page(subjects, page, example=options.example)
    if is_a_runs_own:
        _attach(jobs, options.results)
    say(f"Page: {page}")
    return page


main = inspect_runs


def _find(request: Request, is_of_study: bool) -> list[RunSpec]:
    """In a study, settings other than the selectors are the sweep's. Without one, they select."""
    settings = dict(request.run_overrides)
    choices = {key: settings.pop(key) for key in _SELECTORS if key in settings}
    if request.options.run:
        choices["run"] = request.options.run
    if not choices:
        raise InputError("Name a run: run=<id>, or model=... task=... seed=...")
    lists = [value if isinstance(value, list) else [value] for value in choices.values()]
    queries = [dict(zip(choices, values, strict=True)) for values in product(*lists)]
    if len(queries) not in (1, 2):
        raise InputError(f"A page shows one run or two, and this names {len(queries)}.")

    results_dir = request.options.results
    if is_of_study:
        course = Course(request._replace(run_overrides=settings))
        cells = course.replay().cells
        candidates = [_Candidate(c.job, {"model": c.variant, "task": c.task}) for c in cells]
        if "run" in choices:  # Trials share their variant's names, so only an id finds one.
            own = {cell.job.folder.run_id for cell in cells}
            trials = {c.job.folder.run_id: c.job for c in course.trial_cells}
            candidates += [_Candidate(job, {}) for key, job in trials.items() if key not in own]
        return [_the_one(candidates, query, results_dir) for query in queries]
    data_path = settings.pop("task.path", None)
    candidates = list(_stored(results_dir, tuple(request.options.run or [""])))
    jobs = [_the_one(candidates, query | settings, results_dir) for query in queries]
    return [job if data_path is None else _with_data_at(job, str(data_path)) for job in jobs]


def _stored(results_dir: Path, prefixes: tuple[str, ...]) -> Iterator[_Candidate]:
    fingerprinter = Fingerprinter(Path.cwd())
    for path in sorted(results_dir.glob("runs/*/config.yaml")):
        folder = RunFolder(results_dir, path.parent.name)
        if not folder.run_id.startswith(prefixes):
            continue
        try:
            config = folder.read_config(parse_settings)
        except Damaged as damage:
            warn(f"{damage}, so its run is left out.")
            continue
        if isinstance(config, RunConfig):
            label, code = run_label(config), fingerprinter.of_run(config)
        else:
            label, code = f"{config.name}, seed {config.seed}", {}
        yield _Candidate(RunSpec(label, folder, config, config.goal(), fingerprinter, code), {})


def _the_one(candidates: list[_Candidate], query: dict[str, Any], results_dir: Path) -> RunSpec:
    found = candidates
    for key, value in query.items():
        # A study's own names come first: all its variants may share the base's class name.
        if any(each.is_called(key, value) for each in candidates):
            found = [each for each in found if each.is_called(key, value)]
        else:
            found = [each for each in found if _matches(each.job, key, value)]
    jobs = _trained(found)
    asked = " ".join(f"{key}={value}" for key, value in query.items())
    if not jobs:
        # A script's run has no model or task that a query could name.
        scripts = [each for each in candidates if not isinstance(each.job.config, RunConfig)]
        is_hopeless = len(scripts) == len(candidates) and "run" not in query
        for each in found or (scripts if is_hopeless else []):
            _explain_lack_of_weights(each.job)
        trained = _trained(candidates)
        hint = f"There are:\n{_listing(trained)}" if trained else "Its folder runs/ has the ids."
        if found:
            hint = "Train it first, or add the overrides that its sweep had."
        raise InputError(f"No trained run in {results_dir} matches {asked}. {hint}")
    if len(jobs) > 1:
        raise InputError(f"{len(jobs):,} runs match {asked}. Name one with run=:\n{_listing(jobs)}")
    return jobs[0]


def _explain_lack_of_weights(job: RunSpec) -> None:
    """Raise the cause, unless it is only that the run has not begun."""
    if not isinstance(job.config, RunConfig):
        raise InputError(
            f"{job.label} is a script's run, so ablate cannot load its network. "
            f"What it saves is in {job.folder / WORK}."
        )
    if (result := job.folder.read().result) is None:
        return
    again = f"delete {job.folder.path} and train it again"
    if result.steps and result.keep == ["none"]:
        cause = f"kept no weights, since train.keep was none. To have some, {again} without that."
    elif result.steps:
        cause = f"has lost its {LAST}. Restore that, or {again}."
    elif result.state == "failed":
        cause = f"failed before it saved any weights: {result.error}"
    else:
        cause = "has saved no weights yet. Let it train on."
    raise InputError(f"{job.label} {cause}")


def _trained(candidates: list[_Candidate]) -> list[RunSpec]:
    jobs = (each.job for each in candidates)
    return [job for job in jobs if any((job.folder / f).exists() for f in (LAST, BEST))]


def _matches(job: RunSpec, key: str, value: Any) -> bool:
    if key == "run":
        return job.folder.run_id.startswith(value)
    if key in GROUPS and isinstance(job.config, RunConfig):
        name = model_label if key == "model" else short_name
        return _plain(name(getattr(job.loop, key))) == _plain(value)
    return bool(flatten(job.config.model_dump()).get(key) == value)


def _plain(name: object) -> str:
    return str(name).lower().replace("-", "_")


def _listing(jobs: list[RunSpec]) -> str:
    return listing(f"{job.folder.run_id}  ({job.label})" for job in jobs)


def _with_data_at(job: RunSpec, path: str) -> RunSpec:
    if "path" not in file_options(job.loop.task):
        raise InputError(f"{job.label} reads no data files. Remove task.path.")
    task = job.loop.task | {"path": path}
    return replace(job, config=job.loop.model_copy(update={"task": task}))


def _open(job: RunSpec, is_of_study: bool) -> "TrainedRun":
    from ablate.training.loading import import_code
    from ablate.training.trained import StoredRun, load_run

    if is_of_study:
        import_code(job, with_probes=False)
    else:
        load_run(job.folder.path)  # refuses a run that names code of its own
        # Other data may have another vocabulary, under which the answers would be nonsense.
        if file_options(job.loop.task) and RunNamer().run_id(job.loop) != job.folder.run_id:
            raise InputError(
                f"{job.label} was not trained on the data in {job.loop.task['path']}. "
                "Set task.path to the data that it had."
            )
    if job.is_stale(job.folder.read()):
        warn(f"The code of {job.label} has changed since it was trained.")
    return StoredRun(job.folder, job.loop)


def _attach(jobs: list[RunSpec], results_dir: Path) -> None:
    run_ids = {job.folder.run_id for job in jobs}
    studies = {
        study: [member for member in members if member.run_id in run_ids]
        for study, members in latest_members(read_manifests(results_dir)).items()
    }
    Mirror(results_dir, studies, parse_settings, is_whole=False).catch_up()
