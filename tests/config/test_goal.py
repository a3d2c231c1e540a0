import math

import numpy as np
import pytest

from ablate.config.goal import judge, open_goal
from ablate.config.metrics import direction_of
from tests.support.simulation import BY_FINAL, TO_SOLVE

GOAL = TO_SOLVE.model_copy(update={"budget": 600})


def rows(*errors):
    return [{"step": 100 * n, "error": e, "loss": e} for n, e in enumerate(errors, start=1)]


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([1, 0.01, 0, 0, 1, 1], ("solved", 400, 200)),
        ([0, 0, 1, 0, 0, 0], ("solved", 600, 400)),
        ([1, 1, 1, 1, 0, 0], ("unsolved", 600, None)),
        ([1, 1, 1, 1, 0, 0, 0], ("unsolved", 600, None)),
        ([1, 0, 0], ("missing", 300, None)),
        ([], ("missing", 0, None)),
        ([1, math.nan, 0, 0, 0], ("diverged", 200, None)),
        ([1, math.inf], ("diverged", 200, None)),
        ([0, 0, 0, math.nan], ("solved", 300, 100)),
        ([1] * 6 + [math.nan], ("unsolved", 600, None)),
    ],
)
def test_outcome_steps_and_solved_step(errors, expected):
    assert judge(rows(*errors), GOAL)[:3] == expected


def test_a_metric_to_maximise():
    goal = GOAL.model_copy(update={"direction": "max", "threshold": 0.9})
    assert judge(rows(0, 0, 0, 0.9, 1, 0.95), goal)[:4] == ("solved", 600, 400, 0.95)


def test_a_study_that_trains_on_needs_the_whole_curve():
    goal = GOAL.model_copy(update={"stop_when_solved": False})
    assert judge(rows(0, 0, 0, 1, 1, 0.5), goal)[:4] == ("solved", 600, 100, 0.5)
    assert judge(rows(0, 0, 0, 1), goal).outcome == "missing"


def test_a_last_evaluation_off_the_grid_is_final_and_solves_nothing():
    goal = GOAL.model_copy(update={"budget": 350})
    curve = [*rows(1, 0, 0), {"step": 350, "error": 0.005}]
    assert judge(curve, goal)[:4] == ("unsolved", 350, None, 0.005)


def test_a_goal_with_no_threshold_takes_the_value_at_the_budget():
    assert judge(rows(0, 0, 0, 7, 3), BY_FINAL)[:4] == ("unsolved", 400, None, 7)


@pytest.mark.parametrize(
    ("changes", "errors", "score"),
    [
        ({"score": "best"}, (3, 1, 4, 2, 0), 1),
        ({"score": "best", "direction": "max"}, (3, 1, 4, 2, 9), 4),
        ({"score": "area"}, (1, 10, 100, 1000), 1.5 * math.log(10)),
        ({"score": "area"}, (1, 1, 1, 0), math.log(1e-9) / 4),
        ({"score": "area"}, (1, 1, 1, -1), math.nan),
        ({"score": "area", "direction": "max"}, (1, 2, 3, 6), 3),
        # Solved at the fourth of six evaluations, and no better for passing the threshold.
        (
            {"score": "area", "threshold": 0.1, "budget": 600},
            (1, 0, 0.01, 0),
            math.log(0.1) * 5 / 6,
        ),
    ],
)
def test_the_best_and_the_area_of_a_curve(changes, errors, score):
    judgement = judge(rows(*errors), BY_FINAL.model_copy(update=changes))
    assert judgement.score == pytest.approx(score, nan_ok=True)


def test_an_area_weighs_each_value_by_the_steps_that_it_stands_for():
    steps, values = [10, 20, 30, 40, 500, 1000], [1, 2, 3, 4, 50, 70]
    curve = [{"step": step, "return": value} for step, value in zip(steps, values, strict=True)]
    step_by_step = np.repeat(values, np.diff([0, *steps]))
    judgement = judge(curve, open_goal("return", "max", score="area"))
    assert judgement.score == pytest.approx(step_by_step.mean())


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        ("min", "val_loss train/loss_epoch top1_error testErr bit_error WER error_rate val_rmse"),
        ("max", "Acc@1 eval_f1_macro rollout/ep_rew_mean metrics/mAP50-95(B) top5 rougeL r2_score"),
        (None, "depth_map_l1 error_recovery_rate neg_log_loss reward_std loss_scale score"),
        (None, "attack_accuracy discriminator_loss acc_drop map_size return_time win_loss 精度"),
    ],
)
def test_only_a_name_that_can_mean_nothing_else_gives_a_direction(direction, names):
    assert {name: direction_of(name) for name in names.split()} == dict.fromkeys(
        names.split(), direction
    )
