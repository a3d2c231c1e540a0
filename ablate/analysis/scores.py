"""The one number that each run contributes to a comparison."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ablate.analysis.confounds import NO_CONFOUNDS, Confounds, find_confounds, lack_area
from ablate.analysis.repeats import NO_REPEATS, Repeats
from ablate.analysis.results.curves import are_cut_off
from ablate.analysis.results.tables import RUN_COLUMNS, RUN_KEY, Floats, Results, with_types
from ablate.analysis.stats import ALPHA
from ablate.config.adaptive import Looks
from ablate.config.goal import Goal
from ablate.config.metrics import is_share
from ablate.config.plan import Claim, Plan

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Scores:
    """One task's scores, with flags for each run, as arrays of [seeds, variants]."""

    task: str
    goal: Goal
    seeds: NDArray[np.int64]
    variants: list[str]
    values: Floats  # NaN where a run cannot be scored
    finished: Flags  # the runs that have ended, lost ones too
    irregular: Flags  # ended, but capped, lost or without a score
    lower_is_better: bool
    solved: Flags | None = None  # given when the values are the log of capped steps
    within: float | None = None
    repeats: Repeats = NO_REPEATS
    looks: Looks | None = None
    look: int | None = None  # the number of seeds, if these are the scores at one of `looks`
    lost: Flags | None = None  # given if any run is lost
    confounds: Confounds = NO_CONFOUNDS
    is_paired: bool = True  # False if the seeds only number each variant's runs
    whole: "Scores | None" = None  # at a look, the scores of all seeds so far
    screened_on: "Scores | None" = None  # the lowest rung's, if that screens for this task

    @property
    def is_ratio(self) -> bool:
        return self.solved is not None

    @property
    def level(self) -> float:
        return self.looks.level if self.looks else ALPHA

    def locate(self, weights: Mapping[str, float]) -> tuple[list[int], Floats]:
        """Return the column of each variant in a contrast's `weights`, and those weights."""
        return [self._places[name] for name in weights], np.array(list(weights.values()))

    def at_looks(self, variants: Collection[str]) -> Iterator["Scores"]:
        """Yield the scores at each interim analysis of `seeds: auto` that all `variants` reached.

        Before the first of those, or with a fixed number of seeds, yield the scores so far.
        """
        if self.looks is None:
            yield self
            return
        is_whole = self.finished[:, [self._places[name] for name in variants]].all(axis=1)
        whole = int(np.append(is_whole, False).argmin())
        first, *later = self.looks.at
        yield from (self.at(look) for look in [first, *(n for n in later if n <= whole)])

    def at(self, look: int | None) -> "Scores":
        if look is None:
            return self
        if look not in self._at_looks:
            self._at_looks[look] = replace(
                self,
                seeds=self.seeds[:look],
                values=self.values[:look],
                finished=self.finished[:look],
                irregular=self.irregular[:look],
                solved=None if self.solved is None else self.solved[:look],
                repeats=self.repeats.among(self.seeds[:look].tolist(), self.goal.metric),
                look=look,
                lost=None if self.lost is None else self.lost[:look],
                whole=self.whole or self,
            )
        return self._at_looks[look]

    @cached_property
    def _at_looks(self) -> dict[int, "Scores"]:
        return {}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.variants)}


def score_runs(plan: Plan, runs: pd.DataFrame, task: str, repeats: Repeats = NO_REPEATS) -> Scores:
    """Return the score of each run on `task` that has ended."""
    goal, ended, rung = plan.tasks[task], ended_runs(runs, task), plan.screened_on(task)
    layout, outcomes, lost = SeedTable(plan, task, ended), ended["outcome"], are_lost(ended, goal)
    if goal.by_steps:
        # Solved before any training would be a ratio of zero. Count it as the first interval.
        interval = goal.eval_every * goal.extent / goal.budget
        values = capped_steps(ended, goal).replace(0, interval).map(math.log)
        irregular = outcomes != "solved"
    else:
        values = final_scores(ended, goal)
        irregular = _own_scores(ended, goal).isna()
    return Scores(
        task,
        goal,
        layout.seeds,
        layout.variants,
        layout.table(values),
        finished=layout.table(outcomes.notna()) == 1,
        irregular=layout.table(irregular) == 1,
        lower_is_better=goal.by_steps or goal.direction == "min",
        solved=layout.table(outcomes == "solved") == 1 if goal.by_steps else None,
        within=None if has_idle_margin(plan, task, ended) else plan.margin(task),
        repeats=repeats,
        looks=plan.looks,
        lost=layout.table(lost) == 1 if lost.any() else None,
        confounds=find_confounds(plan, task, ended, stopped_runs(runs, task)),
        is_paired=task not in plan.unpaired,
        screened_on=None if rung == task else score_runs(plan, runs, rung),
    )


def has_idle_margin(plan: Plan, task: str, runs: pd.DataFrame) -> bool:
    """Whether `within` is given in points though the scores are shares, so it holds them all."""
    goal, finals = plan.tasks[task], runs.loc[runs["task"] == task, "final"].dropna()
    is_fraction = is_share(goal.metric) and len(finals) > 0 and finals.between(0, 1).all()
    return bool(is_fraction and not goal.by_steps and plan.within.get(task, 0) >= 0.5)


def finished_runs(runs: pd.DataFrame, task: str) -> pd.DataFrame:
    return runs[(runs["task"] == task) & (runs["outcome"] != "missing")]


def ended_runs(runs: pd.DataFrame, task: str) -> pd.DataFrame:
    """Return the task's runs that count: those that finished, crashed or were cut short."""
    own = with_types(runs.assign(steps=runs.get("steps", 0))[runs["task"] == task], RUN_COLUMNS)
    return own[(own["outcome"] != "missing") | are_cut_off(own)]


def stopped_runs(runs: pd.DataFrame, task: str) -> pd.DataFrame:
    """Return the task's runs that were stopped by hand after they had begun."""
    is_stopped = runs["outcome"].eq("missing") & (runs.get("ending", "") == "stopped")
    return runs[runs["task"].eq(task) & is_stopped]


def are_lost(runs: pd.DataFrame, goal: Goal) -> "pd.Series[bool]":
    """Return a mask of the runs that diverged, crashed, were cut short or gave no finite score."""
    lost = runs["outcome"].eq("diverged") | are_cut_off(runs)
    if goal.by_steps:
        return lost
    is_unscored = runs["outcome"].ne("missing") & _own_scores(runs, goal).isna()
    return lost | (is_unscored & ~(goal.takes_logarithm & lack_area(runs)))


def capped_steps(finished: pd.DataFrame, goal: Goal) -> "pd.Series[float]":
    """Return the steps or the cost to solve, or the cap for a run that was unsolved or lost."""
    places = finished["solved_at" if goal.x else "solved_step"].astype(float)
    return places.where(finished["outcome"] == "solved", goal.cap)


def final_scores(finished: pd.DataFrame, goal: Goal) -> "pd.Series[float]":
    """Return each run's score: its metric's last value, best value or area under the curve.

    `goal` says which. A lost run gets the goal's worst score, or NaN.
    """
    scores = _own_scores(finished, goal)
    if goal.worst_score is None:
        return scores
    return scores.mask(are_lost(finished, goal), goal.worst_score)


def _own_scores(finished: pd.DataFrame, goal: Goal) -> "pd.Series[float]":
    scores = finished["score" if goal.scored_by in ("best", "area") else "final"].astype(float)
    return scores.where(np.isfinite(scores) & finished["outcome"].isin(["solved", "unsolved"]))


def counted_measurements(results: Results) -> pd.DataFrame:
    """Return each finished run's probe measurements, from the last step that each probe ran at."""
    finished = results.runs.loc[results.runs["outcome"] != "missing", RUN_KEY]
    rows = results.measurements.merge(finished)
    latest = rows.groupby([*RUN_KEY, "probe"])["step"].transform("max")
    return rows[rows["step"] == latest].drop_duplicates(
        [*RUN_KEY, "probe", "name", "x"], keep="last"
    )


def score_measurement(plan: Plan, scores: Scores, claim: Claim, measured: pd.DataFrame) -> Scores:
    """Return `scores` with its values replaced by the probe measurement that `claim` is about."""
    is_at_x = measured["x"].isna() if claim.x is None else measured["x"] == claim.x
    rows = measured[(measured["name"] == claim.measurement) & is_at_x]
    values = SeedTable(plan, claim.task, rows).table(rows["value"])
    return replace(
        scores,
        values=values,
        irregular=scores.finished & ~np.isfinite(values),
        lower_is_better=False,
        solved=None,
        within=None,
        lost=None,  # A measurement has no worst value.
        confounds=replace(scores.confounds, without_area=()),
    )


class SeedTable:
    """Arranges columns of a tidy table as arrays of [seeds, variants]."""

    def __init__(self, plan: Plan, task: str, rows: pd.DataFrame) -> None:
        self.variants = plan.variants_of(task)
        seeds = dict.fromkeys([*plan.seeds, *sorted(rows["seed"].unique().tolist())])
        self.seeds = np.array(list(seeds), dtype=np.int64)
        columns = pd.Index(self.variants).get_indexer(pd.Index(rows["variant"]))
        self._is_planned = columns >= 0
        places = pd.Index(self.seeds).get_indexer(pd.Index(rows["seed"]))
        self._places = places[self._is_planned], columns[self._is_planned]

    def table(self, values: "pd.Series[float] | pd.Series[bool]") -> Floats:
        table = np.full((len(self.seeds), len(self.variants)), math.nan)
        table[self._places] = values.to_numpy(dtype=float)[self._is_planned]
        return table
