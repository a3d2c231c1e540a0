"""The schedule of `seeds: auto`: the numbers of seeds at which it tests, and the level."""

import math
from functools import cache

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt

DEFAULT_MOST_SEEDS = 40
MOST_SEEDS = 1_000
_LOOKS = (3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200, 300, 450, 675)
_DEFAULT_LEVEL = 0.0101
_FALSE_ALARMS = 0.05
_SIMULATED_STUDIES = 200_000


class Looks(BaseModel, extra="forbid", frozen=True):
    """The interim tests ("looks") of `seeds: auto`, and the seeds given so far, as stored."""

    at: list[PositiveInt] = Field(min_length=1)  # numbers of seeds
    level: float = Field(gt=0, le=_FALSE_ALARMS)  # of each test, before it is shared in a family
    compare: dict[str, list[str]] = {}  # what asks for seeds, by task or under "" for all
    hours: PositiveFloat | None = None
    # By task and variant, how many of the plan's seeds it has been given so far.
    allotted: dict[str, dict[str, NonNegativeInt]] = {}
    is_out_of_hours: bool = False  # An open comparison's next look would pass `hours`.


def looks_up_to(most_seeds: int) -> list[int]:
    return [*(seeds for seeds in _LOOKS if seeds < most_seeds), most_seeds]


@cache
def level_for(most_seeds: int) -> float:
    """Return the level of each look at which 5% of studies of no effect ever reject (Pocock)."""
    looks = looks_up_to(most_seeds)
    if len(looks) == 1:
        return _FALSE_ALARMS
    return _DEFAULT_LEVEL if most_seeds == DEFAULT_MOST_SEEDS else simulated_level(looks)


def simulated_level(looks: list[int]) -> float:
    from scipy.special import stdtr  # It is slow to import, and few commands need it.

    random, size = np.random.RandomState(0), _SIMULATED_STUDIES  # NumPy never changes this stream
    sums, squares, smallest_p = np.zeros(size), np.zeros(size), np.ones(size)
    for before, seeds in zip([0, *looks], looks, strict=False):
        # All that a t-test needs of the new seeds is their sum and their scatter.
        added = seeds - before
        new_sums = random.normal(0, math.sqrt(added), size)
        sums += new_sums
        squares += new_sums**2 / added + random.gamma((added - 1) / 2, 2, size)
        variances = (squares - sums**2 / seeds) / (seeds - 1)
        p = 2 * stdtr(seeds - 1, -np.abs(sums) / np.sqrt(variances * seeds))
        smallest_p = np.minimum(smallest_p, p)
    return math.floor(float(np.quantile(smallest_p, _FALSE_ALARMS)) * 1e4) / 1e4
