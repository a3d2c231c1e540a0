"""What a sweep costs beside many data files: for each run, and when it has nothing to train.

python benchmarks/projects.py [numbers of files]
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

RUNS = 5
FILE_BYTES, CORPUS_BYTES = 400_000, 10 * 10**9  # with 100,000 files, 50 GB. They take no disk.
STUDY = f"""
base: {{script: python train.py, args: {{seed: "${{seed}}"}}, task: {{metric: accuracy}}}}
seeds: {RUNS}
"""
SCRIPT = """
import os
for folder, _, names in os.walk("data"):
    for name in names:
        with open(os.path.join(folder, name), "rb") as example:
            example.read(16)
open("corpus.bin", "rb").read(16)
print("epoch 1: accuracy=0.5")
"""


def _make(folder: Path, files: int) -> None:
    examples = (folder / "data" / str(index % 100) / str(index) for index in range(files))
    for path, size in (
        *((each, FILE_BYTES) for each in examples),
        (folder / "corpus.bin", CORPUS_BYTES),
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.truncate(path, size)
    (folder / "train.py").write_text(SCRIPT)
    (folder / "study.yaml").write_text(STUDY)
    time.sleep(2)  # No digest is kept of a file that has only just changed.


def _seconds(folder: Path, *command: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *command], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def _row(files: int) -> list[str]:
    sweep = ("-m", "ablate", "sweep", "study=study.yaml", "workers=1")
    with TemporaryDirectory() as scratch:
        _make(folder := Path(scratch), files)
        alone = statistics.median(_seconds(folder, "train.py") for _ in range(3))
        began = time.time()
        _seconds(folder, *sweep)
        ends = sorted(path.stat().st_mtime for path in folder.glob("results/runs/*/result.json"))
        swept = statistics.median(after - before for before, after in pairwise(ends))
        idle = statistics.median(_seconds(folder, *sweep) for _ in range(3))
    times = (alone, swept - alone, ends[0] - began - swept, idle)
    return [f"{files:,}", *(f"{each:.2f}" for each in times)]


if __name__ == "__main__":
    rows = [_row(int(files)) for files in sys.argv[1:] or (500, 2_000, 9_000, 50_000, 100_000)]
    print(f"\n{machine()}.\n")
    headings = ["By hand", "Added to a run", "Once, to see the files", "Nothing to train"]
    print_table(["Files", *headings], rows)
