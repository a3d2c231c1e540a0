"""Building a run without training it, to refuse bad settings early and to estimate its time."""

import time
from statistics import median

from ablate.config.run import GROUPS
from ablate.store.files import digest
from ablate.store.job import Job
from ablate.training import build
from ablate.training.loop import load_code
from ablate.training.targets import defaults_of, prepare
from ablate.training.trainer import Trainer

_TIMING_SECONDS = 0.2
_TIMED_STEPS = 5


def preflight(job: Job, *, here: bool, timed: bool) -> tuple[str, float | None]:
    """Return a digest of the settings with their targets' defaults, and the seconds per step.

    `here` is false if another machine may train the job, on a device that this one lacks.
    """
    load_code(job)
    config = job.config
    if not here and build.parse_device(config.device).type != "cpu":
        config, timed = config.model_copy(update={"device": "cpu"}), False
    trainer = Trainer(config)
    for name, call in job.probes.items():
        prepare(call.target, call.options, f"probes.{name}.", skip_first=True)

    effective = config.model_dump(exclude={"seed"})
    for group in GROUPS:
        options = defaults_of(effective[group]["_target_"]) | effective[group]
        effective[group] = {name: repr(value) for name, value in options.items()}
    return digest(effective), _seconds_per_step(trainer) if timed else None


def _seconds_per_step(trainer: Trainer) -> float:
    """The median, since one pause to load code or collect garbage would swamp so short a sample."""
    trainer.advance()  # loads or compiles what the first step needs
    seconds: list[float] = []
    while len(seconds) < _TIMED_STEPS or sum(seconds) < _TIMING_SECONDS:
        start = time.perf_counter()
        trainer.advance()
        seconds.append(time.perf_counter() - start)
    return median(seconds)
