"""Time the commands as a user runs them: start-up, a sweep's efficiency, and large grids.

python benchmarks/commands.py [start sweep grid]
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from workloads import in_new_process, machine, print_table

from ablate.config.options import SWEEP_OPTIONS
from ablate.runs.folder import Result, curve_digest
from ablate.runs.recorder import new_result
from ablate.study.grid import Grid, expand
from ablate.study.request import read_request

SWEEP = ["study=paper", "study.probes=null", "study.claims=null", "train.steps=5000"]
SWEEP += ["only.tasks=[repeat_copy]", "only.variants=[DNC-MSD]", "train.stop_when_solved=false"]
SWEEP += ["only.seeds=[0,1,2,3]"]


def _ablate(*arguments: str, **environment: str) -> float:
    """Return the seconds that the whole command takes."""
    command, start = [sys.executable, "-m", "ablate", *arguments], time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - start


def _median(timed: Callable[[], float]) -> str:
    return f"{statistics.median(timed() for _ in range(3)):.2f}"


def _grid(*arguments: str) -> Grid:
    return expand(read_request(arguments, SWEEP_OPTIONS))


def start(scratch: Path) -> None:
    def first_step() -> float:
        with TemporaryDirectory(dir=scratch) as folder:
            began = time.time()
            settings = ["model=dnc_msd", "train.steps=1", f"results_dir={folder}"]
            _ablate("train", *settings, NUMBA_CACHE_DIR=str(scratch / "cache"))
            (curve,) = Path(folder).glob("runs/*/metrics.jsonl")
            return curve.stat().st_mtime - began

    rows = [
        ["`ablate --help`", _median(lambda: _ablate("--help"))],
        ["`ablate train` to its first evaluated step, compiling", f"{first_step():.2f}"],
        ["the same with a warm cache", _median(first_step)],
    ]
    print_table(["Start-up", "Seconds"], rows)


def _bare_rate() -> float:
    """Steps a second on the sweep's own batches, with no evaluation, files or MLflow."""
    from ablate.training.streams import batch_generator
    from ablate.training.trainer import Trainer

    options = read_request(SWEEP, SWEEP_OPTIONS).options
    config = _grid(*SWEEP).select(options.only)[0].config
    trainer, steps = Trainer(config), config.train.steps
    trainer.advance()
    began = time.perf_counter()
    for step in range(steps):
        generator = batch_generator(config.seed, step)
        trainer.stepper.step(trainer.task.train_batch(config.train.batch_size, generator))
    return steps / (time.perf_counter() - began)


def _sweep_rate(results: Path, workers: int) -> tuple[float, float]:
    """Steps a second from the first run's start to the last one's end, and the seconds besides."""
    seconds = _ablate("sweep", *SWEEP, f"workers={workers}", f"results_dir={results}")
    runs = list(results.glob("runs/*"))
    began = min((run / "config.yaml").stat().st_mtime for run in runs)
    training = max((run / "result.json").stat().st_mtime for run in runs) - began
    steps = sum(Result.model_validate_json((r / "result.json").read_text()).steps for r in runs)
    return steps / training, seconds - training


def sweep(scratch: Path) -> None:
    def row(count: int) -> list[object]:
        with ThreadPoolExecutor(count) as pool:
            bare = sum(pool.map(in_new_process, [_bare_rate] * count))
        rate, besides = _sweep_rate(scratch / str(count), count)
        return [count, f"{bare:.0f}", f"{rate:.0f}", f"{rate / bare:.0%}", f"{besides:.0f}"]

    header = ["Processes", "Bare steps/s", "A sweep's", "Kept", "Start-up and report, s"]
    print_table(header, map(row, (1, 2)))


def _pretend_trained(grid: Grid) -> None:
    for job in grid.runs:
        steps = range(job.goal.eval_every, job.goal.budget + 1, job.goal.eval_every)
        rows = [{"step": step, "loss": 100 / step, "bit_error": 10 / step} for step in steps]
        job.folder.write_config(job.config)
        job.folder.write_rows(rows)
        job.folder.write_result(
            Result(
                state="stopped",
                steps=job.goal.budget,
                inputs=new_result(job).inputs,
                evaluations=len(rows),
                curve_digest=curve_digest(rows),
            )
        )


def grid(scratch: Path) -> None:
    def row(runs: int) -> list[object]:
        study = ["study=smoke", f"study.seeds={runs // 8}", "study.baselines=null"]
        study += [f"results_dir={scratch / str(runs)}"]
        _pretend_trained(_grid(*study))
        first = _ablate("sweep", *study)
        again = [_median(lambda c=command: _ablate(c, *study)) for command in ("sweep", "status")]
        return [f"{runs:,}", *again, f"{first:.0f}"]

    header = ["Finished runs", "Sweep with nothing to train, s", "Status, s"]
    print_table([*header, "Rebuilding MLflow and the report, s"], map(row, (1_000, 10_000)))


PARTS = {part.__name__: part for part in (start, sweep, grid)}

if __name__ == "__main__":
    if not PARTS.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    print(f"{machine()}.\n")
    for name in sys.argv[1:] or PARTS:
        with TemporaryDirectory() as folder:
            PARTS[name](Path(folder))
