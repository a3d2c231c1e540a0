"""The SQLite database that a script's own MLflow calls wrote. Importing MLflow takes seconds."""

import math
import sqlite3
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from ablate.errors import InputError
from ablate.logs.log import Points, Reading

WRITER = "MLflow's database"
_HISTORY = """
    SELECT run_uuid, key, step, value, is_nan FROM metrics JOIN runs USING (run_uuid)
    WHERE lifecycle_stage = 'active' ORDER BY timestamp, metrics.rowid
"""


def read_database(path: Path) -> list[Reading]:
    """Return one reading for each run that has a metric."""
    runs: dict[str, dict[str, list[tuple[float, int]]]] = defaultdict(lambda: defaultdict(list))
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            for run, key, step, value, is_nan in database.execute(_HISTORY):
                runs[run][key].append((math.nan if is_nan else as_logged(value), step))
    except sqlite3.Error as error:
        raise InputError(f"it cannot be read as {WRITER} ({error}). Name another file.") from None
    return [
        Reading(
            WRITER if len(runs) == 1 else f"{WRITER} (run {run:.8})",
            [path],
            {key: Points.of(*zip(*history, strict=True)) for key, history in metrics.items()},
        )
        for run, metrics in runs.items()
    ]


def as_logged(value: float) -> float:
    """MLflow's databases keep an infinity as the largest finite number."""
    return math.copysign(math.inf, value) if abs(value) == sys.float_info.max else value
