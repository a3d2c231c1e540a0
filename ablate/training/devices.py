"""An accelerator's random generator, and a probe's visit to it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import nn

from ablate.training.borrowing import borrowing

_LAZY = ("cuda", "xpu")  # Until these start, torch keeps their latest seed for them.
_in_use: set[str] = set()


def expect_device(name: str, *, will_fork: bool = False) -> None:
    """Have `seed_accelerators` reach this device from now on, even before it has started."""
    kind = name.partition(":")[0]
    if kind in _LAZY or not will_fork:  # Seeding mps starts it, which a fork would not survive.
        _in_use.add(kind)


def seed_accelerators(seed: int) -> None:
    """`torch.manual_seed` visits every kind of device, which costs a tenth of a small step."""
    for kind in _LAZY:
        module = getattr(torch, kind)
        if kind in _in_use or module.is_initialized():
            module.manual_seed_all(seed)
    if "mps" in _in_use:
        torch.mps.manual_seed(seed)


def device_of(network: nn.Module) -> torch.device:
    tensors = (*network.parameters(), *network.buffers())
    return tensors[0].device if tensors else torch.device("cpu")


def rewinding_generators(device: torch.device) -> AbstractContextManager[object]:
    """After the block, the CPU's generator and the device's are as they were before it."""
    if device.type == "cpu":
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng(devices=[device], device_type=device.type)


@contextmanager
def visiting(network: nn.Module, device: torch.device) -> Iterator[torch.device]:
    """Move a probe's network from the CPU to `device` for the block. Yield where it then is."""
    home = device_of(network)
    # A probe's hooks were written for the CPU, and may hand what they see to NumPy.
    has_hooks = any(each._forward_hooks or each._forward_pre_hooks for each in network.modules())
    if home.type != "cpu" or device.type == "cpu" or has_hooks:
        yield home
        return
    try:
        network.to(device)
        with borrowing(device):  # for the tensors that the probe has put in it
            yield device
    finally:
        network.to(home)
