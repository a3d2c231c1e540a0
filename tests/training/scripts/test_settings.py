"""A script's study: its commands, its ids and its refusals."""

import argparse

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from ablate import InputError, run_sweep, train_run
from ablate.config.metrics import direction_of
from ablate.study.sweep import preflight
from ablate.training.scripts.settings import ScriptConfig, command


def ids(bench, *overrides):
    return [job.folder.run_id for job in bench.jobs(*overrides)]


def test_argparse_gets_back_the_values_of_the_study():
    args = {"lr": -1e-5, "norm": True, "bias": False, "sizes": [3, 4], "tag": "-a b", "-b": 7}
    words = command(ScriptConfig(script="train.py 'my data'", args=args | {"unset": None}))
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--lr", type=float)
    parser.add_argument("--norm", action="store_true")
    parser.add_argument("--bias", action="store_true")
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--tag")
    parser.add_argument("-b", type=int, dest="-b")
    assert words[:2] == ["python", "train.py"]
    assert vars(parser.parse_args(words[2:])) == args | {"data": "my data"}


def test_values_are_spelt_out():
    config = ScriptConfig(script="x", args={"a": True, "b": False, "c": 2}, args_style="values")
    assert command(config) == ["x", "--a=True", "--b=False", "--c=2"]


def test_hydra_gets_back_the_values_of_the_study():
    values = [True, None, 1e-5, 3, "3", "true", "a,b", "it's é", "a/b.c", "", [1, "x y", {"k": 2}]]
    args = {f"key{index}": value for index, value in enumerate(values)}
    _, *words = command(ScriptConfig(script="x", args=args, args_style="hydra"))
    parsed = [each.value() for each in OverridesParser.create().parse_overrides(words)]
    assert repr(parsed) == repr(values)


def test_a_hydra_group_and_its_options_stand_side_by_side(bench):
    args = {"model": "vit", "model.depth": 4, "+extra": 1, "optim": {"lr": 0.1, "decay": 0}}
    switches = {"D": {"args": {"model": {"depth": 8}}, "args.optim.lr": 0.5}}
    bench.write({"args": args, "args_style": "hydra"}, switches=switches, seeds=1)
    assert command(bench.jobs()[1].config)[2:] == [
        *("model=vit", "model.depth=8", "+extra=1", "optim.lr=0.5", "optim.decay=0")
    ]


def test_a_bare_factor_is_an_argument(bench):
    bench.write(switches={}, factors={"lr": [0.1, 0.2]}, seeds=[5])
    assert [command(job.config)[2:] for job in bench.jobs("args.batch-size=4")] == [
        ["--seed=5", "--batch-size=4", "--lr=0.1"],
        ["--seed=5", "--batch-size=4", "--lr=0.2"],
    ]


def test_an_id_covers_the_command_and_not_its_scoring_or_its_place(bench):
    bench.write({"args": {"seed": "${seed}", "out": "${run_dir}/out"}})
    before = ids(bench)
    assert len(set(before)) == 4
    assert command(bench.jobs()[0].config, "/here")[-1] == "--out=/here/out"
    for override in ("task.metric=loss", "read.file=a.csv", "results_dir=/x", "resume_args.r=1"):
        assert ids(bench, override) == before
    for override in ("args.lr=1", "env.A=1", "args_style=values", "outputs=[a]", "folder=.."):
        assert not set(ids(bench, override)) & set(before)
    assert ids(bench, "args.lr=1") != ids(bench, "args.lr=1.0")


@pytest.mark.parametrize(
    ("metric", "direction"),
    [
        *[(name, "min") for name in ("val_loss", "eval/loss", "top1Error", "RMSE", "bit_error")],
        *[(name, "max") for name in ("val_acc", "eval_f1", "rollout/ep_rew_mean", "m/mAP50(B)")],
        *[(name, None) for name in ("score", "neg_log_loss", "reward_loss", "acc_std", "across")],
    ],
)
def test_a_name_gives_the_direction_only_where_it_is_plain(metric, direction):
    assert direction_of(metric) == direction


def test_the_plan_states_a_direction_that_was_not_given(bench):
    assert bench.grid().plan.tasks["accuracy"].direction == "max"
    assert "Higher accuracy" in bench.grid().plan.remarks[0]
    assert bench.grid("task.direction=min").plan.remarks == []


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ({"task": None}, "Name the metric"),
        ({"task": {"metric": "score"}}, "task.direction=max"),
        ({"task": {"metrik": "loss"}}, "Did you mean metric"),
        ({"task": "copy"}, "ablate's own loop"),
        ({"train": {"steps": 5}}, "ablate's own loop"),
        ({"agrs": {"a": 1}}, "Did you mean args"),
        ({"args": ["--lr", 1]}, "args cannot be"),
        ({"args": {"lr": "???"}}, r"args\.lr"),
        ({"args_style": "click"}, "args_style cannot be"),
        ({"function": "train.main"}, "not both"),
        ({"script": None}, "Add `script`"),
        ({"script": "python train.py > log.txt"}, "no shell"),
        ({"script": "cd src && python train.py"}, "no shell"),
        ({"script": "A=1 python train.py"}, "under `env`"),
        ({"script": "python 'train.py"}, "no closing quotation"),
        ({"script": "python trian.py"}, "Cannot find trian.py"),
        ({"script": "python ../project/train.py"}, "Set `folder`"),
        ({"script": "pythn train.py"}, "no program pythn"),
        ({"script": "./train.py"}, None),
        ({"script": None, "function": "trian.main"}, "Cannot find trian.py"),
        ({"folder": "nowhere"}, "no folder"),
        ({"read": {"pattern": "("}}, "pattern"),
        ({"read": {"pattern": "a", "file": "b"}}, "not both"),
        ({"args": {"seed": "${seed}", "wide": True}}, "same settings"),
    ],
)
def test_a_bad_study_is_refused_before_anything_runs(bench, pool, base, message):
    bench.write(base, **({"tasks": ["copy"]} if message == "Add `script`" else {}))
    if message is None:
        assert preflight(pool, {"it": bench.jobs()[0]}, "here") == {}
        return
    with pytest.raises(InputError, match=message):
        preflight(pool, {job.label: job for job in bench.jobs()[:2]}, "here")
    assert not bench.results.exists()


def test_a_switch_that_changes_no_word_is_refused(bench):
    bench.write(switches={"W": {"args.wide": False}})
    with pytest.raises(InputError, match="same settings"):
        run_sweep(*bench.arguments())


def test_a_dry_run_prints_every_command_and_runs_none(bench, capsys):
    bench.write({"env": {"MODE": "a b"}})
    run_sweep(*bench.arguments("dry_run=true"))
    printed = capsys.readouterr().out
    for ending in ("--seed=0", "--seed=0 --wide", "--seed=1", "--seed=1 --wide"):
        assert f"MODE='a b' python train.py {ending}\n" in printed
    assert not bench.results.exists()


def test_a_single_run_points_to_a_study():
    with pytest.raises(InputError, match="runs in a study"):
        train_run("script=train.py")


@pytest.mark.parametrize(
    "base",
    [
        {"args": {"seed": "${seed}", "out": "runs/${seed}/a", "all": [1, "${seed}"]}},
        {"script": "python train.py --seed ${seed}", "env": {"S": "${seed}"}},
        {"args": {"seed": "${seed}", "again": "${args.seed}", "text": "\\${seed}${seed}"}},
        {"args": {"api_key": "${seed}", "password": "abcdefgh${seed}"}},
        {"read": {"file": "log${seed}.csv"}, "env": {"HF_TOKEN": "hf_abcdefgh12345678"}},
    ],
)
def test_many_seeds_are_planned_as_each_is_alone(bench, base):
    def planned(seeds):
        bench.write(base, switches={}, seeds=seeds)
        return [(job.run_id, job.config, job.config.revealed()) for job in bench.jobs()]

    seeds = [0, 1, 7, 1000, 12]
    assert planned(seeds) == [planned([seed])[0] for seed in seeds]
