"""Ordinary PyTorch models, tasks and optimisers, each of which does one thing that a loop might
assume it does not."""

import random
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

from ablate import Batch

SHARED_GENERATOR = np.random.default_rng(5)


class Line:
    input_size, output_size = 3, 1

    def train_batch(self, batch_size, generator):
        inputs = torch.randn(batch_size, 3, generator=generator)
        return Batch(inputs, inputs.sum(1, keepdim=True))

    def test_batches(self, batch_size, generator):
        whole = self.train_batch(26, generator)
        return map(Batch, whole.inputs.split(batch_size), whole.targets.split(batch_size))

    def loss(self, outputs, batch):
        return (outputs - batch.targets).square().mean()

    def metrics(self, outputs, batch):
        return {}


class Loader(Line):
    def __init__(self):
        self.numbers = count()

    def train_batch(self, batch_size, generator):
        return super().train_batch(batch_size, torch.Generator().manual_seed(next(self.numbers)))

    def test_batches(self, batch_size, generator):
        return [Line().train_batch(8, generator)]


class Curriculum(Line):
    drawn = 0

    def train_batch(self, batch_size, generator):
        self.drawn += 1
        inputs, targets, *_ = super().train_batch(batch_size, generator)
        return Batch(inputs, targets * (1 + self.drawn // 12))

    def test_batches(self, batch_size, generator):
        return Line().test_batches(batch_size, generator)


@dataclass(frozen=True)
class Frozen(Line):
    @cached_property
    def gain(self):
        return torch.tensor(2.0)

    @cached_property
    def squash(self):
        return nn.Tanh()

    def loss(self, outputs, batch):
        return super().loss(self.squash(outputs) * self.gain, batch)


class Plain(nn.Module):
    def __init__(self, input_size, output_size):
        super().__init__()
        self.first, self.last = nn.Linear(input_size, 4), nn.Linear(4, output_size)
        self.dropout = nn.Dropout(0.3)
        self.block = nn.Identity()
        self.prepare()

    def prepare(self):
        pass

    def middle(self, hidden):
        return self.block(hidden)

    def forward(self, inputs):
        return self.last(self.middle(self.dropout(self.first(inputs))))

    @classmethod
    def from_pretrained(cls, input_size, output_size):
        return cls(input_size, output_size).eval()


class HalfInEval(Plain):
    def prepare(self):
        self.dropout.eval()


class Normed(Plain):
    def prepare(self):
        self.block = nn.BatchNorm1d(4)


class Tied(Plain):
    def prepare(self):
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)
        self.b.weight = self.a.weight

    def middle(self, hidden):
        return self.b(self.a(hidden).tanh())


class Unused(Plain):
    def prepare(self):
        self.spare, self.lazy_spare = nn.Linear(4, 4), nn.LazyLinear(2)


class Lazy(Plain):
    def prepare(self):
        self.block = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d())
        self.in_training = nn.LazyLinear(1)

    def forward(self, inputs):
        return super().forward(inputs) + (self.in_training(inputs) if self.training else 0)


class Sparse(Plain):
    def prepare(self):
        self.table = nn.Embedding(2, 4, sparse=True)

    def middle(self, hidden):
        return hidden + self.table((hidden[:, 0] > 0).long())


class Reparametrised(Plain):
    def prepare(self):
        nn.utils.parametrizations.spectral_norm(self.first)


class Scripted(Plain):
    def prepare(self):
        self.first = torch.jit.script(self.first)


class Double(Plain):
    def forward(self, inputs):
        return super().forward(inputs.double()).float()

    def prepare(self):
        self.double()


class InPlace(Plain):
    def forward(self, inputs):
        return super().forward(inputs.mul_(0.5))


class LooseBuffer(Plain):
    def prepare(self):
        self.register_buffer("mean", torch.zeros(4), persistent=False)

    def middle(self, hidden):
        if self.training:
            self.mean.data.lerp_(hidden.detach().mean(0), 0.1)
        return hidden - self.mean


class GrowingBuffer(Plain):
    def prepare(self):
        self.register_buffer("seen", None)

    def middle(self, hidden):
        if self.training:
            earlier = [] if self.seen is None else [self.seen]
            self.seen = torch.cat([*earlier, hidden.detach()[:1]])
        return hidden - self.seen.mean(0)


class Annealed(Plain):
    calls = 0

    def middle(self, hidden):
        self.calls += self.training
        return hidden * (1 + 1 / self.calls)


@dataclass
class Window:
    values: deque


class Remembering(Plain):
    def prepare(self):
        self.window = Window(deque(maxlen=5))

    def middle(self, hidden):
        if self.training:
            self.window.values.append(hidden.mean().item())
        return hidden - sum(self.window.values)


class Tallying(Plain):
    """Keeps one count in each kind of container, and a dictionary that its block shares."""

    def prepare(self):
        self.tally, self.seen, self.space = defaultdict(int), set(), SimpleNamespace(n=0)
        self.windows, self.counter = [Window(deque(maxlen=3))], Counter()
        self.shared = self.block.shared = {"n": 0}
        self.view = (whole := torch.zeros(2))[:1]
        self.whole = whole

    def get_extra_state(self):
        return self.counter

    def set_extra_state(self, state):
        self.counter = state

    def middle(self, hidden):
        if self.training:
            for counts in (self.tally, self.counter, self.shared):
                counts["n"] += 1
            self.space.n += 1
            self.seen.add(self.space.n)
            self.windows[0].values.append(self.space.n)
            self.whole += 1
            self.dropout.p *= 0.9
        counts = [self.tally["n"], self.counter.total(), self.block.shared["n"], self.space.n]
        counts += [len(self.seen), sum(self.windows[0].values), self.view.item()]
        return hidden + sum(counts) / 100


class OwnGenerators(Plain):
    def prepare(self):
        self.torchs, self.pythons = torch.Generator().manual_seed(1), random.Random(2)
        self.numpys, self.legacy = np.random.default_rng(3), np.random.RandomState(4)

    def middle(self, hidden):
        draws = [each.random() for each in (self.pythons, self.numpys, self.legacy)]
        return (
            hidden + sum(draws) + SHARED_GENERATOR.random() + torch.rand(4, generator=self.torchs)
        )


class GlobalGenerators(Plain):
    def middle(self, hidden):
        return hidden + random.random() + np.random.rand() + torch.rand(())


class NumPyState(Plain):
    def prepare(self):
        self.state = {"scale": np.sqrt(2.0), "shift": np.zeros((1, 4), np.float32)}

    def get_extra_state(self):
        return self.state

    def set_extra_state(self, state):
        assert type(state["scale"]) is np.float64
        self.state = state

    def middle(self, hidden):
        if self.training:
            self.state = {name: value + 0.01 for name, value in self.state.items()}
        return hidden * float(self.state["scale"]) + torch.from_numpy(self.state["shift"])


class ObjectState(Plain):
    def get_extra_state(self):
        return Window([])

    def set_extra_state(self, state):
        pass


class Streaming(Plain):
    def middle(self, hidden):
        self.stream = count()
        return hidden


class Thawing(Annealed):
    """Trains its first layer from step 4 on, and its last up to step 8. Step 16 stops dropout."""

    def prepare(self):
        self.first.requires_grad_(False)

    def middle(self, hidden):
        self.calls += self.training
        if self.calls in (4, 8):
            (self.first if self.calls == 4 else self.last).requires_grad_(self.calls == 4)
        if self.calls == 16 and self.training:
            self.dropout.eval()
        return hidden


class Hooked(Annealed):
    def middle(self, hidden):
        self.calls += self.training
        if self.calls == 4 and self.training:
            self.last.register_forward_hook(lambda module, inputs, output: output / 2)
        return hidden


class CountsOutside(Plain):
    def prepare(self):
        global CALLS
        CALLS = CountsOutside.calls = 0

    def middle(self, hidden):
        global CALLS
        CALLS += self.training
        CountsOutside.calls += self.training
        return hidden + (CALLS + CountsOutside.calls) / 100


class Unseeded(Plain):
    def prepare(self):
        self.noise = np.random.default_rng()


class LateParameter(Plain):
    def middle(self, hidden):
        if not hasattr(self, "late"):
            self.late = nn.Linear(4, 4)
        return self.late(hidden)


class Constant(nn.Module):
    def __init__(self, input_size, output_size):
        super().__init__()

    def forward(self, inputs):
        return torch.zeros(len(inputs), 1)


class Huge(Plain):
    def prepare(self):
        self.block = nn.Linear(10_000_000, 10_000_000)


class Waiting(Plain):
    def middle(self, hidden):
        time.sleep(0.01)
        return hidden


def two_rates(groups, lr):
    weights, biases = groups
    return torch.optim.SGD([weights | {"lr": 0.001}, biases], lr=lr)


class Decaying(torch.optim.SGD):
    def step(self):
        super().step()
        for group in self.param_groups:
            group["lr"] *= 0.9


class Counting(torch.optim.Optimizer):
    def __init__(self, groups, lr):
        super().__init__(groups, {"lr": lr})
        self.steps = 0

    @torch.no_grad()
    def step(self):
        self.steps += 1
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter -= group["lr"] / self.steps * parameter.grad
