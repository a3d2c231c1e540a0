import os
import signal

import pytest
import yaml

from ablate import InputError, load_results, load_run, train_run
from tests.support.lab import finish, wait_until
from tests.support.tracking import assert_mirrors, client_for

SMALL = ("task=copy", "task.max_length=2", "train.steps=6", "train.eval_every=3")


@pytest.mark.slow
def test_runs_trained_one_by_one_form_the_study_adhoc(lab, capsys):
    where = f"results_dir={lab.results}"
    folder = train_run("model=dnc_m", *SMALL, where)
    assert train_run("model=dnc", "model.masking=true", *SMALL, where) == folder
    assert "already unsolved after 6 steps" in capsys.readouterr().out
    for size in (4, 5):
        train_run("model=lstm", f"model.hidden_size={size}", *SMALL, where)

    runs = load_results("study=adhoc", where).runs
    assert dict(zip(runs["variant"], runs["backend"], strict=True)) == {
        "DNC-M": "fused",
        "LSTM hidden_size=4": "torch",
        "LSTM hidden_size=5": "torch",
    }
    assert_mirrors(client_for(lab.results), lab.curves(), "adhoc")

    run = load_run(folder)
    score = run.evaluate(run.network(), run.task())["loss"]
    curves = load_results("study=adhoc", where).curves
    assert score == curves.query("variant == 'DNC-M' and metric == 'loss'")["value"].iloc[-1]


@pytest.mark.slow
def test_two_rates_of_one_switch_are_two_variants(lab):
    where = f"results_dir={lab.results}"
    for rate in (0.1, 0.2):
        train_run("model=dnc", f"+model.bypass_dropout={rate}", "backend=reference", *SMALL, where)
    variants = load_results("study=adhoc", where).runs["variant"]
    assert list(variants) == ["DNC-B bypass_dropout=0.1", "DNC-B bypass_dropout=0.2"]


def test_a_stored_run_cannot_name_code_to_import(lab):
    lab.train("study.seeds=1")
    path = lab.jobs()[0].folder / "config.yaml"
    config = yaml.safe_load(path.read_text())
    config["model"] = {"_target_": "os.mkdir", "path": str(lab.folder / "made")}
    path.write_text(yaml.safe_dump(config))
    with pytest.raises(InputError, match="cannot make ablate import code"):
        load_run(path.parent)
    assert not (lab.folder / "made").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.maskng=true", "Did you mean masking?"),
        ("+model.maskng=true", "Did you mean masking?"),
        ("model=dnc_dm", "There is no model dnc_dm."),
        ("-m seed=0,0", "twice"),
        pytest.param("model.cells=0", "at least 1, not 0", marks=pytest.mark.slow),
        pytest.param("-m model.cells=4,0", "at least 1, not 0", marks=pytest.mark.slow),
        pytest.param("task=copy task.min_length=99", "min_length", marks=pytest.mark.slow),
        pytest.param("+optimizer.momentun=0.5", "Did you mean momentum?", marks=pytest.mark.slow),
        pytest.param("+sed=1", "Did you mean seed?", marks=pytest.mark.slow),
        pytest.param("-m seed=range(0)", "empty", marks=pytest.mark.slow),
        pytest.param("seed=0,1", "multirun", marks=pytest.mark.slow),
        pytest.param("hydra/launcher=submitit_slurm", "Add -m", marks=pytest.mark.slow),
    ],
)
def test_bad_input_gets_one_line_and_trains_nothing(lab, arguments, message):
    printed = lab.run("train", *arguments.split(), code=2).splitlines()
    [line] = [each for each in printed if not each.startswith("Compiling")]  # if none is cached
    assert message in line
    assert not (lab.results / "runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_hydras_launchers_give_the_curves_of_single_runs(lab, launcher):
    lab.run("train", "model=dnc_s,lstm", "-m", f"hydra/launcher={launcher}", *SMALL)
    alone = f"results_dir={lab.folder / 'alone'}"
    folders = [train_run(f"model={model}", *SMALL, alone) for model in ("dnc_s", "lstm")]
    assert lab.curves() == {each.name: (each / "metrics.jsonl").read_bytes() for each in folders}
    assert_mirrors(client_for(lab.results), lab.curves(), "adhoc")


@pytest.mark.slow
def test_ctrl_c_saves_a_run_of_the_users_own_model_and_a_crash_keeps_its_traceback(lab):
    (lab.folder / "conf" / "model").mkdir(parents=True)
    (lab.folder / "conf" / "model" / "mine.yaml").write_text("_target_: toy.Net\nwidth: 8\n")
    command = ["train", "model=mine", "task=copy", "train.steps=100", "--config-dir", "conf"]

    lab.misbehave(pause=0.1)
    process = lab.start(*command)
    wait_until(lambda: lab.steps_taken() > 3, process)
    os.killpg(process.pid, signal.SIGINT)
    assert "carries on" in finish(process, 130)
    lab.misbehave()
    lab.run(*command)
    assert lab.steps_taken() == 100

    lab.misbehave(width_8="raise")
    assert 'raise ZeroDivisionError("the toy broke")' in lab.run(
        "train", "seed=1", *command[1:], code=1
    )


@pytest.mark.slow
def test_from_python_a_crash_is_raised_as_itself_and_an_edit_is_seen(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    settings = ("model={_target_: toy.Net}", "task={_target_: toy.Sum}", "train.steps=20")
    lab.misbehave(width_4="raise")
    with pytest.raises(ZeroDivisionError, match="the toy broke"):
        train_run(*settings)
    lab.misbehave()
    first = (train_run(*settings) / "metrics.jsonl").read_bytes()
    lab.edit("Dropout(0.2)", "Dropout(0.5)")
    assert (train_run(*settings, "stale=rerun") / "metrics.jsonl").read_bytes() != first


@pytest.mark.slow
def test_the_runs_of_a_multirun_see_one_time(lab):
    width = "model.hidden_size='${oc.decode:1${now:%S}}'"
    lab.run("train", "-m", "model=rnn", *SMALL, width, "seed=range(8)")
    configs = [yaml.safe_load(path.read_text()) for path in lab.results.glob("runs/*/config.yaml")]
    assert len(configs) == 8
    assert len({config["model"]["hidden_size"] for config in configs}) == 1
