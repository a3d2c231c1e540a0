"""Every way to lay out a batch on the CPU gives the loop's results, and sizes choose among them."""

import math

import pytest
import torch
from torch import nn

import ablate
from ablate.models.compiler import autograd, compiled
from ablate.models.compiler.compiled import require_compilable
from ablate.models.compiler.emit import costs, driver, layout, program
from ablate.models.compiler.emit.groups import Group
from ablate.models.compiler.loop import ScanRequest
from ablate.models.compiler.plan import Tuning
from ablate.models.simd.compiler import LANES
from ablate.models.simd.runtime import BufferPool
from tests.models.compiler import test_rules
from tests.models.compiler.comparing import Cell, assert_like_the_loop, assert_same, weights
from tests.models.compiler.random_cells import verdict

INTERLEAVED = Group(LANES, True)
WAYS = "compiled", "reference"


class Poisoned(BufferPool):
    """Lends memory full of NaN, so that any use of what was never written shows."""

    def take(self, size):
        block = super().take(size)
        block.data[:] = 255
        return block


@pytest.fixture
def force(monkeypatch):
    """Returns a function that fixes the group, and hoists and repeats all that can be."""

    def fix(group, has_nan=False):
        apart = Tuning(LANES, least_hoisted=1, least_repeated=4)
        tuning = Tuning(least_repeated=4) if group.is_interleaved else apart
        monkeypatch.setattr(costs, "GROUPS", [group])
        monkeypatch.setattr(costs.Costs, "tuning", lambda *_: tuning)
        monkeypatch.setattr(compiled, "_traces", type(compiled._traces)())
        monkeypatch.setattr(program, "_tapes", Poisoned())
        monkeypatch.setattr(program, "_work", Poisoned())
        # Otherwise the loop would stand in for gradients that are not finite, and hide them.
        if not has_nan:
            monkeypatch.setattr(autograd, "_are_finite", lambda _: True)

    return fix


def fast_weights(inputs, units, outputs=5):
    def step(self, x, state):
        hidden, fast = state
        recalled = (fast @ hidden[..., None])[..., 0] + (hidden[:, None] @ fast)[:, 0]
        hidden = torch.tanh(self.layer(torch.cat([x, hidden], -1)) + 0.1 * recalled)
        fast = self.decay.sigmoid() * fast + 0.3 * hidden[:, :, None] * hidden[:, None]
        return self.out(hidden), (hidden, fast)

    layer, out = nn.Linear(inputs + units, units), nn.Linear(units, outputs)
    return Cell(step, layer=layer, out=out, decay=weights(units, units))


def arguments(batch, time, inputs, units):
    state = torch.randn(batch, units), 0.1 * torch.randn(batch, units, units)
    return torch.randn(batch, time, inputs), state


def program_of(cell, inputs, state):
    return require_compilable(ScanRequest.of(cell, inputs, state, None))


@pytest.mark.parametrize("group", [Group(1, False), Group(4, False), INTERLEAVED], ids=str)
def test_segments_of_ragged_sequences(force, group):
    """Sequences end before, at and after the end of a segment, and fill several blocks."""
    force(group)
    cell, lengths = fast_weights(3, 19), torch.tensor([27, 0, 8, 9, 16, 1, 7] + [26] * 12)
    inputs, state = arguments(len(lengths), 27, 3, 19)
    assert_like_the_loop(cell, inputs, state, lengths)
    with torch.no_grad():
        ways = [ablate.scan(cell, inputs, state, lengths, way) for way in WAYS]
    assert_same(*ways)


def test_layers_without_state_leave_the_step_and_the_matrix_leaves_the_tape(force):
    force(Group(2, False))
    inputs, state = arguments(2, 3, 7, 32)
    plan = program_of(fast_weights(7, 32), inputs.requires_grad_(), state).plan

    def layers(stage):
        return [each.weights for kernel in stage.kernels for each in kernel if each.weights]

    assert [layers(each) for each in plan.forward.stages] == [[7 * 32], [32 * 32], [32 * 5]]
    assert [layers(each) for each in plan.backward.stages] == [[32 * 5], [32 * 32], [7 * 32]]
    assert plan.frame < 32 * 32 <= plan.sizes["large"]


def test_no_gradient_is_computed_for_inputs_that_need_none():
    plan = program_of(fast_weights(7, 8), *arguments(2, 3, 7, 8)).plan
    products = [each.weights for kernel in plan.backward.kernels for each in kernel]
    assert sum(products) == 8 * 8 + 8 * 5


def test_equal_rows_give_equal_bits_in_whole_tiles_and_in_the_rest(force):
    force(Group(2, False))

    def step(x, state):
        rows = x[:, None] * state
        return torch.cat([(rows * rows).sum(2), (rows.mT * rows.mT).sum(1)], 1), state

    outputs, _ = ablate.scan(step, torch.randn(2, 2, 53), torch.ones(2, 37, 53), None, "compiled")
    for half in outputs.chunk(2, -1):
        assert torch.equal(half, half[..., :1].expand_as(half))


@pytest.mark.parametrize(("batch", "units", "is_interleaved"), [(2, 96, False), (64, 4, True)])
def test_the_sizes_choose_the_group(batch, units, is_interleaved):
    group = program_of(fast_weights(4, units), *arguments(batch, 2, 4, units)).layout.group
    assert group.is_interleaved == is_interleaved
    assert math.ceil(batch / group.samples) * group.samples == batch


@pytest.mark.slow
@pytest.mark.parametrize("group", [Group(2, False), INTERLEAVED], ids=str)
@pytest.mark.parametrize("names", test_rules.GROUPS, ids=lambda names: f"from {names[0]}")
def test_every_rule_in_both_layouts(force, names, group):
    force(group, has_nan=True)
    for kind in ("ordinary", "ties", "extremes"):
        found, expected = (test_rules.outcomes(names, kind, way)[0] for way in WAYS)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=3e-5, equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 115))
def test_random_cells_with_all_hoisted_and_repeated(force, monkeypatch, seed):
    for module in (driver, layout, program):  # The cells have at most six steps.
        monkeypatch.setattr(module, "SEGMENT", 2)
    force(costs.GROUPS[seed % len(costs.GROUPS)], has_nan=True)
    assert verdict(seed) == ("agrees", "")
