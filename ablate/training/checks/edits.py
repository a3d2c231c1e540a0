"""Passing a batch through an edited model, to refuse edits that break it or miss their aim."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import torch
from torch import nn

from ablate.config.edits import Edit, listed
from ablate.config.run import RunConfig
from ablate.errors import InputError, summarise
from ablate.interfaces import Task
from ablate.training import build
from ablate.training.checks.branches import doubling
from ablate.training.devices import with_tensors_on
from ablate.training.doubts import Doubts
from ablate.training.edits import APPLIED, AppliedEdit
from ablate.training.edits.matching import EditRefused, briefly, is_inside
from ablate.training.runner import is_out_of_memory
from ablate.training.streams import batch_generator, seed_globals
from ablate.training.supervised.batches import tensors_of
from ablate.training.tasks import Network

log = logging.getLogger(__name__)

_ADVICE = {
    "remove": " A removed module only passes its input on. Narrow the pattern, or use `replace`.",
    "zero": " Its zeros have the shape of its input. Narrow the pattern, or use `replace`.",
    "replace": " A replacement must take the same arguments, and give the same shapes.",
}


class _DryRun(NamedTuple):
    outcomes: list[AppliedEdit]
    idle: set[str]  # the paths of the modules that took no part
    shape: list[int] | None  # of the first output that is not a loss
    moved: list[str]  # the names of the buffers that a training step changed
    doubling: list[str]  # the paths of the removed modules whose input is now added to itself


def check_edits(config: RunConfig, doubts: Doubts, *, lists_matches: bool = False) -> None:
    """Pass a batch through the edited model, and refuse the edits that fail or mislead.

    An error that the model also has without edits is raised unchanged.
    """
    if not config.edits:
        return
    torch.set_num_threads(config.threads)
    task, edits = build.build_task(config), listed(config.edits)
    try:
        dry_run = _dry_run(config, task, edits)
    except EditRefused:
        raise
    except Exception as error:
        if is_out_of_memory(error):  # Training may need less, and has its own words for it.
            return
        if _error_of(config, task, []):
            raise
        raise _refusal(config, task, edits, error) from None

    for applied in dry_run.outcomes:
        if lists_matches:
            matches = briefly(applied.paths) or "only what another edit takes out"
            log.warning("%s matches %s.", applied.edit, matches)
        _check_effect(applied, dry_run, doubts)
    _refuse_other_outputs(config, task, edits, dry_run.shape, doubts)


def _check_effect(applied: AppliedEdit, dry_run: _DryRun, doubts: Doubts) -> None:
    """Refuse an edit that doubles a tensor or does nothing, and warn of one that does a part."""
    edit, paths, must_run, remarks = applied
    if doubled := [path for path in paths if edit.kind == "remove" and path in dry_run.doubling]:
        doubts.refuse(
            "doubled_input",
            f"{edit} turns x + branch(x) into x + x at {briefly(doubled)}, since a removed module "
            "passes its input on.",
            "To drop a residual branch, write `zero` in place of `remove`.",
        )
    idle = [path for path in must_run if path in dry_run.idle]
    if idle and idle == paths:
        cause = f"{edit} does nothing, since a batch never called {briefly(idle)}."
        doubts.refuse("idle_edit", cause, "Name a module that the model uses.")
    elif idle:
        remarks = [*remarks, f"may do nothing at {briefly(idle)}, which a batch never called"]
    if edit.kind == "freeze" and (moved := [n for n in dry_run.moved if is_inside(n, paths)]):
        remarks = [*remarks, f"does not stop the buffers {briefly(moved)} from changing"]
    for remark in remarks:
        doubts.warn(f"{edit} {remark}.")


@contextmanager
def _unlogged() -> Iterator[None]:
    """Log no warning in the block, or `scan` would say that our hooks keep it from compiling."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


@_unlogged()
def _dry_run(config: RunConfig, task: Task, edits: list[Edit]) -> _DryRun:
    """Test `edits`: build the network with only those, and run one batch forward and backward."""
    keys = {edit.key for edit in edits}
    chosen = {name: edit for name, edit in config.edits.items() if f"edits.{name}" in keys}
    device = build.available_device(config.device)
    network = build.build_network(config.model_copy(update={"edits": chosen}), task).to(device)
    build.choose_backend(network.train(), config)
    seed_globals("step", config.seed, 1)
    batch = task.train_batch(config.train.batch_size, batch_generator(config.seed, 1)).to(device)

    called: set[nn.Module] = set()
    buffers = {n: each.clone() for n, each in network.model.named_buffers() if not each.is_sparse}
    # A global hook, since one on a module would turn a fused kernel off.
    with nn.modules.module.register_module_forward_pre_hook(lambda each, _: called.add(each)):
        outputs = network(batch)
        loss = with_tensors_on(device, task.loss)(outputs, batch)
        if loss.requires_grad or any(each.requires_grad for each in network.parameters()):
            loss.backward()
        with torch.no_grad():
            network.eval()(batch)
    shape = next((list(each.shape) for each in tensors_of(outputs) if each.ndim), None)
    now = dict(network.model.named_buffers())
    moved = [name for name, old in buffers.items() if name in now and not old.equal(now[name])]
    outcomes, idle, doubled = APPLIED.get(network, []), _idle(network, called), []
    if any(edit.kind == "remove" for edit in edits):
        # A kernel would hide its sums.
        build.choose_backend(network, config.model_copy(update={"backend": "reference"}))
        doubled = doubling(network, batch)
    return _DryRun(outcomes, idle, shape, moved, doubled)


def _idle(network: Network, called: set[nn.Module]) -> set[str]:
    return {
        path
        for path, module in network.model.named_modules(remove_duplicate=False)
        if called.isdisjoint(module.modules()) and all(p.grad is None for p in module.parameters())
    }


def _error_of(config: RunConfig, task: Task, edits: list[Edit]) -> Exception | None:
    try:
        _dry_run(config, task, edits)
    except Exception as error:
        return error
    return None


def _refusal(config: RunConfig, task: Task, edits: list[Edit], error: Exception) -> InputError:
    """Return an error that names the edits to blame, found by leaving out each in turn."""
    for edit in reversed(edits):
        others = [each for each in edits if each is not edit]
        remaining = _error_of(config, task, others) if others else None
        if remaining is not None and not isinstance(remaining, EditRefused):
            edits, error = others, remaining
    cause, where = summarise(error).removesuffix("."), _failing_module(error)
    advice = "" if isinstance(error, InputError) else _ADVICE.get(edits[0].kind, " Narrow it.")
    return InputError(f"{' with '.join(map(str, edits))} breaks the model{where}: {cause}.{advice}")


def _failing_module(error: Exception) -> str:
    """Return " in PATH" for the model's innermost module in the error's traceback, if any."""
    selves = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    network = next((each for each in selves if isinstance(each, Network)), None)
    paths = {id(each): path for path, each in network.model.named_modules()} if network else {}
    path = next((paths[id(each)] for each in reversed(selves) if id(each) in paths), "")
    return f" in {path}" if path else ""


def _refuse_other_outputs(
    config: RunConfig, task: Task, edits: list[Edit], shape: list[int] | None, doubts: Doubts
) -> None:
    """Refuse removals that change the outputs' shape, which a loss may accept all the same."""
    removals, before = [edit for edit in edits if edit.kind == "remove"], shape
    if removals:
        with suppress(Exception):  # The model may work only with them.
            before = _dry_run(
                config, task, [each for each in edits if each.kind == "replace"]
            ).shape
    if before != shape:
        doubts.refuse(
            "other_outputs",
            f"With {' and '.join(map(str, removals))}, the model's outputs have the shape {shape} "
            f"and not {before}.",
            "Narrow the pattern, so that the last layer stays.",
        )
