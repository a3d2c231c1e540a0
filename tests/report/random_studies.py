"""Random studies of every design and plan of seeds, with what truly became of each run."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ablate.analysis.results.curves import results_from_curves
from ablate.analysis.results.tables import CURVE_COLUMNS, Results, run_keys
from ablate.config.adaptive import Looks, level_for, screen_looks
from ablate.config.goal import Goal
from ablate.config.plan import Claim, Labels, Ladder, Setup
from tests.report.designs import design_plan

BUDGET, EVERY = 1500, 100
GOALS = [
    Goal(metric="miss", direction="min", threshold=0.01, budget=BUDGET, eval_every=EVERY),
    Goal(metric="accuracy", direction="max", threshold=None, budget=4, eval_every=1),
    Goal(metric="nll", direction="min", threshold=None, budget=4, eval_every=1),
]
DESIGNS = ["factorial", "factorial", "add_one", "leave_one_out", "cumulative"]
FATES = ["failed", "diverged", "to come", "stopped"]


class Run(NamedTuple):
    state: str  # solved, unsolved, finished, or one of FATES
    score: float = math.nan  # the steps to solve, or else the last value


class Study(NamedTuple):
    results: Results
    runs: dict  # by variant, task and seed


def random_study(seed):
    random = np.random.default_rng(seed)
    plan = _plan(random)
    goal, runs, rows = next(iter(plan.tasks.values())), {}, []
    gains = {s: random.choice([0, 0.3, 1, 2, 6]) * random.choice([-1, 1]) for s in plan.factors}
    joint, level = random.choice([0, 0, 3]), random.choice([500, 900, 1400])
    fates = [fate for fate in FATES if random.random() < (0.1 if fate == "stopped" else 0.3)]
    frail = random.choice([each.name for each in plan.variants])
    for variant, task, run_seed in plan.run_keys():
        on = [switch for switch in plan.factors if switch in variant[3:]]
        fading = 1 - list(plan.tasks).index(task) / 2 * bool(plan.ladder)
        noise = random.normal() * (4 if variant == frail and seed % 5 == 0 else 1)
        merit = fading * sum(gains[switch] for switch in on) + joint * (len(on) > 1) + noise
        is_hit = fates and random.random() < (0.3 if variant == frail else 0.02)
        fate = str(random.choice(fates)) if is_hit else ""
        runs[variant, task, run_seed], values = _run(goal, merit, level, fate, random)
        for place, value in enumerate(values, start=1):
            for metric in (goal.metric, "loss"):
                rows.append((variant, task, run_seed, place * goal.eval_every, metric, value))
    results = results_from_curves(pd.DataFrame(rows, columns=CURVE_COLUMNS), plan)
    states = pd.Series([runs[key].state for key in run_keys(results.runs)])
    has_failed, has_begun = states == "failed", states != "to come"
    table = results.runs.assign(
        run_id=[f"run{place}" for place in range(len(states))],
        error=np.where(has_failed, "ValueError: it broke", ""),
        ending=states.map({"failed": "crashed", "stopped": "stopped"}).fillna(""),
        versions=np.where(has_begun, "torch 2.0", ""),
        device=np.where(has_begun & ~has_failed, "cpu", ""),
        seconds_per_step=[len(variant) ** (seed % 3) for variant in results.runs["variant"]],
    )
    return Study(replace(results, runs=table), runs)


def _run(goal, merit, level, fate, random):
    """Return what becomes of a run, and its curve."""
    if goal.threshold is None:
        last = 0.7 + merit / 150 if goal.direction == "max" else 2 - merit / 20
        run, values = Run("finished", last), [*random.normal(last, 0.002, 3), last]
    else:
        at = EVERY * max(2, round(level * math.exp(-0.15 * merit) / EVERY))
        values = [
            0.4 + random.random() / 99 if s < at else 0 for s in range(EVERY, BUDGET + 1, EVERY)
        ]
        run = Run("solved", at) if at + 2 * EVERY <= BUDGET else Run("unsolved")
    if not fate:
        return run, values
    return Run(fate), {"diverged": [values[0], math.nan], "to come": []}.get(fate, values[:1])


def _plan(random):
    goal, switches = GOALS[random.integers(3)], "ABC"[: random.choice([1, 2, 2, 3])]
    tasks = [f"task{n}" for n in range(random.choice([1, 1, 1, 2, 3]))]
    within = 1.25 if goal.by_steps else 0.012 if goal.direction == "max" else 0.08
    plan = design_plan(
        str(random.choice(DESIGNS)), switches, random.choice([1, 2, 3, 3, 5, 5, 8, 12]), tasks, goal
    )
    claim = {"text": "It is so.", "task": tasks[0], "variant": plan.variants[1].name}
    claims = [Claim(**claim, expect="better"), Claim(**claim, expect="similar", within=within)]
    fields = {
        "command": "ablate sweep study=random.yaml",
        "setup": Setup(tasks={task: {"train.steps": str(goal.budget)} for task in tasks}),
        "claims": claims * (random.random() < 0.3),
        "within": dict.fromkeys(tasks, within) if goal.by_steps or random.random() < 0.5 else {},
    }
    if len(tasks) == 3:
        fields["ladder"] = Ladder(label="width", rungs={t: 2**n for n, t in enumerate(tasks)})
    if random.random() < 0.2:
        long = {plan.variants[-1].name: "A network with all that we could think of"}
        fields["labels"] = Labels(variants=long)
    if (kind := random.random()) < 0.4:
        looks = screen_looks() if kind < 0.2 else Looks(at=[3, 5, 8], level=level_for(8))
        seeds = int(random.choice(looks.at))
        first = [each.name for each in plan.variants if random.random() < 0.3]
        counts = {v.name: looks.at[0] if v.name in first else seeds for v in plan.variants}
        allotted = {task: counts | {plan.reference: seeds} for task in tasks}
        fields |= {"looks": looks.model_copy(update={"allotted": allotted})}
        fields |= {"seeds": list(range(seeds))}
    return plan.model_copy(update=fields)
