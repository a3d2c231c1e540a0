"""A study's `tune`: the settings that each variant tries, and the metric that chooses."""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import count, islice, product
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator

from ablate.config.adaptive import Trial, TunedTask, describe_trial
from ablate.config.goal import Goal
from ablate.config.metrics import Direction, required_direction, split_of
from ablate.config.overrides import dotted
from ablate.config.schema import Schema, validated
from ablate.errors import InputError, naming
from ablate.study.seeds import SeedList, distinct_seeds

MOST_TRIALS = 1_000
FIRST_SEED = 1_000_000  # far from a study's own, so that adding to those changes no trial
_DIGITS = 3
_SEED = re.compile(r"[._-](seed|random.state)$")
Bounds = Annotated[list[float], Field(min_length=2, max_length=2)]


class Range(Schema):
    """An interval from which trials draw a setting."""

    log: Bounds | None = None
    """A range `[low, high]` to draw from on a logarithmic scale."""
    linear: Bounds | None = None
    """A range `[low, high]` to draw from on a linear scale."""
    whole: bool = False
    """Round the draws to integers."""

    @model_validator(mode="after")
    def _is_one_range(self) -> Self:
        if (self.log is None) == (self.linear is None):
            raise ValueError("give `log: [low, high]` or `linear: [low, high]`")
        low, high = self.log or self.linear or []
        if low >= high or (self.log and low <= 0):
            raise ValueError(
                "give the lower end first" if low >= high else "a log range is above 0"
            )
        return self

    def at(self, share: float) -> float:
        low, high = self.log or self.linear or []
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        # A narrow range, such as 0.999 to 0.9999, needs the digits that its ends share too.
        shared = max(0, math.floor(math.log10(max(abs(low), abs(high)) / (high - low))))
        return round(value) if self.whole else float(f"{value:.{_DIGITS + shared}g}")


class _Keys(Schema):
    """The keys of `tune` that are options. Every other key is a setting to tune."""

    by: Annotated[str, Field(min_length=1)] | None = None
    """The metric that picks the best trial. By default it is the one in `task.select`."""
    direction: Direction | None = None
    """Whether `by` is better at its `min` or its `max`. By default its name decides."""
    on_score: bool = False
    """Allow `by` to be the metric that is scored, although that makes scores look too good."""
    seeds: Any = 2
    """The seeds of each trial: a number of seeds, counted from 1,000,000, or a list that shares no
    seed with the study."""
    trials: Annotated[int, Field(ge=2, le=MOST_TRIALS)] | None = None
    """How many trials to draw, from 2 to 1,000. A range needs it; by default, every combination of
    the lists is tried. The draws are a Halton sequence, so raising it keeps the earlier trials."""


class Tune(NamedTuple):
    """A study's `tune`, with its trials listed."""

    trials: list[Trial]
    by: str | None
    direction: Direction | None
    seeds: int | SeedList
    on_score: bool = False  # whether it may choose by the very metric that is scored

    def seeds_beside(self, used: Collection[int]) -> list[int]:
        """Return the seeds for tuning runs, disjoint from `used`, the seeds of the main runs."""
        if isinstance(self.seeds, int):
            return list(
                islice((seed for seed in count(FIRST_SEED) if seed not in used), self.seeds)
            )
        if shared := set(self.seeds).intersection(used):
            raise InputError(
                f"tune.seeds: the study also uses seed {min(shared)}, and a setting that was "
                "chosen on it would flatter its score. Give other seeds, or a count."
            )
        return self.seeds

    def on(self, task: str, goal: Goal, *, measures_on_test: bool) -> TunedTask:
        """Return the metric and direction that rank trials on `task`. Raise for a test metric."""
        from ablate.logs.names import fold

        is_validated = split_of(goal.metric) == "validation"
        by = self.by or goal.select or (goal.metric if is_validated else None)
        if by is None:
            raise InputError(
                f"tune needs a metric to choose by, and {goal.metric} is the test of {task}. "
                f"Set tune.by, such as val_{goal.metric}."
            )
        is_unmarked_test = split_of(by) is None and (
            fold(by) == fold(goal.metric) or measures_on_test
        )
        if split_of(by) == "test" or is_unmarked_test:
            raise InputError(
                f"tune.by: choosing by {by} would flatter the test score. Use a metric of the "
                "validation data, such as val_loss, or else train_loss."
            )
        if fold(by) == fold(goal.metric) and is_validated and not self.on_score:
            raise InputError(
                f"tune: choosing by {by} would flatter the score, which is {by} too. Score a "
                "metric of the test data, or add study.tune.by=train_loss. If there is no such "
                "metric, add study.tune.on_score=true."
            )
        known = {goal.select: goal.select_direction}
        known |= dict.fromkeys([goal.metric, f"val_{goal.metric}"], goal.direction)
        direction = (
            self.direction or known.get(by) or required_direction(by, "study.tune.direction")
        )
        reading = "area" if goal.by_steps else goal.scored_by
        return TunedTask(by=by, direction=direction, reading=reading)


def read_tune(value: object) -> Tune:
    example = "as in `tune: {optimizer.lr: [1e-3, 1e-2], by: val_loss}`"
    if not isinstance(value, dict):
        raise ValueError(f"map settings to their values, {example}")
    keys = validated(_Keys, {k: v for k, v in value.items() if k in _Keys.model_fields}, "tune.")
    settings = dotted({k: v for k, v in value.items() if k not in _Keys.model_fields})
    if not settings:
        raise ValueError(f"it names no setting. Give one, {example}")
    if seeds := [key for key in settings if _SEED.search(key)]:
        raise ValueError(f"{seeds[0]} is a seed, and the best of several is luck. Remove it")
    if type(keys.seeds) not in (int, list):
        raise ValueError(f"tune.seeds is a count or a list, not {keys.seeds!r}")
    if isinstance(keys.seeds, list) and not all(type(s) is int and s >= 0 for s in keys.seeds):
        raise ValueError(f"tune.seeds lists whole numbers from 0, not {keys.seeds!r:.80}")
    distinct_seeds(keys.seeds)
    choices = {key: _choices(key, each) for key, each in settings.items()}
    trials = list(_distinct(_drawn(choices, keys.trials) if keys.trials else _every(choices)))
    if len(trials) < 2:
        raise ValueError("there is only one trial, and so nothing to choose. Give more values")
    return Tune(trials, keys.by, keys.direction, keys.seeds, keys.on_score)


def _choices(key: str, value: object) -> list[Any] | Range:
    if isinstance(value, dict):
        with naming(f"tune.{key}"):
            return validated(Range, value)
    if not isinstance(value, list) or not value:
        cause = "is not one of by, direction, seeds, trials and on_score, so it is a setting"
        raise InputError(
            f"tune.{key} {f'cannot be {value!r:.60}' if '.' in key else cause}. Give it a list of "
            "values, as in [1e-3, 1e-2], or a range such as {log: [1e-4, 1e-1]}."
        )
    return value


def _every(choices: dict[str, list[Any] | Range]) -> Iterator[Trial]:
    lists = [each for each in choices.values() if isinstance(each, list)]
    if len(lists) < len(choices):
        raise ValueError("a range needs a number of draws. Add `trials: 8`, say")
    if (size := math.prod(map(len, lists))) > MOST_TRIALS:
        raise ValueError(f"{size:,} trials pass the limit of {MOST_TRIALS:,}. Draw some: `trials`")
    return (dict(zip(choices, values, strict=True)) for values in product(*lists))


def _drawn(choices: dict[str, list[Any] | Range], trials: int) -> Iterator[Trial]:
    """Yield `trials` quasi-random (Halton) settings. A larger count keeps the earlier ones."""
    from scipy.stats import qmc  # It is slow to import.

    for point in qmc.Halton(len(choices), scramble=False).random(trials + 1)[1:].tolist():
        yield {
            key: each.at(share) if isinstance(each, Range) else each[int(share * len(each))]
            for (key, each), share in zip(choices.items(), point, strict=True)
        }


def _distinct(trials: Iterable[Trial]) -> Iterable[Trial]:
    return {describe_trial(trial): trial for trial in trials}.values()
