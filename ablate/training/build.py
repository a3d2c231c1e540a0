"""From a run's settings to its task, network, optimiser and schedule."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ablate.config.run import RunConfig
from ablate.errors import InputError
from ablate.interfaces import Batch, Task
from ablate.training.borrowing import scoring_on
from ablate.training.devices import expect_device
from ablate.training.network import Network
from ablate.training.step import Stepper
from ablate.training.streams import batch_generator, seed_globals, seed_task
from ablate.training.targets import accepts, prepare

_TASK_MEMBERS = ("input_size", "output_size", "train_batch", "test_batches", "loss", "metrics")


def build_task(config: RunConfig, **changes: Any) -> Task:
    target = config.task["_target_"]
    seed_task()
    make, options = prepare(target, config.options("task") | changes, "task.")
    task = make(**options)
    if missing := [name for name in _TASK_MEMBERS if not hasattr(task, name)]:
        raise InputError(
            f"The task {target} has no {missing[0]}. `ablate init` writes one to copy."
        )
    return cast(Task, task)


def build_network(config: RunConfig, task: Task, **changes: Any) -> Network:
    """Return the network on the CPU, with the initial weights of the run's seed."""
    seed_globals("encoder", config.seed)
    encoder = task.make_encoder() if hasattr(task, "make_encoder") else nn.Identity()
    seed_globals("model", config.seed)
    target = config.model["_target_"]
    sizes = {"input_size": task.input_size, "output_size": task.output_size}
    for size in sizes:
        if not accepts(target, size):
            raise InputError(f"The model {target} does not take {size}. Add it to its __init__.")
        if size in config.model:
            raise InputError(f"model.{size} comes from the task. Remove it.")
    make, options = prepare(target, config.options("model") | changes | sizes, "model.")
    model = make(**options | sizes)
    if not isinstance(model, nn.Module):
        raise InputError(f"The model {target} is not a torch.nn.Module. Make it a subclass.")
    network = Network(encoder, model)
    if _unshaped(network):
        generator = batch_generator(config.seed, 0)
        _shape_lazy_layers(network, task.train_batch(config.train.batch_size, generator))
    return network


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


def choose_backend(network: Network, requested: str) -> str:
    if hasattr(network.model, "use_backend"):
        return str(cast(Any, network.model).use_backend(requested))
    return "torch"


def build_stepper(config: RunConfig, task: Task, network: Network) -> Stepper:
    target = config.optimizer["_target_"]
    make, options = prepare(target, config.options("optimizer"), "optimizer.", skip_first=True)
    try:
        return Stepper(
            network,
            scoring_on(parse_device(config.device), task.loss),
            make,
            options,
            config.train.clip_norm,
            decay_everything=config.train.decay_everything,
        )
    except ValueError as error:  # how torch's optimisers refuse a value
        raise InputError(f"{target} refuses its settings: {error}.") from None


def build_schedule(config: RunConfig) -> Callable[[int], float]:
    target = config.schedule["_target_"]
    schedule, options = prepare(target, config.options("schedule"), "schedule.", skip_first=True)
    return lambda step: float(schedule(step, **options))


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
