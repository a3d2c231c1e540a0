import pytest

from ablate.analysis import summarise
from ablate.analysis.repeats import Repeats
from ablate.analysis.summary import all_summaries, ladder_results
from ablate.config.plan import Ladder
from tests.support.simulation import TO_SOLVE, named_plan, runs_from


def test_a_summary_counts_every_run_and_scores_no_missing_one():
    plan = named_plan(["A"], 6, TO_SOLVE.model_copy(update={"worst": 1.0}))
    steps = [500, 1000, 1500, 9000, "diverged", "missing"]
    (row,) = summarise(plan, runs_from(plan, lambda v, seed: steps[seed])).to_dict("records")
    expected = {
        "finished": 5,
        "missing": 1,
        "diverged": 1,
        "solved": 3,
        "solved_low": 0.1466,
        "solved_high": 0.9473,
        "median_steps": 1500,
        "mean_capped_steps": 2200,
        "final_mean": (0.4 + 1.0) / 5,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("climb", "highest", "has_gaps", "is_open"),
    [
        (["ssss", "sssu", "ssuu"], 10, False, False),  # half is not most
        (["suuu", "ssss", "uuuu"], 10, True, False),
        (["ssss", "ssmm", "uumm"], 5, False, True),
        (["uuuu", "uuuu", "uumm"], None, False, False),
    ],
)
def test_highest_rung_solved_by_most_seeds(climb, highest, has_gaps, is_open):
    rungs = {"short": 5, "middle": 10, "long": 20}
    plan = named_plan(["A"], 4, tasks=dict.fromkeys(rungs, TO_SOLVE))
    outcomes = {"s": 100, "u": "unsolved", "m": "missing"}
    in_order = (outcomes[task[seed]] for seed in plan.seeds for task in climb)
    summaries = all_summaries(
        plan,
        runs_from(plan, lambda variant, seed: next(in_order)),
        dict.fromkeys(plan.tasks, Repeats()),
    )
    found = ladder_results(Ladder(label="lag", rungs=rungs), summaries)
    assert found == [("A", highest, has_gaps, is_open)]
