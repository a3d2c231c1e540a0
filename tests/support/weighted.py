"""A user's model and task that would each trip over a device."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from ablate import Batch

OFFSETS = torch.tensor([0.1, 0.0, -0.1])


class Net(nn.Module):
    def __init__(self, input_size, output_size, dropout: float = 0.0, packs: bool = False):
        super().__init__()
        self.recurrence = nn.GRU(input_size, input_size, batch_first=True) if packs else None
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(input_size, output_size))

    def forward(self, inputs, lengths):
        assert lengths.is_cpu
        if self.recurrence is None:
            return self.head(inputs.mean(1))
        packed = pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False)
        return self.head(self.recurrence(packed)[1][0])


class Classes:
    """Its data, which it also scores with, must stay on the CPU beside its generator."""

    input_size = 4
    output_size = 3

    def __init__(self):
        self.weights = torch.tensor([1.0, 2.0, 3.0])
        self.criterion = nn.CrossEntropyLoss(weight=self.weights)
        self.prototypes = torch.randn(3, 4)

    def train_batch(self, batch_size, generator):
        labels = torch.multinomial(self.weights, batch_size, True, generator=generator)
        noise = torch.randn(batch_size, 5, 4, generator=generator)
        lengths = torch.randint(1, 6, (batch_size,), generator=generator)
        return Batch(self.prototypes[labels, None] + noise, torch.eye(3)[labels], lengths=lengths)

    def test_batches(self, batch_size, generator):
        return [self.train_batch(batch_size, generator) for _ in range(2)]

    def loss(self, outputs, batch):
        return self.criterion(outputs * self.weights + OFFSETS, batch.targets)

    def metrics(self, outputs, batch):
        return {"size": ((outputs * self.weights).abs().sum().item(), len(outputs))}


def settings(**model):
    """As a study's base."""
    return {
        "model": {"_target_": f"{__name__}.Net", **model},
        "task": {"_target_": f"{__name__}.Classes"},
        "optimizer": "sgd",
        "train": {"steps": 4, "eval_every": 2, "batch_size": 8},
    }
