"""`seeds: screen`: the runs that it asks for, its tests, and its report."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ablate import load_results, make_report, run_sweep
from ablate.analysis import estimate_effects
from ablate.analysis.results.tables import Results
from ablate.analysis.study import Analysis
from ablate.config.adaptive import screen_looks
from ablate.config.plan import Claim, Ladder
from ablate.errors import InputError
from ablate.study.allocation import SeedAllocator
from ablate.study.seeds import describe_plans, read_seeds
from tests.support.simulation import BY_FINAL, TO_SOLVE, factorial_plan, named_plan, runs_from

BASE = [50.3, 49.0, 51.2, 50.5, 49.4, 50.8, 49.5, 50.1, 49.9, 50.6, 49.2]
WOBBLE = [0.1, 0, 0, 0, 0, -0.6, 0.7, 0.2, -0.4, 0.3, 0.5]


def screen(names="ABC", goal=BY_FINAL, **fields):
    return named_plan(names, 11, goal, looks=screen_looks(), **fields)


def shifted(**gains):
    return lambda v, seed: BASE[seed] if v == "A" else 50 + WOBBLE[seed] - gains.get(v, 0)


def follow(plan, score):
    """Return each variant's seeds by task, and the analysis, once the screen asks for no more."""
    allocator = SeedAllocator(plan, plan.looks)
    while True:
        so_far = allocator.apply(plan)
        runs = runs_from(so_far, score).assign(steps=1, seconds_per_step=1.0)
        analysis = Analysis(Results(so_far, runs, pd.DataFrame(), pd.DataFrame()))
        if not allocator.extend(analysis, 0):
            return runs.groupby(["task", "variant"])["seed"].agg(list), analysis


def reasons(analysis):
    return [str(e.verdict.reason or e.verdict.ruling) for e in analysis.answered]


def test_only_what_stands_out_gets_fresh_seeds_and_those_alone_test_it():
    seeds, analysis = follow(screen("ABCD"), shifted(B=4, D=-3))
    assert seeds["copy"].tolist() == [[*range(8)], [0, 5, 6, 7], [0], [0, 5, 6, 7]]
    assert reasons(analysis) == ["helps", "screened out", "hurts"]
    fresh = 46 + np.array(WOBBLE[5:8])
    own, base = fresh.var(ddof=1) / 3, np.var(BASE[:8], ddof=1) / 3
    freedom = (own + base) ** 2 / (own**2 / 2 + base**2 / 7)
    size = fresh.mean() - np.mean(BASE[5:8])
    effect = analysis.effects[0]
    assert effect.size == pytest.approx(size)
    assert effect.p_adjusted == pytest.approx(2 * stats.t.cdf(size / (own + base) ** 0.5, freedom))


def test_the_screen_passes_at_a_fifth_and_says_what_it_catches():
    error = np.std(BASE[:5], ddof=1) * math.sqrt(1 + 1 / 5)
    bar = stats.t.ppf(0.9, 4) * error
    first = {"B": np.mean(BASE[:5]) - 1.01 * bar, "C": np.mean(BASE[:5]) - 0.99 * bar}
    seeds, analysis = follow(screen(), lambda v, s: first[v] if v != "A" and not s else BASE[s])
    assert seeds["copy"].map(len).tolist() == [8, 4, 1]
    catches = analysis.effects[1].screen.catches
    assert stats.nct.sf(bar / error, 4, catches / error) == pytest.approx(0.8)


def test_an_effect_against_the_screens_direction_is_no_verdict():
    _, analysis = follow(screen("AB"), lambda v, s: shifted(B=-9 if s else 9)(v, s))
    assert reasons(analysis) == ["noise"] and analysis.effects[0].p_adjusted > 0.99


def test_a_variant_that_loses_its_runs_gets_seeds_for_an_exact_test():
    seeds, analysis = follow(screen(), lambda v, s: "diverged" if v == "B" else shifted(C=5)(v, s))
    assert seeds["copy"].map(len).tolist() == [11, 7, 4]
    assert reasons(analysis) == ["hurts", "helps"]
    assert analysis.effects[0].p_adjusted == pytest.approx(2 / math.comb(12, 6))


def test_a_lost_screening_run_is_never_outweighed():
    score = shifted(B=9)
    _, analysis = follow(
        screen("AB"), lambda v, s: "diverged" if (v, s) == ("B", 0) else score(v, s)
    )
    assert reasons(analysis) == ["lost runs"]


def test_where_the_base_never_solves_a_variant_that_does_goes_on():
    seeds, analysis = follow(screen(goal=TO_SOLVE), lambda v, s: 900 + s if v == "B" else 9999)
    assert seeds["copy"].map(len).tolist() == [11, 7, 1]
    assert reasons(analysis) == ["helps", "screened out"]


def test_a_missing_run_holds_up_its_own_comparison_and_counts_in_the_correction():
    score = shifted(B=5)
    seeds, analysis = follow(screen(), lambda v, s: "missing" if v == "C" else score(v, s))
    assert seeds["copy"].map(len).tolist() == [8, 4, 1]
    assert reasons(analysis) == ["helps", "no seeds"] and analysis.effects[0].family_size == 2


def test_a_claim_gets_fresh_seeds_and_one_test():
    claim = Claim(text="", task="copy", variant="C", expect="better")
    seeds, analysis = follow(screen(claims=[claim]), shifted())
    assert seeds["copy"].map(len).tolist() == [8, 1, 4]
    assert (analysis.claims[0].ruling, analysis.claims[0].evidence[0].seeds) == ("inconclusive", 3)


def test_a_factorial_goes_on_whole_or_not_at_all():
    plan, random = (
        factorial_plan("MS", 11, BY_FINAL, looks=screen_looks()),
        np.random.default_rng(0),
    )
    noise = {v.name: random.normal(0, 0.1, 11) for v in plan.variants} | {
        "Net": np.subtract(BASE, 50)
    }
    seeds, analysis = follow(plan, lambda v, s: noise[v][s] - 9 * ("M" in v))
    assert seeds.map(len).tolist() == [8, 4, 4, 4] and reasons(analysis) == ["helps", "noise"]
    seeds, analysis = follow(plan, lambda v, s: noise[v][s])
    assert seeds.map(len).tolist() == [5, 1, 1, 1]
    assert {str(effect.verdict.reason) for effect in analysis.effects} == {"screened out"}


def test_a_ladder_is_screened_on_its_lowest_rung_and_other_tasks_each_on_their_own():
    tasks = dict.fromkeys(["large", "small", "other"], BY_FINAL)
    ladder = Ladder(label="width", rungs={"large": 64, "small": 16})
    seeds, analysis = follow(screen(tasks=tasks, ladder=ladder), shifted(B=9))
    assert seeds["large"].to_dict() == {"A": [5, 6, 7], "B": [5, 6, 7]}
    assert seeds["small"].map(len).tolist() == seeds["other"].map(len).tolist() == [8, 4, 1]
    assert reasons(analysis) == ["helps", "screened out"] * 3
    assert [e.is_one_sided for e in analysis.answered[::2]] == [False, True, True]


def test_what_a_screen_cannot_use_is_refused():
    with pytest.raises(InputError, match="takes no `max`"):
        read_seeds({"screen": True, "max": 20})
    with pytest.raises(InputError, match="takes no `fresh`"):
        read_seeds({"fresh": 5})
    plan = screen(excluded=[("A", "copy")], claims=[])
    with pytest.raises(InputError, match="`seeds: screen`"):
        SeedAllocator(plan, plan.looks)


def test_the_runs_of_each_plan():
    assert describe_plans(named_plan("ABCDEFGHI")).splitlines() == [
        "The study's size for each choice of seeds:",
        "  seeds: 3       27 runs",
        "  seeds: 5       45 runs",
        "  seeds: auto    27 to 360 runs",
        "  seeds: screen  13 runs, then 3 more each for the base and any variant that stands out",
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("in_process")
def test_a_tuned_screen_is_swept_resumed_and_read_back(shop):
    tune = {"args.lr": [0.01, 0.1], "by": "val_accuracy", "seeds": 1}
    shop.plan("big", "moves", seeds="screen", tune=tune)
    assert "seeds: screen  7 runs, then 3 more each" in shop.sweep_here("dry_run=true")
    shop.sweep_here("only.seeds=[0,1,2]")
    folder = run_sweep(*shop.arguments())
    effects = pd.read_csv(folder / "effects.csv")
    assert effects["verdict"].tolist() == ["helps", "open"]
    assert len(shop.calls()) == len(set(shop.calls())) == 6 + 8 + 4 + 1
    report = (folder / "report.md").read_text()
    assert "One run did not stand out for moves. The screen catches an effect of ±" in report
    for source in ([], [f"source={folder}"], ["source=mlflow"]):
        results = load_results(*shop.arguments(*source))
        assert estimate_effects(results.plan, results.runs)["doubt"].tolist() == [
            "",
            "screened out",
        ]
    again = make_report(f"source={folder}", f"out={shop.outside / 'again'}")
    # A report's folder does not say where its runs lie.
    assert (again / "report.md").read_text() == report.replace(f" results_dir={folder.parent}", "")
