"""The runs' curves on a goal's axis of cost, and the refusal of runs that it cannot score."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ablate.analysis.results.tables import Floats, RunKey, Trace, run_keys
from ablate.config.goal import Goal, why_unscored
from ablate.errors import InputError
from ablate.logs.curves import as_rows

Run = Mapping[str, Trace]


def place_of(steps: ArrayLike, run: Run, goal: Goal) -> Floats:
    """Return the places of `steps` on the goal's axis. Where `goal.x` gives none, it is NaN."""
    steps = np.asarray(steps, dtype=float)
    if goal.x is None:
        return steps
    if goal.x not in run or not (known := np.isfinite(run[goal.x].values)).any():
        return np.full(steps.shape, np.nan)
    at, places = (each[known] for each in run[goal.x])
    return np.asarray(np.interp(steps, at, places, left=np.nan, right=np.nan))


def on_axis(trace: Trace, run: Run, goal: Goal) -> Trace:
    """Return one of a run's curves with places on the goal's axis for its steps."""
    if goal.x is None:
        return trace
    known = np.isfinite(places := place_of(trace.steps, run, goal))
    return Trace(places[known], trace.values[known])


def end_of(run: Run, goal: Goal) -> float:
    """Return the place of a run's last evaluation on the goal's axis, or 0 if it has none."""
    if goal.metric not in run:
        return 0.0
    return float(on_axis(run[goal.metric], run, goal).steps[-1:].sum())


def require_scored(
    runs: pd.DataFrame, traces: Mapping[RunKey, Run], goals: Mapping[str, Goal]
) -> None:
    """Refuse runs that ended well if their axis falls, or `at` or `window` lies outside them."""
    ended = runs[runs["outcome"].isin(["solved", "unsolved"])]
    outcomes = dict(zip(run_keys(ended), ended["outcome"], strict=True))
    keys = [key for key in outcomes if goals[key[1]].is_by_cost]
    # The shortest comes first, so that the point which its message offers suits them all.
    for key in sorted(keys, key=lambda key: end_of(traces[key], goals[key[1]])):
        (variant, task, seed), goal = key, goals[key[1]]
        read = {name: traces[key][name] for name in goal.metrics if name in traces[key]}
        if fault := why_unscored(as_rows(read), outcomes[key], goal):
            raise InputError(f"{variant} on {task}, seed {seed}: {fault}")
