"""Turn the scores of a comparison's variants into the samples that are tested."""

from typing import NamedTuple

import numpy as np

from ablate.analysis import stats
from ablate.analysis.results.tables import Floats
from ablate.analysis.scores import Flags


class Samples(NamedTuple):
    """A contrast's weighted scores, as one sample for each group of variants that share seeds."""

    each: list[Floats]
    counted: Flags  # [seeds, variants]: the runs that are in them

    @classmethod
    def of(
        cls, values: Floats, weights: Floats, groups: list[list[int]], offset: float
    ) -> "Samples":
        """Weigh `values`, of [seeds, variants]. A seed counts where its whole group has scores."""
        counted, each = np.zeros(values.shape, dtype=bool), []
        for group in groups:
            counted[:, group] = np.isfinite(values[:, group]).all(axis=1, keepdims=True)
            each.append(values[counted[:, group[0]]][:, group] @ weights[group])
        each[0] -= offset
        if len(groups) == 1:
            # Runs that tie at the budget must cancel exactly, or rounding would pass for a sign.
            sizes = np.abs(values[counted[:, 0]]).sum(axis=1)
            each[0][np.abs(each[0]) <= 1e-12 * sizes] = 0.0
        return cls(each, counted)

    @property
    def skew(self) -> float:
        """A number whose sign says which way the samples are skewed, without overflowing."""
        deviations = np.concatenate([one - one.mean() if len(one) else one for one in self.each])
        largest = np.abs(deviations).max(initial=0.0)
        return float(((deviations / largest) ** 3).sum()) if largest else 0.0


def sharing_seeds(ended: Flags) -> list[list[int]]:
    """Group variants (columns of `ended`) that share half their seeds, and so can be paired."""
    counts = ended.sum(axis=0)
    if 2 * ended.all(axis=1).sum() >= counts.min():
        return [list(range(len(counts)))]
    groups: list[list[int]] = []
    for place, own in enumerate(ended.T):
        for group in groups:
            if 2 * (own & ended[:, group[0]]).sum() >= min(counts[place], counts[group[0]]):
                group.append(place)
                break
        else:
            groups.append([place])
    return groups


def with_lost_last(values: Floats, lost: Flags, *, lower_is_better: bool, rival: float) -> Floats:
    """Return `values` with the lost runs ranked below all others, or `values` if they are already.

    They are put below the worst score by the range of the scores. That treats all variants alike,
    so the exact tests stay exact. They also fall below `rival`, a stated number or NaN.
    """
    sign = -1 if lower_is_better else 1
    merits = sign * np.append(values[~lost], rival)
    merits = merits[np.isfinite(merits)]
    if not len(merits) or (sign * values[lost] <= merits.min()).all():
        return values
    return np.where(lost, sign * (merits.min() - (np.ptp(merits) or 1.0)), values)


def is_lopsided(values: Floats, weights: Floats, counted: Flags) -> bool:
    """Whether one side of a contrast is clearly noisier than the other."""
    sides = [side for side in (weights > 0, weights < 0) if side.any()]
    means = [values[counted[:, side].all(axis=1)][:, side] @ weights[side] for side in sides]
    return len(means) == 2 and stats.spreads_differ(*means)
