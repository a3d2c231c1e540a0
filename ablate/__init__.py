"""Ablation studies: which switch helps, by how much, and how sure that is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ablate.errors import InputError

if TYPE_CHECKING:
    from ablate.interfaces import Batch, Measurement, Subject, Task
    from ablate.models.baselines import LSTM, RNN
    from ablate.models.dnc import DNC

__all__ = ["DNC", "LSTM", "RNN", "Batch", "InputError", "Measurement", "Subject", "Task"]

# Imported on first use, so that `ablate --help` and reports never wait for torch.
_HOMES = {
    "Batch": "ablate.interfaces",
    "Measurement": "ablate.interfaces",
    "Subject": "ablate.interfaces",
    "Task": "ablate.interfaces",
    "DNC": "ablate.models.dnc",
    "LSTM": "ablate.models.baselines",
    "RNN": "ablate.models.baselines",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ablate' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
