"""The comparison is the one meant: in its lengths, its levels, and what else differs."""

from dataclasses import replace

import pytest

from ablate.analysis.study import Analysis
from ablate.config.goal import judge, open_goal
from ablate.config.plan import SWITCH_LEVELS, Ladder, Variant
from ablate.report.prose import answer
from tests.report.designs import ACCURACY, design_plan, page, trained
from tests.support.open_ended import METRIC, learning, logged, script_plan, with_columns


@pytest.mark.parametrize(
    ("values", "first", "solved_step"),
    [
        ([0.1, 0.5, 0.9], 1, 3),
        ([0.1, 0.9, 0.95], 1, 2),
        ([0.9], 1, 1),
        ([0.9, 0.5, 0.9], 1, None),  # It does not stop at the target, so that may be luck.
        ([0.1, 0.9, 0.9, 0.9, 0.9], 0, 2),
    ],
)
def test_a_run_that_ends_at_the_target_has_solved_it(values, first, solved_step):
    goal = open_goal("acc", "max", 0.9, unit="epoch")
    rows = [{"step": step, "acc": value} for step, value in enumerate(values, start=first)]
    assert judge(rows, goal).solved_step == solved_step


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(("needed", "ratio"), [(4, 2 / 4), (99, 2 / 10)])
def test_epochs_are_counted_as_done(first, needed, ratio):
    def log(variant, seed):
        done = {"A": needed, "B": 2}[variant]
        return {METRIC: {first + n: (n + 1 >= done) + seed / 99 for n in range(10)}}

    (effect,) = Analysis(logged(script_plan(["A", "B"], threshold=0.9), log)).effects
    assert effect.size == pytest.approx(ratio)


def test_halfway_is_half_of_each_runs_own_length():
    def log(variant, seed):
        batch = {"A": 1, "B": 2}[variant]
        gain = 0.01 * (variant == "B")
        return {METRIC: {t // batch: t + seed + gain for t in range(20, 201, 20)}}

    analysis = Analysis(logged(script_plan(["A", "B"], unit="step"), log))
    assert analysis.rechecks_of(analysis.effects[0])["the halfway point"].size == pytest.approx(
        0.01
    )


def crossed(gains):
    widths = [*gains]
    variants = [
        Variant(name=f"{width}-{on}", role="design", levels={"T": on, "width": width})
        for width in widths
        for on in SWITCH_LEVELS
    ]
    factors = {"T": SWITCH_LEVELS, "width": widths}
    plan = design_plan("factorial", "T", 4, variants=variants, factors=factors, reference="32-off")
    return trained(plan, {f"{width}-on": gain for width, gain in gains.items()})


def test_a_switch_is_compared_at_each_level_and_a_reversal_is_named():
    results = crossed({"32": 0.05, "64": -0.1, "128": -0.16})
    effects = {effect.contrast.name: effect for effect in Analysis(results).effects}
    sizes = [effects[name].size for name in ("T", "T with width 32", "T with width 128")]
    assert sizes == pytest.approx([-0.07, 0.05, -0.16], abs=0.005)
    rows = [row.name for row in answer.rows(Analysis(results))]
    assert rows == ["T", "width (64 vs 32)", "width (128 vs 32)"]
    text = page(results)
    assert "helps where width is 32, and hurts where width is 64" in text
    assert "T reverses with width:" in text and "Some combinations" not in text


def test_a_switch_that_helps_at_every_level_has_no_condition():
    results = crossed({"32": 0.05, "64": 0.1, "128": 0.16})
    assert not Analysis(results).effects[0].where and "T at each width:" in page(results)


def test_a_ladder_without_a_threshold_says_nothing_of_solving():
    ladder = Ladder(label="width", rungs={"small": 32, "large": 64})
    plan = design_plan("factorial", "A", tasks=ladder.rungs, ladder=ladder)
    text = page(trained(plan, {}))
    assert "None/" not in text and "solved" not in text


def test_a_margin_in_points_makes_no_share_negligible():
    plan = design_plan("factorial", "A", goal=ACCURACY, within={"digits": 1})
    results = trained(plan, {})
    assert Analysis(results).effects[0].verdict.ruling == "open"
    assert "For a point, give 0.01." in page(results)


@pytest.fixture(scope="module")
def gain():
    plan = script_plan(["A", "B"])
    return logged(plan, lambda v, seed: {METRIC: learning(v, seed, gain=0.1 * (v == "B"))})


@pytest.mark.parametrize("column", ["libraries", "versions"])
@pytest.mark.parametrize(
    ("used", "mixed"),
    [
        (lambda v, seed: f"numpy 2.0, scorer {v}", ("scorer",)),
        (lambda v, seed: f"scorer {(v, seed) == ('B', 4)}", ("scorer",)),
        (lambda v, seed: f"scorer {seed > 2}", ()),
        (lambda v, seed: f"ablate {v}", ()),
        (lambda v, seed: "numpy 2.0" + f", timm {seed}" * (v == "B"), ()),
    ],
)
def test_sides_that_differ_in_a_library_get_no_verdict(gain, column, used, mixed):
    (effect,) = Analysis(with_columns(gain, **{column: used})).effects
    assert effect.mixed_libraries == mixed
    assert effect.verdict.ruling == ("not estimable" if mixed else "helps")


def test_a_study_may_compare_versions_on_purpose(gain):
    plan = gain.plan.model_copy(update={"libraries_may_differ": ["scorer"]})
    results = with_columns(replace(gain, plan=plan), libraries=lambda v, seed: f"scorer {v}")
    assert Analysis(results).effects[0].verdict.ruling == "helps"


def test_a_stored_warning_opens_the_report(gain):
    doubt = "Its predictions may depend on the targets."
    results = with_columns(gain, warnings=lambda v, seed: doubt * (v == "B"))
    opening = page(results).split("## Answer")[0]
    assert opening.count(doubt) == 1 and "This concerns B (seeds 0 to 4)." in opening
    assert answer.brief(Analysis(results))[0] == doubt


@pytest.mark.parametrize(("metric", "is_told"), [("val_accuracy", True), ("test_accuracy", False)])
def test_a_checkpoint_chosen_on_the_scored_data_opens_the_report(metric, is_told):
    goal = open_goal(metric, "max", select="val_loss")
    plan = script_plan(["A", "B"], tasks={"digits": goal})
    results = logged(plan, lambda *run: {metric: learning(*run), "val_loss": learning(run)})
    assert ("noise flatters" in page(results).split("## Answer")[0]) == is_told
