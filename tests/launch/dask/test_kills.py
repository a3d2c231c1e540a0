"""SIGKILL of workers, the scheduler and the sweep. For a longer trial, set ABLATE_DASK_KILLS."""

import json
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from ablate.config.options import SWEEP_OPTIONS
from ablate.launch.dask.hosts import Hosts
from ablate.launch.launcher import Trained
from ablate.launch.launchers import open_launcher
from ablate.launch.loop import train_all
from ablate.runs.signals import StopRequest
from ablate.study.request import read_request
from tests.support.bench import Bench
from tests.support.lab import Lab, finish, is_gone, wait_until
from tests.support.machines import hosts_of

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("ABLATE_DASK_KILLS", 5))
VICTIMS = ("worker", "sweep", "scheduler", "agent", "starting sweep")
EPOCHS = 12
# It saves after each epoch, and notes outside the project each epoch that it has trained.
RESUMABLE = f"""
    state = json.loads(Path(args.resume).read_text()) if args.resume else []
    for epoch in range(len(state) + 1, {EPOCHS} + 1):
        time.sleep(PAUSE)
        state.append(score + epoch / 1024)
        with open(f"{{OUTSIDE}}/epochs.log", "a") as log:
            log.write(f"{{args.seed}} {{args.wide}} {{epoch}}\\n")
        Path("next.json").write_text(json.dumps(state))
        os.replace("next.json", "state.json")
    for epoch, value in enumerate(state, 1):
        print(f"epoch {{epoch}}: accuracy={{value}}")
"""


def resumable(folder, outside, pause, seeds):
    bench = Bench(folder)
    bench.outside = outside
    bench.script(RESUMABLE.replace("PAUSE", str(pause)))
    bench.write({"resume_args": {"resume": "state.json"}}, seeds=seeds)
    return bench


def epochs(bench):
    log = bench.outside / "epochs.log"
    return log.read_text().splitlines() if log.exists() else []


def finished(bench, boxes):
    """When each run began that has finished, by its id: here, or on a host that still has it."""
    results = {}
    for path in (
        *bench.results.glob("runs/*/result.json"),
        *boxes.files("finished/*/*/result.json"),
    ):
        with suppress(FileNotFoundError):
            if (result := json.loads(path.read_text()))["has_ended"]:
                results[path.parent.name] = result["started_at"]
    return results


def named(processes, word):
    found = []
    for each in processes:
        with suppress(psutil.Error):
            found += [each] * (word in each.cmdline())
    return sorted(found, key=lambda each: each.pid)


def test_a_sweep_killed_again_and_again_loses_no_finished_run(boxes, here, tmp_path):
    chance, kills, done = random.Random(0), Counter(), {}
    with resumable(here, tmp_path, 0.1, seeds=KILLS + 1) as bench:
        for number in range(KILLS):
            target = len(epochs(bench)) + chance.randrange(1, EPOCHS + 6)
            sweep = bench.start_sweep(*boxes.options, "workers=1")
            if (victim := VICTIMS[number % len(VICTIMS)]) == "starting sweep":
                wait_until(boxes.processes, sweep)
                time.sleep(chance.uniform(0, 2))
            else:
                wait_until(lambda: len(epochs(bench)) >= target, sweep)  # noqa: B023
                time.sleep(chance.uniform(0, 0.3))
            own = psutil.Process(sweep.pid).children(recursive=True)
            if victim.endswith("sweep"):
                chance.choice([os.kill, os.killpg])(sweep.pid, signal.SIGKILL)
            elif victim == "scheduler":
                named(own, "ablate.launch.dask.node")[0].kill()
                assert "scheduler has broken" in finish(sweep, 2)
            else:
                module = "ablate.launch.dask." + ("node" if victim == "worker" else "agent")
                family = [(chosen := chance.choice(named(boxes.processes(), module)))]
                family += chosen.children(recursive=True)
                chosen.kill()
                wait_until(lambda: all(is_gone(each.pid) for each in family), sweep, 60)  # noqa: B023
                wait_until(lambda: "Lost box" in sweep.output(), sweep, 60)  # noqa: B023
                own += psutil.Process(sweep.pid).children(recursive=True)
                sweep.send_signal(signal.SIGTERM)
            sweep.wait(60)
            wait_until(lambda: all(is_gone(each.pid) for each in own), seconds=60)  # noqa: B023
            wait_until(lambda: not boxes.processes(), seconds=60)
            assert done.items() <= finished(bench, boxes).items()
            done, kills[victim] = finished(bench, boxes), kills[victim] + 1

        bench.sweep(*boxes.options, "workers=1")
        assert done and done.items() <= finished(bench, boxes).items()
        trained = len(epochs(bench))
        unbroken = resumable(tmp_path / "unbroken", tmp_path, 0.1, seeds=KILLS + 1)
        unbroken.edit("time.sleep(0.1)", "pass")
        assert unbroken.train_here() == {}
        assert bench.curves() == unbroken.curves()
        assert not boxes.processes() and not boxes.files("sweeps/**/*")
        print(dict(kills), f"{trained - 2 * EPOCHS * (KILLS + 1)} epochs were trained twice.")


def launcher_for(lab, boxes, *more):
    request = read_request(lab.arguments(*boxes.options, "workers=1", *more), SWEEP_OPTIONS)
    return open_launcher(request.options, lab.jobs(), StopRequest())


@pytest.mark.parametrize("kind", ["script", "built-in loop"])
def test_a_lost_workers_run_goes_on_from_its_last_checkpoint(kind, boxes, here, tmp_path):
    if kind == "script":
        lab = resumable(here, tmp_path, 0.7, seeds=1)
        spec, saved = lab.frozen()[0], "work/state.json"
    else:
        (lab := Lab(here)).misbehave(pause=0.15)
        lab.edit('(HERE / "steps.log")', f'Path("{tmp_path}/steps.log")')
        spec, saved = lab.jobs("train.checkpoint_seconds=0.2")[0], "checkpoint.pt"
    replies = []
    with launcher_for(lab, boxes) as launcher:
        launcher.submit([spec], study="toy")
        wait_until(lambda: launcher.poll() is None or (spec.folder / saved).exists())
        first, began = hosts_of(lab)[spec.run_id], spec.folder.read_result().started_at
        for each in named(boxes.processes(), "ablate.launch.dask.node"):
            if each.environ()["HOME"] == str(boxes.homes[first]):
                each.kill()
        wait_until(
            lambda: replies.extend(e for _, e in launcher.poll()) or Trained("finished") in replies
        )
    assert hosts_of(lab)[spec.run_id] != first and spec.folder.read_result().started_at == began
    if kind == "script":
        assert epochs(lab).count("0 False 1") == 1
        assert [row["accuracy"] for row in spec.folder.read().rows] == [
            0.5 + n / 1024 for n in range(1, 13)
        ]
    else:
        (unbroken := Lab(tmp_path / "unbroken")).train("only.seeds=[0]")
        assert lab.curves()[spec.run_id] == unbroken.curves()[spec.run_id]


def test_a_run_that_finishes_as_its_sweep_is_killed_is_fetched_and_not_trained_again(
    boxes, here, tmp_path
):
    bench = resumable(here, tmp_path, 0, seeds=1)
    one = "launcher.hosts=[box1]"
    with launcher_for(bench, boxes, one) as launcher:
        launcher.submit(specs := bench.frozen()[:1], study="toy")
        with pytest.MonkeyPatch.context() as patch:  # It hears nothing more.
            patch.setattr(Hosts, "messages", lambda _: [])
            launcher.poll()
        wait_until(lambda: finished(bench, boxes))
    assert bench.states()[0] == "waiting"
    with launcher_for(bench, boxes, one) as launcher:
        assert train_all(launcher, specs, study="toy") == {}
    assert bench.states()[0] == "finished" and len(epochs(bench)) == EPOCHS
    assert not boxes.files("finished/**/*")
