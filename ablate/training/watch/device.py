"""Records which device a user's script trains on, from its torch optimisers' parameters."""

from __future__ import annotations

import os
import sys
from importlib import import_module

from .libraries import is_compiling

TYPE_CHECKING = False  # `typing` would add to the start of every process.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_HARDWARE = os.path.abspath(os.path.join(__file__, "..", "..", "..", "runs", "hardware.py"))


def watch_steps(note: Callable[..., None], torch: Any) -> None:
    """Hook each torch optimiser's first step, to report its parameters' devices to `note`."""
    optimizers = sys.modules.get("torch.optim.optimizer")
    register = getattr(optimizers, "register_optimizer_step_pre_hook", None)  # from torch 2.0
    seen = import_module("weakref").WeakValueDictionary()  # the optimisers, by id
    noted: set[Any] = set()

    def before_step(optimizer: Any, *_: object) -> None:
        if is_compiling() or id(optimizer) in seen:
            return
        seen[id(optimizer)] = optimizer
        groups = getattr(optimizer, "param_groups", ())
        for device in {each.device for group in groups for each in group["params"]} - noted:
            noted.add(device)
            describe = import_module("runpy").run_path(_HARDWARE)["describe_device"]
            name, tf32 = describe(torch, device)
            note("device", name + _describe_ranks(torch) * (device.type != "cpu"), tf32)

    if register:
        register(before_step)


def _describe_ranks(torch: Any) -> str:
    """Return such as ", 4 ranks", since a script may have taken all the GPUs that it found."""
    group = torch.distributed
    size = group.get_world_size() if group.is_available() and group.is_initialized() else 1
    return f", {size} ranks" * (size > 1)
