"""Run folders, rebuilt from MLflow for `source=mlflow`."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from ablate.config.goal import Goal
from ablate.console import count, warn
from ablate.errors import InputError
from ablate.runs.files import digest, refuse_newer
from ablate.runs.folder import Result, Row, RunFolder, curve_digest
from ablate.runs.mlflow import records
from ablate.runs.mlflow.client import UNSTORED, Run, Tracker
from ablate.runs.mlflow.entry import is_same_point
from ablate.runs.mlflow.faults import Fault, explained
from ablate.runs.mlflow.location import Location
from ablate.runs.mlflow.receipts import OWNER

_CHOICE = "ABLATE_MLFLOW_OWNER"


class _Copy(NamedTuple):
    """What one owner mirrored under a run id."""

    run: Run
    owner: str
    is_ours: bool
    points: dict[tuple[int, str], float]  # by step and MLflow's name for the metric


def download(
    location: Location, study: str, results_dir: Path, wanted: set[str] | None
) -> dict[str, Goal]:
    """Rebuild the folders of a study's runs, less their checkpoints. Return their goals."""
    # Opening the folder's own database may repair or upgrade it.
    may_write = location.given_uri is None and os.access(location.results_dir, os.W_OK)
    try:
        with explained(location):
            with location.lock() if may_write else nullcontext():
                tracker = Tracker(location)
            copies = _copies(tracker, study, wanted)
        chosen = _choose(copies, study)
        goals, lacking = {}, []
        for run_id, copy in chosen.items():
            with explained(location):
                goals[run_id], gaps = _rebuild(tracker, copy, RunFolder(results_dir, run_id))
            lacking += [f"{gaps[0]} of {run_id}"] if gaps else []
    except Fault as fault:
        advice = fault.fix or "Is it up?"
        raise InputError(f"Cannot read MLflow at {location} ({fault.cause}). {advice}") from None
    if lacking:
        warn(
            f"MLflow cannot give some files of {count(len(lacking), 'run')}, such as {lacking[0]}. "
            "The curves are whole, but measurements may be left out, and staleness misjudged. "
            "For those, report from the run folders."
        )
    return goals


def _copies(tracker: Tracker, study: str, wanted: set[str] | None) -> dict[str, list[_Copy]]:
    copies = defaultdict(list)
    for run in tracker.runs_of(study):
        run_id = run.data.tags["run_id"]
        if (wanted is None or run_id in wanted) and "ablate.result" in run.data.tags:
            owner = run.data.tags.get(OWNER, "unnamed")
            copies[run_id].append(_Copy(run, owner, tracker.owns(run), tracker.points(run)))
    return copies


def _choose(copies: dict[str, list[_Copy]], study: str) -> dict[str, _Copy]:
    """Take the longest of the copies that agree. Where they do not, the user has to choose."""
    everyone = _owners(copy for group in copies.values() for copy in group)
    if names := os.environ.get(_CHOICE):
        copies = {
            run_id: kept
            for run_id, group in copies.items()
            if (kept := [copy for copy in group if copy.owner in names.split(",")])
        }
        if everyone and not copies:
            raise InputError(f"{_CHOICE} is {names}, but the runs of {study} are by {everyone}.")
    for run_id, group in copies.items():
        if not all(_agree(*pair) for pair in combinations(group, 2)):
            raise InputError(
                f"MLflow has different curves for {run_id}, by {_owners(group)}. Choose one with "
                f"{_CHOICE}=NAME in the environment, or delete the unwanted runs in MLflow."
            )
    chosen = {
        run_id: max(group, key=lambda copy: (len(copy.points), copy.is_ours, copy.owner))
        for run_id, group in copies.items()
    }
    if not names and len({copy.owner for group in copies.values() for copy in group}) > 1:
        warn(
            f"The runs of {study} are by {everyone}. No two disagree, so all are used. "
            f"{_CHOICE}=NAME in the environment takes those of one."
        )
    return chosen


def _owners(copies: Iterable[_Copy]) -> str:
    names = {copy.owner + " (this results folder)" * copy.is_ours for copy in copies}
    return " and ".join(sorted(names))


def _agree(one: _Copy, other: _Copy) -> bool:
    shared = one.points.keys() & other.points
    return all(is_same_point(one.points[key], other.points[key]) for key in shared)


def _rebuild(tracker: Tracker, copy: _Copy, folder: RunFolder) -> tuple[Goal, list[str]]:
    """Return the run's goal, and the names of the files that it should have and MLflow lacks."""
    tags = dict(copy.run.data.tags)
    folder.path.mkdir(parents=True)
    known = {*tracker.files(copy.run), *tags.get(UNSTORED, "").split(", ")}
    wanted = ["config.yaml", *known & {"measurements.json"}]
    gaps = [name for name in wanted if not tracker.fetch(copy.run, name, folder.path)]
    for key, (name, expected) in records.index_of(tags).items():
        path = tracker.fetch(copy.run, f"{records.FOLDER}/{Path(name).name}", folder.path)
        if path and digest(text := path.read_bytes().decode(errors="replace")) == expected:
            tags[key] = text
        elif key in ("ablate.metrics", "ablate.goal"):
            fix = "Sweep again where the run folders are, once MLflow can store files."
            raise Fault(f"it lacks the artifact {name} of {folder.run_id}", fix)
        else:
            gaps.append(name)

    names = json.loads(tags["ablate.metrics"])
    by_step: dict[int, Row] = defaultdict(dict)
    for (step, key), value in copy.points.items():
        by_step[step][names.get(key, key)] = value
    rows = [{"step": step, **by_step[step]} for step in sorted(by_step)]
    result = _result(tracker, copy.run, tags["ablate.result"], folder)
    folder.write_result(result.changed(evaluations=len(rows), curve_digest=curve_digest(rows)))
    folder.write_rows(rows)
    return Goal.model_validate_json(tags["ablate.goal"]), gaps


def _result(tracker: Tracker, run: Run, text: str, folder: RunFolder) -> Result:
    try:
        fields = json.loads(text)
    except ValueError:  # MLflow cut the tag, as it did before long ones became artifacts.
        if not (path := tracker.fetch(run, "result.json", folder.path)):
            fix = "Sweep again where the run folders are."
            raise Fault(f"its record of {folder.run_id} is cut short", fix) from None
        fields = json.loads(path.read_bytes())
    refuse_newer(Path(folder.run_id), fields.get("format_version"))
    # An abridged record may have lost its fingerprint, and then matches no code.
    return Result.model_validate_json(json.dumps({"fingerprint": {}} | fields))
