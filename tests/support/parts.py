"""Ordinary data sets and models, which know nothing of ablate."""

import os
import random
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import Dataset, IterableDataset

OFFSETS = {"train": 0, "validation": 1, "test": 2}


class Blobs(Dataset):
    """Overlapping classes of unequal size. With `noise`, it draws from four generators."""

    def __init__(self, split, size=50, classes=3, noise=0.0, seconds=0.0):
        generator = torch.Generator().manual_seed(OFFSETS[split])
        self.labels = (torch.rand(size, generator=generator) ** 1.5 * classes).long()
        self.inputs = torch.randn(size, 4, generator=generator) + torch.eye(4)[self.labels]
        self.noise, self.seconds, self.own = noise, seconds, np.random.default_rng()

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        inputs = self.inputs[index]
        if self.noise:
            draws = [torch.rand(()).item(), np.random.rand(), random.random(), self.own.random()]
            inputs = inputs + self.noise * torch.tensor(draws)
        if self.seconds:
            time.sleep(self.seconds)
            with Path("readers.log").open("a") as log:
                log.write(f"{os.getpid()}\n")
        return inputs, self.labels[index].item()


class Stream(IterableDataset):
    def __init__(self, split, size=50):
        self.blobs = Blobs(split, size)

    def __iter__(self):
        return (self.blobs[n] for n in random.sample(range(len(self.blobs)), len(self.blobs)))


def shuffled(split):
    """As in a script, which would split only once."""
    parts = torch.utils.data.random_split(Blobs("train", 90), [50, 20, 20])
    return parts[OFFSETS[split]]


def drawn(split):
    return torch.rand(40 + OFFSETS[split], 4), torch.arange(40 + OFFSETS[split]) % 3


def echoed(split):
    tokens = torch.randint(3, (9, 5), generator=torch.Generator().manual_seed(OFFSETS[split]))
    return tokens, tokens


def squared(predictions, targets):
    return ((predictions - targets) ** 2).mean()


class Peeking(nn.Module):
    def __init__(self, has_loss):
        super().__init__()
        self.layer, self.has_loss = nn.Linear(4, 3), has_loss

    def forward(self, inputs, target=None):
        logits = self.layer(inputs) + (0 if target is None else nn.functional.one_hot(target, 3))
        return (logits, nn.functional.cross_entropy(logits, target)) if self.has_loss else logits


class Penalised(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs), self.weight.abs().mean()


def supervised(**options):
    import ablate

    return ablate.Supervised(**options)


def mlp(input_size, output_size, width=8, dropout=0.0, norm=False):
    first = [nn.Linear(input_size, width), *[nn.BatchNorm1d(width)] * norm]
    return nn.Sequential(*first, nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, output_size))


class Pretrained(nn.Module):
    """A table of 8 MiB from a file, as good as frozen, and a small head."""

    def __init__(self, drifts=False):
        super().__init__()
        seed = int(Path(__file__).with_name("pretrained.txt").read_text())
        table = torch.randn(4, 2**19, generator=torch.Generator().manual_seed(seed))
        self.body = nn.ParameterDict({"table": nn.Parameter(table)})
        self.head, self.drifts = nn.Linear(8, 3), drifts

    def forward(self, inputs):
        if self.drifts and self.training:
            self.body["table"].data.mul_(0.99)
        return self.head(inputs @ self.body["table"][:, :8])


def mean_weight(run):
    from ablate import Measurement

    yield Measurement("bias", run.network().model[-1].bias.mean().item())
