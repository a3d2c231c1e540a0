"""Hydra's command-line grammar, in the commands that do not run under Hydra."""

import shlex
from datetime import datetime
from itertools import count
from pathlib import Path

import pytest

from ablate.cli import main
from ablate.config.options import SWEEP_OPTIONS
from ablate.errors import InputError
from ablate.study.grid import expand
from ablate.study.request import read_request
from tests.support.hydras import hydras, ours

FILES = {
    "model/mine.yaml": "defaults: [{encoder: small}, _self_]\n_target_: toy.Net\nsplit: ${seed}\n",
    "model/encoder/small.yaml": "heads: 4\nbias: true\n",
    "model/tuned.yaml": "defaults: [dnc_m, _self_]\ncells: 5\n",
    "model/text/big.yaml": "# @package model\n_target_: toy.Net\nwidth: 99\n",
    "task/short.yaml": "defaults: [copy, _self_]\nmax_length: 3\n",
}


@pytest.fixture
def conf(tmp_path, monkeypatch):
    """Named like an option, so that it might be taken for one."""
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        write(tmp_path / "out" / name, text)
    return tmp_path / "out"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def grid(*arguments):
    return expand(read_request(arguments, SWEEP_OPTIONS))


def run_ids(grid):
    return [spec.folder.run_id for spec in grid.runs]


@pytest.mark.parametrize(
    "line",
    [
        "optimizer=adam optimizer.betas.0=0.8",
        "optimizer.betas.1=0.9 optimizer=adam",
        "optimizer=adam optimizer.betas=[0.5]",
        "~optimizer.momentum",
        "~optimizer.alpha=0.99 ~task.hints",
        "~optimizer.lr +optimizer.lr=1",
        "model={cells:3,layers:2} task.hints={steps:7}",
        "+optimizer.a={x:1,y:{z:2}} +optimizer.a={y:{w:3}}",
        "+optimizer.a={x:1,y:2} optimizer.a.x=3 optimizer.a.x=4",
        "+optimizer.a=[{x:1,y:2}] optimizer.a.0={x:3}",
        "+optimizer.a={x:1} optimizer.a={}",
        "+optimizer.a={x:1} optimizer.a=null",
        "seed=${task.bits} +optimizer.a=${..seed}",
        "+optimizer.a=${python_version:micro} +optimizer.b=${oc.env:PATH}",
        "+optimizer.a=${results_dir}/a results_dir=elsewhere",
        r"+optimizer.a='\${now:%Y}'",
        "model=mine seed=3 model.encoder={bias:false}",
        "model=tuned task=short",
        "model=text/big",
    ],
)
def test_a_command_line_gives_what_hydra_gives(conf, line):
    assert ours(*line.split(), "--config-dir", "out") == hydras(*line.split(), config_dir=conf)


@pytest.mark.parametrize("flag", ["--config-dir out", "--config-dir=out", "-cd out", "-cd=out"])
def test_a_study_takes_a_config_dir_and_its_stored_command_gives_the_same_runs(conf, flag):
    write(conf / "study" / "own.yaml", "base: {optimizer: adam}\ntasks: {short: }\nseeds: 2\n")
    given = ["model=mine", "optimizer.betas.0=0.8", "~optimizer.eps"]
    first = grid("study=own", *flag.split(), *given, "workers=2")
    expected = hydras(*given, "optimizer=adam", "task=short", "seed=1", config_dir=conf)
    assert first.runs[1].config.model_dump() == expected
    assert run_ids(grid(*shlex.split(first.plan.command)[2:])) == run_ids(first)


def test_an_edit_in_the_config_dir_reaches_the_next_call(conf):
    for cells in (5, 6):
        write(conf / "model" / "tuned.yaml", f"defaults: [dnc, _self_]\ncells: {cells}\n")
        assert ours("model=tuned", "-cd", "out")["model"]["cells"] == cells


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("model/lstm", "status study=smoke"),
        ("model/dnc_m", "status study=long_lag model=tuned"),
        ("schedule/constant", "status study=smoke"),
        ("study/smoke", "status study=smoke"),
        ("model/lstm", "train model=lstm"),
        ("model/lstm", "train -m model=rnn,lstm"),
        ("model/dnc_m", "train model=tuned"),
        ("schedule/constant", "train"),
    ],
)
def test_a_file_with_a_built_ins_name_is_refused_where_it_would_lose(conf, capsys, name, arguments):
    write(conf / f"{name}.yaml", "_target_: toy.Net\n")
    assert main([*arguments.split(), "--config-dir", "out"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert f"{name}.yaml has the name of a built-in" in line


def test_such_a_file_may_lie_unused_and_a_primary_config_is_called_unread(conf, capsys):
    write(conf / "model" / "lstm.yaml", "_target_: toy.Net\n")
    write(conf / "config.yaml", "seed: 5\n")
    assert ours("model=mine", "-cd", "out") == hydras("model=mine", config_dir=conf)
    assert "config.yaml is not read" in capsys.readouterr().err


@pytest.fixture
def racing_clock(monkeypatch):
    """Each look at it is a year later."""
    years = count(2001)

    class Racing(datetime):
        @classmethod
        def now(cls):
            return datetime(next(years), 2, 3)

    monkeypatch.setattr("ablate.study.request.datetime", Racing)


def test_a_command_sees_one_time_and_its_stored_command_keeps_it(lab, racing_clock):
    lab.write(tasks={"sum": {"model.tag": "${now:%Y}", "model.day": "${now:'%d %m %Y'}/${seed}"}})
    first = grid(f"study={lab.study}", "results_dir=at_${now:%Y}")
    seen = {(job.config.model["tag"], job.config.model["day"]) for job in first.runs}
    assert seen == {("2001", "03 02 2001/0"), ("2001", "03 02 2001/1")}
    assert first.runs[0].folder.results_dir.name == "at_2001"
    assert run_ids(grid(*shlex.split(first.plan.command)[2:])) == run_ids(first)
    assert lab.jobs()[0].config.model["tag"] == "2002"


def test_a_time_that_only_names_the_folder_stays_out_of_the_stored_command():
    command = grid("study=smoke", "results_dir=${now:%Y}").plan.command
    assert command == "ablate sweep study=smoke"


def test_hydras_facts_about_a_run_are_there():
    keys = ["runtime.cwd", "runtime.choices.task", "runtime.choices.model", "job.name"]
    facts = f"+optimizer.a=[{','.join(f'${{hydra:{key}}}' for key in keys)}]"
    assert ours(facts, "task=copy")["optimizer"]["a"] == [str(Path.cwd()), "copy", "dnc", "ablate"]


def test_options_are_interpolated_but_a_job_scripts_lines_are_not(monkeypatch):
    monkeypatch.setenv("SCRATCH", "big")
    line = ["results_dir=${oc.env:SCRATCH}/r", "launcher=slurm", "launcher.setup=['cd ${HOME}']"]
    given = read_request(line, SWEEP_OPTIONS).options
    assert (given.results_dir, given.launcher.setup) == ("big/r", ["cd ${HOME}"])
    one_run = read_request(["results_dir=${model.cells}_${seed}", "seed=4"], ["results_dir"])
    assert one_run.options.results_dir == f"{hydras()['model']['cells']}_4"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("optimizer=adam optimizer.betas.2=0.8", "that list has 2 items"),
        ("~optimizer.momentun", "to remove. Did you mean momentum"),
        ("~optimizer.alpha=0.5", "is 0.99 and not 0.5"),
        ("~schedule", "schedule is missing"),
        ("+optimizer.a={x:1} optimizer.a.x=2 optimizer.a={y:1}", "given twice"),
        ("+optimizer.a=${hydra:job.num}", "Hydra has no job.num"),
        ("--config-dir", "takes one value"),
        ("-cd out -cd other", "takes one value"),
        ("-cd nowhere", "not a folder"),
        ("--now=noon", "Give a time"),
        ("-cd out model=mien", "Did you mean mine"),
        ("-cd out model/encoder=small", "Only `ablate train` takes the group model/encoder"),
        ("-cd out model=wide", "sets train, which is outside its group"),
        ("-cd out model=orphan", "orphan.yaml cannot be composed: .*model/gone"),
    ],
)
def test_a_bad_command_line_is_named(conf, line, message):
    write(conf / "model" / "wide.yaml", "# @package _global_\ntrain: {steps: 3}\n")
    write(conf / "model" / "orphan.yaml", "defaults: [gone]\n")
    with pytest.raises(InputError, match=message):
        ours(*line.split())
