"""Models, optimisers and a probe of the stored runs. Any edit to the code makes them stale."""

import importlib

import numpy as np
import torch
from torch import nn

from ablate import Measurement

activate = importlib.import_module("activation").activate


class Net(nn.Module):
    def __init__(self, input_size, output_size, width=4, dropout=0.2, arrives_in_eval=False):
        super().__init__()
        self.hidden = nn.Linear(input_size, width)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(width, output_size)
        self.train(not arrives_in_eval)

    def forward(self, inputs):
        return self.output(self.dropout(activate(self.hidden(inputs))))


class Scaled(Net):
    scale = np.sqrt(2.0)

    def get_extra_state(self):
        return {"scale": self.scale}

    def set_extra_state(self, state):
        self.scale = state["scale"]


def two_rates(groups, lr, bias_lr):
    weights, biases = groups
    return torch.optim.SGD([weights, biases | {"lr": bias_lr}], lr=lr)


def weight_norm(subject):
    yield Measurement("norm", subject.network().model.hidden.weight.norm().item())
