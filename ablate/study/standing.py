"""Where one run stands, as the plain values that `status`, `show` and `stop` print."""

import math
from dataclasses import dataclass
from typing import Any

from ablate.runs.scores import score_of
from ablate.training.status import State, Status


@dataclass(frozen=True, slots=True)
class Standing:
    """One run of a study. Its fields are those of the JSON output."""

    id: str
    variant: str
    task: str
    seed: int
    stage: str  # such as `before`; empty for a run's own training
    state: State
    reason: str  # its error, or the damage to its files
    host: str
    step: int | None  # how far it has come, in `unit`s
    budget: int | None  # None for a script, which ends by itself
    unit: str
    metric: str
    latest: float | None  # the metric's last value so far, which is no score
    score: float | None  # only once it is done
    stale: list[str]  # the inputs that have changed since it was trained

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}

    def progress(self) -> str:
        """Say how far the run has come, such as "step 300 of 1,000, val_loss 0.41"."""
        if self.step is None:
            return ""
        budget = f" of {self.budget:,}" if self.budget else ""
        latest = "" if self.latest is None else f", {self.metric} {self.latest:.4g}"
        return f"{self.unit} {self.step:,}{budget}{latest}"


def standing_of(run: Status) -> Standing:
    spec, result, judgement, goal = run.spec, run.result, run.judgement, run.spec.goal
    metric = spec.tuned_by or goal.metric  # A trial's test score is for nobody to choose by.
    step: int | None = judgement.steps if result else None
    latest, unit = judgement.final, result.unit if result and run.is_done else goal.unit
    if result and goal.open_ended and not run.is_done:
        live = spec.folder.read_live()
        step, latest = live.curves.get(metric, [(live.step, math.nan)])[-1]
        unit = live.unit
    elif result and (spec.tuned_by or goal.select or goal.is_by_cost):
        rows = spec.folder.read().until(judgement.steps)
        latest = next((row[metric] for row in reversed(rows) if metric in row), math.nan)
    has_score = run.is_done and spec.is_scored and not spec.tuned_by
    return Standing(
        id=spec.run_id,
        variant=spec.variant,
        task=spec.task,
        seed=spec.seed,
        stage=spec.stage,
        state=run.state,
        reason=run.reason,
        host=result.host if result else "",
        step=step,
        budget=None if goal.open_ended else goal.budget,
        unit=unit,
        metric=metric,
        latest=latest if math.isfinite(latest) else None,
        score=score_of(judgement, goal) if has_score else None,
        stale=run.changes if run.is_stale else [],
    )
