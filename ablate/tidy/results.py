"""A study's results in memory: its plan and three tidy tables."""

from dataclasses import dataclass

import pandas as pd

from ablate.tidy.plan import Plan

CELL = ["variant", "task", "seed"]
CURVE_COLUMNS = [*CELL, "step", "metric", "value"]
MEASUREMENT_COLUMNS = [*CELL, "step", "probe", "name", "x", "value"]
RUN_COLUMNS = [
    "run_id",
    *CELL,
    "outcome",  # solved, unsolved, diverged or missing
    "steps",
    "solved_step",
    "final",
    "error",  # why the run failed; empty otherwise
    "stale",  # true if the code has changed since the run was trained
    "backend",  # fused, reference or torch; joined by + if it changed at a resume
    "parameters",
    "seconds_per_step",
    "versions",  # such as "ablate 0.1.0, python 3.11.7, torch 2.13.0"
    "git_commit",
]


@dataclass(frozen=True)
class Results:
    """`runs` has one row for every cell of the plan; `curves` ends at each run's `steps`."""

    plan: Plan
    runs: pd.DataFrame
    curves: pd.DataFrame
    measurements: pd.DataFrame
