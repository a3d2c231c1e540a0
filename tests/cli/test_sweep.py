"""`ablate sweep`, `status` and their messages, in real processes."""

import csv
import os
import re
import shutil
import signal
import subprocess
import time

import psutil
import pytest

from ablate import show_status
from ablate.runs.mlflow.entry import DESCRIPTION
from ablate.runs.mlflow.location import Location
from tests.support.lab import Lab, carry, finish, is_gone, wait_until
from tests.support.tracking import assert_mirrors, client_for, runs_in


def test_a_sweep_trains_mirrors_and_reports_once(tmp_path):
    with Lab(tmp_path / "mes études 100%?") as lab:
        output = lab.sweep("workers=1")
        assert "4 runs, 0 done" in output
        assert lab.steps_taken() == 4 * 40
        assert_mirrors(client_for(lab.results), lab.curves())
        described = client_for(lab.results).get_experiment_by_name("toy").tags[DESCRIPTION]
        assert "Open the report" in described and "4 of 4 runs finished" in described
        with (lab.results / "toy" / "runs.csv").open() as file:
            assert {row["run_id"] for row in csv.DictReader(file)} == lab.curves().keys()

        again = lab.sweep()
        assert "4 done. Nothing to train." in again
        assert again.splitlines()[-3:] == output.splitlines()[-3:]
        assert lab.steps_taken() == 4 * 40
        written = {path.name for path in lab.folder.iterdir() if path.suffix != ".log"}
        assert written <= {"toy.py", "toy.yaml", "results", "__pycache__"}
        assert list(tmp_path.iterdir()) == [lab.folder]


def test_a_dry_run_shows_the_plan_and_stores_nothing_new(lab):
    carry(lab.jobs()[0])
    before = sorted(lab.results.rglob("*"))
    output = lab.sweep_here("dry_run=true", "workers=1")
    assert re.search(r"Toy-W +model\.width=8", output)
    assert "4 runs: 1 done, 3 to train." in output
    assert re.search(r"About \d+ s on 1 worker", output)
    assert sorted(lab.results.rglob("*")) == before


@pytest.mark.slow
def test_a_dry_run_that_is_stopped_gives_no_estimate(lab):
    lab.misbehave(pause=1)
    preview = lab.start_sweep("dry_run=true", "workers=1")
    wait_until(lab.steps_taken, preview)
    preview.send_signal(signal.SIGTERM)
    assert "to train" not in finish(preview, 128 + signal.SIGTERM)


def test_status_tells_running_from_dead(lab, capsys):
    lab.write(seeds=3)
    finished, paused, running, dead, failed, _ = lab.jobs()
    carry(finished)
    for job, state in (
        (paused, "stopped"),
        (running, "running"),
        (dead, "running"),
        (failed, "failed"),
    ):
        carry(job, until=12)
        job.folder.write_result(job.folder.read_result().changed(state=state))
    with running.folder.claim():
        states = show_status(*lab.arguments())
    assert states == dict.fromkeys(
        ["finished", "paused", "running", "dead", "failed", "waiting"], 1
    )
    assert re.search(r"Toy +\+>!.*\nToy-W +px\.", capsys.readouterr().out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "message"),
    [("model.bais=true", "Did you mean bias?"), ("model.bias=3", "model.bias cannot be 3")],
)
def test_bad_settings_are_refused_before_any_training(lab, override, message):
    output = lab.sweep_here(override, code=2)
    assert message in output
    assert len(output.splitlines()) == 1
    assert not lab.results.exists()


@pytest.mark.slow
def test_a_variant_that_only_repeats_a_default_is_refused(lab):
    lab.write(switches={"W": {"model.width": 4}})
    assert "have the same settings" in lab.sweep_here(code=2)


@pytest.mark.slow
def test_failures_are_summarised_reported_and_retried(lab):
    lab.misbehave(width_8="raise")
    output = lab.sweep_here(code=1)
    assert "2 runs failed" in output
    assert output.count("Toy-W on Sum, seed 1") >= 2
    assert (lab.results / "toy" / "report.html").exists()
    statuses = sorted(run.info.status for run in runs_in(client_for(lab.results)).values())
    assert statuses == ["FAILED", "FAILED", "FINISHED", "FINISHED"]

    lab.misbehave()
    assert "2 done. Training 2" in lab.sweep_here()
    assert_mirrors(client_for(lab.results), lab.curves())


@pytest.mark.slow
def test_more_seeds_variants_and_steps_train_only_what_is_new(lab):
    lab.sweep_here("train.steps=25", "study.seeds=1")
    lab.write(baselines={"Thin": {"model.width": 1}})
    lab.sweep_here()
    assert lab.steps_taken() == 3 * 2 * 40
    assert_mirrors(client_for(lab.results), lab.curves())


@pytest.mark.slow
def test_stale_runs_stop_a_sweep_until_it_is_told_what_to_do(lab):
    lab.train()
    lab.edit("Dropout(0.2)", "Dropout(0.25)")
    assert "stale=rerun" in lab.sweep_here(code=2)
    lab.sweep_here("stale=keep")
    assert "Stale: 4 runs" in (lab.results / "toy" / "report.md").read_text()
    lab.sweep_here("stale=rerun")
    assert "Stale" not in (lab.results / "toy" / "report.md").read_text()
    assert_mirrors(client_for(lab.results), lab.curves())


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_every_step_and_leaves_nothing_running(lab, number):
    lab.misbehave(pause=0.2)
    sweep = lab.start_sweep("workers=2")
    wait_until(lambda: lab.steps_taken() > 25, sweep)
    workers = psutil.Process(sweep.pid).children(recursive=True)
    # A terminal sends Ctrl-C to the whole group, and `kill` reaches one process.
    (os.killpg if number == signal.SIGINT else os.kill)(sweep.pid, number)
    output = finish(sweep, 128 + number)
    assert "Traceback" not in output
    assert not any(worker.is_running() for worker in workers)
    assert {run.info.status for run in runs_in(client_for(lab.results)).values()} == {"KILLED"}

    lab.misbehave()
    lab.train()
    assert lab.steps_taken() == 4 * 40


@pytest.mark.slow
def test_two_sweeps_share_the_work(lab):
    lab.write(seeds=4)
    lab.misbehave(pause=0.05)
    sweeps = [lab.start_sweep("workers=1") for _ in range(2)]
    wait_until(lambda: list(lab.states().values()).count("running") == 2, sweeps[0])
    for sweep in sweeps:
        finish(sweep)
    assert lab.steps_taken() == 8 * 40
    assert_mirrors(client_for(lab.results), lab.curves())


@pytest.mark.slow
def test_a_full_disk_is_named_and_costs_no_result(lab, tmp_path):
    """The results folder is a real, small file system, in a mount namespace of its own."""
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "none", str(tmp_path)]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("This machine lets no user mount a small file system.")
    lab.results.mkdir()
    script = (
        'mount -t tmpfs -o size=72k none results; "$@"; code=$?; cp -r results full; exit $code'
    )
    lab.prefix = ["unshare", "-rm", "sh", "-c", script, "sh"]
    sweep = lab.start_sweep("workers=1")
    assert sweep.wait() != 0
    assert re.search(r"Cannot write \S+: No space left on device", sweep.output())
    assert "Traceback" not in sweep.output()

    lab.prefix = []
    lab.results.rmdir()
    (lab.folder / "full").rename(lab.results)
    assert "stopped" in lab.states().values()
    lab.sweep_here()
    roomy = Lab(tmp_path / "roomy")
    roomy.train()
    assert lab.curves() == roomy.curves()
    assert_mirrors(client_for(lab.results), lab.curves())


@pytest.mark.slow
@pytest.mark.parametrize("command", ["sweep", "train"])
@pytest.mark.parametrize(
    "signals", [[signal.SIGTERM], [signal.SIGINT] * 2], ids=["TERM", "INT INT"]
)
def test_a_hung_run_does_not_keep_its_command_alive(lab, command, signals):
    lab.misbehave(width_8="hang")
    own = ["model=lstm", "model._target_=toy.Net", "~model.hidden_size", "+model.width=8"]
    process = lab.start(command, *(own if command == "train" else ["study=toy.yaml", "workers=1"]))
    wait_until(lab.left_behind, process)
    family = [each.pid for each in psutil.Process(process.pid).children(recursive=True)]
    for number in signals:
        time.sleep(0.5)
        os.kill(process.pid, number)
    assert "Traceback" not in finish(process, 128 + signals[0])
    assert set(lab.left_behind()) < set(family)
    assert all(map(is_gone, family))


@pytest.mark.slow
def test_a_sweep_that_waits_for_mlflow_still_ends_on_sigterm(lab):
    lab.misbehave(pause=0.2)
    with Location.of(lab.results).lock():
        sweep = lab.start_sweep("workers=1")
        wait_until(lambda: lab.steps_taken() > 3, sweep)
        sweep.terminate()
        assert "Traceback" not in finish(sweep, 128 + signal.SIGTERM)
    assert list(lab.states().values()) == ["stopped"]


@pytest.mark.slow
def test_ctrl_z_suspends_the_runs_too(lab):
    lab.misbehave(pause=0.05)
    sweep = lab.start_sweep("workers=1")
    wait_until(lambda: lab.steps_taken() > 3, sweep)
    family = psutil.Process(sweep.pid).children(recursive=True)
    os.killpg(sweep.pid, signal.SIGTSTP)
    wait_until(lambda: {each.status() for each in family} == {psutil.STATUS_STOPPED}, sweep, 30)
    os.killpg(sweep.pid, signal.SIGCONT)
    finish(sweep)
    assert lab.steps_taken() == 4 * 40
