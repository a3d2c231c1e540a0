"""Studies with stages under SIGKILL at seeded moments, on this machine and on a real Slurm."""

import json
import os
import random
import signal
import time

import pytest

from ablate.study.chains import every_stage
from ablate.training.status import status
from tests.support.cluster import cluster_in
from tests.support.lab import Lab, finish, wait_until
from tests.support.staged import SCRIPTS, Staged

KILLS = min(int(os.environ.get("ABLATE_KILLS", 8)), 44)
FORKED = {"switches": {"L": {"optimizer.lr": 0.005}}, "seeds": 2}


def finished(lab):
    """When each run that has reached its end began, by its id."""
    results = {
        p.parent.name: json.loads(p.read_text()) for p in lab.results.glob("runs/*/result.json")
    }
    return {
        run_id: result["started_at"]
        for run_id, result in results.items()
        if result["state"] == "stopped" and (result["has_ended"] or result["steps"] in (45, 100))
    }


def kill_again_and_again(lab, progress, kills, length, *settings):
    """Kill a sweep, over the `length` of its `progress`. No finished stage may start again."""
    chance, done = random.Random(0), {}
    for target in sorted(chance.sample(range(1, length), kills)):
        sweep = lab.start_sweep(*settings)
        wait_until(lambda: progress() >= target or sweep.poll() is not None)  # noqa: B023
        time.sleep(chance.uniform(0, 0.1))
        assert sweep.poll() is None, sweep.output()
        chance.choice([os.kill, os.killpg])(sweep.pid, signal.SIGKILL)
        finish(sweep, -signal.SIGKILL)
        assert done.items() <= finished(lab).items()
        done = finished(lab)
    lab.sweep_here(*settings)
    assert done.items() <= finished(lab).items()


def assert_one_pretraining_a_seed(staged, seeds):
    assert staged.finals() == [10 * gain + seed for seed in range(seeds) for gain in range(4)]
    assert len(list(staged.results.glob("runs/pretrain-*"))) == seeds
    assert not any(status(spec).is_stale for spec in every_stage(staged.jobs()))


def assert_base_is_unforked(lab, tmp_path):
    with Lab(tmp_path / "unforked") as whole:
        whole.write(**FORKED)
        whole.train("train.steps=100")
        pairs = zip(
            lab.jobs("train.steps=100", "train.fork_at=45"),
            whole.jobs("train.steps=100"),
            strict=True,
        )
        equal = [
            lab.curves()[ours.run_id] == whole.curves()[theirs.run_id] for ours, theirs in pairs
        ]
    assert equal == [True, False] * 2


@pytest.mark.slow
def test_no_kill_loses_a_finished_stage(tmp_path):
    with Staged(tmp_path) as staged:
        staged.write(switches={}, factors={"gain": [0, 1, 2, 3]}, seeds=5)
        for name in SCRIPTS:
            staged.stage(name, start="time.sleep(0.1)")
        kill_again_and_again(staged, lambda: len(finished(staged)), KILLS, 45, "workers=2")
        assert_one_pretraining_a_seed(staged, 5)
        # A kill costs at most the two runs that are under way.
        print(started := staged.started())
        assert 45 <= sum(started) <= 45 + 2 * KILLS


@pytest.mark.slow
def test_a_forked_base_that_is_killed_ends_like_an_unforked_one(lab, tmp_path):
    lab.write(**FORKED)
    lab.misbehave(pause=0.01)
    settings = "train.steps=100", "train.fork_at=45", "train.checkpoint_seconds=0.1", "workers=2"
    kill_again_and_again(lab, lab.steps_taken, KILLS // 2, 300, *settings)
    assert_base_is_unforked(lab, tmp_path)


@pytest.mark.slow
def test_stages_follow_one_another_on_slurm(tmp_path):
    slurm = "launcher=slurm", "launcher.cells_per_job=10", "launcher.memory_gb=2"
    (tmp_path / "slurm").mkdir()
    with cluster_in(tmp_path / "slurm") as cluster, Staged(tmp_path) as staged:
        staged.prefix = cluster.prefix
        staged.write(switches={}, factors={"gain": [0, 1, 2, 3]}, seeds=5)
        assert "submits what comes next" in staged.sweep(*slurm, "launcher.wait=false")
        sweep = staged.start_sweep(*slurm)
        wait_until(lambda: len(finished(staged)) > 7, sweep)
        os.killpg(sweep.pid, signal.SIGKILL)
        staged.sweep(*slurm)
        assert staged.started() == (5, 20, 20)
        assert_one_pretraining_a_seed(staged, 5)

        staged.stage("evaluate", end="print('edited')")
        staged.sweep(*slurm, "stale=rerun", "only.seeds=[0]")
        assert staged.started() == (0, 0, 4)

        with Lab(tmp_path / "forked") as lab:
            lab.prefix = cluster.prefix
            lab.write(**FORKED)
            lab.sweep(*slurm, "train.steps=100", "train.fork_at=45")
            assert_base_is_unforked(lab, tmp_path)
