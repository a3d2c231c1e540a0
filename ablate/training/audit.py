"""Finding the runs of a user's code that the first release got wrong. It is done once for each.

That release left a model in the mode that it arrived in, gave all parameter groups one rate,
averaged the loss over batches of any size, and trained run after run in one process.
"""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch

from ablate.runs.files import Damaged
from ablate.runs.folder import LAST
from ablate.runs.spec import RunSpec
from ablate.training.checkpoint import Unloadable, load_checkpoint
from ablate.training.evaluate import split_batches
from ablate.training.preflight import on_cpu
from ablate.training.streams import seed_globals
from ablate.training.trainer import Trainer

IN_EVAL_MODE = "it was trained in evaluation mode up to its first evaluation"
AT_ONE_RATE = "its parameter groups were all trained at the optimiser's default rate"
UNWEIGHTED = "its loss gave a short test batch the weight of a full one"
NOT_REPRODUCED = "a clean process gives other numbers, so another run or an edit had reached it"
SUSPECT = "suspect"  # for `replay` to decide

_TOLERANCE = 1e-3  # far above the rounding of another processor or another torch
_REPLAYED_EVALUATIONS = 2


def audit(job: RunSpec) -> str:
    """Return the fault that changed the job's stored curve, `SUSPECT`, or nothing."""
    trainer = Trainer(on_cpu(job.loop))
    has_own_rates = _has_own_rates(trainer)
    try:
        checkpoint = load_checkpoint(job.folder / LAST)
    except (Damaged, Unloadable):
        checkpoint = None
    # With trained weights too, since a layer that starts at zero would hide the dropout before it.
    for weights in (None, *([checkpoint["network"]] if checkpoint else [])):
        if _mode_matters(trainer, weights):
            return IN_EVAL_MODE
    if has_own_rates:
        return AT_ONE_RATE
    rows = job.folder.read().rows
    if any("loss" in row for row in rows) and _has_uneven_batches(trainer):
        return UNWEIGHTED
    last = rows[-1] if rows else {}
    if checkpoint is None or "loss" not in last or last["step"] != checkpoint["step"]:
        return ""
    trainer.network.load_weights(checkpoint["network"])
    return "" if _agree(trainer.evaluator(trainer.network), last) else SUSPECT


def replay(job: RunSpec) -> str:
    """Train a suspect's first steps again, since state outside its checkpoint may explain it."""
    stored = job.folder.read().rows[:_REPLAYED_EVALUATIONS]
    config = on_cpu(job.loop)
    train = config.train.model_copy(update={"steps": int(stored[-1]["step"])})
    trainer = Trainer(config.model_copy(update={"train": train}))
    while trainer.step < trainer.goal.budget:
        trainer.advance()
    return "" if all(map(_agree, trainer.rows, stored)) else NOT_REPRODUCED


@torch.no_grad()
def _mode_matters(trainer: Trainer, weights: dict[str, Any] | None) -> bool:
    if not trainer.arrived_in_eval:
        return False
    network, batch = trainer.network, trainer.batch(1)
    weights = weights or copy.deepcopy(network.state_dict())
    attributes, losses = trainer.attributes.save(), []
    for in_eval in (trainer.arrived_in_eval, []):
        network.train().load_weights(weights)
        for module in in_eval:
            module.training = False
        trainer.attributes.restore(attributes)
        seed_globals("audit")
        same = batch._replace(inputs=batch.inputs.clone())
        losses.append(trainer.task.loss(network(same), same))
    return not torch.allclose(losses[0], losses[1], rtol=0, atol=0, equal_nan=True)


def _has_own_rates(trainer: Trainer) -> bool:
    optimizer = trainer.stepper.optimizer
    if not isinstance(optimizer, torch.optim.Optimizer):
        return False
    if not (type(optimizer).__module__.startswith("torch.") or trainer.stepper.needs_closure):
        for parameter in trainer.network.parameters():
            parameter.grad = torch.zeros_like(parameter)
        optimizer.step()  # to see whether it moves a rate by itself
    groups = (group for group in optimizer.param_groups if group["params"])
    return any(group.get("lr") != optimizer.defaults.get("lr") for group in groups)


@torch.no_grad()
def _has_uneven_batches(trainer: Trainer) -> bool:
    task, network = trainer.task, trainer.network.eval()
    for split in ("test", "validation"):
        batches = split_batches(task, split, trainer.config.train.batch_size)
        by_size = {len(batch.inputs): batch for batch in batches}
        if len(by_size) > 1:
            batch = by_size.popitem()[1]
            return "loss" not in task.metrics(network(batch), batch)
    return False


def _agree(now: Mapping[str, float], stored: Mapping[str, float]) -> bool:
    """Compare the losses, which unlike a count of errors move smoothly with rounding."""
    names = {"train_loss", "loss", "val_loss"} & now.keys() & stored.keys()
    return all(
        math.isclose(now[name], stored[name], rel_tol=_TOLERANCE, abs_tol=1e-6)
        for name in names
        if math.isfinite(stored[name])
    )
