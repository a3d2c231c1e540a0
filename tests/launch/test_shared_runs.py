"""A run that a longer study has trained on."""

import pytest

from ablate import load_results, make_report
from ablate.study.notices import describe_caveats
from ablate.training.status import status
from tests.support.lab import carry

PROBES = {"size": {"_target_": "toy.weight_norm"}}


def test_a_run_past_this_studys_stop_is_left_out_of_the_measurements_and_named(lab):
    lab.write(probes=PROBES, seeds=1)
    carry(lab.jobs("train.steps=80")[1])
    assert lab.train() == ["finished", "already done"]

    results = load_results(*lab.arguments())
    assert results.measurements[["variant", "step"]].to_numpy().tolist() == [["Toy", 40]]
    reason = "trained on for a longer study, so left out of size"
    assert results.runs["note"].tolist() == ["", reason]
    assert f"Toy-W on Sum, seed 0: {reason}" in describe_caveats(map(status, lab.jobs()))
    folder = make_report(*lab.arguments())
    assert reason in (folder / "report.md").read_text()
    assert load_results(f"source={folder}").runs["note"].tolist() == ["", reason]

    shorter = load_results(*lab.arguments(f"source={folder}", "train.steps=20"))
    assert shorter.measurements.empty
    assert "measured after this study's stop" in shorter.runs["note"][0]


def test_what_was_measured_at_this_studys_stop_outlasts_a_longer_study(lab):
    lab.write(probes=PROBES, seeds=1)
    lab.train()
    before = load_results(*lab.arguments()).measurements
    lab.train("train.steps=80")
    results = load_results(*lab.arguments())
    assert results.measurements.equals(before)
    assert set(results.runs["note"]) == {""}
    assert set(load_results(*lab.arguments("train.steps=80")).measurements["step"]) == {80}


def test_a_budget_between_two_evaluations_of_a_longer_run_is_named(lab):
    carry(lab.jobs()[0])
    assert status(lab.jobs("train.steps=25")[0]).caveat.endswith("scored at step 20 and not 25")
    assert status(lab.jobs("train.steps=20")[0]).caveat == ""


@pytest.mark.slow
def test_a_new_probe_measures_finished_runs_and_is_not_counted_as_training(lab):
    lab.write(seeds=1)
    lab.train()
    lab.write(probes=PROBES, seeds=2)
    output = lab.sweep_here("workers=1")
    assert "Training 2 and measuring 2 on 1 worker" in output
    endings = [line for line in output.splitlines() if line.startswith("[")]
    assert [line.endswith("left)") for line in endings] == [False, False, True, False]
    assert lab.steps_taken() == 4 * 40
