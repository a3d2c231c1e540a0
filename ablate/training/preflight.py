"""Building a run without training it, to refuse bad settings early and to estimate its time."""

import logging
import time
import warnings
from collections.abc import Mapping
from contextlib import closing
from statistics import median
from typing import Any

import torch

from ablate.config.components import BUILTINS
from ablate.config.edits import canonical
from ablate.config.goal import require_metric
from ablate.config.run import GROUPS, RunConfig
from ablate.errors import InputError
from ablate.runs.files import digest
from ablate.runs.spec import ProbeCall
from ablate.training import build
from ablate.training.checks import examples, splits
from ablate.training.checks.edits import check_edits
from ablate.training.checks.inputs import check_inputs
from ablate.training.doubts import Doubts, counts_loss
from ablate.training.fork import shapes_of
from ablate.training.runner import Checked, CheckMode
from ablate.training.supervised.task import Supervised
from ablate.training.targets import defaults_of, prepare
from ablate.training.tasks import adapted
from ablate.training.trainer import Trainer

log = logging.getLogger(__name__)

_TIMING_SECONDS = 0.2
_TIMED_STEPS = 5
_MISWEIGHED = "it took its loss for a mean over examples, and so weighted its batches wrongly"


def preflight(
    planned: RunConfig, probes: Mapping[str, ProbeCall], mode: CheckMode, is_scored: bool = True
) -> Checked:
    """Build and check a run and its probes, and time a step or an epoch if `mode` asks for that.

    Unless the run is trained here, it is built on the CPU, since this machine may lack its device.
    """
    is_cpu = build.parse_device(planned.device).type == "cpu"
    config = planned if mode == "here" or is_cpu else planned.model_copy(update={"device": "cpu"})
    doubts, is_users = Doubts(config.train.allow), config.task["_target_"] not in BUILTINS
    _refuse_selection(config, doubts)
    check_edits(config, doubts, lists_matches=mode == "time")
    # First, so that two copies of the data are never held at once.
    elsewhere = splits.digests_elsewhere(config) if is_users else {}
    trainer = Trainer(config, is_scored=is_scored)
    with closing(trainer.feed):
        for name, call in probes.items():
            prepare(call.target, call.options, f"probes.{name}.", skip_first=True)
        here = examples.digests(trainer.task, config.train.batch_size) if is_users else {}
        splits.check_repeatable(config, here, elsewhere, doubts)
        _warn_of_hidden_state(trainer, doubts)
        if is_users:
            _check_task(trainer, doubts)
        is_misweighed = _check_loss(trainer, doubts)
        for text in doubts.warnings:
            log.warning("Warning: %s", text)
        # Another machine may round the data differently.
        is_comparable = (
            mode == "here" and isinstance(trainer.task, Supervised) and here == elsewhere
        )
        return Checked(
            _effective(config),
            _seconds_per_step(trainer) if mode == "time" and is_cpu else None,
            warnings=tuple(doubts.warnings),
            data=tuple(splits.keyed(config, here).items()) if is_comparable else (),
            outdated=_MISWEIGHED if is_misweighed else "",
            shapes=tuple(shapes_of(trainer).items()) if config.train.fork_at else (),
        )


def _effective(config: RunConfig) -> str:
    """Return a hash of a run's settings, with the defaults of their targets filled in."""
    effective = config.model_dump(exclude={"seed"}) | {"edits": effective_edits(config)}
    return digest(effective | {group: _with_defaults(effective[group]) for group in GROUPS})


def effective_edits(config: RunConfig) -> dict[str, Any]:
    """Return the edits in canonical form, with each replacement's default arguments filled in."""
    edits = canonical(config.edits)
    for pattern, given in edits.get("replace", {}).items():
        edits["replace"][pattern] = _with_defaults(given)
    return edits


def _with_defaults(component: dict[str, Any]) -> dict[str, str]:
    options = defaults_of(component["_target_"]) | component
    return {name: repr(value) for name, value in options.items()}


def _refuse_selection(config: RunConfig, doubts: Doubts) -> None:
    if (goal := config.goal()).select == goal.metric:
        doubts.refuse(
            "selection",
            f"task.select and task.metric are both {goal.metric}, so noise flatters each score.",
            f"Score the test data, with task.metric={goal.metric.removeprefix('val_')}.",
        )


def _warn_of_hidden_state(trainer: Trainer, doubts: Doubts) -> None:
    for name in trainer.attributes.unseeded():
        doubts.warn(
            f"The generator {name} has no seed, so no run can be repeated. Give it one, such as "
            "default_rng(torch.initial_seed())."
        )


def _seconds_per_step(trainer: Trainer) -> float:
    """Time a few training steps, and return the median seconds per step, or per epoch if used."""
    trainer.advance()  # loads or compiles what the first step needs
    seconds: list[float] = []
    while len(seconds) < _TIMED_STEPS or sum(seconds) < _TIMING_SECONDS:
        start = time.perf_counter()
        trainer.advance()
        seconds.append(time.perf_counter() - start)
    return median(seconds) * trainer.steps_per_unit


def _check_task(trainer: Trainer, doubts: Doubts) -> None:
    """Refuse a user's task that would fail or leak, and warn of one that cannot resume."""
    task, ignored = trainer.task, set[str]()
    if isinstance(task, Supervised):
        _require_metrics(trainer)
        _require_last_batch(trainer, task)
        ignored = check_inputs(trainer, task, doubts)
    if isinstance(task, Supervised) and task.splits["train"].is_stream:
        log.warning(
            "task.train has no indices, so it is read in its own order, without shuffling or "
            "workers. A resume reads it again from the start."
        )
    if not trainer.repeats_its_batches():
        doubts.warn(
            f"{trainer.config.task['_target_']} gives two different batches for one generator, so "
            "a run that is broken off or extended starts again."
        )
    splits.check_overlap(trainer, ignored, doubts)


def _require_metrics(trainer: Trainer) -> None:
    with warnings.catch_warnings(action="ignore"):  # One batch may lack a class.
        try:
            metrics = trainer.evaluator(trainer.network, most_batches=1)
        except ValueError:
            metrics = trainer.evaluator(trainer.network)
    require_metric(trainer.required, metrics | {"train_loss": 0})


def _check_loss(trainer: Trainer, doubts: Doubts) -> bool:
    """Warn of a scored loss that depends on the batches. Return whether examples misweigh it."""
    if adapted(trainer.task).has_known_loss:
        return False
    is_misweighed = False
    if trainer.weighed:
        is_misweighed = not trainer.weighed.is_usual([*trainer.batches(1), *trainer.batches(2)])
    if counts_loss(trainer.goal):
        loss = trainer.evaluator.weighed_loss(trainer.network, of_training=False)
        is_misweighed |= not loss.is_usual()
        if not loss.is_explained:
            doubts.warn(
                "The loss is neither a sum nor a mean over examples or tokens, so it depends on "
                "the batch size. It compares only variants that share one."
            )
    return is_misweighed


@torch.no_grad()
def _require_last_batch(trainer: Trainer, task: Supervised) -> None:
    """Refuse an epoch whose last batch has one example, if the model has batch normalisation."""
    size, length = trainer.config.train.batch_size, task.splits["train"].length
    if task.drop_last or not length or length % size != 1:
        return
    try:
        trainer.network(task.train_batch(1, torch.Generator()).to(trainer.device))
    except ValueError as error:
        if "more than 1 value per channel" not in str(error):
            raise
        raise InputError(
            "An epoch's last batch has one example, too few for batch normalisation. Set "
            "task.drop_last=true."
        ) from None
