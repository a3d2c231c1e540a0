import os
import random
import signal
import time

import psutil
import pytest

from tests.support.lab import Lab, finish, wait_until
from tests.support.tracking import assert_mirrors, client_for

KILLS = 20
SETTINGS = ("workers=2", "study.seeds=10", "train.steps=200", "train.checkpoint_seconds=0.15")


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def moments(lab):
    """Yield what each kill waits for. Chance then picks the instant."""
    database, report = lab.results / "mlflow.db", lab.results / "toy"

    def steps(more):
        target = lab.steps_taken() + more
        return lambda: lab.steps_taken() >= target

    def changes(path):
        before = path.stat().st_mtime_ns
        return lambda: path.stat().st_mtime_ns != before

    yield lambda: True  # the first start
    yield lambda: lab.results.exists()
    yield lambda: any(lab.results.glob(".mlflow-*"))  # while the database is being made
    yield database.exists
    for _ in range(3):
        yield changes(database)  # while points are being logged
    for _ in range(KILLS - 9):
        yield steps(40)
    lab.misbehave()
    yield lambda: list(lab.states().values()) == ["stopped"] * 20  # the last mirroring
    yield report.exists


@pytest.mark.slow
def test_a_sweep_killed_twenty_times_ends_like_an_unbroken_one(lab, tmp_path):
    chance = random.Random(0)
    lab.misbehave(pause=0.1)
    kills = 0
    for has_come in moments(lab):
        sweep = lab.start_sweep(*SETTINGS)
        wait_until(has_come, sweep)
        time.sleep(chance.uniform(0, 0.3))
        workers = psutil.Process(sweep.pid).children(recursive=True)
        # Killing the sweep alone must end its workers too.
        chance.choice([os.kill, os.killpg])(sweep.pid, signal.SIGKILL)
        finish(sweep, -signal.SIGKILL)
        wait_until(lambda workers=workers: all(map(is_gone, workers)), seconds=60)
        kills += 1
    assert kills == KILLS
    lab.sweep(*SETTINGS)

    with Lab(tmp_path / "unbroken") as unbroken:
        unbroken.sweep(*SETTINGS)
    assert len(lab.curves()) == 20
    assert lab.curves() == unbroken.curves()
    assert_mirrors(client_for(lab.results), unbroken.curves())
    assert not (lab.results / "set-aside").exists(), "No kill may damage a file."
    assert lab.steps_taken() < unbroken.steps_taken() + KILLS * 10
    for table in ("curves.csv", "effects.csv"):
        ours, theirs = (each.results / "toy" / table for each in (lab, unbroken))
        assert ours.read_bytes() == theirs.read_bytes()
