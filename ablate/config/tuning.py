"""What tuning tried for each variant, and the rule that chooses among the trials."""

import math
import statistics

from pydantic import BaseModel, Field, JsonValue

from ablate.config.goal import Direction

Trial = dict[str, JsonValue]  # setting -> value
Outcomes = list[float | None]  # of one trial, seed by seed; None where it diverged


class TunedTask(BaseModel, extra="forbid", frozen=True):
    """The outcome of every tuning trial on one task, and the metric that ranks them."""

    by: str
    direction: Direction
    reading: str  # how a curve of `by` gives a number: last, best or area
    # By variant, then trial. A variant is absent until all its trials have ended.
    outcomes: dict[str, list[Outcomes]] = {}

    def choice(self, variant: str) -> int:
        return self.best(variant)[0]

    def best(self, variant: str) -> list[int]:
        """Return the indices of a variant's best trials: fewest diverged seeds, then best mean."""
        sign = 1 if self.direction == "min" else -1

        def rank(outcomes: Outcomes) -> tuple[int, float]:
            mean = mean_of(outcomes)
            return outcomes.count(None), 0.0 if math.isnan(mean) else sign * mean

        ranks = [rank(outcomes) for outcomes in self.outcomes[variant]]
        lowest = min(ranks)
        return [place for place, each in enumerate(ranks) if each == lowest]


class Tuning(BaseModel, extra="forbid", frozen=True):
    """A study's tuning: the settings that each trial tries, its seeds, and their outcomes."""

    trials: list[Trial] = Field(min_length=1)  # the same for every variant and task
    seeds: list[int]
    tasks: dict[str, TunedTask]
    stale_runs: int = 0  # that other code trained, among those of the trials

    def chosen(self, variant: str, task: str) -> Trial | None:
        tuned = self.tasks[task]
        return self.trials[tuned.choice(variant)] if variant in tuned.outcomes else None

    def edges(self, variant: str, task: str) -> list[str]:
        """Return the numeric settings whose chosen value is the least or the greatest tried.

        Nothing lies below a least value of 0, such as no weight decay. Nor is there a reason to
        look further if another value did as well.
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
