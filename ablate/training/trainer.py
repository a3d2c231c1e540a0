"""Training one run in memory, step by step. Nothing here reads or writes a file."""

import math
from typing import cast

import torch
from torch import Tensor

from ablate.config.goal import BestEvaluation, require_metric
from ablate.config.run import RunConfig
from ablate.errors import InputError
from ablate.interfaces import Batch
from ablate.models.compiler.notices import backends_used
from ablate.runs.folder import Row
from ablate.training import build
from ablate.training.attributes import Attributes
from ablate.training.checkpoint import (
    Checkpoint,
    FrozenWeights,
    SavedWeights,
    copied,
    modes_of,
    set_modes,
    with_frozen,
)
from ablate.training.supervised.batches import tensors_of
from ablate.training.tasks import Evaluator, adapted
from ablate.training.weighing import MeanLoss


class Trainer:
    """A run's task, network, optimiser and curve so far."""

    def __init__(self, config: RunConfig, *, is_scored: bool = True) -> None:
        """Build the run. Unless it `is_scored`, its `task.metric` may be a later stage's."""
        self.config = config
        self.goal = config.goal()
        self.required = self.goal if is_scored else self.goal.model_copy(update={"metric": "loss"})
        self.device = build.available_device(config.device)
        torch.set_num_threads(config.threads)
        self.task = build.build_task(config)
        train = config.train
        self.feed = adapted(self.task).batch_source(config.seed, train.batch_size, train.accumulate)
        per_epoch = self.feed.steps_per_epoch
        if train.epochs and per_epoch is None:
            raise InputError(f"train.epochs {build.NEEDS_LENGTH}. Set train.steps instead.")
        self.steps_per_unit = per_epoch if per_epoch and train.epochs else 1  # of the goal
        self.network = build.build_network(config, self.task).to(self.device)
        self.network.train()
        self.backend = build.choose_backend(self.network, config)
        if config.compile and self.backend not in ("fused", "compiled"):
            self.network.model.compile()
        # What `scan` does can depend on the batch, so the steps themselves have the last word.
        self._scanned_with: set[str] = set()
        self._other_backends = {self.backend} - {"compiled", "reference", "torch"}
        self.stepper = build.build_stepper(config, self.task, self.network, per_epoch)
        self.schedule = build.build_schedule(config, per_epoch)
        self.evaluator = Evaluator(self.task, train.batch_size, self.device, self.stepper.precision)
        self.weighed: MeanLoss | None = None  # what showed how accumulated batches must count
        if train.accumulate > 1 and not adapted(self.task).has_known_loss:
            self.weighed = self.evaluator.weighed_loss(self.network, of_training=True)
            self.stepper.rule = self.weighed.rule
        self.attributes = Attributes(self.network, task=self.task, optimizer=self.stepper.optimizer)
        # As it is built, since a model may freeze or unfreeze some in training.
        self.trainable = sum(
            each.numel() for each in self.network.parameters() if each.requires_grad
        )
        self._frozen = FrozenWeights(self.network)

        self.step = 0
        self.rows: list[Row] = []
        self.losses: list[float] = []  # since the last evaluation on the grid
        self.keeps_best = config.keeps_best()
        self.best: SavedWeights | None = None
        self._interval = self.goal.eval_every * self.steps_per_unit
        self._last_step = self.goal.budget * self.steps_per_unit

    def advance(self) -> Row | None:
        """Take one training step, and return its evaluation if one is due."""
        self.step += 1
        backends_used.clear()
        loss = self.stepper.step(self.batches(self.step), self.schedule(self.step))
        if not backends_used <= self._scanned_with:
            self._scanned_with |= backends_used
            self.backend = "+".join(sorted(self._scanned_with | self._other_backends))
        self.losses.append(loss)
        if not math.isfinite(loss):
            self.rows.append({"step": self.curve_step, "train_loss": loss})
            return self.rows[-1]
        is_due = self.step % self._interval == 0 or self.step == self._last_step
        return self.evaluate() if is_due else None

    @property
    def curve_step(self) -> int:
        """The current position on the curve: the step's number, or its epoch's under `epochs`."""
        return -(-self.step // self.steps_per_unit)

    def batches(self, step: int) -> list[Batch]:
        return [batch.to(self.device) for batch in self.feed.batches(step)]

    def batch(self, step: int) -> Batch:
        return self.batches(step)[0]

    def evaluate(self) -> Row:
        self.stepper.require_same_parameters()
        is_on_grid = self.step % self._interval == 0
        # A larger budget would not have evaluated here, so this must leave no trace.
        before = None if is_on_grid else (self.attributes.save(), modes_of(self.network))
        train_loss = math.fsum(self.losses) / len(self.losses)
        row = {"step": self.curve_step, "train_loss": train_loss, **self.evaluator(self.network)}
        if per_epoch := self.feed.steps_per_epoch:
            is_in_epochs = self.config.train.epochs
            row |= {"train_steps": self.step} if is_in_epochs else {"epoch": self.step / per_epoch}
        require_metric(self.required, row)
        if before is None:
            self.losses = []
        else:
            self.attributes.restore(before[0])
            set_modes(self.network, before[1])
        self.rows.append(row)
        counts = is_on_grid or not self.config.train.is_trunk  # The variants drop that row.
        if (
            counts
            and self.keeps_best
            and BestEvaluation(self.goal, self.rows).step == self.curve_step
        ):
            self.best = copied(self._trained())
        return row

    def has_best(self) -> bool:
        """Return whether `best` holds the weights of the curve's best evaluation."""
        step = BestEvaluation(self.goal, self.rows).step
        held = self.best["step"] // self.steps_per_unit if self.best else None
        return step in (None, held)

    def repeats_its_batches(self) -> bool:
        """Return whether the task gives the same batch twice for step 1, as a resume needs."""
        first = [each.clone() for each in tensors_of(self.batch(1))]
        second = list(tensors_of(self.batch(1)))
        return len(first) == len(second) and all(map(_is_same, first, second))

    def checkpoint(self) -> Checkpoint:
        state = self.stepper.optimizer.state_dict()
        rest: dict[str, object] = {"optimizer": state, "rows": self.rows, "losses": self.losses}
        rest["modes"] = modes_of(self.network)
        checkpoint = cast(Checkpoint, {**self._trained(), **rest})
        if scaler := self.stepper.precision.scaler:
            checkpoint["scaler"] = scaler.state_dict()
        if self.best:
            checkpoint["best"] = self.best
        return checkpoint

    def restore(self, checkpoint: Checkpoint) -> None:
        rates = self.stepper.rates()
        if "modes" in checkpoint:
            set_modes(self.network, checkpoint["modes"])
        self.network.load_weights(with_frozen(self.network, checkpoint))
        self.stepper.optimizer.load_state_dict(checkpoint["optimizer"])
        if scaler := self.stepper.precision.scaler:
            scaler.load_state_dict(checkpoint["scaler"])
        if "attributes" in checkpoint:
            self.attributes.restore(checkpoint["attributes"])
        else:  # An old checkpoint has the rates as the schedule had left them.
            self.stepper.set_rates(rates)
        self.step, self.best = checkpoint["step"], checkpoint.get("best")
        self.rows, self.losses = checkpoint["rows"], checkpoint["losses"]

    def fit_rows_to_budget(self) -> None:
        """Make a curve resumed under a new step budget match that of an uninterrupted run.

        The old final evaluation is dropped if it is off the `eval_every` grid and no longer final.
        """
        if self.step % self._interval == 0:
            return
        self.rows = [row for row in self.rows if row["step"] != self.curve_step]
        if self.step == self._last_step:
            self.evaluate()

    def _trained(self) -> SavedWeights:
        trained = self._frozen.weights(self.step)
        trained["attributes"] = self.attributes.save()
        return trained


def _is_same(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return False
    first, second = first.to_dense(), second.to_dense()
    return bool(((first == second) | (first.isnan() & second.isnan())).all())
