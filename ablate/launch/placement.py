"""Finding this machine's GPUs, and sharing them out among runs."""

import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Literal

from ablate.config.options import VISIBLE, Options, Slurm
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


def devices_of(options: Options, specs: Sequence[RunSpec]) -> list[int] | Literal["auto"] | None:
    """Return the GPUs to place runs on, if any. With `gpus_per_run`, the default is all."""
    return options.devices or ("auto" if any(each.config.gpus_per_run for each in specs) else None)


def gpus_needed(spec: RunSpec) -> int:
    """Return how many of a machine's GPUs a run takes, if runs are placed on GPUs."""
    return (spec.config.gpus_per_run or 0) // spec.config.nodes or 1


def require_placeable(options: Options, specs: Sequence[RunSpec]) -> None:
    """Raise if the options for GPUs and nodes conflict with each other or with the runs."""
    slurm = options.launcher if isinstance(options.launcher, Slurm) else None
    if options.runs_per_device > 1 and not devices_of(options, specs):
        raise InputError("runs_per_device needs devices. Add devices=auto or devices=[0].")
    if slurm and options.devices not in (None, "auto"):
        raise InputError("Slurm chooses a job's GPUs. Give devices=auto, and launcher.gpus=N.")
    if slurm and slurm.nodes > 1 and all(spec.config.has_network for spec in specs):
        raise InputError(
            "launcher.nodes spreads a script's run over nodes, and ablate's own loop trains on "
            "one. Remove it. Different runs go to different nodes without it."
        )
    for spec in specs:
        config, key = spec.config, "devices" if options.devices else "gpus_per_run"
        if config.nodes > 1 and not slurm:
            raise InputError(f"{spec.pair}: it runs on {config.nodes} nodes. Add launcher=slurm.")
        if not (options.devices or config.gpus_per_run):
            continue
        if config.device not in ("cuda", "cuda:0"):
            raise InputError(
                f"{spec.pair}: it has device={config.device}, but {key}= gives each run its own "
                f"GPUs, which it knows as cuda. Set device=cuda, or remove {key}=."
            )
        if VISIBLE in runner_for(spec).environment():
            raise InputError(f"{spec.pair}: its env sets {VISIBLE}, as {key}= does. Remove one.")


def require_room(slots: Sequence[str], specs: Sequence[RunSpec]) -> None:
    """Raise if a run needs more GPUs than there are in `slots`."""
    for spec in specs:
        if (needed := gpus_needed(spec)) > (found := len(set(slots))):
            raise InputError(
                f"{spec.pair} needs {needed} GPUs on one machine, and the sweep has {found}. "
                "Lower gpus_per_run, or give it more GPUs."
            )


def choose_gpus(slots: Sequence[str], taken: Iterable[str], number: int) -> str | None:
    """Return the CUDA_VISIBLE_DEVICES of a run that takes the `number` least busy GPUs.

    `slots` has each GPU once for each run that it may hold, and `taken` has this function's
    answers for the runs under way. Return None if too few GPUs have room.
    """
    room = Counter(slots)
    room.subtract(gpu for each in taken for gpu in each.split(","))
    chosen = [gpu for gpu, _ in (+room).most_common(number)]
    return ",".join(sorted(chosen, key=slots.index)) if len(chosen) == number else None


def gpus_of_workers(devices: list[int] | Literal["auto"], runs_per_device: int) -> list[str]:
    """Return this machine's slots for runs: each chosen GPU, `runs_per_device` times."""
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
        return (
            f"gpus_per_run or devices= needs a GPU, and {source} none. To train on the CPU, "
            "remove devices=, and give gpus_per_run=null if the study sets it."
        )
    return (
        f"devices= counts from 0, and {source} only {count(found, 'GPU')}. "
        f"Give numbers up to {found - 1}, or devices=auto."
    )
