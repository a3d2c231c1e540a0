"""The results folder that release 454cf8e wrote opens whole, is reused, carries on and reports."""

import runpy
import sys

import pandas as pd
import pytest
import torch

from ablate import load_model, load_results, make_report, run_sweep, show_status
from tests.release.stored import (
    TABLES,
    assert_same_table,
    assert_tables_come_back,
    close_to,
    curves_in,
    rows,
    unpack,
)
from tests.support.tracking import client_for, points_in, points_of, runs_in

STATES = {
    "tuned": {"finished": 10},
    "function": {"finished": 6},
    "data_set": {"finished": 4},
    "stopped_loop": {"finished": 3, "paused": 1},
    "stopped_script": {"finished": 3, "paused": 1},
}
FINISHED = ("tuned", "function", "data_set")
STOPPED = ("stopped_loop", "stopped_script")


@pytest.fixture(autouse=True)
def results(folder):
    unpack("454cf8e/studies", "454cf8e/results.tar.xz", folder)
    return folder / "results"


@pytest.fixture
def steps_taken(tmp_path, monkeypatch):
    """A function that lists the steps that any run has trained since the test began."""
    (log := tmp_path / "steps.log").touch()
    monkeypatch.setenv("STEPS_LOG", str(log))
    return lambda: [int(step) for step in log.read_text().split()]


def sweep(study, *overrides):
    """Sweep a study file, or the study `largest`, which a program builds."""
    if study != "largest":
        return run_sweep(f"study={study}.yaml", "workers=1", *overrides)
    sys.argv = ["in_python.py", "workers=1", *overrides]
    return runpy.run_path("in_python.py", run_name="__main__")["study"].tables(*overrides).report


def records_in(results):
    """Return each run's result.json, which has the times of its training."""
    return {path.parent.name: path.read_bytes() for path in results.glob("runs/*/result.json")}


def mirrored(results, study):
    """Return the ids of the runs that MLflow holds. One that it holds twice is an error."""
    return runs_in(client_for(results), study).keys()


@pytest.mark.parametrize("study", STATES)
def test_every_run_is_found_in_its_state_and_none_is_stale(study):
    assert show_status(f"study={study}.yaml") == STATES[study]
    assert not load_results(f"study={study}.yaml").runs["stale"].any()


@pytest.mark.parametrize("study", STATES)
@pytest.mark.parametrize("source", ["[]", "mlflow", "results/{}"])
def test_the_stored_tables_come_back_from_runs_mlflow_and_report(study, source):
    assert_tables_come_back(study, source.format(study))


@pytest.mark.parametrize(
    ("study", "variant", "seed"), [("data_set", "Net-F", 1), ("stopped_loop", "Net-W", 0)]
)
def test_a_loaded_model_gives_the_score_that_was_stored(study, variant, seed):
    model = load_model(f"{study}.yaml", variant=variant, seed=seed)
    inputs, targets = map(torch.tensor, zip(*sys.modules["blobs"].blobs("test"), strict=True))
    loss = torch.nn.functional.cross_entropy(model(inputs), targets)
    stored = pd.read_csv(f"results/{study}/runs.csv", index_col=["variant", "seed"])
    assert loss.item() == pytest.approx(stored["final"][variant, seed], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("study", STOPPED)
def test_an_unfinished_study_reports_what_it_did(study, results):
    report = make_report(f"study={study}.yaml", "out=again")
    for name in (*TABLES, "effects"):
        assert_same_table(pd.read_csv(report / f"{name}.csv"), results / study / f"{name}.csv")


@pytest.mark.slow
@pytest.mark.parametrize("study", [*FINISHED, "largest"])
def test_a_finished_study_trains_nothing_and_reports_what_it_did(study, results, steps_taken):
    before = curves_in(results), records_in(results), mirrored(results, study)
    stored = (results / study).rename("stored")
    report = sweep(study)
    assert steps_taken() == []
    assert (curves_in(results), records_in(results), mirrored(results, study)) == before
    assert (report / "report.html").exists()
    for name in (*TABLES, "effects"):
        assert_same_table(pd.read_csv(report / f"{name}.csv"), stored / f"{name}.csv")


@pytest.mark.slow
@pytest.mark.parametrize("study", STOPPED)
def test_a_stopped_run_carries_on_to_the_curve_of_an_unbroken_one(study, results, steps_taken):
    runs = pd.read_csv(results / study / "runs.csv")
    [stopped] = runs["run_id"][runs["outcome"] == "missing"]
    records, ids = records_in(results), mirrored(results, study)
    report = sweep(study)

    # The check before a sweep takes a first step with each variant.
    assert [step for step in steps_taken() if step > 1] == [8, 9, 10, 11, 12]
    assert {key for key, now in records_in(results).items() if now != records.get(key)} == {stopped}
    curves = curves_in(results)
    assert rows(curves[stopped]) == close_to(curves_in("unbroken")[stopped])
    effects = pd.read_csv(report / "effects.csv")
    assert_same_table(effects, f"unbroken/{study}/effects.csv", rtol=1e-2)

    assert mirrored(results, study) == ids
    for run_id, run in runs_in(client := client_for(results), study).items():
        assert run.info.status == "FINISHED"
        assert points_in(client, run) == points_of(curves[run_id])


@pytest.mark.slow
@pytest.mark.parametrize("study", [*FINISHED, "largest"])
def test_training_afresh_gives_the_same_runs_curves_and_effects(study, results):
    report = sweep(study, "results_dir=afresh")
    stored, afresh = curves_in(results), curves_in("afresh")
    trials = mirrored(results, f"{study}.tuning")
    assert afresh.keys() == {*pd.read_csv(results / study / "runs.csv")["run_id"], *trials}
    for run_id, curve in afresh.items():
        assert rows(curve) == close_to(stored[run_id])
    effects = pd.read_csv(report / "effects.csv")
    assert_same_table(effects, results / study / "effects.csv", rtol=1e-2)
