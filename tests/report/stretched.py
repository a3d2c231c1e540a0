"""Studies that stretch the page and its figures."""

import math

import numpy as np

from ablate.config.goal import open_goal
from ablate.config.plan import SWITCH_LEVELS, Labels, Published, Variant
from tests.support.open_ended import learning, logged, script_plan, with_columns
from tests.support.simulation import (
    AWKWARD_NAMES,
    BY_FINAL,
    TO_SOLVE,
    factorial_plan,
    named_plan,
    results_from,
    simulate,
)

HOSTILE_NAMES = [
    *AWKWARD_NAMES,
    "</script><script>alert(1)</script>",
    '"><img src=x onerror=alert(2)>',
    "</title></svg><svg onload=alert(3)>",
    "it's ${oc.env:HOME} $(id) \\",
    "W" * 70,
]
HOSTILE_TASK = "../</style>\"'<b>"
ERROR = "ValueError: </pre><script>alert(4)</script>"
LOG, LAST_LINES = "runs/run0-s1/output.log", f"epoch 1\n  <b>{ERROR}"
SWITCHES = "norm dropout residual warmup mixup ema gating rotary smoothing clipping".split()  # noqa: SIM905


def hostile_study():
    """Seed 1 of the first variant has failed."""
    plan = named_plan(
        HOSTILE_NAMES,
        3,
        name=HOSTILE_NAMES[6],
        tasks={HOSTILE_TASK: TO_SOLVE},
        command="ablate sweep 'study=<a b>.yaml'",
    )
    results = simulate(plan, {HOSTILE_NAMES[1]: 0.3})
    failed = HOSTILE_NAMES[0], 1
    return with_columns(
        results,
        run_id=lambda variant, seed: f"run{HOSTILE_NAMES.index(variant)}-s{seed}",
        outcome=lambda *run: "missing" if run == failed else "solved",
        error=lambda *run: ERROR * (run == failed),
        log=lambda *run: LOG * (run == failed),
        last_lines=lambda *run: LAST_LINES * (run == failed),
    )


def script_study():
    """Test accuracy over 4 epochs, scored where validation was best, beside a published curve."""
    goal = open_goal("test_acc", "max", select="val_acc", select_direction="max", unit="epoch")
    curves = {"Net": {1: 0.72, 2: 0.78, 4: 0.81}}
    plan = script_plan(
        tasks={"digits": goal},
        labels=Labels(
            variants={"Net": "Plain CNN"},
            switches={"N": "Batch norm"},
            tasks={"digits": "Digits"},
            metrics={"test_acc": "test accuracy"},
        ),
        published=[Published(source="Them (2020)", task="digits", curves=curves)],
        command="ablate sweep study=digits.yaml",
    )

    def log(variant, seed):
        validation = {epoch: -abs(epoch - 3 - seed % 2) for epoch in range(1, 5)}
        gain = 0.04 * ("N" in variant[3:]) + 0.003 * ("R" in variant)
        return {"test_acc": learning(variant, seed, gain=gain), "val_acc": validation}

    return logged(plan, log)


def wide_study(tasks=30):
    """Ten switches, each added alone."""
    off = dict.fromkeys(SWITCHES, "off")
    variants = [Variant(name="Net", role="design", levels=off)]
    variants += [Variant(name=f"Net+{s}", role="design", levels=off | {s: "on"}) for s in SWITCHES]
    plan = factorial_plan(
        "",
        3,
        design="add_one",
        factors=dict.fromkeys(SWITCHES, SWITCH_LEVELS),
        variants=variants,
        tasks={f"data_set_{n}": BY_FINAL for n in range(1, tasks + 1)},
    )
    random = np.random.default_rng(0)

    def errors(variant, task, seed, steps):
        harm = 0.05 * math.sin(len(variant) * (1 + int(task[9:]) % 3))
        return 0.2 + 30 / steps + harm + random.normal(0, 0.003, len(steps))

    return results_from(plan, errors)
