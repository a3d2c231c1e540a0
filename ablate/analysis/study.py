"""A whole study's numbers, each computed once and only when it is asked for."""

from collections.abc import Iterator
from functools import cached_property
from itertools import permutations
from weakref import WeakKeyDictionary

import pandas as pd

from ablate.analysis.answers import Answer, Overall, answers, overall_effects
from ablate.analysis.claims import ClaimResult, claim_results
from ablate.analysis.convergence import RunCurves, last_steps, runs_by_variant, values_at
from ablate.analysis.effects import Effect, effects_frame, planned_effects, simple_effects
from ablate.analysis.repeats import RepeatsByTask, find_repeats, repeats_in
from ablate.analysis.results.tables import Floats, Results, Trace, cells_of
from ablate.analysis.scores import Scores, counted_measurements, score_runs
from ablate.analysis.sensitivity import Costs, Recheck, Size, Time, recheck
from ablate.analysis.summary import Reach, Summary, all_summaries, reaches, summaries_frame
from ablate.config.plan import Plan


class Analysis:
    def __init__(self, results: Results) -> None:
        self.results = results.canonical()
        self.plan = results.plan
        self._times: dict[tuple[str, str], Time | None] = {}

    @cached_property
    def repeats(self) -> RepeatsByTask:
        return find_repeats(self.plan, self.results.runs, self.results.traces)

    def distinct(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return a tidy table without the seeds that only repeat their variant's first."""
        copies = {
            (variant, task, seed)
            for task, repeats in self.repeats.items()
            for variant in repeats.one_run
            for seed in list(repeats.runs[variant])[1:]
        }
        return rows.loc[[cell not in copies for cell in cells_of(rows)]] if copies else rows

    @cached_property
    def runs(self) -> dict[str, dict[str, list[RunCurves]]]:
        """By task, then variant."""
        runs, traces = self.distinct(self.results.runs), self.results.traces
        return {task: runs_by_variant(self.plan, runs, traces, task) for task in self.plan.tasks}

    def ends(self, task: str) -> list[int]:
        """Return the distinct steps at which the task's runs were scored, in order."""
        runs = (run for seeds in self.runs[task].values() for run in seeds)
        return sorted(set(last_steps(runs, self.plan.tasks[task].metric)))

    def most_evaluations(self, task: str) -> int:
        return max((len(curve.steps) for curve in self._curves(task)), default=0)

    def starts_at_zero(self, task: str) -> bool:
        return any(0 in curve.steps[:1] for curve in self._curves(task))

    def _curves(self, task: str) -> list[Trace]:
        metric = self.plan.tasks[task].metric
        return [run.trace(metric) for seeds in self.runs[task].values() for run in seeds]

    @cached_property
    def summaries(self) -> list[Summary]:
        return all_summaries(self.plan, self.results.runs, self.repeats)

    @cached_property
    def reaches(self) -> list[Reach]:
        return reaches(self.plan.ladder, self.summaries) if self.plan.ladder else []

    @cached_property
    def effects(self) -> list[Effect]:
        return [e for scores in self.scores.values() for e in planned_effects(self.plan, scores)]

    @cached_property
    def answers(self) -> dict[str, list[Answer]]:
        """By task: the effect of each switch, and then of each variant outside the design."""
        return {
            task: answers(self.plan, (effect for effect in self.effects if effect.task == task))
            for task in self.plan.tasks
        }

    @cached_property
    def overall(self) -> list[Overall]:
        return overall_effects(self.plan, self.scores, self.answers)

    def also(self, variant: str, task: str, metric: str) -> Floats:
        """Return another metric of each finished run, where its final value was taken."""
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

    def size_of(self, effect: Effect) -> Size | None:
        """Return the sizes of the two sides, if they differ enough to mention."""
        return self._costs[effect.task].size(effect.contrast) if _has_costs(effect) else None

    def time_of(self, effect: Effect) -> Time | None:
        """Return how the two sides' times differ, if they do so enough to mention."""
        if not _has_costs(effect):
            return None
        if (key := (effect.task, effect.contrast.name)) not in self._times:
            self._times[key] = self._costs[effect.task].time(effect.contrast)
        return self._times[key]

    @cached_property
    def _costs(self) -> dict[str, Costs]:
        return {task: Costs(self.results, scores) for task, scores in self.scores.items()}

    @cached_property
    def scores(self) -> dict[str, Scores]:
        plan, runs = self.plan, self.results.runs
        return {task: score_runs(plan, runs, task, self.repeats[task]) for task in plan.tasks}

    def simple_effects(self, interaction: Effect, switch: str) -> dict[str, Effect]:
        """Return the effect of one switch of a two-way interaction at each level of the other."""
        (other,) = set(interaction.contrast.switches) - {switch}
        scores = self.scores[interaction.task].at(interaction.look)
        return simple_effects(self.plan, scores, switch, other)

    def may_cancel(self) -> Iterator[tuple[str, str, str, dict[str, Effect]]]:
        """Yield each negligible switch whose average may hide a gain and a loss.

        Each comes as (task, switch, other switch, its effect by level). Their interaction is open,
        but its interval lies to one side of zero.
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

    def rechecks_of(self, effect: Effect) -> dict[str, Effect]:
        """Return the same contrast under each recheck that applies to its task."""
        return self._rechecked.get((effect.task, effect.contrast.name), {})

    @cached_property
    def _rechecked(self) -> dict[tuple[str, str], dict[str, Effect]]:
        found: dict[tuple[str, str], dict[str, Effect]] = {}
        for name, _, effects in self.rechecks:
            for effect in effects:
                found.setdefault((effect.task, effect.contrast.name), {})[name] = effect
        return found


_ANALYSES: WeakKeyDictionary[Results, Analysis] = WeakKeyDictionary()


def analyse(results: Results) -> Analysis:
    """Return one analysis for as long as `results` lives, so that all who report it share it."""
    if results not in _ANALYSES:
        _ANALYSES[results] = Analysis(results)
    return _ANALYSES[results]


def _has_costs(effect: Effect) -> bool:
    return effect.has_size and effect.contrast.family != "interaction"


def summarise(plan: Plan, runs: pd.DataFrame, curves: pd.DataFrame | None = None) -> pd.DataFrame:
    return summaries_frame(all_summaries(plan, runs, repeats_in(plan, runs, curves)))


def estimate_effects(
    plan: Plan, runs: pd.DataFrame, curves: pd.DataFrame | None = None
) -> pd.DataFrame:
    repeats = repeats_in(plan, runs, curves)
    scores = (score_runs(plan, runs, task, repeats[task]) for task in plan.tasks)
    return effects_frame(effect for each in scores for effect in planned_effects(plan, each))


def judge_claims(results: Results) -> list[ClaimResult]:
    plan, repeats = results.plan, repeats_in(results.plan, results.runs, results.curves)
    scores = {task: score_runs(plan, results.runs, task, repeats[task]) for task in plan.tasks}
    return claim_results(results, scores, [])
