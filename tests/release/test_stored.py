"""The results folder that the first release, f82a895, wrote opens whole, carries on and reports."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from ablate import load_model, load_results, load_run, make_report, show_status
from tests.release.stored import (
    assert_same_table,
    assert_tables_come_back,
    close_to,
    curves_in,
    rows,
    unpack,
)
from tests.support.in_process import command
from tests.support.tracking import client_for, points_in, points_of, runs_in

STATES = {
    "builtin": {"unsolved": 2, "paused": 2, "failed": 2, "diverged": 3},
    "own": {"finished": 2, "paused": 3, "failed": 4, "diverged": 3},
    "faults": {"finished": 9},
}
# That release did not record what a run imported, so a run of the user's own code is stale.
STALENESS = {"builtin": (), "own": ("stale",), "faults": ("stale",)}


@pytest.fixture(autouse=True)
def results(folder):
    unpack("studies", "format_1.tar.xz", folder)
    return folder / "results"


@pytest.mark.parametrize("study", STATES)
def test_every_run_is_found_in_its_state_and_only_own_code_is_stale(study):
    assert show_status(f"study={study}.yaml") == STATES[study]
    finished = load_results(f"study={study}.yaml").runs.query("outcome != 'missing'")
    assert set(finished["stale"]) == {study != "builtin"}


@pytest.mark.parametrize("study", STATES)
@pytest.mark.parametrize("source", ["[]", "mlflow", "results/{}"])
def test_the_stored_tables_come_back_from_runs_mlflow_and_report(study, source):
    ignored = () if source.startswith("results") else STALENESS[study]
    assert_tables_come_back(study, source.format(study), ignored)


def test_a_checkpoint_gives_the_score_that_was_stored(results):
    [folder] = results.glob("runs/dnc_m-copy-s0-*")
    run = load_run(folder)
    stored = rows((folder / "metrics.jsonl").read_bytes())[-1]
    assert run.evaluate(run.network(), run.task())["loss"] == pytest.approx(stored["loss"], 1e-4)
    assert show_status("study=adhoc") == {"unsolved": 1}


def test_a_stale_model_loads_with_the_weights_that_were_measured(capsys):
    norm = load_model("own.yaml", variant="Net-W", seed=0).hidden.weight.norm().item()
    measured = pd.read_csv("results/own/measurements.csv", index_col=["variant", "seed"])
    assert norm == pytest.approx(measured["value"]["Net-W", 0])
    assert "Net-W" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("study", STATES)
def test_a_report_has_the_effects_that_were_stored(study, results):
    for path in results.glob("runs/*/result.json"):  # It left these out, and they count now.
        if "MemoryError" in json.loads(path.read_bytes())["error"]:
            shutil.rmtree(path.parent)
    report = make_report(f"study={study}.yaml", "out=again")
    effects = pd.read_csv(report / "effects.csv")
    # It gave a difference of 0 for these two, which have one curve. 454cf8e and later give none.
    is_twin = effects["effect"] == "NumPy state vs Net"
    assert (effects["verdict"][is_twin] == "not estimable").all()
    effects.loc[is_twin, ["difference", "p", "p_holm"]] = 0.0, 1.0, 1.0
    # It left out runs that diverged, which now count as lost.
    is_lost = effects["effect"] == "Exploding vs Net"
    if is_lost.any():
        assert effects.loc[is_lost, ["seeds", "lost"]].to_numpy().tolist() == [[1, 3]]
        effects.loc[is_lost, ["seeds", "seeds_left_out", "p", "p_holm"]] = 0, "0 1 2", None, None
    assert_same_table(effects, results / study / "effects.csv")
    assert ("stale" in (report / "report.md").read_text("utf-8")) == (study != "builtin")


@pytest.mark.slow
@pytest.mark.parametrize(("study", "choice"), [("builtin", ()), ("own", ("stale=keep",))])
def test_finished_runs_are_reused_and_the_others_carry_on(study, choice, results, capsys):
    before, set_aside = curves_in(results), set(results.glob("set-aside/*-s[0-9]-*"))
    records = {
        key: json.loads((results / "runs" / key / "result.json").read_bytes()) for key in before
    }
    run_ids = runs_in(client_for(results), study).keys()
    command("sweep", f"study={study}.yaml", *choice, "workers=1")
    assert "5 done" in capsys.readouterr().out
    assert set(results.glob("set-aside/*-s[0-9]-*")) == set_aside

    mirrored = runs_in(client := client_for(results), study)
    assert mirrored.keys() == run_ids
    curves, unbroken = curves_in(results), curves_in("unbroken")
    for run_id, run in mirrored.items():
        curve, saved = curves[run_id], records[run_id]["evaluations"]
        assert curve.splitlines()[:saved] == before[run_id].splitlines()[:saved]
        assert rows(curve) == close_to(unbroken[run_id])
        if b"null" not in curve:
            assert points_in(client, run) == points_of(curve)


@pytest.mark.slow
def test_stale_runs_stop_a_sweep_until_they_are_kept_or_trained_again(results, capsys):
    sweep, before = ("sweep", "study=faults.yaml", "workers=1"), curves_in(results)
    command(*sweep, code=2)
    refusal = capsys.readouterr().err
    assert "9 runs" in refusal and "Two rates on Weighted, seed 0" in refusal
    assert "stale=rerun" in refusal and "stale=keep" in refusal

    command(*sweep, "stale=keep")
    command(*sweep)  # The choice is remembered.
    assert capsys.readouterr().out.count("Nothing to train") == 2
    assert curves_in(results) == before
    assert load_results("study=faults.yaml").runs["stale"].all()

    command(*sweep, "stale=rerun", "train.allow=[overlap]")  # Two variants test on their table.
    runs, after = load_results("study=faults.yaml").runs, curves_in(results)
    assert not runs["stale"].any()
    # That release had four faults. It got the look-alike of each right.
    changed = runs["run_id"].map(lambda key: rows(after[key]) != close_to(before[key]))
    assert set(runs["variant"][changed]) == {"Eval mode", "Two rates", "Short batch", "Leaked into"}

    Path("activation.py").write_text("def activate(values):\n    return values\n")
    assert load_results("study=faults.yaml").runs["stale"].all()
