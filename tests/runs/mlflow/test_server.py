"""A real `mlflow server`, and `ablate ui`, on loopback."""

import shutil
import signal

import psutil
import pytest

from tests.support.lab import Lab, finish, wait_until
from tests.support.servers import fetch, server
from tests.support.tracking import MlflowClient, assert_mirrors, runs_in

pytestmark = pytest.mark.slow


def test_training_outlasts_a_stopped_server_and_mlflow_catches_up(lab, port, tmp_path, monkeypatch):
    uri = f"http://127.0.0.1:{port}"
    lab.environment = {"MLFLOW_TRACKING_URI": uri}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)  # where this test's client finds artifacts
    lab.misbehave(pause=0.3)
    with server(tmp_path / "server", port) as client:
        sweep = lab.start_sweep("workers=1")
        wait_until(
            lambda: any(
                run.info.status == "RUNNING" and run.data.metrics
                for run in runs_in(client).values()
            ),
            sweep,
        )
    assert lab.steps_taken() < 160
    lab.misbehave()
    assert "Nothing is lost" in finish(sweep)
    assert lab.steps_taken() == 160
    assert not (lab.results / "mlflow.db").exists()

    with server(tmp_path / "server", port) as client, Lab(tmp_path / "colleague") as colleague:
        assert "Nothing to train" in lab.sweep_here()
        assert_mirrors(client, lab.curves())
        colleague.environment = lab.environment
        colleague.run_here("report", "study=toy.yaml", "source=mlflow")
    for table in ("runs.csv", "curves.csv", "effects.csv"):
        ours, theirs = (each.results / "toy" / table for each in (lab, colleague))
        assert ours.read_text() == theirs.read_text()


def test_the_ui_shows_a_moved_folder_without_its_database(lab, port):
    lab.sweep_here()
    curves = lab.curves()
    (lab.results / "mlflow.db").unlink()
    shutil.move(lab.results, lab.folder / "moved here")

    ui = lab.start("ui", "results_dir=moved here", f"port={port}")
    wait_until(lambda: f"http://127.0.0.1:{port}" in ui.output(), ui)
    family = psutil.Process(ui.pid).children(recursive=True)
    try:
        client = MlflowClient(f"http://127.0.0.1:{port}")
        assert_mirrors(client, curves)
        for run_id, run in runs_in(client).items():
            path = f"get-artifact?path=metrics.jsonl&run_uuid={run.info.run_id}"
            assert fetch(port, path) == curves[run_id]
        connections = [each for process in family for each in process.net_connections()]
        assert {each.laddr.ip for each in connections} == {"127.0.0.1"}
    finally:
        ui.send_signal(signal.SIGINT)
    finish(ui)
    wait_until(lambda: fetch(port, "health") is None, seconds=30)
