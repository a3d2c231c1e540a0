"""Ultralytics. Source: `final_eval` in `ultralytics/engine/trainer.py`.

It ends by evaluating `best.pt`, and logs that to TensorBoard only: at the last epoch again, or in
later releases at one past it. Its CSV has five digits.
"""

from collections.abc import Collection, Sequence

import numpy as np

from ablate.logs.curves import EVENTS, Log
from ablate.logs.libraries import closing

CSV = "Ultralytics' CSV"


def wrote(columns: Collection[str]) -> bool:
    return "epoch" in columns and any(name.startswith("metrics/") for name in columns)


def amend(logs: Sequence[Log]) -> None:
    """Keep one value of each metric in TensorBoard for each epoch of training."""
    rows = [len(each.points.values) for log in logs if log.writer == CSV for each in log.series]
    for log in (log for log in logs if log.writer == EVENTS):
        rates = [each.points.steps for each in log.series if each.name in ("lr/pg0", "x/lr0")]
        for series in (each for each in log.series if each.name.startswith(("metrics/", "val/"))):
            steps = series.points.steps
            kept = np.append(True, np.diff(steps) != 0)
            if rates:
                kept &= steps <= rates[0].max()
            elif rows and kept.sum() == max(rows) + 1:
                kept &= steps < steps[-1]
            if (rates or rows) and not kept.all():
                series.points = series.points.where(kept)
                series.notices.append(closing.NOTICE)
