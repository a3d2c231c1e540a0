"""The contract of `Launcher`, which every implementation must pass."""

import os
import shlex
import signal
from collections import defaultdict
from subprocess import CompletedProcess

import pytest

from ablate.config.options import SWEEP_OPTIONS
from ablate.launch import slurm
from ablate.launch.in_process import InProcessLauncher
from ablate.launch.launcher import HELD_BACK, INTERRUPTED, Failed, Reply, Trained
from ablate.launch.launchers import open_launcher
from ablate.launch.loop import train_all
from ablate.runs.signals import StopRequest
from ablate.runs.stops import ask_to_stop, lift_stops
from ablate.study.request import read_request
from ablate.training.runner import Checked
from ablate.training.status import status
from tests.support.bench import Bench
from tests.support.cluster import cluster_in
from tests.support.lab import Lab, carry, wait_until
from tests.support.machines import ssh_hosts

ON_OTHER_MACHINES = [pytest.param(name, marks=pytest.mark.slow) for name in ("slurm", "dask")]


@pytest.fixture(scope="module")
def slurm_commands(tmp_path_factory):
    """A folder of Slurm's commands that reach a real cluster from this process."""
    folder = tmp_path_factory.mktemp("slurm")
    (commands := folder / "bin").mkdir()
    with cluster_in(folder) as cluster:
        for name in ("sbatch", "squeue", "scancel"):
            command = shlex.join([*cluster.prefix, f"PATH={os.environ['PATH']}", name])
            (commands / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (commands / name).chmod(0o755)
        yield commands


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with ssh_hosts(tmp_path_factory.mktemp("ssh"), ["box"]) as machines:
        yield machines


@pytest.fixture(params=["in process", "local", *ON_OTHER_MACHINES])
def launcher(request, tmp_path, monkeypatch):
    if request.param == "in process":
        return InProcessLauncher(StopRequest())
    if request.param == "local":
        return request.getfixturevalue("pool")
    if request.param == "dask":
        given = [*request.getfixturevalue("box").options, "workers=1"]
        given.append(f"launcher.folder={tmp_path}/box")
    else:
        commands = request.getfixturevalue("slurm_commands")
        monkeypatch.setenv("PATH", str(commands), prepend=os.pathsep)
        monkeypatch.setattr(slurm, "_POLL_SECONDS", 0.2)
        given = ["launcher=slurm", "launcher.memory_gb=2"]
    lab = Lab(tmp_path / "project")
    options = read_request(lab.arguments(*given), SWEEP_OPTIONS).options
    request.addfinalizer((opened := open_launcher(options, lab.jobs(), StopRequest())).close)
    return opened


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "project")


def follow(launcher, specs):
    """Poll until every run has ended. Return each one's last event, and check that it has one."""
    replies = defaultdict(list)

    def have_ended():
        for spec, event in launcher.poll():
            assert not replies[spec.run_id], "Nothing follows a run's end."
            if isinstance(event, Reply):
                replies[spec.run_id].append(event)
        return all(replies[spec.run_id] for spec in specs)

    wait_until(have_ended)
    assert launcher.poll() == []
    return [replies[spec.run_id][0] for spec in specs]


def run(launcher, specs):
    launcher.submit(specs, study="toy")
    return follow(launcher, specs)


def test_runs_are_finished_from_where_they_stand_and_a_failure_stops_no_other(
    launcher, lab, tmp_path
):
    grid = {"switches": {}, "factors": {"width": [1, 2, 3, 4]}, "seeds": 1}
    (unbroken := Lab(tmp_path / "unbroken")).write(**grid)
    unbroken.train()
    lab.write(**grid)
    _, paused, done, new = specs = lab.jobs()
    carry(paused, until=15)
    carry(done)
    lab.misbehave(width_1="raise")

    failed, *others = run(launcher, specs)
    assert isinstance(failed, Failed) and "ZeroDivisionError: the toy broke" in failed.summary
    assert [type(each) for each in others] == [Trained] * 3
    assert [status(spec).state for spec in specs] == ["failed", *["finished"] * 3]
    # A host goes on counting in its own copy of the project.
    logs = [*tmp_path.glob("box/sweeps/**/steps.log"), lab.folder / "steps.log"]
    assert logs[0].stat().st_size == unbroken.steps_taken() - 40 + 15, "No step was taken twice."
    for spec in (paused, done, new):
        assert lab.curves()[spec.run_id] == unbroken.curves()[spec.run_id]


def test_a_failed_script_holds_back_its_other_seeds_only(launcher, tmp_path):
    bench = Bench(tmp_path)
    bench.script('assert not args.wide\nprint(f"epoch 1: accuracy={score}")')
    assert [
        each if each == HELD_BACK else type(each) for each in run(launcher, bench.frozen())
    ] == [
        *(Trained, Failed),
        *(Trained, HELD_BACK),
    ]
    assert bench.states() == ["finished", "failed", "finished", "waiting"]


def test_cancelled_runs_end_and_can_be_submitted_again(launcher, tmp_path):
    bench = Bench(tmp_path)
    bench.script('time.sleep(600 * os.path.exists(OUTSIDE))\nprint(f"epoch 1: accuracy={score}")')
    launcher.submit(specs := bench.frozen(), study="toy")
    launcher.cancel()
    launcher.cancel()
    assert follow(launcher, specs) == [INTERRUPTED] * 4
    assert set(bench.states()) <= {"waiting", "paused"}

    bench.outside.rmdir()
    assert train_all(launcher, specs, study="toy") == {}
    assert bench.finals() == [0.5, 0.75, 0.5 + 1 / 64, 0.75 + 1 / 64]


def test_some_runs_are_stopped_and_the_others_go_on(launcher, tmp_path):
    bench = Bench(tmp_path)
    hang = "time.sleep(600 * (args.wide and os.path.exists(OUTSIDE)))"
    bench.script(f'{hang}\nprint(f"epoch 1: accuracy={{score}}")')
    launcher.submit(specs := bench.frozen(), study="toy")
    wide = [spec.run_id for spec in specs[1::2]]
    ask_to_stop(specs[0].results_dir, wide)
    launcher.stop_runs([*wide, "never-submitted"])
    assert follow(launcher, specs) == [Trained("finished"), INTERRUPTED] * 2

    bench.outside.rmdir()
    lift_stops(specs[0].results_dir, wide)
    assert train_all(launcher, specs[1::2], study="toy") == {}
    assert bench.finals() == [0.5, 0.75, 0.5 + 1 / 64, 0.75 + 1 / 64]


def test_a_check_builds_runs_and_records_nothing(launcher, lab):
    good, bad = lab.jobs()[0], lab.jobs("model.depht=2")[0]
    replies = {spec.run_id: event for spec, event in launcher.check([good, bad], "elsewhere")}
    assert isinstance(replies[good.run_id], Checked)
    assert replies[bad.run_id].is_refusal and "depht" in replies[bad.run_id].summary
    assert not lab.results.exists()
    assert 1 <= launcher.workers_for([good, bad]) <= 2


def test_a_stop_cancels_the_runs_of_a_local_launcher(lab):
    (stop := StopRequest()).signal = signal.SIGTERM
    assert train_all(InProcessLauncher(stop), lab.jobs()) == {}
    assert lab.steps_taken() == 0


def test_slurm_is_asked_again_to_cancel_and_a_stuck_job_is_not_awaited(lab, monkeypatch):
    specs, codes = lab.jobs(), [1, 0]
    monkeypatch.setattr(slurm, "queued", lambda _: {spec.run_id: "7" for spec in specs})
    monkeypatch.setattr(slurm.requeue, "alive", lambda: {"7"})
    monkeypatch.setattr(slurm.requeue, "call", lambda *words: CompletedProcess(words, codes.pop(0)))
    for name in ("_POLL_SECONDS", "_LEAVING_SECONDS"):
        monkeypatch.setattr(slurm, name, 0)
    options = read_request(lab.arguments("launcher=slurm"), SWEEP_OPTIONS).options
    launcher = open_launcher(options, specs, StopRequest())
    launcher.submit(specs, study="toy")
    launcher.cancel()
    assert launcher.poll() == []
    launcher.cancel()
    assert follow(launcher, specs) == [INTERRUPTED] * 4
