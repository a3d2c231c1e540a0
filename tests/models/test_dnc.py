"""The DNC module: initial weights, controllers, padding, the trace and its options."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from ablate import DNC, InputError
from ablate.models.building import Streams
from ablate.models.dnc.controllers import FeedForwardController, LSTMController
from tests.models.parity import MSD, VARIANTS, variant_name


def seeded(**options):
    torch.manual_seed(0)
    return DNC(5, 4, hidden_size=12, cells=6, word_size=7, read_heads=2, **options)


@pytest.mark.parametrize("switches", VARIANTS[1:], ids=variant_name)
def test_a_switch_changes_the_outputs_and_no_shared_initial_weight(switches):
    plain, drawn_after_plain = seeded(), torch.rand(3)
    variant, drawn_after_variant = seeded(**switches), torch.rand(3)
    assert torch.equal(drawn_after_plain, drawn_after_variant)
    for name in ("controller", "output"):
        assert_close(
            *(m.get_submodule(name).state_dict() for m in (plain, variant)), atol=0, rtol=0
        )
    shared, own = (m.interface.split(m.interface.linear.weight, 0) for m in (plain, variant))
    assert all(torch.equal(own[name], block) for name, block in shared.items())

    inputs = torch.randn(2, 8, 5)
    assert (plain(inputs) - variant(inputs)).abs().max() > 1e-4


def test_the_controllers_initial_weights():
    layer = DNC(9, 9, hidden_size=32, word_size=16).controller.layers[0]
    bound = math.sqrt(6 / (2 * 32 + 9 + 16))
    largest = [gate.abs().max().item() for gate in layer.weight.chunk(4)]
    assert largest == pytest.approx([bound, bound, 5 / 3 * bound, bound], rel=0.01)
    assert layer.bias.tolist() == [0] * 32 + [1] * 32 + [0] * 64


@pytest.mark.parametrize("layers", [1, 3])
def test_each_lstm_layer_sees_the_input_and_the_layer_below(layers):
    controller = LSTMController(5, 6, layers, Streams())
    cells = [nn.LSTMCell(5 + 6 * (depth > 0), 6) for depth in range(layers)]
    for cell, layer in zip(cells, controller.layers, strict=True):
        cell.weight_ih.data, cell.weight_hh.data = layer.weight.tensor_split([-6], dim=1)
        cell.bias_ih.data, cell.bias_hh.data = layer.bias, torch.zeros(24)

    ours, theirs = controller.initial_state(torch.zeros(2)), [None] * layers
    for x in torch.randn(4, 2, 5):
        output, ours = controller(x, ours)
        for depth, cell in enumerate(cells):
            seen = torch.cat([x, theirs[depth - 1][0]], -1) if depth else x
            theirs[depth] = cell(seen, theirs[depth])
        assert_close(output, torch.cat([hidden for hidden, _ in theirs], -1))


def test_the_feedforward_controller_is_relu_layers_without_state():
    controller, x = FeedForwardController(5, 6, 2, Streams()), torch.randn(3, 5)
    first, second = controller.layers
    output, state = controller(x, controller.initial_state(x))
    assert torch.equal(output, second(first(x).clamp(min=0)).clamp(min=0)) and state == ()


@pytest.mark.parametrize("backend", ["fused", "reference"])
def test_padding_gives_zeros_and_changes_nothing_else(backend):
    model, lengths = seeded(backend=backend, **MSD), [4, 11, 0, 9]
    inputs = torch.randn(4, 12, 5, requires_grad=True)
    outputs = model(inputs, torch.tensor(lengths))
    outputs.sum().backward()
    for sample, length in enumerate(lengths):
        assert_close(outputs[sample, :length], model(inputs[sample, None])[0, :length])
        assert not outputs[sample, length:].any() and not inputs.grad[sample, length:].any()


@pytest.mark.parametrize("switches", VARIANTS, ids=variant_name)
def test_a_trace_leaves_the_outputs_as_they_are(switches):
    model, inputs = seeded(**switches), torch.randn(3, 8, 5)
    outputs, trace = model.trace(inputs)
    assert_close(outputs, model(inputs))
    model.use_backend("reference")
    assert torch.equal(outputs, model(inputs))

    assert all(values.shape[:2] == (3, 8) for values in trace.values())
    assert ("read_masks" in trace) == switches["masking"]
    assert torch.equal(trace["forward_raw"], trace["forward_weights"]) != switches["sharpness"]
    assert_close(trace["reads"], trace["read_weights"] @ trace["memory"])


def test_the_reference_runs_on_any_device():
    model = seeded(**MSD).to("meta")
    assert model(torch.empty(3, 2, 5, device="meta")).shape == (3, 2, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cells": 0}, "cells must be a whole number"),
        ({"word_size": 1.5}, "word_size must be"),
        ({"read_heads": -1}, "read_heads must be"),
        ({"layers": 0}, "layers must be"),
        ({"controller": "lsmt"}, "Did you mean lstm"),
        ({"mask_floor": 1.0}, "mask_floor must be"),
        ({"mask_floor": math.nan}, "mask_floor must be"),
        ({"backend": "fuzed"}, "Did you mean fused"),
        ({"backend": "fused", "layers": 2}, "does not cover a controller other than"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        DNC(5, 4, **options)


@pytest.mark.parametrize("backend", ["fused", "reference"])
@pytest.mark.parametrize(
    ("shape", "lengths", "message"),
    [
        ((3, 5), None, r"\[batch, time, 5\]"),
        ((2, 3, 6), None, r"not \[2, 3, 6\]"),
        ((2, 0, 5), None, "at least one step"),
        ((2, 3, 5), [3], "2 whole numbers"),
        ((2, 3, 5), [3.0, 1.0], "2 whole numbers"),
        ((2, 3, 5), [3, 4], "between 0 and 3"),
        ((2, 3, 5), [-1, 3], "between 0 and 3"),
    ],
)
def test_a_bad_batch_is_refused(backend, shape, lengths, message):
    with pytest.raises(InputError, match=message):
        seeded(backend=backend)(torch.zeros(shape), lengths and torch.tensor(lengths))
