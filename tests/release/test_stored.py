"""What the release of format 1 stored opens whole, is reused, and carries on."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from ablate import load_results, load_run, show_status
from tests.support.lab import Lab
from tests.support.tracking import client_for, points_in, points_of, runs_in

HERE = Path(__file__).parent
STATES = {
    "builtin": {"unsolved": 2, "paused": 2, "failed": 2, "diverged": 3},
    "own": {"finished": 2, "paused": 3, "failed": 4, "diverged": 3},
}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    shutil.copytree(HERE / "studies", tmp_path, dirs_exist_ok=True)
    with tarfile.open(HERE / "format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    with Lab(tmp_path) as lab:
        yield lab


def rows(curve):
    return [json.loads(line) for line in curve.splitlines()]


@pytest.mark.parametrize("study", STATES)
def test_every_run_is_found_in_its_state_and_none_is_stale(lab, study):
    assert show_status(f"study={study}.yaml") == STATES[study]
    assert not load_results(f"study={study}.yaml").runs["stale"].any()


@pytest.mark.parametrize("study", [*STATES, "faults"])
@pytest.mark.parametrize("source", ["[]", "mlflow", "results/{}"])
def test_the_stored_tables_come_back_from_runs_mlflow_and_report(lab, study, source):
    results = load_results(f"study={study}.yaml", f"source={source.format(study)}")
    for name in ("runs", "curves", "measurements"):
        stored = pd.read_csv(lab.results / study / f"{name}.csv").dropna(axis=1, how="all")
        now = getattr(results.canonical(), name)[stored.columns].replace("", None)
        pd.testing.assert_frame_equal(now, stored, check_dtype=False, check_index_type=False)


def test_a_checkpoint_gives_the_score_that_was_stored(lab):
    [folder] = lab.results.glob("runs/dnc_m-copy-s0-*")
    run = load_run(folder)
    stored = rows((folder / "metrics.jsonl").read_text())[-1]
    assert run.evaluate(run.network(), run.task())["loss"] == pytest.approx(stored["loss"], 1e-4)
    assert show_status("study=adhoc") == {"unsolved": 1}


@pytest.mark.slow
@pytest.mark.parametrize(("study", "done"), [("builtin", 5)])
def test_finished_runs_are_reused_and_the_others_carry_on(lab, study, done):
    before, set_aside = lab.curves(), set(lab.results.glob("set-aside/*"))
    mlflow_ids = {k: run.info.run_id for k, run in runs_in(client_for(lab.results), study).items()}
    assert f"{done} done" in lab.run("sweep", f"study={study}.yaml")
    assert set(lab.results.glob("set-aside/*")) == set_aside

    client = client_for(lab.results)
    mirrored = runs_in(client, study)
    assert {run_id: run.info.run_id for run_id, run in mirrored.items()} == mlflow_ids
    for run_id, run in mirrored.items():
        curve = lab.curves()[run_id]
        assert curve.startswith(before[run_id])
        unbroken = (lab.folder / "unbroken" / "runs" / run_id / "metrics.jsonl").read_text()
        # Another processor rounds differently.
        assert rows(curve) == [pytest.approx(row, rel=1e-4) for row in rows(unbroken)]
        if b"null" not in curve:
            assert points_in(client, run) == points_of(curve)
