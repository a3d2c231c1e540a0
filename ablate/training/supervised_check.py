"""The preflight check of a `Supervised` task: what would cost an epoch, or flatter a score."""

import logging
import warnings
from itertools import combinations

import torch
from torch import Tensor

from ablate.config.goal import direction_of
from ablate.errors import InputError
from ablate.runs.job import require_metric
from ablate.training.streams import seed_globals
from ablate.training.supervised.calling import Caller, read_outputs
from ablate.training.supervised.data import Split
from ablate.training.supervised.examples import Examples, tensors_of
from ablate.training.supervised.task import OWN_LOSS, Supervised
from ablate.training.trainer import Trainer

log = logging.getLogger(__name__)

_COMPARED = 4  # examples at the start of each split


def check_supervised(trainer: Trainer, task: Supervised) -> None:
    _require_direction(trainer)
    _require_distinct(trainer, task)
    with warnings.catch_warnings(action="ignore"):  # One batch may lack a class.
        try:
            metrics = trainer.evaluator(trainer.network, most_batches=1)
        except ValueError:
            metrics = trainer.evaluator(trainer.network)
    require_metric(trainer.goal, metrics | {"train_loss": 0})
    _require_last_batch(trainer, task)

    batch, caller = Examples.of(trainer.batch(1)), trainer.network.call
    if isinstance(caller, Caller) and (unused := ", ".join(caller.left_out(batch))):
        log.warning("Warning: the model's forward does not take the examples' %s.", unused)
    _warn_of_given_answers(trainer, batch, has_predictions="loss" not in trainer.goal.metric)
    if task.splits["train"].is_stream:
        log.warning(
            "task.train has no indices, so it is read in its own order, without shuffling or "
            "workers. A resume reads it again from the start, and is exact only if it repeats "
            "itself."
        )
    elif not trainer.repeats_its_batches():
        log.warning(
            "Warning: task.train gives two different examples for one seed, epoch and index, so "
            "its runs cannot be repeated or resumed. Draw from torch's or NumPy's generator."
        )


def _require_direction(trainer: Trainer) -> None:
    """Planning imports nothing, so it cannot know a subclass for what it is."""
    goal = trainer.goal
    if "direction" not in trainer.config.task and direction_of(goal.metric) != goal.direction:
        raise InputError(f"Is more {goal.metric} better? Set task.direction to max or min.")


def _require_distinct(trainer: Trainer, task: Supervised) -> None:
    settings = trainer.config.task
    starts = {name: _start(split) for name, split in task.splits.items()}
    for (first, one), (second, other) in combinations(starts.items(), 2):
        is_telling = any(len(each.unique(dim=0)) > 1 for each in one)
        is_same = len(one) == len(other) and all(map(torch.equal, one, other))
        if is_telling and is_same and settings.get(first) != settings.get(second):
            raise InputError(
                f"task.{first} and task.{second} begin with the same examples. If they are drawn "
                "at random, give each split a seed of its own."
            )


def _start(split: Split) -> list[Tensor]:
    """Return the inputs of a split's first examples, all read with one seed."""
    if split.is_stream:
        return []
    batch = split[0, list(range(len(split.data))[:_COMPARED])]
    return [each for each in tensors_of(batch.inputs) if each.ndim and not each.is_sparse]


@torch.no_grad()
def _require_last_batch(trainer: Trainer, task: Supervised) -> None:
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


@torch.no_grad()
def _warn_of_given_answers(trainer: Trainer, batch: Examples, *, has_predictions: bool) -> None:
    targets, loss = batch.targets, trainer.config.task.get("loss")
    if not isinstance(targets, Tensor) or not batch.has_targets:
        return
    if loss not in (None, OWN_LOSS) and targets.ndim > 1 and not targets.is_floating_point():
        alike = (each for each in tensors_of(batch.inputs) if each.shape == targets.shape)
        if any(((each == targets) | (targets < 0)).all() for each in alike):
            log.warning(
                "Warning: the targets repeat an input, and task.loss does not shift them. For a "
                "causal language model, set task.loss=model."
            )
    if not has_predictions:
        return
    predictions = []
    for given in (targets, targets, targets.roll(1, 0)):
        seed_globals("check")
        copy = batch._replace(targets=given).mapped(Tensor.clone)
        predictions.append(read_outputs(trainer.network.eval()(copy)).predictions)
    trainer.network.train()
    first, again, other = predictions
    if isinstance(first, Tensor) and torch.equal(first, again) and not torch.equal(first, other):
        log.warning(
            "Warning: the model's predictions depend on the targets that it is given, even in "
            "evaluation mode, so its metrics flatter it."
        )
