"""What autograd sees of a compiled `scan`: absent gradients, hooks, and changes in place."""

import pytest
import torch
from torch import nn

from ablate import scan
from ablate.errors import InputError
from tests.models.compiler.comparing import (
    Cell,
    assert_same,
    both_ways,
    outcome,
    sequences,
    weights,
)


def relay(self, x, state):
    """It takes three steps for x to reach the first output."""
    a, b, c, clock = state
    return (a * self.a, x * self.d), (b * self.b, c * self.c, x.tanh(), clock + 1)


@pytest.mark.parametrize("lengths", [None, [1, 0, 1]])
@pytest.mark.parametrize("time", [1, 2, 3, 4])
def test_only_what_the_used_results_depend_on_has_a_gradient(time, lengths):
    cell = Cell(relay, **{name: weights(4) for name in "abcd"})
    inputs, h = sequences(time=time)
    for used in range(6):
        arguments = cell, inputs, (h,) * 4, lengths, (), set(range(6)) - {used}
        assert_same(outcome("compiled", *arguments), outcome("reference", *arguments))
    last = scan(cell, inputs, (h,) * 4, lengths, "compiled")[1]
    assert [each.requires_grad for each in last] == [True, True, False, False]


class Copy(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: x.clone())


@pytest.mark.parametrize("uses_outputs", [False, True])
def test_hooks_and_functions_behind_an_unused_result_are_not_visited(uses_outputs):
    def run(backend):
        read_out, encoder, carry = weights(4), weights(4), weights(4)
        read_out.register_hook(lambda gradient: gradient.clamp(-1, 1))
        inputs, state = sequences()
        outputs, last = scan(
            lambda x, h: (x[0] * h * read_out, h * carry + x[1]),
            (Copy.apply(inputs * encoder), inputs),
            state,
            backend=backend,
        )
        (last.sum() + outputs.sum() if uses_outputs else last.sum()).backward()
        return read_out.grad, encoder.grad, carry.grad

    assert_same(*both_ways(run))


def with_an_entropy(self, x, state):
    h = (x * Copy.apply(self.w) + state[0] * self.w).tanh()
    p = (self.sharpness * h).softmax(-1)
    entropy = -torch.xlogy(p, p).sum(-1)
    return (h, entropy), (h, entropy)


@pytest.fixture
def saturated():
    """A cell whose entropy has no finite gradient, with its inputs and first state."""
    cell = Cell(with_an_entropy, w=weights(4), sharpness=nn.Buffer(torch.tensor(1.0)))
    inputs, h = sequences()
    scan(cell, inputs, (h, h[:, 0]), backend="compiled")
    cell.sharpness.fill_(500)
    return cell, inputs, (h, h[:, 0])


def test_a_result_that_the_loss_ignores_cannot_spoil_the_gradient(saturated):
    found, expected = both_ways(lambda backend: outcome(backend, *saturated, unused=[1, 3]))
    assert expected["gradient of w"].isfinite().all()
    assert_same(found, expected)


def test_such_a_gradient_is_refused_once_the_cell_has_changed(saturated):
    (outputs, _), _ = scan(*saturated, backend="compiled")
    saturated[0].step = relay
    with pytest.raises(InputError, match="has changed since"):
        outputs.sum().backward()


@pytest.mark.parametrize("changed", ["inputs", "state", "bias", "buffer", "table", "lengths"])
def test_what_the_loop_does_not_save_may_change_before_the_backward_pass(changed):
    def step(self, x, h):
        h = (h + x[0] + self.bias + self.buffer + self.table[x[1]]).square().sin() * self.w
        return h, h

    def run(backend):
        cell = Cell(step, w=weights(4), bias=weights(4), table=weights(5, 4), buffer=torch.ones(4))
        (inputs, state), lengths = sequences(), torch.tensor([5, 2, 3])
        outputs, _ = scan(cell, (inputs, torch.randint(5, (3, 5))), state, lengths, backend)
        given = {"inputs": inputs, "state": state, "lengths": lengths}
        with torch.no_grad():
            given.get(changed, getattr(cell, changed, None)).zero_()
        return torch.autograd.grad(outputs.sum(), list(cell.parameters()))

    assert_same(*both_ways(run))


def test_gradients_that_are_batched_for_a_jacobian():
    def run(backend):
        cell = Cell(lambda self, x, h: (None, (h * self.w + x).tanh()), w=weights(4))
        inputs, state = sequences()
        return torch.autograd.functional.jacobian(
            lambda x: scan(cell, x, state, backend=backend)[1], inputs, vectorize=True
        )

    assert_same(*both_ways(run))


class Reversal(torch.autograd.Function):
    strength = penalty = 0.0

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -Reversal.strength * gradient + Reversal.penalty * context.saved_tensors[0]


def reversing(self, x, h):
    return Reversal.apply(x * self.w), h


def test_a_value_that_only_the_backward_pass_reads_must_not_change_before_it(monkeypatch):
    cell = Cell(reversing, w=weights(4))
    outputs, _ = scan(cell, *sequences(), backend="compiled")
    monkeypatch.setattr(Reversal, "strength", 3.0)
    with pytest.raises(InputError, match=r"Reversal\.strength changed between"):
        outputs.sum().backward()
    assert_same(*both_ways(lambda backend: outcome(backend, cell, *sequences())))


def test_a_gradient_that_an_unused_result_would_add_is_declined(monkeypatch):
    monkeypatch.setattr(Reversal, "penalty", 1e-6)
    with pytest.raises(InputError, match="adds a gradient of its own"):
        scan(Cell(reversing, w=weights(4)), *sequences(), backend="compiled")
