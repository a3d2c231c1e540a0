"""`ablate clean`: say what could be deleted from a results folder, and delete it if told to."""

import os
import shutil
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ablate.cli.output import json_answer
from ablate.cli.status import OPTIONS
from ablate.console import count, listing, say
from ablate.errors import InputError
from ablate.runs.files import writing
from ablate.runs.folder import BEST, LAST, RunFolder
from ablate.runs.mlflow.location import Location
from ablate.runs.sweeps import no_sweep_starting
from ablate.study.chains import every_stage
from ablate.study.request import Request
from ablate.study.spare import Kind, Spare, Survey
from ablate.study.swept import chooses_runs, read_choice, recalled

_HEADINGS: dict[Kind, str] = {
    "checkpoints": "checkpoints of finished runs",
    "runs": "runs of no study",
    "set-aside": "runs that were set aside",
    "code": "copies of code",
}


def clean_results(*arguments: str) -> dict[str, Any]:
    """Say what a results folder can spare, as `ablate clean` does. Only `yes=true` deletes it.

    Args:
        *arguments: The command's arguments, such as `what=checkpoints` and `yes=true`. With a
            study or some runs chosen, only their files count.

    Returns:
        The fields that `format=json` prints.

    Example:
        >>> import ablate
        >>> short = "train.steps=2", "train.eval_every=2"
        >>> folder = ablate.train_run("model=rnn", "task=copy", *short)
        RNN on copy, seed 0: ...
        >>> ablate.clean_results(folder.name)["deleted"]
        These could be deleted from ...
        False
    """
    with json_answer(arguments) as answer:
        request = read_choice(arguments, [*OPTIONS, "yes", "what"])
        options = request.options
        if not (options.results / "runs").is_dir():
            raise InputError(f"{options.results} holds no runs. Check results_dir=.")
        with no_sweep_starting(options.results) if options.yes else nullcontext():
            survey = Survey(request)
            sizes = {each: _size(each.path) for each in _chosen(survey.spare(), request)}
            if options.yes:
                sizes = {
                    each: size for each, size in sizes.items() if _delete(each, options.results)
                }
        answer |= {
            "deleted": options.yes,
            "bytes": sum(sizes.values()),
            "items": [
                {"kind": kind, "path": str(path), "run": run_id or None, "bytes": size}
                for (kind, path, run_id), size in sizes.items()
            ],
            "remarks": survey.remarks,
        }
        _print(sizes, survey.remarks, options.results, is_done=options.yes)
    return answer


main = clean_results


def _chosen(spare: Iterable[Spare], request: Request) -> list[Spare]:
    options = request.options
    found = [each for each in spare if options.what is None or each.kind in options.what]
    if chooses_runs(request):
        with recalled(request) as study:
            ids = {spec.run_id for spec in every_stage(study.plan().every)}
        found = [each for each in found if each.run_id in ids]
    elif request.run_overrides or request.study_overrides:
        raise InputError("Overrides need a study to change. Add study=, or remove them.")
    return found + _copies_in_mlflow(found, options.results)


def _copies_in_mlflow(spare: list[Spare], results_dir: Path) -> list[Spare]:
    """Return the copies of the same weights that the results folder's own MLflow has."""
    location = Location.of(results_dir)
    kinds = {each.run_id: each.kind for each in spare if each.kind in ("checkpoints", "runs")}
    if location.given_uri or not kinds or not location.database.is_file():
        return []
    from ablate.runs.mlflow.store import open_store

    with open_store(location) as store:
        runs = [run for name in store.experiments() for run in store.runs(name) or ()]
    ids = {run.id: run.tags.get("run_id", "") for run in runs}
    return [
        Spare(kinds[run_id], path, run_id)
        for name in (LAST, BEST)
        for path in sorted(location.artifacts.glob(f"*/*/artifacts/{name}"))
        if (run_id := ids.get(path.parent.parent.name, "")) in kinds
    ]


def _size(path: Path) -> int:
    """Return the bytes that a file, or all below a folder, takes. Links are not followed."""
    if path.is_symlink() or not path.is_dir():
        return path.lstat().st_size
    files = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sum(file.lstat().st_size for file in files)


def _delete(spare: Spare, results_dir: Path) -> bool:
    """Delete a file or a folder, and return True, unless its run has been taken up meanwhile."""
    lock = RunFolder(results_dir, spare.run_id).claim() if spare.run_id else nullcontext(True)
    with lock as is_ours, writing(spare.path):
        if is_ours and spare.path.is_dir() and not spare.path.is_symlink():
            shutil.rmtree(spare.path)
        elif is_ours:
            spare.path.unlink(missing_ok=True)
    return is_ours


def _print(sizes: dict[Spare, int], remarks: list[str], results: Path, *, is_done: bool) -> None:
    if not sizes:
        say(f"Nothing in {results} can be spared.")
    else:
        say(f"{'Deleted' if is_done else 'These could be deleted'} from {results}:")
    for kind, heading in _HEADINGS.items():
        if own := sorted((each for each in sizes if each.kind == kind), key=lambda e: -sizes[e]):
            total = _amount(sum(sizes[each] for each in own))
            say(f"\n{total} in {heading} (what={kind}), {count(len(own), 'item')}")
            if kind != "code":
                say(listing(f"{_amount(sizes[e]):>8}  {e.path.relative_to(results)}" for e in own))
    if remarks:
        say(f"\n{listing(remarks)}")
    if sizes and is_done:
        say(f"\nFreed {_amount(sum(sizes.values()))}.")
    elif sizes:
        say(f"\nNothing was deleted. Add yes=true to free {_amount(sum(sizes.values()))}.")
        if any(each.kind == "checkpoints" for each in sizes):
            say("A run without weights keeps its score, but cannot be inspected or trained on.")


def _amount(size: int) -> str:
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
