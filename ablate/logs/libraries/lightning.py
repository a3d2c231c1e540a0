"""Lightning. After `fit`, `validate(ckpt_path="best")` logs the best checkpoint one step on."""

from collections.abc import Collection, Sequence

import numpy as np

from ablate.logs.curves import EVENTS, Log
from ablate.logs.libraries import closing

CSV = "Lightning's CSV"
VALIDATION_BAR = "Validation"  # After it, the epoch's own bar is drawn again with newer values.


def wrote(columns: Collection[str]) -> bool:
    return {"epoch", "step"} <= {*columns} and list(columns) == sorted(columns)


def amend(logs: Sequence[Log]) -> None:
    """Treat a last value that is one step after the others, which lie further apart, as closing."""
    own = [
        log
        for log in logs
        if log.writer == CSV or (log.writer == EVENTS and {"epoch", "hp_metric"} & {*log.names()})
    ]
    for series in (each for log in own for each in log.series if each.name.startswith("val")):
        _, steps, epochs, _ = series.points
        gaps = np.diff(steps, prepend=-1)
        is_one_on = len(gaps) > 1 and gaps[-1] == 1 and (gaps[:-1] > 1).all()
        if is_one_on and not epochs[-1] <= epochs[-2]:
            steps[-1] = steps[-2]
    closing.drop(logs if own else [], "val")
