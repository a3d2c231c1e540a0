"""The rule for a loop of proposals: spend runs only on those that may yet be shown to help.

A proposal first gets one run on a screening seed, which is no part of its evidence. Then it gets
the looks of `seeds: auto`. This rule only drops proposals between rounds. A verdict comes from
`analysis.verdict` alone, so nothing here can make a false one more likely.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from ablate.analysis.effects import Effect
from ablate.analysis.scores import Scores
from ablate.config.adaptive import MOST_SEEDS, Looks
from ablate.runs.files import Stored

SEEDS_OF_A_BASE = 2 * MOST_SEEDS  # Its evidence starts at the first, and screening takes the last.
STANDARD_ERRORS_TO_SHOW = 3.5  # A gain of this size at the last look is shown about 7 times in 10.
FIRST_RUNS_DISCOUNT = 0.3  # One run says little, so its bar is lower by this share.
FEWEST_RESIDUALS, MOST_RESIDUALS = 4, 60  # The noise drifts as the code does, so old runs go.
_MEDIAN_OF_HALF_NORMAL = statistics.NormalDist().inv_cdf(0.75)


class Call(Stored):
    """What one `ablate compare` leaves for the calls after it."""

    base: str  # a digest of the base's code and settings
    first_seed: int | None  # None if the call did not screen
    gains: dict[str, list[list[float]]]  # by a digest of a task's settings, then proposal and seed
    written: float = 0.0


def first_seed(earlier: Iterable[Call], base: str) -> int:
    """Return where a base's seeds start: where they did before, or else past all that are used.

    A proposal that was kept looked good on its seeds, partly by luck. As a base it needs others.
    """
    firsts = {call.base: call.first_seed for call in earlier if call.first_seed is not None}
    return firsts.get(base, max(firsts.values(), default=-SEEDS_OF_A_BASE) + SEEDS_OF_A_BASE)


def screening_seed(first: int) -> int:
    return first + SEEDS_OF_A_BASE - 1


def noise_of(earlier: Iterable[Call], settings: str) -> float:
    """Return the standard deviation of one seed's gain in the latest calls, or 0 if too few tell.

    Each gain less the mean of those before it gives a residual (Helmert's), which is free of the
    proposal's effect. Their median is taken, so that one erratic proposal cannot raise the bar.
    """
    residuals = [
        abs(gains[n] - statistics.fmean(gains[:n])) * math.sqrt(n / (n + 1))
        for call in earlier
        for gains in call.gains.get(settings, [])
        for n in range(1, len(gains))
    ]
    if len(residuals) < FEWEST_RESIDUALS:
        return 0.0
    return statistics.median(residuals[-MOST_RESIDUALS:]) / _MEDIAN_OF_HALF_NORMAL


def gains_of(scores: Iterable[Scores], task: str, proposal: str, base: str) -> list[float]:
    """Return by how much a proposal beat the base, in each seed where both have a score."""
    gains: list[float] = []
    for each in (each for each in scores if each.task == task):
        places, weights = each.locate({proposal: 1, base: -1})
        differences = each.values[:, places] @ (-weights if each.lower_is_better else weights)
        gains += differences[np.isfinite(differences)].tolist()
    return gains


def is_hopeless(gains: Sequence[float], noise: float, most_seeds: int) -> bool:
    """Whether the mean gain so far is too small for `most_seeds` to be likely to show it."""
    if not gains:
        return False
    bar = STANDARD_ERRORS_TO_SHOW * noise / math.sqrt(most_seeds)
    return statistics.fmean(gains) <= bar * (1 - FIRST_RUNS_DISCOUNT / len(gains))


class Screening:
    """The seeds of evidence that each proposal has been given, and the rule that raises them."""

    def __init__(
        self, base: str, proposals: Iterable[str], looks: Looks, noise: Mapping[str, float]
    ) -> None:
        self._base, self._looks, self._noise = base, looks, noise  # The noise is by task.
        self.seeds = dict.fromkeys(proposals, 0)
        self.dropped: list[str] = []
        self._open = list(self.seeds)

    def drop(self, proposal: str) -> None:
        if proposal in self._open:
            self._open.remove(proposal)
            self.dropped.append(proposal)

    def extend(
        self,
        scores: Sequence[Scores],
        effects: Iterable[Effect],
        is_trained: Callable[[str, int], bool] = lambda proposal, seeds: False,
    ) -> bool:
        """Give each proposal that may yet help its next round. Return whether any got one.

        Args:
            scores: Each task's scores on the screening seed, and on the seeds of evidence.
            effects: Each proposal against the base, on the seeds of evidence alone.
            is_trained: Whether a proposal has that many seeds already. To drop it would save none.
        """
        effects = list(effects)
        for proposal in list(self._open):
            given = self.seeds[proposal]
            more = next((seeds for seeds in (1, *self._looks.at) if seeds > given), None)
            verdicts = [each.verdict for each in effects if each.contrast.subject == proposal]
            rulings = [each.ruling for each in verdicts if each.is_settled]
            is_decided = len(rulings) == len(verdicts) or set(rulings) - {"helps"}
            if more is None or (given in self._looks.at and is_decided):
                self._open.remove(proposal)
            elif self._is_hopeless(proposal, scores) and not is_trained(proposal, more):
                self.drop(proposal)
            else:
                self.seeds[proposal] = more
        return bool(self._open)

    def _is_hopeless(self, proposal: str, scores: Sequence[Scores]) -> bool:
        return any(
            is_hopeless(gains_of(scores, task, proposal, self._base), noise, self._looks.at[-1])
            for task, noise in self._noise.items()
        )
