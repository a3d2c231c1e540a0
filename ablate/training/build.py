"""Building a run's task, network, optimiser and schedule from its settings."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ablate.config.run import EPOCHS, SELECTION_KEYS, RunConfig
from ablate.errors import InputError
from ablate.interfaces import Batch, Task
from ablate.training.devices import Precision, expect_device, with_tensors_on
from ablate.training.edits import apply_edits
from ablate.training.step import Stepper, group_settings
from ablate.training.streams import batch_generator, seed_globals, seed_task
from ablate.training.supervised.task import SIZES, Supervised, build_supervised
from ablate.training.targets import has_parameter, locate, prepare
from ablate.training.tasks import Network, adapted
from ablate.training.weighing import Rule

NEEDS_LENGTH = "needs an ablate.Supervised task whose training data have a length"
_TASK_MEMBERS = (*SIZES, "train_batch", "test_batches", "loss", "metrics")


def build_task(config: RunConfig, **changes: Any) -> Task:
    """Build the run's task, with `changes` in place of its own options."""
    target = config.task["_target_"]
    seed_task()
    options = config.revealed().options("task") | changes
    for key in SELECTION_KEYS:
        if key in config.task.keys() - options.keys() and has_parameter(target, key):
            raise InputError(
                f"task.{key}={config.task[key]} says how runs are scored, and {target} has an "
                "option of that name, which would never get it. Rename the option there, and in "
                "the study if this value is meant for it."
            )
    if isinstance(kind := locate(target), type) and issubclass(kind, Supervised):
        return cast(Task, build_supervised(target, options))
    make, options = prepare(target, options, "task.")
    task = make(**options)
    required = () if isinstance(task, Supervised) else _TASK_MEMBERS  # A function may return one.
    if missing := [name for name in required if not hasattr(task, name)]:
        raise InputError(
            f"The task {target} has no {missing[0]}. `ablate init` writes one to copy."
        )
    return cast(Task, task)


def build_network(config: RunConfig, task: Task, **changes: Any) -> Network:
    """Build the run's network on the CPU, with its edits and the initial weights of its seed."""
    config = config.revealed()
    seed_globals("encoder", config.seed)
    encoder = task.make_encoder() if hasattr(task, "make_encoder") else nn.Identity()
    target, given = config.model["_target_"], config.options("model") | changes
    sizes = adapted(task).model_sizes(target, given)
    seed_globals("model", config.seed)
    make, options = prepare(target, given | sizes, "model.")
    model = make(**options | sizes)
    if not isinstance(model, nn.Module):
        raise InputError(f"The model {target} is not a torch.nn.Module. Make it a subclass.")
    network = Network(encoder, model, adapted(task).caller(model))

    def sample() -> Batch:
        return task.train_batch(config.train.batch_size, batch_generator(config.seed, 0))

    def shape_lazy_layers() -> None:
        if _unshaped(network):
            network.dry_run(sample(), lambda: not _unshaped(network))
        for unused in _unshaped(network):
            unused.materialize((0,))

    if config.edits:
        apply_edits(network, config, sample, shape_lazy_layers)
    shape_lazy_layers()
    return network


def _unshaped(network: Network) -> list[Any]:
    return [each for each in (*network.parameters(), *network.buffers()) if is_lazy(each)]


def choose_backend(network: Network, config: RunConfig) -> str:
    """Set the model's implementation (`backend`), such as `compiled`. Return the one it chose."""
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
    config: RunConfig, task: Task, network: Network, steps_per_epoch: int | None = None
) -> Stepper:
    """Build the run's optimiser, and the `Stepper` that trains `network` with it."""
    target, given = config.optimizer["_target_"], _in_steps(config, "optimizer", steps_per_epoch)
    groups = given.pop("groups", {})
    if not isinstance(groups, dict) or not all(isinstance(each, dict) for each in groups.values()):
        raise InputError(
            'optimizer.groups gives patterns their settings, as in {"fc.*": {lr: 0.1}}. If your '
            "optimiser has an option of that name, rename it."
        )
    make, options = prepare(target, given, "optimizer.", skip_first=True)
    for pattern, own in groups.items():
        prepare(target, given | own, f"optimizer.groups.{pattern}.", skip_first=True)
    try:
        return Stepper(
            network,
            with_tensors_on(parse_device(config.device), task.loss),
            make,
            options,
            config.train.clip_norm,
            decay_everything=config.train.decay_everything,
            own_settings=group_settings(network.model, groups),
            rule=Rule(adapted(task).weight),
            precision=Precision(config.train.precision, config.device),
        )
    except InputError:
        raise
    except ValueError as error:  # how torch's optimisers refuse a value
        raise InputError(f"{target} refuses its settings: {error}.") from None


def build_schedule(config: RunConfig, steps_per_epoch: int | None) -> Callable[[int], float]:
    target, given = config.schedule["_target_"], _in_steps(config, "schedule", steps_per_epoch)
    schedule, options = prepare(target, given, "schedule.", skip_first=True)
    return lambda step: float(schedule(step, **options))


def _in_steps(config: RunConfig, group: str, steps_per_epoch: int | None) -> dict[str, Any]:
    """Return a group's options, with text such as `2 epochs` turned into steps."""
    options = config.revealed().options(group)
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
