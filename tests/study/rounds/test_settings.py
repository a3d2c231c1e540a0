"""The keys `seeds`, `within` and `tune` of a study file."""

import re

import pytest
from scipy.stats import qmc

from ablate.config.options import SWEEP_OPTIONS
from ablate.errors import InputError
from ablate.study.request import read_request
from ablate.study.rounds import Rounds

RATES = {"args.lr": [0.001, 0.01], "by": "val_accuracy"}


def course_of(lab, *overrides):
    return Rounds(read_request(lab.arguments(*overrides), SWEEP_OPTIONS))


@pytest.mark.parametrize(
    ("seeds", "overrides", "first", "at"),
    [
        ("auto", [], 0, 40),
        ("Auto", ["study.seeds.max=10"], 0, 10),
        (5, ["study.seeds=auto", "study.seeds.first=100"], 100, 40),
        ({"max": 12}, [], 0, 12),
    ],
)
def test_ways_to_ask_for_automatic_seeds(shop, seeds, overrides, first, at):
    shop.plan("big", seeds=seeds)
    plan = shop.grid(*overrides).plan
    assert (plan.seeds, plan.looks.at[-1]) == (list(range(first, first + at)), at)


@pytest.mark.parametrize(
    "keys", [{"within": 0.01}, {"seeds": {"within": 0.01}}, {"within": {"accuracy": 0.01}}]
)
def test_ways_to_give_a_margin(shop, keys):
    shop.plan("big", **keys)
    assert shop.grid().plan.within == {"accuracy": 0.01}


def test_lists_are_crossed_and_every_variant_gets_the_same_trials_on_other_seeds(shop):
    shop.plan("big", seeds=[0, 1_000_000], tune=RATES | {"args": {"fail": [7, 8]}})
    runs = [(spec.config.args.get("big"), spec) for spec in course_of(shop).trials]
    for big in (None, True):
        tried = {(c.config.args["lr"], c.config.args["fail"], c.seed) for b, c in runs if b == big}
        seeds = (1_000_001, 1_000_002)
        assert tried == {(lr, f, s) for lr in (0.001, 0.01) for f in (7, 8) for s in seeds}


def test_a_range_is_drawn_by_halton_and_more_trials_extend_fewer(shop):
    ranges = {"args.lr": {"log": [1e-4, 1e-1]}, "args.fail": {"linear": [0, 90], "whole": True}}
    shop.plan("big", tune=RATES | ranges | {"trials": 8})
    trials = shop.grid().plan.tuning.trials
    points = qmc.Halton(2, scramble=False).random(9)[1:]
    assert [t["args.lr"] for t in trials] == pytest.approx(10 ** (3 * points[:, 0] - 4), rel=5e-3)
    assert [t["args.fail"] for t in trials] == [30, 60, 10, 40, 70, 20, 50, 80]
    assert shop.grid("study.tune.trials=4").plan.tuning.trials == trials[:4]


def test_a_narrow_range_keeps_its_trials_apart_and_inside_it(shop):
    shop.plan("big", tune=RATES | {"args.lr": {"linear": [0.999, 0.9999]}, "trials": 3})
    tried = [trial["args.lr"] for trial in shop.grid().plan.tuning.trials]
    assert tried == pytest.approx([0.99945, 0.999225, 0.999675], abs=1e-9)


def test_a_label_that_matches_nothing_is_named(shop, capsys):
    shop.plan("big", labels={"switches": {"bg": "Big"}, "metrics": {"accuracy": "Top-1"}})
    course_of(shop)
    said = " ".join("".join(capsys.readouterr()).split())
    assert said == (
        "labels.switches: the study has no bg, so its label is not used. Did you mean big?"
    )


@pytest.mark.parametrize(
    ("design", "remark"),
    [("fractional", "leaves part of the fraction"), ("add_one", "removes Toy, which the rest")],
)
def test_comparisons_that_an_exclusion_costs_are_named(shop, design, remark):
    tasks = {"one": {"args.lr": 1}, "two": {"args.lr": 2}}
    exclude = [{"variant": "Toy", "task": "two"}]
    shop.plan("big", "small", "idle", "moves", design=design, tasks=tasks, exclude=exclude)
    (said,) = (each for each in shop.grid().plan.remarks if "exclude" in each)
    assert said.startswith(f"On two, `exclude` {remark}")


def test_the_command_line_can_change_what_is_tried(shop):
    shop.plan("big", tune=RATES)
    trials = shop.grid("study.tune.args.lr=[1,2]").plan.tuning.trials
    assert trials == [{"args.lr": 1}, {"args.lr": 2}]
    assert shop.grid("~study.tune").plan.tuning is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seeds": "many"}, "a list such as .0, 1, 2., auto or screen"),
        ({"seeds": {"max": 2}}, "seeds.max cannot be 2"),
        ({"seeds": {"hour": 2}}, "no setting seeds.hour. Did you mean hours"),
        ({"seeds": {"compare": "bg"}, "tune": RATES}, "no comparison bg. Did you mean big"),
        ({"seeds": "auto", "switches": {}}, "no comparison to settle"),
        ({"within": "1%"}, "give a number above 0"),
        ({"within": {"acuracy": 0.1}}, "Did you mean accuracy"),
        ({"within": 0.1, "seeds": {"within": 0.2}}, "differ. Remove one"),
        ({"tune": RATES | {"by": "accuracy"}}, "would flatter the test score"),
        ({"tune": RATES | {"by": "Accuracy"}}, "would flatter the test score"),
        ({"tune": {"lr": [1, 2], "by": "val_accuracy"}}, "to the function, write args.lr"),
        ({"tune": RATES | {"args.lr": "1e-3, 1e-2"}}, "tune.args.lr cannot be '1e-3, 1e-2'"),
        ({"tune": RATES | {"seeds": [-1]}}, "tune.seeds lists whole numbers"),
        ({"tune": RATES | {"by": "Test/Loss"}}, "would flatter the test score"),
        ({"tune": {"args.lr": [1, 2]}}, "Set tune.by, such as val_accuracy"),
        ({"tune": RATES | {"by": "val_score"}}, "Add study.tune.direction=max"),
        ({"tune": RATES | {"seeds": [1, 9]}}, "the study also uses seed 1"),
        ({"tune": RATES | {"seeds": 0}}, "at least one seed"),
        ({"tune": RATES | {"trails": 4}}, "tune.trails is not one of by, direction, seeds"),
        ({"tune": RATES | {"args.lr": [1, 1]}}, "only one trial"),
        ({"tune": RATES | {"args.lr": {"log": [0, 1]}, "trials": 4}}, "log range is above 0"),
        ({"tune": RATES | {"args.lr": {"log": [1, 9]}}}, "Add `trials: 8`"),
        ({"tune": RATES | {"args.big": [True, False]}}, "so the switch big cannot set it"),
        ({"tune": RATES | {"seed": [1, 2]}}, "A study sets the seed"),
        ({"tune": RATES | {"args.seed": [1, 2]}}, "args.seed is a seed"),
        ({"tune": RATES | {"args.random-state": [1, 2]}}, "the best of several is luck"),
        ({"tune": RATES | {"task.worst": [1, 2]}}, "changes the worst"),
        ({"tune": RATES | {"args.lr": list(range(1001))}}, "limit of 1,000"),
        ({"tune": {"by": "val_accuracy"}}, "names no setting"),
        ({"tune": ["args.lr"]}, "map settings to their values"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(shop, keys, message):
    shop.plan("big", **keys)
    with pytest.raises(InputError, match=message):
        course_of(shop)


@pytest.mark.parametrize("place", [0, 1])
def test_tuning_by_the_scored_metric_is_refused_with_lines_to_paste(shop, place):
    shop.plan("big", tune={"args.lr": [1, 2]})
    with pytest.raises(InputError, match="would flatter the score") as refusal:
        course_of(shop, "task.metric=val_accuracy")
    pasted = re.findall(r"study\.tune\.\w+=\w+", str(refusal.value))[place]
    tuning = course_of(shop, "task.metric=val_accuracy", pasted).grid.plan.tuning
    assert tuning.tasks["val_accuracy"].by == ["train_loss", "val_accuracy"][place]


def test_a_tuned_setting_cannot_be_overridden(shop):
    shop.plan("big", tune=RATES)
    with pytest.raises(InputError, match=r"args\.lr is tuned, so the command line cannot"):
        course_of(shop, "args.lr=3")


@pytest.mark.parametrize("by", ["loss", "miss@1"])
def test_our_own_loop_measures_on_the_test_data_unless_a_name_says_otherwise(lab, by):
    lab.write(tune={"optimizer.lr": [0.1, 0.01], "by": by})
    with pytest.raises(InputError, match="would flatter the test score"):
        course_of(lab)


def test_a_margin_in_steps_is_a_factor(lab):
    lab.write(within=0.01)
    with pytest.raises(InputError, match="give a factor above 1"):
        lab.grid("task.threshold=0.1")
