"""The LSTM whose parts are switches, against torch's and against its equations in NumPy."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from torch.testing import assert_close

from ablate import LSTM, InputError, SwitchedLSTM, probes
from ablate.tasks.delayed_cue import DelayedCue
from tests.models.parity import disagreements, results
from tests.support.in_memory import InMemory

# Each variant's options, and the blocks of its weight in order.
VARIANTS = {
    "whole": ({}, "ifgo"),
    "no input gate": ({"input_gate": False}, "fgo"),
    "no forget gate": ({"forget_gate": False}, "igo"),
    "no output gate": ({"output_gate": False}, "ifg"),
    "no input activation": ({"input_activation": False}, "ifgo"),
    "no output activation": ({"output_activation": False}, "ifgo"),
    "no peepholes": ({"peepholes": False}, "ifgo"),
    "coupled": ({"coupled": True}, "fgo"),
    "no gates": ({"input_gate": False, "forget_gate": False, "output_gate": False}, "g"),
}


def seeded(**options):
    torch.manual_seed(0)
    return SwitchedLSTM(5, 4, **{"hidden_size": 6, "backend": "reference"} | options)


def by_block(values, blocks):
    return dict(zip(blocks, np.split(values.detach().numpy(), len(blocks)), strict=True))


def written_out(variant, model, sequence):
    """Yield each step's output for one sequence [time, input_size]."""
    blocks, layer = VARIANTS[variant][1], model.cell.linear
    weights, biases = by_block(layer.weight, blocks), by_block(layer.bias, blocks)
    p = {name[0]: value.detach().numpy() for name, value in model.cell.peepholes.items()}
    assert set(p) == (set() if variant == "no peepholes" else set(blocks) - {"g"})
    h = c = np.zeros(6)
    for x in sequence.numpy():
        z = {name: weights[name] @ np.r_[x, h] + biases[name] for name in blocks}
        g = z["g"] if variant == "no input activation" else np.tanh(z["g"])
        i, f = (expit(z[k] + p.get(k, 0) * c) if k in z else 1 for k in "if")
        c = f * c + (1 - f if variant == "coupled" else i) * g
        o = expit(z["o"] + p.get("o", 0) * c) if "o" in z else 1
        h = o * (c if variant == "no output activation" else np.tanh(c))
        yield model.output(torch.from_numpy(h))


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_switch_follows_its_equations_and_leaves_no_idle_weight(variant):
    model = seeded(**VARIANTS[variant][0]).double()
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    inputs = torch.randn(2, 7, 5, dtype=torch.float64)
    outputs = model(inputs)
    for sequence, got in zip(inputs, outputs, strict=True):
        assert_close(got, torch.stack(list(written_out(variant, model, sequence))))
    outputs.square().sum().backward()
    assert all(parameter.grad.all() for parameter in model.parameters())


def test_without_peepholes_it_is_torchs_lstm_from_the_same_seed():
    model, inputs = seeded(peepholes=False), torch.randn(3, 9, 5)
    torch.manual_seed(0)
    baseline = LSTM(5, 4, hidden_size=6)
    layer = baseline.recurrence
    assert type(layer) is torch.nn.LSTM
    assert_close(model(inputs), baseline(inputs))
    for each in (model, baseline):
        each(inputs).square().sum().backward()
    wanted = torch.cat([layer.weight_ih_l0.grad, layer.weight_hh_l0.grad], 1)
    assert_close(model.cell.linear.weight.grad, wanted)
    assert_close(model.cell.linear.bias.grad, layer.bias_ih_l0.grad)


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_of_one_seed_share_their_initial_weights(variant):
    options, blocks = VARIANTS[variant]
    whole, after_whole = seeded(), torch.rand(1)
    model, after = seeded(**options), torch.rand(1)
    assert after == after_whole and torch.equal(model.output.weight, whole.output.weight)
    for ours, theirs in zip(*(m.cell.linear.parameters() for m in (model, whole)), strict=True):
        shared = by_block(theirs, "ifgo")
        assert all(np.array_equal(v, shared[name]) for name, v in by_block(ours, blocks).items())


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_compiles_and_agrees_with_its_loop(variant):
    model = seeded(**VARIANTS[variant][0])
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    given = torch.randn(19, 7, 5), torch.randint(8, (19,))
    got, wanted = (results(model, backend, *given) for backend in ("compiled", "reference"))
    assert not disagreements(got, wanted, 1e-4)


def test_the_backend_named_is_the_one_that_will_run():
    assert seeded().use_backend("auto") == "compiled"
    assert seeded().double().use_backend("auto") == "reference"
    with pytest.raises(InputError, match="float64"):
        seeded().double().use_backend("compiled")


def test_past_its_length_a_sequence_outputs_zeros():
    model, inputs = seeded(), torch.randn(3, 6, 5)
    model.output.bias.data += 1
    wanted = model(inputs).detach()
    wanted[1, 2:] = wanted[2] = 0
    assert_close(model(inputs, torch.tensor([6, 2, 0])), wanted)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: seeded(coupled=True, input_gate=False), "coupled ties"),
        (lambda: seeded(coupled=True, forget_gate=False), "coupled ties"),
        (lambda: seeded().use_backend("fused"), "the DNC's alone"),
        (lambda: seeded(backend="compile"), "compiled"),
        (lambda: seeded()(torch.zeros(2, 3, 4)), r"\[batch, time, 5\]"),
    ],
)
def test_nonsense_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_without_a_forget_gate_the_gradient_reaches_further_back():
    def share_left(**switches):
        options = {"hidden_size": 8, "backend": "reference", **switches}
        subject = InMemory(SwitchedLSTM, DelayedCue, model_options=options, lag=30)
        norms = [m.value for m in probes.gradient_by_lag(subject) if m[0] == "before training"]
        assert len(norms) == 32
        return norms[-1] / norms[0]

    assert share_left(forget_gate=False) > 10 * share_left() > 0
