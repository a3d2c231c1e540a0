"""`ablate report`, and the report that ends a sweep."""

# pandas and the plotting libraries take seconds, so they are imported where they are needed.
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ablate.config.options import LOG_OPTIONS, SWEEP_OPTIONS
from ablate.console import console, say, warn
from ablate.errors import InputError
from ablate.runs.files import digest, signature
from ablate.runs.manifest import (
    ADHOC,
    PAGE,
    page_digest,
    read_findings,
    read_manifests,
    write_findings,
)
from ablate.runs.mlflow.location import Location
from ablate.runs.mlflow.mirror import Mirror
from ablate.runs.owned import write_own
from ablate.study.adhoc import adhoc_grid
from ablate.study.file import TRIALS_SUFFIX
from ablate.study.grid import Grid, expand
from ablate.study.request import Request, read_request
from ablate.study.rounds import Rounds
from ablate.study.swept import Recalled, last_sweeps, recalled
from ablate.training.runners import parse_settings
from ablate.training.status import Status, status

if TYPE_CHECKING:
    from ablate.analysis.results.tables import Results

_OPTIONS = [*SWEEP_OPTIONS, "source", "out", *LOG_OPTIONS]
_DATA_FILES = ("study.yaml", "curves.csv", "runs.csv", "measurements.csv", "effects.csv")
_STAMP = ".summary"  # a digest of what the report was made from, then its printed summary


def load_results(*overrides: str) -> "Results":
    """Return a study's `plan` and its tidy tables: `runs`, `curves` and `measurements`.

    Args:
        *overrides: The arguments of `ablate report`, such as `study=tour` or `source=curves.csv`.

    Example:
        >>> import ablate
        >>> ablate.load_results("study=tour").runs["outcome"].value_counts().to_dict()["missing"]
        160
    """
    with _study_of(overrides) as study:
        return _load(study)[0]


def make_report(*overrides: str) -> Path:
    """Write a study's report and print its summary, as `ablate report` does.

    Args:
        *overrides: The command's arguments, such as `study=tour` or `source=curves.csv`.

    Returns:
        The report's folder.

    Example:
        >>> import ablate, pathlib
        >>> _ = pathlib.Path("runs.csv").write_text("variant,seed,accuracy\\nA,0,.5\\nB,0,.6\\n")
        >>> folder = ablate.make_report("source=runs.csv", "metric=accuracy")
        2 variants and 1 seed...
        B vs A  open, +10.0 points
        ...
        >>> (folder / "report.html").exists()
        True
    """
    with _study_of(overrides) as study:
        return _report(study)


main = make_report


@contextmanager
def _study_of(overrides: Iterable[str]) -> Iterator[Recalled]:
    """Yield the named study, or else the only one in the results folder, if there is one."""
    request = read_request(overrides, _OPTIONS)
    options = request.options
    if options.out:  # The study may be planned in another working folder.
        out = str(Path(options.out).expanduser().resolve())
        request = request._replace(options=options.model_copy(update={"out": out}))
    is_ours = options.source in ([], ["mlflow"]) and options.model_fields_set.isdisjoint(
        LOG_OPTIONS
    )
    is_known = "study" in options.model_fields_set or len(last_sweeps(options.results)) == 1
    with recalled(request) if is_ours and is_known else nullcontext(Recalled(request)) as study:
        yield study


def _report(study: Recalled) -> Path:
    options, (results, sources) = study.request.options, _load(study)
    default = options.results / results.plan.study
    folder = Path(options.out) if options.out else default
    if results.curves.empty and not results.live and results.plan.tuning:
        raise InputError(
            f"{results.plan.study} has no run of its own yet, as its tuning comes first. "
            "`ablate status` shows the trials, and the sweep carries on with them."
        )
    if results.curves.empty and not results.live:
        raise InputError(_nothing_to_report(results.plan.study, options.results))
    study_file = Path(options.study).expanduser()
    before = (folder / PAGE).is_file() and page_digest(folder)
    _write(results, folder, sources + [study_file] * study_file.is_file())
    name = results.plan.study
    if folder == default and not options.source and (options.results / "studies" / name).is_dir():
        store_findings(results, folder)
        if page_digest(folder) != before:  # MLflow takes seconds to import.
            Mirror(options.results, {name: []}, parse_settings).catch_up_if_in_use()
    return folder


def refresh_report(grid: Grid, results_dir: Path, known: Iterable[Status]) -> Path | None:
    """Write the report, unless no run has begun or the one in place is up to date.

    `known` are statuses from before the sweep. A run that was done then is not read again.
    """
    folder = results_dir / grid.plan.study
    done = {each.spec.key: each for each in known if each.is_done}
    runs = [_inputs(done.get(spec.key) or status(spec)) for spec in grid.runs]
    inputs = digest([version("ablate"), grid.plan.model_dump(mode="json"), runs])
    if (folder / _STAMP).is_file():
        stamp, _, summary = (folder / _STAMP).read_text("utf-8", "replace").partition("\n")
        if stamp == _stamp(inputs, folder):
            say(f"{summary}\nReport: {folder / 'report.html'}")
            return folder

    from ablate.study.collect import collect

    results = collect(grid)
    if results.curves.empty and not results.live:
        return None
    summary = _write(results, folder, [grid.path] if grid.path else [])
    store_findings(results, folder)
    write_own(folder / _STAMP, f"{_stamp(inputs, folder)}\n{summary}")
    return folder


def _inputs(run: Status) -> list[object]:
    """Return values that change whenever a run's part of the report would."""
    probes = {name: run.spec.probes[name].key for name in run.readings}
    return [run.spec.run_id, run.spec.folder.signature(), run.changes, probes, run.state]


def _stamp(inputs: str, folder: Path) -> str:
    outputs = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    return digest([inputs, signature(*outputs)])


def _load(study: Recalled) -> tuple["Results", list[Path]]:
    """Return the results, and the files and folders that they were read from."""
    from ablate.logs.many_runs import read_runs
    from ablate.study.imported import import_logs, names_logs

    request, options = study.request, study.request.options
    if "mlflow" in options.source and len(options.source) > 1:
        raise InputError("source=mlflow stands alone. Report it with out=, then merge that folder.")
    is_named = "study" in options.model_fields_set or bool(study.built)
    is_foreign = names_logs(options)
    of_logs = ("task.", "read.") if is_foreign else ()  # These say how to read and score them.
    settings = [key for key in request.run_overrides if not key.startswith(of_logs)]
    has_overrides = settings or request.study_overrides
    if has_overrides and not is_named and (is_foreign or _source_paths(request)):
        raise InputError("Overrides need a study to change. Add study=, or remove them.")
    if not is_foreign:
        return _load_ours(study), _source_paths(request)
    if options.source != ["mlflow"]:
        return import_logs(request, partial(read_runs, options.source))

    from ablate.logs.mlflow import read_experiment

    return import_logs(request, partial(read_experiment, options.experiment, options.results))


def _load_ours(study: Recalled) -> "Results":
    from ablate.analysis.results.joining import merged_or_joined
    from ablate.analysis.results.sources import read_sources
    from ablate.study.collect import collect

    request = study.request
    if not request.options.source:
        if study.unknown:
            raise InputError("That study has a notebook's functions. Its `run` writes its report.")
        return collect(study.whole().plan().grid)
    if request.options.source == ["mlflow"]:
        with TemporaryDirectory() as scratch:
            return replace(collect(_from_mlflow(study, Path(scratch))), results_dir="")
    is_own = "study" in request.options.model_fields_set and request.options.study != ADHOC
    paths = _source_paths(request)
    return read_sources(paths, expand(request).plan) if is_own else merged_or_joined(paths)


def _source_paths(request: Request) -> list[Path]:
    return [Path(each).expanduser() for each in request.options.source if each != "mlflow"]


def _from_mlflow(swept: Recalled, scratch: Path) -> Grid:
    """Download the study's runs from MLflow into `scratch`, and return a grid that reads them."""
    from ablate.runs.mlflow.download import download

    request = swept.request
    location = Location.of(request.options.results)
    if location.given_uri is None and not location.database.exists():
        raise InputError(f"There is no {location}. Set MLFLOW_TRACKING_URI, or results_dir=.")
    options = request.options.model_copy(update={"results_dir": str(scratch)})
    rounds = (
        None if options.study == ADHOC else Rounds(request._replace(options=options), swept.built)
    )
    study, wanted = rounds.grid.plan.study if rounds else ADHOC, None
    if rounds and rounds.grid.plan.tuning:  # Its own runs' ids follow from its trials.
        download(location, study + TRIALS_SUFFIX, scratch, None)
    elif rounds:
        wanted = {each.run_id for spec in rounds.grid.runs for each in spec.chain}
    goals = download(location, study, scratch, wanted)
    if not goals:
        raise InputError(
            f"MLflow at {location} has no run of {study}. Repeat the sweep's overrides."
        )
    return rounds.replay() if rounds else adhoc_grid(scratch, goals)


def _write(results: "Results", folder: Path, inputs: list[Path]) -> str:
    """Write the report, print its summary, and return that as plain text."""
    from ablate.report import print_summary, write_report

    if folder.is_file():
        raise InputError(f"{folder} is a file, and a report is a folder. Name one with out=.")
    for path in (each.resolve() for each in inputs if each.exists()):
        is_output = path.parent == folder and path.name in _DATA_FILES
        if is_output or path == folder or path.parent == folder / "tables":
            raise InputError(f"The report would overwrite {path}. Give another folder with out=.")
    write_report(results, folder)
    console.record = True
    try:
        print_summary(results, console)
        summary = console.export_text()
    finally:
        console.record = False
    say(f"\nReport: {folder / 'report.html'}")
    return summary


def _nothing_to_report(study: str, results_dir: Path) -> str:
    manifests = read_manifests(results_dir, study)
    if not manifests:
        return f"{results_dir} holds no run of {study}. Sweep it first, or check results_dir=."
    return (
        f"No run of {study} with these settings has an evaluation yet. Give the overrides that "
        f"the sweep had; the last one was: {manifests[-1].command}"
    )


def store_findings(results: "Results", folder: Path) -> None:
    from ablate.analysis.study import analyse
    from ablate.report import brief

    write_findings(folder, brief(analyse(results)))


def add_findings(folder: Path) -> None:
    """Compute and store the summary sentences of the report in `folder`, if they are missing."""
    from ablate.analysis.results.folder import PLAN_FILE

    if (folder / PAGE).is_file() and (folder / PLAN_FILE).is_file():
        _add_once(folder, *signature(folder / PAGE, folder / PLAN_FILE))


@cache
def _add_once(folder: Path, *_signatures: object) -> None:
    from ablate.analysis.results.sources import read_sources

    if read_findings(folder) is None:
        try:
            store_findings(read_sources([folder], None), folder)
        except InputError as error:
            warn(f"MLflow gets the report in {folder} without its findings. {error}")
