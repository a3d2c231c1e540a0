"""Finding this machine's GPUs, and giving one to each worker."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from itertools import takewhile
from typing import Literal

from ablate.config.options import VISIBLE, Options
from ablate.console import count
from ablate.errors import InputError
from ablate.runs.spec import RunSpec
from ablate.training.runners import runner_for

# The driver is asked, since a script may use another library than our torch. It is asked in a
# process of its own, since one that has started the driver cannot fork a user of CUDA.
_COUNT_GPUS = """
import ctypes
driver, number = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(0)
if driver.cuInit(0) == 0:
    driver.cuDeviceGetCount(ctypes.byref(number))
print(number.value)
"""
_DRIVER_SECONDS = 120
_GPU = re.compile(r"[0-9]+|(GPU|MIG)-\S+")


def require_placeable(options: Options, specs: Sequence[RunSpec]) -> None:
    """Raise if the `devices` options conflict with each other or with the runs' settings."""
    if options.devices is None:
        if options.runs_per_device > 1:
            raise InputError("runs_per_device needs devices. Add devices=auto or devices=[0].")
        return
    if options.launcher and options.devices != "auto":
        raise InputError("Slurm chooses a job's GPUs. Give devices=auto, and launcher.gpus=N.")
    for spec in specs:
        if spec.config.device not in ("cuda", "cuda:0"):
            raise InputError(
                f"{spec.pair}: it has device={spec.config.device}, but devices= gives each run one "
                "GPU, which it knows as cuda. Set device=cuda, or remove devices=."
            )
        if VISIBLE in runner_for(spec).environment():
            raise InputError(f"{spec.pair}: its env sets {VISIBLE}, as devices= does. Remove one.")


def gpus_of_workers(devices: list[int] | Literal["auto"], runs_per_device: int) -> list[str]:
    """Return each worker's CUDA_VISIBLE_DEVICES, assigning the GPUs round-robin."""
    visible = visible_gpus()
    numbers = range(len(visible)) if devices == "auto" else devices
    if not visible or max(numbers) >= len(visible):
        raise InputError(_describe_lack(len(visible)))
    return [visible[number] for number in numbers] * runs_per_device


def visible_gpus() -> list[str]:
    if VISIBLE in os.environ:  # CUDA too reads it up to the first entry that names no GPU.
        entries = (each.strip() for each in os.environ[VISIBLE].split(","))
        return list(dict.fromkeys(takewhile(_GPU.fullmatch, entries)))
    command = [sys.executable, "-I", "-S", "-c", _COUNT_GPUS]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_DRIVER_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError("NVIDIA's driver does not answer. Check it with nvidia-smi.") from None
    return [] if answer.returncode else [str(number) for number in range(int(answer.stdout))]


def _describe_lack(found: int) -> str:
    source = f"{VISIBLE}={os.environ[VISIBLE]} lists" if VISIBLE in os.environ else "CUDA finds"
    if not found:
        return f"devices= needs a GPU, and {source} none. Remove devices= to train on the CPU."
    return (
        f"devices= counts from 0, and {source} only {count(found, 'GPU')}. "
        f"Give numbers up to {found - 1}, or devices=auto."
    )
