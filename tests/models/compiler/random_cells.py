"""Seeded random cells, held to the loop in values and all gradients.

They have exact ties, results that the loss ignores, batches of one, and Python values that change
after a first call.

    python -m tests.models.compiler.random_cells 2000

The command fails if any cell is wrong or declined. It also counts the ill-conditioned ones, which
prove nothing.
"""

import argparse
import copy
import math
import os
import random
import sys
import tempfile
from collections import Counter, namedtuple
from contextlib import nullcontext

import torch
from torch import nn
from torch.nn import functional as F

from ablate.errors import InputError
from ablate.models.compiler.trees import flatten, map_tensors, unflatten
from ablate.models.simd.progress import show_with
from tests.models.compiler.comparing import outcome

TOLERANCE = 1e-4  # of each tensor's norm
LARGEST = 150  # elements of a sample's tensor
Pair = namedtuple("Pair", "first second")


def noise(x):
    return torch.rand(x.shape, dtype=torch.float32, device=x.device)


def rows(x):
    return torch.arange(len(x))


def as_matrix(x):
    return x.reshape(len(x), x.shape[1], -1)


def written(x, d, y):
    x = x.clone()
    x.narrow(d, 0, 1).copy_(y.narrow(d, -1, 1))
    return x


def best_row(x, y):
    return rows(x), as_matrix(y).sum(2).argmax(1)


def row_written(x, y):
    x = x.clone()
    x[best_row(x, y)] = y[:, 0]
    return x


def attention(x, y):
    x, y = (each.reshape(len(each), -1, each.shape[-1]) for each in (x, y))
    return F.scaled_dot_product_attention(x, y, y.flip(-1))


def tied_order(y, d, count=None):
    """The order of many values, all 0 or 1. A GPU's compiled step takes only a stable one."""
    marks = torch.cat([(y > 0.113).float()] * (16 // y.shape[d] + 1), d)
    if count is None or y.is_cuda:
        order = marks.argsort(dim=d, stable=y.is_cuda)
        return order.narrow(d, 0, count or y.shape[d]) % y.shape[d]
    return marks.topk(count, d).indices % y.shape[d]


# x and y have one shape, and d is one of its axes after the batch. w(*shape) gives a weight.
STEPS = {
    "add": lambda x, y, d, w: x + y,
    "sub": lambda x, y, d, w: x - 0.3 * y.mean(d, keepdim=True),
    "mul": lambda x, y, d, w: x * y.tanh(),
    "div": lambda x, y, d, w: x / (1 + y * y),
    "scale": lambda x, y, d, w: x * w(*x.shape[d:]) + w(1),
    "sigmoid": lambda x, y, d, w: x.sigmoid(),
    "tanh": lambda x, y, d, w: x.tanh(),
    "relu": lambda x, y, d, w: x.relu() + F.leaky_relu(y),
    "elu": lambda x, y, d, w: F.elu(x),
    "gelu": lambda x, y, d, w: F.gelu(x),
    "silu": lambda x, y, d, w: F.silu(x),
    "softplus": lambda x, y, d, w: F.softplus(x),
    "exp": lambda x, y, d, w: (-x * x).exp(),
    "log": lambda x, y, d, w: (x.abs() + 0.5).log(),
    "pow": lambda x, y, d, w: (x * x + 0.2) ** y.sigmoid(),
    "sin": lambda x, y, d, w: x.sin(),
    "clamp": lambda x, y, d, w: x.clamp(-0.71, 0.83),
    "maximum": lambda x, y, d, w: x.maximum(y + 0.137),
    "where": lambda x, y, d, w: torch.where(y > 0.113, x, -y),
    "lerp": lambda x, y, d, w: x.lerp(y, w(x.shape[-1]).sigmoid()),
    "detach": lambda x, y, d, w: x + y.detach(),
    "dropout": lambda x, y, d, w: F.dropout(x.contiguous(), 0.25),
    "noise": lambda x, y, d, w: x + noise(x),
    "softmax": lambda x, y, d, w: x.softmax(d),
    "log_softmax": lambda x, y, d, w: x.log_softmax(d),
    "logsumexp": lambda x, y, d, w: x.logsumexp(d, keepdim=x.ndim == 2),
    "sum": lambda x, y, d, w: x.sum(d, keepdim=x.ndim == 2),
    "amax": lambda x, y, d, w: x.amax(d, keepdim=True),
    "min": lambda x, y, d, w: x.min(d, keepdim=True).values,
    "prod": lambda x, y, d, w: x.tanh().prod(d, keepdim=True),
    "var": lambda x, y, d, w: x.var(d, correction=0, keepdim=True),
    "normalize": lambda x, y, d, w: F.normalize(x, dim=d, eps=0.1),
    "layer_norm": lambda x, y, d, w: F.layer_norm(x, x.shape[d:], w(*x.shape[d:]), eps=0.1),
    "rms_norm": lambda x, y, d, w: F.rms_norm(x, x.shape[d:], eps=0.1),
    "cumsum": lambda x, y, d, w: x.cumsum(d),
    "cumprod": lambda x, y, d, w: x.sigmoid().cumprod(d),
    "sort": lambda x, y, d, w: x.sort(dim=d, descending=x.ndim == 3, stable=True).values,
    "gather": lambda x, y, d, w: x.gather(d, y.argsort(dim=d, stable=True)),
    "tied sort": lambda x, y, d, w: x.gather(d, tied_order(y, d)),
    "tied topk": lambda x, y, d, w: x.gather(d, tied_order(y, d, 3)),
    "tied max": lambda x, y, d, w: x.clamp(max=0.113).max(d, keepdim=True).values,
    "by the batch": lambda x, y, d, w: x / len(x),
    "scatter_add": lambda x, y, d, w: x.scatter_add(d, y.argmax(d, True).expand_as(y), y),
    "index": lambda x, y, d, w: x[best_row(x, y)][:, None],
    "index_put": lambda x, y, d, w: row_written(x, y),
    "embedding": lambda x, y, d, w: F.embedding(x.argmax(d), w(x.shape[d], 3)),
    "linear": lambda x, y, d, w: F.linear(x, w(7, x.shape[-1]), w(7)),
    "left product": lambda x, y, d, w: w(3, x.shape[1]) @ as_matrix(x),
    "matmul": lambda x, y, d, w: torch.einsum("b...i,b...j->bij", x, y.tanh()),
    "attention": lambda x, y, d, w: attention(x, y),
    "conv1d": lambda x, y, d, w: F.conv1d(as_matrix(x), w(2, x.shape[1], 3), padding=1),
    "cat": lambda x, y, d, w: torch.cat([x, y.narrow(d, 0, 1), x], d),
    "stack": lambda x, y, d, w: torch.stack([x, y], d),
    "chunk": lambda x, y, d, w: x.chunk(2, d)[-1],
    "slice": lambda x, y, d, w: x[..., ::2],
    "transpose": lambda x, y, d, w: x.transpose(1, d),
    "flatten": lambda x, y, d, w: x.flatten(1),
    "batch last": lambda x, y, d, w: (x.movedim(0, d).contiguous() * 2).movedim(d, 0),
    "batch merged": lambda x, y, d, w: x.flatten(0, 1).tanh().unflatten(0, x.shape[:2]),
    "expand": lambda x, y, d, w: x[:, None].expand(-1, 2, *x.shape[1:]),
    "flip": lambda x, y, d, w: x.flip(d),
    "roll": lambda x, y, d, w: x.roll(2, d),
    "pad": lambda x, y, d, w: F.pad(x, (1, 2), value=0.5),
    "unfold": lambda x, y, d, w: x.unfold(d, min(2, x.shape[d]), 1),
    "write": lambda x, y, d, w: written(x, d, y),
    "in place": lambda x, y, d, w: (x + 1).mul_(0.5).add_(y).tanh_(),
}  # fmt: skip


class RandomCell(nn.Module):
    """Each step adds a tensor to a pool, which starts with the inputs, the state and a context."""

    def __init__(self, choices, x, state, context):
        super().__init__()
        self.weights, self.context, self.steps = nn.ParameterDict(), context, []
        self.settings = {"gain": 1.0, "is_mirrored": False}
        self.scaled = choices.randrange(3)
        pool = self._first(x, state)
        length = choices.randint(3, 10)
        while len(self.steps) < length:
            first = choices.choice([len(pool) - 1, choices.randrange(len(pool))])
            axis = choices.randrange(1, pool[first].ndim)
            step = choices.choice(list(STEPS)), first, choices.randrange(len(pool)), axis
            result = self._take(step, pool)
            if result.ndim <= 4 and result[0].numel() <= LARGEST:
                self.steps.append(step)
                pool.append(result)
        self.outputs = [len(pool) - 1, *choices.sample(range(len(pool)), choices.randint(0, 2))]
        self.carried = [choices.randrange(len(pool))] * len(flatten(state)[0])
        self.carried[0] = len(pool) - choices.randint(1, 3)
        self(x, state)  # makes the last weights

    def forward(self, x, state):
        pool = self._first(x, state)
        for step in self.steps:
            pool.append(self._take(step, pool))
        old, outline = flatten(state)
        pairs = zip(self.carried, old, strict=True)
        new = [0.5 * (each + self._shaped(pool[place], each).tanh()) for place, each in pairs]
        return [pool[place] for place in self.outputs], unflatten(new, outline)

    def _first(self, x, state):
        return flatten((self.context, x, state))[0]

    def _take(self, step, pool):
        name, first, second, axis = step
        x = STEPS[name](pool[first], self._shaped(pool[second], pool[first]), axis, self._weight)
        if len(pool) % 3 == self.scaled:
            x = self.settings["gain"] * (x.flip(-1) if self.settings["is_mirrored"] else x)
        return x

    def _shaped(self, x, model):
        if x.shape == model.shape:
            return x
        x = x.flatten(1)
        return (x @ self._weight(model[0].numel(), x.shape[1]).T).reshape(model.shape)

    def _weight(self, *shape):
        """Weights of one shape are tied."""
        name = "x".join(map(str, shape))
        if name not in self.weights:
            self.weights[name] = torch.randn(shape) / math.sqrt(shape[-1])
        return self.weights[name]


def random_call(seed):
    """A cell with its inputs, first state and lengths."""
    choices = random.Random(seed)
    torch.default_generator.manual_seed(seed)
    batch = choices.choice([1, 1, 1, 2, 3, 5, 8, 9, 16, 17, 35])  # a register holds 16 at most
    time = choices.randint(1, 6)

    def tensor(*leading):
        sizes = [choices.choice([1, 2, 3, 4, 5, 9]) for _ in range(choices.randint(1, 2))]
        return torch.randn(*leading, *sizes)

    def tree(*leading):
        a, b, c = (tensor(*leading) for _ in range(3))
        return choices.choice([a, (a, b), Pair(a, b), {"z": a, "a": [b, None, c]}])

    inputs, state = tree(batch, time), tree(batch)
    if choices.random() < 0.3:
        state = map_tensors(torch.zeros_like, state)
    context = nn.Parameter(tensor(batch)) if choices.random() < 0.25 else None
    lengths = choices.choice([None, [choices.randint(0, time) for _ in range(batch)]])
    cell = RandomCell(choices, map_tensors(lambda x: x[:, 0], inputs), state, context)
    return cell, inputs, state, lengths


def distance(found, expected):
    """The largest relative error. What is nearly zero is held to the size of the rest."""
    pairs = [(found[name].detach().double(), each.detach()) for name, each in expected.items()]
    floor = 1e-2 * max(float(each.norm()) for _, each in pairs) + 1e-30
    errors = torch.tensor([(a - b).norm() / max(float(b.norm()), floor) for a, b in pairs])
    return float(errors.nan_to_num(math.inf).max())


def verdict(seed):
    """One of agrees, ill-conditioned, declined and wrong, and then the evidence."""
    cell, inputs, state, lengths = random_call(seed)
    choices, results = random.Random(f"the loss of {seed}"), len(cell.outputs + cell.carried)
    unused = choices.sample(range(results), choices.choice([0, choices.randrange(results)]))

    def run(backend, cell, convert=lambda x: x):
        arguments = map_tensors(convert, (inputs, state))
        torch.default_generator.manual_seed(seed)
        return outcome(backend, cell, *arguments, lengths, unused=unused)

    try:
        if choices.random() < 0.5:
            run("compiled", cell)
            cell.settings |= choices.choice([{"gain": 0.7}, {"is_mirrored": True}])
        compiled = run("compiled", cell)
    except InputError as error:
        return "declined", f"{error} {cell.steps}"
    looped = run("reference", cell)
    if distance(compiled, looped) <= TOLERANCE:
        return "agrees", ""

    # A fault is an error that neither the loop's own rounding nor a nudge of that size comes near.
    precise = copy.deepcopy(cell).double()
    exact = run("reference", precise, torch.Tensor.double)
    nudged = [run("reference", cell, lambda x: x + 3e-7 * torch.randn_like(x)) for _ in range(8)]
    error, rounding = distance(compiled, exact), max(distance(e, exact) for e in (looped, *nudged))
    evidence = f"off by {error:.1e}, and the loop by {rounding:.1e}. {cell.steps}"
    return "ill-conditioned" if error <= 5 * rounding < math.inf else "wrong", evidence


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options, counts = parser.parse_args(), Counter()
    torch.set_num_threads(1)
    show_with(nullcontext)
    with tempfile.TemporaryDirectory() as os.environ["ABLATE_CACHE"]:
        for seed in range(options.first, options.first + options.count):
            word, evidence = verdict(seed)
            counts[word] += 1
            if evidence:
                print(f"seed {seed}, {word}: {evidence}", flush=True)
    print(", ".join(f"{word}: {count}" for word, count in counts.most_common()))
    return bool(counts["wrong"] or counts["declined"])


if __name__ == "__main__":
    sys.exit(main())
