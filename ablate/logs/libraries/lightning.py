"""Lightning. After `fit`, `validate(ckpt_path="best")` logs the best checkpoint one step on."""

from collections.abc import Collection, Sequence

import numpy as np

from ablate.logs.curves import EVENTS, PRINTED, Log
from ablate.logs.libraries import closing
from ablate.logs.names import COUNTERS, HELD_OUT, fold

CSV = "Lightning's CSV"
VALIDATION_BAR = "Validation"  # After it, the epoch's own bar is drawn again with newer values.


def wrote(columns: Collection[str]) -> bool:
    return {"epoch", "step"} <= {*columns} and list(columns) == sorted(columns)


def amend(logs: Sequence[Log]) -> None:
    """Treat a last value that is one step after the others, which lie further apart, as closing."""
    prefixes: list[str] = []
    for log in (log for log in logs if log.writer != PRINTED):
        has_marks = log.writer == EVENTS and not {"epoch", "hp_metric"}.isdisjoint(log.names())
        is_own = has_marks or log.writer == CSV
        prefixes += ["val"] * is_own
        for series in log.series:
            _, steps, epochs, _ = series.points
            gaps, name = np.diff(steps, prepend=-1), fold(series.name)
            if len(gaps) < 2 or gaps[-1] != 1 or not (gaps[:-1] > 1).all() or name in COUNTERS:
                continue
            # Older releases do not sort their columns, but an epoch of one step tells them.
            is_held_out = any(word in name for word in HELD_OUT)
            if epochs[-1] > epochs[-2] or (is_own and is_held_out and np.isnan(epochs[-1])):
                steps[-1] = steps[-2]
                prefixes.append(name)
    closing.drop(logs, tuple(prefixes))
