"""Designs for many switches, and the effects that they give."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from ablate.analysis import estimate_effects
from ablate.analysis.results.tables import Results
from ablate.analysis.study import Analysis
from ablate.errors import InputError
from ablate.study.design import fraction
from tests.support.bench import Bench
from tests.support.simulation import centred_noise, runs_from


@pytest.fixture
def plan_of(tmp_path):
    def plan_of(design, switches, **keys):
        named = {name: {f"args.{name}": True} for name in switches}
        bench.write(design=design, switches=named, seeds=5, **keys)
        return bench.grid().plan

    with Bench(tmp_path) as bench:
        yield plan_of


def planted(plan, gains):
    """A key such as "AB" applies when both are on."""
    noise = centred_noise(plan, 0.01)
    on = {v.name: {k for k, at in v.levels.items() if at == "on"} for v in plan.variants}
    return runs_from(
        plan,
        lambda v, seed: sum(g for key, g in gains.items() if set(key) <= on[v]) + noise(v, seed),
    )


@pytest.mark.parametrize(
    ("switches", "size"), [(1, 2), (3, 8), (4, 8), (5, 16), (8, 16), (9, 32), (16, 32), (17, 64)]
)
def test_a_fraction_keeps_main_effects_clear_of_each_other_and_of_all_pairs(switches, size):
    codes = 2 * np.array(fraction(switches)) - 1
    assert len(np.unique(codes, axis=0)) == len(codes) == size
    assert codes[0].max() == -1 and codes[-1].min() == 1
    assert (codes.T @ codes == size * np.eye(switches)).all()
    for first, second in combinations(codes.T, 2):
        assert not ((first * second) @ codes).any()


def test_a_fraction_gives_a_regressions_main_effects_and_names_what_it_confounds(plan_of):
    plan = plan_of("fractional", "ABCDEFGH")
    assert (len(plan.variants), plan.variants[-1].name) == (16, "Toy-ABCDEFGH")
    runs = planted(plan, {"A": 1, "CD": 2})
    effects = estimate_effects(plan, runs).set_index("effect")
    codes = pd.DataFrame(
        {f"x{s}": runs["variant"].str[4:].str.contains(s) - 0.5 for s in "ABCDEFGH"}
    )
    fitted = smf.ols("y ~ " + " + ".join(codes), codes.assign(y=runs["final"])).fit().params
    assert effects["difference"].iloc[:8].tolist() == pytest.approx(fitted.iloc[1:].tolist())

    interactions = effects[effects["family"] == "interaction"]
    sums = [{name, *others.split("; ")} for name, others in interactions["confounded_with"].items()]
    assert sorted(map(len, sums)) == [4] * 7 and len(set().union(*sums)) == 28
    assert ["C x D" in each for each in sums] == (interactions["verdict"] == "helps").tolist()
    for name, others in effects["confounded_with"].items():
        for other in filter(None, others.split("; ")):
            columns = codes[[f"x{s}" for s in f"{name} x {other}".split(" x ")]]
            assert columns.prod(axis=1).nunique() == 1
    assert effects.loc["A", "confounded_with"].count(";") == 6


def test_a_fraction_takes_two_levels(plan_of):
    with pytest.raises(InputError, match="two levels of each factor, and size has 3"):
        plan_of("fractional", "AB", factors={"size": [1, 2, 3]})


@pytest.mark.parametrize(
    ("design", "names", "sizes"),
    [
        ("cumulative", ["Toy", "Toy-A", "Toy-AB", "Toy-ABC"], [1, 2, -1]),
        ("add_one", ["Toy", "Toy-A", "Toy-B", "Toy-C"], [1, 0, -1]),
        ("leave_one_out", ["Toy-ABC", "Toy-BC", "Toy-AC", "Toy-AB"], [3, 2, -1]),
    ],
)
def test_each_design_answers_for_each_switch_on_against_off(plan_of, design, names, sizes):
    plan = plan_of(design, "ABC", within=0.1)
    assert [variant.name for variant in plan.variants] == names
    runs = planted(plan, {"A": 1, "AB": 2, "C": -1})
    (answers,) = Analysis(
        Results(plan, runs.assign(steps=1), pd.DataFrame(), pd.DataFrame())
    ).answers.values()
    assert [question.name for question, _ in answers] == ["A", "B", "C"]
    assert [effect.size for _, effect in answers] == pytest.approx(sizes, abs=0.03)
    verdicts = [{1: "helps", 0: "negligible", -1: "hurts"}[np.sign(size)] for size in sizes]
    assert [effect.verdict.ruling for _, effect in answers] == verdicts


def test_a_later_step_may_change_what_an_earlier_one_set(tmp_path):
    with Bench(tmp_path) as bench:
        steps = {"wide": {"args.width": 2}, "wider": {"args.width": 4}}
        bench.write(design="cumulative", switches=steps, seeds=1)
        assert [job.config.args.get("width") for job in bench.jobs()] == [None, 2, 4]
