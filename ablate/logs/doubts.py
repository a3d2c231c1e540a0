"""Signs that the only values of a name are not the score, so that the user is asked."""

from collections.abc import Collection, Mapping

import numpy as np

from ablate.logs.curves import Log, Points
from ablate.logs.names import TRAINING, fold, is_other_metric, splits_of

ONLY_BEST = "{} is printed only for the best model so far, so its last value may not be the run's."
ONE_BATCH = "{} is printed beside a count of batches, with no mean, so it may be one batch's."


def is_only_best(points: Points, marks: Collection[str], reached: Mapping[str, float]) -> bool:
    """Return whether values whose lines all speak of a best are printed only at one.

    `marks` are the `best` of those lines, and `reached` holds the log's last counts.
    """
    if "remark" not in marks:  # A single `Best model: acc` is a closing evaluation.
        return "new" in marks or len(points.values) > 1
    # A run may also have improved at every evaluation, up to its end.
    by_step = np.isfinite(points.steps).all() and (np.diff(points.steps) > 0).all()
    counts, counter = (points.steps, "step") if by_step else (points.epochs, "epoch")
    gaps = {*np.diff(counts, prepend=0)} - {0}
    is_even = len(counts) > 1 and len(gaps) == 1 if by_step else gaps <= {1}
    return not (is_even and counts[-1] >= reached[counter])


def is_once_per_count(points: Points) -> bool:
    """Return whether no two values share a step and an epoch, which would be a question anyway."""
    places = np.nan_to_num(np.c_[points.steps, points.epochs], nan=-1)
    return len(np.unique(places, axis=0)) == len(places)


def counts_batches(points: Points, has_own_total: bool) -> bool:
    """Return whether the steps of a held-out metric, as in `[0/79] val_acc`, may be its batches.

    `has_own_total` says that they stand in such brackets, with a total that training does not have.
    """
    _, steps, epochs, _ = points
    if not np.isfinite(epochs).all():
        return has_own_total and not steps.any()
    spans_epochs = epochs[-1] > epochs[0] and (np.diff(steps) > 0).all()
    return bool((steps <= 1).all() or (has_own_total and not spans_epochs))


def doubt_training_folder(log: Log, metric: str) -> None:
    """Doubt a bare `metric` in a file such as `train/log.csv`, unless it has that of training too.

    A name with a group is not bare: Ultralytics writes `metrics/mAP50` to `train/results.csv`.
    """
    folder = log.files[0].parent.name
    is_bare = "/" not in metric and not splits_of(metric)
    if folder.lower() in TRAINING and is_bare and is_other_metric(metric, folder.lower()):
        names = {fold(name) for name in log.names()}
        if names.isdisjoint(split + fold(metric) for split in TRAINING):
            for series in (s for s in log.series if s.is_called(metric) and not s.heading):
                series.doubt = f"{metric} is in the folder {folder}/, so it may be of training."
