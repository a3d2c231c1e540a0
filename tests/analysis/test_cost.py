"""`task.x`, `task.at` and `task.window`, against curves whose values are known everywhere."""

import math

import numpy as np
import pytest

from ablate.analysis.study import analyse
from ablate.config.goal import Goal, judge, open_goal
from ablate.errors import InputError
from ablate.report.formats.terminal import summary_text
from ablate.report.prose.alerts import alerts
from tests.support.open_ended import logged, script_plan

TOKENS_PER_STEP = {"base": 100, "big": 250}


def rows(loss, steps=range(1, 11), per_step=100):
    return [{"step": n, "tokens": n * per_step, "val_loss": loss(n * per_step)} for n in steps]


def goal(threshold=None, **keys):
    return open_goal("val_loss", "min", threshold, **keys)


def study(log, seeds=3, **keys):
    return logged(script_plan(["base", "big"], seeds, tasks={"lm": goal(**keys)}), log)


def one_curve(variant, seed):
    """Both variants follow one line in tokens, but for their noise. `big` gets further along it."""
    tokens = {step: step * TOKENS_PER_STEP[variant] for step in range(1, 11)}
    noise = np.random.default_rng([seed, len(variant)]).normal(0, 0.002)
    loss = {step: 5 - seen / 1000 + noise for step, seen in tokens.items()}
    return {"val_loss": loss, "tokens": tokens, "acc": {n: at / 1e4 for n, at in tokens.items()}}


def headlines(results):
    return [alert.headline for alert in alerts(analyse(results))]


def test_a_point_and_a_window_agree_with_numpy_on_uneven_curves():
    random = np.random.default_rng(0)
    for _ in range(30):
        places, values = np.cumsum(random.uniform(1, 9, 40)) * 1e18, random.normal(size=40)
        curve = [{"step": n, "flops": places[n], "val_loss": values[n]} for n in range(40)]
        at = random.uniform(places[20], places[-1])
        fine = np.interp(np.linspace(0.7 * at, at, 20_001), places, values)
        expected = {
            None: np.interp(at, places, values),
            0.3: fine.mean(),
            7: values[places <= at][-7:].mean(),
        }
        for window, value in expected.items():
            final = judge(curve, goal(x="flops", at=at, window=window)).final
            assert final == pytest.approx(value, abs=2e-4 if window == 0.3 else 1e-12)


def test_a_window_holds_runs_that_are_evaluated_at_other_places_to_one_stretch():
    scoring = goal(x="tokens", at=1000, window=0.4)
    finals = [judge(rows(lambda at: at, per_step=size), scoring).final for size in (100, 270)]
    assert finals == pytest.approx([800, 800])


def test_a_cost_that_is_logged_at_other_steps_is_joined_by_its_step():
    costs = [{"step": step, "tokens": 10 * step} for step in (0, 7, 33)]
    evaluations = [{"step": 10, "val_loss": 4.0}, {"step": 20, "val_loss": 2.0}]
    curve = sorted([*costs, *evaluations], key=lambda row: row["step"])
    assert judge(curve, goal(x="tokens", at=175)).final == pytest.approx(2.5)


def test_best_values_areas_and_selection_stop_at_the_point():
    places, losses = (100, 200, 600, 1000), (8.0, 2.0, 4.0, 1.0)
    curve = [
        {"step": n, "tokens": at, "val_loss": loss, "dev_error": loss}
        for n, (at, loss) in enumerate(zip(places, losses, strict=True), start=1)
    ]
    assert judge(curve, goal(x="tokens", at=900, score="best")).score == 2
    assert judge(curve, goal(x="tokens", at=900, select="dev_error")).final == 2
    area = (100 * math.log(8) + 100 * math.log(2) + 200 * math.log(3)) / 400
    assert judge(curve, goal(x="tokens", at=400, score="area")).score == pytest.approx(area)


def test_a_run_that_diverges_after_the_point_is_scored_and_one_before_it_is_lost():
    curve = rows(lambda at: at / 100 if at <= 500 else math.nan)
    assert judge(curve, goal(x="tokens", at=450))[:4] == ("unsolved", 10, None, 4.5)
    assert judge(curve, goal(x="tokens", at=550)).outcome == "diverged"


def test_the_keys_never_move_the_end_of_a_run_of_our_loop():
    plain = Goal(metric="val_loss", direction="min", threshold=None, budget=10, eval_every=1)
    scoring = plain.model_copy(update={"x": "tokens", "at": 250, "window": 2})
    curve = rows(lambda at: at)
    assert judge(curve[:9], scoring).outcome == "missing"
    assert judge(curve, scoring)[:4] == ("unsolved", 10, None, 150)


def test_a_gain_that_is_only_more_tokens_is_said_first_and_goes_with_the_offered_line():
    unfair = study(one_curve, x="tokens")
    assert analyse(unfair).answered[0].verdict.ruling == "helps"
    text = " ".join(summary_text(unfair).split())
    assert text.startswith("The variants end at different points.")
    assert "base at 1,000 tokens and big at 2,500 tokens" in text
    assert "add task.at=1000." in text

    fair = analyse(study(one_curve, x="tokens", at=1000))
    assert not alerts(fair)
    assert fair.answered[0].verdict.ruling == "open"
    assert fair.results.runs["final"].tolist() == pytest.approx([4] * 6, abs=0.01)
    assert fair.also("big", "lm", "acc") == pytest.approx([0.1] * 3)
    (halfway,) = fair.rechecks
    assert halfway.goals["lm"].at == 500


def test_halfway_is_half_of_the_cost_and_not_of_the_steps():
    def log(variant, seed):
        tokens = {step: step**2 for step in range(1, 11)}
        gain = {step: step * (variant == "big") + seed for step in tokens}
        return {"val_loss": gain, "tokens": tokens}

    (halfway,) = analyse(study(log, x="tokens")).rechecks
    assert [effect.size for effect in halfway.effects.values()] == [7]


def test_halfway_does_without_a_loss_that_is_logged_only_at_the_end():
    results = study(lambda variant, seed: one_curve(variant, seed) | {"train_loss": {10: 1.0}})
    (halfway,) = analyse(results).rechecks
    assert [e.size for e in halfway.effects.values()] == pytest.approx([-0.75], abs=0.01)


def test_a_threshold_counts_the_cost_to_solve_up_to_the_point():
    def means(**keys):
        summaries = analyse(study(one_curve, x="tokens", threshold=4.35, **keys)).summaries
        return [(each.solved, each.mean_capped_steps) for each in summaries]

    assert means() == [(3, 700), (3, 750)]
    assert means(at=720) == [(3, 700), (0, 720)]


@pytest.mark.parametrize(
    ("keys", "tokens", "message"),
    [
        ({"at": 1500}, None, r"base on lm, seed 0: it ends at 1,000 tokens.*task.at=1000 or less"),
        ({"at": 150}, None, "big on lm, seed 0: its first val_loss is at 250 tokens"),
        ({"window": 11}, None, "needs more values of val_loss than its 10"),
        ({}, lambda step: step % 4, "tokens falls from 3 to 0 at step 4"),
        ({}, lambda step: 512, "does not rise from 0"),
        ({}, lambda step: 1.7e9 + step, "does not rise from 0"),
    ],
)
def test_what_the_axis_cannot_score_is_refused(keys, tokens, message):
    def log(variant, seed):
        own = {"tokens": {step: tokens(step) for step in range(1, 11)}} if tokens else {}
        return one_curve(variant, seed) | own

    with pytest.raises(InputError, match=message):
        study(log, x="tokens", **keys)


def test_jitter_is_said_only_where_it_is_most_of_the_noise():
    def log(jitter, luck):
        def curves(variant, seed):
            random = np.random.default_rng([seed, len(variant)])
            values = 10 / np.arange(1, 101) + random.normal(0, luck) + random.normal(0, jitter, 100)
            return {"val_loss": dict(enumerate(values, start=1))}

        return curves

    (alert,) = alerts(analyse(study(log(1, 0.1), 5)))
    assert alert.headline == "The last value is mostly jitter."
    assert "add task.window=0.1." in alert.text
    assert not headlines(study(log(1, 0.1), 5, window=0.1))
    assert not headlines(study(log(0.1, 1), 5))
    assert not headlines(study(log(0, 1e-9), 5))  # The curve bends by more than the seeds differ.
