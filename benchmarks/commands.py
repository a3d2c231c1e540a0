"""Time the commands as a user runs them: start-up, a sweep's efficiency, and large grids.

python benchmarks/commands.py [start sweep grid status curve live]
"""

import json
import os
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from workloads import in_new_process, machine, print_table

from ablate.config.options import SWEEP_OPTIONS
from ablate.runs.folder import Result, curve_digest
from ablate.runs.manifest import write_manifest
from ablate.runs.recorder import new_result
from ablate.study.grid import Grid, expand
from ablate.study.request import read_request

SWEEP = ["study=paper", "study.probes=null", "study.claims=null", "train.steps=5000"]
SWEEP += ["only.tasks=[repeat_copy]", "only.variants=[DNC-MSD]", "train.stop_when_solved=false"]
SWEEP += ["only.seeds=[0,1,2,3]"]

RECORDS = ("result.json", "metrics.jsonl", "config.yaml")
SCRIPT = """\
import argparse, time
parser = argparse.ArgumentParser()
for name in ("--seed", "--width", "--rows"):
    parser.add_argument(name, type=int, default=20)
parser.add_argument("--lr", type=float)
args = parser.parse_args()
steps = range(1, args.rows + 1)
"""
PRINTS = 'for step in steps: print(f"step {step}: train_loss={2 / step} val_loss={3 / step}")'
WRITES = """\
with open("metrics.csv", "w") as file:
    file.write("step,train_loss,val_loss\\n")
    file.writelines(f"{step},{2 / step},{3 / step}\\n" for step in steps)
"""
TICKS = (
    'for step in steps: time.sleep(1), print(f"step {step}: val_loss={time.time()}", flush=True)'
)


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


def _measured(*arguments: str, folder: Path) -> tuple[float, float, float]:
    """Return a command's seconds by the clock and of the processor, and its peak of memory in MB.

    The memory is that of all its processes together, with what they share counted once.
    """
    began, used, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    command = [sys.executable, "-m", "ablate", *arguments]
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"`ablate {' '.join(arguments)}` failed.")
    return time.perf_counter() - began, sum(os.times()[2:4]) - used, peak / 1e6


def _project(folder: Path, body: str, **study: object) -> Path:
    """Write a script that takes a seed, a width and a number of rows, and a study of it."""
    folder.mkdir()
    (folder / "train.py").write_text(SCRIPT + body)
    args = {"seed": "${seed}", "lr": 0.001}
    base = {"script": "python train.py", "args": args, "task.metric": "val_loss"}
    (folder / "s.yaml").write_text(json.dumps({"name": "Net", "base": base, "seeds": 1} | study))
    return folder


def _copy_first_run(folder: Path) -> None:
    """Give every run of the study the records of the one that was trained."""
    with chdir(folder):
        (first,) = Path("results/runs").iterdir()
        files = {name: (first / name).read_bytes() for name in RECORDS}
        whole = _grid("study=s.yaml")
        write_manifest(Path("results"), "s", whole.members(), whole.plan.command)
        for job in whole.runs:
            job.folder.path.mkdir(exist_ok=True)
            for name, content in files.items():
                (job.folder / name).write_bytes(content)


def status(scratch: Path) -> None:
    """Time `status` on a script's finished runs, each with 20 evaluations."""
    runs = int(os.environ.get("RUNS", 100_000))
    grid = {"factors": {"width": list(range(100))}, "seeds": runs // 100}
    folder = _project(scratch / "status", PRINTS, **grid)
    _measured(
        "sweep", "study=s.yaml", "study.seeds=1", "only.variants=[Net width=0]", folder=folder
    )
    in_new_process(_copy_first_run, folder)
    rows = []
    for arguments in (["status"], ["status", "format=json"]):
        clock, processor, memory = _measured(*arguments, folder=folder)
        rows.append([f"`ablate {' '.join(arguments)}`", *map(round, (clock, processor, memory))])
    print_table([f"{runs:,} runs", "Seconds", "Of the processor", "MB"], rows)


def curve(scratch: Path) -> None:
    """Time a sweep of one script that writes a short curve, and one that writes a long one."""
    rows = []
    for length in (20, 200_000):
        folder = _project(scratch / str(length), WRITES)
        costs = _measured("sweep", "study=s.yaml", f"args.rows={length}", folder=folder)
        database = sum(each.stat().st_size for each in folder.glob("results/mlflow.db*")) / 1e6
        rows.append([f"{length:,}", *(f"{each:.1f}" for each in (*costs, database))])
    print_table(["Rows", "Seconds", "Of the processor", "MB", "MLflow's database, MB"], rows)


def live(scratch: Path) -> None:
    """Measure how long after four running scripts have logged their points MLflow has them."""
    folder = _project(scratch / "live", TICKS, seeds=4)
    _measured("sweep", "study=s.yaml", "args.rows=40", "workers=4", folder=folder)
    with closing(sqlite3.connect(folder / "results/mlflow.db")) as database:
        query = "SELECT timestamp / 1000.0 - value FROM metrics WHERE key = 'val_loss'"
        delays = [delay for (delay,) in database.execute(query)]
    row = [len(delays), f"{statistics.median(delays):.1f}", f"{max(delays):.1f}"]
    print_table(["Points", "Median delay, s", "Longest, s"], [row])


PARTS = {part.__name__: part for part in (start, sweep, grid, status, curve, live)}

if __name__ == "__main__":
    if not PARTS.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    print(f"{machine()}.\n")
    for name in sys.argv[1:] or PARTS:
        with TemporaryDirectory() as folder:
            PARTS[name](Path(folder))
