"""The default database: after any accident, it shows what the run folders hold."""

import shutil

import pandas as pd
import pytest

from ablate import load_results
from ablate.runs.mlflow.location import sqlite_uri
from ablate.runs.mlflow.mirror import Mirror
from ablate.training.runners import parse_settings
from tests.support.lab import Lab, carry
from tests.support.tracking import (
    MlflowClient,
    assert_mirrors,
    client_for,
    mirror,
    mirror_of,
    points_in,
    points_of,
    runs_in,
    start_database,
)

PROBES = {"size": {"_target_": "toy.weight_norm"}}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("original"))
    lab.write(probes=PROBES)
    lab.train()
    mirror(lab)
    return lab


@pytest.fixture
def copy(original, lab):
    shutil.copytree(original.results, lab.results)
    lab.write(probes=PROBES)
    return lab


def test_runs_have_readable_names_and_searchable_fields(original):
    client = client_for(original.results)
    assert_mirrors(client, original.curves())
    experiment = client.get_experiment_by_name("toy").experiment_id
    [run] = client.search_runs([experiment], "tags.`switch.W` = 'on' and tags.seed = '1'")
    assert run.info.run_name == "Toy-W s1 Sum"
    assert (run.data.tags["variant"], run.data.tags["task"]) == ("Toy-W", "Sum")
    assert run.data.params["model.width"] == "8"


def test_a_moved_folder_shows_its_own_artifacts(copy):
    client = mirror(copy)
    assert_mirrors(client, copy.curves())
    for run in runs_in(client).values():
        assert run.info.artifact_uri.startswith(copy.results.as_uri())


def test_a_move_keeps_what_only_mlflow_holds(original, copy):
    client = client_for(copy.results)
    run_id, run = next(iter(runs_in(client).items()))
    client.set_tag(run.info.run_id, "verdict", "odd")
    client.set_experiment_tag(run.info.experiment_id, "idea", "mine")
    (copy.results / "mlartifacts" / "toy" / run.info.run_id / "artifacts" / "my.txt").touch()
    shutil.rmtree(copy.results / "runs" / run_id)
    before = runs_in(client).keys()

    assert_mirrors(mirror(copy), original.curves())
    moved = runs_in(client)[run_id]
    assert moved.data.tags["verdict"] == "odd"
    assert (moved.info.run_name, moved.data.params) == (run.info.run_name, run.data.params)
    assert "my.txt" in {each.path for each in client.list_artifacts(moved.info.run_id)}
    assert client.get_experiment_by_name("toy").tags["idea"] == "mine"
    assert runs_in(client, client.get_experiment(run.info.experiment_id).name).keys() == before
    assert runs_in(mirror(copy))[run_id].info.run_id == moved.info.run_id
    assert_mirrors(client_for(original.results), original.curves())


def test_a_move_that_is_cut_short_is_made_again(copy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_batch", lambda *_: 1 / 0)
        assert not mirror_of(copy).try_sync()
    assert_mirrors(mirror(copy), copy.curves())


def test_a_copy_leaves_a_shared_experiment_to_the_original(tmp_path, monkeypatch):
    first, second = Lab(tmp_path / "first"), Lab(tmp_path / "second")
    start_database(tmp_path / "shared.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(tmp_path / "shared.db"))
    carry(first.jobs()[0])
    [run] = runs_in(mirror(first)).values()
    shutil.copytree(first.results, second.results)
    (first.results / "mlartifacts" / "toy" / run.info.run_id / "artifacts" / "my.txt").touch()

    mirror(second)
    client = mirror(first)
    assert {each.name for each in client.search_experiments()} == {"Default", "toy"}
    assert [each.info.run_id for each in runs_in(client).values()] == [run.info.run_id]
    assert "my.txt" in {each.path for each in client.list_artifacts(run.info.run_id)}

    shutil.rmtree(first.results)
    [run] = runs_in(mirror(second)).values()
    assert run.info.artifact_uri.startswith(second.results.as_uri())


def test_notes_outlive_an_outage_while_a_run_is_replaced(copy, monkeypatch):
    client, job = mirror(copy), copy.jobs()[0]
    client.set_tag(runs_in(client)[job.folder.run_id].info.run_id, "verdict", "odd")
    shutil.rmtree(job.folder.path)
    carry(job)
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "create_run", lambda *_: 1 / 0)
        assert not mirror_of(copy).try_sync()
    assert runs_in(mirror(copy))[job.folder.run_id].data.tags["verdict"] == "odd"


@pytest.mark.slow
def test_a_database_that_was_moved_away_is_kept(copy):
    backup = (copy.results / "mlflow.db").rename(copy.results / "mlflow.db-old")
    before = backup.read_bytes()
    mirror_of(copy).sync()
    assert backup.read_bytes() == before
    assert_mirrors(client_for(copy.results), copy.curves())


@pytest.mark.slow
@pytest.mark.parametrize("accident", ["deleted", "overwritten", "without artifacts"])
def test_a_lost_database_is_rebuilt(copy, accident):
    if accident == "deleted":
        (copy.results / "mlflow.db").unlink()
    elif accident == "overwritten":
        (copy.results / "mlflow.db").write_bytes(b"not a database" * 999)
    else:
        shutil.rmtree(copy.results / "mlartifacts")
    mirror_of(copy).sync()
    assert_mirrors(client_for(copy.results), copy.curves())


@pytest.mark.slow
def test_a_folder_copied_over_another_shows_the_runs_of_both(original, lab):
    lab.train("study.seeds=[7]")
    mirror(lab, "study.seeds=[7]")
    shutil.copytree(original.results, lab.results, dirs_exist_ok=True)
    assert len(lab.curves()) == 6
    assert_mirrors(mirror(lab), lab.curves())


def test_what_was_deleted_in_the_ui_comes_back(copy):
    client = mirror(copy)
    run = next(iter(runs_in(client).values()))
    client.delete_run(run.info.run_id)
    client.delete_experiment(run.info.experiment_id)
    assert_mirrors(mirror(copy), copy.curves())


def test_points_from_before_a_crash_do_not_outlive_the_resume(copy):
    job = copy.jobs("study.seeds=[5]")[0]
    carry(job, until=12)
    job.folder.write_result(job.folder.read_result().changed(state="running"))
    job.folder.append_row({"step": 20, "train_loss": 9.0, "loss": 9.0, "miss@1": 9.0})
    with job.folder.claim():
        client = mirror(copy, "study.seeds=[5]")
    live = runs_in(client)[job.folder.run_id]
    assert live.info.status == "RUNNING"
    assert points_in(client, live) == points_of(copy.curves()[job.folder.run_id])

    assert runs_in(mirror(copy))[job.folder.run_id].info.status == "KILLED"
    carry(job)
    assert_mirrors(mirror(copy), copy.curves())


@pytest.mark.slow
@pytest.mark.parametrize("is_same", [True, False])
def test_a_run_that_retraces_its_curve_keeps_its_place_in_mlflow(copy, is_same):
    def shown():
        return runs_in(mirror(copy, "study.seeds=[5]"))[job.folder.run_id].info

    job = copy.jobs("study.seeds=[5]")[0]
    carry(job, until=2)
    checkpoint, saved = (job.folder / "checkpoint.pt").read_bytes(), job.folder.read_result()
    carry(job, until=25)
    first, _ = job.folder.read().rows
    # As after a crash at step 25, with a checkpoint from step 2.
    (job.folder / "checkpoint.pt").write_bytes(checkpoint)
    job.folder.write_result(saved.changed(state="running"))
    crashed = shown()
    assert crashed.status == "KILLED"

    with job.folder.claim():
        job.folder.write_rows([])
        assert (shown().run_id, shown().status) == (crashed.run_id, "RUNNING")
        job.folder.append_row(first if is_same else first | {"loss": 9.0})
        assert (shown().run_id == crashed.run_id) == is_same
    carry(job)
    assert (shown().run_id == crashed.run_id) == is_same
    assert_mirrors(mirror(copy), copy.curves())


def test_mlflow_alone_gives_the_same_tables(copy):
    from_folders = load_results(*copy.arguments())
    shutil.rmtree(copy.results / "runs")
    before = (copy.results / "mlflow.db").read_bytes()
    from_mlflow = load_results(*copy.arguments("source=mlflow"))
    assert (copy.results / "mlflow.db").read_bytes() == before
    assert len(from_mlflow.measurements) == 4
    for table in ("runs", "curves", "measurements"):
        pd.testing.assert_frame_equal(getattr(from_mlflow, table), getattr(from_folders, table))


def test_a_slurm_job_leaves_the_database_shut(lab, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    carry(lab.jobs()[0])
    Mirror(lab.results, {"toy": lab.grid().members()}, parse_settings).catch_up()
    assert not (lab.results / "mlflow.db").exists()
