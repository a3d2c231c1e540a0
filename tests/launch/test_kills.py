"""SIGKILL at seeded moments. For a longer trial, set ABLATE_KILLS."""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.support.lab import Lab, finish, is_gone, wait_until
from tests.support.tracking import assert_mirrors, client_for

KILLS = int(os.environ.get("ABLATE_KILLS", 20))
SEEDS = KILLS // 2
SETTINGS = ("workers=2", f"study.seeds={SEEDS}", "train.steps=200", "train.checkpoint_seconds=0.15")


def moments(lab):
    """Yield what each kill waits for, and whether it may hit a worker. Chance picks the instant."""
    database, report = lab.results / "mlflow.db", lab.results / "toy"

    def steps(more):
        target = lab.steps_taken() + more
        return lambda: lab.steps_taken() >= target

    def changes(path):
        before = path.stat().st_mtime_ns
        return lambda: path.stat().st_mtime_ns != before

    yield lambda: True, False  # the first start
    yield lambda: lab.results.exists(), False
    yield lambda: any(lab.results.glob(".mlflow-*")), False  # while the database is being made
    yield database.exists, False
    for _ in range(3):
        yield changes(database), False  # while points are being logged
    for _ in range(KILLS - 10):
        yield steps(40), True
    yield steps(40), False
    lab.misbehave()
    yield (
        lambda: list(lab.states().values()) == ["stopped"] * 2 * SEEDS,
        False,
    )  # the last mirroring
    yield report.exists, False


def kill_the_sweep(sweep, chance):
    workers = [each.pid for each in psutil.Process(sweep.pid).children(recursive=True)]
    # Killing the sweep alone must end its workers too.
    chance.choice([os.kill, os.killpg])(sweep.pid, signal.SIGKILL)
    finish(sweep, -signal.SIGKILL)
    wait_until(lambda: all(map(is_gone, workers)), seconds=60)


def kill_under_the_sweep(sweep, chance):
    """Kill a worker, a template or a run. What it had started must end with it."""
    while True:
        victim = chance.choice(psutil.Process(sweep.pid).children(recursive=True))
        with suppress(psutil.NoSuchProcess):  # It may have ended by itself just now.
            family = [each.pid for each in victim.children(recursive=True)]
            victim.kill()
            break
    wait_until(lambda: all(map(is_gone, family)), sweep, seconds=60)


@pytest.mark.slow
def test_a_sweep_killed_again_and_again_ends_like_an_unbroken_one(lab, tmp_path):
    chance = random.Random(0)
    lab.misbehave(pause=0.05)
    sweep, kills = None, Counter()
    for has_come, may_hit_a_worker in moments(lab):
        sweep = sweep or lab.start_sweep(*SETTINGS)
        wait_until(has_come, sweep)
        time.sleep(chance.uniform(0, 0.3))
        if may_hit_a_worker and chance.random() < 0.6:
            kill_under_the_sweep(sweep, chance)
            kills["under the sweep"] += 1
        else:
            kill_the_sweep(sweep, chance)
            sweep = None
            kills["the sweep"] += 1
    assert kills.total() == KILLS
    assert len(kills) == 2
    lab.sweep(*SETTINGS)

    with Lab(tmp_path / "unbroken") as unbroken:
        unbroken.sweep_here(*SETTINGS)
    print(f"{dict(kills)}; {lab.steps_taken()} steps against {unbroken.steps_taken()}")
    assert len(lab.curves()) == 2 * SEEDS
    assert lab.curves() == unbroken.curves()
    assert_mirrors(client_for(lab.results), unbroken.curves())
    assert not (lab.results / "set-aside").exists(), "No kill may damage a file."
    assert not list(lab.results.glob("runs/*/.*.tmp"))
    assert lab.steps_taken() < unbroken.steps_taken() + KILLS * 10
    for table in ("curves.csv", "effects.csv"):
        ours, theirs = (each.results / "toy" / table for each in (lab, unbroken))
        assert ours.read_bytes() == theirs.read_bytes()
