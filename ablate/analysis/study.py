"""A whole study's numbers, each computed once and only when it is asked for."""

import math
from dataclasses import replace
from functools import cached_property

import pandas as pd

from ablate.analysis.contrasts import switch_contrast
from ablate.analysis.convergence import RunCurves, runs_by_variant
from ablate.analysis.effects import Effect, all_effects, measure_family
from ablate.analysis.measurements import counted_measurements
from ablate.analysis.robustness import Recheck, recheck
from ablate.analysis.scores import score_runs
from ablate.analysis.summary import Reach, Summary, all_summaries, reaches
from ablate.analysis.verdicts import Verdict, judge_claims
from ablate.results.tables import Results


class Analysis:
    def __init__(self, results: Results) -> None:
        self.results = results.canonical()
        self.plan = results.plan

    @cached_property
    def runs(self) -> dict[str, dict[str, list[RunCurves]]]:
        """By task, then variant."""
        return {task: runs_by_variant(self.results, task) for task in self.plan.tasks}

    @cached_property
    def summaries(self) -> list[Summary]:
        return all_summaries(self.plan, self.results.runs)

    @cached_property
    def reaches(self) -> list[Reach]:
        return reaches(self.plan.ladder, self.summaries) if self.plan.ladder else []

    @cached_property
    def effects(self) -> list[Effect]:
        return all_effects(self.plan, self.results.runs)

    @cached_property
    def rechecks(self) -> list[Recheck]:
        return recheck(self.results)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return judge_claims(self.results)

    @cached_property
    def measurements(self) -> pd.DataFrame:
        return counted_measurements(self.results)

    def simple_effects(self, task: str, switch: str, other: str) -> dict[str, Effect]:
        """Return the effect of `switch` at each level of `other`, over the seeds that have both."""
        scores = score_runs(self.plan, self.results.runs, task)
        levels = self.plan.factors[other]
        contrasts = [switch_contrast(self.plan, task, switch, {other: level}) for level in levels]
        compared = [name for contrast in contrasts for name in contrast.weights]
        values = scores.values.copy()
        values[values[compared].isna().any(axis=1)] = math.nan
        effects = measure_family(replace(scores, values=values), contrasts)
        return dict(zip(levels, effects, strict=True))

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
