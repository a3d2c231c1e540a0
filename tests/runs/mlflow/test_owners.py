"""Several results folders on one server: each touches only the runs that it made."""

import shutil
import tarfile
from pathlib import Path

import pytest

from ablate import InputError, load_results
from ablate.runs.manifest import latest_members, read_manifests
from ablate.runs.mlflow.client import owner_name
from ablate.runs.mlflow.location import sqlite_uri
from ablate.runs.mlflow.mirror import Mirror
from ablate.training.runners import parse_settings
from tests.support.lab import Lab, carry
from tests.support.tracking import (
    MlflowClient,
    all_runs,
    assert_mirrors,
    mirror,
    mirror_of,
    points_of,
    runs_in,
)

ONE_SEED = "study.seeds=1"
RELEASE = Path(__file__).parents[2] / "release"

pytestmark = pytest.mark.slow


@pytest.fixture
def ann(tmp_path):
    return Lab(tmp_path / "ann")


@pytest.fixture
def bob(tmp_path):
    """His code gives other curves under the same run ids."""
    lab = Lab(tmp_path / "bob")
    lab.edit("nn.Dropout(0.2)", "nn.Dropout(0.5)")
    return lab


def train_and_mirror(lab, seeds=ONE_SEED):
    lab.train(seeds)
    return mirror(lab, seeds)


def curves_in(client, experiment):
    return sorted(sorted(points.items()) for _, points in all_runs(client, experiment).values())


def curves_of(*labs):
    return sorted(sorted(points_of(c).items()) for lab in labs for c in lab.curves().values())


def test_two_people_keep_their_runs_of_one_id(ann, bob, experiment):
    hers = all_runs(train_and_mirror(ann), experiment)
    client = train_and_mirror(bob)
    assert ann.curves().keys() == bob.curves().keys()
    assert ann.curves() != bob.curves()
    assert hers.items() <= (both := all_runs(client, experiment)).items()
    assert curves_in(client, experiment) == curves_of(ann, bob)
    assert all_runs(mirror(ann, ONE_SEED), experiment) == both


def test_a_run_that_is_training_elsewhere_is_not_closed(ann, bob, experiment):
    job = ann.jobs(ONE_SEED)[0]
    carry(job, until=12)
    job.folder.write_result(job.folder.read_result().changed(state="running"))
    with job.folder.claim():
        mirror(ann, ONE_SEED)
    [run] = runs_in(mirror(bob, ONE_SEED), experiment).values()
    assert run.info.status == "RUNNING"


def test_a_folder_keeps_its_runs_when_moved_and_without_its_locks(ann, experiment):
    for job in ann.jobs(ONE_SEED):
        carry(job, until=12)
    before = all_runs(mirror(ann, ONE_SEED), experiment)
    moved = Lab(ann.folder.with_name("moved"))
    shutil.copytree(ann.results, moved.results, ignore=shutil.ignore_patterns("locks"))
    shutil.rmtree(ann.folder)
    client = train_and_mirror(moved)
    assert all_runs(client, experiment).keys() == before.keys()
    assert_mirrors(client, moved.curves(), experiment)
    assert len(list(moved.results.glob("mlflow.receipts/*/*.json"))) == 2


def test_a_folder_copied_over_another_owns_the_runs_of_both(ann, bob, experiment):
    train_and_mirror(ann, "study.seeds=[0,1]")
    train_and_mirror(bob, "study.seeds=[1,2]")
    shutil.copytree(ann.results, bob.results, dirs_exist_ok=True)
    assert len(bob.curves()) == 6
    assert_mirrors(mirror(bob), bob.curves(), experiment)


def test_a_copy_leaves_alone_what_the_original_has_written_since(ann, bob, experiment):
    for job in ann.jobs(ONE_SEED):
        carry(job, until=12)
    mirror(ann, ONE_SEED)
    shutil.copytree(ann.results, bob.results)
    hers = all_runs(train_and_mirror(ann), experiment)
    client = mirror(bob, ONE_SEED)
    assert hers.items() <= all_runs(client, experiment).items()
    assert curves_in(client, experiment) == curves_of(ann, bob)


def test_a_deleted_experiment_with_the_runs_of_others_stays_deleted(ann, bob, experiment, capsys):
    client = train_and_mirror(ann)
    client.delete_experiment(client.get_experiment_by_name(experiment).experiment_id)
    assert not mirror_of(bob).try_sync()
    assert "Restore it in MLflow" in capsys.readouterr().err
    assert client.get_experiment_by_name(experiment).lifecycle_stage == "deleted"
    assert_mirrors(mirror(ann, ONE_SEED), ann.curves(), experiment)


def test_a_report_takes_no_side_until_told(ann, bob, experiment, monkeypatch):
    train_and_mirror(ann)
    train_and_mirror(bob)
    with pytest.raises(InputError, match=r"different curves.*ABLATE_MLFLOW_OWNER") as refusal:
        load_results(*ann.arguments(ONE_SEED, "source=mlflow"))
    assert f"{owner_name(ann.results)} (this results folder)" in str(refusal.value)
    assert owner_name(bob.results) in str(refusal.value)

    for lab in (ann, bob):
        monkeypatch.setenv("ABLATE_MLFLOW_OWNER", owner_name(lab.results))
        results = load_results(*ann.arguments(ONE_SEED, "source=mlflow"))
        assert results.curves.equals(load_results(*lab.arguments(ONE_SEED)).curves)
    monkeypatch.setenv("ABLATE_MLFLOW_OWNER", "eve")
    with pytest.raises(InputError, match="is eve, but the runs of toy are by"):
        load_results(*ann.arguments(ONE_SEED, "source=mlflow"))


def test_a_report_says_when_it_joins_folders_that_agree(ann, experiment, capsys):
    train_and_mirror(ann)
    cat = Lab(ann.folder.with_name("cat"))
    carry(cat.jobs(ONE_SEED)[0], until=12)
    mirror(cat, ONE_SEED)
    results = load_results(*cat.arguments(ONE_SEED, "source=mlflow"))
    assert results.curves.equals(load_results(*ann.arguments(ONE_SEED)).curves)
    assert "No two disagree" in capsys.readouterr().err


def test_runs_of_the_first_release_on_a_shared_mlflow_are_left_alone(lab, monkeypatch, capsys):
    """They carry no token. Here its database stands apart from the folder, as a server's does."""
    with tarfile.open(RELEASE / "format_1.tar.xz") as archive:
        archive.extractall(lab.folder, filter="data")
    uri = sqlite_uri((lab.results / "mlflow.db").rename(lab.folder / "shared.db"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    client = MlflowClient(uri)
    theirs = all_runs(client, "builtin")
    studies = latest_members(read_manifests(lab.results, "builtin"))
    Mirror(lab.results, studies, parse_settings).sync()
    both = all_runs(client, "builtin")
    assert repr({mlflow_id: both[mlflow_id] for mlflow_id in theirs}) == repr(theirs)
    assert len(both) == 2 * len(theirs)
    assert "Set ABLATE_MLFLOW_PREFIX to have one of your own" in capsys.readouterr().err
