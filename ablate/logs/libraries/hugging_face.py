"""Hugging Face's Trainer.

With `load_best_model_at_end`, the state of the best checkpoint may be the only one left, and a
closing `evaluate()` gives the best model's values again, at the last step.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ablate.logs.curves import PRINTED, Ending, Log, Series
from ablate.logs.libraries import closing
from ablate.logs.names import fold

STATE = "Hugging Face's trainer state"
BEST_ONLY = "Hugging Face's best checkpoint"
_ENDS_EARLY = "Only the best checkpoint's trainer state is left, and the run may have gone on."


def describe(state: dict[str, Any]) -> tuple[str, Ending]:
    """Return what kind of log a `trainer_state.json` is, and what it says of the run's end."""
    step, most = (
        n if isinstance(n := state.get(k), int) else 0 for k in ("global_step", "max_steps")
    )
    has_stopped = "'should_training_stop': True" in str(state.get("stateful_callbacks"))
    if step >= most > 0 or has_stopped or "train_runtime" in str(state["log_history"][-9:]):
        return STATE, "finished"
    best = state.get("best_global_step") or str(state.get("best_model_checkpoint")).split("-")[-1]
    return BEST_ONLY if str(best) == str(step) and step < most else STATE, ""


def amend(logs: Sequence[Log]) -> list[Log]:
    """Return the logs with one trainer state for each run, and without closing evaluations."""
    latest: dict[Path, Log] = {}
    states = [log for log in logs if log.writer in (STATE, BEST_ONLY)]
    for log in sorted(states, key=_progress):
        latest[Path(re.sub(r"/checkpoint-\d+$", "", str(log.files[0].parent)))] = log
    logs = [log for log in logs if log not in states or log in latest.values()]
    for log in (log for log in latest.values() if not log.ending):
        for series in log.series:
            series.role = "checkpoint"
            series.doubt = _ENDS_EARLY if log.writer == BEST_ONLY else ""
            _count_steps_as(series, logs)
    if states or any(fold(name).endswith("runtime") for log in logs for name in log.names()):
        for log in logs:
            _mark_closing(log)
        closing.drop(logs, ("eval",))
    return logs


def _progress(state: Log) -> tuple[float, int, str]:
    ends = [np.nan_to_num(each.points.steps).max() for each in state.series]
    return max(ends, default=0), sum(len(each.points.steps) for each in state.series), state.ending


def _mark_closing(log: Log) -> None:
    """Move a value that follows the training's summary, and repeats an earlier one, a step back."""
    for end in (each.points.lines[-1] for each in log.series if each.name == "train_runtime"):
        for values, steps, epochs, lines in (each.points for each in log.series):
            if len(lines) and lines[-1] > end and values[-1] in values[:-1]:
                steps[-1], epochs[-1] = steps[-2], epochs[-2]


def _count_steps_as(known: Series, logs: Sequence[Log]) -> None:
    """Give steps to the printed twin of a series, so that it counts as a whole state would."""
    _, steps, epochs, _ = known.points
    for series in (each for log in logs if log.writer == PRINTED for each in log.series):
        if series.name == known.name and np.isnan(series.points.steps).all() and epochs[-1] > 0:
            counted = np.round(series.points.epochs * steps[-1] / epochs[-1])
            series.points = series.points._replace(steps=counted)
