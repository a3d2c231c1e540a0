"""`ablate inspect`."""

from pathlib import Path
from typing import Any

from ablate.config.builtins import model_label, short_name
from ablate.config.options import Request, read_request
from ablate.config.run import GROUPS, RunConfig, flatten
from ablate.console import say, warn
from ablate.errors import InputError
from ablate.store.files import write_atomically
from ablate.store.fingerprint import Fingerprinter
from ablate.store.folder import RunFolder
from ablate.store.job import Job
from ablate.store.roster import ADHOC, latest_members, read_rosters
from ablate.study.adhoc import run_label
from ablate.study.grid import expand
from ablate.sweep.survey import listing
from ablate.tracking.mirror import Mirror

_OPTIONS = ("study", "results_dir", "run", "example", "out")
_SELECTORS = ("model", "task", "seed")


def inspect_runs(*overrides: str) -> Path:
    """Write the page of one run, or of two side by side, and return its path."""
    request = read_request(overrides, _OPTIONS)
    options = request.options
    is_of_study = "study" in options.model_fields_set and options.study != ADHOC
    if not options.run and not request.run_overrides.keys() & set(_SELECTORS):
        raise InputError("Name a run: run=<id>, or model=... task=... seed=...")
    if len(options.run) > 2:
        raise InputError("A page shows one run or two. Name no more.")
    candidates = _of_study(request) if is_of_study else _stored(request)
    jobs = [_the_one(candidates, prefix, options.results) for prefix in options.run or [""]]

    from ablate.inspection import write_page
    from ablate.training.subject import TrainedRun, load_run
    from ablate.training.targets import use_code_folder

    subjects = {}
    for job in jobs:
        if is_of_study:
            use_code_folder(job.code_folder)
        subject = TrainedRun(job.folder, job.config) if is_of_study else load_run(job.folder.path)
        if job.is_stale(job.folder.read()):
            warn(f"The code of {job.label} has changed since it was trained.")
        label = f"{job.label}, step {subject.step:,}"
        subjects[f"{label} ({job.folder.run_id})" if label in subjects else label] = subject

    page = jobs[0].folder / "inspect.html"
    write_page(subjects, page, example=options.example)
    copies = [job.folder / page.name for job in jobs[1:]]
    out = Path(options.out).expanduser().resolve() if options.out else page
    for path in {*copies, out} - {page}:
        write_atomically(path, page.read_bytes())
    _attach(jobs, options.results)
    say(f"Page: {out}")
    return out


main = inspect_runs


def _of_study(request: Request) -> list[Job]:
    """`model`, `task` and `seed` choose among its cells; other overrides are the sweep's."""
    overrides = dict(request.run_overrides)
    wanted = {key: overrides.pop(key) for key in _SELECTORS if key in overrides}
    grid = expand(request._replace(run_overrides=overrides))
    return [
        cell.job
        for cell in grid.cells
        if _matches(wanted, cell.job.config, model=cell.variant, task=cell.task)
    ]


def _stored(request: Request) -> list[Job]:
    results_dir, prefixes = request.options.results, tuple(request.options.run or [""])
    fingerprinter = Fingerprinter(Path.cwd())
    jobs = []
    for path in sorted(results_dir.glob("runs/*/checkpoint.pt")):
        folder = RunFolder(results_dir, path.parent.name)
        if folder.run_id.startswith(prefixes):
            config = folder.read_config()
            if _matches(request.run_overrides, config):
                code = fingerprinter.of_run(config)
                jobs.append(Job(run_label(config), folder, config, config.goal(), Path.cwd(), code))
    return jobs


def _matches(wanted: dict[str, Any], config: RunConfig, **names: str) -> bool:
    settings = flatten(config.model_dump())
    for key, value in wanted.items():
        if key in GROUPS:
            own = model_label(config.model) if key == "model" else short_name(getattr(config, key))
            if _plain(value) not in (_plain(own), _plain(names.get(key, own))):
                return False
        elif settings.get(key) != value:
            return False
    return True


def _plain(name: object) -> str:
    return str(name).lower().replace("-", "_")


def _the_one(candidates: list[Job], prefix: str, results_dir: Path) -> Job:
    found = [
        job
        for job in candidates
        if job.folder.run_id.startswith(prefix) and (job.folder / "checkpoint.pt").exists()
    ]
    if not found:
        raise InputError(
            f"No trained run in {results_dir} matches {prefix or 'those settings'}. "
            "A report's runs.csv lists the ids."
        )
    if len(found) > 1:
        ids = listing(f"{job.folder.run_id}  ({job.label})" for job in found)
        raise InputError(f"{len(found):,} runs match. Name one with run=, or add study=:\n{ids}")
    return found[0]


def _attach(jobs: list[Job], results_dir: Path) -> None:
    run_ids = {job.folder.run_id for job in jobs}
    studies = {
        study: [member for member in members if member.run_id in run_ids]
        for study, members in latest_members(read_rosters(results_dir)).items()
    }
    Mirror(results_dir, studies, is_whole=False).catch_up()
