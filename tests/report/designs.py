"""Studies of accuracy in every design, and their reports as text."""

import re
import zlib
from io import StringIO

import numpy as np
import pandas as pd
from rich.console import Console

from ablate.analysis.results.curves import results_from_curves
from ablate.analysis.results.tables import CURVE_COLUMNS
from ablate.analysis.study import Analysis
from ablate.config.goal import Goal
from ablate.config.plan import SWITCH_LEVELS, Variant
from ablate.report import print_summary
from ablate.report.contents import compose
from ablate.report.formats import markdown
from tests.support.simulation import factorial_plan

ACCURACY = Goal(
    metric="accuracy", direction="max", threshold=None, budget=4, eval_every=1, unit="epoch"
)


def design_plan(design, switches, seeds=3, tasks=("digits",), goal=ACCURACY, **fields):
    """Variants are named by the switches that are on, each of which is one letter."""
    ons = {
        "cumulative": [switches[:size] for size in range(len(switches) + 1)],
        "leave_one_out": [switches, *(switches.replace(each, "") for each in switches)],
        "add_one": ["", *switches],
        # The half in which an even number are on.
        "fractional": [
            variant.name[4:]
            for variant in factorial_plan(switches[:4]).variants
            if len(variant.name[4:]) % 2 == 0
        ],
    }.get(design)
    plan = factorial_plan(switches[: 0 if ons else None], seeds, tasks=dict.fromkeys(tasks, goal))
    if ons:
        variants = [
            Variant(
                name=f"Net-{on}".rstrip("-"),
                role="design",
                levels={each: SWITCH_LEVELS[each in on] for each in switches},
            )
            for on in ons
        ]
        factors = dict.fromkeys(switches, SWITCH_LEVELS)
        fields |= {"variants": variants, "reference": variants[0].name, "factors": factors}
    return plan.model_copy(update={"design": design, "command": "ablate sweep"} | fields)


def trained(plan, gains, noise=0.003, has_run=lambda variant, task, seed: True, curve=None):
    """Return results in which accuracy rises to 0.8, plus the gains of the switches that are on.

    `curve(variant, seed, epoch, value)` may change any value.
    """
    levels = {variant.name: variant.levels for variant in plan.variants}
    rows = []
    for cell in filter(lambda cell: has_run(*cell), plan.run_keys()):
        variant, task, seed = cell
        random, goal = np.random.default_rng(zlib.crc32(repr(cell).encode())), plan.tasks[task]
        on = {switch for switch, level in levels[variant].items() if level == "on"}
        gain = sum(size for key, size in gains.items() if key == variant or set(key) <= on)
        for epoch in range(1, goal.budget + 1):
            value = 0.8 - 0.05 * (goal.budget - epoch) + gain + random.normal(0, noise)
            value = curve(variant, seed, epoch, value) if curve else value
            rows += [(*cell, epoch, goal.metric, value), (*cell, epoch, "nll", 2 - gain / epoch)]
    return results_from_curves(pd.DataFrame(rows, columns=CURVE_COLUMNS), plan)


def page(results):
    """Return the report's Markdown, without its escapes."""
    return markdown.page(compose(Analysis(results))).replace("\\", "")


def unfolded(text):
    return re.sub(r"(?s)</summary>.*?</details>", "", text)


def printed(results, width=100):
    terminal = StringIO()
    print_summary(results, Console(file=terminal, width=width))
    return terminal.getvalue()
