"""The rule for a loop of proposals, on made-up scores."""

import importlib.util
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ablate.study.revisions.proposals import (
    Call,
    Screening,
    first_seed,
    gains_of,
    is_hopeless,
    noise_of,
    screening_seed,
)

PATH = Path(__file__).parents[3] / "benchmarks" / "proposals.py"


@pytest.fixture(scope="module")
def loop():
    spec = importlib.util.spec_from_file_location("loop_of_proposals", PATH)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def calls(*gains, settings="task"):
    return [Call(base="b", first_seed=0, gains={settings: [list(each)]}) for each in gains]


def test_the_noise_is_that_of_the_gains_whatever_their_means():
    random = np.random.default_rng(0)

    def estimate():
        gains = (random.normal(random.normal(0, 50), 0.3, random.integers(1, 7)) for _ in range(30))
        return noise_of(calls(*gains), "task")

    assert np.mean([estimate() for _ in range(100)]) == pytest.approx(0.3, rel=0.05)


def test_one_erratic_proposal_or_an_old_one_hardly_moves_the_noise():
    random = np.random.default_rng(0)
    usual = calls(*random.normal(0, 1, (20, 4)))
    erratic = calls(random.normal(0, 1000, 4))
    assert noise_of(usual + erratic, "task") < 1.2 * noise_of(usual, "task")
    assert noise_of(erratic * 50 + usual, "task") == noise_of(usual, "task")


def test_the_noise_is_unknown_from_single_runs_or_other_settings():
    assert noise_of(calls([1], [5], [-3], [9], [2], [1, 4]), "task") == 0
    assert noise_of(calls([1, 4, 2, 8, 3], settings="other"), "task") == 0


@pytest.mark.parametrize(
    ("gains", "noise", "most_seeds", "expected"),
    [
        ([], 1, 12, False),
        ([-0.1], 0, 12, True),
        ([0.0], 0, 12, True),
        ([0.1], 0, 12, False),
        ([0.6], 1, 12, True),
        ([0.8], 1, 12, False),
        ([0.8] * 4, 1, 12, True),
        ([0.8] * 4, 1, 40, False),
        ([3, -2], 1, 12, True),
    ],
)
def test_a_gain_that_the_seeds_could_not_show_is_hopeless(gains, noise, most_seeds, expected):
    assert is_hopeless(gains, noise, most_seeds) is expected


def test_each_base_has_seeds_of_its_own_and_keeps_them():
    history = [Call(base="unscreened", first_seed=None, gains={})]
    for base in "abcab":
        history.append(Call(base=base, first_seed=first_seed(history, base), gains={}))
    a, b, c, *again = (call.first_seed for call in history[1:])
    assert (a, again) == (0, [a, b])
    assert a + 1000 <= screening_seed(a) < b < screening_seed(b) < c


def test_a_gain_has_the_sign_of_the_metrics_direction(loop):
    world = loop.World(np.random.default_rng(0), 0)
    base, idea = loop.Code(world, 0), loop.Code(world, 50)
    scores = loop.scores_of(base, idea, range(2))
    expected = [idea.score(seed) - base.score(seed) for seed in range(2)]
    assert gains_of([scores], loop.TASK, loop.IDEA, loop.BASE) == expected
    lower = replace(scores, lower_is_better=True)
    assert gains_of([lower], loop.TASK, loop.IDEA, loop.BASE) == [-gain for gain in expected]


def test_runs_that_exist_are_not_thrown_away_for_a_poor_first_one(loop):
    world = loop.World(np.random.default_rng(0), 0)
    poor = [loop.scores_of(loop.Code(world, 0), loop.Code(world, -50), range(1))]
    screening = Screening(loop.BASE, [loop.IDEA], loop.LOOKS, {loop.TASK: 0.0})
    while screening.extend(poor, [], lambda _, seeds: seeds <= 1):
        pass
    assert (screening.seeds, screening.dropped) == ({loop.IDEA: 1}, [loop.IDEA])


def test_no_run_that_selected_a_proposal_is_its_evidence_or_serves_the_next_base(loop, monkeypatch):
    world, history, judged = loop.World(np.random.default_rng(0), 0), [], []
    test = loop.planned_effects
    monkeypatch.setattr(loop, "planned_effects", lambda p, s: judged.append(s.seeds) or test(p, s))
    first, poor, good, better = (loop.Code(world, quality) for quality in (0, -50, 50, 100))

    assert not loop.compare(first, poor, history)
    [screen] = {seed for _, seed in world.runs}
    assert len(world.runs) == 2
    assert loop.compare(first, good, history)
    assert screen not in np.concatenate(judged)
    selected_on = {seed for _, seed in world.runs}
    judged.clear()
    assert loop.compare(good, better, history)
    assert selected_on.isdisjoint(np.concatenate(judged))


@pytest.mark.parametrize("luck", [0, 3])
def test_a_loop_keeps_real_gains_at_two_runs_a_proposal(loop, luck):
    figures = loop.measure(40, luck=luck)
    ours, greedy = figures["screened"], figures["greedy"]
    assert ours["of those, no gain (%)"] <= 5 < 40 < greedy["of those, no gain (%)"]
    assert ours["total gain (SD)"] >= 0.9 * greedy["total gain (SD)"]
    assert ours["runs"] <= 2 * loop.PROPOSALS
