import pytest
import torch

from ablate import DNC, Batch
from examples.usage_on_reads.usage_on_reads import UsageOnReadsDNC, gates


def test_usage_weights_the_reads_and_leaves_the_write_as_in_the_plain_dnc():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "cells": 4, "word_size": 4}
    plain, weighted = DNC(3, 3, **sizes), DNC(3, 3, usage_lookup=True, **sizes)
    model, inputs = UsageOnReadsDNC(3, 3, usage_lookup=True, **sizes), torch.randn(2, 5, 3)
    _, state = plain.run(inputs)
    _, fields = plain.step(inputs[:, 0], state)

    addressed = model.address(state, fields)
    torch.testing.assert_close(addressed.write_weights, plain.address(state, fields).write_weights)
    assert not torch.allclose(
        addressed.write_weights, weighted.address(state, fields).write_weights
    )
    assert torch.equal(addressed.usage, state.usage)
    assert torch.equal(model.read(state, fields).reads, weighted.read(state, fields).reads)


def test_each_gate_is_averaged_over_its_own_steps(monkeypatch):
    answers = torch.tensor([[False, False, True, True]])
    values = torch.tensor([[[0.1], [0.3], [0.6], [1.0]]])  # [1, steps, 1]
    trace = {"allocation_gate": values, "free_gates": values}
    passes = [(Batch(values, values, answers), None, trace)]
    monkeypatch.setattr("examples.usage_on_reads.usage_on_reads.traces", lambda _: passes)
    found = {each.name: each.value for each in gates(None)}
    assert found == pytest.approx({"allocation gate": 0.2, "free gate": 0.8})
