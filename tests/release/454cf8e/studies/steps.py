"""Lets whoever runs these studies see each step that is trained, and stop a run at a known one."""

import os
import time
from pathlib import Path


def taking(step):
    """Add `step` to the file STEPS_LOG. At step HOLD_AT, wait until that file is deleted."""
    if "STEPS_LOG" not in os.environ:
        return
    log = Path(os.environ["STEPS_LOG"])
    with log.open("a") as file:
        file.write(f"{step}\n")
    while os.environ.get("HOLD_AT") == str(step) and log.exists():
        time.sleep(0.05)
