"""How format_1.tar.xz was made. It runs only on commit f82a895:

PYTHONPATH=<a checkout of f82a895> python tests/release/make_format_1.py <an empty folder>
"""

import os
import shutil
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import ablate
from ablate.config.options import SWEEP_OPTIONS, read_request
from ablate.study.grid import expand
from ablate.training.loop import carry_out

HERE = Path(__file__).resolve().parent


class Watcher:
    def __init__(self, stop_at=None, fail_at=None):
        self.stop_at, self.fail_at, self.step = stop_at, fail_at, 0

    def stepped(self, step, row):
        self.step = step
        if step == self.fail_at:
            raise MemoryError("out of memory")

    def should_stop(self):
        return self.step == self.stop_at


def sweep(*overrides):
    with suppress(ablate.RunsFailed):  # That release cannot probe a checkpoint with NumPy state.
        ablate.run_sweep(*overrides, "workers=1")


def main(folder):
    shutil.copytree(HERE / "studies", folder, dirs_exist_ok=True)
    os.chdir(folder)
    for study in ("study=builtin.yaml", "study=own.yaml"):
        sweep(study, "results_dir=unbroken")
        # Seed 0 is finished, seed 1 half done, and seed 2 failed.
        for cell in expand(read_request([study], SWEEP_OPTIONS)).cells:
            with suppress(MemoryError, ablate.InputError):
                watcher = [Watcher(), Watcher(stop_at=6), Watcher(fail_at=6)][cell.seed]
                carry_out(cell.job, watcher)
        sweep(study, "only.seeds=[0]")
    sweep("study=faults.yaml")
    ablate.train_run("model=rnn", "task=copy", "train.steps=4", "train.eval_every=2")

    def anonymous(entry):
        if entry.name.endswith((".png", ".pdf", ".html")):  # nine tenths of the size
            return None
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(HERE / "format_1.tar.xz", "w:xz") as archive:
        for path in [Path("results"), *sorted(Path("unbroken").glob("runs/*/metrics.jsonl"))]:
            archive.add(path, filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
