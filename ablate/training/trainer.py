"""A run in memory: one step at a time, with no knowledge of files."""

import math

import torch
from torch import Tensor

from ablate.config.run import RunConfig
from ablate.interfaces import Batch
from ablate.store.folder import Row
from ablate.store.job import require_metric
from ablate.training import build
from ablate.training.attributes import Attributes
from ablate.training.checkpoint import Checkpoint
from ablate.training.evaluate import Evaluator
from ablate.training.streams import batch_generator, seed_globals


class Trainer:
    def __init__(self, config: RunConfig) -> None:
        self.config = config
        self.goal = config.goal()
        self.device = build.available_device(config.device)
        torch.set_num_threads(config.threads)
        self.task = build.build_task(config)
        self.network = build.build_network(config, self.task).to(self.device)
        self.arrived_in_eval = [each for each in self.network.modules() if not each.training]
        self.network.train()
        self.backend = build.choose_backend(self.network, config.backend)
        if config.compile and self.backend != "fused":
            self.network.model.compile()
        self.stepper = build.build_stepper(config, self.task, self.network)
        self.schedule = build.build_schedule(config)
        self.evaluator = Evaluator(self.task, config.train.batch_size, self.device)
        self.attributes = Attributes(self.network, task=self.task, optimizer=self.stepper.optimizer)

        self.step = 0
        self.rows: list[Row] = []
        self.losses: list[float] = []  # since the last evaluation on the grid

    def advance(self) -> Row | None:
        """Take one step, and return its evaluation if one is due."""
        self.step += 1
        loss = self.stepper.step(self.batch(self.step), self.schedule(self.step))
        self.losses.append(loss)
        if not math.isfinite(loss):
            self.rows.append({"step": self.step, "train_loss": loss})
            return self.rows[-1]
        is_due = self.step % self.goal.eval_every == 0 or self.step == self.goal.budget
        return self.evaluate() if is_due else None

    def batch(self, step: int) -> Batch:
        """Draw a step's batch, and leave the global generators as that step needs them."""
        seed_globals("step", self.config.seed, step)
        generator = batch_generator(self.config.seed, step)
        return self.task.train_batch(self.config.train.batch_size, generator).to(self.device)

    def evaluate(self) -> Row:
        self.stepper.require_same_parameters()
        is_on_grid = self.step % self.goal.eval_every == 0
        # A larger budget would not have evaluated here, so this must leave no trace.
        before = None if is_on_grid else self.attributes.save()
        train_loss = math.fsum(self.losses) / len(self.losses)
        row = {"step": self.step, "train_loss": train_loss, **self.evaluator(self.network)}
        require_metric(self.goal, row)
        if before is None:
            self.losses = []
        else:
            self.attributes.restore(before)
        self.rows.append(row)
        return row

    def repeats_its_batches(self) -> bool:
        """Whether one generator gives one batch. If not, asking has moved the task on."""
        first = [None if field is None else field.clone() for field in self.batch(1)]
        return all(map(_is_same, first, self.batch(1)))

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            step=self.step,
            network=self.network.state_dict(),
            optimizer=self.stepper.state_dict(),
            rows=self.rows,
            losses=self.losses,
            attributes=self.attributes.save(),
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        rates = self.stepper.rates()
        self.network.load_weights(checkpoint["network"])
        self.stepper.load_state_dict(checkpoint["optimizer"])
        if "attributes" in checkpoint:
            self.attributes.restore(checkpoint["attributes"])
        else:  # The first release stored the rates as its schedule had left them.
            self.stepper.set_rates(rates)
        self.step = checkpoint["step"]
        self.rows, self.losses = checkpoint["rows"], checkpoint["losses"]

    def fit_rows_to_budget(self) -> None:
        """After a restore: only this budget's last evaluation may lie off the grid."""
        if self.step % self.goal.eval_every == 0:
            return
        self.rows = [row for row in self.rows if row["step"] != self.step]
        if self.step == self.goal.budget:
            self.evaluate()


def _is_same(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None or first.shape != second.shape:
        return first is second
    first, second = first.to_dense(), second.to_dense()
    return bool(((first == second) | (first.isnan() & second.isnan())).all())
