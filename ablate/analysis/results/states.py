"""What became of each run, in the words of `runs.csv` and of the report."""

import numpy as np
import pandas as pd

from ablate.analysis.results.curves import are_cut_off, are_short
from ablate.config.plan import Plan

# The analysis knows four outcomes. `runs.csv` names two cases of them more closely.
_PLAIN_OUTCOMES = {"finished": "unsolved", "failed": "missing"}


def run_states(plan: Plan, runs: pd.DataFrame) -> "pd.Series[str]":
    """Return each run's state.

    A run with an outcome is finished, diverged or has "no score". Any other has failed, was
    stopped or is "to come"; or, if it was read from elsewhere, it crashed, is short, was
    "left out" or is missing.
    """
    is_missing, has_error = runs["outcome"].eq("missing"), runs["error"].ne("")
    is_swept = bool(plan.command or plan.setup.tasks)
    # A log that cannot be used says nothing of how its training went.
    is_imported = not is_swept and all(goal.open_ended for goal in plan.tasks.values())
    is_absent = runs["note"].str.startswith("the file has no") | (not is_swept)
    scored_by = runs["task"].map({task: goal.scored_by for task, goal in plan.tasks.items()})
    values = runs["score"].where(scored_by.isin(["best", "area"]), runs["final"])
    cases = {
        "short": is_missing & are_short(runs["error"]),
        "crashed": are_cut_off(runs) & is_imported,
        "stopped": is_missing & runs["ending"].eq("stopped"),
        "left out" if is_imported else "failed": is_missing & has_error,
        "missing": is_missing & is_absent,
        "to come": is_missing,
        "diverged": runs["outcome"].eq("diverged"),
        "no score": scored_by.ne("steps") & ~np.isfinite(values),
    }
    return pd.Series(np.select(list(cases.values()), list(cases), "finished"), runs.index, str)


def with_stored_outcomes(plan: Plan, runs: pd.DataFrame) -> pd.DataFrame:
    """Return the runs with the outcomes of `runs.csv`, which also has `finished` and `failed`."""
    unjudged = [task for task, goal in plan.tasks.items() if goal.threshold is None]
    is_finished = runs["outcome"].eq("unsolved") & runs["task"].isin(unjudged)
    has_failed = run_states(plan, runs).isin(["failed", "crashed"])
    outcomes = runs["outcome"].astype(str).mask(is_finished, "finished").mask(has_failed, "failed")
    return runs.assign(outcome=outcomes)


def with_plain_outcomes(runs: pd.DataFrame) -> pd.DataFrame:
    """Undo `with_stored_outcomes`. Earlier releases stored the plain ones, which stay."""
    return runs.assign(outcome=runs["outcome"].replace(_PLAIN_OUTCOMES))
