"""Building a run without training it, to refuse bad settings early and to estimate its time."""

import logging
import time
import traceback
import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from itertools import combinations
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ablate.config.components import BUILTINS, file_options
from ablate.config.edits import Edit, canonical, listed
from ablate.config.goal import require_metric
from ablate.config.run import GROUPS, RunConfig
from ablate.errors import InputError, summarise
from ablate.interfaces import Task
from ablate.runs.files import digest
from ablate.runs.spec import ProbeCall
from ablate.training import build
from ablate.training.devices import with_tensors_on
from ablate.training.edits import APPLIED, AppliedEdit
from ablate.training.edits.matching import EditRefused, briefly
from ablate.training.runner import Checked, CheckMode, is_out_of_memory
from ablate.training.streams import batch_generator, seed_globals
from ablate.training.supervised.batches import Examples, ModelCaller, read_outputs, tensors_of
from ablate.training.supervised.data import Split
from ablate.training.supervised.scoring import OWN_LOSS
from ablate.training.supervised.task import Supervised
from ablate.training.targets import defaults_of, prepare
from ablate.training.tasks import Network
from ablate.training.trainer import Trainer

log = logging.getLogger(__name__)

_TIMING_SECONDS = 0.2
_TIMED_STEPS = 5
_ADVICE = {
    "remove": " A removed module only passes its input on. Narrow the pattern, or use `replace`.",
    "replace": " A replacement must take the same arguments, and give the same shapes.",
}
_COMPARED = 4  # examples at the start of each split


def preflight(planned: RunConfig, probes: Mapping[str, ProbeCall], mode: CheckMode) -> Checked:
    """Build a run and its probes, and time a step or an epoch if `mode` asks for that.

    Unless the run is trained here, it is built on the CPU, since this machine may lack its device.
    """
    is_cpu = build.parse_device(planned.device).type == "cpu"
    config = planned if mode == "here" or is_cpu else planned.model_copy(update={"device": "cpu"})
    check_edits(config, lists_matches=mode == "time")
    trainer = Trainer(config)
    with closing(trainer.feed):
        for name, call in probes.items():
            prepare(call.target, call.options, f"probes.{name}.", skip_first=True)
        effective = _check(trainer)
        return Checked(effective, _seconds_per_step(trainer) if mode == "time" and is_cpu else None)


def _check(trainer: Trainer) -> str:
    """Check a built run for faults, and return a hash of its settings with defaults filled in."""
    config = trainer.config
    _warn_of_hidden_state(trainer)
    _warn_of_unwatched_files(trainer)
    check_task(trainer)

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


def _warn_of_hidden_state(trainer: Trainer) -> None:
    for name in trainer.attributes.unseeded():
        log.warning(
            "Warning: %s has no seed, so its runs cannot be repeated. Give it one, such as "
            "default_rng(torch.initial_seed()).",
            name,
        )


def _warn_of_unwatched_files(trainer: Trainer) -> None:
    """Warn if a built-in task's subclass omits a data path from `_files_`, so edits go unseen."""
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
    """Time a few training steps, and return the median seconds per step, or per epoch if used."""
    trainer.advance()  # loads or compiles what the first step needs
    seconds: list[float] = []
    while len(seconds) < _TIMED_STEPS or sum(seconds) < _TIMING_SECONDS:
        start = time.perf_counter()
        trainer.advance()
        seconds.append(time.perf_counter() - start)
    return median(seconds) * trainer.steps_per_unit


class _DryRun(NamedTuple):
    outcomes: list[AppliedEdit]
    idle: set[str]  # the paths of the modules that took no part
    shape: list[int] | None  # of the first output that is not a loss


def check_edits(config: RunConfig, *, lists_matches: bool) -> None:
    """Pass a batch through the edited model, and refuse the edits that make it fail.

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

    for edit, paths, must_run, remarks in dry_run.outcomes:
        if lists_matches:
            log.warning(
                "%s matches %s.", edit, briefly(paths) or "only what another edit takes out"
            )
        if idle := [path for path in must_run if path in dry_run.idle]:
            remarks = [*remarks, f"may do nothing at {briefly(idle)}, which a batch never called"]
        for warning in remarks:
            log.warning("Warning: %s %s.", edit, warning)
    _warn_of_other_outputs(config, task, edits, dry_run.shape)


def _dry_run(config: RunConfig, task: Task, edits: Iterable[Edit]) -> _DryRun:
    """Test `edits`: build the network with only those, and run one batch forward and backward."""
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
        loss = with_tensors_on(device, task.loss)(outputs, batch)
        if loss.requires_grad or any(each.requires_grad for each in network.parameters()):
            loss.backward()
        with torch.no_grad():
            network.eval()(batch)
    shape = next((list(each.shape) for each in tensors_of(outputs) if each.ndim), None)
    return _DryRun(APPLIED.get(network, []), _idle(network, called), shape)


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


def _warn_of_other_outputs(
    config: RunConfig, task: Task, edits: list[Edit], shape: list[int] | None
) -> None:
    """Warn if removals change the outputs' shape, which a loss such as cross-entropy may accept."""
    removals = [edit for edit in edits if edit.kind == "remove"]
    if not removals:
        return
    with suppress(Exception):  # The model may work only with them.
        before = _dry_run(config, task, [edit for edit in edits if edit.kind == "replace"]).shape
        if before != shape:
            log.warning(
                "Warning: with %s, the model's outputs have the shape %s and not %s.",
                *(" and ".join(map(str, removals)), shape, before),
            )


def check_task(trainer: Trainer) -> None:
    """Refuse a task that would fail during training, and warn of one that cannot resume."""
    target = trainer.config.task["_target_"]
    if isinstance(trainer.task, Supervised):
        _check_supervised(trainer, trainer.task)
    elif target not in BUILTINS and not trainer.repeats_its_batches():
        log.warning(
            "Warning: %s gives two different batches for one generator, so a run that is broken "
            "off or extended starts again. To resume, draw each batch from `generator` alone.",
            target,
        )


def _check_supervised(trainer: Trainer, task: Supervised) -> None:
    _require_distinct(trainer, task)
    with warnings.catch_warnings(action="ignore"):  # One batch may lack a class.
        try:
            metrics = trainer.evaluator(trainer.network, most_batches=1)
        except ValueError:
            metrics = trainer.evaluator(trainer.network)
    require_metric(trainer.goal, metrics | {"train_loss": 0})
    _require_last_batch(trainer, task)

    batch, caller = Examples.of(trainer.batch(1)), trainer.network.call
    if isinstance(caller, ModelCaller) and (unused := ", ".join(caller.left_out(batch))):
        log.warning("Warning: the model's forward does not take the examples' %s.", unused)
    _warn_of_leaked_targets(trainer, batch, has_predictions="loss" not in trainer.goal.metric)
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


def _require_distinct(trainer: Trainer, task: Supervised) -> None:
    """Refuse two splits that have different settings but begin with the same examples."""
    settings = trainer.config.task
    starts = {name: _first_inputs(split) for name, split in task.splits.items()}
    for (first, one), (second, other) in combinations(starts.items(), 2):
        is_telling = any(len(each.unique(dim=0)) > 1 for each in one)
        is_same = len(one) == len(other) and all(map(torch.equal, one, other))
        if is_telling and is_same and settings.get(first) != settings.get(second):
            raise InputError(
                f"task.{first} and task.{second} begin with the same examples. If they are drawn "
                "at random, give each split a seed of its own."
            )


def _first_inputs(split: Split) -> list[Tensor]:
    """Return the input tensors of a split's first examples, to detect duplicated splits."""
    if split.is_stream:
        return []
    batch = split[0, list(range(len(split.data))[:_COMPARED])]
    return [each for each in tensors_of(batch.inputs) if each.ndim and not each.is_sparse]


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


@torch.no_grad()
def _warn_of_leaked_targets(trainer: Trainer, batch: Examples, *, has_predictions: bool) -> None:
    """Warn if the targets repeat an input, or if the model's predictions depend on them."""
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
