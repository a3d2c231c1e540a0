"""Requests to stop runs, which `ablate stop` writes and every sweep obeys.

Each is a file in `runs.stopped/`, since a run that waits has no folder. It stays until a later
sweep takes the run up again, and so is also the record of why that run is unfinished.
"""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from ablate.runs.files import Stored, write_atomically, writing

STOPPED = "runs.stopped"  # in the results folder


class _Request(Stored):
    asked_at: float  # in seconds since 1970


def ask_to_stop(results_dir: Path, run_ids: Iterable[str]) -> None:
    """Have these runs stop, or never start."""
    text = _Request(asked_at=time.time()).model_dump_json()
    for run_id in run_ids:
        write_atomically(_file(results_dir, run_id), text, is_durable=False)


def is_stopped(results_dir: Path, run_id: str) -> bool:
    return os.access(f"{results_dir}/{STOPPED}/{run_id}.json", os.F_OK)


def stopped_runs(results_dir: Path) -> set[str]:
    """Return the ids of all the runs that have been asked to stop."""
    try:
        names = os.listdir(results_dir / STOPPED)  # noqa: PTH208 - Paths cost ten times as much.
    except (FileNotFoundError, NotADirectoryError):
        return set()
    return {name.removesuffix(".json") for name in names if name.endswith(".json")}


def lift_stops(results_dir: Path, run_ids: Iterable[str]) -> None:
    """Let these runs be trained again."""
    for run_id in run_ids:
        with writing(path := _file(results_dir, run_id)):
            path.unlink(missing_ok=True)


def _file(results_dir: Path, run_id: str) -> Path:
    return results_dir / STOPPED / f"{run_id}.json"
