"""Building a run without training it, to refuse bad settings early and to estimate its time."""

import logging
import time
from contextlib import closing
from statistics import median

from ablate.config.components import BUILTINS, file_options
from ablate.config.run import GROUPS, RunConfig
from ablate.runs.files import digest
from ablate.runs.spec import RunSpec
from ablate.training import build
from ablate.training.checks import check_edits, check_supervised, effective_edits
from ablate.training.supervised.task import Supervised
from ablate.training.targets import defaults_of, prepare
from ablate.training.trainer import Trainer

log = logging.getLogger(__name__)

_TIMING_SECONDS = 0.2
_TIMED_STEPS = 5


def preflight(job: RunSpec, *, here: bool, timed: bool) -> tuple[str, float | None]:
    """Return a digest of the settings with their targets' defaults, and the seconds for a step,
    or for an epoch if the budget counts those.

    `here` is false if another machine may train the job, on a device that this one lacks.
    """
    config = job.loop if here else on_cpu(job.loop)
    check_edits(config, lists_matches=timed)
    trainer = Trainer(config)
    with closing(trainer.feed):
        return _check(job, trainer, timed=timed and config == job.loop)


def _check(job: RunSpec, trainer: Trainer, *, timed: bool) -> tuple[str, float | None]:
    config = trainer.config
    for name, call in job.probes.items():
        prepare(call.target, call.options, f"probes.{name}.", skip_first=True)
    _warn_of_hidden_state(trainer)
    _warn_of_unwatched_files(trainer)
    if isinstance(trainer.task, Supervised):
        check_supervised(trainer, trainer.task)

    effective = config.model_dump(exclude={"seed"}) | {"edits": effective_edits(config)}
    for group in GROUPS:
        options = defaults_of(effective[group]["_target_"]) | effective[group]
        effective[group] = {name: repr(value) for name, value in options.items()}
    return digest(effective), _seconds_per_step(trainer) if timed else None


def on_cpu(config: RunConfig) -> RunConfig:
    is_there = build.parse_device(config.device).type == "cpu"
    return config if is_there else config.model_copy(update={"device": "cpu"})


def _warn_of_hidden_state(trainer: Trainer) -> None:
    for name in trainer.attributes.unseeded():
        log.warning(
            "Warning: %s has no seed, so its runs cannot be repeated. Give it one, such as "
            "default_rng(torch.initial_seed()).",
            name,
        )
    task = trainer.config.task["_target_"]
    if isinstance(trainer.task, Supervised):
        return
    if task not in BUILTINS and not trainer.repeats_its_batches():
        log.warning(
            "Warning: %s gives two different batches for one generator, so a run that is broken "
            "off or extended starts again. To resume, draw each batch from `generator` alone.",
            task,
        )


def _warn_of_unwatched_files(trainer: Trainer) -> None:
    """Planning imports nothing, so it cannot see that a class descends from a built-in."""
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
    """The median, since one pause to load code or collect garbage would swamp so short a sample."""
    trainer.advance()  # loads or compiles what the first step needs
    seconds: list[float] = []
    while len(seconds) < _TIMED_STEPS or sum(seconds) < _TIMING_SECONDS:
        start = time.perf_counter()
        trainer.advance()
        seconds.append(time.perf_counter() - start)
    return median(seconds) * trainer.steps_per_unit
