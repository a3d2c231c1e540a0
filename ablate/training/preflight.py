"""Building a run without training it, to refuse bad settings early and to estimate its time."""

import logging
import time
from collections.abc import Mapping
from contextlib import closing
from statistics import median

from ablate.config.components import BUILTINS, file_options
from ablate.config.run import GROUPS, RunConfig
from ablate.runs.files import digest
from ablate.runs.spec import ProbeCall
from ablate.training import build
from ablate.training.checks import check_edits, check_task, effective_edits
from ablate.training.runner import Checked, CheckMode
from ablate.training.targets import defaults_of, prepare
from ablate.training.trainer import Trainer

log = logging.getLogger(__name__)

_TIMING_SECONDS = 0.2
_TIMED_STEPS = 5


def preflight(planned: RunConfig, probes: Mapping[str, ProbeCall], mode: CheckMode) -> Checked:
    """Build a run and its probes, and time a step or an epoch if `mode` asks for that.

    Unless the run is trained here, it is built on the CPU, since this machine may lack its device.
    """
    is_cpu = build.parse_device(planned.device).type == "cpu"
    config = planned if mode == "here" or is_cpu else planned.model_copy(update={"device": "cpu"})
    check_edits(config, lists_matches=mode == "time")
    trainer = Trainer(config)
    with closing(trainer.feed):
        for name, call in probes.items():
            prepare(call.target, call.options, f"probes.{name}.", skip_first=True)
        effective = _check(trainer)
        return Checked(effective, _seconds_per_step(trainer) if mode == "time" and is_cpu else None)


def _check(trainer: Trainer) -> str:
    """Warn of what could spoil the run. Return a digest of its settings and their defaults."""
    config = trainer.config
    _warn_of_hidden_state(trainer)
    _warn_of_unwatched_files(trainer)
    check_task(trainer)

    effective = config.model_dump(exclude={"seed"}) | {"edits": effective_edits(config)}
    for group in GROUPS:
        options = defaults_of(effective[group]["_target_"]) | effective[group]
        effective[group] = {name: repr(value) for name, value in options.items()}
    return digest(effective)


def _warn_of_hidden_state(trainer: Trainer) -> None:
    for name in trainer.attributes.unseeded():
        log.warning(
            "Warning: %s has no seed, so its runs cannot be repeated. Give it one, such as "
            "default_rng(torch.initial_seed()).",
            name,
        )


def _warn_of_unwatched_files(trainer: Trainer) -> None:
    """Warn of a built-in task's subclass whose data files no `_files_` declares."""
    task = trainer.config.task
    ancestors = {f"{each.__module__}.{each.__name__}" for each in type(trainer.task).__mro__}
    inherited = {
        option
        for target in BUILTINS.keys() & ancestors
        for option in BUILTINS[target].declares.get("files", [])
    }
    for option in sorted(inherited - set(file_options(task))):
        if task.get(option):
            log.warning(
                "Warning: a change to the files at task.%s would go unnoticed. Add "
                "`_files_: [%s]` to the task, so that a run's id covers their content.",
                option,
                option,
            )


def _seconds_per_step(trainer: Trainer) -> float:
    """Return the median of a few steps, which one pause to collect garbage cannot swamp."""
    trainer.advance()  # loads or compiles what the first step needs
    seconds: list[float] = []
    while len(seconds) < _TIMED_STEPS or sum(seconds) < _TIMING_SECONDS:
        start = time.perf_counter()
        trainer.advance()
        seconds.append(time.perf_counter() - start)
    return median(seconds) * trainer.steps_per_unit
