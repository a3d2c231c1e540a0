"""Time and peak memory of a report, from a curves file to the finished folder.

Usage: python benchmarks/report.py [runs ...], in multiples of 40. The default is 1000 10000.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ablate.report import write_report
from ablate.results.sources import read_sources
from ablate.results.tables import CURVE_COLUMNS
from ablate.spec.goal import Goal
from ablate.spec.plan import SWITCH_LEVELS, Plan, Variant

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
        for variant, task, seed in plan.cells():
            trend = 0.4 / (1 + 39 * (steps / random.lognormal(9.3, 0.5)) ** 6)
            errors = trend * random.lognormal(0, 0.1, EVALUATIONS)
            file.writelines(
                f"{variant},{task},{seed},{step},{metric},{scale * error}\n"
                for step, error in zip(steps.tolist(), errors.tolist(), strict=True)
                for metric, scale in METRICS.items()
            )


def measure(runs: int) -> str:
    plan = make_plan(runs)
    with TemporaryDirectory() as scratch:
        source = Path(scratch, "curves.csv")
        write_curves(plan, source)
        start = time.perf_counter()
        results = read_sources([source], plan)
        read = time.perf_counter()
        write_report(results, Path(scratch, "report"))
        end = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return (
        f"{len(results.runs):>7,} {len(results.curves):>10,} {read - start:>7.1f} "
        f"{end - read:>8.1f} {end - start:>8.1f} {megabytes:>8,.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=int, default=[1_000, 10_000])
    sizes = parser.parse_args().runs
    print(f"{'runs':>7} {'rows':>10} {'read s':>7} {'write s':>8} {'total s':>8} {'peak MB':>8}")
    # A new process for each size, so that each has a peak of its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for line in pool.map(measure, sizes):
            print(line, flush=True)


if __name__ == "__main__":
    main()
