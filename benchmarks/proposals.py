"""A loop of 100 proposals, kept or dropped by the rule of `ablate compare require=helps`.

python benchmarks/proposals.py [--loops N] [--gain SD] [--luck SD]

Of the proposals, 10% gain, 30% have no effect and 60% harm, by exponentially distributed amounts.
A run's noise is normal. Its size is unknown to the rule, and differs from loop to loop. The
greedy loop, which keeps whatever beats the best run so far, meets the same proposals.
"""

import argparse
import math
from typing import NamedTuple

import numpy as np

from ablate.analysis.effects import planned_effects
from ablate.analysis.scores import Scores
from ablate.config.goal import Goal
from ablate.config.plan import Plan, Variant
from ablate.study.revisions.proposals import (
    Call,
    Screening,
    first_seed,
    gains_of,
    noise_of,
    screening_seed,
)
from ablate.study.seeds import AutoSeeds

PROPOSALS = 100
LOOKS = AutoSeeds(max=12).looks()
GOAL = Goal(metric="score", direction="max", threshold=None, budget=1, eval_every=1)
BASE, IDEA, TASK = "base", "idea", "task"
PLAN = Plan(
    study="loop",
    name=BASE,
    design="none",
    factors={},
    variants=[Variant(name=BASE, role="design"), Variant(name=IDEA, role="extra")],
    reference=BASE,
    tasks={TASK: GOAL},
    seeds=list(range(LOOKS.at[-1])),
    looks=LOOKS,
)


class Loop(NamedTuple):
    kept: list[float]  # the true effect of each proposal that was kept, in SD
    runs: int


class Code:
    """One version of the code. A run of it is trained when its score is first asked for."""

    def __init__(self, world: "World", quality: float) -> None:
        self.world, self.quality = world, quality
        self.name = str(world.random.integers(2**62))

    def score(self, seed: int) -> float:
        world = self.world
        if (self.name, seed) not in world.runs:
            luck = world.lucks.setdefault(seed, world.random.normal(0, world.luck))
            world.runs[self.name, seed] = world.unit * (self.quality + luck + world.random.normal())
        return world.runs[self.name, seed]


class World:
    """The runs of one loop. `luck` is the spread of what all the runs of a seed share."""

    def __init__(self, random: np.random.Generator, luck: float) -> None:
        self.random, self.luck = random, luck
        self.unit = 10 ** random.uniform(-4, 2)
        self.runs: dict[tuple[str, int], float] = {}
        self.lucks: dict[int, float] = {}


def effects_of_proposals(random: np.random.Generator, gain: float) -> np.ndarray:
    signs = random.choice([1, 0, -1], PROPOSALS, p=[0.1, 0.3, 0.6])
    return signs * random.exponential(gain, PROPOSALS)


def greedy(effects: np.ndarray, world: World) -> Loop:
    base, kept = Code(world, 0.0), []
    for effect in effects:
        if (idea := Code(world, base.quality + effect)).score(0) > base.score(0):
            base, kept = idea, [*kept, effect]
    return Loop(kept, len(world.runs))


def scores_of(base: Code, idea: Code, seeds: range) -> Scores:
    values = np.array([[base.score(seed), idea.score(seed)] for seed in seeds]).reshape(-1, 2)
    finished = np.ones(values.shape, dtype=bool)
    return Scores(
        TASK, GOAL, np.array(seeds), [BASE, IDEA], values, finished, ~finished, False, looks=LOOKS
    )


def compare(base: Code, idea: Code, history: list[Call]) -> bool:
    """Return whether `idea` is shown to help, and add the call to `history`."""
    first = first_seed(history, base.name)
    screening = Screening(BASE, [IDEA], LOOKS, {TASK: noise_of(history, TASK)})
    scores = [scores_of(base, idea, range(screening_seed(first), screening_seed(first) + 1))]
    effects = []
    while screening.extend(scores, effects):
        scores[1:] = [scores_of(base, idea, range(first, first + screening.seeds[IDEA]))]
        effects = planned_effects(PLAN, scores[1])
    gains = {TASK: [gains_of(scores, TASK, IDEA, BASE)]}
    history.append(Call(base=base.name, first_seed=first, gains=gains))
    return any(effect.verdict.ruling == "helps" for effect in effects)


def screened(effects: np.ndarray, world: World) -> Loop:
    base, kept, history = Code(world, 0.0), [], []
    for effect in effects:
        if compare(base, idea := Code(world, base.quality + effect), history):
            base, kept = idea, [*kept, effect]
    return Loop(kept, len(world.runs))


def measure(loops: int, gain: float = 3.0, luck: float = 0.0) -> dict[str, dict[str, float]]:
    """Return each rule's figures, as means over the loops."""
    random = np.random.default_rng(0)
    proposed = [effects_of_proposals(random, gain) for _ in range(loops)]
    without_gain = sum(int((effects <= 0).sum()) for effects in proposed)
    figures = {}
    for rule in (greedy, screened):
        ended = [rule(effects, World(random, luck)) for effects in proposed]
        kept = np.concatenate([each.kept for each in ended])
        figures[rule.__name__] = {
            "kept": len(kept) / loops,
            "of those, no gain (%)": 100 * float(np.mean(kept <= 0)) if len(kept) else math.nan,
            "of all without a gain, kept (%)": 100 * int((kept <= 0).sum()) / without_gain,
            "total gain (SD)": float(kept.sum()) / loops,
            "runs": sum(each.runs for each in ended) / loops,
        }
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", type=int, default=400)
    parser.add_argument("--gain", type=float, default=3.0, help="the mean gain or harm, in SD")
    parser.add_argument("--luck", type=float, default=0.0, help="the SD that a seed's runs share")
    figures = measure(**vars(parser.parse_args()))
    print(f"{'':32}{'greedy':>10}{'compare':>10}")
    for name in figures["greedy"]:
        print(f"{name:32}" + "".join(f"{each[name]:10.2f}" for each in figures.values()))
