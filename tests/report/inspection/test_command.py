"""`ablate inspect` on runs that were really trained, if only for a few steps."""

import re
import shutil
import sys
from html import unescape

import pytest
import torch
import yaml
from mlflow import MlflowClient

from ablate import InputError, init_study, inspect_runs, load_run, train_run
from ablate.cli import main
from ablate.config.options import SWEEP_OPTIONS
from ablate.study.grid import expand
from ablate.study.request import read_request
from ablate.study.rounds import Rounds
from tests.support.lab import carry

pytestmark = pytest.mark.slow

BRIEF = ("train.steps=2", "train.batch_size=2", "backend=reference", "model.hidden_size=8")
STORY = "1 Ada is in the attic.\n2 Where is Ada?\tattic\t1\n"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("résultats")
    for model, seed in [("dnc", 0), ("dnc_d", 0), ("lstm", 0), ("lstm", 1)]:
        settings = (f"model={model}", "task=copy", "task.max_length=2", f"seed={seed}")
        train_run(*settings, *BRIEF, f"results_dir={folder}")
    return folder


def columns(page):
    found = re.findall('<p class="run"><b>(.*?)</b>', page.read_text(encoding="utf-8"))
    return [unescape(label) for label in found]


def run_folder(results, prefix):
    (folder,) = results.glob(f"runs/{prefix}*")
    return folder


@pytest.mark.parametrize(
    ("arguments", "labels"),
    [
        (["run=dnc_d"], ["DNC-D on copy, seed 0"]),
        (["model=DNC"], ["DNC on copy, seed 0"]),
        (["model=lstm", "task=copy", "seed=1"], ["LSTM on copy, seed 1"]),
        (["run=dnc", "model.deallocation=true"], ["DNC-D on copy, seed 0"]),
        (["run=[lstm-copy-s1,dnc-]"], ["LSTM on copy, seed 1", "DNC on copy, seed 0"]),
        (["model=[dnc_d,lstm]", "seed=0"], ["DNC-D on copy, seed 0", "LSTM on copy, seed 0"]),
    ],
)
def test_runs_are_found_by_prefix_or_by_settings(results, arguments, labels):
    assert columns(inspect_runs(*arguments, f"results_dir={results}")) == labels


def test_a_runs_own_page_is_kept_with_it_and_attached_in_mlflow(results, tmp_path):
    page = inspect_runs("run=lstm-copy-s1", f"results_dir={results}")
    assert page == run_folder(results, "lstm-copy-s1") / "inspect.html"
    assert "After 2 training steps" in page.read_text(encoding="utf-8")
    client = MlflowClient(f"sqlite:///{results / 'mlflow.db'}")
    experiment = client.get_experiment_by_name("adhoc").experiment_id
    (run,) = client.search_runs([experiment], f"tags.run_id = '{page.parent.name}'")
    client.download_artifacts(run.info.run_id, "inspect.html", str(tmp_path))
    assert (tmp_path / "inspect.html").read_bytes() == page.read_bytes()


@pytest.mark.parametrize(
    ("seeds", "out"), [("[0,1]", "new folder/pair.html"), ("0", "inspect.html"), ("[0,1]", None)]
)
def test_any_other_page_is_the_only_file_written(results, tmp_path, seeds, out):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    shutil.copytree(results / "runs", tmp_path / "runs", ignore=shutil.ignore_patterns("*.html"))
    first, second = (run_folder(tmp_path, f"lstm-copy-s{seed}") for seed in (0, 1))
    (first / "inspect.html").write_text("its own")
    before, where = files(), [f"out={tmp_path / out}"] if out else []
    page = inspect_runs("model=lstm", f"seed={seeds}", *where, f"results_dir={tmp_path}")
    assert page == (tmp_path / out if out else first / f"beside-{second.name}.html")
    assert files() == before | {page: page.read_bytes()}


@pytest.mark.parametrize("seeds", ["[0,1]", "1"])
def test_out_cannot_put_another_runs_page_in_a_runs_own_place(results, seeds):
    out = run_folder(results, "lstm-copy-s0") / "inspect.html"
    with pytest.raises(InputError, match="one run's own page"):
        inspect_runs("model=lstm", f"seed={seeds}", f"out={out}", f"results_dir={results}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a run"),
        (["run=[]"], "Name a run"),
        (["run=rnn"], "No trained run .* matches run=rnn"),
        (["model=rnn"], r"matches model=rnn. There are:\s+dnc-copy-s0"),
        (["run=lstm"], r"2 runs match run=lstm.*\s+lstm-copy-s0.*\s+lstm-copy-s1"),
        (["run=dnc_d", "seed=1"], "No trained run"),
        (["model=[dnc,lstm]", "seed=[0,1]"], "one run or two, and this names 4"),
        (["run=dnc_d", "example=32"], "between 0 and 31"),
        (["run=dnc_d", "exmple=1"], "example"),
        (["run=dnc_d", "out=."], "is a folder"),
        (["run=dnc_d", "task.path=data"], "reads no data files"),
        (["study=smoke", "model=dnc", "task=nothing"], "No trained run"),
    ],
)
def test_bad_input_names_its_cause(results, capsys, arguments, message):
    assert main(["inspect", *arguments, f"results_dir={results}"]) == 2
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.parametrize("is_of_study", [False, True])
@pytest.mark.parametrize(
    ("keep", "message"),
    [("none", "kept no weights, since train.keep was none"), ("last", "lost its checkpoint.pt")],
)
def test_a_run_without_weights_is_told_from_no_run(lab, keep, message, is_of_study):
    carry(job := lab.jobs(f"train.keep={keep}")[0])
    if keep == "last":
        (job.folder / "checkpoint.pt").unlink()
    with pytest.raises(InputError, match=message):
        inspect_runs(*lab.arguments()[not is_of_study :], f"run={job.folder.run_id}")


@pytest.mark.parametrize("query", ["run=train", "seed=0", "model=any"])
def test_a_scripts_run_is_told_from_no_run(tmp_path, query):
    (tmp_path / "train.py").write_text("")
    study = tmp_path / "s.yaml"
    study.write_text("base: {script: python train.py, task: {metric: loss}}\nseeds: 1\n")
    arguments = [f"results_dir={tmp_path / 'results'}", f"study={study}"]
    [spec] = expand(read_request(arguments, SWEEP_OPTIONS)).runs
    spec.folder.write_config(spec.config)
    for given in (arguments, arguments[:1]):
        with pytest.raises(InputError, match=r"is a script's run.*/work\."):
            inspect_runs(*given, query)


def test_a_trial_is_found_by_its_id(lab):
    lab.write(switches={}, seeds=1, tune={"optimizer.lr": [0.01, 0.1], "by": "train_loss"})
    trial = Rounds(read_request(lab.arguments(), SWEEP_OPTIONS)).trials[0]
    carry(trial)
    page = inspect_runs(*lab.arguments(f"run={trial.folder.run_id}"))
    assert page == trial.folder / "inspect.html"


def test_a_damaged_run_is_named_and_hides_no_other(results, tmp_path, capsys):
    shutil.copytree(results / "runs", tmp_path / "runs")
    (run_folder(tmp_path, "dnc-") / "config.yaml").write_text("{")
    (run_folder(tmp_path, "dnc_d") / "checkpoint.pt").write_text("half")
    assert columns(inspect_runs("seed=1", f"results_dir={tmp_path}")) == ["LSTM on copy, seed 1"]
    assert "config.yaml is damaged" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"checkpoint\.pt is damaged"):
        inspect_runs("run=dnc_d", f"results_dir={tmp_path}")


@pytest.mark.parametrize("group", ["model", "task"])
def test_a_stored_run_cannot_make_it_import_code(results, tmp_path, monkeypatch, group):
    shutil.copytree(results / "runs", tmp_path / "runs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "stranger.py").write_text("open('imported', 'w').close()\nclass Thing: ...\n")
    path = run_folder(tmp_path, "dnc_d") / "config.yaml"
    config = yaml.safe_load(path.read_text())
    config[group]["_target_"] = "stranger.Thing"
    path.write_text(yaml.safe_dump(config))
    with pytest.raises(InputError, match="Name the study"):
        inspect_runs("run=dnc_d", "results_dir=.")
    assert not (tmp_path / "imported").exists()


def test_a_users_study_is_searched_by_its_own_names(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    study = [f"study={init_study(tmp_path)}", f"results_dir={tmp_path}", "train.steps=2"]
    for spec in expand(read_request([*study, "study.seeds=1"], SWEEP_OPTIONS)).runs:
        carry(spec)
    page = inspect_runs(*study, "model=[MLP,Shallow]", "task=spirals")
    assert columns(page) == ["MLP on spirals, seed 0", "Shallow on spirals, seed 0"]
    with pytest.raises(InputError, match="Train it first"):
        inspect_runs(*study, "model=MLP", "seed=1")


def test_babi_is_shown_only_on_the_data_that_trained_it(tmp_path):
    data, moved = tmp_path / "data", tmp_path / "moved"
    data.mkdir()
    for split in ("train", "test"):
        (data / f"qa1_{split}.txt").write_text(STORY)
    where = f"results_dir={tmp_path}"
    train_run("model=lstm", "task=babi", f"task.path={data}", "task.tasks=[1]", *BRIEF, where)
    page = inspect_runs("task=babi", where).read_text(encoding="utf-8")
    assert "ada is in the attic." in page

    data.rename(moved)
    with pytest.raises(InputError, match=r"does not exist. Set task\.path"):
        inspect_runs("task=babi", where)
    assert inspect_runs("task=babi", f"task.path={moved}", where).read_text("utf-8") == page
    (moved / "qa1_test.txt").write_text(STORY.replace("Ada", "Bo"))
    with pytest.raises(InputError, match="was not trained on the data"):
        inspect_runs("task=babi", f"task.path={moved}", where)


def test_a_loaded_run_traces_what_it_computes(results):
    run = load_run(run_folder(results, "dnc_d"))
    batch, network = run.batches(run.task())[0], run.network()
    outputs, trace = network.model.trace(batch.inputs)
    assert torch.equal(outputs, network(batch))
    assert trace["write_weights"].shape == (2, 6, 16)
