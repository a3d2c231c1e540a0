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
    assert [each[: len(warning)] for each in said] == [warning] * bool(warning)
