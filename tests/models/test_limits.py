"""Absurd sizes are refused before anything large is allocated."""

from types import SimpleNamespace

import psutil
import pytest
import torch

from ablate import DNC, LSTM, RNN, InputError
from ablate.models import building

EACH = ("hidden_size", "cells", "word_size", "read_heads", "layers")


@pytest.mark.parametrize(
    ("model", "options"),
    [
        *((DNC, {name: size}) for name in EACH for size in (50_000, 10_000_000)),
        *((model, {"hidden_size": size}) for model in (RNN, LSTM) for size in (32_000, 10**30)),
        (DNC, {"hidden_size": 20_000}),
        (DNC, {"hidden_size": 2_000, "layers": 1_000, "controller": "feedforward"}),
        (DNC, {"word_size": 16_000, "read_heads": 1_000}),
    ],
)
def test_a_huge_model_is_refused_with_the_limit(model, options, monkeypatch):
    monkeypatch.setattr(torch, "empty", lambda *given, **named: pytest.fail("allocated"))
    with pytest.raises(InputError, match=rf"{next(iter(options))}.*the limit is \d"):
        model(9, 9, **options)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (RNN, {}),
        (LSTM, {}),
        (DNC, {"layers": 3, "read_heads": 2}),
        (DNC, {"layers": 3, "controller": "feedforward"}),
    ],
)
def test_the_limit_counts_the_weights_that_the_model_has(model, options, monkeypatch):
    count = sum(each.numel() for each in model(5, 4, **options).parameters() if each.ndim == 2)
    monkeypatch.setattr(building, "MAX_WEIGHTS", count - 1)
    with pytest.raises(InputError, match=f"give {count:,} weights"):
        model(5, 4, **options)


@pytest.mark.parametrize("call", ["forward", "trace"])
@pytest.mark.parametrize(("cells", "steps", "grad"), [(30_000, 2, False), (1_000, 10_000, True)])
def test_the_reference_refuses_a_batch_beyond_memory(call, cells, steps, grad, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * 2**30))
    model = DNC(1, 1, cells=cells, backend="reference")
    model.initial_state = lambda inputs: pytest.fail("allocated")
    with torch.set_grad_enabled(grad), pytest.raises(InputError, match=r"machine's 64\.0 GiB"):
        getattr(model, call)(torch.zeros(16, steps, 1))
