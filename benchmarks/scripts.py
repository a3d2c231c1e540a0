"""What a sweep adds to each run of a script, against starting the same script from a loop.

python benchmarks/scripts.py [words of the cases to run]
"""

import os
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from workloads import machine, print_table

RUNS = 11
STUDY = f"""
base: {{script: python train.py, args: {{seed: "${{seed}}"}}, task: {{metric: accuracy}}}}
seeds: {RUNS}
"""
PRINTS = "for epoch in range(100): print(f'epoch {epoch}: accuracy={epoch / 100}')"
WRITES = """
with open("curve.csv", "w") as log:
    log.write("step,accuracy\\n")
    log.writelines(f"{step},{step / 1000}\\n" for step in range(1000))
"""
TORCH = "import torch; torch.optim.SGD(torch.nn.Linear(2, 2).parameters())\n"
TENSORBOARD = """
from torch.utils.tensorboard import SummaryWriter
with SummaryWriter() as log:
    for step in range(1000): log.add_scalar("accuracy", step / 1000, step)
"""
MLFLOW = """
import mlflow
for step in range(10): mlflow.log_metric("accuracy", step / 10, step)
"""
# Each is the script, and whether it lies in a large project.
CASES = {
    "Prints 100 lines": (PRINTS, False),
    "Writes a CSV of 1,000 rows": (WRITES, False),
    "Prints, among 500 modules and 5 GB in 50,000 files": (PRINTS, True),
    "Imports torch, and prints": (TORCH + PRINTS, False),
    "Logs 1,000 steps to TensorBoard": (TENSORBOARD, False),
    "Logs to MLflow": (MLFLOW, False),
}


def _add_project(folder: Path) -> None:
    for index in range(500):
        (module := folder / f"package_{index % 20}" / f"m{index}.py").parent.mkdir(exist_ok=True)
        module.write_text(f"VALUE = {index}\n" * 400)
    for index in range(50_000):
        (example := folder / "data" / str(index % 100) / str(index)).parent.mkdir(
            parents=True, exist_ok=True
        )
        example.touch()
        os.truncate(example, 100_000)


def _by_hand(folder: Path) -> list[float]:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}
    seconds = []
    for _ in range(RUNS // 2):
        began = time.perf_counter()
        command = [sys.executable, "train.py"]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        seconds.append(time.perf_counter() - began)
    return seconds


def _row(name: str, folder: Path) -> list[str]:
    script, is_large = CASES[name]
    folder.mkdir()
    (folder / "train.py").write_text(script)
    (folder / "study.yaml").write_text(STUDY)
    if is_large:
        _add_project(folder)
    before = _by_hand(folder)
    began = time.time()
    sweep = [sys.executable, "-m", "ablate", "sweep", "study=study.yaml", "workers=1"]
    subprocess.run(sweep, cwd=folder, check=True, capture_output=True)
    ended = time.time()
    ends = sorted(path.stat().st_mtime for path in folder.glob("results/runs/*/result.json"))
    swept = statistics.median(after - before for before, after in pairwise(ends))
    alone = statistics.median(before + _by_hand(folder))
    once = [ends[0] - began - swept, ended - ends[-1]]
    return [name, *(f"{s:.2f}" for s in (alone, swept, swept - alone)), *(f"{s:.1f}" for s in once)]


if __name__ == "__main__":
    names = [name for name in CASES if any(word in name for word in sys.argv[1:] or [""])]
    with TemporaryDirectory() as scratch:
        rows = [_row(name, Path(scratch, str(number))) for number, name in enumerate(names)]
    print(f"\n{machine()}.\n")
    headings = ["By hand", "In a sweep", "Added", "Once, to start", "Once, for MLflow and report"]
    print_table(["Seconds a run", *headings], rows)
