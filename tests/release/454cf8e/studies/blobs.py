"""A data set, a model and a probe."""

import random

from steps import taking
from torch import nn

from ablate import Measurement


def blobs(split, size=24):
    rng = random.Random(split)
    return [([rng.random() + i % 2 / 2 for _ in range(3)], i % 2) for i in range(size)]


class Net(nn.Module):
    def __init__(self, input_size, output_size, width=4):
        super().__init__()
        self.hidden = nn.Linear(input_size, width)
        self.dropout = nn.Dropout(0.1)
        self.output = nn.Linear(width, output_size)
        self.steps = 0

    def forward(self, inputs):
        if self.training:
            self.steps += 1
            taking(self.steps)
        return self.output(self.dropout(self.hidden(inputs).tanh()))


def weight_norm(subject):
    yield Measurement("norm", subject.network().model.output.weight.norm().item())
