"""How often the verdicts are wrong, or right, in simulation. See docs/research/error-rates.md.

python benchmarks/error_rates.py [--studies N] [--only screen] [--noise normal] [--seeds auto]
"""

import argparse
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations, product

import numpy as np
import pandas as pd
from noises import NOISES, SCREEN_NOISES, Noise, centred_errors, normal

from ablate.analysis.answers import rule_on_tasks
from ablate.analysis.contrasts import Contrast, pair_contrast, planned_contrasts
from ablate.analysis.effects import Effect, measure_family, planned_effects
from ablate.analysis.scores import Scores
from ablate.config.adaptive import (
    DEFAULT_MOST_SEEDS,
    SCREEN_SEEDS,
    Looks,
    TunedTask,
    Tuning,
    level_for,
    looks_up_to,
    screen_looks,
)
from ablate.config.goal import Goal
from ablate.config.plan import SWITCH_LEVELS, Plan, Variant

AUTO = "auto"
SEEDS = (3, 5, 10, AUTO)
GOAL = Goal(metric="score", direction="max", threshold=None, budget=1, eval_every=1)

_PAIR = pair_contrast("1", "0")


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
) -> Iterator[list[Effect]]:
    """Yield the effects of each study. `effect` is that of the first switch."""
    (plan, contrasts), random = _design(switches), np.random.default_rng(0)
    on = np.array([variant.levels["A"] == "on" for variant in plan.variants])
    for _ in range(number):
        values, is_capped = noise(random, DEFAULT_MOST_SEEDS if seeds == AUTO else int(seeds), on)
        scores = _scores(values + effect * on, is_capped, seeds, within)
        yield planned_effects(plan.model_copy(update={"looks": scores.looks}), scores, contrasts)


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
    """Return the share of studies of no effect with a `helps` or a `hurts` anywhere."""
    return {
        name: float(np.mean([*map(_has_verdict, studies(noise, switches, seeds, number))]))
        for name, switches in {"one pair": 1, "2^3": 3}.items()
    }


def _has_verdict(effects: list[Effect]) -> bool:
    return any(effect.is_significant or effect.where for effect in effects)


def alarm_rate_over_tasks(tasks: int, seeds: int, number: int) -> float:
    """Return the same for a 2^3 study of several tasks, with its column over all of them."""
    names, random, alarms = [f"task {n}" for n in range(tasks)], np.random.default_rng(0), 0
    update = {"tasks": dict.fromkeys(names, GOAL), "seeds": list(range(seeds))}
    plan = _design(3)[0].model_copy(update=update)
    for _ in range(number):
        drawn = {task: _scores(*normal(random, seeds, np.ones(8)), seeds, None) for task in names}
        effects, overall = rule_on_tasks(plan, {t: replace(s, task=t) for t, s in drawn.items()})
        alarms += _has_verdict(effects + [each.effect for each in overall])
    return alarms / number


def ideas(noise: Noise, effect: float, seeds: int | None, number: int) -> dict[str, float]:
    """Study a base and 8 variants, of which the first has `effect`. No `seeds` means a screen.

    Return how often that one helps, how often any other has a verdict, and the mean runs.
    """
    variants = [Variant(name=str(place), role="extra") for place in range(9)]
    looks = None if seeds else screen_looks()
    update = {"design": "none", "factors": {}, "variants": variants, "looks": looks}
    plan, random, rows = _design(1)[0].model_copy(update=update), np.random.default_rng(0), []
    on = np.arange(9) == 1
    for _ in range(number):
        values, is_capped = noise(random, looks.at[-1] if looks else seeds, on)
        scores = replace(_scores(values + effect * on, is_capped, 0, None), looks=looks)
        effects, runs = (
            _screened(plan, scores) if looks else (planned_effects(plan, scores), 9 * seeds)
        )
        rows.append(
            [effects[0].verdict.ruling == "helps", _has_verdict(effects[bool(effect) :]), runs]
        )
    return dict(zip(["found", "false", "runs"], np.mean(rows, axis=0).tolist(), strict=True))


def _screened(plan: Plan, scores: Scores) -> tuple[list[Effect], int]:
    """Return a screen's last effects and its runs. A round sees only what it has trained."""
    trained, looks = np.zeros(scores.values.shape, bool), scores.looks.at
    trained[0] = trained[:SCREEN_SEEDS, 0] = True
    while True:
        so_far = replace(
            scores,
            values=np.where(trained, scores.values, np.nan),
            finished=trained.copy(),
            irregular=scores.irregular & trained,
        )
        effects = planned_effects(plan, so_far)
        if not (unsettled := [each for each in effects if not each.verdict.is_settled]):
            return effects, int(trained.sum())
        for effect in unsettled:
            places, _ = scores.locate(effect.contrast.weights)
            trained[SCREEN_SEEDS : looks[looks.index(effect.look) + 1], places] = True


def shifted_pair_rates(seeds: int, number: int, *, alone: bool = False) -> list[float]:
    """Return how often each pair of `confirmation` gets a verdict, though its means are equal.

    Each is one uncorrected test, in a study of all 8 variants, or else of that pair `alone`.
    """
    random, rates = np.random.default_rng(0), []
    for errors, pair in product(centred_errors(), combinations(range(8), 2)):
        order = [*pair, *(n for n in range(8) if n not in pair and not alone)]
        drawn = errors[random.integers(len(errors), size=(number, seeds, len(order))), order]
        tested = (measure_family(_scores(each, None, seeds, None), [_PAIR]) for each in drawn)
        rates.append(float(np.mean([effect.is_significant for (effect,) in tested])))
    return rates


def cliff_choices(number: int) -> dict[str, float]:
    """Return how often two seeds choose a rate at which 6 runs in 10 diverge.

    Of five rates, that is the fourth. Its other runs score 0.005 more than the third's, which is
    the noise. The first two lose 0.2 and 0.1, and the fifth always diverges.
    """
    random, chosen = np.random.default_rng(0), {"best mean": 0, "safer": 0}
    means, fails = np.array([[-0.2, -0.1, 0, 0.005, 0]]).T, np.array([[0, 0, 0, 0.6, 1]]).T
    for _ in range(number):
        trials = np.where(random.random((5, 2)) < fails, None, random.normal(means, 0.005, (5, 2)))
        tuning = _tuning({"0": trials.tolist()})
        chosen["best mean"] += tuning.tasks["task"].choice("0") == 3
        chosen["safer"] += tuning.safest("0", "task") == 3
    return {rule: times / number for rule, times in chosen.items()}


def _tuning(outcomes: dict) -> Tuning:
    tuned = TunedTask(by="val", direction="max", reading="last", outcomes=outcomes)
    return Tuning(trials=[{"lr": 3**n} for n in range(5)], seeds=[0, 1], tasks={"task": tuned})


def negligible_rate(noise: Noise, seeds: int | str, number: int) -> float:
    """The true effect is at the margin, which is wide enough for an interval to fit."""
    rates = []
    for effect in (-10, 10):
        found = studies(noise, 1, seeds, number, effect=effect, within=abs(effect))
        # So large an effect is `helps` at once, which would hide a wrong interval.
        rates.append(np.mean([effect.is_narrow for (effect,) in found]))
    return float(max(rates))


def power(effect: float, seeds: int | str, number: int) -> float:
    found = studies(normal, 3, seeds, number, effect=effect)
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
        tuning = _tuning(dict(zip("01", trials, strict=True)))
        tuned = [tuning.safest(variant, "task") for variant in "01"]
        for name, rates in {"shared rate": [1, 1], "tuned": tuned}.items():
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


def tasks(number: int, *_: object) -> None:
    print(f"A 2^3 study of 3 tasks and 5 seeds: {alarm_rate_over_tasks(3, 5, number):.1%} false")


def screen(number: int, noises: list[Noise], counts: list[int | str]) -> None:
    """`--seeds` gives the same for a fixed number of seeds."""
    seeds = int(counts[0]) if len(counts) == 1 else None
    for noise, effect in product(SCREEN_NOISES if noises == NOISES else noises, (0, 4)):
        found, false, runs = ideas(noise, effect, seeds, number).values()
        title = f"8 variants, {noise.__name__} noise, an effect of {effect} sd"
        print(f"{title}: {found:.1%} found, {false:.1%} false, {runs:.1f} runs", flush=True)


def rare_failures(number: int, *_: object) -> None:
    rows = {}
    for seeds, alone in product((3, 5, 10), (False, True)):
        rates = shifted_pair_rates(seeds, number, alone=alone)
        rows[f"{seeds} seeds{', alone' * alone}"] = {
            "median": np.median(rates),
            "worst": max(rates),
        }
    _show("False verdicts on the pairs of `confirmation`, shifted to equal means", rows)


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
    _show("A rate that most seeds fail at is chosen", {"by": cliff_choices(number)})


if __name__ == "__main__":
    every = finding, negligible, false_alarms, tasks, lost_runs, screen, rare_failures
    parts = {part.__name__: part for part in every}
    named = {noise.__name__: noise for noise in NOISES + SCREEN_NOISES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--noise", choices=named)
    parser.add_argument("--seeds", help="a number, or auto")
    arguments = parser.parse_args()
    noises = [named[arguments.noise]] if arguments.noise else NOISES
    counts = [arguments.seeds] if arguments.seeds else list(SEEDS)
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.studies, noises, counts)
