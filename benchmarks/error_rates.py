"""How often the verdicts are wrong, or right, over simulated studies. See docs/statistics.md.

python benchmarks/error_rates.py [--studies N] [--only false_alarms] [--noise normal] [--seeds auto]
"""

import argparse
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from ablate.analysis.contrasts import Contrast, planned_contrasts
from ablate.analysis.effects import Effect, planned_effects
from ablate.analysis.results.folder import read_folder
from ablate.analysis.scores import Scores, score_runs
from ablate.config.adaptive import DEFAULT_MOST_SEEDS, Looks, TunedTask, level_for, looks_up_to
from ablate.config.goal import Goal
from ablate.config.plan import SWITCH_LEVELS, Plan, Variant

AUTO = "auto"
SEEDS = (3, 5, 10, AUTO)
LUCK = 0.5  # the spread of what all of a seed's runs share, where a run's own noise has spread 1
CAP = 0.5  # a third of the runs pass it
QUIET = 0.2
GOAL = Goal(metric="score", direction="max", threshold=None, budget=1, eval_every=1)

Random = np.random.Generator
# Returns [seeds, variants] scores, and which are capped if any can be. `on` marks the variants
# that have the first switch on. Every variant has the same expected score.
Noise = Callable[[Random, int, np.ndarray], tuple[np.ndarray, np.ndarray | None]]


def normal(random: Random, seeds: int, on: np.ndarray):
    return random.normal(0, LUCK, (seeds, 1)) + random.normal(size=(seeds, len(on))), None


def skewed(random: Random, seeds: int, on: np.ndarray):
    return np.exp(normal(random, seeds, on)[0]), None


def unequal(random: Random, seeds: int, on: np.ndarray):
    return random.normal(0, np.where(on, 1, QUIET), (seeds, len(on))), None


def capped(random: Random, seeds: int, on: np.ndarray):
    values, _ = normal(random, seeds, on)
    return np.minimum(values, CAP), values > CAP


def skewed_against_quiet(random: Random, seeds: int, on: np.ndarray):
    shape = seeds, len(on)
    return np.where(on, random.exponential(1, shape), random.normal(1, QUIET, shape)), None


def capped_against_quiet(random: Random, seeds: int, on: np.ndarray):
    shape, beyond = (seeds, len(on)), math.erfc(CAP / math.sqrt(2)) / 2
    mean = CAP * beyond - math.exp(-(CAP**2) / 2) / math.sqrt(2 * math.pi)  # of min(N(0, 1), CAP)
    values = np.where(on, random.normal(0, 1, shape), random.normal(mean, QUIET, shape))
    return np.minimum(values, CAP), values > CAP


def published(random: Random, seeds: int, on: np.ndarray):
    """The eight DNCs on one of the paper's tasks, with their names shuffled within each seed."""
    scores = _published_scores()[random.integers(3)]
    rows = random.permutation(len(scores.seeds))[:seeds, None]
    columns = random.permuted(np.tile(np.arange(8), (len(rows), 1)), axis=1)[:, : len(on)]
    return scores.values[rows, columns], scores.irregular[rows, columns]


NOISES = [normal, skewed, unequal, capped, published, skewed_against_quiet, capped_against_quiet]


@cache
def _published_scores() -> list[Scores]:
    results = read_folder(Path(__file__).parents[1] / "results" / "published" / "paper")
    return [score_runs(results.plan, results.runs, task) for task in results.plan.tasks]


@cache
def _design(switches: int) -> tuple[Plan, list[Contrast]]:
    names = "ABCDEFGH"[:switches]
    every = [dict(zip(names, at, strict=True)) for at in product(SWITCH_LEVELS, repeat=switches)]
    plan = Plan(
        study="simulated",
        name="Net",
        design="factorial",
        factors=dict.fromkeys(names, SWITCH_LEVELS),
        variants=[Variant(name=str(n), role="design", levels=at) for n, at in enumerate(every)],
        reference="0",
        tasks={"task": GOAL},
        seeds=[],
    )
    return plan, planned_contrasts(plan, "task")


def studies(
    noise: Noise,
    switches: int,
    seeds: int | str,
    number: int,
    *,
    effect: float = 0.0,
    within: float | None = None,
    families: tuple[str, ...] = ("main", "interaction", "pair"),
) -> Iterator[list[Effect]]:
    """Yield the effects of each study. `effect` is that of the first switch."""
    (plan, contrasts), random = _design(switches), np.random.default_rng(0)
    on = np.array([variant.levels["A"] == "on" for variant in plan.variants])
    contrasts = [contrast for contrast in contrasts if contrast.family in families]
    for _ in range(number):
        values, is_capped = noise(random, DEFAULT_MOST_SEEDS if seeds == AUTO else int(seeds), on)
        yield planned_effects(
            plan, _scores(values + effect * on, is_capped, seeds, within), contrasts
        )


def _scores(
    values: np.ndarray, is_capped: np.ndarray | None, seeds: int | str, within: float | None
) -> Scores:
    most = len(values)
    return Scores(
        task="task",
        goal=GOAL,
        seeds=np.arange(most),
        variants=[str(place) for place in range(values.shape[1])],
        values=values,
        finished=np.ones(values.shape, bool),
        irregular=np.zeros(values.shape, bool) if is_capped is None else is_capped,
        lower_is_better=False,
        solved=None if is_capped is None else ~is_capped,
        within=within if within is None or is_capped is None else math.exp(within),
        looks=Looks(at=looks_up_to(most), level=level_for(most)) if seeds == AUTO else None,
    )


def alarm_rates(noise: Noise, seeds: int | str, number: int) -> dict[str, float]:
    """Return the share of studies of no effect with a `helps` or a `hurts` in each family."""
    alarms = dict.fromkeys(["one pair", "main", "interaction", "pair", "where"], 0)
    for (effect,) in studies(noise, 1, seeds, number):
        alarms["one pair"] += effect.is_significant
    for effects in studies(noise, 3, seeds, number):
        for family in {effect.contrast.family for effect in effects if effect.is_significant}:
            alarms[family] += 1
        alarms["where"] += any(effect.where for effect in effects)
    return {family: count / number for family, count in alarms.items()}


def negligible_rate(noise: Noise, seeds: int | str, number: int) -> float:
    """The true effect is at the margin, which is wide enough for an interval to fit."""
    rates = []
    for effect in (-10, 10):
        found = studies(noise, 1, seeds, number, effect=effect, within=abs(effect))
        # So large an effect is `helps` at once, which would hide a wrong interval.
        rates.append(np.mean([effect.is_narrow for (effect,) in found]))
    return float(max(rates))


def power(effect: float, seeds: int | str, number: int) -> float:
    found = studies(normal, 3, seeds, number, effect=effect, families=("main",))
    return float(np.mean([main.verdict.ruling == "helps" for main, *_ in found]))


def seeds_to_find(effect: float, number: int) -> tuple[float, float]:
    """Return the mean seeds at which `seeds: auto` stops on one pair, and how often it is right."""
    found = [each for (each,) in studies(normal, 1, AUTO, number, effect=effect)]
    right = np.mean([effect.verdict.ruling == "helps" for effect in found])
    return float(np.mean([effect.seeds for effect in found])), float(right)


def moved_rate_verdicts(number: int, seeds: int = 5) -> dict[str, dict[str, float]]:
    """A switch moves the best of five rates up by one, and leaves the best score as it is.

    Each step from the best rate costs 0.1, the noise is 0.005, and the margin 0.02.
    """
    (plan, contrasts), random = _design(1), np.random.default_rng(0)
    means = -0.1 * np.abs(np.arange(5) - np.array([[1], [2]]))  # [variants, rates]
    verdicts: dict[str, list[str]] = {"shared rate": [], "tuned": []}
    for _ in range(number):
        trials = random.normal(means[..., None], 0.005, (2, 5, 2)).tolist()
        outcomes = dict(zip("01", trials, strict=True))
        tuned = TunedTask(by="val", direction="max", reading="last", outcomes=outcomes)
        for name, rates in {"shared rate": [1, 1], "tuned": [*map(tuned.choice, "01")]}.items():
            values = random.normal(means[[0, 1], rates], 0.005, (seeds, 2))
            (effect,) = planned_effects(plan, _scores(values, None, seeds, 0.02), contrasts)
            verdicts[name].append(effect.verdict.ruling)
    return {
        name: pd.Series(v).value_counts(normalize=True).to_dict() for name, v in verdicts.items()
    }


def lossy_verdicts(seeds: int | str, number: int, base_loses: float = 0.0) -> dict[str, float]:
    """Return the share of each verdict among the studies in which a run was lost.

    The variant gains a little, which is still two standard deviations of a run, and loses a third
    of its runs. Under `auto`, a study has only the seeds up to the look that ends it.
    """
    (plan, contrasts), random, rulings = _design(1), np.random.default_rng(0), []
    for _ in range(number):
        values, _ = normal(random, DEFAULT_MOST_SEEDS if seeds == AUTO else int(seeds), np.ones(2))
        lost = random.random(values.shape) < [base_loses, 1 / 3]
        scores = _scores(np.where(lost, np.nan, values + np.array([0, 2])), None, seeds, None)
        scores = replace(scores, irregular=lost, lost=lost)
        for look in scores.looks.at if scores.looks else [len(values)]:
            so_far = replace(scores.at(look), look=None, whole=None)
            (effect,) = planned_effects(plan, so_far, contrasts)
            if effect.verdict.is_settled:
                break
        rulings += [effect.verdict.ruling] * bool(lost[:look].any())
    shares = {each: rulings.count(each) / len(rulings) for each in ("helps", "hurts", "open")}
    return shares | {"studies with a lost run": len(rulings) / number}


def _show(title: str, rows: dict) -> None:
    table = (100 * pd.DataFrame(rows).T).to_string(float_format="{:.1f}".format, na_rep="")
    print(f"\n{title}, in %\n{table}", flush=True)


def false_alarms(number: int, noises: list[Noise], counts: list[int | str]) -> None:
    for noise in noises:
        rates = {seeds: alarm_rates(noise, seeds, number) for seeds in counts}
        _show(f"False alarms with {noise.__name__} noise", rates)


def negligible(number: int, noises: list[Noise], counts: list[int | str]) -> None:
    rates = {n.__name__: {s: negligible_rate(n, s, number) for s in counts} for n in noises}
    _show("Intervals within the margin, of an effect at the margin", rates)


def lost_runs(number: int, _: list[Noise], counts: list[int | str]) -> None:
    title = "A variant that gains a little and loses a third of its runs"
    _show(title, {seeds: lossy_verdicts(seeds, number) for seeds in counts})
    rates = {seeds: lossy_verdicts(seeds, number, base_loses=0.05) for seeds in counts}
    _show("The same, where the base loses one in 20", rates)


def finding(number: int, _: list[Noise], counts: list[int | str]) -> None:
    units = {"a run": 1.0, "a pair's difference": math.sqrt(2)}
    rates = {name: {s: power(2 * sd, s, number) for s in counts} for name, sd in units.items()}
    _show("One of three main effects found, at 2 standard deviations of", rates)
    for (name, sd), size in product(units.items(), (1, 2, 4)):
        seeds, right = seeds_to_find(size * sd, number)
        print(f"One pair, {size} sd of {name}: found in {right:.1%}, after {seeds:.1f} seeds")
    _show("A switch that only moves the best rate", moved_rate_verdicts(number))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (finding, negligible, false_alarms, lost_runs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--noise", choices=[noise.__name__ for noise in NOISES])
    parser.add_argument("--seeds", help="a number, or auto")
    arguments = parser.parse_args()
    noises = [noise for noise in NOISES if arguments.noise in (None, noise.__name__)]
    counts = [arguments.seeds] if arguments.seeds else list(SEEDS)
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.studies, noises, counts)
