"""Studies with planted effects, for the tests of tidy data, analysis and reports."""

import math
from itertools import product

import numpy as np
import pandas as pd

from ablate.analysis.results.curves import results_from_curves
from ablate.analysis.results.tables import CURVE_COLUMNS, RUN_KEY
from ablate.config.goal import Goal
from ablate.config.plan import SWITCH_LEVELS, Plan, Variant

TO_SOLVE = Goal(metric="error", direction="min", threshold=0.01, budget=4000, eval_every=100)
BY_FINAL = Goal(metric="error", direction="min", threshold=None, budget=400, eval_every=100)
AWKWARD_NAMES = [
    "a_b & <c> 100%",
    "=1+1",
    "<script>x</script>",
    "*a* | [b](c) `d`",
    r"\input{x} $y^2$ #~",
    "[bold]:smile: -- 5, é",
]


def factorial_plan(switches="MSD", seeds=10, goal=TO_SOLVE, baselines=(), **fields):
    """Variants are named Net, Net-M, Net-MS ..., and the one task is `copy`."""
    variants = []
    for levels in product(SWITCH_LEVELS, repeat=len(switches)):
        levels = dict(zip(switches, reversed(levels), strict=True))
        on = "".join(switch for switch in switches if levels[switch] == "on")
        variants.append(Variant(name=f"Net-{on}".rstrip("-"), role="design", levels=levels))
    variants += [Variant(name=name, role="baseline") for name in baselines]
    defaults = {
        "study": "trial",
        "name": "Net",
        "design": "factorial",
        "factors": dict.fromkeys(switches, SWITCH_LEVELS),
        "variants": variants,
        "reference": "Net",
        "tasks": {"copy": goal},
        "seeds": list(range(seeds)),
    }
    return Plan(**defaults | fields)


def named_plan(names, seeds=10, goal=TO_SOLVE, **fields):
    variants = [Variant(name=name, role="extra") for name in names]
    design = {"design": "none", "factors": {}, "variants": variants, "reference": names[0]}
    return factorial_plan("", seeds, goal, **design | fields)


def planted(plan, ratios, base=1000.0):
    """Return each variant's typical steps. A key such as "SD" applies when both are on."""
    return {
        variant.name: base
        * math.prod(
            ratio
            for key, ratio in ratios.items()
            if key == variant.name or all(variant.levels.get(switch) == "on" for switch in key)
        )
        for variant in plan.variants
    }


def runs_from(plan, score):
    """Return runs whose steps to solve, or final value, are score(variant, seed).

    It may also be the word for an outcome.
    """
    rows = []
    for variant, task, seed in plan.run_keys():
        goal, value = plan.tasks[task], score(variant, seed)
        if isinstance(value, str):
            result = value, math.nan, math.nan
        elif goal.threshold is None:
            result = "unsolved", math.nan, value
        else:
            result = ("solved", value, 0.0) if value <= goal.budget else ("unsolved", math.nan, 0.4)
        rows.append((variant, task, seed, *result))
    return pd.DataFrame(rows, columns=[*RUN_KEY, "outcome", "solved_step", "final"])


def centred_noise(plan, spread):
    """Return noise(variant, seed), whose mean over the seeds is 0, so that no effect is chance."""
    draws = np.random.default_rng(0).normal(0, spread, (len(plan.seeds), len(plan.variants)))
    names = [variant.name for variant in plan.variants]
    noise = pd.DataFrame(draws - draws.mean(axis=0), plan.seeds, names)
    return lambda variant, seed: noise.loc[seed, variant]


def curves_from(plan, values):
    """Return curves whose metric is values(variant, task, seed, steps); it may end early."""
    rows = []
    for variant, task, seed in plan.run_keys():
        goal = plan.tasks[task]
        steps = np.arange(goal.eval_every, goal.budget + 1, goal.eval_every)
        for step, value in zip(steps, values(variant, task, seed, steps), strict=False):
            rows.append((variant, task, seed, step, goal.metric, value))
            rows.append((variant, task, seed, step, "loss", 400 * value))
    return pd.DataFrame(rows, columns=CURVE_COLUMNS)


def results_from(plan, values):
    return results_from_curves(curves_from(plan, values), plan)


def simulate(plan, ratios, spread=0.25):
    """Return results whose error falls from 0.4 and passes 0.01 at log-normal steps."""
    typical, random = planted(plan, ratios), np.random.default_rng(0)

    def values(variant, task, seed, steps):
        solved_at = typical[variant] * random.lognormal(0, spread)
        return 0.4 / (1 + 39 * (steps / solved_at) ** 8)

    return results_from(plan, values)


def solving_at(plan, solved_step):
    """Return results solved at solved_step(variant, task, seed), or missing where that is None."""
    random = np.random.default_rng(0)

    def values(variant, task, seed, steps):
        at = solved_step(variant, task, seed)
        # Identical curves would count as one run.
        return [] if at is None else np.where(steps < at, random.uniform(0.4, 0.400001), 0.0)

    return results_from(plan, values)
