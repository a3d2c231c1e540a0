"""Which trial is chosen, and what the report says of it."""

import pytest

from ablate.analysis.study import Analysis
from ablate.config.adaptive import TunedTask, Tuning
from ablate.report.tuning import tuning_warnings
from tests.support.simulation import BY_FINAL, named_plan, simulate


@pytest.mark.parametrize(
    ("outcomes", "rate", "warning"),
    [
        ([[3, 3], [2, 2], [0, None]], 2, ""),
        ([[3, 3], [2, 2], [1, 1]], 3, "The best lr is the lowest or the highest tried for A"),
        ([[1, 1], [0, 2], [3, 3]], 1, ""),
        ([[1, 1]] * 3, 1, "Every trial of A scored alike"),
        ([[None, None]] * 3, 1, "Every trial of A diverged"),
    ],
)
def test_the_choice_and_its_warning(outcomes, rate, warning):
    tuned = TunedTask(by="val_error", direction="min", reading="last", outcomes={"A": outcomes})
    tuning = Tuning(trials=[{"lr": n} for n in (1, 2, 3)], seeds=[8, 9], tasks={"copy": tuned})
    assert tuning.chosen("A", "copy") == {"lr": rate}
    said = [*tuning_warnings(Analysis(simulate(named_plan("A", 1, BY_FINAL, tuning=tuning), {})))]
    assert [each.text[: len(warning)] for each in said] == [warning] * bool(warning)


@pytest.mark.parametrize(
    ("setting", "outcomes", "safest"),
    [
        ("args.lr", [[0.5, 0.52], [0.9, 0.92], [0.91, 0.93]], 1),  # the lower of two alike
        ("args.lr", [[0.5, 0.52], [0.8, 0.82], [0.91, 0.93]], 2),  # a clear best
        ("args.lr", [[0.5, 0.51], [0.1, 0.9], [0.91, 0.92]], 2),  # A collapse is not noise.
        ("args.lr", [[0.5], [0.9], [0.91]], 2),  # One seed shows no noise.
        ("args.beta", [[0.9, 0.92], [0.91, 0.93], [None, 0.9]], 0),  # away from a divergence
        ("args.beta", [[0.5, 0.52], [0.89, 0.96], [0.91, 0.93]], 2),  # the better worst run
        ("args.lr", [[None, None]] * 3, 0),
    ],
)
def test_the_safer_of_trials_that_cannot_be_told_apart(setting, outcomes, safest):
    tuned = TunedTask(by="val", direction="max", reading="last", outcomes={"A": outcomes})
    trials = [{setting: value} for value in (0.01, 0.1, 0.9)]
    assert Tuning(trials=trials, seeds=[0, 1], tasks={"t": tuned}).safest("A", "t") == safest
