import io
import json
from contextlib import redirect_stderr, redirect_stdout

import pytest

from ablate.cli import main
from tests.support.history import History
from tests.support.in_process import working_in

# Its loss is 10, less the sum of the model's gains. Each version has a noise of its own.
TRAIN = """\
import random

import model

random.seed(7)
noise = random.Random(repr([random.random(), model.gains()])).gauss(0, 0.1)
with open({log!r}, "a") as log:
    print(sum(model.gains()), file=log)
for step in (1, 2, 3):
    print(f"step {{step}}: loss={{10 - sum(model.gains()) + (3 - step) + noise * step / 3}}")
"""
GAP = "\n#\n#\n#\n"  # so that edits to two of them do not conflict
MODEL = GAP.join(
    [*(f"{name} = 0" for name in "ABCDEF"), "def gains(): return [A, B, C, D, E, F]\n"]
)


class Project(History):
    """A repository with a script that takes no time, and a way to run commands on it."""

    def __init__(self, folder):
        self._log = folder / "runs.log"
        self._log.touch()
        files = {"train.py": TRAIN.format(log=str(self._log)), "model.py": MODEL, "NEWS.md": "0\n"}
        super().__init__(folder / "project", files)
        self.said = ""

    def trained(self):
        """Return the total gain of each run that has been trained since the last call."""
        gains = [float(line) for line in self._log.read_text().split()]
        self._log.write_text("")
        return gains

    def ask(self, *arguments, code=0, usual=("script=python train.py", "metric=loss")):
        """Run a command, and return the JSON that it prints. The rest is in `said`."""
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            ended = main([arguments[0], *usual, *arguments[1:], "format=json"])
        self.said = err.getvalue()
        assert ended == code, self.said + out.getvalue()
        return json.loads(out.getvalue())


@pytest.fixture
def project(tmp_path, in_process):
    project = Project(tmp_path)
    with working_in(project.root):
        yield project
