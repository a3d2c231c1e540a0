"""Rebuilding a study's run folders from their mirror in MLflow, for `source=mlflow`."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from ablate.config.goal import Goal
from ablate.console import count, warn
from ablate.errors import InputError
from ablate.runs.files import digest, refuse_newer
from ablate.runs.folder import Result, Row, RunFolder, curve_digest
from ablate.runs.mlflow.client import OWNER, RunFiles, experiment_name, is_mirrored, owns
from ablate.runs.mlflow.entry import (
    PARTIAL,
    RECORDS,
    RECORDS_FOLDER,
    SUMMARIES,
    THINNED,
    UNSTORED,
    is_same_point,
)
from ablate.runs.mlflow.location import Location, MlflowFault, reading
from ablate.runs.mlflow.store import MlflowRun, open_store
from ablate.runs.stops import ask_to_stop

_CHOICE = "ABLATE_MLFLOW_OWNER"


class _Mirrored(NamedTuple):
    """One copy of a run in MLflow. Several results folders may each have written one."""

    run: MlflowRun
    owner: str
    is_ours: bool
    points: dict[tuple[int, str], float]  # by step and MLflow's name for the metric


def download(
    location: Location, study: str, results_dir: Path, wanted: set[str] | None
) -> dict[str, Goal]:
    """Rebuild a study's run folders from MLflow, without checkpoints. Return goals by run id."""
    goals, lacking = {}, []
    with reading(location):
        for run_id, copy in _choose(_copies(location, study, wanted), study).items():
            goals[run_id], gaps = _rebuild(location, copy, RunFolder(results_dir, run_id))
            lacking += [f"{gaps[0]} of {run_id}"] if gaps else []
    if lacking:
        warn(
            f"MLflow cannot give some files of {count(len(lacking), 'run')}, such as {lacking[0]}. "
            "The curves are whole, but measurements may be left out, and staleness misjudged. "
            "For those, report from the run folders."
        )
    return goals


def _copies(location: Location, study: str, wanted: set[str] | None) -> dict[str, list[_Mirrored]]:
    copies = defaultdict(list)
    with open_store(location) as store:
        for run in store.runs(experiment_name(location, study)) or ():
            tags, run_id = run.tags, run.tags.get("run_id", "")
            if (
                is_mirrored(tags)
                and "ablate.result" in tags
                and (wanted is None or run_id in wanted)
            ):
                metrics = [] if PARTIAL in tags else [k for k in run.metrics if k not in SUMMARIES]
                points = store.points(run.id, metrics)
                owner = tags.get(OWNER, "unnamed")
                copies[run_id].append(_Mirrored(run, owner, owns(location, tags), points))
    return copies


def _choose(copies: dict[str, list[_Mirrored]], study: str) -> dict[str, _Mirrored]:
    """Pick each run's longest MLflow copy. Raise if different owners logged conflicting curves."""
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


def _owners(copies: Iterable[_Mirrored]) -> str:
    names = {copy.owner + " (this results folder)" * copy.is_ours for copy in copies}
    return " and ".join(sorted(names))


def _agree(one: _Mirrored, other: _Mirrored) -> bool:
    shared = one.points.keys() & other.points
    return all(is_same_point(one.points[key], other.points[key]) for key in shared)


def _rebuild(location: Location, copy: _Mirrored, folder: RunFolder) -> tuple[Goal, list[str]]:
    """Restore a run's folder from MLflow. Return its scoring goal and the missing files' names."""
    tags = dict(copy.run.tags)
    files = RunFiles(location, copy.run.id, copy.run.artifact_uri, tags)
    folder.path.mkdir(parents=True)
    known = {*files.names(), *tags.get(UNSTORED, "").split(", ")}
    wanted = ["config.yaml", *known & {"measurements.json"}]
    gaps = [name for name in wanted if not files.fetch(name, folder.path)]
    for key, (name, expected) in json.loads(tags.get(RECORDS) or "{}").items():
        path = files.fetch(f"{RECORDS_FOLDER}/{Path(name).name}", folder.path)
        if path and digest(text := path.read_bytes().decode(errors="replace")) == expected:
            tags[key] = text
        elif key in ("ablate.metrics", "ablate.goal"):
            fix = "Sweep again where the run folders are, once MLflow can store files."
            raise MlflowFault(f"it lacks the artifact {name} of {folder.run_id}", fix)
        else:
            gaps.append(name)

    rows = _rows(copy, tags, files, folder)
    result = _result(files, tags["ablate.result"], folder)
    folder.write_result(result.changed(evaluations=len(rows), curve_digest=curve_digest(rows)))
    folder.write_rows(rows)
    if tags.get("outcome") == "stopped":
        ask_to_stop(folder.results_dir, [folder.run_id])
    return Goal.model_validate_json(tags["ablate.goal"]), gaps


def _rows(copy: _Mirrored, tags: dict[str, str], files: RunFiles, folder: RunFolder) -> list[Row]:
    """Return a run's curve. Points that were thinned, or read while it ran, give no score."""
    if THINNED in tags and copy.run.status == "RUNNING":
        return []
    if THINNED in tags:
        if not files.fetch("metrics.jsonl", folder.path):
            fix = "Report from the run folders, or sweep again there once MLflow can store files."
            raise MlflowFault(f"it has only a thinned curve of {folder.run_id}", fix)
        end = max(step for step, _ in copy.points)
        return [row for row in folder.read_rows(Result(state="stopped")) if row["step"] <= end]
    names = json.loads(tags["ablate.metrics"])
    by_step: dict[int, Row] = defaultdict(dict)
    for (step, key), value in copy.points.items():
        by_step[step][names.get(key, key)] = value
    return [{"step": step, **by_step[step]} for step in sorted(by_step)]


def _result(files: RunFiles, text: str, folder: RunFolder) -> Result:
    try:
        fields = json.loads(text)
    except ValueError:  # MLflow cut the tag, as it did before long ones became artifacts.
        if not (path := files.fetch("result.json", folder.path)):
            fix = "Sweep again where the run folders are."
            raise MlflowFault(f"its record of {folder.run_id} is cut short", fix) from None
        fields = json.loads(path.read_bytes())
    refuse_newer(
        Path(folder.run_id),
        fields.get("format_version"),
        Result.model_fields["format_version"].default,
    )
    # An abridged record may have lost its inputs, and then matches no code.
    lost = [{"kind": "module", "name": "its record", "mark": "cut short"}]
    is_whole = "inputs" in fields or "fingerprint" in fields
    return Result.model_validate_json(json.dumps(fields if is_whole else fields | {"inputs": lost}))
