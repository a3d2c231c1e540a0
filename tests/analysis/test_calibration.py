"""Error rates over simulated studies. `pytest -s` prints the rates that the docs quote."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from ablate.analysis.contrasts import planned_contrasts
from ablate.analysis.effects import measure_family
from ablate.analysis.scores import score_runs
from tests.support.error_rates import error_rates, noises
from tests.support.simulation import TO_SOLVE, factorial_plan, planted, runs_from

SEEDS = 10
FAMILIES = ("main", "interaction", "pair")
SEED_SPREAD, RUN_SPREAD = 0.3, 0.5  # of log steps: shared by a seed's runs, and each run's own
RATIOS = {"M": 0.8, "D": 0.5, "SD": 0.6}
STUDIES = 4000


def simulate_studies(ratios, base, studies):
    """Return the share of runs that are unsolved, and each family's effects in each study."""
    plan, random = factorial_plan(seeds=SEEDS * studies), np.random.default_rng(0)
    typical, luck = planted(plan, ratios, base), random.lognormal(0, SEED_SPREAD, SEEDS * studies)
    runs = runs_from(
        plan, lambda v, seed: typical[v] * luck[seed] * random.lognormal(0, RUN_SPREAD)
    )
    scores, contrasts = score_runs(plan, runs, "copy"), planned_contrasts(plan, "copy")
    found = {family: [] for family in FAMILIES}
    for first in range(0, SEEDS * studies, SEEDS):
        seeds = slice(first, first + SEEDS)
        tables = ("seeds", "values", "finished", "irregular", "solved")
        study = replace(scores, **{name: getattr(scores, name)[seeds] for name in tables})
        for family in FAMILIES:
            found[family].append(
                measure_family(study, [c for c in contrasts if c.family == family])
            )
    return (runs["outcome"] == "unsolved").mean(), found


def true_capped_effects(base):
    """E[log min(T, B)] has a closed form for log-normal T. Effects are differences of it."""
    spread, cap = math.hypot(SEED_SPREAD, RUN_SPREAD), math.log(TO_SOLVE.budget)
    centres = np.log(pd.Series(planted(factorial_plan(), RATIOS, base)))
    room = (cap - centres) / spread
    means = cap - spread * (room * norm.cdf(room) + norm.pdf(room))
    truth = {f"{name} vs Net": mean - means["Net"] for name, mean in means.items()}
    for switches in ("M", "S", "D", "MS", "MD", "SD", "MSD"):
        signs = [math.prod(1 if s in name else -1 for s in switches) for name in means.index]
        truth[" x ".join(switches)] = means @ signs / 2 ** (3 - len(switches))
    return truth


def coverage(base, studies):
    unsolved, found = simulate_studies(RATIOS, base, studies)
    truth, rates = true_capped_effects(base), {}
    for family, by_study in found.items():
        for effects in zip(*by_study, strict=True):
            name = effects[0].contrast.name
            hits = [e.estimate.low <= truth[name] <= e.estimate.high for e in effects]
            rates[family, name] = np.mean(hits)
    rates = pd.Series(rates)
    spans = (f"{f} {rates[f].min():.1%} to {rates[f].max():.1%}" for f in FAMILIES)
    print(f"\ncoverage with {unsolved:.0%} of runs unsolved:", ", ".join(spans))
    return rates


def false_alarms(base, studies):
    unsolved, found = simulate_studies({}, base, studies)
    rates = {
        family: np.mean([any(effect.is_significant for effect in study) for study in by_study])
        for family, by_study in found.items()
    }
    listed = ", ".join(f"{family} {rate:.1%}" for family, rate in rates.items())
    print(f"\nfalse alarms with {unsolved:.0%} of runs unsolved: {listed}")
    return max(rates.values())


def simulation_error(studies):
    return 2.5 * math.sqrt(0.05 * 0.95 / studies)


def test_error_rates_in_a_small_simulation():
    assert 0.93 <= coverage(base=4000, studies=400).mean() <= 0.97
    assert false_alarms(base=4000, studies=400) <= 0.05 + simulation_error(400)


@pytest.mark.slow
@pytest.mark.parametrize("base", [2000, 4000, 6000])
def test_every_interval_covers_its_true_capped_effect(base):
    rates = coverage(base, STUDIES)
    assert rates.min() >= 0.93
    # Two variants that are both mostly unsolved tie in most seeds, and then intervals run wide.
    typical = planted(factorial_plan(), RATIOS, base)
    stuck = [("pair", f"{name} vs Net") for name in typical if typical[name] > TO_SOLVE.budget]
    assert rates.drop(stuck, errors="ignore").max() <= 0.97


@pytest.mark.slow
@pytest.mark.parametrize("base", [1000, 3000, 5000])
def test_no_family_reports_an_absent_effect_too_often(base):
    assert 0.02 < false_alarms(base, STUDIES) <= 0.05 + simulation_error(STUDIES)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", error_rates.SEEDS)
@pytest.mark.parametrize("noise", noises.NOISES[:5])
def test_false_alarms_from_few_seeds_and_from_automatic_ones(noise, seeds):
    studies = 150 if seeds == "auto" else 400
    rates = error_rates.alarm_rates(noise, seeds, studies)
    assert max(rates.values()) <= 0.06 + simulation_error(studies)
    assert error_rates.negligible_rate(noise, seeds, studies) <= 0.06


def test_a_large_effect_is_found_and_soon():
    effect = 2 * math.sqrt(2)  # 2 standard deviations of a pair's difference
    assert error_rates.power(effect, 5, 200) >= 0.95
    assert error_rates.seeds_to_find(effect, 200)[0] <= 7


@pytest.mark.parametrize("seeds", [5, 12])
def test_a_variant_that_loses_a_third_of_its_runs_is_not_said_to_help(seeds):
    assert error_rates.lossy_verdicts(seeds, 200, base_loses=0.05)["helps"] <= 0.05
