"""The option `devices`, and what it means for a run's settings."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from ablate.config.run import Settings
from ablate.errors import InputError

DEVICE_OPTIONS = ("devices", "runs_per_device")
VISIBLE = "CUDA_VISIBLE_DEVICES"
_READS_DEVICE = re.compile(r"\$\{(oc\.select:)?\.*device\s*[,}]")


def _as_devices(value: object) -> object:
    if value is None or value == "auto":
        return value
    # A bare number is a count to Lightning and an index to torch, so we guess at neither.
    if not (isinstance(value, list) and value and all(type(n) is int and n >= 0 for n in value)):
        raise ValueError(f"give auto, or a list of GPUs' numbers such as [0,1], not {value!r:.60}")
    if len(set(value)) < len(value):
        raise ValueError("it names a GPU twice. To share one, set runs_per_device")
    return value


Devices = Annotated[list[int] | Literal["auto"] | None, BeforeValidator(_as_devices)]


def on_gpus(
    configs: list[Settings], settings: Mapping[str, Any], given: Collection[str]
) -> list[Settings]:
    """Return the settings with `device=cuda`, unless `device` is among the `given` keys."""
    if "device" in given:
        return configs
    if _READS_DEVICE.search(repr(settings)):
        raise InputError(
            "a setting reads ${device}, and devices= must not change a run's id. "
            "Add device=cuda, or put it in the study's base."
        )
    return [config.model_copy(update={"device": "cuda"}) for config in configs]


def refuse_outside_sweep(keys: Iterable[str]) -> None:
    for key in keys:
        if (name := key.lstrip("+").partition("=")[0]) in DEVICE_OPTIONS:
            raise InputError(
                f"{name} places the workers of `ablate sweep`. For one run at a time, give "
                "device=cuda or device=cuda:1."
            )
