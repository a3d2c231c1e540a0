"""The preflight check of a run's edits: one batch through the edited model, and whom to blame."""

import logging
import traceback
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ablate.config.edits import Edit, canonical, listed
from ablate.config.run import RunConfig
from ablate.errors import InputError, summarise
from ablate.interfaces import Task
from ablate.training import build
from ablate.training.borrowing import scoring_on
from ablate.training.edits.apply import OUTCOMES, Outcome
from ablate.training.edits.matching import EditRefused, briefly
from ablate.training.execute import is_out_of_memory
from ablate.training.network import Network
from ablate.training.streams import batch_generator, seed_globals
from ablate.training.targets import defaults_of

log = logging.getLogger(__name__)

_ADVICE = {
    "remove": " A removed module only passes its input on. Narrow the pattern, or use `replace`.",
    "replace": " A replacement must take the same arguments, and give the same shapes.",
}


class _Trial(NamedTuple):
    outcomes: list[Outcome]
    idle: set[str]  # the paths of the modules that took no part
    shape: list[int] | None  # of the outputs


def check_edits(config: RunConfig, *, lists_matches: bool) -> None:
    """Refuse edits that break the model. A crash that is not theirs is raised as it came."""
    if not config.edits:
        return
    torch.set_num_threads(config.threads)
    task, edits = build.build_task(config), listed(config.edits)
    try:
        trial = _try(config, task, edits)
    except EditRefused:
        raise
    except Exception as error:
        if is_out_of_memory(error):  # Training may need less, and has its own words for it.
            return
        if _error_of(config, task, []):
            raise
        raise _refusal(config, task, edits, error) from None

    for edit, paths, must_run, warnings in trial.outcomes:
        if lists_matches:
            log.warning(
                "%s matches %s.", edit, briefly(paths) or "only what another edit takes out"
            )
        if idle := [path for path in must_run if path in trial.idle]:
            warnings = [*warnings, f"may do nothing at {briefly(idle)}, which a batch never called"]
        for warning in warnings:
            log.warning("Warning: %s %s.", edit, warning)
    _warn_of_other_outputs(config, task, edits, trial.shape)


def effective_edits(config: RunConfig) -> dict[str, Any]:
    """Return what the edits do, with the defaults of their replacements filled in."""
    edits = canonical(config.edits)
    for pattern, given in edits.get("replace", {}).items():
        options = defaults_of(given["_target_"]) | given
        edits["replace"][pattern] = {name: repr(value) for name, value in options.items()}
    return edits


def _try(config: RunConfig, task: Task, edits: Iterable[Edit]) -> _Trial:
    """Build the network with only these edits, and pass a batch as training and evaluation do."""
    keys = {edit.key for edit in edits}
    chosen = {name: edit for name, edit in config.edits.items() if f"edits.{name}" in keys}
    device = build.available_device(config.device)
    network = build.build_network(config.model_copy(update={"edits": chosen}), task).to(device)
    build.choose_backend(network.train(), config)
    seed_globals("step", config.seed, 1)
    batch = task.train_batch(config.train.batch_size, batch_generator(config.seed, 1)).to(device)

    called: set[nn.Module] = set()
    # A global hook, since one on a module would turn a fused kernel off.
    with nn.modules.module.register_module_forward_pre_hook(lambda each, _: called.add(each)):
        outputs = network(batch)
        loss = scoring_on(device, task.loss)(outputs, batch)
        if loss.requires_grad or any(each.requires_grad for each in network.parameters()):
            loss.backward()
        with torch.no_grad():
            network.eval()(batch)
    return _Trial(OUTCOMES.get(network, []), _idle(network, called), _shape_of(outputs))


def _idle(network: Network, called: set[nn.Module]) -> set[str]:
    return {
        path
        for path, module in network.model.named_modules(remove_duplicate=False)
        if called.isdisjoint(module.modules()) and all(p.grad is None for p in module.parameters())
    }


def _shape_of(outputs: Any) -> list[int] | None:
    """Of the first tensor that is not a loss."""
    if isinstance(outputs, Tensor):
        return list(outputs.shape)
    parts = outputs.values() if isinstance(outputs, Mapping) else outputs
    is_nest = isinstance(outputs, Mapping | tuple | list)
    return next(filter(None, map(_shape_of, parts)), None) if is_nest else None


def _error_of(config: RunConfig, task: Task, edits: list[Edit]) -> Exception | None:
    try:
        _try(config, task, edits)
    except Exception as error:
        return error
    return None


def _refusal(config: RunConfig, task: Task, edits: list[Edit], error: Exception) -> InputError:
    """Name the edits that the failure needs, by leaving out in turn those that it does not."""
    for edit in reversed(edits):
        others = [each for each in edits if each is not edit]
        remaining = _error_of(config, task, others) if others else None
        if remaining is not None and not isinstance(remaining, EditRefused):
            edits, error = others, remaining
    cause = summarise(error).removesuffix(".")
    advice = "" if isinstance(error, InputError) else _ADVICE.get(edits[0].kind, " Narrow it.")
    return InputError(
        f"{' with '.join(map(str, edits))} breaks the model{_place(error)}: {cause}.{advice}"
    )


def _place(error: Exception) -> str:
    """Name the innermost of the model's modules that was running."""
    selves = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    network = next((each for each in selves if isinstance(each, Network)), None)
    paths = {id(each): path for path, each in network.model.named_modules()} if network else {}
    path = next((paths[id(each)] for each in reversed(selves) if id(each) in paths), "")
    return f" in {path}" if path else ""


def _warn_of_other_outputs(
    config: RunConfig, task: Task, edits: list[Edit], shape: list[int] | None
) -> None:
    """A loss such as cross-entropy accepts a model that has lost its last layer."""
    removals = [edit for edit in edits if edit.kind == "remove"]
    if not removals:
        return
    with suppress(Exception):  # The model may work only with them.
        before = _try(config, task, [edit for edit in edits if edit.kind == "replace"]).shape
        if before != shape:
            log.warning(
                "Warning: with %s, the model's outputs have the shape %s and not %s.",
                *(" and ".join(map(str, removals)), shape, before),
            )
