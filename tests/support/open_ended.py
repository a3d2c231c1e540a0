"""Studies that declare no budget, as scripts and imported logs give them."""

import zlib
from dataclasses import replace

import numpy as np
import pandas as pd

from ablate.analysis.results.curves import results_from_curves
from ablate.analysis.results.tables import CURVE_COLUMNS, run_keys
from ablate.config.goal import open_goal
from tests.support.simulation import factorial_plan, named_plan

METRIC = "val_accuracy"


def script_plan(design="NR", seeds=5, unit="epoch", threshold=None, metric=METRIC, **fields):
    """`design` is a string of switches, or a list of variants. The task has its metric's name."""
    goal = open_goal(metric, "max", threshold).model_copy(update={"unit": unit})
    make = factorial_plan if isinstance(design, str) else named_plan
    return make(design, seeds, **{"tasks": {metric: goal}} | fields)


def logged(plan, log):
    """Return the results of runs that each log {metric: {step: value}} = log(variant, seed)."""
    rows = [
        (variant, task, seed, step, metric, value)
        for variant, task, seed in plan.run_keys()
        for metric, curve in log(variant, seed).items()
        for step, value in curve.items()
    ]
    return results_from_curves(pd.DataFrame(rows, columns=CURVE_COLUMNS), plan)


def learning(*identity, gain=0.0, steps=range(1, 5)):
    """Return a noisy accuracy, which is the same wherever `identity` is."""
    random = np.random.default_rng(zlib.crc32(repr(identity).encode()))
    return {step: 0.9 - 0.3 / (1 + step) + gain + random.normal(0, 0.004) for step in steps}


def with_columns(results, **columns):
    """Fill columns of the runs, each from a function of the variant and the seed."""
    cells = run_keys(results.runs)
    filled = {name: [value(v, seed) for v, _, seed in cells] for name, value in columns.items()}
    return replace(results, runs=results.runs.assign(**filled))
