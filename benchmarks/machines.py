"""What `launcher=dask` adds to a run, and how busy one sweep keeps 1,000 slots.

    python -m benchmarks.machines [cost] [slots]

Both start their own sshd on 127.0.0.1, with a real scheduler, workers and tunnels.

`cost` times the same short script on one slot, here and on a host. `slots` has each host's agent
stand in for training: a run sleeps for about a minute, while it adds to its log and its curve
every 10 s. All else is the whole `ablate sweep`, with MLflow, until its last run has begun.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from ablate.config.options import SWEEP_OPTIONS
from ablate.launch.launchers import open_launcher
from ablate.launch.loop import train_all
from ablate.launch.progress import Display
from ablate.runs.signals import StopRequest
from ablate.study.request import read_request
from benchmarks import sleepers
from tests.support.bench import Bench
from tests.support.lab import wait_until
from tests.support.machines import ssh_hosts

RUNS, ROUNDS = 20, 3  # for `cost`
# Python imports this at the start of each of a host's processes.
STAND_IN = """\
import os, sys
if "ablate.launch" in sys.orig_argv:  # A real worker for each slot would swamp this machine.
    os._exit(1)
if "ablate.launch.dask.agent" in sys.orig_argv:
    sys.path.append({root!r})
    from benchmarks.sleepers import stand_in
    stand_in({seconds}, {log!r})
"""


def seconds_a_run(bench: Bench, *arguments: str) -> tuple[float, float]:
    """Return the seconds until the first run has ended, and the mean for each later one."""
    options = read_request(bench.arguments("workers=1", *arguments), SWEEP_OPTIONS).options
    specs, ends = bench.frozen(f"results_dir={options.results}"), [time.perf_counter()]
    with open_launcher(options, specs, StopRequest()) as launcher:
        note = lambda _: ends.append(time.perf_counter())  # noqa: E731
        assert not train_all(launcher, specs, display=Display(), on_finish=note)
    return ends[1] - ends[0], (ends[-1] - ends[1]) / (len(specs) - 1)


def cost(folder: Path) -> None:
    with ssh_hosts(folder, ["box"]) as machines:
        (bench := Bench(machines.here)).write(seeds=RUNS // 2)
        times: dict[str, list[tuple[float, float]]] = {"local": [], "dask": []}
        for number in range(ROUNDS):
            for name, given in (("local", []), ("dask", machines.options)):
                results = f"results_dir={machines.here}/{name}-{number}"
                times[name].append(seconds_a_run(bench, results, *given))
    first, later = (
        {k: statistics.median(t[i] for t in v) for k, v in times.items()} for i in (0, 1)
    )
    print(f"A run takes {later['local']:.3f} s here and {later['dask']:.3f} s on a host.")
    print(f"Dask adds {later['dask'] - later['local']:.3f} s to a run, ", end="")
    print(f"and {first['dask'] - first['local']:.1f} s to the start of a sweep.")


def slots(folder: Path, hosts: int, total: int, seconds: float) -> None:
    """Print the share of the slots that train, from the first run's start to the last one's."""
    log = folder / "runs.log"
    with (
        ssh_hosts(folder, [f"box{n}" for n in range(hosts)]) as machines,
        Bench(machines.here) as bench,
    ):
        root = str(Path(sleepers.__file__).parents[1])
        (folder / "sitecustomize.py").write_text(
            STAND_IN.format(root=root, seconds=seconds, log=str(log))
        )
        bench.write(seeds=total * 5 // 4)  # With two variants, each slot gets two runs and a half.
        setup = (
            f"launcher.setup=['export PYTHONPATH={folder}']",
            f"launcher.python={sys.executable}",
        )
        sweep = bench.start_sweep(*machines.options, *setup, f"workers={total // hosts}")
        runs = total * 5 // 4 * 2
        wait_until(log.exists, sweep)
        own = [psutil.Process(sweep.pid), *psutil.Process(sweep.pid).children(recursive=True)]
        before, began = [sum(each.cpu_times()[:2]) for each in own], time.time()
        while log.read_text().count("start") < runs:
            assert sweep.poll() is None, sweep.output()
            time.sleep(1)
        shares = [
            (sum(p.cpu_times()[:2]) - t) / (time.time() - began)
            for p, t in zip(own, before, strict=True)
        ]
        loads = {" ".join(p.cmdline()): share for p, share in zip(own, shares, strict=True)}
        memory, is_back = own[0].memory_info().rss, sweep.output().count(": finished")
        sweep.kill()

    events = [json.loads(line) for line in log.read_text().splitlines()]
    starts = [at for kind, at in events if kind == "start"]
    first, last = min(starts), max(starts)
    busy = sum((last - at) * (1 if kind == "start" else -1) for kind, at in events if at <= last)
    print(
        f"{total:,} slots on {hosts} hosts were {busy / total / (last - first):.1%} busy ", end=""
    )
    print(f"over {last - first:.0f} s, in which {runs:,} runs began and {is_back:,} came back.")
    print(f"Filling them first took {sorted(starts)[total - 1] - first:.1f} s.")
    scheduler = next(
        load for name, load in loads.items() if name.endswith("dask.node") and "ssh" not in name
    )
    print(f"The sweep took {shares[0]:.0%} of a core and {memory / 2**20:.0f} MiB, ", end="")
    print(f"and the scheduler {scheduler:.0%} of a core.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["cost", "slots"])
    parser.add_argument("--hosts", type=int, default=8)
    parser.add_argument("--slots", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=60, help="the mean length of a run")
    given = parser.parse_args()
    for part in given.parts:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
            if part == "cost":
                cost(Path(folder))
            else:
                slots(Path(folder), given.hosts, given.slots, given.seconds)


if __name__ == "__main__":
    main()
