"""A user's folder with a script in it, which knows nothing of ablate."""

import textwrap
from hashlib import sha256

import yaml

from ablate.config.options import SWEEP_OPTIONS
from ablate.launch.in_process import InProcessLauncher
from ablate.runs.signals import StopRequest
from ablate.study.request import read_request
from ablate.training.runners import runner_for
from ablate.training.status import status
from tests.support.lab import Lab, train

HEADER = """\
import argparse, json, os, sys, time
from pathlib import Path
parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
parser.add_argument("--wide", action="store_true")
parser.add_argument("--resume")
args = parser.parse_args()
score = 0.5 + 0.25 * args.wide + args.seed / 64
"""
REPORT = 'print(f"epoch 1: accuracy={score}")\n'
BASE = {"script": "python train.py", "args": {"seed": "${seed}"}, "task": {"metric": "accuracy"}}


class Bench(Lab):
    """Its results lie in its folder, as they do by default. `outside` is for signs of life."""

    def __init__(self, folder):
        super().__init__(folder / "project")
        self.code.unlink()
        self.code = self.folder / "train.py"
        self.outside = folder / "outside"
        self.outside.mkdir()
        self.script(REPORT)

    def write(self, base=None, **changes):
        base = {key: value for key, value in (BASE | (base or {})).items() if value is not None}
        study = {"name": "Toy", "base": base, "switches": {"W": {"args.wide": True}}, "seeds": 2}
        self.study.write_text(yaml.safe_dump(study | changes, sort_keys=False))

    def script(self, body, *, header=HEADER):
        self.put("train.py", f"{header}OUTSIDE = {str(self.outside)!r}\n{textwrap.dedent(body)}")

    def put(self, name, content):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        return path

    def frozen(self, *overrides):
        only = read_request(self.arguments(*overrides), SWEEP_OPTIONS).options.only
        return [runner_for(spec).prepared() for spec in self.grid(*overrides).select(only)]

    def train_on(self, pool, *overrides):
        """Train what is missing, with no MLflow and no report. Return the failures."""
        return train(pool, [j for j in self.frozen(*overrides) if not status(j).is_done])

    def train_here(self, *overrides):
        """Train as `train_on` does, from this process."""
        return self.train_on(InProcessLauncher(StopRequest()), *overrides)

    def finals(self, *overrides):
        return [status(job).judgement.final for job in self.jobs(*overrides)]

    def states(self, *overrides):
        return [status(job).state for job in self.jobs(*overrides)]

    def stale(self):
        """The names of what has changed since the first run."""
        return status(self.jobs()[0]).changes

    def contents(self):
        """All that lies in and beside the user's folder, but for the results and our logs."""
        return {
            path: path.is_dir() or _mark(path)
            for path in self.folder.parent.rglob("*")
            if not path.is_relative_to(self.results)
            and not path.is_relative_to(self.outside)
            and not path.name.startswith("output-")
        }


def _mark(path):
    status = path.stat()
    is_small = status.st_size < 2**24
    return status.st_size, status.st_mtime_ns, is_small and sha256(path.read_bytes()).hexdigest()
