"""Every operation, the random cells and the golden cases, through CUDA in both thread orders."""

from functools import cache, partial

import pytest
import torch
from torch.nn import functional as F

from ablate import scan
from ablate.models.compiler.compiled import require_compilable
from ablate.models.compiler.loop import ScanRequest
from ablate.models.compiler.rules import RULES
from ablate.models.compiler.trees import flatten
from tests.golden import test_golden as golden
from tests.gpu.comparing import deterministic_torch, in_both_orders, in_reverse, on
from tests.models.compiler import operations, random_cells, test_rules
from tests.models.compiler.comparing import as_leaves, gradients, outcome, random_loss
from tests.models.compiler.operations import WEIGHTS, W, places

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cuda")]

ORDINARY, ALL_KINDS = ["ordinary"], ["ordinary", "ties", "extremes"]
GATES = operations._weights(20, 5)
# A GPU breaks ties in no stated order unless a sort is stable, so these differ from the CPU's.
OF_A_GPU = {
    "sort": (lambda a, b: (*a.sort(), b.argsort(1, True)), ORDINARY),
    "topk": (lambda a, b: (*a.topk(2), *b.topk(2, 1, largest=False)), ORDINARY),
    "scatter": (operations.OPERATIONS["scatter"], ORDINARY),
    "long sort": (lambda a, b: tuple(a.repeat(1, 1, 9).sort(stable=True)), ALL_KINDS),
    "stable sort": (lambda a, b: tuple(b.sort(dim=1, descending=True, stable=True)), ALL_KINDS),
    "long sums": (lambda a, b: (a.repeat(1, 2, 41).sum(2), b.repeat(1, 50, 1).amax(1)), ALL_KINDS),
    "repeated scatter": (lambda a, b: a.scatter(2, places(b, 2), b.detach()), ORDINARY),
    "dropout": (lambda a, b: F.dropout(a * b, 0.3), ORDINARY),
    "lstm_cell": (lambda a, b: torch.lstm_cell(a[:, 0], b.unbind(1)[:2], GATES, -GATES), ORDINARY),
    "gru_cell": (lambda a, b: torch.gru_cell(a[:, 0], b[:, 0], GATES[5:], GATES[:15]), ORDINARY),
    "rms_norm of a matrix": (lambda a, b: F.rms_norm(a, [3, 5], W[1:], 0.1), ORDINARY),
}  # fmt: skip
OPERATIONS = {name: (f, test_rules.kinds_for(name)) for name, f in operations.OPERATIONS.items()}
OPERATIONS |= OF_A_GPU
NAMES = list(OPERATIONS)
GROUPS = [tuple(NAMES[start : start + 12]) for start in range(0, len(NAMES), 12)]
FUNCTIONS = {name: function for name, (function, _) in OPERATIONS.items()}


@pytest.fixture
def weights_on_the_gpu(cuda):
    for each in (*WEIGHTS, GATES):
        each.data = each.data.cuda()
    yield
    for each in (*WEIGHTS, GATES):
        each.data = each.data.cpu()


def cell(pairs, state):
    return {name: FUNCTIONS[name](*pair) for name, pair in pairs.items()}, state


def inputs_for(names, kind, seed):
    generator = torch.Generator().manual_seed(seed)
    kinds = {name: kind if kind in OPERATIONS[name][1] else "ordinary" for name in names}
    pairs = {n: [test_rules.numbers(k, generator) for _ in "ab"] for n, k in kinds.items()}
    return as_leaves(on("cuda", pairs))


def outcomes(names, kind, backend):
    torch.manual_seed(0)
    inputs = inputs_for(names, kind, seed=1)
    outputs, _ = scan(cell, inputs, (), backend=backend)
    loss = random_loss(flatten(outputs)[0])
    found = iter(gradients(loss, [*flatten(inputs)[0], *WEIGHTS, GATES]))
    by_name = {name: [outputs[name], next(found), next(found)] for name in inputs}
    return by_name | {"weights": list(found)}


@cache
def both_ways(names, kind):
    scan(cell, inputs_for(names, "ordinary", seed=0), (), backend="compiled")
    found = in_both_orders(partial(outcomes, names, kind, "compiled"))
    with deterministic_torch():
        return found, outcomes(names, kind, "reference")


@pytest.mark.usefixtures("weights_on_the_gpu")
@pytest.mark.parametrize(("name", "kind"), [(n, k) for n in NAMES for k in OPERATIONS[n][1]])
def test_values_and_gradients(name, kind):
    found, expected = both_ways(next(group for group in GROUPS if name in group), kind)
    torch.testing.assert_close(found[name], expected[name], rtol=1e-4, atol=3e-5, equal_nan=True)


@pytest.mark.usefixtures("weights_on_the_gpu")
@pytest.mark.parametrize("group", GROUPS, ids=lambda group: f"from {group[0]}")
def test_gradients_of_weights(group):
    found, expected = both_ways(group, "ordinary")
    torch.testing.assert_close(found["weights"], expected["weights"], rtol=1e-4, atol=3e-4)


@pytest.mark.usefixtures("weights_on_the_gpu")
def test_every_rule_of_a_gpu_is_exercised():
    requests = [ScanRequest.of(cell, inputs_for(g, "ordinary", 0), (), None) for g in GROUPS]
    used = {name for request in requests for name in require_compilable(request).graph.rules}
    in_this_torch = {name for name in test_rules.OF_A_GPU if hasattr(torch.ops.aten, name)}
    assert in_this_torch | test_rules.TIE_FREE <= used <= RULES.keys()


@pytest.mark.parametrize("seed", range(50))
def test_a_random_cell_agrees_with_the_loop(seed, monkeypatch):
    def seeded(backend, *arguments, **options):
        def run():
            torch.manual_seed(seed)
            return outcome(backend, *arguments, **options)

        return in_both_orders(run) if backend == "compiled" else run()

    cell, *rest = random_cells.random_call(seed)
    monkeypatch.setattr(random_cells, "random_call", lambda _: (cell.cuda(), *on("cuda", rest)))
    monkeypatch.setattr(random_cells, "outcome", seeded)
    assert random_cells.verdict(seed) == ("agrees", "")


@pytest.mark.parametrize("path", golden.CASES, ids=lambda path: path.stem)
def test_a_golden_case(path):
    check = partial(golden.test_golden_outputs_and_gradients, path, "compiled", torch.float32, 1e-3)
    with torch.device("cuda"):
        check()
        in_reverse(check)
