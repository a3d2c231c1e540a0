"""What the release of format 1 stored opens whole, is reused, and carries on."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from ablate import load_results, load_run, show_status
from ablate.launch import local
from ablate.runs.folder import RunFolder
from ablate.study.status import status_of
from ablate.training import audit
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
    return [json.loads(line.replace("null", "NaN")) for line in curve.splitlines()]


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
@pytest.mark.parametrize(("study", "done"), [("builtin", 5), ("own", 5)])
def test_finished_runs_are_reused_and_the_others_carry_on(lab, study, done):
    before, set_aside = lab.curves(), set(lab.results.glob("set-aside/*"))
    saved = {run_id: RunFolder(lab.results, run_id).read_result().evaluations for run_id in before}
    mlflow_ids = {k: run.info.run_id for k, run in runs_in(client_for(lab.results), study).items()}
    assert f"{done} done" in lab.run("sweep", f"study={study}.yaml")
    assert set(lab.results.glob("set-aside/*")) == set_aside

    client = client_for(lab.results)
    mirrored = runs_in(client, study)
    assert mirrored.keys() == mlflow_ids.keys()
    for run_id, run in mirrored.items():
        curve, kept = lab.curves()[run_id], saved[run_id]
        assert curve.splitlines()[:kept] == before[run_id].splitlines()[:kept]
        # Later rows are trained again, and another processor rounds them differently.
        assert (run.info.run_id == mlflow_ids[run_id]) == curve.startswith(before[run_id])
        unbroken = (lab.folder / "unbroken" / "runs" / run_id / "metrics.jsonl").read_text()
        assert rows(curve.decode()) == [
            pytest.approx(row, 1e-4, nan_ok=True) for row in rows(unbroken)
        ]
        if b"null" not in curve:
            assert points_in(client, run) == points_of(curve)


WRONG = {
    "Eval mode": audit.IN_EVAL_MODE,
    "Two rates": audit.AT_ONE_RATE,
    "Short batch": audit.UNWEIGHTED,
    "Leaked into": audit.NOT_REPRODUCED,
}


@pytest.mark.parametrize(("study", "wrong"), [("faults", WRONG), ("own", {}), ("builtin", {})])
def test_the_runs_that_a_correction_changes_are_stale_and_no_others(lab, pool, study, wrong):
    cells = lab.grid(f"study={study}.yaml").cells
    statuses = local.audit(pool, [status_of(cell.job) for cell in cells])
    stale = {
        c.variant: s.result.outdated for c, s in zip(cells, statuses, strict=True) if s.is_stale
    }
    assert stale == wrong
    assert not any(status.job.needs_audit(status.result) for status in statuses)

    # Training every finished run again shows that these are the ones whose curves change.
    again = lab.grid(f"study={study}.yaml", "results_dir=again").cells
    finished = [pair for pair in zip(cells, again, strict=True) if pair[0].seed == 0]
    assert local.train(pool, [new.job for _, new in finished]) == {}
    changed = {
        old.variant
        for old, new in finished
        if new.job.folder.read().rows
        != [pytest.approx(row, rel=1e-4, nan_ok=True) for row in old.job.folder.read().rows]
    }
    assert changed == wrong.keys()


def test_an_audited_run_notices_an_edit_that_its_fingerprint_missed(lab, pool):
    local.audit(pool, [status_of(job) for job in lab.jobs("study=own.yaml")])
    (lab.folder / "activation.py").write_text("def activate(values):\n    return values\n")
    job = lab.jobs("study=own.yaml")[0]
    assert job.changes(job.folder.read_result()) == ["activation"]


@pytest.mark.slow
def test_a_sweep_names_the_wrong_runs_with_their_reasons(lab):
    assert "The next sweep checks" in lab.run("status", "study=faults.yaml")
    output = lab.run("sweep", "study=faults.yaml", code=2)
    for variant, reason in WRONG.items():
        assert f"{variant} on Weighted, seed 0: {reason}" in output
    assert "4 runs" in output

    assert "Checking" not in lab.run("sweep", "study=faults.yaml", "stale=keep")
    assert audit.UNWEIGHTED in (lab.results / "faults" / "report.md").read_text()
    assert "5 done. Training 4" in lab.run("sweep", "study=faults.yaml", "stale=rerun")
    assert not load_results("study=faults.yaml").runs["stale"].any()
