"""A user's folder with a study in it, and ways to run ablate there and see what it left."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import yaml

from ablate.cli import main
from ablate.config.options import SWEEP_OPTIONS
from ablate.launch.in_process import InProcessLauncher
from ablate.launch.loop import train_all
from ablate.launch.orders import Order
from ablate.study.grid import expand
from ablate.study.request import read_request
from ablate.training.execute import execute
from ablate.training.runners import runner_for
from ablate.training.tracking import watch_of

STUDY = {
    "name": "Toy",
    "base": {
        "model": {"_target_": "toy.Net"},
        "task": {"_target_": "toy.Sum", "metric": "miss@1"},
        "optimizer": "adam",
        "optimizer.lr": 0.02,
        "train": {"steps": 40, "eval_every": 10, "batch_size": 8},
    },
    "switches": {"W": {"model.width": 8}},
    "seeds": 2,
}


class Lab:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.results = self.folder / "results"
        self.study = self.folder / "toy.yaml"
        self.code = Path(shutil.copy(Path(__file__).with_name("toy.py"), self.folder))
        self.environment = {}
        self.prefix = []  # a command that the others run under
        self._processes = []
        self.write()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def write(self, **changes):
        self.study.write_text(yaml.safe_dump(STUDY | changes, sort_keys=False))

    def misbehave(self, **faults):
        named = {key.removeprefix("width_"): fault for key, fault in faults.items()}
        (self.folder / ".cache").mkdir(exist_ok=True)
        (self.folder / ".cache/faults.json").write_text(json.dumps(named))

    def edit(self, old, new):
        text = self.code.read_text()
        assert old in text
        self.code.write_text(text.replace(old, new))

    def arguments(self, *overrides):
        return f"study={self.study}", f"results_dir={self.results}", *overrides

    def grid(self, *overrides):
        return expand(read_request(self.arguments(*overrides), SWEEP_OPTIONS))

    def jobs(self, *overrides):
        return self.grid(*overrides).runs

    def train(self, *overrides):
        """Train every run in this process: much quicker than a sweep, and with no MLflow."""
        return [carry(job) for job in self.jobs(*overrides)]

    def start(self, *arguments):
        """Start `ablate` as a shell would, in a process group of its own."""
        log = self.folder / f"output-{len(self._processes)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*self.prefix, sys.executable, "-m", "ablate", *arguments],
                cwd=self.folder,
                env=os.environ | self.environment,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        process.output = log.read_text
        self._processes.append(process)
        return process

    def run(self, *arguments, code=0):
        return finish(self.start(*arguments), code)

    def start_sweep(self, *overrides):
        return self.start("sweep", "study=toy.yaml", *overrides)

    def sweep(self, *overrides, code=0):
        return finish(self.start_sweep(*overrides), code)

    def run_here(self, *arguments, code=0):
        """Run a command in this process, on the in-process launcher. Return what it printed."""
        output = io.StringIO()
        with (
            in_this_process(),
            chdir(self.folder),
            patch.dict(os.environ, self.environment),
            redirect_stdout(output),
            redirect_stderr(output),
        ):
            assert main(arguments) == code, output.getvalue()
        return output.getvalue()

    def sweep_here(self, *overrides, code=0):
        return self.run_here("sweep", "study=toy.yaml", *overrides, code=code)

    def steps_taken(self):
        log = self.folder / "steps.log"
        return log.stat().st_size if log.exists() else 0

    def left_behind(self):
        """The processes that misbehaving toys have started or run in."""
        log = self.folder / "pids.log"
        return [int(pid) for pid in log.read_text().split()] if log.exists() else []

    def curves(self):
        return {p.parent.name: p.read_bytes() for p in self.results.glob("runs/*/metrics.jsonl")}

    def states(self):
        paths = self.results.glob("runs/*/result.json")
        return {path.parent.name: json.loads(path.read_text())["state"] for path in paths}


@contextmanager
def in_this_process():
    """Have sweeps use the in-process launcher, draw no figures and copy an empty database."""
    from ablate.runs.mlflow import client  # These take seconds to import.
    from tests.support.figures import draw_nothing
    from tests.support.tracking import start_database

    def prepare_database(location, prepare=client._prepare_database):
        start_database(location.database)
        prepare(location)

    with pytest.MonkeyPatch.context() as patches:
        draw_nothing(patches)
        patches.setattr("ablate.cli.sweep.open_launcher", lambda *args: InProcessLauncher(args[-1]))
        patches.setattr(client, "_prepare_database", prepare_database)
        yield


class StopAt:
    def __init__(self, step=None):
        self.last, self.step = step, 0

    def stepped(self, step, row):
        self.step = step

    def should_stop(self):
        return self.step == self.last


def carry(spec, until=None):
    """Train and probe one run in this process, up to the step `until`. Errors are raised."""
    spec, has_trained = Order(spec.to_json(), "train").spec(), False  # as a worker gets it
    # Each lab has its own copy of the toy, and Python would keep the first that it imported.
    sys.modules.pop("toy", None)
    sys.path.insert(0, str(spec.code_dir))
    try:
        with watch_of(spec):
            while (ending := execute(runner_for(spec), StopAt(until))) == "again":
                has_trained = True
        return "finished" if has_trained and ending == "already done" else ending
    finally:
        sys.path.remove(str(spec.code_dir))


def train(launcher, specs, **options):
    """Train on a launcher, with no MLflow and no report. Return the failures' summaries."""
    return {label: each.summary for label, each in train_all(launcher, specs, **options).items()}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def finish(process, code=0):
    process.wait(timeout=600)
    assert process.returncode == code, process.output()
    return process.output()


def wait_until(condition, process=None, seconds=300):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert process is None or process.poll() is None, process.output()
        assert time.monotonic() < deadline, process.output() if process else "It never happened."
        time.sleep(0.02)
    return answer
