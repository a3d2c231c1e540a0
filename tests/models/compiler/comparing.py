"""Running a cell both ways, and holding the compiled results to the loop's."""

import torch
from torch import nn

from ablate import scan
from ablate.models.compiler.trees import flatten, map_tensors


class Cell(nn.Module):
    """A cell from `step(self, x, state)` and its attributes."""

    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x, state):
        return self.step(self, x, state)


def weights(*shape):
    return nn.Parameter(torch.randn(shape) / shape[-1] ** 0.5)


def sequences(batch=3, time=5, width=4):
    """Inputs and a first state."""
    return torch.randn(batch, time, width), torch.randn(batch, width)


def as_leaves(tree):
    return map_tensors(lambda x: x.detach().clone().requires_grad_(x.is_floating_point()), tree)


def random_loss(results):
    generator = torch.Generator().manual_seed(0)
    factors = [torch.randn(e.shape, generator=generator, dtype=torch.float32) for e in results]
    return sum((e * factor.to(e.device)).sum() for e, factor in zip(results, factors, strict=True))


def gradients(loss, sources, **options):
    """Zeros for a source that the loss does not depend on."""
    if not loss.requires_grad:
        return [torch.zeros_like(each) for each in sources]
    return list(torch.autograd.grad(loss, sources, materialize_grads=True, **options))


def outcome(backend, cell, inputs, state, lengths=None, others=(), unused=()):
    """The outputs, the last state and every gradient, by name. `others` need a gradient too.

    The loss leaves out the results whose places are `unused`.
    """
    inputs, state = as_leaves((inputs, state))
    outputs, last = scan(cell, inputs, state, lengths, backend)
    results = _named("output", outputs) | _named("last state", last)
    sources = _named("input", inputs) | _named("state", state) | _named("other", others)
    sources |= dict(cell.named_parameters()) if isinstance(cell, nn.Module) else {}
    sources = {f"gradient of {name}": each for name, each in sources.items() if each.requires_grad}
    used = [each for place, each in enumerate(results.values()) if place not in unused]
    loss, found = random_loss(used), [None] * len(sources)
    if loss.requires_grad:
        found = torch.autograd.grad(loss, [*sources.values()], retain_graph=True, allow_unused=True)
    flags = [each.requires_grad for each in results.values()] + [e is not None for e in found]
    for (name, source), each in zip(sources.items(), found, strict=True):
        results[name] = torch.zeros_like(source) if each is None else each
    return results | {"which have a gradient": loss.new_tensor(flags, dtype=torch.float32)}


def both_ways(function):
    """`function(backend)`, compiled and then looped, under one seed."""
    results = []
    for backend in ("compiled", "reference"):
        torch.default_generator.manual_seed(1)
        results.append(function(backend))
    return results


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=2e-4, atol=2e-5)


def assert_like_the_loop(cell, inputs, state, lengths=None, others=(), backend="compiled"):
    """Also that both leave torch's generator in the same state."""
    start, outcomes = torch.get_rng_state(), []
    for each in (backend, "reference"):
        torch.set_rng_state(start)
        found = outcome(each, cell, inputs, state, lengths, others)
        outcomes.append(found | {"next random numbers": torch.rand(4)})
    assert_same(*outcomes)


def _named(kind, tree):
    return {f"{kind} {number}": each for number, each in enumerate(flatten(tree)[0])}
