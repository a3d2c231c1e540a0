"""A model and a task that feel every kind of global state, and meddlers that change each kind."""

import os
from functools import cache

import torch
from torch import nn

from ablate import Batch, Measurement

WORDS = {"one", "two", "three", "four", "five", "six"}
OFFSET = torch.randn(())  # drawn at import, from the global generator
SETTINGS = {"gain": 1.0}


@cache
def table():
    inputs = torch.randn(64, 3, generator=torch.Generator().manual_seed(0))
    return inputs, inputs.sum(1, keepdim=True)


MEDDLERS = {
    "cached data": lambda: table()[0][:, 0].zero_(),
    "a dictionary": lambda: SETTINGS.update(gain=2.0),
    "the environment": lambda: os.environ.update(MEDDLED_GAIN="3"),
    "a torch class": lambda: setattr(nn.Tanh, "forward", lambda _, x: x.sin()),
    "the default type": lambda: torch.set_default_dtype(torch.float64),
    "a global hook": lambda: nn.modules.module.register_module_forward_hook(lambda m, x, y: y / 2),
}


class Table:
    input_size, output_size = 3, 1

    def __init__(self):
        self.inputs, self.targets = table()
        self.targets *= 1.5  # Building it twice in one process would do this twice.

    def train_batch(self, batch_size, generator):
        rows = torch.randint(64, (batch_size,), generator=generator)
        return Batch(self.inputs[rows], self.targets[rows])

    def test_batches(self, batch_size, generator):
        return [Batch(self.inputs, self.targets)]

    def loss(self, outputs, batch):
        return (outputs - batch.targets).square().mean()

    def metrics(self, outputs, batch):
        return {}


class Net(nn.Sequential):
    def __init__(self, input_size, output_size, width=4, meddles=None):
        if meddles:
            MEDDLERS[meddles]()
        layers = nn.Linear(input_size, width), nn.Tanh(), nn.Dropout(0.1)
        super().__init__(*layers, nn.Linear(width, output_size))
        self.order = sum(place * len(word) for place, word in enumerate(WORDS)) / 50

    def forward(self, inputs):
        gain = SETTINGS["gain"] * float(os.environ.get("MEDDLED_GAIN", 1)) * self.order
        return super().forward(inputs.to(self[0].weight.dtype)) * gain + OFFSET


def loss_again(run):
    yield Measurement("loss", run.evaluate(run.network(), run.task())["loss"])
