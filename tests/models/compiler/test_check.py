"""The check against the loop, and the trace of a batch of one, which it must not have to catch."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ablate import scan
from ablate.errors import InputError
from ablate.models.compiler import compiled
from ablate.models.compiler.loop import ScanRequest
from ablate.models.compiler.program import Program
from tests.models.compiler.comparing import (
    Cell,
    assert_like_the_loop,
    sequences,
    weights,
)


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    """No step has been traced or checked, though its machine code may be cached."""
    monkeypatch.setattr(compiled, "_traces", type(compiled._traces)())


def recurrent(self, x, h):
    h = F.dropout((x + h * self.w).tanh(), 0.25)
    return h, h


def spoil(monkeypatch, method):
    """Make the last tensor of compiled code's forward or backward pass 2% too large."""
    right = getattr(Program, method)

    def wrong(*arguments):
        found = right(*arguments)
        (found[0] if method == "forward" else found)[-1].mul_(1.02)
        return found

    monkeypatch.setattr(Program, method, wrong)


@pytest.mark.parametrize("method", ["forward", "backward"])
def test_wrong_code_is_refused_even_from_a_warm_cache(method, monkeypatch):
    cell = Cell(recurrent, w=weights(4))
    assert_like_the_loop(cell, *sequences())
    compiled._traces.clear()
    spoil(monkeypatch, method)
    with pytest.raises(InputError, match="other results"):
        scan(cell, *sequences(), backend="compiled")
    assert_like_the_loop(cell, *sequences(), backend="auto")


@pytest.mark.parametrize(("right_calls", "caught_at"), [(1, 10), (10, 100)])
def test_the_check_is_repeated(right_calls, caught_at, monkeypatch):
    cell, arguments = Cell(recurrent, w=weights(4)), sequences()
    for call in range(1, caught_at):
        scan(cell, *arguments, backend="compiled")
        if call == right_calls:
            spoil(monkeypatch, "backward")
    with pytest.raises(InputError, match="other results"):
        scan(cell, *arguments, backend="compiled")


def test_training_is_the_same_to_the_bit_whichever_calls_are_checked():
    def train(restart):
        torch.default_generator.manual_seed(0)
        cell, seen = Cell(recurrent, w=weights(4)), []
        cell.w.register_hook(seen.append)
        optimizer = torch.optim.AdamW(cell.parameters(), 0.1)
        for step in range(12):
            if step in (0, restart):
                compiled._traces.clear()
            scan(cell, sequences()[0], torch.zeros(3, 4), backend="compiled")[0].sum().backward()
            optimizer.step()
        return cell.w, torch.stack(seen), torch.get_rng_state()

    assert all(map(torch.equal, train(restart=None), train(restart=5)))


def test_a_comparison_that_rounding_tips_is_no_disagreement():
    def step(x, h):
        return (x.exp() > threshold).float(), h

    inputs = torch.linspace(0.1, 2, 64).expand(3, 2, 64)
    threshold = inputs[0, 0].exp()
    assert not scan(step, inputs, (), backend="reference")[0].any()
    assert scan(step, inputs, (), backend="compiled")[0].any()


def test_dropout_of_a_transposed_state_is_checked_although_it_starts_at_zero():
    def step(x, h):
        h = (F.dropout(h, 0.5) + x).contiguous()
        return h, h

    assert_like_the_loop(step, sequences()[0], torch.zeros(3, 4))
    with pytest.raises(InputError, match="other results"):
        scan(step, sequences()[0], torch.zeros(4, 3).T, backend="compiled")


class ByTheBatch(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: gradient / len(gradient))


NOTICE_THE_BATCH = {
    "size": lambda h, w: h / h.size(0),
    "weight": lambda h, w: h * (w / len(h)),
    "branch": lambda h, w: h + 1 if len(h) == 1 else h,
    "squeeze": lambda h, w: h * h.squeeze().ndim,
    "fill": lambda h, w: h * torch.full((len(h), 1), len(h)),
    "softmax": lambda h, w: h * torch.ones_like(h).softmax(0),
    "range": lambda h, w: h * torch.arange(len(h), 2 * len(h))[:, None],
    "width": lambda h, w: (h[:, :1] * torch.ones(len(h), len(h))).sum(1),
    "backward": lambda h, w: ByTheBatch.apply(h),
}


@pytest.mark.parametrize("name", NOTICE_THE_BATCH)
def test_a_step_that_notices_a_batch_of_one_compiles_as_it_is(name):
    cell = Cell(lambda self, x, h: (NOTICE_THE_BATCH[name](x * self.w, self.w), h), w=weights(4))
    assert_like_the_loop(cell, *sequences(batch=1))


def test_a_batch_of_one_that_only_shapes_tensors_keeps_no_gradient_of_a_weight_at_each_step():
    def step(self, x, h):
        heads = F.dropout(self.layer(x + h), 0.2).view(len(x), 2, -1)
        h = heads.softmax(1).reshape(x.shape) + x.new_ones(x.size(0), 1)
        return h[torch.arange(len(x)), x.argmax(1)], h

    cell, arguments = Cell(step, layer=nn.Linear(6, 6)), sequences(batch=1, width=6)
    totals = compiled.require_compilable(ScanRequest.of(cell, *arguments, None)).graph.totals
    assert max(operand.size for each in totals.values() for operand in each.operands) == 6
    assert_like_the_loop(cell, *arguments)


def test_a_batch_of_one_leaves_no_sign_of_being_traced_as_two():
    def step(self, x, h):
        self.batch = len(x)
        return x + h, h

    cell = Cell(step)
    scan(cell, *sequences(batch=1), backend="compiled")
    assert cell.batch == 1
