"""A run in memory: one step at a time, with no knowledge of files."""

import math

import torch

from ablate.config.run import RunConfig
from ablate.store.folder import Row
from ablate.store.job import require_metric
from ablate.training import build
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
        self.backend = build.choose_backend(self.network, config.backend)
        if config.compile and self.backend != "fused":
            self.network.model.compile()
        self.stepper = build.build_stepper(config, self.task, self.network)
        self.schedule = build.build_schedule(config)
        self.evaluator = Evaluator(self.task, config.train.batch_size, self.device)

        self.step = 0
        self.rows: list[Row] = []
        self.losses: list[float] = []  # since the last evaluation on the grid

    def advance(self) -> Row | None:
        """Take one step, and return its evaluation if one is due."""
        self.step += 1
        seed_globals("step", self.config.seed, self.step)
        generator = batch_generator(self.config.seed, self.step)
        batch = self.task.train_batch(self.config.train.batch_size, generator).to(self.device)
        loss = self.stepper.step(batch, self.schedule(self.step))
        self.losses.append(loss)
        if not math.isfinite(loss):
            self.rows.append({"step": self.step, "train_loss": loss})
            return self.rows[-1]
        is_due = self.step % self.goal.eval_every == 0 or self.step == self.goal.budget
        return self.evaluate() if is_due else None

    def evaluate(self) -> Row:
        train_loss = math.fsum(self.losses) / len(self.losses)
        row = {"step": self.step, "train_loss": train_loss, **self.evaluator(self.network)}
        require_metric(self.goal, row)
        if self.step % self.goal.eval_every == 0:
            self.losses = []
        self.rows.append(row)
        return row

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            step=self.step,
            network=self.network.state_dict(),
            optimizer=self.stepper.state_dict(),
            rows=self.rows,
            losses=self.losses,
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        self.network.load_state_dict(checkpoint["network"])
        self.stepper.load_state_dict(checkpoint["optimizer"])
        self.step = checkpoint["step"]
        self.rows, self.losses = checkpoint["rows"], checkpoint["losses"]

    def fit_rows_to_budget(self) -> None:
        """After a restore: only this budget's last evaluation may lie off the grid."""
        if self.step % self.goal.eval_every == 0:
            return
        self.rows = [row for row in self.rows if row["step"] != self.step]
        if self.step == self.goal.budget:
            self.evaluate()
