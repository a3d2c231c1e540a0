"""How long it takes to build every combination of six switches in a repository of 5,000 files.

python benchmarks/combinations.py
"""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from workloads import machine, print_table

FILES, SWITCHES = 5_000, 6
MODEL = "".join(f"PART_{n} = 0\n\n\n\n" for n in range(SWITCHES))
HELPER = "".join(f"def helper_{n}(x):\n    return x + {n}\n\n\n" for n in range(40))
SETTINGS = {
    "Branches": lambda n: f"changes.part{n}: part{n}",
    "Patches": lambda n: f"changes.part{n}: part{n}.diff",
    "Constants": lambda n: f"constants.PART_{n}: 1",
}


def git(root: Path, *words: str) -> bytes:
    author = ("-c", "user.name=user", "-c", "user.email=user@example.org")
    return subprocess.check_output(["git", *author, *words], cwd=root)


def make_repository(root: Path) -> None:
    for n in range(FILES - 2):
        path = root / f"lib{n % 100}" / f"module{n}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"NUMBER = {n}\n{HELPER}")
    (root / "model.py").write_text(MODEL)
    (root / "train.py").write_text("import model\nprint('step 1: loss=1.0')\n")
    git(root, "init", "-qb", "main")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Start")
    for n in range(SWITCHES):
        git(root, "checkout", "-qb", f"part{n}", "main")
        (root / "model.py").write_text(MODEL.replace(f"PART_{n} = 0", f"PART_{n} = 1"))
        (root / f"part{n}.diff").write_bytes(git(root, "diff"))
        git(root, "commit", "-qam", f"Change part {n}")
    git(root, "checkout", "-q", "main")


def dry_run(root: Path, cache: Path) -> list[str]:
    """Return the seconds of a dry run, by the clock and of the processor."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "ablate", "sweep", "study=study.yaml", "dry_run=true"],
        cwd=root,
        env=os.environ | {"XDG_CACHE_HOME": str(cache)},
        check=True,
        stdout=subprocess.DEVNULL,
    )
    seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    return [f"{seconds:.1f}", f"{sum(after[:2]) - sum(before[:2]):.1f}"]


def main() -> None:
    rows = []
    with TemporaryDirectory() as folder:
        make_repository(root := Path(folder, "project"))
        for name, setting in SETTINGS.items():
            switches = "".join(f"  part{n}: {{{setting(n)}}}\n" for n in range(SWITCHES))
            (root / "study.yaml").write_text(
                "base: {script: python train.py, reseed: true, task: {metric: loss}}\n"
                f"seeds: 5\nswitches:\n{switches}"
            )
            rows.append([name, *dry_run(root, Path(folder, name))])
    print(machine())
    print_table([f"{2**SWITCHES} combinations of", "Seconds", "Processor seconds"], rows)


if __name__ == "__main__":
    main()
