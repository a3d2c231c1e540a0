"""Telling the imported runs that crashed from those that stopped early on purpose."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

import numpy as np

from ablate.analysis.results.axis import end_of
from ablate.analysis.results.tables import Floats, RunKey, Trace
from ablate.config.axis import shown
from ablate.config.goal import LOSSES, Goal
from ablate.console import count
from ablate.errors import InputError
from ablate.logs.axis import RESTART
from ablate.logs.curves import Curve, FoundRun
from ablate.logs.names import listed

SHORT = 0.95  # of its longest sibling's length
# A collapse is a fall below all earlier values that passes both of these:
COLLAPSE = 0.5  # times the worst of them
COLLAPSE_IN_RANGES = 3  # times their range
ShortRuns = Literal["lost", "scored"] | None


def has_diverged(run: Mapping[str, Trace], goal: Goal) -> bool:
    judged = run.keys() & {goal.metric, *LOSSES}
    return not all(np.isfinite(run[name].values[-1]) for name in judged)


def cut_short(
    found: Mapping[RunKey, FoundRun],
    traces: Mapping[RunKey, Mapping[str, Trace]],
    goals: Mapping[str, Goal],
    answer: ShortRuns,
) -> dict[RunKey, str]:
    """Return the runs that were cut short, each with where it ends. Ask if the logs cannot tell.

    A short run is scored if it has reached its target or `task.at`, or its log says that it
    finished. It is lost if it ends in a collapse. `answer` is the user's word on the others.
    """
    scores = {
        key: run[goals[key[1]].metric]
        for key, run in traces.items()
        if not has_diverged(run, goals[key[1]])
    }
    # Only siblings are held to one length, since a variant with larger batches takes fewer steps.
    ends = {key: end_of(traces[key], goals[key[1]]) for key in scores}
    longest: dict[tuple[str, str], float] = defaultdict(float)
    for key, end in ends.items():
        longest[key[:2]] = max(longest[key[:2]], end)
    lost, unclear = {}, []
    for key, (_, values) in scores.items():
        place, curve, goal, usual = (
            found[key].place,
            found[key].curve,
            goals[key[1]],
            longest[key[:2]],
        )
        has_finished = isinstance(curve, Curve) and curve.ending == "finished"
        is_long = ends[key] >= min(SHORT * usual, goal.at or usual)
        if is_long or has_finished or goal.is_met(values[-1]):
            continue
        where = goal.place(ends[key])
        if answer == "lost" or (answer is None and _ends_in_collapse(values, goal)):
            lost[key] = f"{place} is short: it ends at {where}, and others reach {shown(usual)}."
        elif answer is None:
            is_restart = isinstance(curve, Curve) and RESTART.format(goal.unit) in curve.notices
            unclear.append(f"{place} ({where} of {shown(usual)}{', after a restart' * is_restart})")
    if unclear:
        raise InputError(
            f"The logs do not say why {count(len(unclear), 'run')} ended early: "
            f"{listed(unclear, 4)}. For runs that crashed or were cut short, add short_runs=lost. "
            "For runs that stopped on purpose, add short_runs=scored."
        )
    return lost


def _ends_in_collapse(values: Floats, goal: Goal) -> bool:
    *before, last = values[np.isfinite(values)] * (1 if goal.direction == "max" else -1)
    if len(before) < 2:
        return False
    fall = min(before) - last
    return bool(fall > max(COLLAPSE * abs(min(before)), COLLAPSE_IN_RANGES * np.ptp(before)))
