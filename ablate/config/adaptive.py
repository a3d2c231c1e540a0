"""What a study decides from its own results: seed counts under `seeds: auto`, and tuning."""

import math
import re
import statistics
from functools import cache
from typing import cast

import numpy as np
from pydantic import BaseModel, Field, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt

from ablate.config.metrics import Direction

DEFAULT_MOST_SEEDS = 40
MOST_SEEDS = 1_000
_LOOKS = (3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200, 300, 450, 675)
_DEFAULT_LEVEL = 0.0101
SCREEN_SEEDS = 5  # of the base, in a screen. Every other variant has only the first of them.
FRESH_SEEDS, _FRESH_SEEDS_IF_EXACT = 3, 6  # for what goes on
SCREEN_LEVEL = 0.2
_FALSE_ALARMS = 0.05
_SIMULATED_STUDIES = 200_000
_LEARNING_RATE = re.compile(r"(^|[._-])(lr|learning.?rate|step.?size)$", re.IGNORECASE)
Trial = dict[str, JsonValue]  # setting -> value
Outcomes = list[float | None]  # of one trial, seed by seed; None where it diverged


class Looks(BaseModel, extra="forbid", frozen=True):
    """The state of `seeds: auto` or `screen`, which add seeds in rounds and look after each."""

    at: list[PositiveInt] = Field(min_length=1)  # numbers of seeds
    level: float = Field(gt=0, le=_FALSE_ALARMS)  # of each test, before it is shared in a family
    compare: dict[str, list[str]] = {}  # what asks for seeds, by task or under "" for all
    hours: PositiveFloat | None = None
    # By task and variant, how many of the plan's seeds it has been given so far.
    allotted: dict[str, dict[str, NonNegativeInt]] = {}
    is_out_of_hours: bool = False  # An open comparison's next look would pass `hours`.
    is_screen: bool = False


def screen_looks(fresh: int = FRESH_SEEDS) -> Looks:
    """Return the rounds of `seeds: screen`: the base's seeds, fresh ones, and an exact test's."""
    at = sorted({SCREEN_SEEDS + added for added in (0, fresh, max(fresh, _FRESH_SEEDS_IF_EXACT))})
    return Looks(at=at, level=_FALSE_ALARMS, is_screen=True)


def looks_up_to(most_seeds: int) -> list[int]:
    return [*(seeds for seeds in _LOOKS if seeds < most_seeds), most_seeds]


@cache
def level_for(most_seeds: int) -> float:
    """Return the per-test alpha that keeps repeated tests up to `most_seeds` at 5% (Pocock)."""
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


class TunedTask(BaseModel, extra="forbid", frozen=True):
    """The outcome of every tuning trial on one task, and the metric that ranks them."""

    by: str
    direction: Direction
    reading: str  # how a curve of `by` gives a number: last, best or area
    # By variant, then trial. A variant is absent until all its trials have ended.
    outcomes: dict[str, list[Outcomes]] = {}
    safer: dict[str, NonNegativeInt] = {}  # by variant: the trial that it takes, if not its best

    def choice(self, variant: str) -> int:
        return self.safer.get(variant, self.best(variant)[0])

    def best(self, variant: str) -> list[int]:
        """Return the indices of a variant's best trials: fewest diverged seeds, then best mean."""
        sign = 1 if self.direction == "min" else -1

        def rank(outcomes: Outcomes) -> tuple[int, float]:
            mean = mean_of(outcomes)
            return outcomes.count(None), 0.0 if math.isnan(mean) else sign * mean

        ranks = [rank(outcomes) for outcomes in self.outcomes[variant]]
        lowest = min(ranks)
        return [place for place, each in enumerate(ranks) if each == lowest]

    def rivals(self, variant: str) -> list[int]:
        """Return a variant's best trial, then those within two standard errors of it.

        The noise is that of the median trial, so one at which a seed collapsed does not widen it.
        """
        trials, best = self.outcomes[variant], self.best(variant)[0]
        whole = {
            n: [float(v or 0) for v in each] for n, each in enumerate(trials) if None not in each
        }
        if best not in whole or (seeds := len(whole[best])) < 2:
            return [best]
        median_of_chi_squared = (1 - 2 / (9 * (seeds - 1))) ** 3  # over its degrees of freedom
        spread = statistics.median(map(statistics.stdev, whole.values()))
        margin = 2 * spread * math.sqrt(2 / seeds / median_of_chi_squared)
        near = (n for n in whole if abs(mean_of(trials[n]) - mean_of(trials[best])) < margin)
        return list(dict.fromkeys([best, *near]))


class Tuning(BaseModel, extra="forbid", frozen=True):
    """A study's tuning: the settings that each trial tries, its seeds, and their outcomes."""

    trials: list[Trial] = Field(min_length=1)  # the same for every variant and task
    seeds: list[int]
    tasks: dict[str, TunedTask]
    stale_runs: int = 0  # that other code trained, among those of the trials

    def chosen(self, variant: str, task: str) -> Trial | None:
        tuned = self.tasks[task]
        return self.trials[tuned.choice(variant)] if variant in tuned.outcomes else None

    def safest(self, variant: str, task: str) -> int:
        """Return the safest of the trials that cannot be told from a variant's best.

        That is one with no diverged trial beside it, then the lowest learning rate, and then the
        best worst run. Two seeds often survive a setting at which most others fail.
        """
        tuned = self.tasks[task]
        outcomes, sign = tuned.outcomes[variant], 1 if tuned.direction == "min" else -1
        ladders = {setting: self.numbers(setting) for setting in self.trials[0]}
        rates = [key for key, tried in ladders.items() if tried and _LEARNING_RATE.search(key)]
        failed = [trial for trial, each in zip(self.trials, outcomes, strict=True) if None in each]

        def rung(trial: Trial, setting: str) -> int:
            return ladders[setting].index(cast(float, trial[setting]))

        def are_adjacent(one: Trial, other: Trial) -> bool:
            key, *more = [key for key in one if one[key] != other[key]] or [""]
            return (
                not more and bool(ladders.get(key)) and abs(rung(one, key) - rung(other, key)) == 1
            )

        def risk(place: int) -> tuple[bool, list[int], float]:
            trial = self.trials[place]
            worst = max((sign * v for v in outcomes[place] if v is not None), default=0.0)
            is_at_a_cliff = any(are_adjacent(trial, each) for each in failed)
            return is_at_a_cliff, [rung(trial, key) for key in rates], worst

        return min(tuned.rivals(variant), key=risk)

    def edges(self, variant: str, task: str) -> list[str]:
        """Return the tuned settings whose best value lies at an end of the range that was tried.

        A lower end of 0 does not count, nor does a value that tied with another.
        """
        edges, tuned = [], self.tasks[task]
        for setting, value in (self.chosen(variant, task) or {}).items():
            tried = self.numbers(setting)
            is_alone = all(self.trials[place][setting] == value for place in tuned.best(variant))
            if len(tried) > 1 and is_alone and value in (tried[0] or None, tried[-1]):
                edges.append(setting)
        return edges

    def numbers(self, setting: str) -> list[float]:
        """Return a setting's distinct tried values in order, or [] if any is not a number."""
        values = [trial[setting] for trial in self.trials]
        numbers = [v for v in values if isinstance(v, int | float) and not isinstance(v, bool)]
        return sorted(set(numbers)) if len(numbers) == len(values) else []


def mean_of(outcomes: Outcomes) -> float:
    values = [value for value in outcomes if value is not None]
    return statistics.fmean(values) if values else math.nan


def describe_trial(trial: Trial) -> str:
    """Return a trial's settings as text, such as "optimizer.lr=0.01 train.batch_size=32"."""
    return " ".join(f"{setting}={value}" for setting, value in trial.items())
