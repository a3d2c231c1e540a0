"""Going on from the trunk: the run that has trained a study's base up to `train.fork_at`."""

from typing import Any, cast

import torch

from ablate.config.edits import canonical
from ablate.config.run import RunConfig
from ablate.errors import InputError
from ablate.runs.folder import Result
from ablate.training.checkpoint import Checkpoint, Modes, Origin, modes_of
from ablate.training.doubts import Doubts
from ablate.training.runner import OWN_START, require_fit
from ablate.training.trainer import Trainer


class Trunk:
    """Notes how a trunk was built, so that its variants can tell what training has changed."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._modes = trainer, modes_of(trainer.network)
        self._buffers = {name: each.clone() for name, each in trainer.network.named_buffers()}

    def origin(self) -> Origin:
        now = dict(self._trainer.network.named_buffers())
        return Origin(
            modes=self._modes,
            constants=[n for n, then in self._buffers.items() if n in now and now[n].equal(then)],
            shapes=shapes_of(self._trainer),
            optimized=_optimized(self._trainer),
        )


def shapes_of(trainer: Trainer) -> dict[str, str]:
    """Return the shape of each weight of the network, such as `8x4`, by its name."""
    parameters = trainer.network.named_parameters(remove_duplicate=False)
    return {name: "x".join(map(str, each.shape)) or "1" for name, each in parameters}


def fork(
    trainer: Trainer, saved: Checkpoint, base: RunConfig, trunk: Result, doubts: Doubts
) -> None:
    """Give a newly built variant the trunk's weights, optimiser, curve and place in the data.

    What the variant's settings say stays its own: its rates, what it freezes, and its constants.
    """
    config, origin = trainer.config, saved["origin"]
    require_fit(shapes_of(trainer), origin["shapes"])
    if canonical(config.edits).get("reset") != canonical(base.edits).get("reset"):
        raise InputError(f"the fork's weights would undo its `reset`. {OWN_START}")
    has_same_data = config.options("task") == base.options("task")
    sizes = {each.train.batch_size * each.train.accumulate for each in (config, base)}
    has_moved = trunk.steps_per_epoch != trainer.feed.steps_per_epoch
    if has_moved and (config.train.epochs or (has_same_data and len(sizes) > 1)):
        raise InputError(
            f"its epochs are of another length, so it has no place in the data. {OWN_START}"
        )
    if not trainer.repeats_its_batches():
        raise InputError("its task keeps a place in the data, which no fork holds. " + OWN_START)

    built = trainer.network.state_dict()
    constants = set(origin["constants"])
    weights = {k: v for k, v in saved["network"].items() if k not in constants}
    own: dict[str, Any] = {
        "network": {k: v for k, v in built.items() if k not in saved.get("frozen", ())} | weights,
        "modes": _modes(modes_of(trainer.network), origin["modes"], saved["modes"]),
    }
    optimizer = trainer.stepper.optimizer
    if config.optimizer["_target_"] != base.optimizer["_target_"]:
        doubts.warn("Its optimiser is not the base's, and so started afresh at the fork.")
        own["optimizer"] = optimizer.state_dict()
    elif (config.optimizer, config.train.decay_everything) != (
        base.optimizer,
        base.train.decay_everything,
    ) or _optimized(trainer) != origin["optimized"]:
        places = {name: place for place, name in enumerate(_optimized(trainer))}
        order = [places[name] for name in origin["optimized"]]
        own["optimizer"] = _with_state(optimizer.state_dict(), saved["optimizer"], order)
    if (scaler := trainer.stepper.precision.scaler) and "scaler" not in saved:
        own["scaler"] = scaler.state_dict()
    trainer.restore(cast(Checkpoint, {**saved, **own}))
    trainer.fit_rows_to_budget()


def _optimized(trainer: Trainer) -> list[str]:
    """Return the names of the weights in the order in which the optimiser numbers them."""
    names: dict[torch.Tensor, str] = {each: n for n, each in trainer.network.named_parameters()}
    groups = trainer.stepper.optimizer.param_groups
    return [names[each] for group in groups for each in group["params"]]


def _with_state(own: dict[str, Any], saved: dict[str, Any], order: list[int] | None) -> Any:
    """Return an optimiser's `own` settings with the `saved` moments, renumbered by `order`."""
    if "state" not in own:  # It is made of several.
        return {name: _with_state(part, saved[name], None) for name, part in own.items()}
    return own | {"state": {order[k] if order else k: v for k, v in saved["state"].items()}}


def _modes(own: Modes, first: Modes, last: Modes) -> Modes:
    """Return a variant's `own` modes, with the changes that the trunk made as it trained."""

    def changed(ours: list[str], before: list[str], after: list[str]) -> list[str]:
        return sorted({*ours} - ({*before} - {*after}) | ({*after} - {*before}))

    return Modes(
        untrained=changed(own["untrained"], first["untrained"], last["untrained"]),
        evaluating=changed(own["evaluating"], first["evaluating"], last["evaluating"]),
    )
