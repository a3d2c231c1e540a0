"""Tasks of the stored runs. Any edit to the code makes those runs stale."""

from functools import cache
from pathlib import Path

import torch

from ablate import Batch


class Weighted:
    input_size, output_size = 3, 1

    def __init__(self, path, test_sizes=(10, 10)):
        self.weights = torch.tensor([float(cell) for cell in Path(path).read_text().split(",")])
        self.test_sizes = test_sizes

    def train_batch(self, batch_size, generator):
        inputs = torch.randn(batch_size, 3, generator=generator)
        return Batch(inputs, inputs @ self.weights[:, None])

    def test_batches(self, batch_size, generator):
        return [self.train_batch(size, generator) for size in self.test_sizes]

    def loss(self, outputs, batch):
        return (outputs - batch.targets).square().mean()

    def metrics(self, outputs, batch):
        names = {"miss": "error"}
        return {f"{names['miss']}": ((outputs - batch.targets).abs().sum().item(), len(outputs))}


@cache
def table():
    inputs = torch.randn(64, 3, generator=torch.Generator().manual_seed(0))
    return inputs, inputs.sum(1, keepdim=True)


class Cached(Weighted):
    def __init__(self, blank=False):
        self.inputs, self.targets = table()
        if blank:
            self.inputs[:, 0] = 0

    def train_batch(self, batch_size, generator):
        rows = torch.randint(64, (batch_size,), generator=generator)
        return Batch(self.inputs[rows], self.targets[rows])

    def test_batches(self, batch_size, generator):
        return [Batch(self.inputs, self.targets)]
