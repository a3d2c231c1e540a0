"""The effects again, with the stored curves judged by other goals."""

import statistics
from collections.abc import Callable
from typing import NamedTuple

from ablate.analysis.contrasts import planned_contrasts
from ablate.analysis.effects import Effect
from ablate.analysis.inference import effects_on
from ablate.analysis.repeats import RepeatsByTask
from ablate.analysis.results.curves import judge_cells
from ablate.analysis.results.tables import Results, cells_of
from ablate.analysis.scores import finished_runs, score_runs
from ablate.config.goal import EVALUATIONS_TO_SOLVE, Goal

LOOSENING = 0.1  # of the way from the threshold back to where training starts


class Recheck(NamedTuple):
    name: str
    goals: dict[str, Goal]  # only the tasks that it applies to
    effects: list[Effect]


def recheck(results: Results, repeats: RepeatsByTask) -> list[Recheck]:
    changes: dict[str, Callable[[Results, str], Goal | None]] = {
        "a looser threshold": _looser_threshold,
        "half the budget": _half_budget,
        "the halfway point": _halfway,
    }
    rechecks = []
    for name, change in changes.items():
        goals = {task: goal for task in results.plan.tasks if (goal := change(results, task))}
        if not goals:
            continue
        # Only runs that count in the main analysis count here, so that the seeds are the same.
        cells = [cell for task in goals for cell in cells_of(finished_runs(results.runs, task))]
        runs = judge_cells(cells, results.traces, goals)
        plan = results.plan.model_copy(update={"tasks": goals})
        effects = []
        for task in goals:
            contrasts = [c for c in planned_contrasts(plan, task) if c.family != "conditional"]
            effects += effects_on(plan, score_runs(plan, runs, task, repeats[task]), contrasts)
        rechecks.append(Recheck(name, goals, effects))
    return rechecks


def _looser_threshold(results: Results, task: str) -> Goal | None:
    goal = results.plan.tasks[task]
    if goal.threshold is None or not goal.by_steps:
        return None
    looser = results.plan.looser_thresholds.get(task)
    if looser is None:
        starts = [
            float(traces[goal.metric].values[0])
            for (_, of_task, _), traces in results.traces.items()
            if of_task == task and goal.metric in traces
        ]
        starts = [start for start in starts if abs(start) < float("inf")]
        if not starts or goal.is_met(start := statistics.median(starts)):
            return None
        round_shift = float(f"{LOOSENING * (start - goal.threshold):.1g}")
        looser = float(f"{goal.threshold + round_shift:.12g}")
    return goal.model_copy(update={"threshold": looser})


def _half_budget(results: Results, task: str) -> Goal | None:
    goal = results.plan.tasks[task]
    evaluations = goal.budget // 2 // goal.eval_every
    if goal.open_ended or evaluations < (EVALUATIONS_TO_SOLVE if goal.by_steps else 1):
        return None
    return goal.model_copy(update={"budget": evaluations * goal.eval_every})


def _halfway(results: Results, task: str) -> Goal | None:
    """Runs that declare no budget are cut at half the length of the longest."""
    goal = results.plan.tasks[task]
    if not goal.open_ended:
        return None
    scored = finished_runs(results.runs, task)
    runs = (
        results.traces.get(cell, {}) for cell in cells_of(scored[scored["outcome"] != "diverged"])
    )
    curves = [run[goal.metric].steps for run in runs if goal.metric in run]
    half = max((int(steps[-1]) for steps in curves), default=0) // 2
    needed = EVALUATIONS_TO_SOLVE if goal.by_steps else 1
    if not half or any(len(steps) < 2 or (steps <= half).sum() < needed for steps in curves):
        return None
    return goal.model_copy(update={"budget": half})
