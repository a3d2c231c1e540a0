"""A user's folder with a pretraining, a fine-tuning and an evaluation, which count their runs."""

from unittest.mock import MagicMock, patch

from ablate.config.options import SWEEP_OPTIONS
from ablate.launch.in_process import InProcessLauncher
from ablate.runs.signals import StopRequest
from ablate.study.request import read_request
from ablate.study.rounds import Rounds
from ablate.study.sweep import Sweep
from tests.support.bench import Bench

HEADER = """\
import argparse, os, sys, time
from pathlib import Path
parser = argparse.ArgumentParser()
for name in ("seed", "size", "gain"):
    parser.add_argument("--" + name, type=int, default=0)
parser.add_argument("--model")
args = parser.parse_args()
with open({log!r}, "a") as log:
    log.write(Path(sys.argv[0]).stem + "\\n")
def save(weight):
    Path("out").mkdir(exist_ok=True)
    Path("out/model.pt").write_text(str(weight))
"""
SCRIPTS = {
    "pretrain": "save(100 * args.size + args.seed)\n",
    "finetune": """\
save(int(Path(args.model).read_text()) + 10 * args.gain)
for step in (1, 2):
    held_out = abs(args.gain - 2) + 1 / step
    print(f"step {step} loss {1 / step} val_loss {held_out} reward {args.gain}")
""",
    "evaluate": """print("accuracy:", int(Path(args.model, "model.pt").read_text()))\n""",
}
BEFORE = {"script": "python pretrain.py", "args": {"seed": "${seed}"}}
AFTER = {"script": "python evaluate.py", "args": {"model": "${run_dir}/out"}}
BASE = {
    "before": BEFORE,
    "script": "python finetune.py",
    "args": {"seed": "${seed}", "model": "${before_dir}/out/model.pt"},
    "after": AFTER,
}


class Staged(Bench):
    """A run's accuracy is 100 times its pretraining's size, 10 times its gain, and its seed."""

    def __init__(self, folder):
        super().__init__(folder)
        self.log = self.outside / "started.log"
        self.log.touch()
        for name in SCRIPTS:
            self.stage(name)

    def write(self, base=None, **changes):
        defaults = {"switches": {"G": {"args.gain": 1}}, "seeds": 1}
        super().write(BASE | (base or {}), **defaults | changes)

    def stage(self, name, start="", end=""):
        """Write one of the scripts, with more lines at its start or end."""
        header = HEADER.format(log=str(self.log))
        self.put(f"{name}.py", f"{header}{start}\n{SCRIPTS[name]}{end}\n")

    def started(self):
        """How often each script has started since the last call."""
        names = self.log.read_text().split()
        self.log.write_text("")
        return tuple(names.count(name) for name in SCRIPTS)


def sweep(lab, *overrides):
    """Train a study in this process, without a report or MLflow. Return what failed, and why."""
    request = read_request(lab.arguments(*overrides), SWEEP_OPTIONS)
    with patch("ablate.study.sweep.Mirror", MagicMock()):
        swept = Sweep(Rounds(request), request.options, InProcessLauncher(StopRequest()))
        swept.run(lambda _: None)
    return {label: failure.summary for label, failure in swept.failures.items()}
