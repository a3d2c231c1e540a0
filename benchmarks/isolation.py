"""What it costs to give every run a clean process: short runs in a sweep, and in one process.

python benchmarks/isolation.py
"""

import statistics
import subprocess
import sys
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from workloads import in_new_process, machine, print_table

from ablate import init_study
from ablate.config.options import SWEEP_OPTIONS
from ablate.runs.folder import Row
from ablate.study.grid import expand
from ablate.study.request import read_request
from ablate.training.execute import execute
from ablate.training.runners import runner_for

RUNS = 21
SHORT = ["train.steps=20", "train.eval_every=10", "train.stop_when_solved=false"]
OWN = ["study=my_study.yaml", "only.variants=[MLP]"]
SLOW_IMPORT = "import time; time.sleep(10)\n"
THREAD = "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
PROBE = """
from ablate import Measurement
def size(run):
    yield Measurement("tensors", len(run.network().state_dict()))
"""
# Each is a sweep's arguments, what is added to the user's module, and the number of runs.
CASES = {
    "The MLP of `ablate init`": (OWN, "", RUNS),
    "with torch's AdamW": ([*OWN, "optimizer._target_=torch.optim.AdamW"], "", RUNS),
    "with a probe": ([*OWN, "study.probes={size:{_target_:my_model.size}}"], PROBE, RUNS),
    "with an import of 10 s": (OWN, SLOW_IMPORT, RUNS),
    "with an import of 10 s that leaves a thread": (OWN, SLOW_IMPORT + THREAD, 4),
    "DNC-MSD on the kernel": (["study=smoke", "only.variants=[DNC-MSD]"], "", RUNS),
}


class _Unwatched:
    def stepped(self, step: int, row: Row | None) -> None:
        pass

    def should_stop(self) -> bool:
        return False


def _in_one_process(arguments: list[str]) -> None:
    request = read_request(arguments, SWEEP_OPTIONS)
    for job in expand(request).select(request.options.only):
        sys.path.insert(0, str(job.code_dir))
        while execute(runner_for(job), _Unwatched()) == "again":
            pass


def _ends(results: Path) -> list[float]:
    return sorted(path.stat().st_mtime for path in results.glob("runs/*/result.json"))


def _seconds_a_run(results: Path) -> float:
    return statistics.median(after - before for before, after in pairwise(_ends(results)))


def _row(name: str, folder: Path) -> list[str]:
    arguments, addition, runs = CASES[name]
    study = init_study(folder)
    with (folder / "my_model.py").open("a") as module:
        module.write(addition)
    arguments = [each.replace(study.name, str(study)) for each in arguments]
    arguments += [*SHORT, f"study.seeds={runs}"]
    in_new_process(partial(_in_one_process, [*arguments, f"results_dir={folder / 'shared'}"]))

    began = time.time()
    sweep = [sys.executable, "-m", "ablate", "sweep", *arguments, "workers=1"]
    subprocess.run(sweep, cwd=folder, check=True, capture_output=True)
    shared, isolated = _seconds_a_run(folder / "shared"), _seconds_a_run(folder / "results")
    first = _ends(folder / "results")[0] - began
    return [name, f"{first:.1f}", *(f"{s:.2f}" for s in (shared, isolated, isolated - shared))]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        rows = [_row(name, Path(scratch, str(number))) for number, name in enumerate(CASES)]
    print(f"\n{machine()}.\n")
    print_table(["Seconds", "To the first run's end", "A run, sharing", "Isolated", "Added"], rows)
