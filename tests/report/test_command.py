"""`ablate report`, with each kind of source."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from ablate import InputError, load_results, make_report, train_run
from ablate.analysis.results.folder import write_folder

pytestmark = pytest.mark.usefixtures("blank_figures")

STUDY = """
name: Net
base: {model: dnc, train: {steps: 500, eval_every: 100}}
switches: {M: {model.masking: true}}
tasks: [copy]
seeds: 2
"""


def write_curves(name, seeds):
    """Net is solved at step 300 and Net-M at step 100."""
    rows = [
        f"{variant},copy,{seed},{step},bit_error,{0.4 * (step < solved_at)}\n"
        for variant, solved_at in (("Net", 300), ("Net-M", 100))
        for seed in seeds
        for step in range(100, 501, 100)
    ]
    Path(name).write_text("variant,task,seed,step,metric,value\n" + "".join(rows))


def stored(name, seeds):
    write_curves(f"{name}.csv", seeds)
    Path(name).mkdir()
    write_folder(load_results("study=trial.yaml", f"source={name}.csv"), Path(name))


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("trial.yaml").write_text(STUDY)
    write_curves("curves.csv", [0, 1])


def test_a_curves_file_is_reported_under_the_studys_name(tmp_path, capsys):
    folder = make_report("study=trial.yaml", "source=curves.csv")
    assert folder == tmp_path / "results" / "trial"
    (effect,) = pd.read_csv(folder / "effects.csv").to_dict("records")
    assert (effect["effect"], effect["ratio"], effect["seeds"]) == ("M", pytest.approx(1 / 3), 2)
    assert "not estimable, 0.33" in capsys.readouterr().out


def test_folders_merge_with_no_study_named(tmp_path):
    stored("laptop", [0])
    stored("cluster", [1, 5])
    assert make_report("source=[laptop,cluster]", "out=merged") == tmp_path / "merged"
    runs = pd.read_csv("merged/runs.csv")
    assert runs["seed"].tolist() == [0, 1, 5] * 2
    assert runs["solved_step"].tolist() == [300] * 3 + [100] * 3


def test_overrides_judge_a_source_by_another_budget():
    stored("old", [0, 1])
    runs = load_results("study=trial.yaml", "source=old", "train.steps=400").runs
    assert runs["outcome"].tolist() == ["unsolved"] * 2 + ["solved"] * 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["study=trial.yaml", "source=curves.csv", "out=."],
        ["study=trial.yaml", "source=old/curves.csv", "out=link"],
        ["source=old", "out=old"],
        ["source=link", "out=old/../old"],
        ["study=mine/study.yaml", "source=curves.csv", "out=mine"],
    ],
)
def test_a_source_is_never_overwritten(tmp_path, arguments):
    stored("old", [0])
    Path("link").symlink_to("old")
    Path("mine").mkdir()
    shutil.copy("trial.yaml", "mine/study.yaml")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    with pytest.raises(InputError, match=r"would overwrite .* out="):
        make_report(*arguments)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_a_folder_named_like_a_built_in_study_is_no_source():
    Path("smoke").mkdir()
    Path("one.csv").write_text("variant,task,seed,step,metric,value\nDNC,copy,0,50,bit_error,1\n")
    folder = make_report("study=smoke", "source=one.csv", "results_dir=.")
    assert "0 of 18 runs finished" in (folder / "report.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["source=curves.csv"], "Add `study=`"),
        (["source=absent"], "absent does not exist"),
        (["source=[mlflow,curves.csv]"], "stands alone"),
        (["source=curves.csv", "train.steps=100"], "Overrides need a study"),
        (["study=trial.yaml"], "holds no run of trial"),
        (["study=adhoc"], "no runs of `ablate train`"),
        (["study=trial.yaml", "source=curves.csv", "out=trial.yaml"], "is a file"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(arguments, message):
    with pytest.raises(InputError, match=message):
        make_report(*arguments)
    assert not Path("results/trial").exists()


@pytest.mark.slow
def test_runs_of_ablate_train_are_the_study_adhoc():
    for rate in (0.01, 0.02):
        train_run("model=lstm", "task=copy", f"optimizer.lr={rate}", "train.steps=4")
    runs = pd.read_csv(make_report("study=adhoc") / "runs.csv")
    assert runs["variant"].tolist() == ["LSTM optimizer.lr=0.01", "LSTM optimizer.lr=0.02"]
    assert runs[["outcome", "steps"]].to_numpy().tolist() == [["unsolved", 4]] * 2


@pytest.mark.slow
def test_a_report_loads_neither_torch_nor_mlflow():
    stored("old", [0])
    script = (
        "import sys, ablate; ablate.make_report('source=old', 'out=new');"
        "print({'torch', 'mlflow'} & sys.modules.keys())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.endswith("set()\n") and Path("new/report.html").exists()
