"""`Analysis`, which holds all of a study's numbers, and the public functions that return them."""

from collections.abc import Callable, Iterator
from functools import cached_property, wraps
from itertools import permutations
from typing import TypeVar
from weakref import WeakKeyDictionary

import pandas as pd

from ablate.analysis.answers import (
    ClaimResult,
    Overall,
    SwitchEffect,
    answers,
    claim_results,
    rule_on_tasks,
)
from ablate.analysis.effects import (
    Effect,
    effects_frame,
    scores_behind,
    simple_effects,
)
from ablate.analysis.repeats import RepeatsByTask, find_repeats, repeats_in
from ablate.analysis.results.states import with_plain_outcomes
from ablate.analysis.results.tables import Floats, Results, Trace, run_keys
from ablate.analysis.scores import Scores, counted_measurements, score_runs
from ablate.analysis.sensitivity import Costs, Recheck, SizeChange, TimeChange, recheck
from ablate.analysis.summary import (
    LadderResult,
    RunCurves,
    Summary,
    all_summaries,
    ladder_results,
    last_steps,
    runs_by_variant,
    summaries_frame,
    values_at,
)
from ablate.analysis.trends import Trend, find_trends
from ablate.config.plan import Plan

K = TypeVar("K")
V = TypeVar("V")


class Analysis:
    """A study's summaries, effects, claims and checks, each computed when first asked for."""

    def __init__(self, results: Results) -> None:
        self.results = results.canonical()
        self.plan = results.plan
        self._times: dict[tuple[str, str], TimeChange | None] = {}

    @cached_property
    def repeats(self) -> RepeatsByTask:
        return find_repeats(self.plan, self.results.runs, self.results.traces)

    def distinct(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Keep only the first seed's rows for each variant whose seeds give identical curves."""
        copies = {
            (variant, task, seed)
            for task, repeats in self.repeats.items()
            for variant in repeats.one_run
            for seed in list(repeats.runs[variant])[1:]
        }
        return rows.loc[[key not in copies for key in run_keys(rows)]] if copies else rows

    @cached_property
    def runs(self) -> dict[str, dict[str, list[RunCurves]]]:
        """The curves of each run, by task and then by variant."""
        runs = self.distinct(self.results.runs)
        traces = {**self.results.traces, **self.results.live}
        return {task: runs_by_variant(self.plan, runs, traces, task) for task in self.plan.tasks}

    def ends(self, task: str) -> list[float]:
        """Return the distinct places on its axis at which the task's runs ended, in order."""
        runs = (run for seeds in self.runs[task].values() for run in seeds)
        return sorted(set(last_steps(runs, self.plan.tasks[task].metric)))

    def curves(self, task: str, metric: str | None = None) -> list[Trace]:
        """Return every run's curve of a metric on a task: by default, of the one it scores."""
        metric = metric or self.plan.tasks[task].metric
        return [run.trace(metric) for seeds in self.runs[task].values() for run in seeds]

    def most_evaluations(self, task: str) -> int:
        return max((len(curve.steps) for curve in self.curves(task)), default=0)

    def starts_at_zero(self, task: str) -> bool:
        return any(0 in curve.steps[:1] for curve in self.curves(task))

    @cached_property
    def summaries(self) -> list[Summary]:
        return all_summaries(self.plan, self.results.runs, self.repeats)

    @cached_property
    def ladder_results(self) -> list[LadderResult]:
        return ladder_results(self.plan.ladder, self.summaries) if self.plan.ladder else []

    @cached_property
    def scores(self) -> dict[str, Scores]:
        plan, runs = self.plan, self.results.runs
        return {task: score_runs(plan, runs, task, self.repeats[task]) for task in plan.tasks}

    @cached_property
    def _rulings(self) -> tuple[list[Effect], list[Overall]]:
        return rule_on_tasks(self.plan, self.scores)

    @property
    def effects(self) -> list[Effect]:
        return self._rulings[0]

    @cached_property
    def answers(self) -> dict[str, list[SwitchEffect]]:
        """The effect of each switch, and then of each variant outside the design, by task."""
        return {
            task: answers(self.plan, (effect for effect in self.effects if effect.task == task))
            for task in self.plan.tasks
        }

    @property
    def answered(self) -> list[Effect]:
        """The headline effect of each switch and stand-alone variant on every task, in one list."""
        return [effect for answers in self.answers.values() for _, effect in answers]

    @property
    def overall(self) -> list[Overall]:
        return self._rulings[1]

    @cached_property
    def trends(self) -> list[Trend]:
        return find_trends(self.plan.ladder, self.scores, self.answers) if self.plan.ladder else []

    def also(self, variant: str, task: str, metric: str) -> Floats:
        """Return each finished run's value of a secondary metric, at the step it is scored at."""
        return values_at(self.runs[task][variant], metric, None, None)

    @cached_property
    def rechecks(self) -> list[Recheck]:
        return recheck(self.results, self.repeats)

    @cached_property
    def claims(self) -> list[ClaimResult]:
        return claim_results(self.results, self.scores, self.effects)

    @cached_property
    def measurements(self) -> pd.DataFrame:
        return self.distinct(counted_measurements(self.results))

    def size_of(self, effect: Effect) -> SizeChange | None:
        """Return the model sizes of an effect's two sides, if they differ enough to mention."""
        return self._costs[effect.task].size(effect.contrast) if _has_costs(effect) else None

    def time_of(self, effect: Effect) -> TimeChange | None:
        """Return how an effect's two sides differ in speed, if enough to mention."""
        if not _has_costs(effect):
            return None
        if (key := (effect.task, effect.contrast.name)) not in self._times:
            self._times[key] = self._costs[effect.task].time(effect.contrast)
        return self._times[key]

    @cached_property
    def _costs(self) -> dict[str, Costs]:
        return {task: Costs(self.results, scores) for task, scores in self.scores.items()}

    def simple_effects(self, interaction: Effect, switch: str) -> dict[str, Effect]:
        """Return the effect of one switch of a two-way interaction at each level of the other."""
        (other,) = set(interaction.contrast.switches) - {switch}
        scores = scores_behind(interaction, self.scores[interaction.task])
        return simple_effects(self.plan, scores, switch, other)

    def may_cancel(self) -> Iterator[tuple[str, str, str, dict[str, Effect]]]:
        """Yield each switch whose negligible average effect may hide a gain and a loss.

        Each item is (task, switch, other switch, effect at each level of the other). The two
        switches' interaction is undecided, but its interval excludes zero.
        """
        negligible = {
            (e.task, e.contrast.subject)
            for e in self.effects
            if e.contrast.family == "main" and e.verdict.ruling == "negligible" and not e.where
        }
        for each in self.effects if self.plan.design == "factorial" else ():
            is_open = len(each.contrast.switches) == 2 and each.verdict.ruling == "open"
            for switch, other in permutations(each.contrast.switches if is_open else (), 2):
                if each.excludes_zero and (each.task, switch) in negligible:
                    by_level = self.simple_effects(each, switch)
                    if any(e.has_size and not e.seems_small for e in by_level.values()):
                        yield each.task, switch, other, by_level

    def as_pair(self, effect: Effect) -> Effect | None:
        """Return the planned pair that compares the same two variants as `effect`, if any does."""
        return self._pairs.get((effect.task, frozenset(effect.contrast.weights.items())))

    @cached_property
    def _pairs(self) -> dict[tuple[str, frozenset[tuple[str, float]]], Effect]:
        pairs = (each for each in self.effects if each.contrast.family == "pair")
        return {(each.task, frozenset(each.contrast.weights.items())): each for each in pairs}

    def rechecks_of(self, effect: Effect) -> dict[str, Effect]:
        """Return the effect under each alternative threshold or budget, keyed by its name."""
        key = effect.task, effect.contrast.name
        return {name: effects[key] for name, _, effects in self.rechecks if key in effects}


def once_for_each(compute: Callable[[K], V]) -> Callable[[K], V]:
    """Cache a function of one object, such as an `Analysis`, for as long as that object lives."""
    known: WeakKeyDictionary[K, V] = WeakKeyDictionary()

    @wraps(compute)
    def cached(key: K) -> V:
        if key not in known:
            known[key] = compute(key)
        return known[key]

    return cached


@once_for_each
def analyse(results: Results) -> Analysis:
    """Return the analysis of `results`. All callers share one, so nothing is computed twice."""
    return Analysis(results)


def _has_costs(effect: Effect) -> bool:
    return effect.has_size and effect.contrast.family != "interaction"


def summarise(plan: Plan, runs: pd.DataFrame, curves: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return each variant's outcomes and mean scores on each task, one row for each.

    Args:
        plan: The study's design and goals, such as `load_results(...).plan`.
        runs: A row for each run, with the columns of `runs.csv`.
        curves: The runs' curves. It takes them to notice a seed that does nothing.

    Example:
        >>> from pathlib import Path
        >>> import ablate
        >>> from ablate.analysis import summarise
        >>> rows = "base,0,5 base,1,6 base,2,7 wide,0,1 wide,1,2.5 wide,2,2.5".split()
        >>> _ = Path("scores.csv").write_text("\\n".join(["variant,seed,loss", *rows]))
        >>> results = ablate.load_results("source=scores.csv", "metric=loss")
        >>> summarise(results.plan, results.runs)["final_mean"].tolist()
        [6.0, 2.0]
    """
    runs = with_plain_outcomes(runs)
    return summaries_frame(all_summaries(plan, runs, repeats_in(plan, runs, curves)))


def estimate_effects(
    plan: Plan, runs: pd.DataFrame, curves: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return every effect that the design plans, with its verdict, as in `effects.csv`.

    Args:
        plan: The study's design and goals, such as `load_results(...).plan`.
        runs: A row for each run, with the columns of `runs.csv`.
        curves: The runs' curves. It takes them to notice a switch or a seed that does nothing.

    Example:
        >>> from pathlib import Path
        >>> import ablate
        >>> from ablate.analysis import estimate_effects
        >>> rows = "base,0,5 base,1,6 base,2,7 wide,0,1 wide,1,2.5 wide,2,2.5".split()
        >>> _ = Path("scores.csv").write_text("\\n".join(["variant,seed,loss", *rows]))
        >>> results = ablate.load_results("source=scores.csv", "metric=loss")
        >>> effects = estimate_effects(results.plan, results.runs)
        >>> effects.loc[0, ["effect", "verdict"]].tolist()
        ['wide vs base', 'helps']
    """
    runs = with_plain_outcomes(runs)
    repeats = repeats_in(plan, runs, curves)
    scores = {task: score_runs(plan, runs, task, repeats[task]) for task in plan.tasks}
    return effects_frame(rule_on_tasks(plan, scores)[0])


def judge_claims(results: Results) -> list[ClaimResult]:
    """Return a result for each of a study's claims, with its `label`, `ruling` and `verdict`.

    Args:
        results: The study's plan and tidy tables, from `ablate.load_results`.

    Example:
        >>> from pathlib import Path
        >>> import ablate
        >>> from ablate.analysis import judge_claims
        >>> rows = "base,0,5 base,1,6 base,2,7 wide,0,1 wide,1,2.5 wide,2,2.5".split()
        >>> _ = Path("scores.csv").write_text("\\n".join(["variant,seed,loss", *rows]))
        >>> claim = "{text: Width helps., task: loss, variant: wide, expect: better}"
        >>> _ = Path("claims.yaml").write_text(f"claims: [{claim}]")
        >>> results = ablate.load_results("study=claims.yaml", "source=scores.csv", "metric=loss")
        >>> [each.ruling for each in judge_claims(results)]
        ['supported']
    """
    plan, repeats = results.plan, repeats_in(results.plan, results.runs, results.curves)
    scores = {task: score_runs(plan, results.runs, task, repeats[task]) for task in plan.tasks}
    return claim_results(results, scores, [])
