"""A user's model and task: tiny, random in training, and able to misbehave on request.

`.cache/faults.json` beside this file may give a `pause` per step, and a fault for each model width.
Since it lies in a cache it is no input of a run, like the faults of a real machine.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch import nn

from ablate import Batch, Measurement

HERE = Path(__file__).parent
FAULT_STEP = 15


class Net(nn.Module):
    def __init__(self, input_size, output_size, width: int = 4, bias: bool = False):
        super().__init__()
        self.width = width
        self.layers = nn.Sequential(
            nn.Linear(input_size, width, bias), nn.Dropout(0.2), nn.Linear(width, output_size)
        )
        path = HERE / ".cache/faults.json"
        self.faults = json.loads(path.read_text()) if path.exists() else {}
        self.steps = 0

    def forward(self, inputs):
        if self.training:
            self.steps += 1
            with (HERE / "steps.log").open("a") as log:
                log.write(".")
            time.sleep(self.faults.get("pause", 0))
        fault = self.faults.get(str(self.width)) if self.steps == FAULT_STEP else None
        if fault == "raise":
            raise ZeroDivisionError("the toy broke")
        if fault == "exit":
            sys.exit(0)
        if fault in ("kill", "hang"):
            self.leave_things_behind()
        while fault == "hang":
            time.sleep(1)
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        return self.layers(inputs) * (torch.nan if fault == "nan" else 1.0)

    def leave_things_behind(self):
        """A daemon in a session of its own, and a file that looks half written."""
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        for config in HERE.glob("results/runs/*/config.yaml"):  # A new run has none yet.
            if f"width: {self.width}" in config.read_text():
                config.with_name(f".checkpoint.pt.{os.getpid()}.tmp").touch()
        with (HERE / "pids.log").open("a") as log:
            log.write(f"{daemon.pid} {os.getpid()}\n")


class Sum:
    input_size = 3
    output_size = 1

    def __init__(self, validated: bool = False):
        self.validated = validated

    def train_batch(self, batch_size, generator):
        inputs = torch.randn(batch_size, 3, generator=generator)
        return Batch(inputs, inputs.sum(1, keepdim=True))

    def test_batches(self, batch_size, generator):
        return [self.train_batch(size, generator) for size in (7, 13)]

    def validation_batches(self, batch_size, generator):
        return self.test_batches(batch_size, generator) if self.validated else []

    def loss(self, outputs, batch):
        return (outputs - batch.targets).square().mean()

    def metrics(self, outputs, batch):
        return {"miss@1": ((outputs - batch.targets).abs().sum().item(), len(outputs))}


def weight_norm(subject, scale: float = 1.0):
    weights = subject.network().model.layers[0].weight
    yield Measurement("norm", scale * weights.norm().item())
