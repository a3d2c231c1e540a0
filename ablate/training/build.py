"""From a run's settings to its task, network, optimiser and schedule."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ablate.config.run import EPOCHS, SELECTION_KEYS, RunConfig
from ablate.errors import InputError
from ablate.interfaces import Batch, Task
from ablate.training.devices import Precision, expect_device, scoring_on
from ablate.training.edits.apply import apply_edits
from ablate.training.feeds import NEEDS_LENGTH, AnyTask
from ablate.training.groups import is_groups, own_settings
from ablate.training.network import Network
from ablate.training.step import Stepper
from ablate.training.streams import batch_generator, seed_globals, seed_task
from ablate.training.supervised.building import build_supervised
from ablate.training.supervised.task import Supervised
from ablate.training.targets import accepts, locate, names, prepare

_SIZES = ("input_size", "output_size")
_TASK_MEMBERS = (*_SIZES, "train_batch", "test_batches", "loss", "metrics")


def build_task(config: RunConfig, **changes: Any) -> Task:
    target = config.task["_target_"]
    seed_task()
    options = config.options("task") | changes
    for key in SELECTION_KEYS:
        if key in config.task.keys() - options.keys() and names(target, key):
            raise InputError(
                f"task.{key}={config.task[key]} says how runs are scored, and {target} has an "
                "option of that name, which would never get it. Rename the option there, and in "
                "the study if this value is meant for it."
            )
    if isinstance(kind := locate(target), type) and issubclass(kind, Supervised):
        task: Any = build_supervised(target, options)
    else:
        make, options = prepare(target, options, "task.")
        task = make(**options)
    if isinstance(task, Supervised):
        return cast(Task, task)  # It has all but `metrics`, for which the evaluator knows better.
    if missing := [name for name in _TASK_MEMBERS if not hasattr(task, name)]:
        raise InputError(
            f"The task {target} has no {missing[0]}. `ablate init` writes one to copy."
        )
    return cast(Task, task)


def build_network(config: RunConfig, task: Task, **changes: Any) -> Network:
    """Return the network on the CPU, with the initial weights of the run's seed."""
    seed_globals("encoder", config.seed)
    encoder = task.make_encoder() if hasattr(task, "make_encoder") else nn.Identity()
    target, given = config.model["_target_"], config.options("model") | changes
    sizes = _sizes(target, given, task)
    seed_globals("model", config.seed)
    make, options = prepare(target, given | sizes, "model.")
    model = make(**options | sizes)
    if not isinstance(model, nn.Module):
        raise InputError(f"The model {target} is not a torch.nn.Module. Make it a subclass.")
    network = Network(encoder, model, task.caller(model) if isinstance(task, Supervised) else None)

    def sample() -> Batch:
        return task.train_batch(config.train.batch_size, batch_generator(config.seed, 0))

    def shape_lazy_layers() -> None:
        if _unshaped(network):
            _shape_lazy_layers(network, sample())

    if config.edits:
        apply_edits(network, config, sample, shape_lazy_layers)
    shape_lazy_layers()
    return network


def _sizes(target: str, given: Mapping[str, Any], task: AnyTask) -> dict[str, int]:
    if isinstance(task, Supervised):  # It can only infer them, so the user's own come first.
        wanted = [size for size in _SIZES if names(target, size) and size not in given]
    else:
        wanted = [size for size in _SIZES if accepts(target, size)]
        if repeated := [size for size in wanted if size in given]:
            raise InputError(f"model.{repeated[0]} comes from the task. Remove it.")
    return {size: getattr(task, size) for size in wanted}


def _unshaped(network: Network) -> list[Any]:
    return [each for each in (*network.parameters(), *network.buffers()) if is_lazy(each)]


@torch.no_grad()
def _shape_lazy_layers(network: Network, batch: Batch) -> None:
    """Give lazy layers their weights, by a pass that leaves running statistics as they were."""
    modes = [(module, module.training) for module in network.modules()]
    network.eval()(batch)
    if _unshaped(network):  # Some are used only in training.
        buffers = [(each, each.clone()) for each in network.buffers() if not is_lazy(each)]
        network.train()(batch)
        for buffer, before in buffers:
            buffer.copy_(before)
    for unused in _unshaped(network):
        unused.materialize((0,))
    for module, mode in modes:
        module.training = mode


def choose_backend(network: Network, config: RunConfig) -> str:
    if not hasattr(network.model, "use_backend"):
        return "torch"
    requested = config.backend
    if config.train.precision != "float32":
        if requested in ("fused", "compiled"):
            raise InputError(
                f"backend={requested} computes in float32. Remove it, or train.precision."
            )
        requested = "reference"
    return str(cast(Any, network.model).use_backend(requested))


def build_stepper(
    config: RunConfig, task: AnyTask, network: Network, steps_per_epoch: int | None = None
) -> Stepper:
    target, given = config.optimizer["_target_"], _in_steps(config, "optimizer", steps_per_epoch)
    groups = given.pop("groups") if is_groups(given.get("groups")) else {}
    if "groups" in given and target.startswith("torch."):
        raise InputError(
            'optimizer.groups gives patterns their settings, as in {"fc.*": {lr: 0.1}}.'
        )
    make, options = prepare(target, given, "optimizer.", skip_first=True)
    for pattern, own in groups.items():
        prepare(target, given | own, f"optimizer.groups.{pattern}.", skip_first=True)
    try:
        return Stepper(
            network,
            scoring_on(parse_device(config.device), task.loss),
            make,
            options,
            config.train.clip_norm,
            decay_everything=config.train.decay_everything,
            own_settings=own_settings(network.model, groups),
            weight=task.weight if isinstance(task, Supervised) else None,
            precision=Precision(config.train.precision, config.device),
        )
    except InputError:
        raise
    except ValueError as error:  # how torch's optimisers refuse a value
        raise InputError(f"{target} refuses its settings: {error}.") from None


def build_schedule(config: RunConfig, steps_per_epoch: int | None = None) -> Callable[[int], float]:
    target, given = config.schedule["_target_"], _in_steps(config, "schedule", steps_per_epoch)
    schedule, options = prepare(target, given, "schedule.", skip_first=True)
    return lambda step: float(schedule(step, **options))


def _in_steps(config: RunConfig, group: str, steps_per_epoch: int | None) -> dict[str, Any]:
    """Return a group's options, with text such as `2 epochs` turned into steps."""
    options = config.options(group)
    for name, value in options.items():
        if isinstance(value, str) and (epochs := EPOCHS.fullmatch(value)):
            if steps_per_epoch is None:
                raise InputError(f"{group}.{name}: {value} {NEEDS_LENGTH}. Give steps.")
            options[name] = round(float(epochs[1]) * steps_per_epoch)
    return options


def parse_device(name: str) -> torch.device:
    try:
        return torch.device(name)
    except RuntimeError:
        raise InputError(f"device cannot be {name!r}. Give cpu, cuda or cuda:1.") from None


def available_device(name: str) -> torch.device:
    device = parse_device(name)
    module = getattr(torch, device.type, None)
    is_available = module is not None and module.is_available()
    if not is_available or (device.index or 0) >= cast(Any, module).device_count():
        raise InputError(
            f"torch {torch.__version__} finds no device {name} on this machine. "
            "Install a build that does, or use device=cpu, without devices=."
        )
    expect_device(name)
    return device
