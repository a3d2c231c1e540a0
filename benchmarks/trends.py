"""How often the trend along a ladder is named, rightly or wrongly. See docs/reference/cost.md.

python benchmarks/trends.py [--studies N] [--seeds 5] [--noise normal]

Each study has a base and three variants at three widths. Its scores go through the code that rules
on real studies, from the verdict at each rung to the trend.
"""

import argparse
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from ablate.analysis.answers import answers, rule_on_tasks
from ablate.analysis.scores import score_runs
from ablate.analysis.trends import find_trends
from ablate.config.goal import Goal
from ablate.config.plan import Ladder, Plan, Variant

LADDER = Ladder(label="width", rungs={"small": 32, "medium": 64, "large": 128})
VARIANTS = ("base", "A", "B", "C")
GOAL = Goal(metric="score", direction="max", threshold=None, budget=1, eval_every=1)
TRENDS = {"grows", "fades", "reverses"}
# A's effect at each rung, where a run's own noise has spread 1. B's is always 4, and C's is 0.
PLANTED = {"holds": (8, 8, 8), "reverses": (4, 0, -4), "grows": (2, 5, 8), "fades": (8, 5, 2)}


# Each returns noise of [rungs, seeds, variants].
def normal(random, shape):
    return random.normal(size=shape)


def heavy_tails(random, shape):
    return random.standard_t(3, shape) / np.sqrt(3)


def shared_by_rungs(random, shape):
    """A seed that suits a variant does so at every size."""
    return 0.8 * random.normal(size=shape[1:]) + 0.6 * random.normal(size=shape)


def noisier_when_small(random, shape):
    return random.normal(size=shape) * np.array([1.5, 1, 0.5])[:, None, None]


NOISES = {f.__name__: f for f in (normal, heavy_tails, shared_by_rungs, noisier_when_small)}


def simulate(effects, noise, seeds, studies):
    """Yield the ruling on each variant's trend, in each study."""
    plan = Plan(
        study="simulated",
        name="Net",
        design="none",
        factors={},
        variants=[Variant(name=name, role="extra") for name in VARIANTS],
        reference="base",
        tasks=dict.fromkeys(LADDER.rungs, GOAL),
        seeds=list(range(seeds)),
        ladder=LADDER,
    )
    runs = pd.DataFrame(plan.run_keys(), columns=["variant", "task", "seed"])
    blank = [score_runs(plan, runs.assign(outcome="unsolved", final=0.0), t) for t in plan.tasks]
    means, random = np.array([[0, each, 4, 0] for each in effects]), np.random.default_rng(0)
    for _ in range(studies):
        values = means[:, None] + noise(random, (len(blank), seeds, len(VARIANTS)))
        scores = {s.task: replace(s, values=own) for s, own in zip(blank, values, strict=True)}
        ruled, _ = rule_on_tasks(plan, scores)
        found = {task: answers(plan, (e for e in ruled if e.task == task)) for task in scores}
        yield [trend.ruling for trend in find_trends(LADDER, scores, found)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 5])
    parser.add_argument("--noise", choices=NOISES, nargs="+", default=list(NOISES))
    options = parser.parse_args()
    print("| Noise | Seeds | Constant: any trend | holds | reverses | grows | fades |")
    print("|---" * 7 + "|")
    for name, seeds in product(options.noise, options.seeds):
        counts = Counter()
        for planted, effects in PLANTED.items():
            # A false alarm is rare, and takes more studies to measure than a success does.
            studies = options.studies // (1 if planted == "holds" else 10)
            for rulings in simulate(effects, NOISES[name], seeds, studies):
                counts["false"] += (planted == "holds" and bool(TRENDS & {*rulings})) / studies
                counts[planted] += (rulings[0] == planted) / studies
        shares = [f"{counts['false']:.1%}", *(f"{counts[planted]:.0%}" for planted in PLANTED)]
        print("|", " | ".join([name.replace("_", " "), str(seeds), *shares]), "|", flush=True)


if __name__ == "__main__":
    main()
