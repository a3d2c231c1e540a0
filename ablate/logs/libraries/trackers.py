"""W&B, DVCLive and Sacred.

Sources: a W&B run's `files/` and its exports; DVCLive's `dvclive/live.py`; Sacred's
`sacred/observers/file_storage.py`.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ablate.logs.curves import Ending, Log
from ablate.logs.names import fold

SUMMARY = "a tracker's summary"
_LISTS = ("steps", "values")
STATE_COLUMNS = ("state", "status")
_ENDINGS: dict[Ending, set[str]] = {
    "finished": {"finished", "completed", "complete", "succeeded", "success", "done"},
    "crashed": {"crashed", "failed", "fail", "killed", "preempted", "interrupted", "timeout"},
    "running": {"running", "pending", "scheduled", "queued"},
}


def ending_of(state: object) -> Ending:
    """Return what a run's state, in any tracker's words, says of its end."""
    return next((ending for ending, words in _ENDINGS.items() if fold(str(state)) in words), "")


def is_summary(path: Path, content: dict[str, Any]) -> bool:
    """Return whether a JSON object holds the last values of curves, with their step."""
    return "_step" in content or (path.name == "metrics.json" and "step" in content)


def is_internal(path: Path) -> bool:
    """Return whether a file is W&B's own account of its work, which repeats the settings."""
    return "wandb" in path.parts and path.name.startswith(("debug", "requirements"))


def column_name(path: Path, column: str) -> str:
    """Return a column's whole name. DVCLive has `eval/acc` in `plots/metrics/eval/acc.tsv`."""
    _, is_plot, name = path.with_suffix("").as_posix().rpartition("plots/metrics/")
    return name if is_plot and column == path.stem else column


def sacred_records(content: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a record for each value in Sacred's `metrics.json`."""
    for name, metric in content.items():
        if isinstance(metric, dict) and all(isinstance(metric.get(k), list) for k in _LISTS):
            yield from (
                {"step": at, name: v} for at, v in zip(*map(metric.get, _LISTS), strict=False)
            )


def amend(logs: Sequence[Log]) -> None:
    for series in (each for log in logs if log.writer == SUMMARY for each in log.series):
        series.role = "summary"
