"""Small models with the habits that make edits hard, and a task for them."""

from collections import namedtuple
from pathlib import Path

import torch
from torch import nn

from ablate import Batch
from ablate.config.compose import Composition, Layer
from ablate.training import build

HERE = "tests.training.edits.parts"


def config_of(model, edits=None, **settings):
    """`model` is the name of one in this file, or a whole component."""
    model = {"_target_": f"{HERE}.{model}"} if isinstance(model, str) else model
    base = {"model": model, "task": {"_target_": f"{HERE}.Signs"}, "optimizer": "adam"}
    layers = [base | {"train.batch_size": 6}, {"edits": edits}, settings]
    return Composition([Layer(each, Path.cwd()) for each in layers]).config()


def built(model, edits=None, **settings):
    config = config_of(model, edits, **settings)
    return build.build_network(config, build.build_task(config)).model


def inputs():
    return Signs().train_batch(6, torch.Generator().manual_seed(1)).inputs


def changed(first, second):
    """The names of the tensors that both models have, with different values."""
    first, second = first.state_dict(), second.state_dict()
    return {name for name in first.keys() & second.keys() if not first[name].equal(second[name])}


class Signs:
    """Sequences [batch, 5, 4], whose class is the sign of their sum."""

    input_size, output_size = 4, 2

    def train_batch(self, batch_size, generator):
        values = torch.randn(batch_size, 5, 4, generator=generator)
        return Batch(values, (values.sum((1, 2)) > 0).long())

    def test_batches(self, batch_size, generator):
        yield self.train_batch(batch_size, generator)

    def loss(self, outputs, batch):
        return nn.functional.cross_entropy(outputs, batch.targets)

    def metrics(self, outputs, batch):
        return {}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.bn = nn.BatchNorm1d(8)
        self.act = nn.ReLU(inplace=True)
        self.conv = nn.Conv1d(8, 8, 3, padding=1)
        self.drop = nn.Dropout(0.1)

    def forward(self, x):
        return self.drop(self.conv(self.act(self.bn(x)))) + x


class Net(nn.Module):
    def __init__(self, input_size, output_size, is_broken: bool = False):
        super().__init__()
        self.stem = nn.Conv1d(input_size, 8, 1)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(8, output_size)
        self.is_broken = is_broken

    def forward(self, x):
        x = self.stem(x.mT)
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean(-1)) * (1 / (not self.is_broken))


class Encoder(nn.Module):
    def __init__(self, input_size, output_size, dropout=0.0):
        super().__init__()
        layer = nn.TransformerEncoderLayer(input_size, 2, 8, dropout, nn.GELU(), batch_first=True)
        self.stack = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(input_size, output_size)

    def forward(self, x):
        padding = torch.zeros(x.shape[:2], dtype=torch.bool)
        padding[0, -1] = True
        return self.head(self.stack(x, src_key_padding_mask=padding)[:, 0])


class Residual(nn.Module):
    """A skip connection around `branch`, written in one of the usual ways."""

    def __init__(self, input_size, output_size, form):
        super().__init__()
        self.branch = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 4))
        self.other, self.norm, self.head = nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 2)
        self.gain, self.form = nn.Parameter(torch.ones(4)), form
        self.other.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        if self.form == "counting":
            self.other.calls += 1
        branch, other, norm = self.branch, self.other, self.norm
        forms = {
            "plain": lambda: x + branch(x),
            "in place": lambda: branch(x).add_(x),
            "scaled": lambda: torch.add(x, self.gain * branch(x).relu(), alpha=0.5),
            "parallel": lambda: branch(normed := norm(x)) + other(normed) + x,
            "normed": lambda: x + nn.functional.dropout(branch(norm(x)), 0.1, self.training),
            "reshaped": lambda: x + branch(x.transpose(0, 1)).transpose(0, 1).contiguous(),
            "subtracted": lambda: x - branch(x),
            "pooled": lambda: x + nn.functional.avg_pool1d(norm(x), 3, 1, 1),
            "long skip": lambda: x + ((inner := other(x)) + branch(inner)),
            "counting": lambda: other(x),
        }
        return self.head(forms[self.form]()[:, 0])


Mixed = namedtuple("Mixed", "values state penalty")


class Mixer(nn.Linear):
    def forward(self, x, state, *, scale):
        return Mixed(super().forward(x) * scale, state + 1, self.weight.square().sum())


class Tuples(nn.Module):
    def __init__(self, input_size, output_size):
        super().__init__()
        self.lstm = nn.LSTM(input_size, input_size, batch_first=True)
        self.mixer = Mixer(input_size, input_size)
        self.in_training = nn.GRU(input_size, input_size)
        self.bn = nn.BatchNorm1d(input_size)
        self.head = nn.Linear(input_size, output_size)

    def forward(self, x):
        x, (_, _) = self.lstm(input=x)
        if self.training:
            x, _ = self.in_training(x)
        mixed = self.mixer(x, torch.full((1,), 3.0), scale=2)
        return self.head(self.bn(mixed.values[:, -1])) * mixed.state + mixed.penalty


class Shared(nn.Module):
    def __init__(self, input_size, output_size):
        super().__init__()
        layer = nn.Linear(input_size, input_size)
        self.layers = nn.Sequential(layer, nn.Tanh(), layer)
        self.unused = nn.Linear(1, 1)
        self.head = nn.Linear(input_size, output_size)

    def forward(self, x):
        return self.head(self.layers(x[:, 0]))


class Lazy(nn.Sequential):
    def __init__(self, input_size, output_size):
        hidden = nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.MaxPool1d(2), nn.Flatten()
        super().__init__(*hidden, nn.LazyLinear(3), nn.LazyLinear(output_size))


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.full((), 2.0))

    def forward(self, x):
        return self.gain * x


class Scaled(nn.Sequential):
    def __init__(self, input_size, output_size):
        super().__init__(nn.Flatten(), Scale(), nn.Linear(5 * input_size, output_size))


class Doubled(nn.Module):
    def __init__(self, old):
        super().__init__()
        self.inner = old

    def forward(self, *args, **kwargs):
        return 2 * self.inner(*args, **kwargs)
