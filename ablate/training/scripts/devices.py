"""What a script's journal and output say of the device that it trained on."""

import logging
import os
import re
from pathlib import Path

from ablate.errors import InputError
from ablate.runs.hardware import JOINER
from ablate.training.execute import SIGNS, advice
from ablate.training.scripts.job import ScriptJob

log = logging.getLogger(__name__)

_TAIL_BYTES = 2**16
_RAISED = re.compile(r"(\[rank\d+\]: ?)?[\w.]*(Error|Exception)(:|$)")
_PASSED_ON = re.compile(r"ChildFailedError|CalledProcessError")  # by torchrun and accelerate


def raise_if_out_of_memory(job: ScriptJob, output: Path, start: int) -> None:
    """Look from byte `start` on, and at the last error only: it may have survived others."""
    if not output.exists():
        return
    with output.open("rb") as file:
        file.seek(max(start, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()
    for line in reversed(lines):
        if SIGNS.search(line):
            raise InputError(advice(line, job))
        if _RAISED.match(line) and not _PASSED_ON.search(line):
            return


def warn_if_on_cpu(job: ScriptJob, device: str) -> None:
    """Most scripts take the CPU without a word when they find no GPU."""
    kinds = {each.partition(":")[0] for each in device.split(JOINER)}
    if kinds == {"cpu"} and job.config.device != "cpu":
        log.warning(
            "Warning: %s trained on the CPU, though its device is %s. It chooses for itself: "
            "check its options, and that its torch is built for the GPU.",
            job.config.name,
            job.config.device,
        )
