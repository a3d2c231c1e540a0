"""Time and peak memory of `ablate report`, from its start to the finished folder.

Usage: python benchmarks/report.py [case ...] [--against CHECKOUT] [--repeats N]

A case is a report folder, or a number of simulated runs, in multiples of 40. The default is
results/published/paper 1000 10000. With --against, another checkout builds each report too, in
turns with this one, from its own copy of a folder if it has one.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import yaml

from ablate.analysis.results.tables import CURVE_COLUMNS, MEASUREMENT_COLUMNS, RUN_COLUMNS
from ablate.config.goal import Goal
from ablate.config.plan import SWITCH_LEVELS, Plan, Variant

ROOT = Path(__file__).resolve().parents[1]
EVALUATIONS = 200
METRICS = {"train_loss": 400, "loss": 380, "bit_error": 1}  # as multiples of the error
TASKS = ["first", "second", "third", "fourth"]


def make_plan(runs: int) -> Plan:
    """Ten variants on four tasks. No run stops early, so each has every evaluation."""
    variants = [
        Variant(name="-".join(levels), role="design", levels=dict(zip("MSD", levels, strict=True)))
        for levels in product(SWITCH_LEVELS, repeat=3)
    ]
    variants += [Variant(name=name, role="baseline") for name in ("RNN", "LSTM")]
    goal = Goal(
        metric="bit_error",
        direction="min",
        threshold=0.01,
        budget=100 * EVALUATIONS,
        eval_every=100,
        stop_when_solved=False,
    )
    return Plan(
        study="benchmark",
        name="benchmark",
        design="factorial",
        factors=dict.fromkeys("MSD", SWITCH_LEVELS),
        variants=variants,
        reference=variants[0].name,
        tasks=dict.fromkeys(TASKS, goal),
        seeds=list(range(runs // (len(variants) * len(TASKS)))),
    )


def write_curves(plan: Plan, path: Path) -> None:
    random, steps = np.random.default_rng(0), 100 * np.arange(1, EVALUATIONS + 1)
    with path.open("w", encoding="utf-8") as file:
        print(*CURVE_COLUMNS, sep=",", file=file)
        for variant, task, seed in plan.run_keys():
            trend = 0.4 / (1 + 39 * (steps / random.lognormal(9.3, 0.5)) ** 6)
            errors = trend * random.lognormal(0, 0.1, EVALUATIONS)
            file.writelines(
                f"{variant},{task},{seed},{step},{metric},{scale * error}\n"
                for step, error in zip(steps.tolist(), errors.tolist(), strict=True)
                for metric, scale in METRICS.items()
            )


def write_source(runs: int, folder: Path) -> Path:
    """Write a report folder that has curves alone."""
    plan = make_plan(runs)
    folder.mkdir()
    write_curves(plan, folder / "curves.csv")
    for name, columns in {"runs": RUN_COLUMNS, "measurements": MEASUREMENT_COLUMNS}.items():
        (folder / f"{name}.csv").write_text(",".join(columns) + "\n", encoding="utf-8")
    settings = {"format_version": 1} | plan.model_dump(mode="json", exclude_defaults=True)
    (folder / "study.yaml").write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
    return folder


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    megabytes: float


def build(checkout: Path, source: Path) -> Cost:
    """`source` may be relative to a checkout."""
    source = checkout / source if (checkout / source).exists() else source.resolve()
    with TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "ablate", "report", f"source={source}", "out=report"]
        variables, start = os.environ | {"PYTHONPATH": str(checkout)}, time.perf_counter()
        with subprocess.Popen(command, cwd=scratch, env=variables, stdout=subprocess.DEVNULL) as p:
            _, status, usage = os.wait4(p.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{checkout} could not report {source}.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, usage.ru_utime + usage.ru_stime, peak / 1e6)


def measure(case: str, checkouts: list[Path], repeats: int) -> list[Cost]:
    """Return each checkout's medians."""
    with TemporaryDirectory() as scratch:
        source = write_source(int(case), Path(scratch, "source")) if case.isdigit() else Path(case)
        rounds = [[build(checkout, source) for checkout in checkouts] for _ in range(repeats)]
    by_checkout = zip(*rounds, strict=True)
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in by_checkout]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["results/published/paper", "1000", "10000"])
    parser.add_argument("--against", type=Path)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    checkouts = [ROOT, *([options.against.resolve()] if options.against else [])]
    for checkout in checkouts:
        compileall.compile_dir(checkout / "ablate", quiet=1)  # as installing it does
    print(f"{'case':<26}{'checkout':<10}{'seconds':>8}{'processor s':>13}{'peak MB':>9}")
    for case in options.cases:
        costs = measure(case, checkouts, options.repeats)
        for name, (seconds, busy, megabytes) in zip(("this", "other"), costs, strict=False):
            print(f"{case:<26}{name:<10}{seconds:>8.1f}{busy:>13.1f}{megabytes:>9,.0f}", flush=True)
        if options.against:
            seconds, busy, megabytes = np.divide(costs[1], costs[0])
            print(f"{case:<26}{'ratio':<10}{seconds:>8.2f}{busy:>13.2f}{megabytes:>9.2f}")


if __name__ == "__main__":
    main()
