"""Every line of `operations.py` against torch. Many share a cell, since compiling takes a while."""

import math
from functools import cache

import pytest
import torch

from ablate import scan
from ablate.errors import InputError
from ablate.models.compiler.compiled import require_compilable
from ablate.models.compiler.emit.program import CpuProgram
from ablate.models.compiler.loop import ScanRequest
from ablate.models.compiler.rules import RULES, cuda
from ablate.models.compiler.trees import flatten
from tests.models.compiler.comparing import as_leaves, assert_like_the_loop, gradients, random_loss
from tests.models.compiler.operations import ON_ANY_NUMBERS, ON_FINITE_NUMBERS, OPERATIONS, WEIGHTS

SHAPE = 11, 2, 3, 5
TIES = [-3, -1, -0.5, 0, 0, 0.5, 1, 1, 2, 3]
EXTREMES = [math.nan, math.inf, -math.inf, 1e-6, -1e-6, 25, -25, 88.5, -95, 200, -200, 1e-40, *TIES]
TIE_FREE = {"sort", "topk"}  # the rules for code that cannot call torch
OF_A_GPU = {name for name, rule in RULES.items() if rule.__module__ == cuda.__name__}
NAMES = list(OPERATIONS)
GROUPS = [tuple(NAMES[start : start + 12]) for start in range(0, len(NAMES), 12)]


def numbers(kind, generator):
    if kind == "ordinary":
        return 1.5 * torch.randn(SHAPE, generator=generator)
    choices = torch.tensor(TIES if kind == "ties" else EXTREMES)
    return choices[torch.randint(len(choices), SHAPE, generator=generator)]


def kinds_for(name):
    has_ties = name in ON_ANY_NUMBERS or name in ON_FINITE_NUMBERS
    return ["ordinary", *["ties"] * has_ties, *["extremes"] * (name in ON_ANY_NUMBERS)]


def inputs_for(names, kind, seed):
    """Each operation has its own, so that one's NaN stays out of another's gradient."""
    generator = torch.Generator().manual_seed(seed)
    kinds = {name: kind if kind in kinds_for(name) else "ordinary" for name in names}
    return as_leaves({n: (numbers(k, generator), numbers(k, generator)) for n, k in kinds.items()})


def cell(pairs, state):
    return {name: OPERATIONS[name](*pair) for name, pair in pairs.items()}, state


def outcomes(names, kind, backend):
    inputs = inputs_for(names, kind, seed=1)
    outputs, _ = scan(cell, inputs, (), backend=backend)
    loss = random_loss(flatten(outputs)[0])
    found = iter(gradients(loss, [*flatten(inputs)[0], *WEIGHTS]))
    by_name = {
        name: {"values": outputs[name], "gradient of a": next(found), "gradient of b": next(found)}
        for name in inputs
    }
    return by_name, list(found)


@cache
def both_ways(names, kind):
    """None if the cell is declined. It is compiled on other data, which its own check has seen."""
    try:
        scan(cell, inputs_for(names, "ordinary", seed=0), (), backend="compiled")
    except InputError:
        if len(names) == 1:
            raise
        return None
    return outcomes(names, kind, "compiled"), outcomes(names, kind, "reference")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), [(n, kind) for n in NAMES for kind in kinds_for(n)])
def test_values_and_gradients(name, kind):
    group = next(group for group in GROUPS if name in group)
    (found, _), (expected, _) = both_ways(group, kind) or both_ways((name,), kind)
    torch.testing.assert_close(found[name], expected[name], rtol=1e-4, atol=3e-5, equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("group", GROUPS, ids=lambda group: f"from {group[0]}")
def test_gradients_of_weights(group):
    (_, found), (_, expected) = both_ways(group, "ordinary")
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=3e-4)


def over_the_batch(x, state):
    return x * x.max() - x.min() + x[0].dot(x[0]) + x.softmax(0) * WEIGHTS[1], state


def test_a_batch_of_one_has_no_samples_to_mix():
    assert_like_the_loop(over_the_batch, torch.randn(1, 3, 5), (), others=WEIGHTS[1])


def picking(x, state):
    return (x.topk(2).indices, x[:, :3].argsort(1)), state


def test_a_sort_that_cannot_call_torch_gives_a_tie_to_the_loop(monkeypatch):
    monkeypatch.setattr(CpuProgram, "can_call_torch", False)
    inputs = torch.tensor([5.0, 4, 3, 1, 1]).repeat(3, 2, 1)
    assert_like_the_loop(picking, inputs, ())
    assert require_compilable(ScanRequest.of(picking, inputs, (), None)).graph.rules >= TIE_FREE
    inputs[1, 1, 4] = 4
    with pytest.raises(InputError, match="a tie in a sort"):
        scan(picking, inputs, (), backend="compiled")
    assert_like_the_loop(picking, inputs, (), backend="auto")


def test_every_rule_is_exercised():
    requests = [
        ScanRequest.of(cell, inputs_for(group, "ordinary", 0), (), None) for group in GROUPS
    ]
    requests.append(ScanRequest.of(over_the_batch, as_leaves(torch.randn(1, 3, 5)), (), None))
    used = {name for request in requests for name in require_compilable(request).graph.rules}
    assert sorted(RULES.keys() - used - TIE_FREE - OF_A_GPU) == []
