"""Faults that waiting will not cure are named, with their fix, and cost as little as they can."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command

from ablate import load_results
from ablate.runs.mlflow.location import sqlite_uri
from tests.support.lab import Lab, carry
from tests.support.servers import gate, postgres
from tests.support.tracking import (
    MlflowClient,
    all_runs,
    assert_mirrors,
    client_for,
    mirror,
    mirror_of,
    points_in,
    points_of,
    runs_in,
    start_database,
)

pytestmark = pytest.mark.slow


def assert_curves_arrived(client, lab, study="toy"):
    runs = runs_in(client, study)
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    arrived = {run_id: points_in(client, run) for run_id, run in runs.items()}
    assert arrived == {run_id: points_of(curve) for run_id, curve in lab.curves().items()}


def assert_reports_from_mlflow(lab):
    results = load_results(*lab.arguments("source=mlflow"))
    assert results.curves.equals(load_results(*lab.arguments()).curves)


def as_an_older_mlflow_made_it(path):
    """Rebuild a database with its rows, by MLflow's own migrations up to those of version 3.1."""
    from mlflow.store.db.utils import InitialBase, _get_alembic_config
    from sqlalchemy import NullPool, create_engine

    source = path.rename(path.with_name("source.db"))
    InitialBase.metadata.create_all(create_engine(sqlite_uri(path), poolclass=NullPool))
    command.upgrade(_get_alembic_config(sqlite_uri(path)), "cbc13b556ace")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("ATTACH ? AS source", [str(source)])
        for table in ("experiments", "runs", "tags", "params", "metrics", "latest_metrics"):
            columns = ", ".join(row[1] for row in database.execute(f"PRAGMA table_info({table})"))
            database.execute(
                f"INSERT INTO {table} ({columns}) SELECT {columns} FROM source.{table}"
            )
    source.unlink()


def test_the_database_of_an_older_mlflow_opens_whole(lab, capsys):
    lab.train()
    client = mirror(lab)
    for run in runs_in(client).values():
        client.set_tag(run.info.run_id, "mlflow.note.content", "Looks odd.")
    before = all_runs(client)
    as_an_older_mlflow_made_it(lab.results / "mlflow.db")
    old = (lab.results / "mlflow.db").read_bytes()
    assert_reports_from_mlflow(lab)
    assert (lab.results / "mlflow.db").read_bytes() == old
    assert all_runs(mirror(lab)) == before
    assert "was upgraded" in capsys.readouterr().err
    [kept] = lab.results.glob("set-aside/mlflow-*.db")
    with closing(sqlite3.connect(kept)) as database:
        assert database.execute("SELECT * FROM alembic_version").fetchall() == [("cbc13b556ace",)]


def test_a_shared_database_of_an_older_mlflow_is_not_migrated(lab, monkeypatch, capsys):
    mirror(lab)
    shared = (lab.results / "mlflow.db").rename(lab.folder / "shared.db")
    as_an_older_mlflow_made_it(shared)
    before = shared.read_bytes()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(shared))
    assert not mirror_of(lab).try_sync()
    assert (
        "will not pass by itself. Back it up and run `mlflow db upgrade" in capsys.readouterr().err
    )
    assert shared.read_bytes() == before


def test_the_database_of_a_newer_mlflow_is_named_and_left_alone(lab, capsys):
    lab.train()
    mirror(lab)
    path = lab.results / "mlflow.db"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'of the future'")
    before = path.read_bytes()
    follower = mirror_of(lab)
    assert not follower.try_sync()
    assert not follower.try_sync()
    [said] = capsys.readouterr().err.splitlines()
    assert "a newer MLflow made the database" in said
    assert "will not pass by itself. Run `pip install --upgrade mlflow`, or move the file" in said
    assert_reports_from_mlflow(lab)
    assert path.read_bytes() == before

    path.rename(lab.folder / "newer.db")
    assert_mirrors(mirror(lab), lab.curves())


def test_metrics_arrive_without_a_place_for_files_and_the_files_follow(lab, capsys):
    lab.train()
    start_database(lab.results / "mlflow.db")
    (lab.results / "mlartifacts").write_text("in the way, even of root")
    mirror_of(lab).catch_up()
    [said] = capsys.readouterr().err.splitlines()
    assert f"cannot store config.yaml under {lab.results.as_uri()}/mlartifacts/toy" in said
    assert_curves_arrived(client_for(lab.results), lab)
    assert_reports_from_mlflow(lab)
    assert "cannot give some files of 4 runs" in capsys.readouterr().err

    (lab.results / "mlartifacts").unlink()
    (lab.results / "mlartifacts").mkdir()
    mirror_of(lab).catch_up()
    assert_mirrors(client_for(lab.results), lab.curves())


def test_a_server_whose_artifact_root_is_not_on_this_machine(lab, experiment, capsys):
    (lab.folder / "srv").write_text("in the way, even of root")
    MlflowClient().create_experiment(experiment, str(lab.folder / "srv" / "mlflow"))
    lab.train()
    assert_curves_arrived(mirror(lab), lab, experiment)
    [said] = capsys.readouterr().err.splitlines()
    assert "--serve-artifacts" in said


def test_one_refused_file_stops_no_other(lab, server_port, experiment, monkeypatch):
    def refuse(request, body):
        is_checkpoint = request.command == "PUT" and request.path.endswith("checkpoint.pt")
        return (413, "BAD_REQUEST", "Too large") if is_checkpoint else None

    lab.train()
    with gate(server_port, refuse) as port, monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        mirror(lab)
    client = MlflowClient()
    assert_curves_arrived(client, lab, experiment)
    for run in runs_in(client, experiment).values():
        files = {each.path for each in client.list_artifacts(run.info.run_id)}
        assert files == {"config.yaml", "metrics.jsonl", "result.json"}
        assert run.data.tags["ablate.unstored"] == "checkpoint.pt"
    assert_mirrors(mirror(lab), lab.curves(), experiment)


def test_experiments_are_paths_on_databricks(lab, server_port, monkeypatch, capsys):
    def refuse(request, body):
        if request.path.endswith("/scim/v2/Me"):
            return 200, {"userName": "ann"}
        name = json.loads(body)["name"] if request.path.endswith("experiments/create") else "/"
        if not name.startswith("/"):
            return 400, "INVALID_PARAMETER_VALUE", "An experiment name must be an absolute path."
        if str(Path(name).parent) not in ("/", "/Shared", "/Users/ann"):
            return 404, "RESOURCE_DOES_NOT_EXIST", "Parent directory does not exist."
        return None

    carry(lab.jobs()[0])
    with gate(server_port, refuse) as port:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
        monkeypatch.setenv("DATABRICKS_HOST", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("DATABRICKS_TOKEN", "token")
        monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", "false")  # It would look for cloud accounts.
        assert_curves_arrived(mirror(lab), lab, "/Users/ann/ablate-toy")
        for prefix in ("", "/Users/nobody/"):
            monkeypatch.setenv("ABLATE_MLFLOW_PREFIX", prefix)
            assert not mirror_of(lab).try_sync()
            assert "will not pass by itself. Set ABLATE_MLFLOW_PREFIX" in capsys.readouterr().err
        monkeypatch.setenv("ABLATE_MLFLOW_PREFIX", "/Users/ann/")
        assert_curves_arrived(mirror(lab), lab, "/Users/ann/toy")
        results = load_results(*lab.arguments("source=mlflow"))
    assert results.curves.equals(load_results(*lab.arguments()).curves)


def test_postgresql_follows_a_moved_folder(tmp_path, monkeypatch, capsys):
    old, new = Lab(tmp_path / "old"), Lab(tmp_path / "new")
    with postgres("secret") as port:
        uri = f"postgresql+psycopg2://ann:secret@127.0.0.1:{port}/postgres"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        old.train("study.seeds=1")
        client = mirror(old, "study.seeds=1")
        noted = {run_id: f"On {run_id}." for run_id in old.curves()}
        for run_id, run in runs_in(client).items():
            client.set_tag(run.info.run_id, "note", noted[run_id])
        shutil.move(old.results, new.results)
        new.train()
        client = mirror(new)
        assert f"finds the files of 2 runs in {new.results}" in capsys.readouterr().out
        assert {key: runs_in(client)[key].data.tags["note"] for key in noted} == noted
        assert_mirrors(client, new.curves())
        assert not old.results.exists()

        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{uri}_misspelt")
        assert not mirror_of(new).try_sync()
        assert "will not pass by itself. Correct MLFLOW_TRACKING_URI" in capsys.readouterr().err
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert not mirror_of(new).try_sync()
    [said] = capsys.readouterr().err.splitlines()
    assert "it catches up when it can" in said
