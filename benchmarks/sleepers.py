"""Runs that only wait, and write what a script's run would. `machines.py` gives them to agents."""

import json
import random
import time

from ablate.launch import local
from ablate.launch.launcher import Event, Progress, Trained
from ablate.runs.files import write_atomically
from ablate.runs.folder import LIVE, OUTPUT, Live
from ablate.runs.recorder import Recorder, Unwatched
from ablate.runs.spec import RunSpec
from ablate.training.scripts.workspace import ScriptRun

EPOCH_SECONDS = 10.0


class Sleeper:
    def __init__(self, spec: RunSpec, seconds: float) -> None:
        self.spec, self.rows = spec, list[dict[str, float]]()
        self.recorder = Recorder(spec, None, Unwatched(), lambda: None)
        self.recorder.start()
        spec.folder.write_config(spec.config)
        self.ends_at = time.time() + seconds * random.Random(spec.run_id).uniform(0.9, 1.1)
        self.due = time.time() + EPOCH_SECONDS

    def step(self) -> Event:
        folder, epoch = self.spec.folder, len(self.rows) + 1
        self.rows.append({"step": epoch, "accuracy": random.random()})
        with (folder / OUTPUT).open("a") as log:
            log.write(f"epoch {epoch}: accuracy={self.rows[-1]['accuracy']}\n")
        if time.time() < self.ends_at:
            self.due = min(self.due + EPOCH_SECONDS, self.ends_at)
            curves = {"accuracy": [(row["step"], row["accuracy"]) for row in self.rows]}
            live = Live(step=epoch, unit="epoch", curves=curves)
            write_atomically(folder / LIVE, live.model_dump_json(), is_durable=False)
            return Progress(epoch, None)
        (folder / LIVE).unlink(missing_ok=True)
        read_by = {"accuracy": ScriptRun(self.spec).way_of_reading}
        self.recorder.conclude(self.rows, has_ended=True, read_by=read_by, unit="epoch", quote="-")
        return Trained("finished")


def stand_in(seconds: float, log: str) -> None:
    """Have this process's local launchers wait in place of training, and note when in `log`."""
    sleepers: list[Sleeper] = []

    def note(kind: str) -> None:
        with open(log, "a") as file:  # noqa: PTH123
            file.write(json.dumps([kind, time.time()]) + "\n")

    def add(_: local.LocalLauncher, spec: RunSpec) -> None:
        sleepers.append(Sleeper(spec, seconds))
        note("start")

    def poll(launcher: local.LocalLauncher) -> list[tuple[RunSpec, Event]]:
        time.sleep(launcher.poll_seconds)
        events = []
        for sleeper in [each for each in sleepers if each.due <= time.time()]:
            events.append((sleeper.spec, event := sleeper.step()))
            if isinstance(event, Trained):
                sleepers.remove(sleeper)
                note("end")
        return events

    local.LocalLauncher.add, local.LocalLauncher.poll = add, poll  # type: ignore[assignment]
