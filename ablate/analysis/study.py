"""A whole study's numbers, each computed once and only when it is asked for."""

from functools import cached_property
from weakref import WeakKeyDictionary

import pandas as pd

from ablate.analysis.answers import Answer, answers
from ablate.analysis.claims import Verdict, all_verdicts
from ablate.analysis.contrasts import planned_contrasts
from ablate.analysis.convergence import RunCurves, last_steps, runs_by_variant, values_at
from ablate.analysis.costs import Costs, Size, Time
from ablate.analysis.effects import Effect
from ablate.analysis.inference import effects_on, simple_effects
from ablate.analysis.measurements import counted_measurements
from ablate.analysis.overall import Overall, overall_effects
from ablate.analysis.repeats import RepeatsByTask, find_repeats
from ablate.analysis.results.tables import Floats, Results, Trace, cells_of
from ablate.analysis.robustness import Recheck, recheck
from ablate.analysis.scores import Scores, score_runs
from ablate.analysis.summary import Reach, Summary, all_summaries, reaches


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
        return [effect for effects in self._effects.values() for effect in effects]

    @cached_property
    def _effects(self) -> dict[str, list[Effect]]:
        return {
            task: effects_on(self.plan, scores, planned_contrasts(self.plan, task))
            for task, scores in self.scores.items()
        }

    @cached_property
    def answers(self) -> dict[str, list[Answer]]:
        """By task: the effect of each switch, and then of each variant outside the design."""
        return {task: answers(self.plan, effects) for task, effects in self._effects.items()}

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
    def verdicts(self) -> list[Verdict]:
        return all_verdicts(self.results, self.repeats, self.effects)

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
